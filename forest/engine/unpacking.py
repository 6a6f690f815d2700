"""Turn a `Layout` back into an `Ensemble` that gives the same answers."""

import numpy as np

from forest._arrays import Array, Floats, expand_runs
from forest.core.ensemble import LEAF, NO_SET, Ensemble, ValueSets
from forest.engine.layout import (
    CONTROL_COLUMN_SHIFT,
    CONTROL_LEAF,
    CONTROL_MISSING_LEFT,
    CONTROL_RELAY,
    CONTROL_SPECIAL,
    Layout,
)
from forest.errors import require


def unpack(layout: Layout) -> Ensemble:
    """Undo `lay_out` for a model without linear leaves. Parents precede children."""
    keys, controls = layout.nodes[:, 0], layout.nodes[:, 1].view(np.uint32)
    is_real = controls != CONTROL_RELAY
    places = np.flatnonzero(is_real)
    # A relay is left out, and takes the number of the node that it leads to.
    numbers = np.cumsum(is_real) - 1
    tree_bounds = np.hstack([0, numbers[layout.tree_bounds[1:] - 1] + 1])
    for relay in np.flatnonzero(~is_real)[::-1]:
        numbers[relay] = numbers[relay + keys[relay]]

    keys, controls = keys[places], controls[places]
    is_leaf = controls == CONTROL_LEAF
    splits = np.flatnonzero(~is_leaf)
    roots = np.repeat(tree_bounds[:-1], np.diff(tree_bounds))[splits]
    children = places[splits] + (controls[splits] >> layout.jump_shift)
    left, right = np.full((2, len(places)), LEAF, np.int32)
    left[splits] = numbers[children] - roots
    right[splits] = numbers[children + 1] - roots

    columns = (controls & (1 << layout.jump_shift) - 1) >> CONTROL_COLUMN_SHIFT
    missing_left = controls & CONTROL_MISSING_LEFT != 0
    has_set = controls & CONTROL_SPECIAL != 0
    plain = np.flatnonzero(~is_leaf & ~has_set)
    threshold = np.zeros(len(places))
    threshold[plain] = _numbers(
        layout, keys[plain] - missing_left[plain], columns[plain]
    )
    sizes = layout.set_cuts[keys[has_set]]
    where, set_bounds = expand_runs(keys[has_set] + 1, sizes)
    cuts = _numbers(layout, layout.set_cuts[where], np.repeat(columns[has_set], sizes))

    return Ensemble(
        schema=layout.schema,
        task=layout.task,
        source=layout.source,
        tree_bounds=tree_bounds,
        left=left,
        right=right,
        feature=np.append(np.int32(0), layout.features)[columns],
        threshold=threshold,
        missing_left=missing_left,
        value_set=np.where(has_set, np.cumsum(has_set) - 1, NO_SET),
        sets=ValueSets(set_bounds, cuts),
        values=layout.values[keys[is_leaf]],
        first_margin=layout.first_margin,
        start=layout.start,
        divisor=layout.divisor,
        offset=layout.offset,
        cover=None if layout.cover is None else layout.cover[places],
        leaf_id=layout.leaf_id[places],
    )


def _numbers(layout: Layout, keys: Array, columns: Array) -> Floats:
    """Return the thresholds that keys stand for."""
    if layout.schema.precision == "float64":
        n_cuts = np.diff(layout.cut_bounds)[columns - 1]
        require(((keys >= 0) & (keys < n_cuts)).all(), "a key is the rank of no cut")
        return layout.cuts[layout.cut_bounds[columns - 1] + keys]
    return np.copysign(np.abs(keys).view(np.float32), keys)
