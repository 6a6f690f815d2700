"""Compare one model of trees with its source, on given rows and at its thresholds."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.core.combinations import Combine, hashes_cells
from forest.core.ensemble import NO_SET, Ensemble
from forest.core.schema import Schema
from forest.core.tasks import Link
from forest.errors import UnsupportedModelError
from forest.importers.libraries import source_results
from forest.importers.scikit_learn.pipelines import is_container
from forest.inputs.names import find_columns
from forest.model import Forest

MAX_PROBED_SPLITS = 1000
# The cells of the copied rows, and the paths from which their splits are drawn
_MAX_PROBE_CELLS = 1 << 24
_MAX_PATHS = 1 << 16


def check_results(model: Forest, ensemble: Ensemble, fitted: Any, X: Any) -> None:
    """Raise an error for the first row of X, or row at a threshold, that differs."""
    has_last_step = is_container(fitted) and ensemble.schema.preprocessing is not None
    if not len(model.predict(X)):
        raise ValueError("Expected at least one row to check, got none.")
    given, X = X, as_source_takes(X, ensemble.schema, keeps_columns=has_last_step)
    expected = _results_for_table(fitted, given, ensemble, keeps_columns=has_last_step)
    expected = expected or source_results(fitted, X)
    _compare(model, ensemble, expected, given, lambda row: f"row {row}")
    if has_last_step:
        return  # The thresholds are in the features that the last step is given.

    row, feature, value = _probes(model, ensemble, X)
    names = ensemble.schema.column_names or range(ensemble.schema.n_columns)
    if len(row):
        if hashes_cells(ensemble.schema.preprocessing) and isinstance(X, np.ndarray):
            X = X.astype(object)  # Its integers must stay integers.
        X = _with_cells(X, row, feature, value)
        _compare(
            model,
            ensemble,
            source_results(fitted, X),
            X,
            lambda i: (
                f"row {row[i]} with column {names[feature[i]]!r} set to "
                f"{float(value[i])!r}"
            ),
        )


def _results_for_table(
    fitted: Any, X: Any, ensemble: Ensemble, *, keeps_columns: bool
) -> dict[str, Any] | None:
    """Return the source's predictions for a Polars or Arrow table, if it takes that."""
    if hasattr(X, "iloc") or not hasattr(X, "to_pandas"):
        return None
    import narwhals.stable.v2 as nw

    # Each library has errors of its own for a table that it does not take.
    with suppress(Exception):
        table = nw.from_native(X, eager_only=True)
        if not keeps_columns:
            places = find_columns(table.columns, ensemble.schema)
            table = table[:, [place for place in places if place is not None]]
        has_text = not all(each.is_numeric() for each in table.schema.dtypes())
        # These two can end the process when such a table holds anything but numbers.
        is_fragile = ensemble.source.startswith(("LightGBM", "CatBoost"))
        if keeps_columns or not (is_fragile and has_text):
            return source_results(fitted, table.to_native())
    return None


def as_source_takes(X: Any, schema: Schema, *, keeps_columns: bool) -> Any:
    """Return CSR, an array, or a pandas frame of the model's columns."""
    if hasattr(X, "tocsr"):
        return X.tocsr()
    records = [X] if isinstance(X, dict) else X
    if isinstance(records, list) and records and isinstance(records[0], dict):
        import pandas

        X, objects = pandas.DataFrame(records), pandas.DataFrame(records, dtype=object)
        # pandas would make NaN of a None among text, which scikit-learn tells apart.
        for name in X.select_dtypes(exclude=["number", "bool"]):
            X[name] = objects[name]
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not hasattr(X, "iloc") or X.ndim != 2:
        keeps_types = isinstance(X, list) and hashes_cells(schema.preprocessing)
        array = np.asarray(X, object if keeps_types else None)
        if np.ma.is_masked(X):
            array = X.astype(float if X.dtype.kind in "biu" else X.dtype).filled(np.nan)
        return np.asarray(X, object) if array.dtype.kind in "SU" else array
    if keeps_columns:
        return X
    places = find_columns(X.columns.tolist(), schema)
    if schema.preprocessing is None:
        return X.iloc[:, list(places)]
    # Any column can stand in for an absent one, which nothing reads.
    X = X.iloc[:, [place or 0 for place in places]]
    return X.set_axis(schema.column_names or X.columns, axis=1)


def _compare(
    model: Forest,
    ensemble: Ensemble,
    results: dict[str, Any],
    X: Any,
    word: Callable[[int], str],
) -> None:
    first = min(_differences(model, ensemble, results, X), default=None)
    if first is not None:
        row, method, ours, theirs = first
        raise UnsupportedModelError(
            f"The check failed at {word(row)}: {method} gives {ours}, but "
            f"{ensemble.source} gives {theirs}."
        )


def _differences(
    model: Forest, ensemble: Ensemble, results: dict[str, Any], X: Any
) -> Iterator[tuple[int, str, str, str]]:
    """Give the first row that differs for each method, with both results."""
    is_classifier = bool(ensemble.task.class_labels)
    expected = {name: as_table(a) for name, a in results.items()}
    # Rounding in float32 grows with the number of terms.
    rough = 1e-5 * max(1, math.sqrt(ensemble.n_trees / 500))
    is_rough = any(each.dtype == np.float32 for each in expected.values())
    for name, theirs in expected.items():
        method = name
        if name == "response":
            method = "predict_proba" if is_classifier else "predict"
        ours = as_table(getattr(model, method)(X))
        if name == "response" and ensemble.task.adds_complement:
            ours = ours[:, -theirs.shape[1] :]
        if ours.shape != theirs.shape:
            yield 0, method, f"the shape {ours.shape}", f"the shape {theirs.shape}"
            continue
        if method == "apply" or (method == "predict" and is_classifier):
            differs = (ours != theirs).any(axis=1)
            if is_rough and method == "predict":
                differs &= ~_is_near_tie(as_table(model.predict_proba(X)), rough)
        else:
            tolerance = rough if is_rough else 1e-9
            size = _size_of_terms(ensemble, method, ours)
            is_close = np.isclose(ours, theirs, tolerance, tolerance * size, True)
            differs = ~is_close.all(axis=1)
        if differs.any():
            row = int(differs.argmax())
            yield row, method, show_cells(ours[row]), show_cells(theirs[row])


def as_table(result: Any) -> Array:
    table = np.hstack(result) if isinstance(result, list) else np.asarray(result)
    return table.reshape(len(table), -1)


def show_cells(cells: Array) -> str:
    return np.array2string(cells.squeeze(), precision=10, threshold=20, separator=", ")


def _is_near_tie(probabilities: Array, tolerance: float) -> Array:
    gap = np.ptp(np.sort(probabilities)[:, -2:], axis=1)
    return (gap <= tolerance) | (abs(probabilities - 0.5) <= tolerance).any(axis=1)


def _size_of_terms(ensemble: Ensemble, method: str, results: Array) -> float:
    """Return the size against which rounding is judged, since terms can cancel."""
    parts = [results]
    if method == "decision_function" or ensemble.task.link == Link.IDENTITY:
        largest = np.abs(ensemble.values).max() / np.abs(ensemble.divisor)
        parts += [largest, np.asarray(ensemble.start), np.asarray(ensemble.offset)]
    elif ensemble.task.link in (Link.EXP, Link.CAPPED_EXP):
        # The rounding of a margin becomes a share of its exponential.
        with np.errstate(all="ignore"):
            parts.append(results * np.log(results))
    return max(float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in parts)


def _probes(model: Forest, ensemble: Ensemble, X: Any) -> tuple[Array, Array, Array]:
    """Choose cells to change: for a split, one of a row that passes through it."""
    schema, random = ensemble.schema, np.random.default_rng(0)
    row, node = _splits_on_paths(model, ensemble, X, random)
    is_sparse = hasattr(X, "tocsr")
    column = _plain_columns(X, ensemble)
    chosen = np.flatnonzero(column[ensemble.feature[node]] >= 0)
    most = _MAX_PROBE_CELLS // (5 * (1 if is_sparse else schema.n_features))
    chosen = random.permutation(chosen)[: max(1, min(MAX_PROBED_SPLITS, most))]
    row, node = row[chosen], node[chosen]

    cut = ensemble.threshold[node]
    if ensemble.value_set is not None and ensemble.sets is not None:
        has_set, bounds = ensemble.value_set[node] != NO_SET, ensemble.sets.bounds
        index = ensemble.value_set[node[has_set]]
        cut[has_set] = ensemble.sets.cuts[
            random.integers(bounds[index], bounds[index + 1])
        ]
    with np.errstate(over="ignore", under="ignore"):
        near = cut.astype(schema.precision)
        ends = np.array([[-np.inf], [np.inf]], schema.precision)
        value = np.vstack(
            [cut, near, np.nextafter(near, ends), np.full_like(cut, np.nan)]
        )
    is_taken = np.abs(value) <= np.finfo(np.float32).max
    if is_sparse:
        # LightGBM reads these as zero in an array, as we always do, but not in CSR.
        is_taken &= np.abs(value) > 2e-35
    is_taken[-1] = schema.allows_nan and not is_sparse
    probe, variant = np.nonzero(is_taken.T)
    order = np.argsort(row[probe], kind="stable")
    probe, variant = probe[order], variant[order]
    return row[probe], column[ensemble.feature[node[probe]]], value[variant, probe]


def _splits_on_paths(
    model: Forest, ensemble: Ensemble, X: Any, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return splits that rows of X pass through, and one such row for each."""
    rows = random.permutation(X.shape[0])[: max(1, _MAX_PATHS // ensemble.n_trees)]
    leaf_ids = model.apply(X.iloc[rows] if hasattr(X, "iloc") else X[rows])
    roots = ensemble.tree_bounds[:-1].astype(np.int64)
    root = np.repeat(roots, np.diff(ensemble.tree_bounds))
    if ensemble.leaf_id is None:
        node = roots + leaf_ids
    else:
        leaves = np.flatnonzero(ensemble.is_leaf)
        keys = (root[leaves] << 32) + ensemble.leaf_id[leaves]
        order = np.argsort(keys)
        node = leaves[order[np.searchsorted(keys[order], (roots << 32) + leaf_ids)]]

    splits = np.flatnonzero(~ensemble.is_leaf)
    parent, row_at = np.full((2, ensemble.n_nodes), -1, np.int32)
    for children in (ensemble.left, ensemble.right):
        parent[root[splits] + children[splits]] = splits
    row_at[node] = rows[:, np.newaxis]
    while len(node := node[parent[node] >= 0]):
        row_at[parent[node]] = row_at[node]
        node = np.unique(parent[node])
    passed = splits[row_at[splits] >= 0]
    return row_at[passed], passed


def _plain_columns(X: Any, ensemble: Ensemble) -> Array:
    """Return the column of numbers that each feature is a copy of, or -1."""
    holds, source = _holds_numbers(X, ensemble), ensemble.schema.preprocessing
    columns = np.flatnonzero(holds)
    if source is None:
        return np.where(holds, np.arange(len(holds)), -1)
    if source.steps and isinstance(step := source.steps[0], Combine):
        copied = np.full(step.n_outputs, -1)
        if not hasattr(X, "tocsr"):  # whose integers would all become floats
            copied[: step.n_numbers] = step.inputs[: step.n_numbers]
        return np.where(np.isin(copied, columns), copied, -1)
    for step in source.steps:
        columns = np.setdiff1d(columns, step.inputs)
    return np.where(np.isin(source.outputs, columns), source.outputs, -1)


def _holds_numbers(X: Any, ensemble: Ensemble) -> Array:
    """Tell for each column whether the source takes any number in it."""
    is_frame = hasattr(X, "iloc")
    holds = np.ones(ensemble.schema.n_columns, bool)
    if is_frame:
        holds[:] = [dtype.kind in "iuf" for dtype in X.dtypes]
    for feature, categories in ensemble.schema.categories.items():
        holds[feature] = categories.arrays_hold_codes and not is_frame
    return holds


def _with_cells(X: Any, row: Array, feature: Array, value: Array) -> Any:
    """Copy some rows, and change one cell in each."""
    places = np.arange(len(row))
    if hasattr(X, "tocsr"):
        matrix = X[row].astype(np.float64).tolil()
        matrix[places, feature] = value
        return matrix.tocsr()
    if not hasattr(X, "iloc"):
        array = X[row].astype(object if X.dtype == object else np.float64)
        array[places, feature] = value
        return array
    frame = X.iloc[row].reset_index(drop=True)
    for index in np.unique(feature).tolist():
        column = frame.iloc[:, index].to_numpy(np.float64, True, na_value=np.nan)
        column[feature == index] = value[feature == index]
        frame.isetitem(index, column)
    return frame
