"""Interventional SHAP values against their definition and against shap."""

import _thread
from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shap
import xgboost
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble

import forest
from forest.core import reference
from forest.core.ensemble import LEAF
from forest.explain import interventional, shapley
from tests.engine.random_models import models_and_rows
from tests.explain.definition import (
    explainable,
    forest_of,
    mean_of_hybrids,
    narrowed,
    peak_bytes,
    random_tree,
    shapley_values,
)
from tests.onnx_export import to_onnx
from tests.support import stump


def table_up_to(patch, n_players):
    patch.setattr(interventional, "_choose_max_tabled", lambda *_: n_players)


@given(models_and_rows())
def test_both_kernels_give_the_values_of_the_definition(case):
    trees, rows = narrowed(replace(explainable(case[0]), cover=None), case[1])
    rows = rows.toarray() if sparse.issparse(rows) else rows
    X, background = rows[:3], rows[-67:]
    worth = partial(mean_of_hybrids, partial(reference.margins, trees), X, background)
    expected = shapley_values(worth, X.shape[1])
    for most in (-1, 2, 16):
        with pytest.MonkeyPatch.context() as patch:
            table_up_to(patch, most)
            values = forest_of(trees).shap_values(X, background=background)
            assert_allclose(values.reshape(expected.shape), expected, atol=1e-11)
            patch.setattr(interventional, "has_avx2", lambda: False)
            patch.setattr(shapley, "_MIN_THREAD_COST", 1)
            among_more = forest_of(trees, 3).shap_values(
                rows[:40], background=background
            )
            assert_array_equal(among_more[:3], values)


def test_tables_of_the_most_players_agree_with_sets_of_rows(monkeypatch):
    chain = random_tree(18, bushiness=0, n_features=18)
    splits = np.flatnonzero(~chain.is_leaf)
    rows = np.tile(np.where(chain.is_leaf[chain.left[splits]], 9.0, -9.0), (1100, 1))
    rows[
        np.random.default_rng(0).random(rows.shape) < np.linspace(0, 1, 1100)[:, None]
    ] *= -1
    rows[-1] = -rows[0]
    table_up_to(monkeypatch, 16)
    model = forest_of(chain)
    tabled = model.shap_values(rows[::50], background=rows)
    assert_array_equal(model.shap_values(rows[:101:50], background=rows), tabled[:3])
    table_up_to(monkeypatch, -1)
    assert_allclose(
        tabled, forest_of(chain).shap_values(rows[::50], background=rows), 0, 1e-12
    )


@pytest.mark.parametrize(
    ("n_splits", "bushiness", "n_features", "width"),
    [(600, 0, 600, 1), (5000, 0, 2, 1), (70_000, 1, 70_000, 1), (30, 1, 4, 130)],
    ids=["long paths", "deep", "relays", "many outputs"],
)
def test_values_add_up_on_extreme_trees(n_splits, bushiness, n_features, width):
    tree = random_tree(n_splits, bushiness, n_features, width)
    X = np.random.default_rng(0).normal(size=(8, n_features))
    if not bushiness:
        # Send the first two rows, but for a few columns, down the whole chain.
        splits = np.flatnonzero(~tree.is_leaf)
        threshold = tree.threshold.copy()
        threshold[splits] = np.where(tree.is_leaf[tree.left[splits]], -0.5, 0.5)
        tree, X = (
            replace(tree, threshold=threshold),
            X * np.linspace(0, 0.3, 8)[:, None],
        )
    model = forest_of(tree)
    values = model.shap_values(X, background=X[1:])
    assert_allclose(values.sum(axis=-1), model.predict(X), atol=1e-11)
    assert_allclose(values[0, ..., -1], model.predict(X[1:]).mean(axis=0), atol=1e-11)


def test_a_single_leaf_is_all_bias():
    leaf = stump(tree_bounds=[0, 1], left=[LEAF], right=[LEAF], values=[[7.0]])
    assert forest_of(leaf).shap_values([[3.0]], background=[[1.0]]).tolist() == [[0, 7]]


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(5, random_state=0),
        ensemble.ExtraTreesRegressor(5, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=8),
        ensemble.IsolationForest(n_estimators=8, random_state=0),
        xgboost.XGBClassifier(n_estimators=4, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_values_equal_those_of_shap(estimator, rows):
    X = rows.astype(np.float32)
    # shap's comparison differs from XGBoost's for a value that equals a threshold.
    train, X, background = X[:400], X[400:420], X[500:]
    y = np.digitize(train[:, 0] * train[:, 1] + train[:, 2], [-0.5, 0.5])
    fitted = estimator.fit(train, y)
    theirs = shap.TreeExplainer(fitted, background)(X, check_additivity=False)
    ours = forest.convert(fitted).shap_explanation(X, background=background)
    assert_allclose(ours.values, theirs.values, 0, 1e-5)
    # shap gives every class of XGBoost the first one's intercept.
    expected = theirs.base_values[0]
    if isinstance(fitted, xgboost.XGBClassifier):
        expected = fitted.predict(background, output_margin=True).mean(axis=0)
    assert_allclose(ours.base_values[0], expected, 0, 1e-5)


def test_an_onnx_model_needs_only_a_background(rows, tmp_path):
    X = rows.astype(np.float32)
    fitted = ensemble.RandomForestRegressor(3, random_state=0).fit(X, X[:, 0] * X[:, 1])
    (tmp_path / "model.onnx").write_bytes(to_onnx(fitted, X[:1]).SerializeToString())
    model = forest.load(tmp_path / "model.onnx")
    with pytest.raises(forest.UnsupportedModelError, match="as the background"):
        model.explain(X[:5])
    expected = shapley_values(
        partial(mean_of_hybrids, fitted.predict, X[:5], X[-20:]), 5
    )
    assert_allclose(
        model.shap_values(X[:5], background=X[-20:]), expected[:, 0], 0, 1e-6
    )


def test_each_raw_column_of_a_pipeline_is_one_player(penguins):
    frame, pipeline = penguins
    used = ["island", "bill_length_mm", "body_mass_g", "sex"]
    X, background = frame[::70], frame[3::11]

    def predict(cells):
        return pipeline.predict_proba(pd.DataFrame(cells, columns=used))

    worth = partial(
        mean_of_hybrids, predict, X[used].to_numpy(), background[used].to_numpy()
    )
    values = forest.convert(pipeline).shap_values(X, background=background)
    places = [*frame.columns.get_indexer(used), -1]
    assert_allclose(values[:, :, places], shapley_values(worth, len(used)), 0, 1e-12)
    assert not np.delete(values, places, axis=2).any()


def test_the_background_takes_any_form_that_x_may(penguins, fitted, rows):
    frame, pipeline = penguins
    model, background = forest.convert(pipeline), frame[::7]
    expected = model.shap_values(frame[:9], background=background)
    for form in (
        background[background.columns[::-1]],
        background.to_numpy(),
        background.to_dict("records"),
        pa.Table.from_pandas(background),
        pl.from_pandas(background),
    ):
        values = forest.convert(pipeline).shap_values(frame[:9], background=form)
        assert_array_equal(values, expected)
    one = model.shap_values(frame[:9], background=frame.iloc[0].to_dict())
    assert_array_equal(one, model.shap_values(frame[:9], background=frame[:1]))
    assert_array_equal(
        forest.convert(fitted).shap_values(rows[:9], background=sparse.csr_array(rows)),
        forest.convert(fitted).shap_values(rows[:9], background=rows.tolist()),
    )


@pytest.mark.parametrize("most", [-1, 16])
def test_a_column_that_equals_the_background_gets_exactly_zero(
    fitted, rows, most, monkeypatch
):
    table_up_to(monkeypatch, most)
    X = np.where(np.arange(5) == 2, 0.3, rows[:80])
    values = forest.convert(fitted).shap_values(X, background=X)
    assert not values[:, 2].any()
    assert values[:, 1].all()


def test_a_background_is_prepared_once_unless_it_changes(fitted, rows, monkeypatch):
    prepare, sizes = interventional.Interventional.__init__, []

    def counted(self, trees, players, keys):
        sizes.append(len(keys))
        prepare(self, trees, players, keys)

    monkeypatch.setattr(interventional.Interventional, "__init__", counted)
    monkeypatch.setattr(interventional, "MAX_KEPT", 2)
    model, background = forest.convert(fitted), rows[:50].copy()
    before = model.shap_values(rows[:2], background=background)
    model.explain(rows[:2], background=rows[:7])
    model.explain(rows[2:9], background=background.copy())
    assert sizes == [50, 7]

    background[:, 2] = 3
    after = model.shap_values(rows[:2], background=background)
    assert_allclose(after[:, -1], fitted.predict_proba(background)[:, 1].mean())
    assert after[0, -1] != before[0, -1]
    model.explain(rows[:2], background=rows[:7])
    assert sizes == [50, 7, 50, 7], "only the latest are kept"


def test_a_bad_background_is_named(fitted, rows, monkeypatch):
    monkeypatch.setattr(shapley, "MAX_BACKGROUND_KEYS", 600)
    model, infinite = forest.convert(fitted), rows[:9].copy()
    infinite[4, 2] = np.inf
    for background, cause in [
        ([], "empty"),
        (rows[:0], "empty"),
        (pd.DataFrame(rows[:0]), "empty"),
        (rows[:9, :4], "5"),
        (rows[0], "2 dimensions"),
        ("accepted.csv", "got str"),
        (infinite, "row 4"),
        (rows[:101], "at most 100 rows"),
    ]:
        for method in (model.shap_values, model.explain, model.shap_explanation):
            with pytest.raises(ValueError, match=f"^The background .*{cause}"):
                method(rows[:2], background=background)


@pytest.mark.parametrize(("depth", "n_features"), [(2001, 2001), (5001, 1)])
def test_too_long_a_path_is_refused(depth, n_features):
    model, X = forest_of(random_tree(depth, 0, n_features)), np.zeros((1, n_features))
    with pytest.raises(forest.UnsupportedModelError, match=f"a depth of {depth:,}"):
        model.shap_values(X, background=X)


def test_scratch_is_bounded(rows, monkeypatch):
    monkeypatch.setattr(interventional, "MAX_TABLE_BYTES", 1 << 20)
    model = forest_of(random_tree(100, bushiness=1, n_features=100))
    X = np.broadcast_to(np.zeros(100), (60_000, 100))
    background = np.random.default_rng(0).normal(size=(64, 100))
    assert peak_bytes(partial(model.explain, background=background), X) < 24e6


@pytest.mark.usefixtures("_hears_ctrl_c")
def test_ctrl_c_stops_a_long_call(monkeypatch):
    model = forest_of(random_tree(20_000, 1, n_features=4), n_jobs=2)
    X = np.random.default_rng(0).normal(size=(200_000, 4))
    values, begun = interventional.Interventional.values, []

    def interrupt_once(method, keys, margins):
        begun.append(len(keys))
        if len(begun) == 1:
            _thread.interrupt_main()
        return values(method, keys, margins)

    monkeypatch.setattr(interventional.Interventional, "values", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.shap_values(X, background=X[:100])
    assert sum(begun) < 20_000


@pytest.mark.usefixtures("_hears_ctrl_c")
def test_an_interrupted_preparation_is_begun_again(fitted, rows, monkeypatch):
    model, background = forest.convert(fitted), rows[:50].copy()
    with monkeypatch.context() as patch:
        patch.setattr(
            interventional,
            "_choose_max_tabled",
            lambda *_: _thread.interrupt_main() or -1,
        )
        with pytest.raises(KeyboardInterrupt):
            model.shap_values(rows[:1], background=background)
    background[:] = 0
    bias = model.shap_values(rows[:1], background=rows[:50])[0, -1]
    assert bias == pytest.approx(fitted.predict_proba(rows[:50])[:, 1].mean())
