import re

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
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
    response,
    table,
    target,
)

QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 5, "num_leaves": 8}
MODES = {
    "gbdt": {},
    "dart": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
    "rf": {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
}
OBJECTIVES = [
    *[({"objective": name}, "real") for name in ("l2", "l1", "huber", "fair")],
    *[({"objective": name}, "real") for name in ("quantile", "mape")],
    *[({"objective": name}, "positive") for name in ("poisson", "gamma", "tweedie")],
    ({"objective": "l2", "reg_sqrt": True}, "real"),
    ({"objective": "huber", "reg_sqrt": True}, "real"),
    ({"objective": "poisson", "reg_sqrt": True}, "positive"),
    ({"objective": "binary", "sigmoid": 0.7}, "binary"),
    ({"objective": "multiclass", "num_class": 3}, "classes"),
    ({"objective": "multiclass", "num_class": 2}, "binary"),
    ({"objective": "multiclassova", "num_class": 3, "sigmoid": 2}, "classes"),
    ({"objective": "cross_entropy"}, "fraction"),
    ({"objective": "cross_entropy_lambda"}, "fraction"),
    ({"objective": "lambdarank"}, "classes"),
    ({"objective": "rank_xendcg"}, "classes"),
]


def train(params, X, y, rounds=5, *, init_model=None, **data):
    rows = lightgbm.Dataset(X, y, group=[len(y)], **data)
    return lightgbm.train(QUIET | params, rows, rounds, init_model=init_model)


def assert_matches(model, booster, X):
    assert_array_equal(model.apply(X), booster.predict(X, pred_leaf=True))
    assert_close(model.decision_function(X), booster.predict(X, raw_score=True), 1e-9)
    assert_close(response(model, X), booster.predict(X), 1e-9)


def squared_error(y, margin):
    return margin - y, np.ones_like(y)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("params", "kind"), OBJECTIVES, ids=str)
def test_objectives(params, kind, mode):
    X, score = numbers(0)
    booster = train(params | MODES[mode], X, target(score, kind))
    model = forest.convert(booster)
    assert_matches(model, booster, hard_rows(booster, X))
    if re.match("binary|multiclass", params["objective"]):
        assert_array_equal(model.classes_, np.arange(params.get("num_class", 2)))
        assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    else:
        assert not hasattr(model, "classes_")


@settings(max_examples=40)
@given(
    SEEDS,
    st.sampled_from([{}, {"zero_as_missing": True}, {"use_missing": False}]),
    st.booleans(),
    st.sampled_from([0, 3, 40, 400]),
    st.sampled_from([1, 1000]),
)
def test_missing_values_and_categories(seed, params, nan, n_levels, code_step):
    X, y = numbers(seed, 300 + 3 * n_levels, nan=nan, n_levels=n_levels)
    X[:, 4] *= code_step
    params = params | {"min_data_per_group": 1, "cat_smooth": 1, "max_bin": 512}
    booster = train(params, X, y, categorical_feature=[4] if n_levels else [])
    model, rows = forest.convert(booster), hard_rows(booster, X)
    assert_matches(model, booster, rows)
    assert_matches(
        model, booster, sparse.csr_matrix(np.where(abs(rows) < 1e-34, 0, rows))
    )


@given(SEEDS)
def test_training_continued_with_another_rule_for_zero(seed):
    X, y = numbers(seed)
    first = train({}, X, y, 3)
    booster = train({"zero_as_missing": True}, X, y, 3, init_model=first)
    assert_matches(forest.convert(booster), booster, hard_rows(booster, X))


@settings(max_examples=10)
@given(SEEDS, st.sampled_from([OBJECTIVES[0], OBJECTIVES[13]]), st.booleans())
def test_linear_leaves(seed, objective, after_plain_trees):
    (params, kind), (X, score) = objective, numbers(seed)
    y = target(score, kind)
    first = train(params, X, y, 2) if after_plain_trees else None
    booster = train(params | {"linear_tree": True}, X, y, init_model=first)
    rows = hard_rows(booster, X, [np.nan, 0.0, -0.5])
    assert_matches(forest.convert(booster), booster, rows)


@pytest.mark.parametrize("linear", [False, True])
def test_trees_of_one_leaf(linear):
    X, y = numbers(0)
    booster = train({"min_gain_to_split": 1e9, "linear_tree": linear}, X, y)
    assert_matches(forest.convert(booster), booster, X)


def test_integer_arrays_are_rounded_but_integer_columns_are_not():
    X = 2**25 + np.arange(200)[:, np.newaxis]
    booster = train({}, X.astype(float), np.sin(X[:, 0]))
    assert (booster.predict(X) != booster.predict(pd.DataFrame(X))).any()
    for rows in (X, pd.DataFrame(X)):
        assert_matches(forest.convert(booster), booster, rows)


@pytest.mark.parametrize(
    "params", [{}, MODES["rf"], {"objective": "cross_entropy"}, {"objective": "l2"}]
)
def test_binary_wrapper(params):
    X, score = numbers(0)
    y = np.where(target(score, "binary"), "no", "yes")
    fitted = lightgbm.LGBMClassifier(n_estimators=9, **QUIET | params).fit(X, y)
    model = forest.convert(fitted)
    assert_array_equal(model.predict(X), fitted.predict(X))
    assert_close(model.predict_proba(X), fitted.predict_proba(X), 1e-9)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova"])
def test_wrapper_stops_at_its_best_iteration(objective):
    X, score = numbers(0)
    y = 10 * target(score, "classes")
    fitted = lightgbm.LGBMClassifier(objective=objective, learning_rate=0.8, **QUIET)
    fitted.fit(
        X[:200],
        y[:200],
        eval_X=X[200:],
        eval_y=y[200:],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
    )
    model = forest.convert(fitted)
    assert model.n_trees == 3 * fitted.best_iteration_ < 300
    assert_array_equal(model.predict(X), fitted.predict(X))
    assert_close(model.predict_proba(X), fitted.predict_proba(X), 1e-9)


@pytest.mark.parametrize(
    ("wrapper", "params", "fit"),
    [
        (lightgbm.LGBMRegressor, {"objective": "binary"}, {}),
        (lightgbm.LGBMRegressor, {"objective": squared_error}, {}),
        (lightgbm.LGBMClassifier, {"objective": squared_error}, {}),
        (lightgbm.LGBMRanker, {}, {"group": [300]}),
    ],
)
def test_wrappers_that_predict_values(wrapper, params, fit):
    X, score = numbers(0)
    fitted = wrapper(n_estimators=5, **QUIET | params)
    fitted.fit(X, target(score, "binary"), **fit)
    assert_close(forest.convert(fitted).predict(X), fitted.predict(X), 1e-9)


def test_a_class_seen_alone():
    X, _ = numbers(0)
    fitted = lightgbm.LGBMClassifier(**QUIET).fit(X, ["only"] * len(X))
    assert_array_equal(forest.convert(fitted).predict(X), fitted.predict(X))


@pytest.mark.parametrize("dropped", [["size"], []])
def test_categories_are_matched_by_name(dropped):
    frame, y = table()
    frame = frame.drop(columns=dropped)
    booster = train({"min_data_per_group": 5}, frame, y, 20)
    model, rows = forest.convert(booster), recoded(frame)
    rows["city"] = rows["city"].cat.rename_categories({"bern": "unseen"})
    assert_matches(model, booster, rows)
    as_text = rows.astype({"city": object, "shop": int})
    assert_array_equal(model.predict(as_text), model.predict(rows))
    codes = np.random.default_rng(0).integers(-1, 5, frame.shape)
    assert_matches(model, booster, codes)


@pytest.mark.parametrize("n_shops", [2, 4, 5])
def test_a_list_of_numbers_that_fits_two_columns_needs_a_category_column(n_shops):
    random = np.random.default_rng(0)
    stars, shop = random.integers(1, 6, 200), random.integers(0, n_shops, 200)
    X = pd.DataFrame({"stars": pd.Categorical(stars, ordered=True), "shop": shop})
    y = stars + 3.0 * (shop == 1)
    booster = train({"min_data_per_group": 3}, X, y, categorical_feature=["shop"])
    model = forest.convert(booster)
    for rows in (X, pa.table(X)):
        assert_close(model.predict(rows), booster.predict(X), 1e-9)
    with pytest.raises(ValueError, match="frame with 1 category columns"):
        model.predict(X.to_dict("records"))


def test_a_flag_is_not_taken_for_a_category_column():
    X = pd.DataFrame({"flag": [0, 1] * 50, "shop": pd.Categorical([3, 5, 7, 9] * 25)})
    booster = train({"min_data_per_group": 3}, X, np.arange(100) % 4)
    rows = X.to_dict("records")
    assert_close(forest.convert(booster).predict(rows), booster.predict(X), 1e-9)


def test_refusals():
    X, y = numbers(0)

    class Doubling(lightgbm.LGBMRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    for model, message in [
        (Doubling(n_estimators=1, **QUIET).fit(X, y), "replaces LGBMRegressor.predict"),
        (
            lightgbm.LGBMClassifier(pred_early_stop=True, **QUIET).fit(X, y > 0),
            "pred_early_stop",
        ),
        (lightgbm.CVBooster(), "got CVBooster"),
        (lightgbm.Booster(QUIET, lightgbm.Dataset(X, y)), "got one with none"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(model)
    with pytest.raises(ValueError, match="fit"):
        forest.convert(lightgbm.LGBMRegressor())
