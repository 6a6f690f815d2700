"""Time SHAP values beside the `shap` package, woodelf and each library's own."""

import time
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from itertools import cycle
from operator import itemgetter
from typing import Any

import numpy as np

import forest
from benchmarks import boosted_workloads
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import batches_of, seconds_per_call
from benchmarks.workloads import Workload

DEEP = ("rf-flights", "rf-diamonds", "rf-letter")
BOOSTED = ("xgb-flights", "lgb-flights")
# The peers take rows one by one, so fewer rows give the same time for each.
PEER_SHARE = 16
# With a background, shap numbers a tree's nodes with 16-bit integers.
SHAP_MAX_NODES = 32_767
FEW_TREES = 5
FEW_TREES_NOTE = f"The forests are cut to {FEW_TREES} trees, since shap is so slow."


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


def _by_shap(model: Any, background: Any = None) -> Callable[[Any], Any]:
    import shap

    explainer = shap.TreeExplainer(model, background)
    return lambda rows: _outputs_second(
        explainer.shap_values(rows, check_additivity=False), 2
    )


def _by_own_library(model: Any, rows: Any) -> Any:
    if hasattr(model, "booster_"):
        return model.booster_.predict(rows, pred_contrib=True, num_threads=1)[:, :-1]
    from xgboost import DMatrix

    matrix = DMatrix(rows, nthread=1)
    return model.get_booster().predict(matrix, pred_contribs=True)[:, :-1]


def backgrounds(workloads: Sequence[Workload]) -> None:
    table = Table(
        "SHAP values against 100 background rows: one thread, ms a row",
        *("workload", "rows", "forest", "peer", "speed-up"),
    )
    for name in BOOSTED:
        boosted = boosted_workloads.load(name)
        _compare_backgrounds(table, boosted, 5000, {"shap": 50, "woodelf": 3})
    notes = ["forest's times include preparing the background.", FEW_TREES_NOTE]
    for workload in (each for each in workloads if each.name in DEEP):
        trees = [t for t in workload.model if t.tree_.node_count <= SHAP_MAX_NODES]
        if trees:
            _compare_backgrounds(table, _with_few(trees, workload), 256, {"shap": 10})
        else:
            notes.append(f"shap crashes on {workload.name}, whose trees are too large.")
    print_notes(notes)


def background_sizes() -> None:
    table = Table(
        "A background of 10,000 rows beside one of 100: one thread, 5,000 rows",
        *("workload", "preparing 100, s", "preparing 10,000, s"),
        *("100, ms a row", "10,000, ms a row", "ratio"),
    )
    for name in BOOSTED:
        _compare_sizes(table, boosted_workloads.load(name))


def _compare_backgrounds(
    table: Table, workload: Workload, n_rows: int, targets: dict[str, float]
) -> None:
    rows, background = workload.rows[:n_rows], workload.rows[-100:]
    models = [forest.convert(workload.model, n_jobs=1) for _ in range(2)]
    our_time, ours = min(
        (_timed(partial(m.shap_values, background=background), rows) for m in models),
        key=itemgetter(0),
    )
    for peer, target in targets.items():
        if peer == "shap":
            explain, taken = _by_shap(workload.model, background), 32
        else:
            # It works on all the rows at once, and so must be given them all.
            explain, taken = _by_woodelf(workload.model, background), n_rows
        their_time, theirs = _timed(explain, rows[:taken])
        _check(ours[:taken, ..., :-1], theirs, 1e-5)
        table.add(
            *(workload.name, n_rows, 1e3 * our_time / n_rows),
            f"{peer} {1e3 * their_time / taken:,.1f}",
            at_least(their_time / taken / (our_time / n_rows), target),
        )


def _compare_sizes(table: Table, workload: Workload) -> None:
    model, rows = forest.convert(workload.model, n_jobs=1), workload.rows[:5000]
    contenders, preparing = {}, []
    for size in (100, 10_000):
        background = workload.rows[-size:]
        contenders[str(size)] = partial(model.shap_values, background=background)
        seconds, values = _timed(contenders[str(size)], rows[:8])
        preparing.append(seconds)
        _check(values.sum(axis=1), model.decision_function(rows[:8]), 1e-9)
        _check(values[0, -1], model.decision_function(background).mean(), 1e-9)
    small, large = seconds_per_call(contenders, [rows], rounds=2).values()
    table.add(
        *(workload.name, *preparing, 1e3 * small / 5000, 1e3 * large / 5000),
        at_most(large / small, 2, "x"),
    )


def interactions(workloads: Sequence[Workload]) -> None:
    table = Table(
        "SHAP interaction values: one thread, ms a row",
        *("workload", "rows", "forest", "fastest peer", "speed-up"),
    )
    for name in BOOSTED:
        _compare_interactions(table, boosted_workloads.load(name), 512, 4)
    for workload in (each for each in workloads if each.name in DEEP):
        _compare_interactions(
            table, _with_few(workload.model.estimators_, workload), 64, 1
        )
    print_notes([FEW_TREES_NOTE])


def _compare_interactions(
    table: Table, workload: Workload, n_rows: int, n_peer_rows: int
) -> None:
    import shap

    model, rows = workload.model, workload.rows[:n_rows]
    explainer = shap.TreeExplainer(model)
    peers = {"shap": lambda X: _outputs_second(explainer.shap_interaction_values(X), 3)}
    if hasattr(model, "get_booster"):
        peers["XGBoost"] = partial(_interactions_by_xgboost, model)
    ours = forest.convert(model, n_jobs=1).shap_interaction_values
    expected, their_times = ours(rows[:n_peer_rows])[..., :-1, :-1], {}
    for peer, explain in peers.items():
        seconds, theirs = _timed(explain, rows[:n_peer_rows])
        _check(expected, theirs, 1e-5)
        their_times[peer] = seconds / n_peer_rows
    our_time = min(_timed(ours, rows)[0] for _ in range(2)) / n_rows
    peer, their_time = min(their_times.items(), key=itemgetter(1))
    table.add(
        *(workload.name, n_rows, 1e3 * our_time, f"{peer} {1e3 * their_time:,.1f}"),
        at_least(their_time / our_time, 30),
    )


def one_row(workloads: Sequence[Workload]) -> None:
    table = Table(
        "One row of explain beside its share of a batch: one thread, ms a row",
        *("workload", "rows of the batch", "in the batch", "alone", "ratio"),
    )
    boosted = list(map(boosted_workloads.load, BOOSTED))
    for workload in (*boosted, *(each for each in workloads if each.name in DEEP)):
        explain = forest.convert(workload.model, n_jobs=1).explain
        # A batch is explained one class at a time, so many classes need more rows.
        n_rows = 64 * len(getattr(workload.model, "classes_", [0]))
        _compare_one_row(table, workload.name, explain, workload.rows[:n_rows])
    for workload in boosted:
        model, name = forest.convert(workload.model, n_jobs=1), workload.name
        explain = partial(model.explain, background=workload.rows[-100:])
        _compare_one_row(table, f"{name}, background", explain, workload.rows[:1000])


def _compare_one_row(
    table: Table, name: str, explain: Callable[[Any], Any], rows: Any
) -> None:
    together = explain(rows).contributions
    np.testing.assert_array_equal(explain(rows[:1]).contributions, together[:1])
    single = cycle(batches_of(rows, 1))
    batch, alone = seconds_per_call(
        {"batch": explain, "alone": lambda _: explain(next(single))}, [rows], rounds=3
    ).values()
    share = batch / len(rows)
    table.add(name, len(rows), 1e3 * share, 1e3 * alone, at_most(alone / share, 4, "x"))


def _timed(explain: Callable[[Any], Any], rows: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    values = explain(rows)
    return time.perf_counter() - start, values


def _check(ours: Any, expected: Any, tolerance: float) -> None:
    np.testing.assert_allclose(ours, expected, 0, tolerance * np.abs(expected).max())


def _with_few(trees: list[Any], workload: Workload) -> Workload:
    model = copy(workload.model)
    model.estimators_ = deepcopy(trees[:FEW_TREES])
    # With a background, shap rounds each threshold to the nearest float32, which sends
    # some rows the wrong way. Rounding down beforehand changes no prediction.
    for thresholds in (tree.tree_.threshold for tree in model.estimators_):
        nearest = thresholds.astype(np.float32)
        lower = np.nextafter(nearest, -np.inf)
        thresholds[:] = np.where(nearest > thresholds, lower, nearest)
    model.n_estimators = len(model.estimators_)
    return replace(workload, model=model)


def _by_woodelf(model: Any, background: Any) -> Callable[[Any], Any]:
    import pandas as pd
    from woodelf import WoodelfExplainer

    names = [f"f{column}" for column in range(background.shape[1])]
    explainer = WoodelfExplainer(model, pd.DataFrame(background, columns=names))
    return lambda rows: explainer.shap_values(
        pd.DataFrame(rows, columns=names), verbose=False
    )


def _interactions_by_xgboost(model: Any, rows: Any) -> Any:
    from xgboost import DMatrix

    matrix = DMatrix(rows, nthread=1)
    return model.get_booster().predict(matrix, pred_interactions=True)[:, :-1, :-1]


def _outputs_second(values: Any, ndim: int) -> Any:
    """Move shap's last axis of classes to where we have it, if there is one."""
    if values.ndim == ndim:
        return values
    return values[..., 1] if values.shape[-1] == 2 else np.moveaxis(values, -1, 1)
