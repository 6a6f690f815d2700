import threading
import time

import pytest

from forest._runtime.cpu import container_quota, usable_cores
from forest._runtime.threads import count_threads, run_tasks
from tests.support import run_python


def test_threads_work_at_once_and_persist():
    together, threads = threading.Barrier(3, timeout=30), []

    def task(index):
        together.wait()
        threads.append(threading.current_thread())

    run_tasks(task, 6, 3)
    assert len(threads) == 6
    assert len(set(threads)) == 3
    assert all(thread.is_alive() for thread in threads)


def test_the_lowest_error_is_raised_and_the_rest_is_dropped():
    started = []

    def task(index):
        started.append(index)
        time.sleep(0.1 * (index == 0))
        raise KeyError(index)

    with pytest.raises(KeyError, match="0"):
        run_tasks(task, 100, 2)
    assert len(started) <= 2


def test_the_pool_survives_a_fork_and_the_end_of_the_program():
    code = """
        import atexit, os, threading
        from forest._runtime.threads import run_tasks

        def meet():
            together = threading.Barrier(2, timeout=30)
            run_tasks(lambda index: together.wait(), 2, 2)

        meet()
        if os.fork() == 0:
            meet()
            os._exit(7)
        meet()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        atexit.register(run_tasks, print, 2, 2)
    """
    assert run_python(code).split() == ["7", "0", "1"]


def test_n_jobs(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "nonsense")
    cores = usable_cores()
    assert [count_threads(n) for n in (None, 3, -1, -999)] == [1, 3, cores, 1]
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert [count_threads(n) for n in (3, -1)] == [3, 1]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 0),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0),
        ({}, 0),
    ],
)
def test_container_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert container_quota(tmp_path) == cores
