"""Build forest in a virtual environment, then run one job there.

The environment is .venv, or the folder that FOREST_VENV names. Packages are installed
and the extensions built only when something has changed since the last job.
"""

import argparse
import os
import subprocess
import sys
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PIP_INSTALL = ["python", "-m", "pip", "install", "--quiet", "--no-compile"]
VARIABLES = {
    # Test workers share the cores, so the source libraries' idle threads must not spin.
    "OMP_WAIT_POLICY": "passive",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    # Packages are installed without bytecode, which every process would compile again.
    "PYTHONDONTWRITEBYTECODE": "",
}


def files_ending_in(endings: str) -> list[str]:
    paths = sorted(path.relative_to(ROOT) for path in ROOT.glob("forest/**/*"))
    return [str(path) for path in paths if path.suffix in endings.split()]


class Job(NamedTuple):
    purpose: str
    needs: str  # extras and dependency groups
    commands: list[str]
    builds: bool = True
    # An environment of its own, where its versions would hold back the other jobs'
    environment: str = ""


TESTING = "test dask formats mlflow plots serve"
PYTEST = "python -m pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal"
CYTHON_LINT = " ".join(["cython-lint", *files_ending_in(".pyx .pxd .pxi")])
JOBS = {
    "demo": Job(
        "train and run a forest, beside scikit-learn",
        "examples",
        ["python examples/speed_up.py"],
    ),
    "test": Job("run the tests", TESTING, [PYTEST]),
    "slow": Job("run the tests that take long", TESTING, [f"{PYTEST} -m slow"]),
    "gpu": Job(
        "run the tests that need an NVIDIA GPU, and time it",
        "on-gpu gpu",
        ["python -m pytest -m gpu tests/gpu", "python -m benchmarks.gpu"],
        environment="-gpu",
    ),
    "spark": Job(
        "run the tests that start Spark, which needs Java 17 or later",
        f"{TESTING} spark",
        ["python -m pytest -m spark tests/spark"],
    ),
    "torch": Job(
        "run the tests that need PyTorch",
        "torch",
        ["python -m pytest -m torch tests/ops/test_torch.py"],
        environment="-torch",
    ),
    "benchmark": Job(
        "time forest beside its peers",
        "benchmark dask formats plots serve spark",
        ["python -m benchmarks"],
        environment="-benchmark",
    ),
    "lint": Job(
        "check the style, the layers and the types",
        "lint serve",
        ["ruff check", "ruff format --check", CYTHON_LINT, "lint-imports", "mypy"],
        builds=False,
    ),
    "docs": Job(
        "build the manual as a site, in build/site",
        "docs",
        ["zensical build --clean --strict"],
        builds=False,
    ),
    "lowest": Job(
        "run the tests on the lowest versions that pyproject.toml allows",
        TESTING,
        [PYTEST],
        environment="-lowest",
    ),
    "free-threaded": Job(
        "run the threaded tests and the soak; start it with a free-threaded Python",
        "free-threaded",
        ["python -m tests.reliability.free_threaded"],
        environment="-free-threaded",
    ),
    "address-sanitizer": Job(
        "run the tests under AddressSanitizer and UndefinedBehaviorSanitizer",
        f"{TESTING} compiling",
        ["python -m tests.reliability.sanitizers address"],
    ),
    "thread-sanitizer": Job(
        "run the threaded tests under ThreadSanitizer",
        f"{TESTING} compiling",
        ["python -m tests.reliability.sanitizers thread"],
    ),
    "scikit-learn-tests": Job(
        "run the installed scikit-learn's forest tests on our estimators",
        "test",
        [
            "python -m pytest -p tests.training.in_place_of_scikit_learn"
            " --pyargs sklearn.ensemble.tests.test_forest"
        ],
    ),
    "mutations": Job(
        "fuzz each parser with damaged files",
        TESTING,
        ["python -m tests.reliability.mutations"],
    ),
    "soak": Job(
        "ten minutes of threads, forks and a changing model file",
        TESTING,
        ["python -m tests.reliability.soak"],
    ),
    "installs": Job(
        "install an sdist, a manylinux wheel and the last commit, and use each",
        "compiling wheels",
        ["python -m tests.reliability.installs"],
        builds=False,
    ),
}


def requirements_of(job: Job) -> list[str]:
    project = SETTINGS["project"]
    for_users = list(project["dependencies"])
    for_developers: list[str] = []
    for name in job.needs.split():
        if name in project["optional-dependencies"]:
            for_users += project["optional-dependencies"][name]
        else:
            for_developers += read_group(name)
    if job is JOBS["lowest"]:
        for_users = [each.replace(">=", "==", 1) for each in for_users]
    return for_users + for_developers


def read_group(name: str) -> Iterator[str]:
    # pip does this from 25.1, which is newer than the one that Python brings.
    for entry in SETTINGS["dependency-groups"][name]:
        if isinstance(entry, str):
            yield entry
        else:
            yield from read_group(entry["include-group"])


def describe_build() -> list[str]:
    """List what the extensions are made from, and those that exist."""
    sources = ["setup.py", "pyproject.toml", *files_ending_in(".pyx .pxd .pxi .h")]
    return [
        *(f"{name} {(ROOT / name).stat().st_mtime_ns}" for name in sources),
        *(f"{name}={os.environ.get(name, '')}" for name in ("CC", "CFLAGS")),
        *files_ending_in(".so .pyd"),
    ]


class Environment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._programs = folder / ("Scripts" if os.name == "nt" else "bin")
        if not self._programs.exists():
            venv.create(folder, with_pip=True)

    def run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), *arguments]
        # As if the environment were activated, because some tools start others.
        path = os.pathsep.join([str(self._programs), *os.get_exec_path()])
        variables = os.environ | VARIABLES | {"PATH": path}
        if status := subprocess.call(command, cwd=ROOT, env=variables):
            sys.exit(status)

    def install(self, requirements: list[str]) -> None:
        installed = self._recall("installed")
        if not set(requirements) <= set(installed):
            print(f"Installing packages in {self._folder}...", flush=True)
            self.run(*PIP_INSTALL, *requirements)
            self._remember("installed", sorted({*installed, *requirements}))

    def build(self) -> None:
        if describe_build() != self._recall("built"):
            print("Building forest...", flush=True)
            self.run(*PIP_INSTALL, "--no-deps", "--editable", ".")
            self._remember("built", describe_build())

    def _recall(self, name: str) -> list[str]:
        record = self._folder / f"forest-{name}.txt"
        return record.read_text("utf-8").splitlines() if record.exists() else []

    def _remember(self, name: str, lines: list[str]) -> None:
        (self._folder / f"forest-{name}.txt").write_text("\n".join(lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:19}{job.purpose}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("job", choices=JOBS, metavar="job", help="one of those below")
    parser.add_argument("arguments", nargs="*", default=[], help="passed to the job")
    job = JOBS[parser.parse_args(sys.argv[1:2] or ["--help"]).job]

    folder = ROOT / os.environ.get("FOREST_VENV", ".venv")
    environment = Environment(folder.with_name(folder.name + job.environment))
    environment.install(requirements_of(job))
    if job.builds:
        environment.build()
    for command in job.commands:
        environment.run(*command.split(), *sys.argv[2:])


if __name__ == "__main__":
    main()
