"""Time the drop-in estimators, and the `.forest` file against a joblib pickle."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil
from sklearn.base import clone

import forest
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import ROOT, Workload, real_data

NAMES = ("rf-flights", "rf-diamonds")
N_WORKERS = 4
FITTED_TREES = 10

# It answers the rows that it is given, says so, and waits to be measured.
WORKER = """
import sys, numpy, {library}
{library}.load(sys.argv[1]).predict(numpy.load(sys.argv[2]))
print(flush=True)
sys.stdin.read()
"""


def estimators(workloads: Sequence[Workload]) -> None:
    table = Table(
        "Drop-in estimators: one thread",
        *("workload", "fit and first answer, over scikit-learn's time"),
        *("50,000 rows, over `Forest`'s time", "one row, µs", "speed-up on one row"),
    )
    for workload in (each for each in workloads if each.name in NAMES):
        theirs = workload.model
        ours = getattr(forest, type(theirs).__name__)()
        vars(ours).update(vars(theirs))
        models = {"ours": ours, "engine": ours.forest_, "theirs": theirs}
        calls = {name: getattr(each, workload.method) for name, each in models.items()}
        rows = workload.rows
        np.testing.assert_allclose(calls["ours"](rows), calls["theirs"](rows), 1e-9)
        batch = seconds_per_call({k: calls[k] for k in ("ours", "engine")}, [rows])
        del calls["engine"]
        single = seconds_per_call(calls, batches_of(rows, 1))
        table.add(
            workload.name,
            at_most(_fitting_ratio(ours, theirs, workload.name), 1.1, "x"),
            at_most(batch["ours"] / batch["engine"], None, "x"),
            1e6 * single["ours"],
            at_least(single["theirs"] / single["ours"], 100),
        )


def _fitting_ratio(ours: Any, theirs: Any, name: str) -> float:
    """Count the first answer in, because that is when the engine is made."""
    X, y, rows = real_data(name.removeprefix("rf-"))

    def fitting(model: Any) -> Any:
        model = clone(model).set_params(n_estimators=FITTED_TREES)
        return lambda row: model.fit(X, y).predict(row)

    seconds = seconds_per_call(
        {"ours": fitting(ours), "theirs": fitting(theirs)}, [rows[:1]]
    )
    return seconds["ours"] / seconds["theirs"]


def files(workloads: Sequence[Workload]) -> None:
    table = Table(
        "The `.forest` file against an uncompressed joblib pickle",
        *("workload", "measure", "forest", "joblib", "ratio"),
    )
    for workload in (each for each in workloads if each.name in NAMES):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            forest.convert(workload.model).save(folder / "forest")
            joblib.dump(workload.model, folder / "joblib")
            np.save(folder / "one.npy", workload.rows[:1])
            np.save(folder / "many.npy", workload.rows[:1000])
            for title, measure, target in (
                ("file size, MB", _megabytes_on_disk, 3),
                ("process start to first answer, s", _seconds_to_answer, 5),
                (f"summed PSS of {N_WORKERS} workers, MB", _megabytes_in_workers, 4),
            ):
                ours, theirs = measure(folder, "forest"), measure(folder, "joblib")
                ratio = at_least(theirs / ours, target)
                table.add(workload.name, title, ours, theirs, ratio)


def _megabytes_on_disk(folder: Path, library: str) -> float:
    return (folder / library).stat().st_size / 1e6


def _seconds_to_answer(folder: Path, library: str) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        with _answering_worker(folder, library, "one.npy"):
            times.append(time.perf_counter() - start)
    return min(times)


def _megabytes_in_workers(folder: Path, library: str) -> float:
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_answering_worker(folder, library, "many.npy"))
            for _ in range(N_WORKERS)
        ]
        return sum(psutil.Process(w.pid).memory_full_info().pss for w in workers) / 1e6


def _answering_worker(folder: Path, library: str, rows: str) -> subprocess.Popen[bytes]:
    code = WORKER.format(library=library)
    worker = subprocess.Popen(
        [sys.executable, "-c", code, folder / library, folder / rows],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
    )
    if worker.stdout is None or not worker.stdout.readline():
        raise RuntimeError(f"The {library} worker gave no answer.")
    return worker
