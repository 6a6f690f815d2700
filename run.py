"""Build forest in a virtual environment, then run one job there.

usage: python run.py {demo,test,lint,benchmark} [arguments for the job]

The environment is .venv, or the folder that FOREST_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CYTHON_FILES = [
    str(path)
    for path in sorted(ROOT.glob("forest/**/*"))
    if path.suffix in (".pyx", ".pxd", ".pxi")
]

# For each job: the extra that it needs, and its commands
JOBS = {
    "demo": ("examples", [["python", "examples/speed_up.py"]]),
    "test": ("test", [["python", "-m", "pytest"]]),
    "benchmark": ("benchmark", [["python", "-m", "benchmarks"]]),
    "lint": (
        "lint",
        [
            ["ruff", "check"],
            ["ruff", "format", "--check"],
            ["cython-lint", *CYTHON_FILES],
            ["mypy"],
        ],
    ),
}


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        print(__doc__, file=sys.stderr)
        return 2
    extra, calls = JOBS[sys.argv[1]]
    folder = ROOT / os.environ.get("FOREST_VENV", ".venv")
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    if not programs.exists():
        venv.create(folder, with_pip=True)

    print(f"Building forest in {folder}...", flush=True)
    install = ["python", "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    steps = [[*install, "-e", f".[{extra}]"], *(call + sys.argv[2:] for call in calls)]
    for program, *arguments in steps:
        status = subprocess.call([programs / program, *arguments], cwd=ROOT)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
