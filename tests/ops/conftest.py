import pytest

from forest._runtime import _cpu


@pytest.fixture(params=["fastest", "portable"])
def each_cpu_kernel(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(_cpu, "has_avx2", lambda: False)
