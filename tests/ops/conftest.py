import pytest

from forest._runtime import _cpu
from forest.ops import _tasks, matmul


@pytest.fixture(params=["fastest", "portable"])
def each_cpu_kernel(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(_cpu, "has_avx2", lambda: False)


@pytest.fixture
def run_every_way(monkeypatch):
    """Give the results of a call: as it is, on three threads, and without AVX2."""

    def run(call):
        results = [call()]
        with monkeypatch.context() as patch:
            for module in (_tasks, matmul):
                patch.setattr(module, "TASK_COST", 301)
                patch.setattr(module, "count_threads", lambda n: 3 if n == -1 else n)
            results.append(call())
            patch.setattr(_cpu, "has_avx2", lambda: False)
            results.append(call())
        return results

    return run
