"""Score any number of rows: cut them into blocks and share those among threads."""

from functools import partial
from typing import Any

import numpy as np

from forest._arrays import Array, round_up
from forest._runtime.loading import Lazy
from forest._runtime.threads import count_threads, run_tasks
from forest.engine.bit_tables import TILE_ROWS
from forest.engine.engine import Engine, Output
from forest.engine.layout import Layout
from forest.errors import RefusedValueError
from forest.explain.shapley import Explainer
from forest.inputs.reading import read_rows
from forest.inputs.records import RecordReader
from forest.inputs.rows import Rows
from forest.predict.methods import MethodSpec, methods_of

# A block's input and results. The kernel's own scratch comes on top.
_BLOCK_BYTES = 16 << 20
# In estimated cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 300e6
_MIN_THREAD_COST = 0.5e6


class Scorer:
    """A model that is ready to answer."""

    def __init__(self, layout: Layout) -> None:
        self.engine = Engine(layout)
        self.answers = methods_of(layout)
        self.explainer = Lazy(partial(Explainer, self.engine))
        self._score_few = self.engine.kernel.score_few
        self._takes_raw_floats = layout.schema.reads_arrays_as_given
        self._margin_bytes = 8 * layout.task.n_margins
        self._records = Lazy(partial(RecordReader, layout.schema))

    def score(self, X: Any, method: str, n_jobs: int | None) -> Array:
        """Return an array with a method's answer for each row of X."""
        answer = self.answers[method]
        # For one row, each Python call costs as much as several trees. These short ways
        # decline bad input, and the long way then words the error.
        result = None
        if self._takes_raw_floats:
            result = self._score_few(X, answer.output, answer.flat)
            if result is None and type(X) is np.ndarray and X.ndim == 2:
                result = self._score_one_block(X, answer)
        if result is None and type(X) is dict:
            block = self._records.get().block(X)
            result = self._score_few(block, answer.output, answer.flat)
        if result is not None:
            return result if answer.finish is None else answer.finish(result)
        return _score_in_blocks(self.engine, X, answer, n_jobs)

    def _score_one_block(self, X: Array, answer: MethodSpec) -> Array | None:
        plan, schedule = self.engine.route(len(X), sparse=False)
        n_bytes = len(X) * (self._margin_bytes + answer.row_bytes)
        if plan.cost(len(X)) >= 2 * _MIN_THREAD_COST or n_bytes > _BLOCK_BYTES:
            return None
        return self._score_few(X, answer.output, answer.flat, schedule)


def _score_in_blocks(
    engine: Engine, X: Any, answer: MethodSpec, n_jobs: int | None
) -> Array:
    rows = read_rows(X, engine.layout.schema)
    n_threads, bounds = _divide(engine, rows, answer, n_jobs)
    if len(bounds) <= 2:
        return _score_block(engine, rows, answer, 0, rows.n_rows)

    sample = _score_block(engine, rows, answer, 0, 0)
    result = np.empty((rows.n_rows, *sample.shape[1:]), sample.dtype)

    def fill(index: int) -> None:
        start, stop = bounds[index : index + 2]
        result[start:stop] = _score_block(engine, rows, answer, start, stop)

    run_tasks(fill, len(bounds) - 1, n_threads)
    return result


def _score_block(
    engine: Engine, rows: Rows, answer: MethodSpec, start: int, stop: int
) -> Array:
    try:
        result = engine.score(rows.block(start, stop), answer.output, answer.flat)
    except RefusedValueError as refused:
        raise rows.explain(refused, start) from None
    return result if answer.finish is None else answer.finish(result)


def _divide(
    engine: Engine, rows: Rows, answer: MethodSpec, n_jobs: int | None
) -> tuple[int, list[int]]:
    """Choose the number of threads, and blocks that give each an equal share."""
    n_rows, layout = rows.n_rows, engine.layout
    cost = engine.route(n_rows, sparse=rows.is_sparse).plan.cost(n_rows)
    n_threads = 1
    if cost >= 2 * _MIN_THREAD_COST:
        n_threads = min(count_threads(n_jobs), int(cost / _MIN_THREAD_COST), n_rows)

    output_bytes = {
        Output.LEAVES: 4 * layout.n_trees,
        Output.LINEAR_VALUES: 8 * layout.n_trees,
    }.get(answer.output, 8 * (layout.task.n_margins + 1))
    row_bytes = rows.row_bytes + output_bytes + answer.row_bytes
    n_blocks = int(max(n_rows * row_bytes / _BLOCK_BYTES, cost / _MAX_BLOCK_COST)) + 1
    n_blocks = round_up(n_blocks, n_threads)
    block_rows = max(1, -(-n_rows // n_blocks))
    if block_rows > 8 * TILE_ROWS:
        block_rows = round_up(block_rows, TILE_ROWS)
    return n_threads, rows.refine([*range(0, n_rows, block_rows), n_rows])
