import pickle

import numpy as np
import pandas as pd
import pytest
import quantile_forest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.utils.estimator_checks import parametrize_with_checks

import forest
from forest.predict.pooling import INTERPOLATIONS
from tests.quantiles.support import LEVELS, fit, make_rows, plain_quantiles

X, Y = make_rows(300)
NEW, _ = make_rows(60, seed=1)
NAMES = ["RandomForestQuantileRegressor", "ExtraTreesQuantileRegressor"]


def fitted_pair(y=Y, name=NAMES[0], **parameters):
    parameters = {"n_estimators": 20, "random_state": 0} | parameters
    packages = (forest, quantile_forest)
    return [getattr(each, name)(**parameters).fit(X, y) for each in packages]


@parametrize_with_checks([getattr(forest, name)(n_estimators=5) for name in NAMES])
def test_scikit_learns_checks_pass_wherever_a_plain_forest_does(estimator, check):
    try:
        check(estimator)
    except AssertionError:
        plain = getattr(ensemble, type(estimator).__name__.replace("Quantile", ""))
        with pytest.raises(AssertionError):
            check(plain(n_estimators=5))


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_and_defaults_are_those_of_quantile_forest(name):
    ours = getattr(forest, name)().get_params()
    assert getattr(quantile_forest, name)().get_params().items() <= ours.items()


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_quantiles_are_those_of_the_targets_that_share_the_leaves(n_outputs):
    _, y = make_rows(300, n_outputs=n_outputs)
    fitted = fit(X, y, max_samples_leaf=None, min_samples_leaf=4)
    expected = plain_quantiles(fitted, X, y, NEW, LEVELS)
    assert_allclose(fitted.predict(NEW, LEVELS), expected, 1e-12, 1e-12, strict=True)


@pytest.fixture(scope="module", params=[1, 2], ids=["one output", "two outputs"])
def keeping_all(request):
    _, y = make_rows(300, n_outputs=request.param)
    return fitted_pair(y, max_samples_leaf=None, min_samples_leaf=4)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weighted_quantile": False},
        {"weighted_leaves": True},
        {"weighted_leaves": True, "weighted_quantile": False},
        {"aggregate_leaves_first": False},
        {"aggregate_leaves_first": False, "weighted_quantile": False},
        {"aggregate_leaves_first": False, "weighted_leaves": True},
        {"oob_score": True},
        {"oob_score": True, "weighted_leaves": True},
    ],
    ids=str,
)
def test_every_option_means_what_it_does_there(keeping_all, interpolation, options):
    rows = X if options.get("oob_score") else NEW
    for levels in (LEVELS[1:], 0.3, "mean"):
        found, expected = (
            each.predict(rows, levels, interpolation, **options) for each in keeping_all
        )
        assert_allclose(found, expected, 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_quantile_zero_is_the_least_target_in_the_leaves(interpolation):
    fitted = fit(X, Y, max_samples_leaf=None, min_samples_leaf=4)
    least = plain_quantiles(fitted, X, Y, NEW, 0)
    assert_allclose(fitted.predict(NEW, 0, interpolation), least, 1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_the_default_forests_agree_where_each_leaf_has_one_target(name, interpolation):
    ours, theirs = fitted_pair(name=name)
    expected = theirs.predict(NEW, LEVELS, interpolation)
    assert_array_equal(ours.predict(NEW, LEVELS, interpolation), expected)
    assert ours.score(X, Y) == theirs.score(X, Y)


@pytest.mark.filterwarnings("ignore:.*(Use more trees|OOB scores)")
def test_out_of_bag_rows_can_be_picked_and_grouped(keeping_all):
    options = {"indices": [5, -1, 0, 7], "duplicates": [[0, 1, 2]], "oob_score": True}
    found, expected = (m.predict(X[[5, 9, 0, 7]], 0.4, **options) for m in keeping_all)
    assert_array_equal(found, expected)


def test_groups_of_duplicates_may_be_an_array():
    fitted, groups = fit(X, Y, n_estimators=80), [[0, 1], [2, 3]]
    found = fitted.predict(X, oob_score=True, duplicates=np.array(groups))
    assert_array_equal(found, fitted.predict(X, oob_score=True, duplicates=groups))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("first", "second"),
    [(np.asfortranarray, np.ascontiguousarray), (sparse.csr_array, sparse.csc_matrix)],
)
def test_the_training_rows_are_known_in_another_layout(first, second):
    fitted = fit(first(X), Y, n_estimators=40, warm_start=True)
    expected = fitted.predict(first(X), oob_score=True)
    assert_array_equal(fitted.predict(second(X), oob_score=True), expected)
    fitted.set_params(n_estimators=41).fit(second(X), Y)
    whole = fit(first(X), Y, n_estimators=41)
    assert_array_equal(fitted.predict_interval(NEW), whole.predict_interval(NEW))


def test_out_of_bag_predictions_say_what_is_wrong():
    fitted = fit(X, Y, n_estimators=40)
    with pytest.raises(ValueError, match="Expected the 300 training rows"):
        fitted.predict(NEW, oob_score=True)
    with pytest.raises(ValueError, match="integers from -1 to 299"):
        fitted.predict(X[:1], oob_score=True, indices=[300])
    with pytest.warns(UserWarning, match="differs from the training rows"):
        fitted.predict(X[::-1], oob_score=True)
    with pytest.warns(UserWarning, match="Use more trees"):
        assert np.isnan(fit(X, Y, n_estimators=2).predict(X, oob_score=True)).any()
    with pytest.raises(ValueError, match="bootstrap=True"):
        fit(X, Y, bootstrap=False).predict(X, oob_score=True)


@pytest.mark.parametrize(("limit", "n_kept"), [(1, 1), (7, 7), (0.1, 30), (None, 300)])
def test_a_leaf_keeps_a_sample_of_its_targets(limit, n_kept):
    y = np.arange(300.0)
    fitted = fit(0 * X, y, n_estimators=1, bootstrap=False, max_samples_leaf=limit)
    kept = np.unique(fitted.predict(X[:1], np.linspace(0, 1, 1000), "nearest"))
    assert len(kept) == n_kept
    assert limit is None or kept.max() > n_kept


def test_rows_without_weight_are_not_kept():
    is_wild = np.arange(300) % 4 == 0
    estimator = forest.RandomForestQuantileRegressor(9, max_samples_leaf=None)
    estimator.fit(X, np.where(is_wild, 1e6, Y), sample_weight=1.0 - is_wild)
    assert estimator.predict(X, 1).max() <= Y.max()
    assert estimator.predict_interval(X).max() < 1e3


def test_quantiles_obey_monotonic_constraints():
    fitted = fit(X, Y, monotonic_cst=[1, 0, 0])
    lower = fitted.predict(NEW, LEVELS)
    assert (fitted.predict(NEW + np.array([0.05, 0, 0]), LEVELS) >= lower).all()
    with pytest.raises(ValueError, match="max_samples_leaf=1"):
        fit(X, Y, monotonic_cst=[1, 0, 0], max_samples_leaf=2)


def test_the_form_of_the_input_the_trainer_and_threads_change_nothing():
    expected = fit(X, Y, min_samples_leaf=5).predict(NEW, LEVELS)
    for options in ({"n_jobs": 2}, {"trainer": "scikit-learn"}):
        fitted = fit(X, Y, min_samples_leaf=5, **options)
        assert_array_equal(fitted.predict(NEW, LEVELS), expected)
    for form in (lambda X: pd.DataFrame(X, columns=list("abc")), sparse.csr_array):
        fitted = pickle.loads(pickle.dumps(fit(form(X), Y, min_samples_leaf=5)))
        assert_array_equal(fitted.predict(form(NEW), LEVELS), expected)


def test_missing_values_are_taken():
    gappy = np.where(X > 0.8, np.nan, X)
    fitted = fit(gappy, Y, max_samples_leaf=None, min_samples_leaf=4)
    expected = plain_quantiles(fitted, gappy, Y, gappy[:30], LEVELS)
    assert_allclose(fitted.predict(gappy[:30], LEVELS), expected, 1e-12, 1e-12)


def test_a_warm_start_is_calibrated_only_on_the_same_rows():
    fitted = fit(X, Y, n_estimators=6, warm_start=True, min_samples_leaf=5)
    fitted.predict(NEW)
    fitted.set_params(n_estimators=12).fit(X, Y)
    whole = fit(X, Y, min_samples_leaf=5)
    assert_array_equal(fitted.predict_interval(NEW), whole.predict_interval(NEW))
    fitted.set_params(n_estimators=18).fit(*make_rows(200, seed=2))
    assert np.isfinite(fitted.predict(NEW, LEVELS)).all()
    with pytest.raises(ValueError, match="trained on other data"):
        fitted.predict_interval(NEW)


def test_a_warm_start_that_adds_weights_has_lost_its_bags():
    fitted = fit(X, Y, warm_start=True).set_params(n_estimators=13)
    fitted.fit(X, Y, sample_weight=np.ones(len(Y)))
    with pytest.raises(ValueError, match="before a warm start"):
        fitted.predict_interval(NEW)


def test_the_engine_follows_the_default_quantiles():
    fitted = fit(X, Y)
    assert fitted.forest_.predict(NEW).shape == (60,)
    fitted.set_params(default_quantiles=[0.1, 0.9])
    assert_array_equal(fitted.forest_.predict(NEW), fitted.predict(NEW, [0.1, 0.9]))


@pytest.mark.parametrize("bad", [-0.1, 1.5, np.nan, [0.5, 95], [], "median", True])
def test_a_bad_quantile_is_refused(bad):
    fitted = fit(X, Y, n_estimators=2)
    for call in (fitted.predict, fitted.forest_.predict_quantiles):
        with pytest.raises(ValueError, match="quantile"):
            call(NEW, bad)
    with pytest.raises(ValueError, match="quantile"):
        fit(X, Y, default_quantiles=bad)
