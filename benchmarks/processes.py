"""Measure the time and the peak memory of a whole Python process."""

import os
import subprocess
import sys
from typing import NamedTuple

from benchmarks.workloads import ROOT

# A child inherits its parent's peak memory, so a small process starts each one.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / 2 ** (20 if sys.platform == "darwin" else 10))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, env=environment, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*map(float, done.stdout.split()))
