"""Compress default forests, beside two plain ways to reach the same size.

`python -m benchmarks.compression quality` also draws the plot in docs/compression.md.
"""

import argparse
import time
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import forest
from benchmarks import workloads
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import CACHE, ROOT, Workload
from forest.compression.quality import Examples
from forest.reports import Figures

NAMES = ("rf-flights", "rf-adult", "rf-letter", "rf-diamonds")
RATIO = 8
PLOTTED_RATIOS = (4, 8, 16, 32)
METHODS = ("compress", "fewer trees", "max_leaf_nodes")
PLOT = ROOT / "docs" / "images" / "compression.png"


class Case:
    """A default forest, its training rows, and the rows that it has not seen."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.name = workload, workload.name.removeprefix("rf-")
        X, y, n_train = workloads.real_table(self.name)
        self.X, self.y = X[:n_train], y[:n_train]
        unseen = slice(n_train, n_train + workloads.TIMED_ROWS)
        self.full = forest.convert(workload.model, n_jobs=1)
        self.measure = Examples(self.full._layout, X[unseen], y[unseen], "y").measure

    def shrink(self, method: str, ratio: int) -> forest.Forest:
        fitted = self.workload.model
        if method == "compress":
            return forest.compress(
                self.full, self.X, self.y, ratio=ratio, random_state=0
            )
        max_nodes = self.full.n_nodes // ratio
        if method == "fewer trees":
            sizes = np.cumsum([tree.tree_.node_count for tree in fitted.estimators_])
            fewer = copy(fitted)
            fewer.estimators_ = fitted.estimators_[: np.sum(sizes <= max_nodes)]
            return forest.convert(fewer)
        n_leaves = (max_nodes // fitted.n_estimators + 1) // 2
        path = CACHE / f"{self.workload.name}-{n_leaves}-leaves.forest"
        if not path.exists():
            retrained = clone(fitted).set_params(max_leaf_nodes=n_leaves)
            forest.convert(retrained.fit(self.X, self.y)).save(path)
        return forest.load(path)


def quality(chosen: Sequence[Workload], ratios: Sequence[int] = (RATIO,)) -> Any:
    """Print the figures at `RATIO`. Return each method's at all the ratios."""
    table = Table(
        f"Forests with 1/{RATIO} of the nodes, on unseen rows",
        *(
            "data",
            "model",
            "trees",
            "nodes",
            "file",
            "accuracy",
            "AUC",
            "Brier",
            "RMSE",
        ),
    )
    curves = {}
    for case in (Case(each) for each in chosen if each.name in NAMES):
        full = case.measure(case.full)
        sizes = full.trees, full.nodes, f"{full.bytes / 1e6:.1f} MB"
        table.add(case.name, "full", *sizes, *_qualities(full, None))
        found = {
            method: [case.measure(case.shrink(method, ratio)) for ratio in ratios]
            for method in METHODS
        }
        for method, figures in found.items():
            small, is_ours = figures[ratios.index(RATIO)], method == "compress"
            table.add(
                *("", method, small.trees),
                at_least(full.nodes / small.nodes, RATIO if is_ours else None),
                at_least(full.bytes / small.bytes, 4 if is_ours else None),
                *_qualities(small, full if is_ours else None),
            )
        curves[case.name] = full, found
    return curves


def _qualities(ours: Figures, full: Figures | None) -> list[str]:
    """Show each measure, and whether it is too far from that of the full forest."""
    cells = []
    for name in ("accuracy", "auc", "brier", "rmse"):
        value, old = getattr(ours, name), getattr(full, name, None)
        cell = "" if value is None else f"{value:.{1 if name == 'rmse' else 4}f}"
        if old is not None and name != "brier":
            is_met = value <= 1.02 * old if name == "rmse" else value >= old - 0.01
            cell += "" if is_met else " (**misses**)"
        cells.append(cell)
    return cells


def speed(chosen: Sequence[Workload]) -> None:
    table = Table(
        "The compressed forest against the full one, on one thread",
        *("data", "50,000 rows", "one row", "compress, s", "train, s", "ratio"),
    )
    for case in (Case(each) for each in chosen if each.name in NAMES):
        start = time.perf_counter()
        small = case.shrink("compress", RATIO)
        middle = time.perf_counter()
        clone(case.workload.model).fit(case.X, case.y)
        compressing, training = middle - start, time.perf_counter() - middle

        method, rows, gains = case.workload.method, case.workload.rows, []
        for size in (len(rows), 1):
            seconds = seconds_per_call(
                {"full": getattr(case.full, method), "small": getattr(small, method)},
                batches_of(rows, size),
            )
            gains.append(at_least(seconds["full"] / seconds["small"], 2))
        ratio = at_most(compressing / training, 5, "x")
        table.add(case.name, *gains, compressing, training, ratio)


def draw(curves: dict[str, tuple[Figures, dict[str, list[Figures]]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.6 * len(curves), 2.9), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for panel, (name, (full, found)) in zip(panels, curves.items(), strict=True):
        measure = "rmse" if full.rmse else "accuracy"
        level = getattr(full, measure)
        panel.axhline(level, color="gray", linestyle=":", label="full forest")
        for (method, figures), marker in zip(found.items(), "os^", strict=True):
            shares = [each.nodes / full.nodes for each in figures]
            values = [getattr(each, measure) for each in figures]
            panel.plot(shares, values, marker=marker, markersize=4, label=method)
        panel.set_xscale("log", base=2)
        ticks = {1 / ratio: f"1/{ratio}" for ratio in PLOTTED_RATIOS}
        panel.set_xticks(list(ticks), ticks.values())
        title = "RMSE" if full.rmse else "accuracy"
        panel.set(title=f"{name}: {title}", xlabel="share of the nodes")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(PLOT, dpi=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("quality", "speed"))
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    chosen = parser.parse_args()
    loaded = [workloads.load(name) for name in chosen.workloads]
    with threadpool_limits(1):
        if chosen.part == "speed":
            speed(loaded)
        else:
            draw(quality(loaded, PLOTTED_RATIOS))


if __name__ == "__main__":
    main()
