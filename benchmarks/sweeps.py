"""Time forest beside its peers at every size of batch, and on many shapes of model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeAlias

import joblib
import numpy as np
from sklearn.ensemble import RandomForestClassifier

import forest
from benchmarks import boosted_workloads, workloads
from benchmarks.boosted_workloads import Boosted, peers_of
from benchmarks.peers import PEERS, Peer, Predict, checked_contenders
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import HOPELESS, ROUNDS, batches_of, seconds_per_call
from benchmarks.workloads import ROOT, TIMED_ROWS, Workload

# For each size of batch, each contender's µs a row
Times: TypeAlias = dict[int, dict[str, float]]

CHART = ROOT / "docs" / "images" / "batch-sizes.png"
HEADLINE = (
    *("rf-flights", "rf-diamonds", "rf-letter"),
    *("rf8-flights", "xgb-flights", "lgb-flights"),
)
HEADLINE_TARGET = 10
BATCH_SIZES = (1, 4, 16, 17, 64, 256, 1024, 8192, TIMED_ROWS, 1_000_000)

# The library, the number of trees and their depth
SHAPES = (
    *(("rf", 10, 2), ("rf", 10, None), ("rf", 300, None), ("rf", 1000, 10)),
    *(("rf", 5000, 2), ("xgb", 10, 2), ("xgb", 10, 6), ("xgb", 200, 12)),
    *(("xgb", 5000, 2), ("xgb", 5000, 6)),
)
SHAPE_SIZES = (1, 10, 100, 1000, 10_000)
SHAPE_TRAINING_ROWS = 10_000
MAX_COMPILED_NODES = 40_000
# With both sides of the sizes at which a kernel most often changes
FINE_SIZES = sorted({*np.geomspace(1, 4096, 25).astype(int).tolist(), 16, 17, 512, 513})


def headline() -> None:
    table = Table(
        "One thread, against the fastest peer",
        *("workload", "batch: µs a row", "fastest peer", "speed-up"),
        *("one row: µs", "fastest peer", "speed-up"),
        *("least speed-up at any size", "ns a row and tree"),
    )
    notes: list[str] = []
    results = {}
    for name in HEADLINE:
        is_boosted = name in boosted_workloads.NAMES
        workload = (boosted_workloads if is_boosted else workloads).load(name)
        contenders = checked_contenders(workload, _peers_of(workload), notes)
        times = results[name] = _sweep(contenders, workload.rows, BATCH_SIZES)
        cells: list[object] = []
        for each in (times[TIMED_ROWS], times[1]):
            peer = _fastest_peer(each)
            gain = at_least(_speed_up(each), HEADLINE_TARGET)
            cells += [each["forest"], f"{peer} {each[peer]:,.1f}", gain]
        n_trees = forest.convert(workload.model).n_trees
        least = at_least(min(map(_speed_up, times.values())), 1)
        table.add(name, *cells, least, 1000 * times[TIMED_ROWS]["forest"] / n_trees)
    print_notes(notes)
    _draw(results)


def shapes() -> None:
    table = Table(
        "Other shapes of model: the speed-up over the fastest peer, by rows in a batch",
        *("library", "trees", "depth", *(f"{size:,}" for size in SHAPE_SIZES)),
        "worst rise in the time a row",
    )
    notes: list[str] = []
    for library, n_trees, depth in SHAPES:
        workload = _shaped(library, n_trees, depth)
        peers = _peers_of(workload)
        peers["TL2cgen"] = replace(peers["TL2cgen"], max_nodes=MAX_COMPILED_NODES)
        contenders = checked_contenders(workload, peers, notes)
        times = _sweep(contenders, workload.rows, SHAPE_SIZES)
        table.add(
            *(library, n_trees, depth or "any"),
            *(at_least(_speed_up(each), 1) for each in times.values()),
            at_most(_worst_rise(contenders["forest"], workload.rows), None, "x"),
        )
    print_notes(notes)


def _peers_of(workload: Workload) -> dict[str, Peer]:
    return peers_of(workload) if isinstance(workload, Boosted) else dict(PEERS)


def _shaped(library: str, n_trees: int, depth: int | None) -> Workload:
    """Train on data that none of the headline's models is trained on."""
    name = f"{library}-{n_trees}-trees-depth-{depth}"
    settings = {"n_estimators": n_trees, "max_depth": depth}
    if library == "xgb":
        data = workloads.continuous_data(30, SHAPE_TRAINING_ROWS)
        return boosted_workloads.train(name, *data, settings | {"learning_rate": 0.02})
    X, y, rows = workloads.real_data("adult")
    fit = joblib.Memory(workloads.CACHE, verbose=0).cache(_fit_forest)
    model = fit(X[:SHAPE_TRAINING_ROWS], y[:SHAPE_TRAINING_ROWS], settings)
    return Workload(name, model, rows)


def _fit_forest(X: Any, y: Any, settings: dict[str, Any]) -> Any:
    return RandomForestClassifier(**settings, random_state=0).fit(X, y)


def _sweep(contenders: Mapping[str, Predict], rows: Any, sizes: Sequence[int]) -> Times:
    times: Times = {}
    for size in sizes:
        is_huge = size > len(rows)
        pool = np.resize(rows, (size, rows.shape[1])) if is_huge else rows
        batches = batches_of(pool, size)
        seconds = seconds_per_call(contenders, batches, 1 if is_huge else ROUNDS)
        each = times[size] = {name: 1e6 * t / size for name, t in seconds.items()}
        if size >= TIMED_ROWS:
            limit = HOPELESS * each[_fastest_peer(each)]
            contenders = {n: f for n, f in contenders.items() if each[n] <= limit}
    return times


def _fastest_peer(each: Mapping[str, float]) -> str:
    return min(set(each) - {"forest"}, key=each.__getitem__)


def _speed_up(each: Mapping[str, float]) -> float:
    return each[_fastest_peer(each)] / each["forest"]


def _worst_rise(predict: Predict, rows: Any) -> float:
    """Compare each size's time a row with the best of the smaller sizes."""
    best = dict.fromkeys(FINE_SIZES, math.inf)
    for size in 3 * FINE_SIZES:
        seconds = seconds_per_call({"": predict}, batches_of(rows, size), 1, 0.02)
        best[size] = min(best[size], seconds[""] / size)
    lowest = accumulate(best.values(), min)
    return max(time / low for time, low in zip(best.values(), lowest, strict=True))


def _draw(results: Mapping[str, Times]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10.4, 6), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    names = sorted({name for times in results.values() for name in times[1]})
    lines = {}
    for panel, (title, times) in zip(panels.flat, results.items(), strict=True):
        for name in times[1]:
            points = {size: each[name] for size, each in times.items() if name in each}
            style = {"color": f"C{names.index(name)}", "linewidth": 1}
            if name == "forest":
                style = {"color": "black", "linewidth": 2.5}
            (lines[name],) = panel.loglog(list(points), list(points.values()), **style)
        panel.set_title(title)
        panel.grid(alpha=0.3)
    figure.supxlabel("rows in a batch", fontsize="medium")
    figure.supylabel("µs a row", fontsize="medium")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    figure.savefig(CHART, dpi=85)
