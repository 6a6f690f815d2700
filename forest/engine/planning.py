"""Choose the kernel, and how many rows it takes at a time.

Nothing here can change an answer. The costs are rough counts of processor cycles,
which only have to rank two plans that differ much.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from forest.engine.bit_tables import ROW_SET_BYTES, TILE_ROWS, Tops
from forest.engine.layout import Layout
from forest.engine.page_tables import Pages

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
    stretch_rows : int
    span_rows : int
        For sparse rows. A dense stretch is one span.
    first_steps, later_steps : int
        The steps of the walk before its first look for finished cursors, and between
        the later ones.
    avx2 : bool
    looks_ahead : bool
        Whether the walk prefetches, which pays once the nodes outgrow a core's cache.
    avx512 : bool
    pages : Pages or None
        The tables of the page kernel, which then gives margins in place of the walk.
    row_cost, tile_cost : float
        The estimated cycles for each row, and for each tile however full.
    """

    tops: Tops | None
    stretch_rows: int
    span_rows: int
    first_steps: int
    later_steps: int
    avx2: bool
    looks_ahead: bool
    avx512: bool = False
    pages: Pages | None = None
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
        avx2=avx2,
        looks_ahead=layout.nodes.nbytes > _CACHED_NODE_BYTES,
        row_cost=_STEP_COST * survey.mean_steps
        + _LEAF_COST * layout.n_trees
        + _common_cost(layout, sparse),
    )


def plan_pages(layout: Layout, pages: Pages, *, sparse: bool) -> Plan:
    """Plan to use the page kernel, which needs AVX-512."""
    return replace(
        plan_walk(layout, sparse=sparse, avx2=True),
        avx512=True,
        pages=pages,
        row_cost=3 * layout.n_trees
        + 8 * len(pages.pages)
        + 30 * len(pages.ladder_columns)
        + _common_cost(layout, sparse),
    )


def plan_bits(
    layout: Layout, tops: Tops, *, sparse: bool, avx2: bool, avx512: bool
) -> Plan | None:
    """Plan to start with the bit kernel, unless it would need too much scratch."""
    is_whole = tops.exit_values is not None
    span_rows = _span_rows(layout)
    stretch_rows = TILE_ROWS if is_whole else max(span_rows, TILE_ROWS)
    stretch_rows = min(stretch_rows, _SCRATCH_PART_BYTES // layout.n_trees)
    if stretch_rows > TILE_ROWS:
        stretch_rows -= stretch_rows % TILE_ROWS
    key_bytes = 0 if sparse else stretch_rows * _key_row_bytes(layout)
    set_bytes = ROW_SET_BYTES * tops.n_row_sets + 4 * tops.n_tests
    if key_bytes + set_bytes > 2 * _SCRATCH_PART_BYTES or stretch_rows < TILE_ROWS:
        return None

    steps = max(layout.survey.mean_steps - tops.steps_saved, 0)
    depth = steps / layout.n_trees
    row_cost = _STEP_COST * steps + (2 if is_whole else _LEAF_COST) * layout.n_trees
    row_cost += _common_cost(layout, sparse)
    if not sparse:
        n_cuts = np.diff(tops.cut_bounds)
        compared = 1.5 + n_cuts / 8 if avx2 else np.inf
        row_cost += float(np.minimum(compared, 6 + 1.5 * np.log2(n_cuts)).sum())
    return Plan(
        tops=tops,
        stretch_rows=stretch_rows,
        span_rows=span_rows,
        # Many exits are leaves already, however deep the others lead.
        first_steps=min(max(1, round(depth / 2)), 4),
        later_steps=_later_steps(depth),
        avx2=avx2,
        looks_ahead=layout.nodes.nbytes > _CACHED_NODE_BYTES,
        avx512=avx512,
        row_cost=row_cost,
        tile_cost=8 * int(np.diff(tops.split_bounds)[tops.n_levels == 0].sum())
        + (100 if avx512 else 200) * layout.n_trees
        + 8 * len(tops.cuts)
        + 150 * len(tops.ladder_columns)
        + 4 * len(tops.terms),
    )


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


def _later_steps(depth: float) -> int:
    return max(2, round(math.sqrt(depth) / 2))
