"""Time forest beside its peers at every size of batch, and on many shapes of model."""

import math
import statistics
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
from benchmarks.peers import (
    PEERS,
    Peer,
    Predict,
    checked_contenders,
    describe_fastest_peer,
    fastest_peer,
    microseconds_a_row,
    speed_up,
)
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import (
    HOPELESS,
    ROUNDS,
    TURN_SECONDS,
    batches_of,
    seconds_per_call,
)
from benchmarks.workloads import ROOT, TIMED_ROWS, Workload

# For each size of batch, each contender's µs a row
Times: TypeAlias = dict[int, dict[str, float]]

CHART = ROOT / "docs" / "images" / "batch-sizes.png"
HEADLINE = (
    *("rf-flights", "rf-diamonds", "rf-letter"),
    *("rf8-flights", "xgb-flights", "lgb-flights"),
)
# Times the fastest peer, on one thread and with AVX2
HEADLINE_TARGET = 10
HEADLINE_MEAN_TARGET = 12
SHAPE_TARGET = 2
# Times one thread
TWO_THREADS_TARGET = 1.8
BATCH_SIZES = (1, 4, 16, 17, 64, 256, 1024, 8192, TIMED_ROWS, 1_000_000)

# The library, the number of trees and their depth
SHAPES = (
    *(("rf", 10, 2), ("rf", 10, None), ("rf", 300, None), ("rf", 1000, 10)),
    *(("rf", 5000, 2), ("xgb", 10, 2), ("xgb", 10, 6), ("xgb", 200, 12)),
    *(("xgb", 5000, 2), ("xgb", 5000, 6)),
)
SHAPE_SIZES = (1, 10, 100, 1000, 10_000)
SHAPE_TRAINING_ROWS = 10_000
SHAPE_TURN_SECONDS = 0.04
MAX_COMPILED_NODES = 40_000
# With both sides of the sizes at which a kernel most often changes
FINE_SIZES = sorted({*np.geomspace(1, 4096, 25).astype(int).tolist(), 16, 17, 512, 513})


def headline(names: Sequence[str] = HEADLINE) -> None:
    table = Table(
        "One thread, against the fastest peer",
        *("workload", "batch: µs a row", "fastest peer", "speed-up"),
        *("one row: µs", "fastest peer", "speed-up", "ns a row and tree"),
    )
    notes: list[str] = []
    results = {}
    for workload in map(_load, names):
        contenders = checked_contenders(workload, _peers_of(workload), notes)
        times = results[workload.name] = _sweep(
            contenders, workload.rows, (1, TIMED_ROWS)
        )
        cells: list[object] = []
        for each in (times[TIMED_ROWS], times[1]):
            gain = at_least(speed_up(each), HEADLINE_TARGET)
            cells += [each["forest"], describe_fastest_peer(each), gain]
        n_trees = forest.convert(workload.model).n_trees
        table.add(workload.name, *cells, 1000 * times[TIMED_ROWS]["forest"] / n_trees)
    mean = statistics.geometric_mean(speed_up(t[TIMED_ROWS]) for t in results.values())
    mean_gain = at_least(mean, HEADLINE_MEAN_TARGET)
    print_notes([f"Geometric mean of the batches: {mean_gain}.", *notes])
    _list_every_peer(results)


def _list_every_peer(results: Mapping[str, Times]) -> None:
    names = list(dict.fromkeys(name for each in results.values() for name in each[1]))
    table = Table("Every contender, µs a row", "workload", "rows", *names)
    for workload, times in results.items():
        for size, each in times.items():
            table.add(workload, size, *(each.get(name, "") for name in names))


def batch_sizes() -> None:
    table = Table(
        "The speed-up over the fastest peer, by rows in a batch",
        *("workload", *(f"{size:,}" for size in BATCH_SIZES)),
    )
    notes: list[str] = []
    results = {}
    for workload in map(_load, HEADLINE):
        contenders = checked_contenders(workload, _peers_of(workload), notes)
        times = results[workload.name] = _sweep(contenders, workload.rows, BATCH_SIZES)
        table.add(workload.name, *(at_least(speed_up(t), 1) for t in times.values()))
    print_notes(notes)
    _draw(results)


def threads() -> None:
    table = Table(
        "Two threads, µs a row", "workload", "one thread", "two threads", "speed-up"
    )
    for workload in map(_load, HEADLINE):
        one = checked_contenders(
            workload, {"source": _peers_of(workload)["source"]}, []
        )
        two = getattr(forest.convert(workload.model, n_jobs=2), workload.method)
        np.testing.assert_array_equal(two(workload.rows), one["forest"](workload.rows))
        contenders = {"forest": one["forest"], "two": two}
        each = microseconds_a_row(contenders, workload.rows, TIMED_ROWS)
        gain = at_least(each["forest"] / each["two"], TWO_THREADS_TARGET)
        table.add(workload.name, each["forest"], each["two"], gain)


def shapes(chosen: Sequence[tuple[str, int, int | None]] = SHAPES) -> None:
    table = Table(
        "Other shapes of model: the speed-up over the fastest peer, by rows in a batch",
        *("library", "trees", "depth", *(f"{size:,}" for size in SHAPE_SIZES)),
        "worst rise in the time a row",
    )
    notes: list[str] = []
    for library, n_trees, depth in chosen:
        workload = _shaped(library, n_trees, depth)
        peers = _peers_of(workload)
        peers["TL2cgen"] = replace(peers["TL2cgen"], max_nodes=MAX_COMPILED_NODES)
        contenders = checked_contenders(workload, peers, notes)
        times = _sweep(contenders, workload.rows, SHAPE_SIZES, SHAPE_TURN_SECONDS)
        table.add(
            *(library, n_trees, depth or "any"),
            *(at_least(speed_up(each), SHAPE_TARGET) for each in times.values()),
            at_most(_worst_rise(contenders["forest"], workload.rows), None, "x"),
        )
    print_notes(notes)


def _load(name: str) -> Workload:
    is_boosted = name in boosted_workloads.NAMES
    return boosted_workloads.load(name) if is_boosted else workloads.load(name)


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


def _sweep(
    contenders: Mapping[str, Predict],
    rows: Any,
    sizes: Sequence[int],
    turn_seconds: float = TURN_SECONDS,
) -> Times:
    times: Times = {}
    for size in sizes:
        is_huge = size > len(rows)
        pool = np.resize(rows, (size, rows.shape[1])) if is_huge else rows
        rounds = 1 if is_huge else ROUNDS
        each = microseconds_a_row(contenders, pool, size, rounds, turn_seconds)
        times[size] = each
        if size >= TIMED_ROWS:
            limit = HOPELESS * each[fastest_peer(each)]
            contenders = {n: f for n, f in contenders.items() if each[n] <= limit}
    return times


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
