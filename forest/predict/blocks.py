"""Cut rows into blocks, and work through those on several threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from forest._arrays import Block
from forest._runtime.threads import run_tasks
from forest.errors import RefusedValueError
from forest.inputs.rows import Rows


def cut_rows(rows: Rows, block_rows: int) -> list[int]:
    """Return where each block of at most `block_rows` starts, and the last ends."""
    return rows.refine([*range(0, rows.n_rows, block_rows), rows.n_rows])


def run_blocks(
    rows: Rows,
    bounds: list[int],
    n_threads: int,
    work: Callable[[slice, Block], None],
    part_rows: int | None = None,
) -> None:
    """Call `work` with the place and features of each block, or each part of one."""

    def run(index: int) -> None:
        start, stop = bounds[index : index + 2]
        if part_rows is None:
            with naming_cells(rows, start):
                work(slice(start, stop), rows.block(start, stop))
            return
        for at, part in rows.parts(start, stop, part_rows):
            with naming_cells(rows, at.start):
                work(at, part)

    run_tasks(run, len(bounds) - 1, n_threads)


@contextmanager
def naming_cells(rows: Rows, start: int) -> Iterator[None]:
    """Name the user's cell if a kernel refuses a value of the block at `start`."""
    try:
        yield
    except RefusedValueError as refused:
        raise rows.explain(refused, start) from None
