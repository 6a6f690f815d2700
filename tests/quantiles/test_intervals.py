import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forest
from tests.quantiles.support import fit, make_rows

X, Y = make_rows(4000)
NEW, TRUTH = make_rows(6000, seed=1)


def share_inside(ends, y):
    return np.mean((ends[..., 0] <= y) & (y <= ends[..., 1]), axis=0)


@pytest.mark.parametrize(("leaf_size", "limit"), [(1, 1), (20, 1), (20, None)])
def test_intervals_hold_their_share_are_nested_and_follow_the_spread(leaf_size, limit):
    fitted = fit(
        X, Y, n_estimators=100, min_samples_leaf=leaf_size, max_samples_leaf=limit
    )
    widths = []
    for coverage in (0.5, 0.8, 0.9, 0.95):
        ends = fitted.predict_interval(NEW, coverage)
        assert share_inside(ends, TRUTH) == pytest.approx(coverage, abs=0.03)
        widths.append(ends[:, 1] - ends[:, 0])
    assert (np.diff(widths, axis=0) > 0).all()
    assert widths[2][NEW[:, 1] > 0.8].mean() > 2 * widths[2][NEW[:, 1] < 0.2].mean()
    assert_array_equal(fitted.forest_.predict_interval(NEW, 0.95), ends)


def test_few_trees_err_on_the_wide_side():
    ends = fit(X, Y, n_estimators=10).predict_interval(NEW, 0.8)
    assert share_inside(ends, TRUTH) > 0.8


def test_each_output_is_calibrated_by_itself():
    (X, y), (new, truth) = (make_rows(3000, seed, n_outputs=2) for seed in (0, 1))
    scales = np.array([1, 1000])
    fitted = fit(X, y * scales, n_estimators=60, min_samples_leaf=10)
    ends = fitted.predict_interval(new)
    assert ends.shape == (3000, 2, 2)
    assert share_inside(ends, truth * scales) == pytest.approx([0.9, 0.9], abs=0.03)


@pytest.mark.parametrize("step", [0.1, 0.3, 0.7, 1, 3, 7, 11, 13, 1 / 3, 1 / 7])
def test_rounding_leaves_no_discrete_target_outside(step):
    y = step * np.tile([0, 1, 2, 4, 7], 40)
    fitted = fit(np.zeros((200, 1)), y, max_samples_leaf=None)
    assert share_inside(fitted.predict_interval([[0]], 0.95), y) == 1


def test_a_constant_target_is_its_own_interval():
    assert (fit(X[:50], np.full(50, 7.0)).predict_interval(NEW[:5]) == 7).all()


@pytest.mark.parametrize("bad", [0, 1, 90, -0.5, np.nan, "0.9", None, [0.9]])
def test_a_bad_coverage_is_refused(bad):
    with pytest.raises(ValueError, match="coverage above 0 and below 1"):
        fit(X[:50], Y[:50]).predict_interval(NEW[:5], bad)


def test_too_few_out_of_bag_rows_are_explained():
    with pytest.raises(ValueError, match="too high for a model with 30 out-of-bag"):
        fit(X[:30], Y[:30], n_estimators=40).predict_interval(NEW, 0.99)
    fitted = forest.ExtraTreesQuantileRegressor(3).fit(X[:30], Y[:30])
    with pytest.raises(ValueError, match=r"has none.*bootstrap=True"):
        fitted.predict_interval(NEW)
