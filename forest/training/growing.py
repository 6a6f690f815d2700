"""Grow a job's trees on several threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np

from forest._runtime.cpu import has_avx2
from forest._runtime.threads import run_tasks
from forest.training._grower import Columns, Grower
from forest.training.job import Job
from forest.training.recipe import Recipe
from forest.training.releases import RULES

_CELLS_PER_TASK = 2**18
_MAX_SEED = 2**31 - 1


def grow_trees(
    job: Job, recipe: Recipe, n_threads: int, count_tree: Callable[[], object]
) -> None:
    """Fit `job.trees` in place, and call `count_tree` after each."""
    columns = _encode_columns(job, n_threads)
    stopped = threading.Event()
    growers: dict[int, tuple[Grower, np.random.RandomState]] = {}  # by thread

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    def grow(index: int) -> None:
        thread, tree = threading.get_ident(), job.trees[index]
        if thread not in growers:
            grower = Grower(columns, recipe, check, has_avx2())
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
