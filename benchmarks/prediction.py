"""Time the public calls of a converted model."""

import statistics
import time
import tracemalloc
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

import forest
from benchmarks.peers import (
    PEERS,
    Predict,
    checked_contenders,
    describe_fastest_peer,
    microseconds_a_row,
    speed_up,
)
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import TIMED_ROWS, Workload

MAIN = ("rf-flights", "rf-diamonds", "rf-letter", "rf8-flights")
SIZES = (TIMED_ROWS, 1000, 100, 10, 1)
# Times the fastest peer
TARGETS = {
    **{(name, size): 2 for name in (*MAIN, "rf-wide") for size in SIZES},
    **{(name, size): 10 for name in MAIN for size in (1, TIMED_ROWS)},
    ("rf-sparse", TIMED_ROWS): 3,
}


def against_peers(workloads: Sequence[Workload]) -> None:
    table = Table(
        "Against the peers: one thread, µs a row",
        *("workload", "rows", "forest", "source", "fastest peer", "speed-up"),
    )
    notes: list[str] = []
    for workload in workloads:
        peers = {"source": PEERS["source"]} if sparse.issparse(workload.rows) else PEERS
        contenders = checked_contenders(workload, peers, notes)
        for size in SIZES:
            each = microseconds_a_row(contenders, workload.rows, size)
            table.add(
                *(workload.name, size, each["forest"], each["source"]),
                describe_fastest_peer(each),
                at_least(speed_up(each), TARGETS.get((workload.name, size))),
            )
    print_notes(notes)


def scaling(workloads: Sequence[Workload]) -> None:
    table = Table(
        "Conversion and memory",
        *("workload", "nodes", "convert and first answer"),
        *("time for 10x the rows", "scratch at 10x the rows"),
    )
    for workload in workloads:
        is_main, rows = workload.name in MAIN, workload.rows
        one = _converted(workload)
        stack: Any = sparse.vstack if sparse.issparse(rows) else np.vstack
        many = stack([rows] * 10)
        growth = seconds_per_call(
            {"few": one, "many": lambda _, one=one, many=many: one(many)},  # type: ignore[misc]
            [rows],
        )
        table.add(
            workload.name,
            workload.n_nodes,
            at_most(_seconds_to_convert(workload), 2 if is_main else None, " s"),
            at_least(growth["many"] / growth["few"], None),
            at_most(_scratch_megabytes(one, many), 64, " MB"),
        )


def _converted(workload: Workload) -> Predict:
    model = forest.convert(workload.model, n_jobs=1)
    predict: Predict = getattr(model, workload.method)
    return predict


def _seconds_to_convert(workload: Workload) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        _converted(workload)(workload.rows[:1])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _scratch_megabytes(predict: Predict, rows: Any) -> float:
    tracemalloc.start()
    try:
        answer = predict(rows)
        return float(tracemalloc.get_traced_memory()[1] - answer.nbytes) / 2**20
    finally:
        tracemalloc.stop()
