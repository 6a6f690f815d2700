"""Score any number of rows: cut them into blocks and share those among threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest._runtime.threads import count_threads, run_tasks
from forest.columns import Rows, read_rows
from forest.engine import FEW_ROWS, Engine, Output
from forest.engine.tops import TILE_ROWS
from forest.errors import RefusedValueError

# A block's input and results. The kernel's own scratch comes on top.
_BLOCK_BYTES = 16 << 20
# In estimated cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 300e6
_MIN_THREAD_COST = 0.5e6


class Answer(NamedTuple):
    """One kind of answer: the kernel's output, and what then becomes of each block."""

    output: Output
    finish: Callable[[Array], Array] | None = None
    row_bytes: int = 0  # of memory, beyond the kernel's output


def score(engine: Engine, X: Any, answer: Answer, n_jobs: int | None) -> Array:
    """Return an array with the answer for each row of X."""
    kernel = engine.kernel
    if kernel.reads_in_place(X, FEW_ROWS) and not engine.layout.schema.categories:
        # For one row, each Python call costs as much as a few dozen trees.
        try:
            result = kernel.score(X, engine.few_rows_schedule, answer.output)
        except RefusedValueError:
            pass  # The long way words the error.
        else:
            return result if answer.finish is None else answer.finish(result)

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
    engine: Engine, rows: Rows, answer: Answer, start: int, stop: int
) -> Array:
    try:
        result = engine.score(rows.block(start, stop), answer.output)
    except RefusedValueError as refused:
        raise rows.explain(refused, start) from None
    return result if answer.finish is None else answer.finish(result)


def _divide(
    engine: Engine, rows: Rows, answer: Answer, n_jobs: int | None
) -> tuple[int, list[int]]:
    """Choose the number of threads, and blocks that give each an equal share."""
    n_rows, layout = rows.n_rows, engine.layout
    cost = engine.route(n_rows, sparse=rows.is_sparse).plan.cost(n_rows)
    n_threads = 1
    if cost >= 2 * _MIN_THREAD_COST:
        n_threads = min(count_threads(n_jobs), int(cost / _MIN_THREAD_COST), n_rows)

    output_bytes = (
        4 * layout.n_trees
        if answer.output == Output.LEAVES
        else 8 * (layout.task.n_margins + 1)
    )
    row_bytes = rows.row_bytes + output_bytes + answer.row_bytes
    n_blocks = int(max(n_rows * row_bytes / _BLOCK_BYTES, cost / _MAX_BLOCK_COST)) + 1
    n_blocks = _round_up(n_blocks, n_threads)
    block_rows = max(1, -(-n_rows // n_blocks))
    if block_rows > 8 * TILE_ROWS:
        block_rows = _round_up(block_rows, TILE_ROWS)
    return n_threads, rows.refine([*range(0, n_rows, block_rows), n_rows])


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
