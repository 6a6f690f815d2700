import warnings

import catboost
import lightgbm
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.model import predictor_of
from tests.importers.support import numbers

ROWS, Y = numbers(0, 100, nan=False)
X = pd.DataFrame(ROWS, columns=[f"f{index}" for index in range(5)])
SMALL = {"n_estimators": 2, "max_depth": 3}
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
SOURCES = {
    "tree": lambda signs: DecisionTreeRegressor(max_depth=3, monotonic_cst=signs),
    "forest": lambda signs: ensemble.ExtraTreesRegressor(monotonic_cst=signs, **SMALL),
    "bagging": lambda signs: ensemble.BaggingRegressor(SOURCES["tree"](signs), 2),
    "histograms": lambda signs: ensemble.HistGradientBoostingRegressor(
        max_iter=2, monotonic_cst=dict(zip(X, signs, strict=True))
    ),
    "pipeline": lambda signs: make_pipeline(StandardScaler(), SOURCES["tree"](signs)),
    "xgboost": lambda signs: xgboost.XGBRegressor(
        monotone_constraints=tuple(signs), n_jobs=1, **SMALL
    ),
    "lightgbm": lambda signs: lightgbm.LGBMRegressor(
        monotone_constraints=signs, verbose=-1, n_jobs=1, **SMALL
    ),
    "catboost": lambda signs: catboost.CatBoostRegressor(
        monotone_constraints=signs, **QUIET, **SMALL
    ),
}


def reloaded(model, path):
    model.save(path)
    return forest.load(path)


@pytest.mark.parametrize("source", SOURCES)
def test_dropping_the_constraints_is_never_silent(source, tmp_path):
    fitted = SOURCES[source]([0, -1, 0, 0, 0]).fit(X, Y)
    model = reloaded(forest.convert(fitted), tmp_path / "full")
    with pytest.warns(UserWarning, match="monotonic constraints"):
        small = forest.compress(model, X, Y, ratio=1.2, random_state=0)
    report = reloaded(small, tmp_path / "small").compression_report_
    assert report.drops_monotonic_constraints
    assert "monotonic constraints may no longer hold" in str(report)


@pytest.mark.parametrize("source", SOURCES)
def test_constraints_of_zero_are_none(source):
    fitted = SOURCES[source]([0] * 5).fit(X, Y)
    with warnings.catch_warnings(action="error", category=UserWarning):
        report = forest.compress(fitted, X, Y, ratio=1).compression_report_
    assert "monotonic" not in str(report)
    assert not predictor_of(forest.convert(fitted)).outline.task.is_monotonic
