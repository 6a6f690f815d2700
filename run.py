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
CYTHON_FILES = [str(path) for path in sorted(ROOT.glob("forest/**/*.p[yx][xdi]"))]
CYTHON_FILES = [path for path in CYTHON_FILES if not path.endswith(".pyi")]

# For each job: the extra that it needs, and the arguments of each call of Python
JOBS = {
    "demo": ("examples", [["examples/speed_up.py"]]),
    "test": ("test", [["-m", "pytest"]]),
    "benchmark": ("benchmark", [["-m", "benchmarks"]]),
    "lint": (
        "lint",
        [
            ["-m", "ruff", "check"],
            ["-m", "ruff", "format", "--check"],
            ["-m", "cython_lint", *CYTHON_FILES],
            ["-m", "mypy"],
        ],
    ),
}


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        print(__doc__, file=sys.stderr)
        return 2
    extra, calls = JOBS[sys.argv[1]]
    folder = ROOT / os.environ.get("FOREST_VENV", ".venv")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)

    print(f"Building forest in {folder}...", flush=True)
    install = ["-m", "pip", "install", "-q", "--disable-pip-version-check"]
    steps = [[*install, "-e", f".[{extra}]"], *(call + sys.argv[2:] for call in calls)]
    for step in steps:
        status = subprocess.call([python, *step], cwd=ROOT)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
