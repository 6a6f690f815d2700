"""Time whole `fit` calls beside scikit-learn and oneDAL, and check the trees."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.datasets import make_classification, make_friedman1

import forest
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.workloads import real_data

TABLES = ("flights", "diamonds", "letter", "adult")
N_TREES = 100
# scikit-learn would take half an hour for 100 trees on the tallest table.
N_TREES_ON_TALL = 2

_PEAK_MEMORY = """
import pathlib, sys
import numpy as np, forest
X, y = np.load(sys.argv[1]), np.load(sys.argv[2])
forest.RandomForestClassifier(2, random_state=0, trainer=sys.argv[3]).fit(X, y)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def random_forests() -> None:
    table = Table(
        f"Training {N_TREES} trees of a random forest on one thread, in seconds",
        *("table", "forest", "scikit-learn", "oneDAL"),
        *("speed-up", "over oneDAL", "two threads over one"),
    )
    gains = []
    for name in TABLES:
        X, y, _ = real_data(name)
        kind = "RandomForest" + _task_of(name)
        others = {"two threads": partial(getattr(forest, kind), n_jobs=2)}
        if find_spec("sklearnex"):
            make = getattr(import_module("sklearnex.ensemble"), kind)
            others["oneDAL"] = partial(make, n_jobs=1)
        seconds = _time_fits(kind, X, y, N_TREES, others)
        ours, onedal = seconds["forest"], seconds.get("oneDAL")
        gains.append(seconds["scikit-learn"] / ours)
        table.add(
            *(name, ours, seconds["scikit-learn"], onedal or "-"),
            at_least(gains[-1], 4),
            at_least(onedal / ours, 1) if onedal else "-",
            at_least(ours / seconds["two threads"], 1.8),
        )
    print_notes(
        [
            f"The geometric mean is {at_least(geometric_mean(gains), 6)}.",
            "forest's trees are identical to scikit-learn's. oneDAL's are not.",
        ]
    )


def extra_trees() -> None:
    table = _speed_table(f"Training {N_TREES} extra trees")
    for name in TABLES:
        X, y, _ = real_data(name)
        _add_speed(table, name, "ExtraTrees" + _task_of(name), X, y, N_TREES, 3)


def shapes() -> None:
    table = _speed_table("Training random forests on other shapes")
    kind = "RandomForestClassifier"
    X, y, _ = real_data("adult")
    _add_speed(table, "500 rows of adult", kind, X[:500], y[:500], N_TREES, 3)
    _add_speed(table, "2,000 x 10,000", kind, *_wide(), N_TREES, 3)
    _add_speed(table, "1,000,000 x 50", kind, *_tall(), N_TREES_ON_TALL, 5)
    print_notes(["With few trees, sorting the columns is a larger part of our time."])


def memory() -> None:
    table = Table(
        "Peak memory of a process that trains two trees, in MB",
        *("table", "X", "scikit-learn", "forest"),
    )
    makers: dict[str, Callable[[], tuple[Any, Any]]] = {
        "flights": lambda: real_data("flights")[:2],
        "2,000 x 10,000": _wide,
        "1,000,000 x 50": _tall,
    }
    for name, make in makers.items():
        X, y = make()
        with TemporaryDirectory() as scratch:
            paths = [str(Path(scratch, each)) for each in ("X.npy", "y.npy")]
            np.save(paths[0], X)
            np.save(paths[1], y)
            command = [sys.executable, "-c", _PEAK_MEMORY, *paths]
            theirs, ours = (
                int(subprocess.check_output([*command, trainer])) / 1024
                for trainer in ("scikit-learn", "forest")
            )
        size = X.nbytes / 2**20
        table.add(name, size, theirs, at_most(ours, theirs + size, ""))


def quality(n_seeds: int = 40) -> None:
    table = Table(
        f'Errors with trainer="forest" over those of scikit-learn, on {n_seeds} seeds',
        *("noise in the targets", "estimator", "mean ratio", "standard error"),
    )
    noises: dict[str, Callable[[np.random.Generator], Any]] = {
        "normal": lambda random: random.normal(size=1000),
        "log-normal": lambda random: random.lognormal(0, 2.5, 1000),
        "Cauchy": lambda random: random.standard_cauchy(1000),
    }
    for noise, draw in noises.items():
        for kind in ("RandomForestRegressor", "ExtraTreesRegressor"):
            ratios = []
            for seed in range(n_seeds):
                X, truth = make_friedman1(3000, random_state=seed)
                y = truth[:1000] + draw(np.random.default_rng(seed))
                errors = []
                for trainer in ("forest", "scikit-learn"):
                    model = getattr(forest, kind)(
                        10, random_state=seed, trainer=trainer
                    )
                    predicted = model.fit(X[:1000], y).predict(X[1000:])
                    errors.append(np.abs(predicted - truth[1000:]).mean())
                ratios.append(errors[0] / errors[1])
            spread = np.std(ratios) / np.sqrt(n_seeds)
            table.add(noise, kind, f"{np.mean(ratios):.3f}", f"{spread:.3f}")


def _task_of(table: str) -> str:
    return "Regressor" if table == "diamonds" else "Classifier"


def _wide() -> tuple[Any, Any]:
    return _distinct_values(2000, 10_000)


def _tall() -> tuple[Any, Any]:
    return _distinct_values(1_000_000, 50)


def _distinct_values(n_rows: int, n_columns: int) -> tuple[Any, Any]:
    X, y = make_classification(n_rows, n_columns, n_informative=20, random_state=0)
    return X.astype(np.float32), y


def _speed_table(title: str) -> Table:
    return Table(
        f"{title} on one thread, in seconds",
        *("table", "trees", "forest", "scikit-learn", "speed-up"),
    )


def _add_speed(
    table: Table, name: str, kind: str, X: Any, y: Any, n_trees: int, target: float
) -> None:
    seconds = _time_fits(kind, X, y, n_trees, {})
    ours, theirs = seconds["forest"], seconds["scikit-learn"]
    table.add(name, n_trees, ours, theirs, at_least(theirs / ours, target))


def _time_fits(
    kind: str, X: Any, y: Any, n_trees: int, others: Mapping[str, Callable[..., Any]]
) -> dict[str, float]:
    """Return each one's best of three turns. One that has taken 6 s gets no more."""
    makers = {"forest": getattr(forest, kind), "scikit-learn": getattr(ensemble, kind)}
    turns: dict[str, list[float]] = {name: [] for name in [*makers, *others]}
    models = {}
    for _ in range(3):
        for name, make in (makers | dict(others)).items():
            if sum(turns[name]) < 6:
                model = make(n_trees, random_state=0)
                start = time.perf_counter()
                model.fit(X, y)
                turns[name].append(time.perf_counter() - start)
                models[name] = model
    assert models["forest"].trainer_ == "forest"
    for ours, theirs in zip(models["forest"], models["scikit-learn"], strict=True):
        state = ours.tree_.__getstate__()
        for field, wanted in theirs.tree_.__getstate__().items():
            assert np.array_equal(state[field], wanted), f"The trees' {field} differ."
    return {name: min(seconds) for name, seconds in turns.items()}
