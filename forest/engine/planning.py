"""Choose the kernel, and how many rows it takes at a time.

Nothing here can change an answer. The costs are rough counts of processor cycles,
which only have to rank two plans that differ much.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from forest._arrays import Array
from forest.engine.bit_tables import ROW_SET_BYTES, TILE_ROWS, Tops
from forest.engine.layout import Layout
from forest.engine.page_tables import Pages, count_pages

MB = 1 << 20
# Nodes that stay in or near a core's own cache
_CACHED_NODE_BYTES = 2 * MB
# Keys that stay in a core's own cache while every tree reads them
_CACHED_KEY_BYTES = MB // 4
# Keys that stay in the shared cache, beside one large tree
_NEAR_KEY_BYTES = 5 * MB
# Each of the three large parts of a thread's scratch: keys, exits and row sets
_SCRATCH_PART_BYTES = 12 * MB
_MAX_STRETCH_ROWS = 32_768
_MIN_SORTED_ROWS = 2048

_STEP_COST = 4.0
_LEAF_COST = 8.0
_KEY_COST = 1.5


@dataclass(frozen=True)
class Plan:
    """How to score a block; ``_kernels/schedule.pxi`` explains the terms.

    Attributes
    ----------
    tops : Tops or None
        The tables of the bit kernel, or None to walk from the roots.
    stretch_rows, span_rows : int
    first_steps, later_steps : int
        The steps of the walk before its first look for finished cursors, and between
        the later ones.
    typical_steps : int
        Those of one cursor, over which the walk spreads its prefetching.
    avx2 : bool
    looks_ahead : bool
        Whether the walk prefetches, which pays once the nodes outgrow a core's cache.
    avx512 : bool
    pages : Pages or None
        The tables of the page kernel, which then gives margins in place of the walk.
    min_sorted_rows : int
        A stretch of this many rows is sorted before it meets the tops. 0 means never.
    row_cost, tile_cost : float
        The estimated cycles for each row, and for each tile however full.
    """

    tops: Tops | None
    stretch_rows: int
    span_rows: int
    first_steps: int
    later_steps: int
    typical_steps: int
    avx2: bool
    looks_ahead: bool
    avx512: bool = False
    pages: Pages | None = None
    min_sorted_rows: int = 0
    row_cost: float = 0.0
    tile_cost: float = 0.0

    def cost(self, n_rows: int) -> float:
        return n_rows * self.row_cost + -(-n_rows // TILE_ROWS) * self.tile_cost


def plan_walk(layout: Layout, *, sparse: bool, avx2: bool) -> Plan:
    """Plan to walk every row from the roots."""
    survey = layout.survey
    depth = survey.mean_steps / layout.n_trees
    is_even = survey.max_steps <= depth + 2
    span_rows = _span_rows(layout)
    return Plan(
        tops=None,
        stretch_rows=max(span_rows, TILE_ROWS) if sparse else span_rows,
        span_rows=span_rows,
        first_steps=max(1, survey.max_steps if is_even else round(depth / 2)),
        later_steps=_later_steps(depth),
        typical_steps=round(depth) + 1,
        avx2=avx2,
        looks_ahead=layout.nodes.nbytes > _CACHED_NODE_BYTES,
        row_cost=_walk_cost(layout) + _common_cost(layout, sparse),
    )


def plan_pages(layout: Layout, pages: Pages, *, sparse: bool) -> Plan:
    """Plan to use the page kernel, which needs AVX2."""
    return replace(
        plan_walk(layout, sparse=sparse, avx2=True),
        pages=pages,
        row_cost=_pages_cost(layout, len(pages.pages), len(pages.ladder_columns))
        + _common_cost(layout, sparse),
    )


def may_gain_from_pages(layout: Layout) -> bool:
    """Tell, without writing them, whether pages could be faster than the walk."""
    n_pages = count_pages(layout)
    if n_pages is None:
        return False
    return _pages_cost(layout, n_pages.sum(), len(layout.features)) < _walk_cost(layout)


def _pages_cost(layout: Layout, n_pages: int, n_ladders: int) -> float:
    """Count the cycles for a row."""
    page_cost = 4 + 2 * -(-n_ladders // 16)
    # Additions to a single margin overlap the pages.
    tree_cost = 2 if layout.task.n_margins == 1 else 5
    return page_cost * n_pages + tree_cost * layout.n_trees + 25 * n_ladders


def plan_bits(
    layout: Layout, tops: Tops, *, sparse: bool, avx2: bool, avx512: bool
) -> Plan | None:
    """Plan to start with the bit kernel, unless it would need too much scratch."""
    is_whole = tops.exit_values is not None
    span_rows = _span_rows(layout)
    if not sparse and span_rows > TILE_ROWS // 2:
        span_rows = max(span_rows, TILE_ROWS)  # The keys then serve the tops as well.
    stretch_rows = TILE_ROWS if is_whole else max(span_rows, TILE_ROWS)
    stretch_rows = min(stretch_rows, _SCRATCH_PART_BYTES // layout.n_trees)
    if stretch_rows > TILE_ROWS:
        stretch_rows -= stretch_rows % TILE_ROWS
    set_bytes = ROW_SET_BYTES * tops.n_row_sets + 4 * tops.n_tests
    if set_bytes > 2 * _SCRATCH_PART_BYTES or stretch_rows < TILE_ROWS:
        return None

    n_cuts = np.diff(tops.cut_bounds)
    steps = max(layout.survey.mean_steps - tops.steps_saved, 0)
    depth = steps / layout.n_trees
    row_cost = _STEP_COST * steps + (2 if is_whole else _LEAF_COST) * layout.n_trees
    row_cost += _common_cost(layout, sparse)
    if not sparse:
        row_cost += float(_ladder_costs(n_cuts, avx2).sum())
    set_cost = 8 if tops.stay_cached else 20
    return Plan(
        tops=tops,
        stretch_rows=stretch_rows,
        span_rows=span_rows,
        # Many exits are leaves already, however deep the others lead.
        first_steps=min(max(1, round(depth / 2)), 4),
        later_steps=_later_steps(depth),
        typical_steps=round(depth) + 1,
        avx2=avx2,
        looks_ahead=layout.nodes.nbytes > _CACHED_NODE_BYTES,
        avx512=avx512,
        min_sorted_rows=_MIN_SORTED_ROWS if _gains_from_sorting(layout) else 0,
        row_cost=row_cost,
        tile_cost=set_cost * int(np.diff(tops.split_bounds)[tops.n_levels == 0].sum())
        + (100 if avx512 else 200) * layout.n_trees
        + set_cost * len(tops.cuts)
        + 150 * len(tops.ladder_columns)
        + 4 * len(tops.terms),
    )


def _walk_cost(layout: Layout) -> float:
    """Count the cycles for a row from the roots. Each set on its way is a search."""
    weight_of_sets = min(1, len(layout.set_cuts) / len(layout.nodes))
    step_cost = _STEP_COST * (1 + 2 * weight_of_sets)
    return step_cost * layout.survey.mean_steps + _LEAF_COST * layout.n_trees


def _ladder_costs(n_cuts: Array, avx2: bool) -> Array:
    """Count what finding its rung on each ladder costs a dense row."""
    if not avx2:
        return 6 + 1.5 * np.log2(n_cuts)
    return np.minimum(0.7 + n_cuts / 10, 2 + 0.5 * np.log2(n_cuts))


def _common_cost(layout: Layout, sparse: bool) -> float:
    """Count what a row costs in any kernel: its keys, wide leaves and margins."""
    n_read = 0 if sparse else layout.schema.n_features
    n_added = layout.n_trees * (layout.values.shape[1] - 1)
    return _KEY_COST * n_read + n_added / 4 + 6 * layout.task.n_margins


def _key_row_bytes(layout: Layout) -> int:
    return 4 * (len(layout.features) + 1)


def _span_rows(layout: Layout) -> int:
    """Balance fetching each tree once a span against keeping the span's keys near.

    Small trees cost little to fetch again, so the keys stay in the cache. A large
    one is worth fetching only for about as many rows as it has nodes.
    """
    row_bytes = _key_row_bytes(layout) + 8 * layout.values.shape[1]
    cached = min(max(_CACHED_KEY_BYTES // row_bytes, 1), 2048)
    amortised = min(len(layout.nodes) // layout.n_trees, _MAX_STRETCH_ROWS)
    if layout.nodes.nbytes <= _CACHED_NODE_BYTES or row_bytes > 1024:
        return cached
    return max(cached, min(amortised, _NEAR_KEY_BYTES // row_bytes))


def _gains_from_sorting(layout: Layout) -> bool:
    """It takes as long as two trees, and helps those that outgrow the first cache."""
    return layout.n_trees >= 32 and layout.nodes.nbytes > layout.n_trees * MB // 16


def _later_steps(depth: float) -> int:
    return max(2, round(math.sqrt(depth) / 2))
