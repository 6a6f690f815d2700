"""Fold the nodes before the trees into their splits.

Each of those nodes keeps the order of a column's values. So for every threshold there
is one on the raw value that divides the rows in exactly the same way.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from forest._arrays import Array, Floats
from forest.core.ensemble import NO_SET, Ensemble, ValueSets
from forest.core.schema import Schema
from forest.errors import UnsupportedModelError
from forest.importers.onnx.graph import ARITHMETIC, DTYPES, Graph, Node

# Takes values, and the column of each
Step: TypeAlias = Callable[[Array, Array], Array]

_FUNCTIONS = dict(
    zip(ARITHMETIC, (np.add, np.subtract, np.multiply, np.divide), strict=True)
)
_SIGN = np.uint64(1 << 63)


def input_schema(graph: Graph, last_feature: int) -> Schema:
    sizes = [each.dim_value for each in graph.input.type.tensor_type.shape.dim]
    if len(sizes) not in (0, 2):
        raise UnsupportedModelError(
            f"Expected an ONNX input of rows and columns, got {len(sizes)} dimensions."
        )
    is_float = np.dtype(graph.input_dtype).kind == "f"
    return Schema(
        (sizes[1] if sizes else 0) or last_feature + 1,
        precision="float32" if graph.input_dtype == np.float32 else "float64",
        allows_nan=is_float,
        allows_infinity=is_float,
        absent_entry="refused",
    )


def fold_inputs(graph: Graph, ensemble: Ensemble) -> Ensemble:
    """Return an ensemble that takes the graph's input in place of the trees'."""
    is_float = np.dtype(graph.input_dtype).kind == "f"
    # Numbers reach an input of integers without their fractions.
    steps: list[Step] = (
        [] if is_float else [lambda x, _: np.trunc(x).astype(np.float32)]
    )
    for node in graph.before:
        if node.op == "Identity":
            continue
        if not is_float and (node.op, DTYPES.get(node.get("to"))) != (
            "Cast",
            np.float32,
        ):
            node.refuse("on integers")
        steps.append(_step(node, ensemble.schema.n_features))
        is_float = True
    if not steps:
        return ensemble

    def transform(values: Array, columns: Array) -> Array:
        with np.errstate(all="ignore"):
            values = values.astype(ensemble.schema.precision)
            for step in steps:
                values = step(values, columns)
        return values.astype(np.float64)

    return _moved(ensemble, transform)


def _step(node: Node, width: int) -> Step:
    if node.op == "Cast" and DTYPES.get(node.get("to")) in (np.float32, np.float64):
        return lambda x, _: x.astype(DTYPES[node.get("to")])
    if node.op == "Imputer" and np.isnan(node.get("replaced_value_float", 0)):
        fill = _for_columns(node, "imputed_value_floats", width)
        return lambda x, column: np.where(np.isnan(x), fill[column], x)
    if node.op == "Scaler":
        offset, scale = (
            _for_columns(node, name, width) for name in ("offset", "scale")
        )
        if (scale > 0).all():
            return lambda x, c: ((x - offset[c]) * scale[c]).astype(np.float32)
    if node.op in ARITHMETIC:
        operand, function = node.operand(width), _FUNCTIONS[node.op]
        if node.op in ("Add", "Sub") or (operand > 0).all():
            return lambda x, column: function(x, operand[column])
    node.refuse("before the trees")


def _for_columns(node: Node, name: str, width: int) -> Array:
    values = node.array(name, np.float32)
    if len(values) not in (1, width) or not np.isfinite(values).all():
        node.refuse(f"with this {name}")
    return np.broadcast_to(values, width)


def _moved(ensemble: Ensemble, transform: Step) -> Ensemble:
    feature, sets = ensemble.feature, ensemble.sets
    filled = transform(np.full(len(feature), np.nan), feature)
    filled_left = filled <= ensemble.threshold
    if sets is not None and ensemble.value_set is not None:
        # Here each set belongs to one node, and they come in the same order.
        owners = np.flatnonzero(ensemble.value_set != NO_SET)
        owner = np.repeat(owners, np.diff(sets.bounds))
        n_below = np.add.reduceat(
            sets.cuts < filled[owner], sets.bounds[:-1], dtype=int
        )
        filled_left[owners] = n_below % 2 == 0
        sets = ValueSets(sets.bounds, _raw_cuts(sets.cuts, feature[owner], transform))
    return replace(
        ensemble,
        threshold=_raw_cuts(ensemble.threshold, feature, transform),
        missing_left=np.where(np.isnan(filled), ensemble.missing_left, filled_left),
        sets=sets,
    )


def _raw_cuts(cuts: Floats, columns: Array, transform: Step) -> Floats:
    """Find the largest value that is not taken above each cut, one bit at a time."""
    rank = np.zeros(len(cuts), np.uint64)
    for bit in range(63, -1, -1):
        trial = rank | np.uint64(1 << bit)
        values = _at_rank(trial)
        # The NaNs lie beyond the two infinities.
        fits = np.where(
            np.isnan(values), trial < _SIGN, transform(values, columns) <= cuts
        )
        rank = np.where(fits, trial, rank)
    return _at_rank(rank)


def _at_rank(rank: Array) -> Floats:
    """Return the floats at these places among all bit patterns, in ascending order."""
    return np.where(rank & _SIGN, rank ^ _SIGN, ~rank).view(np.float64)
