"""Time quantile forests beside quantile-forest, and count what their intervals hold."""

import pickle
import time
from functools import cache, partial
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

import forest
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import CACHE, ROOT, TIMED_ROWS, real_table

TABLES = ("diamonds", "flights")
QUANTILES = [0.05, 0.5, 0.95]
COVERAGES = (0.8, 0.9, 0.95)
# quantile-forest pads every node to the largest leaf, so it can keep all targets only
# in smaller trees.
LEAVES: dict[str, dict[str, Any]] = {
    "one target": {},
    "all targets": {"max_samples_leaf": None, "min_samples_leaf": 20},
}
# Each tree takes as long as the last, and quantile-forest would take minutes for 100.
N_FITTED_TREES = 10


class Split(NamedTuple):
    X: Any
    y: Any
    unseen_X: Any
    unseen_y: Any


def against_peer() -> None:
    table = Table(
        "Three quantiles from 100 trees: one thread, µs a row",
        *("table", "a leaf keeps", "rows", "forest", "quantile-forest", "speed-up"),
    )
    sizes = []
    for name, leaves in product(TABLES, LEAVES):
        ours, theirs = (fitted(p, name, leaves) for p in ("forest", "quantile_forest"))
        unseen = split(name).unseen_X
        rows = unseen[np.random.default_rng(0).integers(len(unseen), size=TIMED_ROWS)]
        pair = {
            "ours": partial(ours.predict, quantiles=QUANTILES),
            "theirs": partial(theirs.predict, quantiles=QUANTILES),
        }
        start = time.perf_counter()
        expected = pair["theirs"](rows)
        slow = time.perf_counter() - start
        found = forest.convert(theirs).predict_quantiles(rows, QUANTILES)
        np.testing.assert_array_equal(found, expected)

        pair["ours"](rows)
        fast = seconds_per_call({"ours": pair["ours"]}, [rows], rounds=2)["ours"]
        times = (1e6 * each / TIMED_ROWS for each in (fast, slow))
        table.add(name, leaves, TIMED_ROWS, *times, at_least(slow / fast, 8))
        fast, slow = seconds_per_call(pair, batches_of(rows, 1), rounds=2).values()
        table.add(name, leaves, 1, 1e6 * fast, 1e6 * slow, at_least(slow / fast, 200))
        sizes.append((name, leaves, ours.forest_.describe()["bytes"], _size(theirs)))

    table = Table(
        "The size of a quantile forest, in MB",
        *("table", "a leaf keeps", ".forest file", "quantile-forest's pickle", "share"),
    )
    for name, leaves, small, large in sizes:
        share = at_most(100 * small / large, 25, "%")
        table.add(name, leaves, small / 1e6, large / 1e6, share)
    print_notes(
        [
            "Both are timed through the estimator's `predict`.",
            "The flights regression predicts the year in which the aircraft was built.",
            "The forests that keep all targets have at least 20 rows in a leaf.",
        ]
    )


def fits() -> None:
    table = Table(
        f"Fitting a quantile forest of {N_FITTED_TREES} trees: one thread, seconds",
        *("table", "a leaf keeps", "forest", "quantile-forest", "speed-up"),
    )
    ours = partial(forest.RandomForestQuantileRegressor, trainer="forest")
    theirs = import_module("quantile_forest").RandomForestQuantileRegressor
    for name, leaves in product(TABLES, LEAVES):
        data, seconds = split(name), []
        for make in (ours, theirs):
            estimator = make(N_FITTED_TREES, random_state=0, **LEAVES[leaves])
            start = time.perf_counter()
            estimator.fit(data.X, data.y)
            seconds.append(time.perf_counter() - start)
        table.add(name, leaves, *seconds, at_least(seconds[1] / seconds[0], 4))


def coverage() -> None:
    table = Table(
        "The share of unseen rows inside a prediction interval",
        *("table", "leaf size", "a leaf keeps", "asked for", "held"),
        *("off by", "plain quantiles held"),
    )
    for name, (size, limit) in product(TABLES, [(1, 1), (20, 1), (20, None)]):
        data = split(name)
        model = forest.RandomForestQuantileRegressor(
            min_samples_leaf=size, max_samples_leaf=limit, random_state=0, n_jobs=-1
        ).fit(data.X, data.y)
        for share in COVERAGES:
            held = _held(model.predict_interval(data.unseen_X, share), data.unseen_y)
            plain = model.predict(data.unseen_X, [(1 - share) / 2, (1 + share) / 2])
            table.add(
                *(name, size, "one target" if limit else "all targets"),
                *(f"{share:.0%}", f"{held:.1%}"),
                at_most(100 * abs(held - share), 1.5, " points"),
                f"{_held(plain, data.unseen_y):.1%}",
            )


@cache
def split(name: str) -> Split:
    X, y, n_train = real_table(name)
    if name == "flights":
        columns = pd.read_parquet(ROOT / "data" / "flights.parquet").columns
        place = columns.get_loc("plane_year")
        X = X[~np.isnan(X[:, place])]
        # quantile-forest takes no missing values.
        X, y = np.nan_to_num(np.delete(X, place, axis=1), nan=-1), X[:, place]
    y = y.astype(np.float64)
    return Split(X[:n_train], y[:n_train], X[n_train:], y[n_train:])


def fitted(package: str, name: str, leaves: str) -> Any:
    """Fit a package's estimator, or fetch it from the cache."""
    path = CACHE / f"{package}-{name}-{leaves.replace(' ', '-')}.joblib"
    if not path.exists():
        make = import_module(package).RandomForestQuantileRegressor
        model = make(random_state=0, **LEAVES[leaves]).fit(*split(name)[:2])
        CACHE.mkdir(parents=True, exist_ok=True)
        joblib.dump(model, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return joblib.load(path)


def _size(model: Any) -> int:
    return len(pickle.dumps(model))


def _held(ends: Any, y: Any) -> float:
    return float(np.mean((ends[:, 0] <= y) & (y <= ends[:, 1])))
