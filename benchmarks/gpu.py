"""Time scoring on a GPU, from its own memory and from the host's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import forest
from benchmarks import boosted_workloads, workloads
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import Workload
from forest.gpu import cuda

COPIES = 200  # of a workload's rows
# Rows a second on an H100, with the data on the device
TARGETS = {"xgb-flights": 300e6, "rf-flights": 50e6}


def run() -> None:
    with cuda.using(0) as cupy:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        table = Table(
            f"On {name}: ns a row, with targets for an H100",
            *("workload", "rows", "on the device", "against XGBoost's GPU predictor"),
            *("from the host", "the copy alone"),
        )
        notes: list[str] = []
        _time(cupy, boosted_workloads.load("xgb-flights"), table, notes)
        _time(cupy, workloads.load("rf-flights"), table, notes)
    print_notes(notes)


def _time(cupy: Any, workload: Workload, table: Table, notes: list[str]) -> None:
    model = forest.convert(workload.model, check=workload.rows[:2000], device="cuda")
    here = np.tile(workload.rows, (COPIES, 1))
    there = cupy.asarray(here)

    def seconds(call: Callable[[Any], Any], rows: Any) -> float:
        def finish(rows: Any) -> None:
            call(rows)
            cupy.cuda.Device().synchronize()

        return seconds_per_call({"call": finish}, [rows])["call"]

    ours = seconds(model.predict_proba, there)
    peer = _xgboost_predictor(workload, notes)
    to_ns = 1e9 / len(here)
    table.add(
        *(workload.name, len(here)),
        at_most(ours * to_ns, 1e9 / TARGETS[workload.name], ""),
        "" if peer is None else at_least(seconds(peer, there) / ours, 1),
        seconds(model.predict_proba, here) * to_ns,
        seconds(there.set, here) * to_ns,
    )


def _xgboost_predictor(
    workload: Workload, notes: list[str]
) -> Callable[[Any], Any] | None:
    import xgboost

    if not isinstance(workload.model, xgboost.XGBModel):
        return None
    if not xgboost.build_info()["USE_CUDA"]:
        notes.append("XGBoost's GPU predictor needs xgboost in place of xgboost-cpu.")
        return None
    booster = workload.model.get_booster().copy()
    booster.set_param({"device": "cuda"})
    return partial(booster.inplace_predict, validate_features=False)
