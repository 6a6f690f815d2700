from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_array_equal
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forest
from forest.engine.layout import lay_out
from forest.importers.libraries import to_ensemble
from tests.importers.support import assert_close, numbers, target
from tests.support import forest_from

X, SCORE = numbers(0)
OFFSETS = np.random.default_rng(0).normal(size=(len(X), 3))
ONE = OFFSETS[:, 0].copy()
SMALL = {"n_estimators": 4, "max_depth": 3}


def offsets_for(kind):
    return OFFSETS if kind in ("classes", "labels", "reals") else ONE


@pytest.fixture(scope="module")
def counts():
    fitted = xgboost.XGBRegressor(objective="count:poisson", n_jobs=1, **SMALL)
    frame = pd.DataFrame(X, columns=[*"abcde"])
    return forest.convert(fitted.fit(frame, target(SCORE, "positive"))), frame


@pytest.mark.parametrize(
    ("wrapper", "params", "kind"),
    [
        (xgboost.XGBRegressor, {"objective": "count:poisson"}, "positive"),
        (xgboost.XGBRegressor, {}, "reals"),
        *[(xgboost.XGBClassifier, {}, k) for k in ("binary", "classes", "labels")],
    ],
)
def test_it_replaces_the_start_of_xgboost(wrapper, params, kind, tmp_path):
    given = {"base_margin": offsets_for(kind)}
    fitted = wrapper(n_jobs=1, **SMALL, **params).fit(X, target(SCORE, kind))
    forest.convert(fitted).save(tmp_path / "model")
    model = forest.load(tmp_path / "model")
    margins = fitted.predict(X, output_margin=True, **given)
    assert_close(model.decision_function(X, **given), margins, 1e-5)
    assert_close(model.predict(X, **given), fitted.predict(X, **given), 1e-5)
    if wrapper is xgboost.XGBClassifier:
        theirs = fitted.predict_proba(X, **given)
        assert_close(model.predict_proba(X, **given), theirs, 1e-5)


def test_dart_counts_it_once_as_in_training():
    """XGBoost's inplace_predict, which its wrappers call, adds it for each tree."""
    rows = xgboost.DMatrix(X, SCORE, base_margin=ONE)
    booster = xgboost.train(
        {"booster": "dart", "rate_drop": 0.5, "nthread": 1}, rows, 4
    )
    ours = forest.convert(booster).predict(X, base_margin=ONE)
    assert_close(ours, booster.predict(rows), 1e-5)


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({"objective": "poisson"}, "positive"),
        ({"objective": "binary", "sigmoid": 0.7}, "binary"),
        ({"objective": "multiclass", "num_class": 3}, "classes"),
    ],
)
def test_it_is_the_init_score_of_lightgbm(params, kind):
    """LightGBM shows predictions with init_score only to a metric."""
    offsets, seen = offsets_for(kind), []
    rows = lightgbm.Dataset(X, target(SCORE, kind), init_score=offsets)
    booster = lightgbm.train(
        params | {"verbose": -1}, rows, 4, keep_training_booster=True
    )
    booster.eval_train(lambda p, _: seen.append(p.copy()) or ("none", 0, True))
    model = forest.convert(booster)
    if kind == "positive":
        ours = model.predict(X, base_margin=offsets)
    else:
        ours = model.predict_proba(X, base_margin=offsets)
    assert_close(ours[:, 1] if kind == "binary" else ours, seen[0], 1e-9)


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({"objective": "l2"}, "real"),
        ({"objective": "binary"}, "binary"),
        ({"objective": "binary", "sigmoid": 0.7}, "binary"),
    ],
)
def test_lightgbms_random_forests_take_none(params, kind, tmp_path):
    params = params | {"boosting": "rf", "feature_fraction": 0.5, "verbose": -1}
    y = target(SCORE, kind)
    with pytest.raises(lightgbm.basic.LightGBMError, match="init_score"):
        lightgbm.train(params, lightgbm.Dataset(X, y, init_score=ONE), 4)
    booster = lightgbm.train(params, lightgbm.Dataset(X, y), 4)
    forest.convert(booster).save(tmp_path / "model")
    models = [forest.load(tmp_path / "model")]
    if "sigmoid" not in params:
        as_first_release = replace(to_ensemble(booster), source="LightGBM 4.6.0")
        models.append(forest_from(lay_out(as_first_release)))
    for model in models:
        with pytest.raises(ValueError, match="boosting='rf'"):
            model.predict(X, base_margin=ONE)


@pytest.mark.parametrize("kind", ["real", "binary", "classes"])
def test_it_is_the_baseline_of_catboost(kind):
    make = catboost.CatBoostRegressor if kind == "real" else catboost.CatBoostClassifier
    fitted = make(verbose=0, allow_writing_files=False, thread_count=1, **SMALL)
    fitted.fit(X, target(SCORE, kind) + 5 * (kind == "real"))
    offsets, model = offsets_for(kind), forest.convert(fitted)
    pool = catboost.Pool(X, baseline=offsets)
    margins = model.decision_function(X, base_margin=offsets)
    assert_close(margins, fitted.predict(pool, "RawFormulaVal"), 1e-6)
    labels = model.predict(X, base_margin=offsets)
    assert_close(labels, fitted.predict(pool).squeeze(), 1e-6)
    if kind != "real":
        theirs = fitted.predict_proba(pool)
        assert_close(model.predict_proba(X, base_margin=offsets), theirs, 1e-6)


def test_a_pipeline_passes_it_to_its_last_step():
    fitted = make_pipeline(StandardScaler(), xgboost.XGBRegressor(n_jobs=1, **SMALL))
    ours = forest.convert(fitted.fit(X, SCORE)).predict(X, base_margin=ONE)
    assert_close(ours, fitted.predict(X, base_margin=ONE), 1e-5)


def test_every_container_gives_the_same(counts):
    model, frame = counts
    expected = model.predict(frame, base_margin=ONE)
    for offsets in (list(ONE), pd.Series(ONE), pl.Series(ONE), pd.DataFrame(ONE)):
        assert_array_equal(model.predict(frame, base_margin=offsets), expected)
    for offset in (ONE[0], ONE[:1]):
        assert model.predict(frame.iloc[0].to_dict(), base_margin=offset) == expected[0]
    assert model.predict(frame[:0], base_margin=[]).shape == (0,)
    assert model.predict(frame[:1], base_margin=[-np.inf]) == 0


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        (0.5, r"shape \(3,\).*got \(\)"),
        ([0, 1], r"got \(2,\)"),
        (np.zeros((1, 3)), r"got \(1, 3\)"),
        ([0, np.nan, 1], "missing in row 1"),
        ([0, 1, None], "missing in row 2"),
        (np.ma.masked_equal([0, 1, 2], 1), "missing in row 1"),
        (pd.array([0, None, 1], "Int64"), "missing"),
        (pl.Series([0, None, 1]), "missing in row 1"),
        (["0", "1", "2"], "Expected numbers"),
    ],
)
def test_bad_offsets(counts, offsets, message):
    model, frame = counts
    with pytest.raises(ValueError, match=message):
        model.predict(frame[:3], base_margin=offsets)


def test_models_for_which_it_has_no_meaning(counts):
    for fitted in (RandomForestRegressor(2), HistGradientBoostingRegressor(max_iter=2)):
        with pytest.raises(ValueError, match="from scikit-learn"):
            forest.convert(fitted.fit(X, SCORE)).predict(X, base_margin=ONE)
    voting = VotingRegressor([("a", xgboost.XGBRegressor(n_jobs=1, **SMALL))])
    with pytest.raises(ValueError, match="VotingRegressor"):
        forest.convert(voting.fit(X, SCORE)).predict(X, base_margin=ONE)
    model, frame = counts
    small = forest.compress(model, frame, target(SCORE, "positive"), ratio=2)
    with pytest.raises(ValueError, match="before compression"):
        small.predict(frame, base_margin=ONE)
