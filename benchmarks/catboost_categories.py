"""CatBoost models with text columns, beside CatBoost itself."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import forest
from benchmarks.report import Table, at_least, print_notes
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import ROOT, TIMED_ROWS

CACHE = ROOT / ".benchmarks" / "boosted"
DATA_SETS = ("adult", "flights")
N_TREES = 1000
FRAME_TARGET, ROW_TARGET = 3, 10


def run() -> None:
    frames = Table(
        f"CatBoost with text columns, {N_TREES:,} trees, µs a row",
        *("data", "input", "forest", "CatBoost", "its quickest way", "speed-up"),
    )
    for name in DATA_SETS:
        fitted, rows = load(name)
        model = forest.convert(fitted, n_jobs=1)
        for kind, frame in _frames(rows).items():
            ours, theirs = _time_frame(model, fitted, frame)
            ratio = at_least(theirs / ours, FRAME_TARGET)
            frames.add(name, f"a frame of {kind}", ours, theirs, "the frame", ratio)
        ours, theirs, way = _time_one_row(model, fitted, rows[:2000])
        ratio = at_least(theirs / ours, ROW_TARGET)
        frames.add(name, "one row as a dict", ours, theirs, way, ratio)
    print_notes(
        [
            f"One thread. A frame has {TIMED_ROWS:,} rows.",
            "For one row, CatBoost's input is prepared outside the timing, apart from "
            "the Pool that it builds for each call.",
        ]
    )


def load(name: str) -> tuple[Any, Any]:
    """Return a model, trained or fetched from the cache, and the rows to time."""
    from catboost import CatBoostClassifier

    frame = pd.read_parquet(ROOT / "data" / f"{name}.parquet")
    frame = frame.sample(frac=1, random_state=0)
    y = frame.pop("target").to_numpy()
    text = frame.select_dtypes(exclude="number").columns.tolist()
    frame[text] = frame[text].fillna("?")
    n_train = min(100_000, int(0.7 * len(frame)))
    path = CACHE / f"cat-{name}-text.cbm"
    if not path.exists():
        fitted = CatBoostClassifier(
            N_TREES, cat_features=text, verbose=0, allow_writing_files=False
        )
        fitted.fit(frame[:n_train], y[:n_train])
        CACHE.mkdir(parents=True, exist_ok=True)
        fitted.save_model(path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    drawn = np.random.default_rng(0).integers(n_train, len(frame), TIMED_ROWS)
    return CatBoostClassifier().load_model(path), frame.iloc[drawn]


def _frames(rows: Any) -> dict[str, Any]:
    text = rows.select_dtypes(exclude="number").columns
    return {
        "text": rows,
        "Python objects": rows.astype(dict.fromkeys(text, object)),
        "categories": rows.astype(dict.fromkeys(text, "category")),
    }


def _time_frame(model: Any, fitted: Any, frame: Any) -> tuple[float, float]:
    theirs = partial(fitted.predict_proba, thread_count=1)
    np.testing.assert_allclose(model.predict_proba(frame), theirs(frame), atol=1e-12)
    seconds = seconds_per_call(
        {"forest": model.predict_proba, "CatBoost": theirs}, [frame]
    )
    return 1e6 * seconds["forest"] / len(frame), 1e6 * seconds["CatBoost"] / len(frame)


def _time_one_row(model: Any, fitted: Any, rows: Any) -> tuple[float, float, str]:
    from catboost import FeaturesData

    records = rows.to_dict("records")
    lists = [list(record.values()) for record in records]
    arrays = [np.array([row], object) for row in lists]
    is_text = np.array([isinstance(cell, str) for cell in lists[0]])
    names = rows.columns.to_numpy(object)
    parts = [
        FeaturesData(
            row[:, ~is_text].astype(np.float32),
            row[:, is_text],
            names[~is_text].tolist(),
            names[is_text].tolist(),
        )
        for row in arrays
    ]
    theirs = partial(fitted.predict_proba, thread_count=1)
    contenders = {
        "forest": lambda row: model.predict_proba(records[row]),
        "a list": lambda row: theirs(lists[row]),
        "an array": lambda row: theirs(arrays[row]),
        "FeaturesData": lambda row: theirs(parts[row]),
    }
    expected = theirs(rows[:100])
    for predict in contenders.values():
        given = np.vstack(list(map(predict, range(100))))
        np.testing.assert_allclose(given, expected, atol=1e-12)
    seconds = seconds_per_call(contenders, range(len(rows)))
    ours, way = seconds.pop("forest"), min(seconds, key=seconds.__getitem__)
    return 1e6 * ours, 1e6 * seconds[way], way
