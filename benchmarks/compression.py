"""Compress default forests, beside two plain ways to reach the same size.

`python -m benchmarks.compression` draws the plot in docs/compression.md.
"""

import time
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.utils import shuffle
from threadpoolctl import threadpool_limits

import forest
from benchmarks import workloads
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import batches_of, seconds_per_call
from forest.compression.quality import Examples
from forest.model import predictor_of
from forest.reports import Figures

REAL_TABLES = ("flights", "adult", "letter", "diamonds")
_CLASSIFIER, _REGRESSOR = RandomForestClassifier, RandomForestRegressor
OTHER_DATA: dict[str, tuple[Callable[[], Any], Any]] = {
    "digits": (lambda: datasets.load_digits(return_X_y=True), _CLASSIFIER),
    "hastie": (lambda: datasets.make_hastie_10_2(12_000, random_state=0), _CLASSIFIER),
    "friedman3": (
        lambda: datasets.make_friedman3(12_000, noise=0.1, random_state=0),
        _REGRESSOR,
    ),
    "blobs": (
        lambda: datasets.make_blobs(
            8000, 10, centers=60, cluster_std=3.5, random_state=1
        ),
        _CLASSIFIER,
    ),
}
RATIO = 8
PLOTTED_RATIOS = (4, 8, 16, 32)
PLOT = workloads.ROOT / "docs" / "images" / "compression.png"


class Case:
    """A default forest, its training rows, and the rows that it has not seen."""

    def __init__(self, name: str) -> None:
        self.name = name
        if name in REAL_TABLES:
            X, y, n_train = workloads.real_table(name)
            self.fitted = workloads.load(f"rf-{name}").model
        else:
            make_data, make_model = OTHER_DATA[name]
            X, y = shuffle(*make_data(), random_state=0)
            n_train = int(0.7 * len(X))
            self.fitted = make_model(random_state=0).fit(X[:n_train], y[:n_train])
        self.X, self.y = X[:n_train], y[:n_train]
        unseen = slice(n_train, n_train + workloads.TIMED_ROWS)
        self.full = forest.convert(self.fitted, n_jobs=1)
        layout = predictor_of(self.full).require_engine("compress").layout
        self.measure = Examples(layout, X[unseen], y[unseen], "y").measure

    def compressed(self, ratio: int) -> forest.Forest:
        return forest.compress(self.full, self.X, self.y, ratio=ratio, random_state=0)

    def with_fewer_trees(self, ratio: int) -> forest.Forest:
        trees, fewer = self.fitted.estimators_, copy(self.fitted)
        sizes = np.cumsum([tree.tree_.node_count for tree in trees])
        fewer.estimators_ = trees[: np.sum(sizes <= self.full.n_nodes / ratio)]
        return forest.convert(fewer)

    def retrained(self, ratio: int) -> forest.Forest:
        n_leaves = (self.full.n_nodes // ratio // self.full.n_trees + 1) // 2
        path = workloads.CACHE / f"rf-{self.name}-{n_leaves}-leaves.forest"
        if not path.exists():
            model = clone(self.fitted).set_params(max_leaf_nodes=n_leaves)
            forest.convert(model.fit(self.X, self.y)).save(path)
        return forest.load(path)


BASELINES = {"fewer trees": Case.with_fewer_trees, "max_leaf_nodes": Case.retrained}


def quality() -> None:
    table = Table(
        f"Forests with 1/{RATIO} of the nodes, on unseen rows",
        *("data", "model", "trees", "nodes", "file"),
        *("accuracy", "AUC", "Brier", "RMSE", "CPU time"),
    )
    for case in map(Case, [*REAL_TABLES, *OTHER_DATA]):
        full = case.measure(case.full)
        _, training = _on_cpu_clock(clone(case.fitted).fit, case.X, case.y)
        sizes = full.trees, full.nodes, f"{full.bytes / 1e6:.1f} MB"
        table.add(case.name, "full", *sizes, *_qualities(full), f"{training:.1f} s")

        model, compressing = _on_cpu_clock(case.compressed, RATIO)
        ours = case.measure(model)
        table.add(
            *("", "compress", ours.trees),
            at_least(full.nodes / ours.nodes, RATIO),
            at_least(full.bytes / ours.bytes, 4),
            *_qualities(ours, full),
            at_most(compressing / training, 5, "x"),
        )
        for name, shrink in BASELINES.items():
            other = case.measure(shrink(case, RATIO))
            table.add(
                *("", name, other.trees),
                at_least(full.nodes / other.nodes, None),
                at_least(full.bytes / other.bytes, None),
                *_qualities(other),
                "",
            )


def _on_cpu_clock(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def _qualities(ours: Figures, full: Figures | None = None) -> list[str]:
    """Show each measure, and whether it is too far from that of the full forest."""
    cells = []
    for name in ("accuracy", "auc", "brier", "rmse"):
        value, old = getattr(ours, name), getattr(full, name, None)
        cell = "" if value is None else format(value, "#.4g" if ours.rmse else ".4f")
        if old is not None and name != "brier":
            is_met = value <= 1.02 * old if name == "rmse" else value >= old - 0.01
            cell += "" if is_met else " (**misses**)"
        cells.append(cell)
    return cells


def speed() -> None:
    table = Table(
        f"Speed with 1/{RATIO} of the nodes over that of the full forest, one thread",
        *("data", f"{workloads.TIMED_ROWS:,} rows", "1,000 rows", "one row"),
    )
    for case in map(Case, REAL_TABLES):
        method = "predict_proba" if hasattr(case.full, "classes_") else "predict"
        models = {"full": case.full, "small": case.compressed(RATIO)}
        contenders = {name: getattr(model, method) for name, model in models.items()}
        rows, gains = workloads.real_data(case.name)[2], []
        for size in (len(rows), 1000, 1):
            seconds = seconds_per_call(contenders, batches_of(rows, size))
            gains.append(at_least(seconds["full"] / seconds["small"], 2))
        table.add(case.name, *gains)


def draw() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10.4, 2.9), layout="constrained")
    panels = figure.subplots(1, len(REAL_TABLES))
    methods = {"compress": Case.compressed, **BASELINES}
    for panel, case in zip(panels, map(Case, REAL_TABLES), strict=True):
        full = case.measure(case.full)
        measure, title = ("rmse", "RMSE") if full.rmse else ("accuracy", "accuracy")
        level = getattr(full, measure)
        panel.axhline(level, color="gray", linestyle=":", label="full forest")
        for (name, shrink), marker in zip(methods.items(), "os^", strict=True):
            figures = [case.measure(shrink(case, ratio)) for ratio in PLOTTED_RATIOS]
            shares = [each.nodes / full.nodes for each in figures]
            values = [getattr(each, measure) for each in figures]
            panel.plot(shares, values, marker=marker, markersize=4, label=name)
        panel.set_xscale("log", base=2)
        ticks = {1 / ratio: f"1/{ratio}" for ratio in PLOTTED_RATIOS}
        panel.set_xticks(list(ticks), ticks.values())
        panel.set(title=f"{case.name}: {title}", xlabel="share of the nodes")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(PLOT, dpi=85)


if __name__ == "__main__":
    with threadpool_limits(1):
        draw()
