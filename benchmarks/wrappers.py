"""Time wrappers and ensembles of models beside their source, and their own members."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import joblib
import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble, preprocessing
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

import forest
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import CACHE, ROOT, TIMED_ROWS

FRAME_TARGET = 7
DICT_TARGET = 500
# A wrapper may add either this share to the time of its members, or these µs a call.
MOST_PERCENT = 15
MOST_MICROSECONDS = 3

# The columns that get a logarithm, and those that get a power transform
_SKEWED = {
    "adult": (["capital-gain", "capital-loss"], ["age", "hours-per-week"]),
    "diamonds": (["carat"], ["depth", "table"]),
}
_TRAINING_ROWS = 15_000


def against_source() -> None:
    table = Table(
        "A calibrated, thresholded forest Pipeline: one thread, µs a row",
        *("data", "input", "forest", "scikit-learn", "speed-up"),
    )
    for data in _SKEWED:
        X, y, frame = _split(data)
        fitted = fitted_once(f"wrappers-{data}", partial(_calibrated, data, X, y))
        ours = forest.convert(fitted, n_jobs=1).predict
        expected = fitted.predict(frame)
        np.testing.assert_array_equal(ours(frame), expected)
        records = frame[:1000].to_dict("records")
        np.testing.assert_array_equal([ours(r)[0] for r in records], expected[:1000])

        pair = {"ours": ours, "theirs": fitted.predict}
        mine, theirs = seconds_per_call(pair, [frame], rounds=3).values()
        scale = 1e6 / TIMED_ROWS
        speed_up = at_least(theirs / mine, FRAME_TARGET)
        table.add(data, f"{TIMED_ROWS:,} rows", mine * scale, theirs * scale, speed_up)
        pair = {
            "ours": partial(_on, ours, 0),
            "theirs": partial(_on, fitted.predict, 1),
        }
        rows = [(record, frame[i : i + 1]) for i, record in enumerate(records)]
        mine, theirs = seconds_per_call(pair, rows).values()
        speed_up = at_least(theirs / mine, DICT_TARGET)
        table.add(data, "one row, a dict", 1e6 * mine, 1e6 * theirs, speed_up)


def against_members() -> None:
    table = Table(
        "What a wrapper adds to the time of its members: diamonds, one thread",
        *("wrapper", f"{TIMED_ROWS:,} rows", "one row, a dict"),
    )
    X, price, frame = _split("diamonds")
    cases = fitted_once("wrappers-members", lambda: list(_wrappers(X, price)))
    for wrapper, members in cases:
        method = "predict_proba" if is_classifier(members[0]) else "predict"
        parts = [getattr(forest.convert(each, n_jobs=1), method) for each in members]
        ours = forest.convert(wrapper, n_jobs=1, check=frame[:100]).predict
        pair: dict[str, Callable[[Any], Any]]
        pair = {"wrapper": ours, "members": partial(_call_each, parts)}
        table.add(
            type(wrapper).__name__,
            _excess(seconds_per_call(pair, batches_of(frame, TIMED_ROWS), rounds=4)),
            _excess(seconds_per_call(pair, frame[:2000].to_dict("records"), rounds=4)),
        )


def fitted_once(name: str, fit: Callable[[], Any]) -> Any:
    """Return what `fit` returned in the first run."""
    path = CACHE / f"{name}.joblib"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        joblib.dump(fit(), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return joblib.load(path)


def _calibrated(data: str, X: Any, y: Any) -> Any:
    labels = y if data == "adult" else y > y.median()
    pipeline = make_pipeline(_columns(data), _forest(ensemble.RandomForestClassifier))
    calibrated = CalibratedClassifierCV(pipeline, cv=3)
    return FixedThresholdClassifier(calibrated, threshold=0.3).fit(X, labels)


def _wrappers(X: Any, price: Any) -> Iterator[tuple[Any, list[Any]]]:
    def boosted(kind: Callable[..., Any]) -> Any:
        return make_pipeline(_columns("diamonds"), kind(n_jobs=1, verbose=-1))

    classifier, regressor = map(
        boosted, (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)
    )
    shallow = _forest(ensemble.RandomForestRegressor, max_depth=8, max_features=0.3)
    pair = [("a", regressor), ("b", make_pipeline(_columns("diamonds"), shallow))]
    is_dear = price > price.median()
    frozen = FrozenEstimator(classifier.fit(X, is_dear))
    yield (
        CalibratedClassifierCV(frozen, method="isotonic").fit(X, is_dear),
        [classifier],
    )
    yield FixedThresholdClassifier(frozen, threshold=0.3).fit(X, is_dear), [classifier]
    logged = TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)
    yield logged.fit(X, price), [logged.regressor_]
    for wrapper, y in [
        (ensemble.VotingRegressor(pair), price),
        (ensemble.StackingRegressor(pair, Ridge(), cv=2), price),
        (MultiOutputRegressor(regressor), np.column_stack([price, np.log(price)])),
        (OneVsRestClassifier(classifier), np.digitize(price, [1000, 4000])),
    ]:
        yield wrapper.fit(X, y), wrapper.estimators_


def _excess(seconds: dict[str, float]) -> str:
    extra = seconds["wrapper"] - seconds["members"]
    if seconds["members"] * MOST_PERCENT / 100 < MOST_MICROSECONDS * 1e-6:
        return at_most(1e6 * extra, MOST_MICROSECONDS, " µs")
    return at_most(100 * extra / seconds["members"], MOST_PERCENT, "%")


def _split(data: str) -> tuple[Any, Any, Any]:
    """Return rows to train on, their targets, and unseen rows to time."""
    rows = pd.read_parquet(ROOT / "data" / f"{data}.parquet").sample(
        frac=1, random_state=0
    )
    y = rows.pop("target")
    unseen = rows[_TRAINING_ROWS:].sample(TIMED_ROWS, replace=True, random_state=0)
    return rows[:_TRAINING_ROWS], y[:_TRAINING_ROWS], unseen.reset_index(drop=True)


def _columns(data: str) -> Any:
    logged, powered = _SKEWED[data]
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (preprocessing.FunctionTransformer(np.log1p), logged),
        (preprocessing.PowerTransformer(), powered),
        (encoder, make_column_selector(dtype_exclude="number")),
        remainder="passthrough",
    )


def _forest(kind: Callable[..., Any], **options: Any) -> Any:
    return kind(random_state=0, **options)


def _on(predict: Callable[[Any], Any], form: int, forms: tuple[Any, Any]) -> Any:
    return predict(forms[form])


def _call_each(predictors: list[Callable[[Any], Any]], X: Any) -> None:
    for predict in predictors:
        predict(X)
