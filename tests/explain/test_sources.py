"""SHAP values against those of shap and of each library."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.ensemble._iforest import _average_path_length

import forest
from tests.ydf_release import import_ydf

LABELS = {"regression": None, "binary": [0], "multiclass": [-0.5, 0.5]}


def target(rows, task):
    y = rows[:, 0] * rows[:, 1] + rows[:, 2]
    return y if LABELS[task] is None else np.digitize(y, LABELS[task])


@pytest.fixture(scope="module")
def gappy(rows):
    return np.where(np.roll(rows, 1, axis=0) > 1.2, np.nan, rows).astype(np.float32)


@pytest.fixture(scope="module")
def mixed(gappy):
    frame = pd.DataFrame(gappy, columns=list("abcde"))
    frame["c"] = (frame["c"] * 4).round().map("level {}".format, "ignore")
    return frame.astype({"c": "category"})


def assert_same_values(fitted, X, expected, tolerance):
    values = forest.convert(fitted).shap_values(X)
    assert_allclose(values, np.reshape(expected, values.shape), 0, tolerance)
    assert np.abs(values[..., :-1]).max() > 0.01


@pytest.mark.parametrize(
    ("estimator", "task"),
    [
        (tree.DecisionTreeRegressor(), "regression"),
        (ensemble.RandomForestRegressor(8), "regression"),
        (ensemble.RandomForestClassifier(8, class_weight="balanced"), "binary"),
        (ensemble.ExtraTreesClassifier(8), "multiclass"),
        (ensemble.ExtraTreesClassifier(8, max_depth=4), "multiclass"),
        (ensemble.GradientBoostingRegressor(n_estimators=8), "regression"),
        (ensemble.GradientBoostingClassifier(n_estimators=8), "binary"),
        (ensemble.HistGradientBoostingRegressor(max_iter=8), "regression"),
        (ensemble.HistGradientBoostingClassifier(max_iter=8), "multiclass"),
        (ensemble.IsolationForest(n_estimators=8, max_features=0.8), "regression"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_scikit_learn(estimator, task, rows, gappy):
    takes_nan = type(estimator).__name__.startswith(("Random", "Hist"))
    X = gappy if takes_nan else rows.astype(np.float32)
    fitted = clone(estimator).set_params(random_state=0).fit(X, target(rows, task))
    theirs = shap.TreeExplainer(fitted)(X[:40], check_additivity=False)
    bias = np.reshape(theirs.base_values, (40, 1, -1))
    expected = np.hstack([theirs.values.reshape(40, 5, -1), bias]).swapaxes(1, 2)
    if is_classifier(fitted) and task == "binary":
        expected = expected[:, -1]
    assert_same_values(fitted, X[:40], expected, 1e-9)


def test_an_isolation_forest_explains_its_mean_path_length(rows):
    fitted = ensemble.IsolationForest(n_estimators=8, random_state=0).fit(rows)
    typical = _average_path_length([fitted.max_samples_])
    lengths = -np.log2(-fitted.score_samples(rows)) * typical
    assert_allclose(forest.convert(fitted).shap_values(rows).sum(axis=1), lengths, 1e-9)


def test_each_class_of_several_targets_is_an_output(rows):
    y = np.column_stack([target(rows, "binary"), target(rows, "multiclass")])
    fitted = ensemble.RandomForestClassifier(4, random_state=0).fit(rows, y)
    values = forest.convert(fitted).shap_values(rows)
    assert_allclose(values.sum(axis=2), np.hstack(fitted.predict_proba(rows)), 0, 1e-12)


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize(
    "settings", [{}, {"booster": "dart", "rate_drop": 0.3}, {"num_parallel_tree": 2}]
)
def test_xgboost(task, settings, rows, mixed):
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    fitted = kind(n_estimators=8, enable_categorical=True, n_jobs=1, **settings)
    fitted.fit(mixed, target(rows, task))
    matrix = xgboost.DMatrix(mixed, enable_categorical=True)
    expected = fitted.get_booster().predict(matrix, pred_contribs=True)
    assert_same_values(fitted, mixed, expected, 1e-5)


def test_xgboost_with_absent_entries_and_vector_leaves(rows):
    X = sparse.csr_matrix(np.where(abs(rows) > 0.5, rows, 0))
    fitted = xgboost.XGBRegressor(n_estimators=8, n_jobs=1).fit(X, rows[:, 0])
    expected = fitted.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    assert_same_values(fitted, X, expected, 1e-5)

    fitted.set_params(multi_strategy="multi_output_tree").fit(rows, rows[:, :2])
    values = forest.convert(fitted).shap_values(rows)
    assert_allclose(values.sum(axis=2), fitted.predict(rows), 0, 1e-5)


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"zero_as_missing": True},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
    ],
)
def test_lightgbm(task, settings, rows, mixed):
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    fitted = kind(
        n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1, **settings
    )
    fitted.fit(mixed, target(rows, task))
    assert_same_values(fitted, mixed, fitted.predict(mixed, pred_contrib=True), 1e-9)


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
def test_catboost(task, policy, rows, gappy):
    is_regression = task == "regression"
    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    fitted = kind(8, grow_policy=policy, verbose=0, allow_writing_files=False)
    fitted.fit(gappy, target(rows, task))
    # Unseen rows reach leaves that no training row did.
    X = np.ascontiguousarray(gappy[:, ::-1] * 2)
    values = forest.convert(fitted).shap_values(X)
    raw = fitted.predict(X, prediction_type="RawFormulaVal")
    assert_allclose(values.sum(axis=-1), raw, 0, 1e-9)

    if policy != "SymmetricTree":
        # CatBoost's own values do not add up where a leaf's sibling is a split.
        fitted = clone(fitted).set_params(iterations=2, depth=2, border_count=3)
        fitted.fit(rows, target(rows, task))
    expected = fitted.get_feature_importance(catboost.Pool(X), type="ShapValues")
    assert_same_values(fitted, X, expected, 1e-9)


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize(
    "learner", ["GradientBoostedTreesLearner", "RandomForestLearner"]
)
def test_ydf(learner, weights, rows, gappy):
    ydf = import_ydf()
    X = pd.DataFrame(gappy, columns=list("abcde"))
    table = X.assign(y=target(rows, "regression"), weight=abs(rows[:, 0]))
    settings = {"task": ydf.Task.REGRESSION, "num_trees": 4, "num_threads": 1}
    trainer = getattr(ydf, learner)("y", features=list(X), weights=weights, **settings)
    fitted = trainer.train(table, verbose=0)
    values = np.column_stack([*map(fitted.predict_shap(X)[0].get, X)])
    # With weights, YDF's own bias is not the one that makes its values add up.
    bias = fitted.predict(X) - values.sum(axis=1)
    assert_same_values(fitted, X, np.column_stack([values, bias]), 1e-5)
