"""Time the whole way from a user's table to the answer."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import CACHE, ROOT, TIMED_ROWS, Workload

FRAME_TARGET = 6
DICT_TARGET = 200
NUMERIC_TARGET = 1.2
LIST_TARGET = 1.5
ONE_ROW_TARGET = 15

_LAST_STEPS: dict[str, Callable[..., Any]] = {
    "rf": RandomForestClassifier,
    "lgb": partial(lightgbm.LGBMClassifier, n_jobs=1, verbose=-1),
}


def pipelines() -> None:
    """Impute, scale and one-hot encode ahead of a default forest or LightGBM."""
    table = Table(
        "Pipelines: one thread, µs a row",
        *("workload", "input", "forest", "the Pipeline, on pandas", "speed-up"),
    )
    for data in ("adult", "flights"):
        for last in _LAST_STEPS:
            pipeline, frame = load_pipeline(data, last)
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                _time_pipeline(table, f"{last}-{data}", pipeline, frame)


def _time_pipeline(table: Table, name: str, pipeline: Any, frame: Any) -> None:
    ours = forest.convert(pipeline, n_jobs=1).predict_proba
    text = frame.select_dtypes(exclude="number").columns
    forms = {
        "pandas": frame,
        "pandas, objects": frame.astype(dict.fromkeys(text, object)),
        "Arrow": pa.table(frame),
        "Polars": pl.from_pandas(frame),
    }
    expected = pipeline.predict_proba(frame)
    for X in forms.values():
        np.testing.assert_allclose(ours(X), expected, 1e-9)
    contenders = {form: partial(_ignoring_batch, ours, X) for form, X in forms.items()}
    seconds = seconds_per_call(contenders, [None])
    pair = seconds_per_call({"ours": ours, "theirs": pipeline.predict_proba}, [frame])
    seconds["pandas"] = min(seconds["pandas"], pair["ours"])
    for form, taken in seconds.items():
        target = FRAME_TARGET if form == "pandas" else None
        table.add(
            *(name, f"{TIMED_ROWS:,} rows, {form}"),
            *(1e6 * taken / TIMED_ROWS, 1e6 * pair["theirs"] / TIMED_ROWS),
            at_least(pair["theirs"] / taken, target),
        )

    rows = frame[:2000].to_dict("records")
    np.testing.assert_allclose([ours(row)[0] for row in rows], expected[:2000], 1e-9)
    seconds = seconds_per_call(
        {
            "ours": lambda pair: ours(pair[0]),
            "theirs": lambda pair: pipeline.predict_proba(pair[1]),
        },
        [(row, frame[index : index + 1]) for index, row in enumerate(rows)],
    )
    target = DICT_TARGET if name.startswith("rf") else None
    table.add(
        *(name, "one row, a dict", 1e6 * seconds["ours"], 1e6 * seconds["theirs"]),
        at_least(seconds["theirs"] / seconds["ours"], target),
    )


def small_requests() -> None:
    """Time one row in each container against the same row as a dict."""
    table = Table(
        "One row for a Pipeline: time over that of a dict",
        *("workload", "a dict, µs", "[row]", "pandas", "pandas, objects"),
        *("pandas, categories", "Arrow", "Polars"),
    )
    for data in ("adult", "flights"):
        for last in _LAST_STEPS:
            pipeline, frame = load_pipeline(data, last)
            seconds = _time_one_row(pipeline, frame[:200])
            base = seconds.pop("dict")
            targets = dict.fromkeys(seconds, ONE_ROW_TARGET) | {"list": LIST_TARGET}
            table.add(
                f"{last}-{data}",
                1e6 * base,
                *(
                    at_most(seconds[form] / base, targets[form], "x")
                    for form in seconds
                ),
            )


def _time_one_row(pipeline: Any, frame: Any) -> dict[str, float]:
    ours = forest.convert(pipeline, n_jobs=1).predict_proba
    text = frame.select_dtypes(exclude="number").columns
    records = frame.to_dict("records")
    wholes = {
        "list": records,
        "pandas": frame.astype(dict.fromkeys(text, "str")),
        "objects": frame.astype(dict.fromkeys(text, object)),
        "categories": frame.astype(dict.fromkeys(text, "category")),
        "Arrow": pa.table(frame),
        "Polars": pl.from_pandas(frame),
    }
    requests = [
        {"dict": record} | {form: X[row : row + 1] for form, X in wholes.items()}
        for row, record in enumerate(records)
    ]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        expected = pipeline.predict_proba(frame)
    for form in requests[0]:
        results = [ours(request[form])[0] for request in requests]
        np.testing.assert_allclose(results, expected, 1e-9)
    contenders = {form: partial(_in_form, ours, form) for form in requests[0]}
    return seconds_per_call(contenders, requests)


def _in_form(predict: Callable[[Any], Any], form: str, request: dict[str, Any]) -> Any:
    return predict(request[form])


def numeric_frames(workloads: Sequence[Workload]) -> None:
    """Time a table of numbers against the same numbers as an array."""
    table = Table(
        "Tables of numbers: one thread, time over that of an array",
        *("workload", "array, µs a row", "pandas", "pandas, mixed dtypes"),
        *("Arrow", "Polars"),
    )
    for workload in workloads:
        if not isinstance(array := workload.rows, np.ndarray):
            continue
        ours = getattr(forest.convert(workload.model, n_jobs=1), workload.method)
        frame = pd.DataFrame(array.astype(np.float64)).add_prefix("x")
        is_whole = (frame == frame.round()).all()
        mixed = frame.astype(dict.fromkeys(frame.columns[is_whole], np.int64))
        forms = {
            "array": np.ascontiguousarray(frame),
            "pandas": frame,
            "mixed": mixed,
            "Arrow": pa.table(mixed),
            "Polars": pl.from_pandas(mixed),
        }
        expected = getattr(workload.model, workload.method)(array[:2000])
        for X in forms.values():
            np.testing.assert_allclose(ours(X[:2000]), expected, 1e-9)
        seconds = seconds_per_call(
            {form: partial(_ignoring_batch, ours, X) for form, X in forms.items()},
            [None],
        )
        base = seconds.pop("array")
        table.add(
            *(workload.name, 1e6 * base / len(array)),
            *(at_most(taken / base, NUMERIC_TARGET, "x") for taken in seconds.values()),
        )


def _ignoring_batch(predict: Callable[[Any], Any], X: Any, _: None) -> Any:
    return predict(X)


def load_pipeline(data: str, last: str) -> tuple[Any, Any]:
    """Split as the other workloads do, but keep the strings."""
    frame = pd.read_parquet(ROOT / "data" / f"{data}.parquet")
    frame = frame.sample(frac=1, random_state=0)
    y = frame.pop("target").to_numpy()
    n_train = min(100_000, int(0.7 * len(frame)))
    path = CACHE / f"pipeline-{last}-{data}-lightgbm-{lightgbm.__version__}.joblib"
    if not path.exists():
        numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        names = make_pipeline(
            SimpleImputer(strategy="most_frequent"),
            OneHotEncoder(handle_unknown="ignore"),
        )
        columns = make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")),
            (names, make_column_selector(dtype_exclude="number")),
        )
        features = columns.fit_transform(frame[:n_train])
        # Trees grow several times faster from a dense matrix.
        with joblib.parallel_config("threading", n_jobs=-1):
            model = _LAST_STEPS[last](random_state=0).fit(
                features.toarray(), y[:n_train]
            )
        CACHE.mkdir(parents=True, exist_ok=True)
        joblib.dump(make_pipeline(columns, model), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    drawn = np.random.default_rng(0).integers(n_train, len(frame), TIMED_ROWS)
    return joblib.load(path), frame.iloc[drawn].reset_index(drop=True)
