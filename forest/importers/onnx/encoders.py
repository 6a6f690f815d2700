"""Restate the nodes that look up categories as stored steps."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest.core.steps import Bin
from forest.errors import require
from forest.importers._splits import just_below
from forest.importers._step_list import NO_OUTPUT, StepList
from forest.importers.onnx.graph import Node
from forest.importers.onnx.tensors import Part, Tensor

# Bins take no NaN, so this stands in for it.
_MISSING = float(np.finfo(np.float64).min)


class Table(NamedTuple):
    """What an encoder gives for each of its keys, and after them for any other."""

    keys: list[Any]
    values: Array
    outputs: Array
    width: int = 1
    refuses_unseen: bool = False


def label_table(node: Node, ml_version: int) -> Table:
    """Read a LabelEncoder."""
    if classes := node.strings("classes_strings"):
        keys, values = np.array(classes, object), np.arange(len(classes))
    else:
        keys, values = _listed(node, "keys"), _listed(node, "values")
    require(len(keys) == len(values), "an encoder needs a value for each key")
    name, usual = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(
        values.dtype.kind, ("int64", -1)
    )
    default = node.get("default_tensor", node.get(f"default_{name}", usual))
    # The first of equal keys counts, and NaN equals itself from version 4.
    first: dict[Any, int] = {}
    for place, key in enumerate(keys.tolist()):
        if key == key or ml_version >= 4:
            first.setdefault(key if key == key else np.nan, place)
    default = np.array(default, values.dtype).reshape(1)
    values = np.append(values[list(first.values())], default)
    return Table(list(first), values, np.zeros(len(values), int))


def _listed(node: Node, name: str) -> Array:
    lists = [
        np.array(node.strings(f"{name}_strings"), object),
        node.array(f"{name}_int64s"),
        node.array(f"{name}_floats", np.float32),
        np.ravel(node.get(f"{name}_tensor", ())),
    ]
    given = [each for each in lists if len(each)]
    require(len(given) == 1, f"an encoder needs one list of {name}")
    return given[0]


def one_hot_table(node: Node) -> Table:
    keys = node.strings("cats_strings") or node.array("cats_int64s").tolist()
    require(keys, "an encoder has no categories")
    if len(set(keys)) < len(keys):
        node.refuse("with a repeated category")
    outputs = np.append(np.arange(len(keys)), NO_OUTPUT)
    values = np.ones(len(outputs), np.float32)
    return Table(keys, values, outputs, len(keys), not node.get("zeros", 1))


def encode(node: Node, tensor: Tensor, table: Table, steps: StepList) -> Tensor:
    """Look up each value of a tensor. The result is flat."""
    if table.values.dtype.kind not in "iuf":
        node.refuse("where it gives text")
    require(
        all(isinstance(key, str) == (tensor.dtype.kind == "O") for key in table.keys),
        "an encoder's keys are not of the type of its input",
    )
    labels = None if table.width > 1 else np.unique(table.values)
    dtype, parts = table.values.dtype, []
    for column in tensor.columns():
        own = table
        if tensor.dtype.kind == "O" and column.dtype.kind != "O":
            own = _for_written_integers(node, table)
        if column.dtype.kind == "f" or column.functions:
            slots = _encode_by_ranges(column, own, steps)
        else:
            slots = _encode_by_names(column, own, steps)
        parts.append(Part(slots, dtype, labels=labels))
    return Tensor((tensor.width * table.width,), dtype, tuple(parts))


def _for_written_integers(node: Node, table: Table) -> Table:
    """ML.NET casts integers to text before it looks them up."""
    if not all(re.fullmatch(r"0|-?[1-9][0-9]{0,18}", key) for key in table.keys):
        node.refuse("with text keys that do not spell integers")
    return table._replace(keys=[int(key) for key in table.keys])


def _encode_by_names(column: Part, table: Table, steps: StepList) -> Array:
    names, unseen = list(table.keys), len(table.keys)
    rows = list(range(unseen))
    # From Python, ONNX Runtime reads the missing values as these words, and
    # scikit-learn's exporter lists them so.
    if "None" in names:
        rows.append(names.index("None"))
        names.append(None)
    knows_nan = "nan" in names
    rows += [names.index("nan") if knows_nan else unseen, unseen]
    return steps.encode(
        int(column.slots[0]),
        names,
        table.values[rows],
        table.outputs[rows],
        width=table.width,
        knows_nan=knows_nan,
        refuses_unseen=table.refuses_unseen,
        tells_none=True,
    )


def _encode_by_ranges(column: Part, table: Table, steps: StepList) -> Array:
    """Find the range of raw values that becomes each key, and look up the range."""
    keys, unseen = np.array(table.keys, np.float64), len(table.keys)
    order = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
    cuts = np.column_stack([just_below(keys[order]), keys[order]]).ravel()
    ends = column.raw_cuts(cuts, np.zeros(len(cuts), int))
    with np.errstate(all="ignore"):
        edges = np.nextafter(np.fmax(np.append(_MISSING, ends), _MISSING), np.inf)

    [filled] = column.evaluate(np.array([np.nan]), np.zeros(1, int))
    matches = np.flatnonzero((keys == filled) | (np.isnan(keys) & np.isnan(filled)))
    # A missing value has no edge below it, and the first key has two.
    bins, rows = list(range(2, 2 * len(order) + 1, 2)), order.tolist()
    if len(matches):
        bins.append(0)
        rows.append(matches[0])
    rows += [unseen, unseen]
    slots = steps.fill(column.slots, _MISSING, gaps="any")
    bounds = np.array([0, len(edges)])
    [slot] = steps.add(Bin(inputs=slots, edges=edges, bounds=bounds, dtype="float64"))
    return steps.encode(
        slot,
        bins,
        table.values[rows],
        table.outputs[rows],
        width=table.width,
        refuses_unseen=table.refuses_unseen,
    )


def cast_labels(part: Part, dtype: np.dtype[Any], steps: StepList) -> Part:
    """Cast a LabelEncoder's integers to a type in which they may wrap around."""
    assert part.labels is not None
    cast = part.labels.astype(dtype)
    if (cast == part.labels).all():
        return part
    values = np.append(cast, [0, 0])
    slots = [steps.encode(slot, part.labels.tolist(), values) for slot in part.slots]
    return replace(part, slots=np.concatenate(slots), labels=np.unique(cast))


def replace_text(slots: Array, marker: str, fill: str, steps: StepList) -> Array:
    """Put `fill` in the place of one text, and of the missing value so written."""
    if marker in ("nan", "None"):
        slots = steps.fill(slots, fill, gaps=marker.lower())
    return steps.fill(slots, fill, gaps="marker", marker=marker)
