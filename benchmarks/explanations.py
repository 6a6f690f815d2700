"""Time SHAP values beside the `shap` package, and beside each library's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import forest
from benchmarks import boosted_workloads
from benchmarks.report import Table, at_least
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import Workload

DEEP = ("rf-flights", "rf-diamonds", "rf-letter")
BOOSTED = ("xgb-flights", "lgb-flights")
# The peers take rows one by one, so fewer rows give the same time for each.
PEER_SHARE = 16


def against_peers(workloads: Sequence[Workload]) -> None:
    table = Table(
        "SHAP values: one thread, ms a row",
        *("workload", "rows", "forest", "peer", "speed-up"),
    )
    for workload in (each for each in workloads if each.name in DEEP):
        _compare(table, workload, _by_shap(workload.model), "shap", 64, 20)
    for workload in map(boosted_workloads.load, BOOSTED):
        peer = partial(_by_own_library, workload.model)
        _compare(table, workload, peer, "its library", 2000, 10)


def _compare(
    table: Table,
    workload: Workload,
    theirs: Callable[[Any], Any],
    peer: str,
    n_rows: int,
    target: float,
) -> None:
    ours = forest.convert(workload.model, n_jobs=1).shap_values
    expected = theirs(workload.rows[:2])
    tolerance = (1e-5 if expected.dtype == np.float32 else 1e-9) * abs(expected).max()
    np.testing.assert_allclose(
        ours(workload.rows[:2])[..., :-1], expected, 0, tolerance
    )
    for size, wanted in ((n_rows, target), (1, 1)):
        fewer = max(size // PEER_SHARE, 1)
        seconds = seconds_per_call(
            {"ours": ours, "theirs": partial(_on_first_rows, theirs, fewer)},
            batches_of(workload.rows, size),
            rounds=3,
        )
        our_time, their_time = seconds["ours"] / size, seconds["theirs"] / fewer
        table.add(
            *(workload.name, size, 1e3 * our_time, f"{peer} {1e3 * their_time:,.1f}"),
            at_least(their_time / our_time, wanted),
        )


def _on_first_rows(explain: Callable[[Any], Any], n_rows: int, rows: Any) -> Any:
    return explain(rows[:n_rows])


def _by_shap(model: Any) -> Callable[[Any], Any]:
    import shap

    explainer = shap.TreeExplainer(model)

    def explain(rows: Any) -> Any:
        values = explainer.shap_values(rows, check_additivity=False)
        if values.ndim == 3:
            values = values[:, :, 1] if values.shape[2] == 2 else values.swapaxes(1, 2)
        return values

    return explain


def _by_own_library(model: Any, rows: Any) -> Any:
    if hasattr(model, "booster_"):
        return model.booster_.predict(rows, pred_contrib=True, num_threads=1)[:, :-1]
    from xgboost import DMatrix

    matrix = DMatrix(rows, nthread=1)
    return model.get_booster().predict(matrix, pred_contribs=True)[:, :-1]
