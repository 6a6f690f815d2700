from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import treelite
import xgboost
from scipy import sparse
from sklearn import ensemble
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forest
from forest import conversion
from forest.importers.libraries import to_ensemble
from forest.verification import wrappers
from tests.importers.support import numbers, table, target
from tests.onnx_export import to_onnx
from tests.ydf_release import import_ydf

X, SCORE = numbers(0, 200, nan=False)
BINARY, CLASSES = target(SCORE, "binary"), target(SCORE, "classes")
FRAME = pd.DataFrame(X, columns=list("abcde"))
LIGHT = {"n_estimators": 4, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def boosted(objective, y, **params):
    params = {"objective": objective, "nthread": 1} | params
    return xgboost.train(params, xgboost.DMatrix(X, y), 3)


def scaled(last):
    return make_pipeline(StandardScaler(), last)


SOURCES = {
    "forest": lambda: ensemble.RandomForestClassifier(4).fit(
        X, target(SCORE, "labels")
    ),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=3).fit(
        X, CLASSES
    ),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=3).fit(
        X, SCORE
    ),
    "outliers": lambda: ensemble.IsolationForest(n_estimators=4).fit(X),
    "pipeline": lambda: scaled(xgboost.XGBClassifier(n_estimators=3)).fit(X, BINARY),
    "search": lambda: GridSearchCV(
        scaled(ensemble.RandomForestRegressor(3)), {}, cv=2
    ).fit(X, SCORE),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=3).fit(X, 1e6 * SCORE),
    "xgboost binary": lambda: boosted("binary:logistic", BINARY),
    "xgboost softmax": lambda: boosted("multi:softmax", CLASSES, num_class=3),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHT).fit(X, CLASSES),
    "lightgbm binary": lambda: lightgbm.LGBMClassifier(**LIGHT).fit(X, BINARY).booster_,
    "catboost": lambda: catboost.CatBoostClassifier(**CAT).fit(X, CLASSES),
    "catboost bare": lambda: catboost.CatBoost(CAT).fit(X, 1e-8 * SCORE),
    "onnx": lambda: to_onnx(
        ensemble.RandomForestClassifier(4).fit(X, BINARY), X[:1].astype("f4")
    ),
    "treelite": lambda: treelite.frontend.from_xgboost(
        boosted("binary:logistic", BINARY)
    ),
    "ydf": lambda: (
        import_ydf()
        .RandomForestLearner(label="y", num_trees=4)
        .train({"x": X, "y": BINARY}, verbose=0)
    ),
}


@pytest.fixture(scope="module", params=SOURCES)
def source(request):
    return SOURCES[request.param]()


def misread(monkeypatch, change):
    """Make the importers go wrong, as a new release of a library might."""
    for module in (conversion, wrappers):
        monkeypatch.setattr(module, "to_model", lambda m: change(to_ensemble(m)))


def with_thresholds_one_step_up(model):
    near = model.threshold.astype(model.schema.precision)
    return replace(model, threshold=np.nextafter(near, np.inf))


def test_a_faithful_model_passes(source):
    assert len(forest.convert(source, check=X).predict(X)) == len(X)


def test_the_smallest_error_in_the_thresholds_is_found(source, monkeypatch):
    misread(monkeypatch, with_thresholds_one_step_up)
    with pytest.raises(
        forest.UnsupportedModelError, match=r"row \d+ with column .* set to"
    ):
        forest.convert(source, check=numbers(1, nan=False)[0] + 0.0123)


def test_a_small_error_in_the_leaves_is_found(source, monkeypatch):
    misread(monkeypatch, lambda model: replace(model, values=1.001 * model.values))
    with pytest.raises(forest.UnsupportedModelError, match=r"at row \d+: \w+ gives"):
        forest.convert(source, check=X)


def test_the_first_row_that_differs_is_named(monkeypatch):
    fitted = lightgbm.LGBMRegressor(**LIGHT).fit(FRAME, SCORE)
    misread(monkeypatch, lambda model: replace(model, missing_left=~model.missing_left))
    rows = FRAME.copy()
    rows.iloc[[17, 40]] = np.nan
    with pytest.raises(forest.UnsupportedModelError, match=r"at row 17: .*LightGBM"):
        forest.convert(fitted, check=rows)
    with pytest.raises(forest.UnsupportedModelError, match="set to nan"):
        forest.convert(fitted, check=FRAME)


@pytest.mark.parametrize(
    "rows",
    [
        FRAME.iloc[:, ::-1].assign(extra="text"),
        FRAME.round().astype(int),
        pa.table(FRAME),
        FRAME.to_dict("records"),
        FRAME.iloc[0].to_dict(),
        X.tolist(),
        X.astype(np.float32),
        sparse.coo_matrix(X),
    ],
    ids=lambda rows: type(rows).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_every_form_of_input_is_probed(rows, monkeypatch):
    fitted = lightgbm.LGBMRegressor(**LIGHT).fit(FRAME, SCORE)
    forest.convert(fitted, check=rows)
    misread(monkeypatch, with_thresholds_one_step_up)
    with pytest.raises(forest.UnsupportedModelError, match="set to"):
        forest.convert(fitted, check=rows)


@pytest.mark.parametrize(
    "estimator",
    [
        lightgbm.LGBMRegressor(**LIGHT),
        xgboost.XGBRegressor(n_estimators=4, enable_categorical=True),
        ensemble.HistGradientBoostingRegressor(max_iter=4),
    ],
)
def test_frames_with_categories(estimator):
    frame, y = table()
    before = frame.copy()
    forest.convert(estimator.fit(frame, y), check=frame)
    pd.testing.assert_frame_equal(frame, before)


def test_rounding_that_the_exponential_magnifies_is_no_difference(monkeypatch):
    fitted = boosted("reg:gamma", np.exp(30 + SCORE / 100))
    misread(monkeypatch, lambda model: replace(model, start=model.start * (1 + 2e-6)))
    assert forest.convert(fitted, check=X).n_trees == 3


def test_no_rows_are_no_check(fitted, rows):
    with pytest.raises(ValueError, match="at least one row"):
        forest.convert(fitted, check=rows[:0])
