"""What the processor offers this process: its instruction set and its cores."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from forest._runtime.loading import load_extension

# The files that hold a container's quota and its period, in cgroups 2 and 1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])

# The benchmarks limit the kernels with this variable, which their subprocesses inherit.
LIMIT_VARIABLE = "FOREST_MAX_INSTRUCTION_SET"
INSTRUCTION_SETS = ("portable", "avx2", "avx512")


def has_avx2() -> bool:
    """Tell whether the AVX2 kernels were built, can run here and are allowed."""
    return "avx2" in _usable_instruction_sets()


def has_avx512() -> bool:
    """Tell whether the AVX-512 kernels were built, can run here and are allowed."""
    return "avx512" in _usable_instruction_sets()


@cache
def _usable_instruction_sets() -> tuple[str, ...]:
    limit = os.environ.get(LIMIT_VARIABLE) or INSTRUCTION_SETS[-1]
    if limit not in INSTRUCTION_SETS:
        raise ValueError(
            f"{LIMIT_VARIABLE} must be one of {', '.join(INSTRUCTION_SETS)}, "
            f"got {limit!r}."
        )
    cpu = load_extension("forest._runtime._cpu")
    widest = 2 if cpu.has_avx512() else 1 if cpu.has_avx2() else 0
    return INSTRUCTION_SETS[: min(widest, INSTRUCTION_SETS.index(limit)) + 1]


def usable_cores() -> int:
    """Count the cores left by affinity, a container's quota and OMP_NUM_THREADS."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limits = [cores, container_quota()]
    with suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    return min(limit for limit in limits if limit > 0)


@cache
def container_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the cores that the container may use, or 0 if it has no limit.

    joblib knows this too, but predicting must need NumPy alone.
    """
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            text = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, text.split())
            return max(0, math.ceil(quota / period))
    return 0
