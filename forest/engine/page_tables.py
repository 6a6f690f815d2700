"""The tables of the page kernel: small trees side by side, three bytes for a split."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forest._arrays import Array, Floats, aligned_copy, bounds_of, expand_runs
from forest.engine.bit_tables import sort_into_ladders
from forest.engine.layout import (
    CONTROL_COLUMN_SHIFT,
    CONTROL_LEAF,
    CONTROL_MISSING_LEFT,
    CONTROL_RELAY,
    CONTROL_SPECIAL,
    Layout,
)
from forest.engine.search_trees import SearchTrees, search_trees

# As in _kernels/tables.h
PAGE_TREES = 64
MAX_PAGES = 127
MAX_PAGE_LADDERS = 128
MAX_SET_LADDERS = 32
KEY_MISSING = 2**31 - 1

# A rank is a byte, which counts the cuts below a key from -128 up.
_MAX_LADDER_CUTS = 255
_NEVER_RIGHT = 127
_NOWHERE = 255
_MAX_SET_BYTES = 8 << 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pages:
    """The fields of the structure of this name in ``_kernels/pages.pxi``."""

    pages: Array
    book_bounds: Array
    node_values: Floats
    n_plain_ladders: int
    ladder_columns: Array
    missing_left: Array
    cuts: SearchTrees
    set_bits: Array
    first_set_rows: Array
    set_run_bounds: Array


class _Splits(NamedTuple):
    """Some splits: where each is written, and what it tests."""

    book: Array
    page: Array  # within the book
    lane: Array
    column: Array
    missing_left: Array
    threshold: Array

    def where(self, is_chosen: Array) -> "_Splits":
        return _Splits(*(field[is_chosen] for field in self))


class _Ladders(NamedTuple):
    columns: Array
    missing_left: Array
    n_cuts: Array
    cuts: Array


def count_pages(layout: Layout) -> Array | None:
    """Count the pages of each book, or return None if the trees do not fit on pages."""
    n_splits = np.diff(layout.tree_bounds) // 2
    if (
        not 0 < n_splits.max() <= MAX_PAGES
        or len(layout.features) > MAX_PAGE_LADDERS + MAX_SET_LADDERS
        or layout.values.shape[1] > 2
        or layout.linear is not None
        or (layout.nodes[:, 1] == CONTROL_RELAY).any()
    ):
        return None
    return np.maximum.reduceat(n_splits, np.arange(0, layout.n_trees, PAGE_TREES))


def find_pages(layout: Layout) -> Pages | None:
    """Write the trees on pages, if they are small and test few enough columns."""
    n_pages = count_pages(layout)
    if n_pages is None:
        return None
    splits, places, is_set = _list_splits(layout)
    plain, sets = splits.where(~is_set), splits.where(is_set)
    ladders, ladder, rank = _plain_ladders(plain)
    set_run_bounds = bounds_of(-(-n_pages // 8) * PAGE_TREES)
    set_tables = _tabulate_sets(sets, layout.set_cuts, set_run_bounds)
    if set_tables is None or len(ladders.columns) > MAX_PAGE_LADDERS:
        return None
    set_ladders, set_bits = set_tables
    joined = _Ladders(*map(np.append, ladders, set_ladders))

    book_bounds = bounds_of(n_pages)
    pages = np.zeros((book_bounds[-1], 3, PAGE_TREES), np.uint8)
    pages[:, 1], pages[:, 2] = _NEVER_RIGHT, _NOWHERE
    page = book_bounds[splits.book] + splits.page
    pages[page[~is_set], 0, plain.lane] = ladder
    pages[page[~is_set], 1, plain.lane] = rank ^ 0x80
    pages[page, 2, splits.lane] = places
    is_leaf = layout.nodes[:, 1] == CONTROL_LEAF
    return Pages(
        pages=aligned_copy(pages),
        book_bounds=book_bounds,
        node_values=layout.values[layout.nodes[:, 0] * is_leaf],
        n_plain_ladders=len(ladders.columns),
        ladder_columns=joined.columns,
        missing_left=joined.missing_left,
        cuts=search_trees(joined.cuts, bounds_of(joined.n_cuts)),
        set_bits=aligned_copy(set_bits),
        first_set_rows=bounds_of(set_ladders.n_cuts + 1),
        set_run_bounds=set_run_bounds,
    )


def _list_splits(layout: Layout) -> tuple[_Splits, Array, Array]:
    """Return every split, its place in its tree, and whether it tests a set."""
    nodes = np.flatnonzero(layout.nodes[:, 1] != CONTROL_LEAF)
    tree = np.repeat(np.arange(layout.n_trees), np.diff(layout.tree_bounds) // 2)
    places = nodes - layout.tree_bounds[tree]
    control = layout.nodes[nodes, 1].view(np.uint32).astype(np.int64)
    jump, test = np.divmod(control, 1 << layout.jump_shift)
    splits = _Splits(
        book=tree // PAGE_TREES,
        # Without relays, siblings fill a tree in pairs, from place 1 on.
        page=(places + jump) // 2,
        lane=tree % PAGE_TREES,
        column=test >> CONTROL_COLUMN_SHIFT,
        missing_left=test & CONTROL_MISSING_LEFT,
        threshold=layout.nodes[nodes, 0],
    )
    return splits, places, test & CONTROL_SPECIAL != 0


def _plain_ladders(splits: _Splits) -> tuple[_Ladders, Array, Array]:
    """Return the ladders, and each split's ladder and the rank of its cut there.

    Each way to send missing values has a ladder of its own, and so has each part of a
    column with more cuts than a byte can rank.
    """
    kinds, bounds, cuts, cut = sort_into_ladders(
        2 * splits.column + splits.missing_left, splits.threshold
    )
    n_parts = -(-np.diff(bounds) // _MAX_LADDER_CUTS)
    part = expand_runs(np.zeros_like(n_parts), n_parts)[0]
    first_cuts = np.repeat(bounds[:-1], n_parts) + part * _MAX_LADDER_CUTS
    columns, missing_left = np.divmod(np.repeat(kinds, n_parts), 2)
    n_cuts = np.diff(first_cuts, append=len(cuts))
    ladder = np.repeat(np.arange(len(n_cuts)), n_cuts)[cut]
    ladders = _Ladders(columns, missing_left, n_cuts, cuts)
    return ladders, ladder, cut - first_cuts[ladder]


def _tabulate_sets(
    sets: _Splits, set_cuts: Array, run_bounds: Array
) -> tuple[_Ladders, Array] | None:
    """Work out, for each rung of each column with sets, which of them go right."""
    sizes = set_cuts[sets.threshold]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    keys = set_cuts[expand_runs(sets.threshold + 1, sizes)[0]]
    # One more cut in every set gives missing values the highest rung to themselves.
    flips = np.append(np.ones(len(keys), int), (sizes + sets.missing_left + 1) % 2)
    keys = np.append(keys, np.full(len(sizes), KEY_MISSING - 1))
    owner = np.append(owner, np.arange(len(sizes)))
    columns, bounds, cuts, cut = sort_into_ladders(sets.column[owner], keys)
    shape = len(cuts) + len(columns), int(run_bounds[-1])
    if len(columns) > MAX_SET_LADDERS or shape[0] * shape[1] > _MAX_SET_BYTES:
        return None

    # A set changes sides on the rung above each of its cuts.
    rung = cut + np.searchsorted(columns, sets.column)[owner] + 1
    byte = run_bounds[sets.book] + sets.page // 8 * PAGE_TREES + sets.lane
    bit = (flips << sets.page[owner] % 8).astype(np.uint8)
    bits = np.zeros(shape, np.uint8)
    np.bitwise_xor.at(bits, (rung, byte[owner]), bit)
    n_cuts = np.diff(bounds)
    for rungs in np.split(bits.view(np.uint64), np.cumsum(n_cuts + 1)[:-1]):
        np.bitwise_xor.accumulate(rungs, out=rungs)
    return _Ladders(columns, np.zeros_like(columns), n_cuts, cuts), bits
