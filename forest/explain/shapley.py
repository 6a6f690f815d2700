"""SHAP values for any number of rows, by the user's own columns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from forest._arrays import Array, Block, Floats, Ints, round_up
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import load_extension
from forest._runtime.threads import count_threads, run_tasks
from forest.core.tasks import Classification, OutlierDetection, Task
from forest.engine.engine import Engine, Output
from forest.engine.layout import Layout
from forest.errors import RefusedValueError, UnsupportedModelError
from forest.inputs.description import column_of_feature
from forest.inputs.rows import Rows

if TYPE_CHECKING:
    from forest.explain._quadrature import Trees

MAX_PATH_FEATURES = 2000
# A tree's depth times the distinct features on its paths, which sizes the scratch
MAX_PATH_AREA = 8_000_000

_LANES = 4  # The kernel takes rows, and reads points, in multiples of this.
_MAX_TILE_ROWS = 64
_TILE_BYTES = 32 << 20
_BLOCK_BYTES = 8 << 20
# In rough cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 2e9
_MIN_THREAD_COST = 1e6


class Sizes(NamedTuple):
    """How to cut up the rows: a thread takes a block at a time, the kernel a tile."""

    row_cost: float
    tile_rows: int
    block_rows: int


class Explainer:
    """A model that is ready to explain. Any number of threads may share it.

    Attributes
    ----------
    engine : Engine
    margins : int array of shape (n_outputs,)
        The margin that each output explains.
    columns : int array
        The user's columns that reach the trees.
    tested : int array
        Those of them that some split reads. Any other has no effect.
    for_all_outputs, for_one_output : Sizes
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, layout = engine, engine.layout
        _refuse_unexplainable(layout)
        self._trees: Trees = load_extension("forest.explain._quadrature").Trees(layout)
        n_distinct, means, steps = self._trees.survey()
        _refuse_long_paths(int(n_distinct.max()), layout.survey.max_steps)
        self._rules, self._rule_of_tree = _choose_rules(n_distinct)

        self.margins = explained_margins(layout.task)
        self._divisor, self._bias = (
            each[self.margins] for each in _scale_and_bias(layout, means)
        )

        origins = column_of_feature(layout.schema)
        self.columns = np.unique(origins)
        self.tested, targets = np.unique(origins[layout.features], return_inverse=True)
        self._target_of_column = np.append(0, targets).astype(np.int32)

        n_points = self._rule_of_tree[:, 1:]
        sizes = np.diff(layout.tree_bounds)[:, np.newaxis]
        # Even the subtrees that are skipped must first be found.
        visits = np.clip(steps, sizes / 8, sizes)
        costs = _sum_by_margin(layout, visits * (n_points + 2))[self.margins]
        self.for_all_outputs = self._sizes(len(costs), costs.sum())
        self.for_one_output = self._sizes(1, costs.max())

    def _sizes(self, n_outputs: int, row_cost: float) -> Sizes:
        depth = self.engine.layout.survey.max_steps
        n_points = int(self._rule_of_tree[:, 1].max())
        # A row's keys, and its values with the copies that rank them
        row_bytes = 8 * len(self._target_of_column) + 32 * n_outputs * len(self.tested)
        row_bytes += 8 * self.engine.layout.task.n_margins
        lane_bytes = row_bytes + 16 * (depth + 2) * (n_points + 1)
        row_cost = max(row_cost, 1)
        most = min(_TILE_BYTES / lane_bytes, _MAX_BLOCK_COST / row_cost)
        tile_rows = min(round_up(int(most) or 1, _LANES), _MAX_TILE_ROWS)
        most = min(_BLOCK_BYTES / row_bytes, _MAX_BLOCK_COST / row_cost / 8)
        return Sizes(row_cost, tile_rows, max(int(most) // tile_rows, 1) * tile_rows)

    def values(self, rows: Rows, n_jobs: int | None) -> Floats:
        """Return an array of shape (rows, outputs, columns + 1), with the bias last."""
        n_outputs, sizes = len(self.margins), self.for_all_outputs
        values = np.zeros((rows.n_rows, n_outputs, rows.schema.n_columns + 1))
        values[:, :, -1] = self._bias

        def fill(at: slice, block: Block) -> None:
            keys = self.engine.score(block, Output.KEYS)
            values[at, :, self.tested] = self._credits(keys, slice(n_outputs), sizes)

        each_block(rows, sizes, n_jobs, fill)
        return values

    def values_for(self, block: Block, outputs: Array) -> Floats:
        """Explain one output for each row, in an array of shape (rows, tested)."""
        keys = self.engine.score(block, Output.KEYS)
        values = np.empty((len(keys), len(self.tested)))
        for output in set(outputs.tolist()):
            alike, only = outputs == output, slice(output, output + 1)
            values[alike] = self._credits(keys[alike], only, self.for_one_output)[:, 0]
        return values

    def _credits(self, keys: Ints, outputs: slice, sizes: Sizes) -> Floats:
        margins = self.margins[outputs]
        values = np.empty((len(keys), len(margins), len(self.tested)))
        for start in range(0, len(keys) if values.size else 0, sizes.tile_rows):
            tile = keys[start : start + sizes.tile_rows]
            # Spare lanes repeat the last row, and so lead nowhere that it does not.
            lanes = np.arange(round_up(len(tile), _LANES))
            credits = np.zeros((*values.shape[1:], len(lanes)))
            self._trees.add_credits(
                np.ascontiguousarray(tile.take(lanes, axis=0, mode="clip").T),
                self._rules,
                self._rule_of_tree,
                self._target_of_column,
                margins[0],
                credits,
                has_avx2(),
            )
            values[start : start + len(tile)] = credits.transpose(2, 0, 1)[: len(tile)]
        values /= self._divisor[outputs, np.newaxis]
        return values


def each_block(
    rows: Rows, sizes: Sizes, n_jobs: int | None, work: Callable[[slice, Block], None]
) -> None:
    """Share the rows among threads, in blocks of bounded size and time."""
    n_rows = rows.n_rows
    worthwhile = int(n_rows * sizes.row_cost / _MIN_THREAD_COST)
    n_threads = min(count_threads(n_jobs), worthwhile) if worthwhile > 1 else 1
    size = min(sizes.block_rows, _BLOCK_BYTES // (rows.row_bytes + 1) + 1)
    size = min(size, round_up(-(-n_rows // n_threads) or 1, _LANES))
    bounds = rows.refine([*range(0, n_rows, size), n_rows])

    def run(index: int) -> None:
        start, stop = bounds[index : index + 2]
        try:
            work(slice(start, stop), rows.block(start, stop))
        except RefusedValueError as refused:
            raise rows.explain(refused, start) from None

    run_tasks(run, len(bounds) - 1, n_threads)


def explained_margins(task: Task) -> Array:
    """A binary model has one output, its second class. Any other has every margin."""
    is_binary = isinstance(task, Classification) and [*map(len, task.classes)] == [2]
    return np.arange(task.n_margins)[-1 if is_binary else 0 :]


def _sum_by_margin(layout: Layout, by_tree: Floats) -> Array:
    margins = layout.first_margin[:, np.newaxis] + np.arange(by_tree.shape[1])
    return np.bincount(margins.ravel(), by_tree.ravel(), layout.task.n_margins)


def _scale_and_bias(layout: Layout, means: Floats) -> tuple[Floats, Floats]:
    total = _sum_by_margin(layout, means)
    if isinstance(layout.task, OutlierDetection):
        # The margin is relative to a typical row, but the path length is explained.
        return np.full_like(total, layout.n_trees), total / layout.n_trees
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
    rules = np.array([points, weights / 2, 1 / (1 - points)])
    return np.pad(rules, [(0, 0), (0, _LANES - 1)], "edge"), places[rule]


def _refuse_unexplainable(layout: Layout) -> None:
    if layout.linear is not None:
        reason = "has linear leaves"
    elif layout.cover is None or _has_weightless_tree(layout.cover, layout.tree_bounds):
        reason = "has no node covers, the weights of the training rows at its nodes"
    elif not 0 <= layout.cover.min() <= layout.cover.max() < np.inf:
        reason = "has node covers that are negative or not finite"
    else:
        return
    raise UnsupportedModelError(
        f"This model from {layout.source} has no SHAP values: it {reason}."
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
