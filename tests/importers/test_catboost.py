import catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoost, CatBoostClassifier, CatBoostRanker, CatBoostRegressor
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import forest
from tests.importers.support import SEEDS, assert_close, hard_rows, numbers, target

SMALL = {
    "iterations": 4,
    "depth": 3,
    "learning_rate": 0.5,
    "thread_count": 1,
    "logging_level": "Silent",
    "allow_writing_files": False,
}
POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]


def assert_matches(model, fitted, X):
    assert_array_equal(model.apply(X), fitted.calc_leaf_indexes(X))
    raw = CatBoost.predict(fitted, X, "RawFormulaVal")
    assert_close(model.decision_function(X), raw, 1e-9)
    if isinstance(fitted, CatBoostClassifier):
        assert_array_equal(model.predict(X), fitted.predict(X).squeeze())
        assert_close(model.predict_proba(X), fitted.predict_proba(X), 1e-9)
    else:
        assert_close(model.predict(X), fitted.predict(X), 1e-9)


def assert_matches_in_every_form(fitted, X, folder):
    rows = hard_rows(fitted, X)
    assert_matches(forest.convert(fitted), fitted, rows)
    for kind in ("json", "cbm"):
        fitted.save_model(str(folder / "model"), format=kind)
        assert_matches(forest.load(folder / "model"), fitted, rows)


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        *[(name, "real") for name in ("RMSE", "MAE", "Quantile", "MAPE", "LogCosh")],
        *[
            (name, "real")
            for name in ("Huber:delta=1", "Lq:q=3", "Expectile:alpha=0.3")
        ],
        *[(name, "real") for name in ("RMSEWithUncertainty", "Cox")],
        ("MultiQuantile:alpha=0.2,0.8", "real"),
        *[(name, "positive") for name in ("Poisson", "LogLinQuantile")],
        ("Tweedie:variance_power=1.5", "positive"),
        *[(name, "reals") for name in ("MultiRMSE", "MultiRMSEWithMissingValues")],
    ],
)
def test_regressors(loss, kind, tmp_path):
    X, score = numbers(0)
    fitted = CatBoostRegressor(loss_function=loss, **SMALL).fit(X, target(score, kind))
    assert_matches_in_every_form(fitted, X, tmp_path)


@pytest.mark.parametrize(
    ("params", "kind", "labels"),
    [
        *[({}, "binary", labels) for labels in ([7, 3], [0.0, 1.5], [False, True])],
        ({"class_names": ["z", "a"]}, "binary", ["a", "z"]),
        ({"allow_const_label": True, "loss_function": "Logloss"}, "binary", ["a"] * 2),
        ({"target_border": 0.3}, "real", None),
        ({"loss_function": "CrossEntropy"}, "fraction", None),
        ({"loss_function": "Focal:focal_alpha=0.3;focal_gamma=2"}, "binary", None),
        ({"loss_function": "MultiClass"}, "binary", ["b", "a"]),
        ({}, "classes", [5, -1, 9]),
        ({"class_names": ["c", "d", "a", "b"]}, "classes", ["a", "b", "c"]),
        ({"classes_count": 5}, "classes", [0, 2, 4]),
        ({"loss_function": "MultiClassOneVsAll"}, "classes", ["x", "y", "é"]),
        ({"loss_function": "MultiLogloss"}, "labels", None),
        ({"loss_function": "MultiCrossEntropy"}, "labels", None),
    ],
    ids=str,
)
def test_classifiers(params, kind, labels, tmp_path):
    X, score = numbers(0)
    y = target(score, kind) if labels is None else np.take(labels, target(score, kind))
    fitted = CatBoostClassifier(**SMALL | params).fit(X, y)
    assert_matches_in_every_form(fitted, X, tmp_path)


@pytest.mark.parametrize("threshold", [0.0, 0.7, 1.0])
@pytest.mark.parametrize(
    ("loss", "kind"), [("Logloss", "binary"), ("MultiLogloss", "labels")]
)
def test_probability_threshold(threshold, loss, kind, tmp_path):
    X, score = numbers(0)
    fitted = CatBoostClassifier(loss_function=loss, **SMALL).fit(X, target(score, kind))
    fitted.set_probability_threshold(threshold)
    assert_matches_in_every_form(fitted, X, tmp_path)


@pytest.mark.parametrize("loss", ["YetiRank", "PairLogit", "QueryRMSE", "LambdaMart"])
def test_rankers(loss, tmp_path):
    X, score = numbers(0)
    fitted = CatBoostRanker(loss_function=loss, **SMALL)
    fitted.fit(X, target(score, "fraction"), group_id=np.arange(len(X)) // 10)
    assert_matches_in_every_form(fitted, X, tmp_path)


@given(
    SEEDS,
    st.sampled_from(POLICIES),
    st.sampled_from(["Min", "Max"]),
    st.booleans(),
    st.integers(0, 7),
    st.sampled_from([(CatBoostRegressor, "real"), (CatBoostClassifier, "classes")]),
)
def test_growth_and_missing_values(seed, policy, nan_mode, nan, depth, task):
    (wrapper, kind), (X, score) = task, numbers(seed, nan=nan)
    params = {"grow_policy": policy, "nan_mode": nan_mode, "depth": depth}
    fitted = wrapper(**SMALL | params).fit(X, target(score, kind))
    model, rows = forest.convert(fitted), hard_rows(fitted, X)
    assert_matches(model, fitted, rows)
    assert_matches(model, fitted, sparse.csr_matrix(rows))


def test_early_stopping_scale_and_sums_of_models(tmp_path):
    X, y = numbers(0)
    fitted = CatBoostRegressor(**SMALL | {"iterations": 200}, ignored_features=[4])
    fitted.fit(X[:200], y[:200], eval_set=(X[200:], y[200:]), early_stopping_rounds=3)
    fitted.set_scale_and_bias(-0.3, 2.0)
    assert forest.convert(fitted).n_trees == fitted.best_iteration_ + 1
    assert_matches_in_every_form(fitted, X, tmp_path)
    assert_matches_in_every_form(catboost.sum_models([fitted] * 2, [1, 3]), X, tmp_path)


def test_a_sum_of_poisson_models_gives_its_margin(tmp_path):
    X, y = numbers(0)
    fitted = CatBoostRegressor(loss_function="Poisson", **SMALL).fit(X, abs(y))
    total = catboost.to_regressor(catboost.sum_models([fitted] * 2))
    assert_matches_in_every_form(total, X, tmp_path)


@pytest.mark.parametrize("names", [None, [*"abcdef"]])
def test_unused_features_that_were_dropped(names):
    X, y = numbers(0)
    rows = np.column_stack([0 * y, np.nan_to_num(X[:, :4]), 2 * y])
    rows[::9, -1] = np.nan
    rows = pd.DataFrame(rows, columns=names) if names else rows
    fitted = CatBoostRegressor(nan_mode="Max", **SMALL).fit(rows, y)
    fitted.drop_unused_features()
    assert_matches(forest.convert(fitted, check=rows), fitted, rows)


def test_columns_are_matched_by_name():
    X, score = numbers(0)
    frame = pd.DataFrame(X, columns=[*"abcd", "é f"])
    bare = CatBoost(SMALL | {"loss_function": "Logloss"}).fit(frame, score > 0)
    model, reordered = forest.convert(bare), frame.iloc[:, ::-1]
    assert_close(
        model.predict_proba(reordered), bare.predict(frame, "Probability"), 1e-9
    )
    assert_array_equal(model.classes_, [False, True])


def test_refusals(tmp_path):
    X, y = numbers(0, 60, nan=False)
    words = np.where(y > 0, "a good day", "a bad day")
    for kind, option, column in [
        ("text", "text_features", words),
        ("embedding", "embedding_features", list(X)),
    ]:
        frame = pd.DataFrame({"x": X[:, 0], "odd": column})
        fitted = CatBoostClassifier(**SMALL, **{option: ["odd"]}).fit(frame, y > 0)
        message = f"{kind} features are not supported, and column 'odd'"
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(fitted)
        fitted.save_model(str(tmp_path / "model"))
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.load(tmp_path / "model")
    CatBoostRegressor(**SMALL).fit(X, y).save_model(str(tmp_path / "model"), "onnx")
    with pytest.raises(forest.UnsupportedModelError, match="leaf weights"):
        forest.convert(CatBoostRegressor().load_model(str(tmp_path / "model"), "onnx"))
    with pytest.raises(ValueError, match="not fitted"):
        forest.convert(CatBoostRegressor())


@pytest.mark.parametrize("names", [["yes", "no"], [7, 3]])
def test_old_classifiers_name_their_classes_in_their_parameters(names, tmp_path):
    X, score = numbers(0)
    fitted = CatBoostClassifier(class_names=names, **SMALL)
    fitted.fit(X, np.take(names, target(score, "binary")))
    del fitted.get_metadata()["class_params"]
    assert forest.convert(fitted).classes_.tolist() == names
    assert_matches_in_every_form(fitted, X, tmp_path)
