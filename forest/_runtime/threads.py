"""One persistent pool of threads for every kernel that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from numbers import Integral

from forest._runtime.cpu import usable_cores

MAX_THREADS = 256


def check_n_jobs(n_jobs: int | None) -> int | None:
    """Return `n_jobs` if it is valid."""
    is_integer = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not is_integer or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    return n_jobs


def count_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as scikit-learn does: -1 is every core, -2 all but one."""
    if n_jobs is None:
        return 1
    threads = int(n_jobs) if n_jobs > 0 else usable_cores() + 1 + int(n_jobs)
    return min(max(threads, 1), MAX_THREADS)


def run_tasks(task: Callable[[int], None], n_tasks: int, n_threads: int) -> None:
    """Call `task` with each number below `n_tasks`, on up to `n_threads` threads.

    The calling thread is one of them, so the work goes on when the pool is busy, and
    Ctrl-C is noticed between two tasks. After an error no new task starts, and the
    error of the lowest task is raised, whichever thread met one first.
    """
    # The pool keeps `work` a little longer, so only this queue may keep the task alive.
    pending = deque((index, task) for index in range(n_tasks))
    errors: dict[int, Exception] = {}

    def work() -> None:
        while not errors:
            try:
                index, call = pending.popleft()
            except IndexError:
                return
            try:
                call(index)
            except Exception as error:
                errors[index] = error

    helpers: list[Future[None]] = []
    try:
        # The pool refuses work once the interpreter has begun to shut down.
        with suppress(RuntimeError):
            helpers.extend(
                _pool.submit(work) for _ in range(min(n_threads, n_tasks) - 1)
            )
        work()
    finally:
        pending.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]


def _new_pool() -> ThreadPoolExecutor:
    # Threads start only when they are needed.
    return ThreadPoolExecutor(MAX_THREADS - 1, thread_name_prefix="forest")


def _replace_pool() -> None:
    global _pool
    # Freeing it would write to its queue, which a thread that did not survive the fork
    # may have locked, where there is no GIL.
    _inherited_pools.append(_pool)
    _pool = _new_pool()


_pool = _new_pool()
_inherited_pools: list[ThreadPoolExecutor] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)
