import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import forest
from tests.importers.support import (
    SEEDS,
    assert_close,
    hard_rows,
    numbers,
    recoded,
    recorded_cases,
    response,
    table,
    target,
    unpacked,
)

SMALL = {"max_depth": 3, "nthread": 1}
MODES = {
    "gbtree": {},
    "dart": {"booster": "dart", "rate_drop": 0.5},
    "forest": {"num_parallel_tree": 3, "subsample": 0.7},
}
VECTORS = {"multi_strategy": "multi_output_tree"}
OBJECTIVES = [
    *[
        (f"reg:{loss}error", {}, "real")
        for loss in ("squared", "pseudohuber", "absolute")
    ],
    ("reg:squaredlogerror", {}, "positive"),
    ("reg:quantileerror", {"quantile_alpha": [0.1, 0.9]}, "real"),
    ("reg:logistic", {}, "fraction"),
    *[(name, {}, "positive") for name in ("count:poisson", "reg:gamma", "reg:tweedie")],
    *[(name, {}, "positive") for name in ("survival:cox", "survival:aft")],
    *[(f"rank:{name}", {}, "binary") for name in ("pairwise", "ndcg", "map")],
    *[(f"binary:{name}", {}, "binary") for name in ("logistic", "logitraw", "hinge")],
    ("multi:softprob", {"num_class": 3}, "classes"),
    ("multi:softprob", {"num_class": 2}, "binary"),
    ("multi:softmax", {"num_class": 3}, "classes"),
    ("reg:squarederror", {}, "reals"),
    ("binary:logistic", {}, "labels"),
]


def train(params, X, y, rounds=4, **data):
    bounds = {"label_lower_bound": y, "label_upper_bound": y} if y.ndim == 1 else {}
    rows = xgboost.DMatrix(X, y, enable_categorical=True, **bounds, **data)
    return xgboost.train(SMALL | params, rows, rounds)


def recorded(release, folder):
    """Load the models that releases/record.py saved, each with its case."""
    loaded = {}
    for name, case in recorded_cases(f"xgboost-{release}").items():
        (folder / name).write_bytes(unpacked(case["file"]))
        loaded[name] = forest.load(folder / name), case
    return loaded


def assert_matches(model, booster, X):
    margins = booster.inplace_predict(X, predict_type="margin")
    assert_close(model.decision_function(X), margins, 1e-5)
    if "multi:softmax" in booster.save_config():
        assert_array_equal(model.predict(X), booster.inplace_predict(X))
    else:
        assert_close(response(model, X), booster.inplace_predict(X), 1e-5)
    if isinstance(X, np.ndarray):
        X = X.clip(-3e38, 3e38)
    rows = xgboost.DMatrix(
        X, feature_types=booster.feature_types, enable_categorical=True
    )
    assert_array_equal(model.apply(X), booster.predict(rows, pred_leaf=True))


def assert_answers_as_wrapper(fitted, X):
    model = forest.convert(fitted)
    assert_close(model.predict(X), fitted.predict(X), 1e-5)
    assert_close(
        model.decision_function(X), fitted.predict(X, output_margin=True), 1e-5
    )
    if hasattr(fitted, "predict_proba"):
        assert_close(model.predict_proba(X), fitted.predict_proba(X), 1e-5)
    return model


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("objective", "params", "kind"), OBJECTIVES, ids=str)
def test_objectives(objective, params, kind, mode):
    X, score = numbers(0)
    params = params | MODES[mode] | {"objective": objective}
    if mode == "forest" and objective in ("reg:absoluteerror", "reg:quantileerror"):
        del params["num_parallel_tree"]  # XGBoost cannot train these.
    booster = train(params, X, target(score, kind))
    model = forest.convert(booster)
    assert_matches(model, booster, hard_rows(booster, X))
    assert hasattr(model, "classes_") == objective.startswith(("binary", "multi"))


@pytest.mark.parametrize(("objective", "params", "kind"), OBJECTIVES[-5:], ids=str)
def test_vector_leaves(objective, params, kind):
    X, score = numbers(0)
    booster = train(params | VECTORS | {"objective": objective}, X, target(score, kind))
    assert_matches(forest.convert(booster), booster, hard_rows(booster, X))


@settings(max_examples=40)
@given(
    SEEDS,
    st.sampled_from(
        [
            {},
            {"tree_method": "approx", "max_cat_to_onehot": 500},
            {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40},
        ]
    ),
    st.booleans(),
    st.sampled_from([0, 3, 40, 400]),
)
def test_missing_values_and_categories(seed, params, nan, n_levels):
    X, y = numbers(seed, 300 + 3 * n_levels, nan=nan, n_levels=n_levels)
    booster = train(params, X, y, feature_types=[*"qqqq", "c" if n_levels else "q"])
    model, rows = forest.convert(booster), hard_rows(booster, X)
    assert_matches(model, booster, rows)
    stored = sparse.csr_matrix(rows.clip(-3e38, 3e38))
    stored.data[::7] = 0
    assert_matches(model, booster, stored)


def test_pruned_trees():
    X, y = numbers(0)
    booster = train({"tree_method": "exact", "gamma": 3, "max_depth": 6}, X, y)
    assert b"2147483647" in booster.save_raw("json").split(b"split_indices")[1][:400]
    assert_matches(forest.convert(booster), booster, hard_rows(booster, X))


@pytest.mark.parametrize(
    ("wrapper", "params", "kind"),
    [
        *[
            (xgboost.XGBClassifier, {}, kind)
            for kind in ("binary", "classes", "labels")
        ],
        *[
            (xgboost.XGBClassifier, {"objective": name}, "binary")
            for name in (
                "binary:logitraw",
                "binary:hinge",
                "reg:logistic",
                "reg:squarederror",
            )
        ],
        (xgboost.XGBClassifier, {"objective": "multi:softmax"}, "classes"),
        (
            xgboost.XGBClassifier,
            {"objective": "multi:softprob", "num_class": 2},
            "binary",
        ),
        (
            xgboost.XGBClassifier,
            {"objective": "multi:softmax", "num_class": 2},
            "binary",
        ),
        (xgboost.XGBRegressor, {"objective": "binary:logistic"}, "binary"),
        (
            xgboost.XGBRegressor,
            {"objective": "multi:softmax", "num_class": 3},
            "classes",
        ),
        (xgboost.XGBRegressor, {"objective": lambda y, m: (m - y, 1 + 0 * y)}, "real"),
        (xgboost.XGBRegressor, VECTORS, "reals"),
        (xgboost.XGBRFClassifier, {}, "classes"),
        (xgboost.XGBRFRegressor, {}, "real"),
        (xgboost.XGBRanker, {}, "classes"),
    ],
)
def test_wrappers(wrapper, params, kind, tmp_path):
    X, score = numbers(0)
    groups = {"group": [len(X)]} if wrapper is xgboost.XGBRanker else {}
    fitted = wrapper(n_estimators=4, max_depth=3, n_jobs=1, **params)
    fitted.fit(X, target(score, kind), **groups)
    model = assert_answers_as_wrapper(fitted, hard_rows(fitted, X))
    fitted.save_model(tmp_path / "model.json")
    loaded = forest.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert hasattr(loaded, "predict_proba") == hasattr(model, "predict_proba")


@pytest.mark.parametrize("label", [0, 1])
def test_a_start_at_the_edge_of_the_link(label):
    X, _ = numbers(0)
    booster = train({"objective": "binary:logistic"}, X, np.full(len(X), label))
    assert_matches(forest.convert(booster), booster, X)


@pytest.mark.parametrize("missing", [0, -999.0, 4.9])
def test_a_value_of_the_wrapper_stands_for_missing(missing):
    X, y = numbers(0)
    X[np.isnan(X)] = missing
    fitted = xgboost.XGBRegressor(n_estimators=5, missing=missing, n_jobs=1).fit(X, y)
    rows = hard_rows(fitted, X)
    assert_answers_as_wrapper(fitted, rows)
    assert_answers_as_wrapper(fitted, sparse.csr_matrix(rows))


@pytest.mark.parametrize("params", [*MODES.values(), VECTORS])
def test_early_stopping_follows_the_object_that_was_saved(params, tmp_path):
    X, score = numbers(0)
    y = target(score, "classes")
    fitted = xgboost.XGBClassifier(
        early_stopping_rounds=2, learning_rate=1, n_jobs=1, **params
    ).fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    model, booster = assert_answers_as_wrapper(fitted, X), fitted.get_booster()
    assert_array_equal(model.apply(X), fitted.apply(X))
    assert_matches(forest.convert(booster), booster, X)
    for saver in (fitted, booster):
        saver.save_model(tmp_path / "model.json")
        n_trees = forest.load(tmp_path / "model.json").n_trees
        assert n_trees == forest.convert(saver).n_trees
    assert n_trees > model.n_trees


def test_categories_are_matched_by_name():
    frame, y = table()
    booster = train({}, frame, y, 10)
    model, rows = forest.convert(booster), recoded(frame)
    assert_matches(model, booster, rows)
    as_text = rows.astype({"city": object, "shop": int})
    assert_array_equal(model.predict(as_text), model.predict(rows))
    with pytest.raises(ValueError, match=r"known category.*'unseen'"):
        model.predict(as_text.assign(city="unseen"))


def test_names_that_xgboost_cut_short(tmp_path):
    model, case = recorded("3.3.0", tmp_path)["text"]
    assert_close(model.predict({"c": "Köln"}), case["predict"][:1], 1e-5)
    with pytest.raises(ValueError, match="known category"):
        model.predict({"c": "日本"})


def test_a_name_whose_code_is_in_doubt_is_refused(tmp_path):
    column = pa.array(["é", "a", "b"] * 20).dictionary_encode()
    booster = train({}, pa.table({"c": column}), np.arange(60) % 3)
    document = json.loads(booster.save_raw("json")) | {"version": [3, 3, 0]}
    (tmp_path / "model").write_text(json.dumps(document))
    # The same bytes and lengths could be pandas' names "éa" and "b".
    with pytest.raises(ValueError, match="known category"):
        forest.load(tmp_path / "model").predict({"c": "b"})


@pytest.mark.parametrize(
    "names", [["Köln", "München", "Zürich", "Bern"], ["日本", "é"]]
)
def test_names_whose_bytes_are_whole_are_all_known(names):
    X = pa.table({"c": pa.array(names * 20).dictionary_encode()})
    booster = train({}, X, np.arange(len(X)) % len(names))
    rows = X.to_pylist()[::-1]
    expected = booster.inplace_predict(X)[::-1]
    assert_close(forest.convert(booster).predict(rows), expected, 1e-5)


def test_a_file_without_names_takes_the_codes_of_a_frame(tmp_path):
    frame, y = table()
    booster = train({}, frame, y)
    document = json.loads(booster.save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "model").write_text(json.dumps(document))
    assert_matches(forest.load(tmp_path / "model"), booster, frame)


@pytest.mark.parametrize(
    "release",
    [
        "1.0.2",
        "1.3.0",
        "1.3.1",
        "1.5.2",
        "1.6.2",
        "1.7.2",
        "1.7.3",
        "3.1.1",
        "3.3.0",
        "3.4.1",
    ],
)
def test_a_file_answers_as_the_release_that_wrote_it(release, tmp_path):
    for model, case in recorded(release, tmp_path).values():
        names = case.get("names")
        X = pd.DataFrame({"c": pd.Categorical(names, names)}) if names else case["rows"]
        assert_close(model.decision_function(X), case["decision_function"], 1e-5)
        if hasattr(model, "classes_"):
            assert model.predict(X).tolist() == case["predict"]
        else:
            assert_close(model.predict(X), case["predict"], 1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"split_type"', '"bias":[],"split_type"', "field 'bias' is unknown"),
        (
            r'"version":\[.*?\]',
            '"version":[1,5,2]',
            "categorical splits of XGBoost 1.3",
        ),
    ],
)
def test_a_file_of_an_unknown_release_is_refused(old, new, message, tmp_path):
    text = train({}, *table()).save_raw("json").decode()
    (tmp_path / "model").write_text(re.sub(old, new, text))
    with pytest.raises(forest.UnsupportedModelError, match=message):
        forest.load(tmp_path / "model")


def test_refusals():
    X, y = numbers(0)
    plain = train({}, X, target(y, "reals"))
    mixed = xgboost.train(
        VECTORS, xgboost.DMatrix(X, target(y, "reals")), 1, xgb_model=plain
    )
    for model, message in [
        (xgboost.XGBRegressor(booster="gblinear").fit(X, y), "gblinear"),
        (mixed, "multi_strategy"),
        (train({}, X, y, rounds=0), "got one with none"),
        (xgboost.DMatrix(X), "got DMatrix"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(model)
    with pytest.raises(ValueError, match="fit"):
        forest.convert(xgboost.XGBRegressor())
