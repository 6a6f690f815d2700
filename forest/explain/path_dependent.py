"""SHAP values and interactions in which an unknown feature follows the covers."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from forest._arrays import Array, Floats, Ints, round_up
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import Lazy, load_extension
from forest.engine.layout import Layout
from forest.errors import UnsupportedModelError
from forest.explain.trees import LANES, MAX_PATH_FEATURES, Trees, as_lanes

if TYPE_CHECKING:
    from forest.explain._edge_lists import EdgeLists
    from forest.explain._quadrature import Quadrature

# A tree's depth times the distinct features on its paths, which sizes the scratch
MAX_PATH_AREA = 8_000_000

MAX_TILE_ROWS = 64
_TILE_BYTES = 32 << 20
# Up to this many rows are quicker one by one than as a tile.
_FEW_ROWS = 3
# Lists of edges take 48 bytes for each node, and are quick only from the cache.
_MAX_LISTED_NODES, _MAX_LISTED_TREE_NODES = 1 << 18, 1024


class PathDependent:
    """A `Method` that needs no background. Any number of threads may share it."""

    def __init__(self, trees: Trees) -> None:
        self._trees, layout = trees, trees.layout
        _require_covers(layout)
        survey = load_extension("forest.explain._survey")
        n_distinct, means, steps = survey.survey_paths(layout, trees.nonzero)
        self.max_path_features = int(n_distinct.max())
        _refuse_long_paths(self.max_path_features, layout.survey.max_steps)
        rules, rule_of_tree = _choose_rules(n_distinct)
        columns = trees.target_of_column, trees.player_of_column
        tables = layout, trees.nonzero, rules, rule_of_tree, *columns
        quadrature = load_extension("forest.explain._quadrature")
        self._kernel: Quadrature = quadrature.Quadrature(*tables)
        self._lists: Lazy[EdgeLists] | None = None
        if _is_worth_listing(layout):
            edge_lists = load_extension("forest.explain._edge_lists")
            self._lists = Lazy(partial(edge_lists.EdgeLists, *tables))
        self.bias = trees.score_of_leaves(trees.sum_by_margin(means))

        n_points = rule_of_tree[:, 1:]
        visits = np.minimum(steps, np.diff(layout.tree_bounds)[:, np.newaxis]) + 1
        self.costs = trees.sum_by_margin(visits * (n_points + 2))
        self._lane_bytes = 16 * (layout.survey.max_steps + 2) * int(n_points.max() + 1)

    def values(self, keys: Ints, margins: slice) -> Floats:
        trees = self._trees
        divisor, first = trees.divisor[margins], trees.margins[margins.start]
        values = np.zeros((len(keys), len(divisor), trees.n_targets))
        if not values.size:
            return values
        tile_rows = self._tile_rows(8 * len(divisor) * trees.n_targets)
        for start in range(0, len(keys), tile_rows):
            tile, into = keys[start : start + tile_rows], values[start:][:tile_rows]
            if len(tile) <= _FEW_ROWS and self._kernel.takes_single_rows:
                kernel = self._kernel if self._lists is None else self._lists.get()
                kernel.add_row_credits(tile, first, into, has_avx2())
                continue
            lanes = as_lanes(tile)
            credits = np.zeros((*values.shape[1:], lanes.shape[1]))
            self._kernel.add_credits(lanes, first, credits, None, has_avx2())
            into[:] = credits.transpose(2, 0, 1)[: len(tile)]
        values /= divisor[:, np.newaxis]
        return trees.by_column(values)

    def interactions(self, keys: Ints, margin: int) -> Floats:
        """Return an array of shape (rows, tested, tested) for one explained margin."""
        trees, n_targets = self._trees, self._trees.n_targets
        result = np.empty((len(keys), n_targets, n_targets))
        if not result.size:
            return result
        tile_rows, diagonal = self._tile_rows(16 * n_targets**2), np.arange(n_targets)
        for start in range(0, len(keys), tile_rows):
            tile = keys[start : start + tile_rows]
            lanes = as_lanes(tile)
            credits = np.zeros((1, n_targets, lanes.shape[1]))
            pairs = np.zeros((1, n_targets, *credits.shape[1:]))
            self._kernel.add_credits(
                lanes, trees.margins[margin], credits, pairs, has_avx2()
            )
            # Each of a pair gets half, and the diagonal what remains of the SHAP value.
            halves = (pairs[0] + pairs[0].swapaxes(0, 1)) / 2
            halves[diagonal, diagonal] = credits[0] - halves.sum(axis=0)
            result[start : start + len(tile)] = halves.transpose(2, 0, 1)[: len(tile)]
        result /= trees.divisor[margin]
        return trees.by_column(trees.by_column(result).swapaxes(1, 2))

    def _tile_rows(self, result_bytes: int) -> int:
        most = _TILE_BYTES // (self._lane_bytes + result_bytes)
        return min(round_up(most or 1, LANES), MAX_TILE_ROWS)


def _is_worth_listing(layout: Layout) -> bool:
    """With many classes in a leaf, a walk gains more by skipping those that are 0."""
    return bool(
        layout.values.shape[1] <= 2
        and len(layout.nodes) <= _MAX_LISTED_NODES
        and np.diff(layout.tree_bounds).max() <= _MAX_LISTED_TREE_NODES
    )


def _choose_rules(n_distinct: Ints) -> tuple[Floats, Ints]:
    """Give each tree a Gauss-Legendre rule on (0, 1) that is exact for its paths."""
    needed = np.maximum((n_distinct + 1) // 2, 1)
    # Large rules are slow to work out, so trees of similar depth share one.
    step = 2 ** np.maximum(np.log2(needed).astype(int) - 3, 0)
    sizes, rule = np.unique(-(-needed // step) * step, return_inverse=True)
    roots, weights = np.hstack([np.polynomial.legendre.leggauss(n) for n in sizes])
    points = (roots + 1) / 2
    places = np.column_stack([np.cumsum(sizes) - sizes, sizes]).astype(np.int32)
    rules = np.array([points, weights / 2, 1 / (1 - points)])
    return np.pad(rules, [(0, 0), (0, LANES - 1)], "edge"), places[rule]


def _require_covers(layout: Layout) -> None:
    if layout.cover is None or _has_weightless_tree(layout.cover, layout.tree_bounds):
        reason = "has no node covers (the weights of the training rows at each node)"
    elif not 0 <= layout.cover.min() <= layout.cover.max() < np.inf:
        reason = "has node covers that are negative or not finite"
    else:
        return
    raise UnsupportedModelError(
        f"This model from {layout.source} has no path-dependent SHAP values: it "
        f"{reason}. SHAP values and reasons against a background need no covers, so "
        "pass some typical rows as the background."
    )


def _has_weightless_tree(cover: Array, bounds: Ints) -> bool:
    """Trees that were built by hand or converted often have zeros for covers."""
    is_weightless = np.maximum.reduceat(cover, bounds[:-1]) == 0
    return bool(is_weightless[np.diff(bounds) > 1].any())


def _refuse_long_paths(n_distinct: int, depth: int) -> None:
    if n_distinct > MAX_PATH_FEATURES or n_distinct * depth > MAX_PATH_AREA:
        raise UnsupportedModelError(
            f"For SHAP values a path may test {MAX_PATH_FEATURES:,} distinct features, "
            f"and their number times the depth may be {MAX_PATH_AREA:,}. This model "
            f"has {n_distinct:,} and a depth of {depth:,}."
        )
