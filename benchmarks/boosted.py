"""Time models of XGBoost, LightGBM and CatBoost beside their libraries and peers."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import forest
from benchmarks import boosted_workloads
from benchmarks.boosted_workloads import Boosted, peers_of
from benchmarks.peers import (
    checked_contenders,
    describe_fastest_peer,
    microseconds_a_row,
    speed_up,
)
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.workloads import TIMED_ROWS

LOAD_SECONDS = 1


def run(names: Sequence[str] = boosted_workloads.NAMES) -> None:
    workloads = [boosted_workloads.load(name) for name in names]
    against_peers(workloads)
    first_answers(workloads)


def against_peers(workloads: Sequence[Boosted]) -> None:
    table = Table(
        "Boosted models against the peers: one thread, µs a row",
        *("workload", "input", "rows", "forest", "source", "fastest peer"),
        *("against the source", "against the fastest"),
    )
    notes: list[str] = []
    for workload in workloads:
        contenders = checked_contenders(workload, peers_of(workload), notes)
        cases = [("array", workload.rows, TIMED_ROWS), ("array", workload.rows, 1)]
        if workload.frame is not None:
            predict = contenders["forest"]
            assert_array_equal(predict(workload.frame), predict(workload.rows))
            cases.append(("frame", workload.frame, TIMED_ROWS))
        for kind, rows, size in cases:
            each = microseconds_a_row(contenders, rows, size)
            to_source, to_fastest = _targets(workload, size)
            table.add(
                *(workload.name, kind, size, each["forest"], each["source"]),
                describe_fastest_peer(each),
                at_least(each["source"] / each["forest"], to_source),
                at_least(speed_up(each), to_fastest),
            )
    print_notes(notes)


def _targets(workload: Boosted, size: int) -> tuple[float | None, float | None]:
    """Return the speed-ups that are wanted over the source and the fastest peer."""
    if workload.library == "cat":
        return 1, None
    if workload.frame is not None:
        return 10, None
    return None, 5 if workload.name.endswith("letter") else 10


def first_answers(workloads: Sequence[Boosted]) -> None:
    table = Table(
        "Boosted models: time to the first answer",
        *("workload", "trees", "nodes", "convert", "load the library's file"),
    )
    for workload in workloads:
        ways = (
            partial(forest.convert, workload.model),
            partial(forest.load, workload.file),
        )
        model, row = ways[0](), workload.rows[:1]
        table.add(
            *(workload.name, model.n_trees, model.n_nodes),
            *(
                at_most(_seconds_to_answer(way, row), LOAD_SECONDS, " s")
                for way in ways
            ),
        )


def _seconds_to_answer(make: Callable[[], forest.Forest], row: Any) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        make().predict_proba(row)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m benchmarks.boosted", description=__doc__
    )
    parser.add_argument("--workloads", nargs="+", choices=boosted_workloads.NAMES)
    with threadpool_limits(1):
        run(parser.parse_args().workloads or boosted_workloads.NAMES)
