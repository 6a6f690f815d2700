import pytest

from forest._runtime import _cpu
from forest._runtime.cpu import LIMIT_VARIABLE
from tests.support import run_python

CODE = """
    from forest._runtime.cpu import has_avx2, has_avx512

    try:
        print(has_avx2(), has_avx512())
    except ValueError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("", f"{_cpu.has_avx2()} {_cpu.has_avx512()}"),
        ("avx2", f"{_cpu.has_avx2()} False"),
        ("portable", "False False"),
        ("sse", f"{LIMIT_VARIABLE} must be one of portable, avx2, avx512, got 'sse'."),
    ],
)
def test_the_environment_limits_the_instruction_set(monkeypatch, limit, expected):
    monkeypatch.setenv(LIMIT_VARIABLE, limit)
    assert run_python(CODE).strip() == expected
