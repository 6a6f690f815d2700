"""SHAP values against their definition, and the properties that follow from it."""

import _thread
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import forest
from forest.core import reference
from forest.core.ensemble import LEAF, LinearLeaves
from forest.core.tasks import Classification
from forest.engine.layout import CONTROL_SPECIAL, lay_out
from forest.explain import path_dependent, shapley
from tests.engine.random_models import models_and_rows
from tests.explain.definition import (
    expected_margins,
    explainable,
    forest_of,
    narrowed,
    peak_bytes,
    random_tree,
    shapley_values,
)
from tests.support import layout_of, stump


@given(models_and_rows())
def test_values_are_those_of_the_definition(case):
    ensemble, X = narrowed(explainable(case[0]), case[1][:5])
    expected = shapley_values(partial(expected_margins, ensemble, X), X.shape[1])
    values = forest_of(ensemble).shap_values(X)
    assert values.ndim == (2 if expected.shape[1] == 1 else 3)
    assert_allclose(values.reshape(expected.shape), expected, atol=1e-11)


@settings(max_examples=2 * settings().max_examples)
@given(models_and_rows())
def test_values_add_up_and_depend_on_nothing_but_the_row(case):
    ensemble, X = explainable(case[0]), case[1][:70]
    model = forest_of(ensemble)
    values = model.shap_values(X)
    margins = reference.margins(ensemble, X)
    assert_allclose(values.sum(axis=-1).reshape(margins.shape), margins, atol=1e-10)
    assert_array_equal(model.shap_values(X[-1:]), values[-1:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path_dependent, "has_avx2", lambda: False)
        patch.setattr(shapley, "_MIN_THREAD_COST", 1)
        restored = pickle.loads(pickle.dumps(forest_of(ensemble, n_jobs=3)))
        assert_array_equal(restored.shap_values(X), values)
        assert_array_equal(restored.shap_values(X[:2]), values[:2])
        patch.setattr(path_dependent, "_is_worth_listing", lambda _: False)
        assert_array_equal(forest_of(ensemble).shap_values(X[:2]), values[:2])


@pytest.mark.parametrize("n_features", [*range(1, 24, 2), 70])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_row_has_the_same_values_alone_for_any_number_of_points(
    n_features, is_listed, monkeypatch
):
    monkeypatch.setattr(path_dependent, "_is_worth_listing", lambda _: is_listed)
    chain = random_tree(2 * n_features, bushiness=0, n_features=n_features)
    X = np.random.default_rng(0).normal(size=(16, n_features))
    model = forest_of(chain)
    alone = [model.shap_values(row[np.newaxis])[0] for row in X]
    assert_array_equal(alone, model.shap_values(X))


@pytest.mark.parametrize("depth", [60, 600])
def test_values_add_up_on_long_paths_of_distinct_features(depth):
    chain = random_tree(depth, bushiness=0, n_features=depth)
    # The first row follows the chain to its end, and the others leave it ever sooner.
    splits = np.flatnonzero(~chain.is_leaf)
    X = np.tile(np.where(chain.is_leaf[chain.left[splits]], 9.0, -9.0), (20, 1))
    X[np.random.default_rng(0).random(X.shape) < np.linspace(0, 0.5, 20)[:, None]] *= -1
    model = forest_of(chain)
    assert layout_of(model).survey.max_steps == depth
    assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-11)


def test_relays_and_more_than_64_outputs():
    wide = random_tree(70_000, bushiness=1, n_features=70_000)
    assert (lay_out(wide).nodes[:, 1] == CONTROL_SPECIAL).any(), (
        "the case must need relays"
    )
    many = random_tree(30, bushiness=1, n_features=4, width=130)
    many = replace(many, values=many.values * (many.values > 1))
    for ensemble in (wide, many):
        X = np.random.default_rng(0).normal(size=(3, ensemble.schema.n_features))
        model = forest_of(ensemble)
        assert_allclose(model.shap_values(X).sum(axis=-1), model.predict(X), atol=1e-11)


def test_a_binary_forest_that_sums_its_votes_is_explained_by_its_probability():
    """Spark's random forests do so."""
    task = Classification(n_margins=2, classes=(np.arange(2),), scale=0.25)
    model = forest_of(replace(random_tree(9, 0.5, 3, width=2), task=task))
    X = np.random.default_rng(0).normal(size=(8, 3))
    expected = model.predict_proba(X)[:, 1]
    assert_allclose(model.shap_values(X).sum(axis=1), expected)
    assert_allclose(model.shap_values(X, background=X[:3]).sum(axis=1), expected)
    assert_allclose(model.shap_interaction_values(X).sum(axis=(1, 2)), expected)
    assert_array_equal(model.explain(X).classes, 1)


def test_a_single_leaf_is_all_bias():
    leaf = stump(tree_bounds=[0, 1], left=[LEAF], right=[LEAF], values=[[7.0]], cover=0)
    assert forest_of(leaf).shap_values([[3.0]]).tolist() == [[0, 7]]
    assert forest_of(leaf).shap_values(np.empty((0, 1))).shape == (0, 2)


@pytest.mark.parametrize(
    ("ensemble", "cause"),
    [
        (stump(), "no node covers"),
        (stump(cover=0), "no node covers"),
        (stump(cover=[1, 2, -1]), "negative or not finite"),
        (stump(cover=[1, np.nan, 1]), "negative or not finite"),
        (
            stump(cover=1, linear=LinearLeaves([0, 0], [0, 1, 1], [0], [2])),
            "linear leaves",
        ),
        (random_tree(2001, bushiness=0, n_features=2001), "2,000 distinct features"),
    ],
)
def test_a_model_that_cannot_be_explained_says_why(ensemble, cause):
    model, row = forest_of(ensemble), np.zeros((1, ensemble.schema.n_features))
    for method in (model.shap_values, model.explain):
        with pytest.raises(forest.UnsupportedModelError, match=cause):
            method(row)
    assert len(model.predict(row)) == 1


def test_bad_input_is_refused_as_in_predict(fitted, rows):
    model = forest.convert(fitted)
    infinite = rows.copy()
    infinite[500, 2] = np.inf
    for X in (rows[:, :4], rows[0], [["a"] * 5], infinite, sparse.csr_array(infinite)):
        with pytest.raises(ValueError, match="Expected") as expected:
            model.predict(X)
        for method in (model.shap_values, model.explain):
            with pytest.raises(type(expected.value)) as caught:
                method(X)
            assert str(caught.value) == str(expected.value)


def test_scratch_does_not_grow_with_the_rows():
    model = forest_of(random_tree(100, bushiness=1, n_features=100))
    X = np.broadcast_to(np.zeros(100), (60_000, 100))
    assert peak_bytes(model.explain, X) < 24e6 < X.nbytes
    assert peak_bytes(model.shap_values, X) < X.nbytes + 24e6


def test_reasons_need_no_scratch_for_columns_that_no_split_reads():
    model = forest_of(random_tree(5, bushiness=1, n_features=200_000))
    assert peak_bytes(model.explain, sparse.csr_array((64, 200_000))) < 16e6


@pytest.mark.usefixtures("_hears_ctrl_c")
@pytest.mark.parametrize(("n_splits", "width"), [(20_000, 1), (500, 100)])
def test_ctrl_c_stops_a_long_call(n_splits, width, monkeypatch):
    model = forest_of(random_tree(n_splits, 1, n_features=4, width=width), n_jobs=2)
    credits, begun = path_dependent.PathDependent.values, []

    def interrupt_once(explainer, keys, *options):
        begun.append(len(keys))
        if len(begun) == 1:
            _thread.interrupt_main()
        return credits(explainer, keys, *options)

    monkeypatch.setattr(path_dependent.PathDependent, "values", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.shap_values(np.zeros((20_000, 4), np.float32))
    assert max(begun) * n_splits * width < 1e8, "a block must soon be done"
    assert sum(begun) < 20_000
