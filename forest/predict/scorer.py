"""Score any number of rows, by the quickest way that they allow."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from forest._arrays import Array, Block, round_up
from forest._runtime.loading import Lazy
from forest._runtime.threads import count_threads
from forest.engine.bit_tables import TILE_ROWS
from forest.engine.engine import Engine, Output
from forest.engine.layout import Layout
from forest.inputs.one_row import OneRowReader, is_table_of_one_row
from forest.inputs.reading import read_rows
from forest.inputs.records import RecordReader
from forest.inputs.rows import Rows
from forest.predict.blocks import cut_rows, naming_cells, run_blocks
from forest.predict.explained import ExplainedScore
from forest.predict.methods import MethodSpec, methods_of
from forest.transforms.program import general_program

# A block's input and results. The kernel's own scratch comes on top.
_BLOCK_BYTES = 16 << 20
_MAX_BLOCK_SCALE = 4
# In estimated cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 300e6
_MIN_THREAD_COST = 0.5e6
# Cores differ in speed, so each thread gets several blocks and a fast one takes more.
_BLOCKS_A_THREAD = 8
_MIN_SHARED_BLOCK_COST = 2e6
# Even the largest trees gain little from meeting more rows at a time.
_EFFICIENT_ROWS = 16_384


class Scorer(ABC):
    """A model that is ready to predict. Any number of threads may share it.

    Attributes
    ----------
    engines : tuple of Engine
    """

    engines: tuple[Engine, ...]

    @abstractmethod
    def score(self, X: Any, method: str, n_jobs: int | None) -> Array:
        """Return a method's result for each row of X."""

    @abstractmethod
    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        """Return each of the task's `output_columns`, from one pass over X."""

    @abstractmethod
    def require_engine(self, purpose: str) -> Engine:
        """Return the only engine, or raise an error that names the wrapper."""

    @property
    @abstractmethod
    def explained(self) -> ExplainedScore:
        """The score that SHAP values add up to."""

    def prepare(self) -> None:
        """Build the tables and programs that are otherwise built on first use."""
        for engine in self.engines:
            general_program(engine.layout.schema)
            engine.route(sys.maxsize, sparse=False)

    def choices(self, X: Any, n_jobs: int | None) -> Array:
        """Return the place of each row's predicted class, in a classifier's labels."""
        return self.outputs(X, n_jobs)[0]


class TreeScorer(Scorer):
    """A model of one layout."""

    def __init__(self, layout: Layout) -> None:
        self.engine = Engine(layout)
        self.engines = (self.engine,)
        self.methods = methods_of(layout)
        self._score_few = self.engine.kernel.score_few
        self._takes_raw_floats = layout.schema.reads_arrays_as_given
        self._margin_bytes = 8 * layout.task.n_margins
        self._records = Lazy(partial(RecordReader, layout.schema))
        self._tables = OneRowReader(layout.schema)

    def score(self, X: Any, method: str | MethodSpec, n_jobs: int | None) -> Array:
        spec = self.methods[method] if isinstance(method, str) else method
        # For one row, each Python call costs as much as several trees. These fast paths
        # return None for bad input, and the general one then raises the error.
        result = None
        if self._takes_raw_floats:
            result = self._score_few(X, spec.output, spec.flat)
            if result is None and type(X) is np.ndarray and X.ndim == 2:
                result = self._score_one_block(X, spec, n_jobs)
        if result is None:
            block = None
            if type(X) is dict:
                block = self._records.get().block(X)
            elif type(X) is list:
                if X and type(X[0]) is dict:
                    block = self._records.get().block_of_list(X)
            elif is_table_of_one_row(X):
                block = self._tables.block(X)
            result = self._score_few(block, spec.output, spec.flat)
        if result is not None:
            return result if spec.finish is None else spec.finish(result)
        return self._score_rows(read_rows(X, self.engine.layout.schema), spec, n_jobs)

    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        margins = self.score(X, "margins", n_jobs)
        responses = self.engine.kernel.responses(margins)
        return self.engine.layout.task.output_values(margins, responses)

    def require_engine(self, purpose: str) -> Engine:
        return self.engine

    @property
    def explained(self) -> ExplainedScore:
        return ExplainedScore.of(self.engine)

    def _score_one_block(
        self, X: Array, spec: MethodSpec, n_jobs: int | None
    ) -> Array | None:
        plan, schedule = self.engine.route(len(X), sparse=False)
        n_bytes = len(X) * (self._margin_bytes + spec.row_bytes)
        max_cost = _MAX_BLOCK_COST if n_jobs in (None, 1) else 2 * _MIN_THREAD_COST
        if plan.cost(len(X)) >= max_cost or n_bytes > _BLOCK_BYTES:
            return None
        return self._score_few(X, spec.output, spec.flat, schedule)

    def _score_rows(self, rows: Rows, spec: MethodSpec, n_jobs: int | None) -> Array:
        engine, layout = self.engine, self.engine.layout
        output_bytes = {
            Output.LEAVES: 4 * layout.n_trees,
            Output.LINEAR_VALUES: 8 * layout.n_trees,
        }.get(spec.output, self._margin_bytes + 8)
        plan = engine.route(rows.n_rows, sparse=rows.is_sparse).plan
        return score_in_blocks(
            rows,
            partial(spec.run, engine),
            plan.cost(rows.n_rows) + rows.n_rows * spec.row_cost,
            output_bytes + spec.row_bytes,
            n_jobs,
            takes_tiles=plan.tops is not None and plan.stretch_rows == TILE_ROWS,
            efficient_rows=min(plan.stretch_rows, _EFFICIENT_ROWS),
        )


def score_in_blocks(
    rows: Rows,
    score_block: Callable[[Block], Array],
    cost: float,
    result_bytes: int,
    n_jobs: int | None,
    n_engines: int = 1,
    *,
    takes_tiles: bool = False,
    efficient_rows: int = _EFFICIENT_ROWS,
) -> Array:
    """Join the results of blocks of equal size, which the threads share out.

    `cost` is the estimated cycles for all rows, and `result_bytes` the memory that
    `score_block` takes for each. `takes_tiles` says that it gains nothing from more
    than a tile of rows at a time. Features that far outnumber their columns are then
    made a tile at a time, so that they stay in the cache. `efficient_rows` is the
    fewest rows in a block that do not slow it down.
    """
    part_rows, row_bytes = None, rows.row_bytes
    if takes_tiles and rows.read_bytes and rows.n_rows > 2 * TILE_ROWS:
        part_rows, row_bytes = TILE_ROWS, rows.read_bytes
    n_rows, n_threads = rows.n_rows, 1
    if cost >= 2 * _MIN_THREAD_COST:
        n_threads = min(count_threads(n_jobs), int(cost / _MIN_THREAD_COST), n_rows)
    n_bytes = n_rows * (row_bytes + result_bytes)
    # Each engine should meet as many rows at a time as it would alone.
    max_bytes = _BLOCK_BYTES * min(n_engines, _MAX_BLOCK_SCALE)
    n_blocks = int(max(n_bytes / max_bytes, cost / n_engines / _MAX_BLOCK_COST)) + 1
    if n_threads > 1:
        most = min(n_rows // efficient_rows, int(cost / _MIN_SHARED_BLOCK_COST))
        n_blocks = max(n_blocks, n_threads * min(most // n_threads, _BLOCKS_A_THREAD))
    block_rows = max(1, -(-n_rows // round_up(n_blocks, n_threads)))
    if block_rows > 4 * TILE_ROWS:
        block_rows = round_up(block_rows, TILE_ROWS)
    bounds = cut_rows(rows, block_rows)
    if len(bounds) <= 2 and part_rows is None:
        with naming_cells(rows, 0):
            return score_block(rows.block(0, n_rows))

    sample = score_block(rows.block(0, 0))
    result = np.empty((n_rows, *sample.shape[1:]), sample.dtype)

    def fill(at: slice, block: Block) -> None:
        result[at] = score_block(block)

    run_blocks(rows, bounds, n_threads, fill, part_rows)
    return result
