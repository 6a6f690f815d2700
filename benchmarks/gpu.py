"""Time scoring on a GPU, from its own memory and from the host's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np
import xgboost

import forest
from benchmarks import boosted_workloads, workloads
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import Workload

COPIES = 200  # of a workload's rows
# Rows a second on an H100, with the data on the device
TARGETS = {"xgb-flights": 300e6, "rf-flights": 50e6}


def main() -> None:
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    table = Table(
        f"On {name}: ns a row, with targets for an H100",
        *("workload", "rows", "on the device", "against XGBoost's GPU predictor"),
        *("from the host", "the copy alone", "the copy from pinned memory"),
    )
    _time(boosted_workloads.load("xgb-flights"), table)
    _time(workloads.load("rf-flights"), table)


def _time(workload: Workload, table: Table) -> None:
    model = forest.convert(workload.model, check=workload.rows[:2000], device="cuda")
    here = np.tile(workload.rows, (COPIES, 1))
    there, pinned = cupy.asarray(here), cupyx.empty_like_pinned(here)
    pinned[:] = here

    ours, against_peer = _seconds(model.predict_proba, there), ""
    if isinstance(workload.model, xgboost.XGBModel):
        booster = workload.model.get_booster().copy()
        booster.set_param({"device": "cuda"})
        peer = partial(booster.inplace_predict, validate_features=False)
        against_peer = at_least(_seconds(peer, there) / ours, 1)

    to_ns = 1e9 / len(here)
    table.add(
        *(workload.name, len(here)),
        at_most(ours * to_ns, 1e9 / TARGETS[workload.name], ""),
        against_peer,
        _seconds(model.predict_proba, here) * to_ns,
        _seconds(there.set, here) * to_ns,
        _seconds(there.set, pinned) * to_ns,
    )


def _seconds(call: Callable[[Any], Any], rows: Any) -> float:
    def finish(rows: Any) -> None:
        call(rows)
        cupy.cuda.Device().synchronize()

    return seconds_per_call({"call": finish}, [rows])["call"]


if __name__ == "__main__":
    main()
