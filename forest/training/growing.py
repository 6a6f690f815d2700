"""Grow a job's trees on several threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from forest._runtime.cpu import has_avx2
from forest._runtime.threads import run_tasks
from forest.training._grower import Columns, Grower
from forest.training.job import Job
from forest.training.recipe import Recipe
from forest.training.releases import RULES

_CELLS_PER_TASK = 2**16
_MAX_SEED = 2**31 - 1
_CACHE_BYTES = 2**20  # about a core's second-level cache
_MAX_ROWS_IN_EXCERPT = 2**14


class MemoryPlan(NamedTuple):
    """How a grower keeps its work in the cache. This depends on the data alone."""

    keeps_rows_in_order: bool
    rows_in_excerpt: int  # 0 for no excerpts

    @classmethod
    def of(cls, job: Job, columns: Columns, recipe: Recipe) -> Self:
        n_rows, n_columns = job.X.shape
        is_large = n_rows * columns.bytes_per_row > _CACHE_BYTES
        # An excerpt copies every column, which pays if each is then read a few times.
        rereads_columns = n_columns <= 12 * recipe.limits.max_features
        rows_in_excerpt = min(_MAX_ROWS_IN_EXCERPT, n_rows // 6)
        return cls(
            keeps_rows_in_order=is_large and n_rows > _MAX_ROWS_IN_EXCERPT,
            rows_in_excerpt=rows_in_excerpt if is_large and rereads_columns else 0,
        )


def grow_trees(
    job: Job, recipe: Recipe, n_threads: int, count_tree: Callable[[], object]
) -> None:
    """Fit `job.trees` in place, and call `count_tree` after each."""
    columns = _encode_columns(job, n_threads)
    memory = MemoryPlan.of(job, columns, recipe)
    stopped = threading.Event()
    growers: dict[int, tuple[Grower, np.random.RandomState]] = {}  # by thread

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    def grow(index: int) -> None:
        check()
        thread, tree = threading.get_ident(), job.trees[index]
        if thread not in growers:
            grower = Grower(columns, recipe, memory, check, has_avx2())
            growers[thread] = grower, np.random.RandomState(0)
        grower, random = growers[thread]
        weights = job.weights_of(tree, random)
        if not weights.any():
            # Some releases raise an error, and others make a leaf of NaN.
            job.fit_with_scikit_learn(index)
            return
        random.seed(tree.random_state)
        seed = random.randint(_MAX_SEED) or 1  # The generator would stay at 0.
        recipe.finish(tree, *grower.grow(weights, seed))

    def grow_or_stop_all(index: int) -> None:
        try:
            with suppress(CancelledError):
                grow(index)
                count_tree()
        except BaseException:
            stopped.set()
            raise

    try:
        run_tasks(grow_or_stop_all, len(job.trees), n_threads)
    finally:
        stopped.set()  # Ctrl-C may come while this thread waits for the others.


def _encode_columns(job: Job, n_threads: int) -> Columns:
    n_rows, n_columns = job.X.shape
    columns = Columns(job.X, RULES.tolerance, is_ranked=job.trees[0].splitter == "best")
    step = max(_CELLS_PER_TASK // n_rows, 1)
    run_tasks(
        lambda task: columns.encode(task * step, (task + 1) * step),
        -(-n_columns // step),
        n_threads,
    )
    return columns
