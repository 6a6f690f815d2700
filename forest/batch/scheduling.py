"""Work on several pieces at once, and hand the results on in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def map_in_order(
    items: Iterator[T],
    work: Callable[[T], U],
    abandon: Callable[[], None],
    n_workers: int,
) -> Generator[U, None, None]:
    """Read items on this thread, work on others, and yield the results in order.

    The error of the earliest item is raised. `abandon` is called if the work under way
    is no longer wanted.
    """
    workers = ThreadPoolExecutor(n_workers, "forest-score")
    pending: deque[Future[U]] = deque()
    failure = None
    try:
        while True:
            try:
                pending.append(workers.submit(work, next(items)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            while pending and (len(pending) > n_workers + 1 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure is not None:
            raise failure
    except BaseException:
        abandon()
        raise
    finally:
        workers.shutdown(cancel_futures=True)


def deliver_in_background(results: Iterator[U], deliver: Callable[[U], None]) -> None:
    """Deliver each result on another thread while this one fetches the next."""
    pending: deque[Future[None]] = deque()

    def deliver_after(earlier: Future[None] | None, result: U) -> None:
        if earlier is not None:
            earlier.result()
        deliver(result)

    courier = ThreadPoolExecutor(1, "forest-write")
    try:
        for result in results:
            earlier = pending[-1] if pending else None
            pending.append(courier.submit(deliver_after, earlier, result))
            if len(pending) > 2:
                pending.popleft().result()
        if pending:
            pending[-1].result()
    finally:
        courier.shutdown(cancel_futures=True)
