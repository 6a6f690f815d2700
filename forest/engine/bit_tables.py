"""The tables of the bit kernel: the most visited splits of each tree."""

from dataclasses import dataclass

import numpy as np

from forest._arrays import Array, Floats, Ints, expand_runs
from forest._runtime.loading import cached_property
from forest.engine import native
from forest.engine.layout import (
    CONTROL_COLUMN_SHIFT,
    CONTROL_LEAF,
    CONTROL_MISSING_LEFT,
    CONTROL_SPECIAL,
    Layout,
)
from forest.engine.search_trees import SearchTrees, search_trees

# As in _kernels/tables.h
TILE_ROWS = 512
ROW_SET_BYTES = TILE_ROWS // 8
MAX_TOP_SPLITS = 255
# The largest table of _kernels/avx512.h
MAX_SLOTS = 128
# As in _kernels/bits.h
_SCALED_SPLIT = np.dtype(
    [("test", "u4"), ("first", "u2"), ("middle", "u2"), ("end", "u2")], align=True
)
_CACHED_SET_BYTES = 1 << 19


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tops:
    """The fields of the structure of this name in ``_kernels/bits.pxi``.

    `steps_saved` is the number of these splits that a typical row passes.
    """

    splits: Array
    split_bounds: Ints
    n_levels: Array
    exit_nodes: Ints
    exit_values: Floats | None
    adding_order: Array
    steps_left: Array
    ladder_columns: Array
    ladder_of_column: Array
    cut_bounds: Array
    cuts: Array
    set_bounds: Array
    term_bounds: Array
    terms: Array
    steps_saved: float

    @cached_property
    def exit_halves(self) -> Ints | None:
        values = self.exit_values
        return None if values is None else _halve(values, self.split_bounds)

    @cached_property
    def scaled_splits(self) -> Array:
        scaled = self.splits.astype(_SCALED_SPLIT)
        for name in ("first", "middle", "end"):
            scaled[name] *= ROW_SET_BYTES
        return scaled

    @cached_property
    def cut_trees(self) -> SearchTrees:
        return search_trees(self.cuts, self.cut_bounds)

    @property
    def stay_cached(self) -> bool:
        """Whether a typical tile's sets of rows fit in a core's own cache."""
        n_sets = np.minimum(np.diff(self.cut_bounds), TILE_ROWS // 2).sum()
        return bool(ROW_SET_BYTES * n_sets <= _CACHED_SET_BYTES)

    @property
    def n_tests(self) -> int:
        return 2 * len(self.cuts) + len(self.term_bounds) - 1

    @property
    def n_row_sets(self) -> int:
        """The most that a tile can need: see `build_ladder` and `find_exits`."""
        n_held = np.minimum(np.diff(self.cut_bounds) + 2, TILE_ROWS + 1)
        return int((2 * (n_held + 1)).sum()) + MAX_TOP_SPLITS


def find_tops(layout: Layout, max_splits: int = MAX_TOP_SPLITS) -> Tops:
    """Choose each tree's top, and sort the cuts that they make into ladders."""
    splits, split_bounds, exit_nodes, steps_saved = native.packing.choose_tops(
        layout.nodes, layout.tree_bounds, layout.cover, layout.jump_shift, max_splits
    )
    threshold, control = layout.nodes[splits["test"]].T
    column = (control & ((1 << layout.jump_shift) - 1)) >> CONTROL_COLUMN_SHIFT
    missing_left = control & CONTROL_MISSING_LEFT
    plain = np.flatnonzero(control & CONTROL_SPECIAL == 0)
    sets = np.flatnonzero(control & CONTROL_SPECIAL)

    set_sizes = layout.set_cuts[threshold[sets]]
    where, term_bounds = expand_runs(threshold[sets] + 1, set_sizes)
    ladder_columns, cut_bounds, cuts, cut_numbers = sort_into_ladders(
        np.append(column[plain], np.repeat(column[sets], set_sizes)),
        np.append(threshold[plain] - missing_left[plain], layout.set_cuts[where]),
    )
    splits["test"][plain] = 2 * cut_numbers[: len(plain)] + missing_left[plain]
    splits["test"][sets] = 2 * len(cuts) + np.arange(len(sets))
    # Only a set's first term may let missing values in, or the XOR would cancel them.
    terms = 2 * cut_numbers[len(plain) :] + 1
    terms[term_bounds[:-1]] += missing_left[sets] - 1

    ladder_of_column = np.full(len(layout.features) + 1, -1)
    ladder_of_column[ladder_columns] = np.arange(len(ladder_columns))
    walks_on = np.logical_or.reduceat(
        layout.nodes[exit_nodes, 1] != CONTROL_LEAF,
        split_bounds[:-1] + np.arange(layout.n_trees),
    )
    # Trees may be added out of turn only if their margins are the same or apart.
    width = layout.values.shape[1]
    adds_at_exits = layout.linear is None and not (
        walks_on.any() or width > 2 or (layout.first_margin % width).any()
    )
    splits, n_levels = _order_splits(splits, split_bounds)
    return Tops(
        splits=splits,
        n_levels=n_levels,
        split_bounds=split_bounds,
        exit_nodes=exit_nodes,
        exit_values=layout.values_at(exit_nodes) if adds_at_exits else None,
        adding_order=np.argsort(layout.first_margin, kind="stable"),
        steps_left=np.where(walks_on, layout.survey.max_steps_by_tree, 0),
        ladder_columns=ladder_columns,
        ladder_of_column=ladder_of_column,
        cut_bounds=cut_bounds,
        cuts=cuts,
        set_bounds=np.searchsorted(sets, split_bounds),
        term_bounds=term_bounds,
        terms=terms,
        steps_saved=steps_saved,
    )


def _halve(values: Floats, split_bounds: Ints) -> Ints | None:
    """Give small trees' values as words, of shape (trees, width, 2, slots)."""
    n_exits = np.diff(split_bounds) + 1
    n_slots = max(32, 1 << int(n_exits.max() - 1).bit_length())
    if n_slots > MAX_SLOTS:
        return None
    padded = np.zeros((len(n_exits), n_slots, values.shape[1], 2), np.int32)
    is_used = np.arange(n_slots) < n_exits[:, None]
    padded[is_used] = values.view(np.int32).reshape(len(values), -1, 2)
    return np.ascontiguousarray(padded.transpose(0, 2, 3, 1))


def _order_splits(splits: Array, bounds: Ints) -> tuple[Array, Array]:
    """Order each top's splits, and count its levels if it is symmetric.

    A symmetric top starts with its leftmost splits. The others keep their order.
    """
    n_trees = len(bounds) - 1
    tree = np.repeat(np.arange(n_trees), np.diff(bounds))
    given = splits
    splits = splits[np.argsort(2 * tree + (splits["first"] > 0), kind="stable")]
    n_exits = splits["end"].astype(int) - splits["first"]
    n_levels = np.log2(np.diff(bounds) + 1).astype(int)
    leftmost = bounds[tree] + n_levels[tree] - np.log2(n_exits).astype(int)
    is_lopsided = 2 * (splits["middle"] - splits["first"]).astype(int) != n_exits
    differs = splits["test"] != splits["test"][leftmost]
    n_levels[tree[is_lopsided | differs]] = 0
    return np.where(n_levels[tree] > 0, splits, given), n_levels


def sort_into_ladders(columns: Array, keys: Array) -> tuple[Array, ...]:
    """Return the ladders' columns, bounds and cuts, and the cut of each key."""
    to_unsigned = 1 << 31
    pairs, numbers = np.unique(
        columns.astype(np.int64) << 32 | keys.astype(np.int64) + to_unsigned,
        return_inverse=True,
    )
    ladder_columns, starts = np.unique(pairs >> 32, return_index=True)
    cuts = (pairs & 0xFFFFFFFF) - to_unsigned
    return ladder_columns, np.append(starts, len(pairs)), cuts, numbers
