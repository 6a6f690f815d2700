"""Share the work of one op among the threads of the package's pool."""

from collections.abc import Callable

from forest._runtime.threads import count_threads, run_tasks

# In array elements: enough to repay waking a thread, and soon done after a Ctrl-C.
TASK_COST = 1 << 20


def run_in_spans(
    kernel: Callable[[int, int], object], count: int, cost: int, n_jobs: int = -1
) -> None:
    """Call ``kernel(start, stop)`` on spans that cover `count` items.

    `cost` is that of all the items together. One thread takes the spans in order.
    """
    n_spans = min(count, cost // TASK_COST)
    if n_spans <= 1:
        kernel(0, count)
        return

    def run_span(index: int) -> None:
        kernel(count * index // n_spans, count * (index + 1) // n_spans)

    run_tasks(run_span, n_spans, count_threads(n_jobs))
