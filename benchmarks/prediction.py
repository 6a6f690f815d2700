"""Time the public calls of a converted model."""

import statistics
import time
import tracemalloc
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

import forest
from benchmarks.peers import PEERS, Predict, checked_contenders
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import TIMED_ROWS, Workload

DEEP = ("rf-flights", "rf-diamonds", "rf-letter")
MAIN = (*DEEP, "rf8-flights")
SIZES = (TIMED_ROWS, 1000, 100, 10, 1)
# Times the fastest peer
TARGETS = {
    **{(name, size): 2 for name in MAIN for size in (10, 100, 1000)},
    **{(name, 1): 7 for name in MAIN},
    **{(name, TIMED_ROWS): 6 for name in DEEP},
    ("rf8-flights", TIMED_ROWS): 7,
    ("rf-wide", TIMED_ROWS): 1,
    ("rf-sparse", TIMED_ROWS): 3,
}
DEEP_MEAN_TARGET = 8
WIDE_SOURCE_TARGET = 3


def against_peers(workloads: Sequence[Workload]) -> None:
    table = Table(
        "Against the peers: one thread, µs a row",
        *("workload", "rows", "forest", "source", "fastest peer", "speed-up"),
    )
    notes: list[str] = []
    deep_ratios = []
    for workload in workloads:
        peers = {"source": PEERS["source"]} if sparse.issparse(workload.rows) else PEERS
        contenders = checked_contenders(workload, peers, notes)
        expected = contenders["source"](workload.rows)
        np.testing.assert_allclose(contenders["forest"](workload.rows), expected, 1e-9)
        for size in SIZES:
            seconds = seconds_per_call(contenders, batches_of(workload.rows, size))
            each = {name: 1e6 * value / size for name, value in seconds.items()}
            ours = each.pop("forest")
            peer = min(each, key=each.__getitem__)
            ratio = each[peer] / ours
            table.add(
                *(workload.name, size, ours, each["source"]),
                f"{peer} {each[peer]:,.1f}",
                at_least(ratio, TARGETS.get((workload.name, size))),
            )
            if size == TIMED_ROWS and workload.name in DEEP:
                deep_ratios.append(ratio)
            if (workload.name, size) == ("rf-wide", TIMED_ROWS):
                gain = at_least(each["source"] / ours, WIDE_SOURCE_TARGET)
                notes.append(f"rf-wide against the source: {gain}.")
    if len(deep_ratios) == len(DEEP):
        mean = at_least(statistics.geometric_mean(deep_ratios), DEEP_MEAN_TARGET)
        notes.insert(0, f"Geometric mean of {', '.join(DEEP)}: {mean}.")
    print_notes(notes)


def scaling(workloads: Sequence[Workload]) -> None:
    table = Table(
        "Conversion, threads and memory",
        *("workload", "nodes", "convert and first answer", "two threads"),
        *("time for 10x the rows", "scratch at 10x the rows"),
    )
    for workload in workloads:
        is_main, rows = workload.name in MAIN, workload.rows
        one, two = (_converted(workload, n_jobs) for n_jobs in (1, 2))
        stack: Any = sparse.vstack if sparse.issparse(rows) else np.vstack
        many = stack([rows] * 10)
        threads = seconds_per_call({"one": one, "two": two}, [rows])
        growth = seconds_per_call(
            {"few": one, "many": lambda _, one=one, many=many: one(many)},  # type: ignore[misc]
            [rows],
        )
        table.add(
            workload.name,
            workload.n_nodes,
            at_most(_seconds_to_convert(workload), 2 if is_main else None, " s"),
            at_least(threads["one"] / threads["two"], 1.7 if is_main else None),
            at_least(growth["many"] / growth["few"], None),
            at_most(_scratch_megabytes(one, many), 64, " MB"),
        )


def _converted(workload: Workload, n_jobs: int) -> Predict:
    model = forest.convert(workload.model, n_jobs=n_jobs)
    predict: Predict = getattr(model, workload.method)
    return predict


def _seconds_to_convert(workload: Workload) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        _converted(workload, n_jobs=1)(workload.rows[:1])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _scratch_megabytes(predict: Predict, rows: Any) -> float:
    tracemalloc.start()
    try:
        answer = predict(rows)
        return float(tracemalloc.get_traced_memory()[1] - answer.nbytes) / 2**20
    finally:
        tracemalloc.stop()
