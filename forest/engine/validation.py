"""Prove that a layout's flat tables are safe to read, whatever file they came from.

The trees themselves are checked by `_packing.survey_trees`.
"""

from typing import TYPE_CHECKING

import numpy as np

from forest._arrays import Array, Ints
from forest.core._fields import check_bounds
from forest.errors import require

if TYPE_CHECKING:
    from forest.engine.layout import Layout

MAX_COLUMNS = 1 << 21
# As in _kernels/tables.h
INFINITY_BITS = 0x7F800000


def check_tables(layout: "Layout") -> None:
    n_packed, n_margins = len(layout.nodes), layout.task.n_margins
    _check_array(layout, "nodes", "i4", (None, 2))
    _check_array(layout, "leaf_id", "u1 u2 i4", (n_packed,))
    if layout.cover is not None:
        _check_array(layout, "cover", "f4 f8", (n_packed,))
    _check_bounds(layout, "tree_bounds", None, n_packed)
    _check_array(layout, "set_cuts", "i4", (None,))
    _check_columns(layout)

    n_values, width = _check_array(layout, "values", "f8", (None, None)).shape
    first = _check_array(layout, "first_margin", "i4", (layout.n_trees,))
    require(
        len(first) and width and 0 <= first.min() <= first.max() <= n_margins - width,
        "a tree adds to a margin that does not exist",
    )
    for name in ("start", "divisor", "offset"):
        _check_array(layout, name, "f8", (n_margins,))
    require(layout.divisor.all(), "a divisor is zero")
    if layout.linear is not None:
        read = layout.linear.features
        require(
            (len(layout.linear.constants), 1) == (n_values, width)
            and ((read >= 0) & (read < layout.schema.n_features)).all(),
            "the linear leaves do not fit the trees",
        )


def mark_set_starts(set_cuts: Ints) -> Array:
    """Flag the place of each set's count, having checked the sets."""
    starts = np.zeros(len(set_cuts), np.uint8)
    counts = set_cuts.data
    at = 0
    while at < len(counts) and counts[at] > 0:
        starts[at] = 1
        at += counts[at] + 1
    require(at == len(counts), "its sets do not fit their table")
    within_set = (starts[1:] | starts[:-1]) == 0
    require(
        ((set_cuts >= -INFINITY_BITS) & (set_cuts <= INFINITY_BITS)).all()
        and (set_cuts[1:] >= set_cuts[:-1])[within_set].all(),
        "the cuts of a set are not ascending keys",
    )
    return starts


def _check_columns(layout: "Layout") -> None:
    features = _check_array(layout, "features", "i4", (None,))
    require(
        len(features) <= MAX_COLUMNS
        and (np.diff([-1, *features.tolist(), layout.schema.n_features]) > 0).all(),
        "its key columns are not ascending features",
    )
    cuts = _check_array(layout, "cuts", "f8", (None,))
    if layout.schema.precision == "float64":
        bounds = _check_bounds(layout, "cut_bounds", len(features) + 1, len(cuts))
        ascends = cuts[1:] > cuts[:-1]
        ascends[bounds[1:-1] - 1] = True
        require(
            ascends.all() and not np.isnan(cuts).any(), "a column's cuts do not ascend"
        )


def _check_bounds(layout: "Layout", name: str, length: int | None, total: int) -> Array:
    bounds = _check_array(layout, name, "i4", (length,))
    check_bounds(bounds, name, total, None, least=1)
    return bounds


def _check_array(
    layout: "Layout", name: str, dtypes: str, shape: tuple[int | None, ...]
) -> Array:
    """Check a field against some types, and a shape in which None is any length."""
    array: Array = getattr(layout, name)
    require(
        array.dtype.str[1:] in dtypes.split()
        and array.ndim == len(shape)
        and all(n in (None, got) for n, got in zip(shape, array.shape, strict=True)),
        f"{name} is an array of {array.dtype} and shape {array.shape}",
    )
    return array
