"""The tables of the page kernel: small trees, a byte for each split."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from forest._arrays import Array, expand_runs, round_up
from forest.engine.bit_tables import find_tops
from forest.engine.layout import CONTROL_SPECIAL, Layout

# As in _kernels/tables.h
PAGE_PLACES = 64
PAGES_AT_ONCE = 8
MAX_PAGE_LADDERS = 128
PAGE_MISSING_LEFT = 0x80
# A rank is a byte, with room above it for a missing value and for adding 1.
_MAX_LADDER_CUTS = 253


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pages:
    """The fields of the structure of this name in ``_kernels/pages.pxi``."""

    pages: Array
    roots: Array
    values: Array
    n_doublings: int
    ladder_columns: Array
    cut_bounds: Array
    cuts: Array

    @property
    def cuts_are_ranks(self) -> bool:
        lowest, highest = self.cuts[[self.cut_bounds[:-1], self.cut_bounds[1:] - 1]]
        return bool((highest - lowest + 1 == np.diff(self.cut_bounds)).all())


def find_pages(layout: Layout) -> Pages | None:
    """Write the trees on pages, if all are small, plain and have one value a leaf."""
    n_leaves = np.diff(layout.tree_bounds) // 2 + 1
    if (
        not 1 < n_leaves.max() <= PAGE_PLACES
        or len(layout.features) > MAX_PAGE_LADDERS
        or layout.values.shape[1] > 1
        or layout.linear is not None
        or (layout.nodes[:, 1] & CONTROL_SPECIAL).any()
    ):
        return None
    tops = find_tops(layout)
    # A column with more cuts than a byte can rank gets several ladders.
    n_parts = -(-np.diff(tops.cut_bounds) // _MAX_LADDER_CUTS)
    if n_parts.sum() > MAX_PAGE_LADDERS:
        return None
    part = expand_runs(np.zeros_like(n_parts), n_parts)[0]
    first_cuts = np.repeat(tops.cut_bounds[:-1], n_parts) + part * _MAX_LADDER_CUTS
    cut, missing_left = np.divmod(tops.splits["test"], 2)
    ladder = np.searchsorted(first_cuts, cut, "right") - 1

    starts, n_places = _place_trees(n_leaves)
    first, place, end = (
        np.repeat(starts, n_leaves - 1) + tops.splits[name]
        for name in ("first", "middle", "end")
    )
    # A child is the widest split that ends, or begins, at its parent's place.
    own = np.arange(n_places + 1)
    left, right = own.copy(), own.copy()
    np.minimum.at(left, end, place)
    np.maximum.at(right, first, place)
    fields = np.zeros((4, n_places + 1), np.uint8)
    fields[0, place] = ladder + PAGE_MISSING_LEFT * missing_left
    fields[1, place] = cut - first_cuts[ladder] + missing_left
    fields[2] = left % PAGE_PLACES
    fields[3] = right % PAGE_PLACES + PAGE_PLACES * (right == own)
    fields[2, starts] = fields[3, starts]  # A lone leaf is reached either way.

    values = np.zeros(n_places)
    values[expand_runs(starts, n_leaves)[0]] = layout.values_at(tops.exit_nodes)[:, 0]
    return Pages(
        pages=_by_page(fields[:, :-1]),
        roots=right[starts],
        values=values,
        n_doublings=(layout.survey.max_steps - 1).bit_length(),
        ladder_columns=np.repeat(tops.ladder_columns, n_parts),
        cut_bounds=np.append(first_cuts, len(tops.cuts)),
        cuts=tops.cuts,
    )


def _place_trees(n_leaves: Array) -> tuple[Array, int]:
    """Fill pages with whole trees. Return where each starts, and the places in all."""

    def end_after(end: int, size: int) -> int:
        room = -end % PAGE_PLACES
        return end + size + (room if size > room else 0)

    ends = np.fromiter(accumulate(n_leaves.tolist(), end_after), int)
    return ends - n_leaves, round_up(int(ends[-1]), PAGES_AT_ONCE * PAGE_PLACES)


def _by_page(fields: Array) -> Array:
    """Return a copy of shape (pages, fields, places) that starts on a cache line."""
    room = np.empty(fields.size + PAGE_PLACES, np.uint8)
    start = -room.ctypes.data % PAGE_PLACES
    pages = room[start : start + fields.size].reshape(-1, len(fields), PAGE_PLACES)
    pages[:] = fields.reshape(len(fields), -1, PAGE_PLACES).swapaxes(0, 1)
    return pages
