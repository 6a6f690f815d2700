"""SHAP interaction values against their definition, shap and XGBoost."""

from functools import partial

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
import xgboost
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble

import forest
from forest.explain import path_dependent, shapley
from tests.engine.random_models import models_and_rows
from tests.explain.definition import (
    expected_margins,
    explainable,
    forest_of,
    narrowed,
    peak_bytes,
    random_tree,
    shapley_interactions,
)
from tests.support import stump


@settings(max_examples=settings().max_examples // 2)
@given(models_and_rows())
def test_values_are_those_of_the_definition_in_any_batch(case):
    trees, X = narrowed(explainable(case[0]), case[1][:70])
    expected = shapley_interactions(partial(expected_margins, trees, X[:3]), X.shape[1])
    values = forest_of(trees).shap_interaction_values(X[:3])
    assert values.ndim == (3 if expected.shape[1] == 1 else 4)
    assert_allclose(values.reshape(expected.shape), expected, atol=1e-11)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path_dependent, "has_avx2", lambda: False)
        patch.setattr(shapley, "_MIN_THREAD_COST", 1)
        assert_array_equal(forest_of(trees, 3).shap_interaction_values(X)[:3], values)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_values_equal_xgboosts(rows, n_classes):
    y = np.digitize(rows[:, 0] * rows[:, 1] + rows[:, 2], [0, 0.7][: n_classes - 1])
    X = np.where(np.roll(rows, 1, axis=0) > 1.2, np.nan, rows)
    fitted = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)
    expected = fitted.get_booster().predict(
        xgboost.DMatrix(X[:30], nthread=1), pred_interactions=True
    )
    values = forest.convert(fitted).shap_interaction_values(X[:30])
    assert values.shape == expected.shape
    assert_allclose(values, expected, 0, 1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestRegressor(4, random_state=0),
        lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_values_equal_those_of_shap(estimator, rows):
    X = rows.astype(np.float32)
    fitted = estimator.fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    expected = shap.TreeExplainer(fitted).shap_interaction_values(X[:10])
    values = forest.convert(fitted).shap_interaction_values(X[:10])
    assert_allclose(values[:, :-1, :-1], expected, 0, 1e-9)


def test_shap_plots_them(fitted, rows):
    values = forest.convert(fitted).shap_interaction_values(rows[:20])[:, :-1, :-1]
    shap.dependence_plot((0, 1), values, rows[:20], show=False)
    drawn = plt.gcf().axes[0].collections[0].get_offsets()[:, 1]
    plt.close("all")
    assert_allclose(np.sort(drawn), np.sort(2 * values[:, 0, 1]))


def test_a_pipelines_values_are_summed_into_the_users_columns(penguins):
    frame, pipeline = penguins
    features = shap.TreeExplainer(pipeline[-1]).shap_interaction_values(
        pipeline[0].transform(frame[::30])
    )
    names = pipeline[0].get_feature_names_out()
    belongs = np.array([[column in name for column in frame] for name in names], float)
    model = forest.convert(pipeline)
    values = model.shap_interaction_values(frame[::30])
    expected = np.einsum("rfgo,fc,gd->rocd", features, belongs, belongs)
    assert_allclose(values[..., :-1, :-1], expected, 0, 1e-9)
    assert_allclose(values.sum(axis=-1), model.shap_values(frame[::30]), 0, 1e-12)
    assert model.shap_interaction_values(frame[:0]).shape == (0, 3, 8, 8)


def test_a_model_without_interactions_says_why():
    with pytest.raises(forest.UnsupportedModelError, match="no node covers"):
        forest_of(stump()).shap_interaction_values([[0.0]])
    wide = forest_of(random_tree(5, bushiness=1, n_features=2001))
    with pytest.raises(forest.UnsupportedModelError, match="may have 2,000 columns"):
        wide.shap_interaction_values(np.zeros((1, 2001)))


def test_scratch_does_not_grow_with_the_rows():
    model = forest_of(random_tree(100, bushiness=1, n_features=100))
    X = np.zeros((500, 100))
    assert peak_bytes(model.shap_interaction_values, X) < 500 * 8 * 101**2 + 16e6
