"""Build a copy of the project with GCC's sanitizers, in build/, and test that copy."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
COPIED = "benchmarks data docs examples forest tests"
COPIED += " LICENSE README.md pyproject.toml run.py setup.py"
THREADED = [
    "tests/runtime",
    "tests/storage/test_lazy_loading.py",
    "tests/explain/test_definition.py",
    "tests/quantiles/test_threads.py",
    "tests/training",
    *(f"tests/test_{name}.py" for name in ("estimators", "model", "scoring")),
    *(
        f"tests/ops/test_{name}.py"
        for name in ("elementwise", "matmul", "operators", "simplex", "steps")
    ),
]


class Sanitizer(NamedTuple):
    flags: str
    library: str
    variables: dict[str, str]
    pytest_arguments: list[str]


SANITIZERS = {
    "address": Sanitizer(
        "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all",
        "libasan.so",
        {
            # Python frees little at exit. The soak looks for leaks instead.
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"
            ":quarantine_size_mb=16",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "PYTHONMALLOC": "malloc",
        },
        [],
    ),
    "thread": Sanitizer(
        "-fsanitize=thread",
        "libtsan.so",
        {
            # It cannot see how the libraries that were built without it take turns.
            "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
            # It crashes on the thread that Polars' allocator starts at import.
            "_RJEM_MALLOC_CONF": "background_thread:false",
        },
        # It cannot follow a child that starts threads.
        [*THREADED, "-k", "(thread or n_jobs or test_scoring or ops) and not fork"],
    ),
}


def build_copy(folder, flags):
    """Copy the sources with their dates, so that only what has changed is rebuilt."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in COPIED.split():
        if (ROOT / name).is_dir():
            shutil.rmtree(folder / name, ignore_errors=True)
            built = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(ROOT / name, folder / name, ignore=built)
        else:
            shutil.copy2(ROOT / name, folder)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": flags}, check=True)


def find_library(name):
    compiler = shlex.split(os.environ.get("CC", "gcc"))
    command = [*compiler, f"-print-file-name={name}"]
    return subprocess.check_output(command, text=True).strip()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to pytest.", allow_abbrev=False
    )
    parser.add_argument("sanitizer", choices=SANITIZERS)
    parser.add_argument("--instead", choices=["mutations", "soak"], help="of pytest")
    chosen, arguments = parser.parse_known_args()

    sanitizer, folder = SANITIZERS[chosen.sanitizer], ROOT / "build" / chosen.sanitizer
    build_copy(folder, f"{sanitizer.flags} -g1 -fno-omit-frame-pointer")
    variables = {
        # Python itself is not instrumented, so the library must be loaded ahead of it.
        # That in turn needs the C++ library, for the source libraries' exceptions.
        "LD_PRELOAD": " ".join(map(find_library, [sanitizer.library, "libstdc++.so"])),
        "PYTHONPATH": str(folder),
        **sanitizer.variables,
    }
    # With pytest's usual capture, a report would be lost with the process.
    job = ["pytest", "--capture=sys", *sanitizer.pytest_arguments]
    if chosen.instead:
        job = [f"tests.reliability.{chosen.instead}"]
    command = [sys.executable, "-m", *job, *arguments]
    sys.exit(subprocess.call(command, cwd=folder, env=os.environ | variables))


if __name__ == "__main__":
    main()
