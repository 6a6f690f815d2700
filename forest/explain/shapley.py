"""SHAP values for any number of rows, by the user's own columns."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from forest._arrays import Array, Block, Floats, Ints
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import load_extension
from forest._runtime.threads import count_threads, run_tasks
from forest.columns import Rows
from forest.columns.program import general_program
from forest.engine import Engine, Output
from forest.engine.layout import Layout
from forest.errors import RefusedValueError, UnsupportedModelError
from forest.tasks import Classification, OutlierDetection, Task

if TYPE_CHECKING:
    from forest.explain._quadrature import Trees

MAX_PATH_FEATURES = 2000
# A tree's depth times the distinct features on its paths, which sizes the scratch
MAX_PATH_AREA = 8_000_000

_LANES = 4  # The kernel takes rows in multiples of this.
_MAX_TILE_ROWS = 64
_TILE_BYTES = 32 << 20
_BLOCK_BYTES = 8 << 20
# In rough cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 2e9
_MIN_THREAD_COST = 1e6


class Explainer:
    """A model that is ready to explain. Any number of threads may share it.

    Attributes
    ----------
    engine : Engine
    margins : int array of shape (n_outputs,)
        The margin that each output explains.
    columns : int array
        The user's columns that reach the trees. Any other has no effect.
    block_rows : int
        The most that one thread takes at a time.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, layout = engine, engine.layout
        _refuse_unexplainable(layout)
        self._trees: Trees = load_extension("forest.explain._quadrature").Trees(layout)
        n_distinct, means = self._trees.survey()
        _refuse_long_paths(int(n_distinct.max()), layout.survey.max_steps)
        self._rules, self._rule_of_tree = _choose_rules(n_distinct)

        self.margins = explained_margins(layout.task)
        self._output_of_margin = np.full(layout.task.n_margins, -1, np.int32)
        self._output_of_margin[self.margins] = np.arange(len(self.margins))
        self._divisor, self._bias = (
            each[self.margins] for each in _scale_and_bias(layout, means)
        )

        column_of_feature = np.arange(layout.schema.n_features)
        if layout.schema.preprocessing is not None:
            column_of_feature = general_program(layout.schema).column_of_feature
        self.columns = np.unique(column_of_feature)
        self._targets, targets = np.unique(
            column_of_feature[layout.features], return_inverse=True
        )
        self._target_of_column = np.append(0, targets).astype(np.int32)

        n_points = self._rule_of_tree[:, 1]
        self._row_cost = float(np.diff(layout.tree_bounds) @ (n_points + 2.0))
        lane_bytes = 16 * (layout.survey.max_steps + 2) * (int(n_points.max()) + 1)
        lane_bytes += 8 * len(self.margins) * len(self._targets) + 8 * len(targets)
        most = min(_TILE_BYTES / lane_bytes, _MAX_BLOCK_COST / self._row_cost)
        self._tile_rows = min(_round_up(int(most) or 1, _LANES), _MAX_TILE_ROWS)
        # Keys, and the values with the copies that rank them
        row_bytes = 4 * len(targets) + 32 * math.prod(self.shape(1))
        most = min(_BLOCK_BYTES / row_bytes, _MAX_BLOCK_COST / self._row_cost / 8)
        self.block_rows = max(int(most) // self._tile_rows, 1) * self._tile_rows

    def shape(self, n_rows: int) -> tuple[int, int, int]:
        """Return that of the values: rows, outputs, and columns with the bias."""
        return n_rows, len(self.margins), self.engine.layout.schema.n_columns + 1

    def values(self, rows: Rows, n_jobs: int | None) -> Floats:
        values = np.zeros(self.shape(rows.n_rows))
        self.each_block(rows, n_jobs, lambda at, block: self.fill(values[at], block))
        return values

    def each_block(
        self, rows: Rows, n_jobs: int | None, work: Callable[[slice, Block], None]
    ) -> None:
        """Share the rows among threads, in blocks of bounded size and time."""
        n_rows = rows.n_rows
        worthwhile = int(n_rows * self._row_cost / _MIN_THREAD_COST)
        n_threads = min(count_threads(n_jobs), worthwhile) if worthwhile > 1 else 1
        size = min(self.block_rows, _BLOCK_BYTES // (rows.row_bytes + 1) + 1)
        size = min(size, _round_up(-(-n_rows // n_threads) or 1, _LANES))
        bounds = rows.refine([*range(0, n_rows, size), n_rows])

        def run(index: int) -> None:
            start, stop = bounds[index : index + 2]
            try:
                work(slice(start, stop), rows.block(start, stop))
            except RefusedValueError as refused:
                raise rows.explain(refused, start) from None

        run_tasks(run, len(bounds) - 1, n_threads)

    def fill(self, values: Floats, block: Block) -> None:
        """Write a block's values over zeros."""
        keys = self.engine.score(block, Output.KEYS)
        values[:, :, -1] = self._bias
        for start in range(0, len(keys) if len(self._targets) else 0, self._tile_rows):
            tile = slice(start, start + self._tile_rows)
            values[tile, :, self._targets] = self._credits(keys[tile])

    def _credits(self, keys: Ints) -> Floats:
        n_lanes = _round_up(len(keys), _LANES)
        by_column = np.zeros((keys.shape[1], n_lanes), np.int32)
        by_column[:, : len(keys)] = keys.T
        credits = np.zeros((len(self.margins), len(self._targets), n_lanes))
        self._trees.add_credits(
            by_column,
            self._rules,
            self._rule_of_tree,
            self._output_of_margin,
            self._target_of_column,
            credits,
            has_avx2(),
        )
        credits /= self._divisor[:, np.newaxis, np.newaxis]
        return credits.transpose(2, 0, 1)[: len(keys)]


def explained_margins(task: Task) -> Array:
    """A binary model has one output, its second class. Any other has every margin."""
    is_binary = isinstance(task, Classification) and [*map(len, task.classes)] == [2]
    return np.arange(task.n_margins)[-1 if is_binary else 0 :]


def _scale_and_bias(layout: Layout, means: Floats) -> tuple[Floats, Floats]:
    n_margins = layout.task.n_margins
    margins = layout.first_margin[:, np.newaxis] + np.arange(means.shape[1])
    total = np.bincount(margins.ravel(), means.ravel(), n_margins)
    if isinstance(layout.task, OutlierDetection):
        # The margin is relative to a typical row, but the path length is explained.
        return np.full(n_margins, float(layout.n_trees)), total / layout.n_trees
    return layout.divisor, (layout.start + total) / layout.divisor + layout.offset


def _choose_rules(n_distinct: Ints) -> tuple[Floats, Ints]:
    """Give each tree a Gauss-Legendre rule on (0, 1) that is exact for its paths."""
    needed = np.maximum((n_distinct + 1) // 2, 1)
    # Large rules are slow to work out, so trees of similar depth share one.
    step = 2 ** np.maximum(np.log2(needed).astype(int) - 3, 0)
    sizes, rule = np.unique(-(-needed // step) * step, return_inverse=True)
    roots, weights = np.hstack([np.polynomial.legendre.leggauss(n) for n in sizes])
    points = (roots + 1) / 2
    places = np.column_stack([np.cumsum(sizes) - sizes, sizes]).astype(np.int32)
    return np.array([points, weights / 2, 1 / (1 - points)]), places[rule]


def _refuse_unexplainable(layout: Layout) -> None:
    if layout.linear is not None:
        reason = "has linear leaves"
    elif layout.cover is None:
        reason = "has no node covers, the weights of the training rows at its nodes"
    elif not 0 <= layout.cover.min() <= layout.cover.max() < np.inf:
        reason = "has node covers that are negative or not finite"
    else:
        return
    raise UnsupportedModelError(
        f"This model from {layout.source} has no SHAP values: it {reason}."
    )


def _refuse_long_paths(n_distinct: int, depth: int) -> None:
    if n_distinct > MAX_PATH_FEATURES or n_distinct * depth > MAX_PATH_AREA:
        raise UnsupportedModelError(
            f"For SHAP values a path may test {MAX_PATH_FEATURES:,} distinct features, "
            f"and their number times the depth may be {MAX_PATH_AREA:,}. This model "
            f"has {n_distinct:,} and a depth of {depth:,}."
        )


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
