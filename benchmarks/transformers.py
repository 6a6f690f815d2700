"""Time Pipelines with functions, mixing steps and other libraries' encoders."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import forest
from benchmarks.report import Table, at_least
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import ROOT
from benchmarks.wrappers import DICT_TARGET, FRAME_TARGET, fitted_once

N_ROWS = 50_000
_WIDE_ROWS = 10_000

_LOGGED = {"adult": ["capital-gain", "capital-loss"], "diamonds": ["carat"]}
_N_TRAINING, _N_CALIBRATION = 20_000, 4_000


def run() -> None:
    table = Table(
        "Transformers ahead of a default forest: one thread, µs a row",
        *("data", "Pipeline", "input", "forest", "the source, on pandas", "speed-up"),
    )
    cases = [(data, "log, power, calibrated") for data in _LOGGED]
    cases += [("diamonds", "products, PCA"), ("adult", "quantiles, category_encoders")]
    for data, kind in cases:
        with warnings.catch_warnings(action="ignore"):
            _time(table, data, kind)


def wide_steps() -> None:
    table = Table(
        "Wide steps that mix columns, ahead of one small tree: one thread, µs a row",
        *("input", "steps", "forest", "scikit-learn", "speed-up"),
    )
    random = np.random.default_rng(0)
    array, y = random.normal(size=(_WIDE_ROWS, 200)), random.normal(size=_WIDE_ROWS)
    inputs = {
        "an array of 200 columns": array,
        "a frame of 200 columns": pd.DataFrame(array),
        "5 columns of 25 categories": pd.DataFrame(
            random.integers(25, size=(_WIDE_ROWS, 5))
        ),
        "CSR, 15 of 3,000 columns": sparse.random(
            _WIDE_ROWS, 3000, 0.005, format="csr", random_state=random
        ),
    }
    dense = [[PCA(30)], [pre.Normalizer()]]
    one_hot = pre.OneHotEncoder()
    encoded = [[one_hot, pre.Normalizer()], [one_hot, pre.PolynomialFeatures()]]
    stored = [[TruncatedSVD(20)], [pre.Normalizer()]]
    for given, cases in zip(inputs, [dense, dense, encoded, stored], strict=True):
        X = inputs[given]
        for steps in cases:
            source = make_pipeline(*steps, DecisionTreeRegressor(max_depth=3))
            model = forest.convert(source.fit(X[:1000], y[:1000]), n_jobs=1)
            np.testing.assert_array_equal(model.predict(X), source.predict(X))
            pair = {"ours": model.predict, "theirs": source.predict}
            seconds = seconds_per_call(pair, [X], rounds=3, turn_seconds=0.05)
            ours, theirs = (1e6 * taken / _WIDE_ROWS for taken in seconds.values())
            names = ", ".join(type(step).__name__ for step in steps)
            table.add(given, names, ours, theirs, at_least(theirs / ours, None))


def _time(table: Table, data: str, kind: str) -> None:
    source, frame = _load(data, kind)
    model = forest.convert(source, n_jobs=1)
    rows = frame[:1000].to_dict("records")
    expected = source.predict(frame)
    np.testing.assert_array_equal(model.predict(frame), expected)
    np.testing.assert_array_equal(
        [model.predict(row)[0] for row in rows], expected[:1000]
    )
    np.testing.assert_allclose(
        model.predict_proba(frame[:5000]), source.predict_proba(frame[:5000]), 1e-9
    )

    pairs = [(row, frame[index : index + 1]) for index, row in enumerate(rows)]
    for given, n_rows, batches, target in [
        (f"{N_ROWS:,} rows", N_ROWS, [(frame, frame)], FRAME_TARGET),
        ("one row, a dict", 1, pairs, DICT_TARGET),
    ]:
        seconds = seconds_per_call(
            {
                "ours": lambda pair: model.predict(pair[0]),
                "theirs": lambda pair: source.predict(pair[1]),
            },
            batches,
            rounds=4,
        )
        ours, theirs = (1e6 * taken / n_rows for taken in seconds.values())
        judged = at_least(theirs / ours, target if "calibrated" in kind else None)
        table.add(data, kind, given, ours, theirs, judged)


def _load(data: str, kind: str) -> tuple[Any, Any]:
    frame = pd.read_parquet(ROOT / "data" / f"{data}.parquet")
    frame = frame.sample(frac=1, random_state=0)
    y = frame.pop("target")
    if data == "diamonds":
        y = y > y.median()
    name = f"transformers-{data}-{kind.partition(',')[0]}"
    source = fitted_once(name, partial(_fit, data, kind, frame, y))
    random = np.random.default_rng(0)
    drawn = random.integers(_N_TRAINING + _N_CALIBRATION, len(frame), N_ROWS)
    return source, frame.iloc[drawn].reset_index(drop=True)


def _fit(data: str, kind: str, X: Any, y: Any) -> Any:
    numbers = X.select_dtypes("number").columns.tolist()
    text = X.columns.difference(numbers).tolist()
    columns = _COLUMNS[kind](numbers, text, _LOGGED[data])
    pipeline = make_pipeline(
        make_column_transformer(*columns), RandomForestClassifier(random_state=0)
    )
    pipeline.fit(X[:_N_TRAINING], y[:_N_TRAINING])
    if "calibrated" not in kind:
        return pipeline
    held = X[_N_TRAINING:][:_N_CALIBRATION], y[_N_TRAINING:][:_N_CALIBRATION]
    calibrated = CalibratedClassifierCV(FrozenEstimator(pipeline)).fit(*held)
    return FixedThresholdClassifier(FrozenEstimator(calibrated), threshold=0.3).fit(
        *held
    )


def _one_hot() -> Any:
    return pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def _log_and_power(numbers: list[str], text: list[str], logged: list[str]) -> list[Any]:
    return [
        (pre.FunctionTransformer(np.log1p), logged),
        (pre.PowerTransformer(), [name for name in numbers if name not in logged]),
        (_one_hot(), text),
    ]


def _products(numbers: list[str], text: list[str], _: list[str]) -> list[Any]:
    mixed = make_pipeline(pre.StandardScaler(), pre.PolynomialFeatures(), PCA(10))
    return [(mixed, numbers), (_one_hot(), text)]


def _quantiles(numbers: list[str], text: list[str], _: list[str]) -> list[Any]:
    from category_encoders import TargetEncoder

    ranks = pre.QuantileTransformer(output_distribution="normal", random_state=0)
    return [(ranks, numbers), (TargetEncoder(), text)]


_COLUMNS: dict[str, Callable[[list[str], list[str], list[str]], list[Any]]] = {
    "log, power, calibrated": _log_and_power,
    "products, PCA": _products,
    "quantiles, category_encoders": _quantiles,
}
