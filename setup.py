"""Build the Cython extensions. Everything else is in pyproject.toml."""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march and no -ffast-math: the instruction set is chosen at run time, and fused
# or reordered arithmetic would make the answers depend on the machine.
COMPILE_ARGS = [] if sys.platform == "win32" else ["-O3", "-ffp-contract=off"]
if COMPILE_ARGS and "CFLAGS" not in os.environ:
    COMPILE_ARGS.append("-g0")  # Python's own flags ask for debugging information.
if COMPILE_ARGS and "-O0" in os.environ.get("CFLAGS", "").split():
    COMPILE_ARGS.remove("-O3")  # For a quick build, or a debugger

SHARED_HEADERS = ["forest/_kernels", "forest/_runtime"]
# Cython's support code is compiled once, into this module, and not into each extension.
SHARED_UTILITIES = "forest._runtime._cython_utilities"
N_JOBS = min(os.cpu_count() or 1, 8)
# Any other way to start Cython's workers would run this file again in each.
CAN_FORK = multiprocessing.get_all_start_methods()[0] == "fork"

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[str(source.parent), *SHARED_HEADERS, numpy.get_include()],
        depends=[header.as_posix() for header in Path("forest").rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=COMPILE_ARGS,
    )
    for source in sorted(Path("forest").rglob("*.pyx"))
]
extensions.append(Extension(SHARED_UTILITIES, [], extra_compile_args=COMPILE_ARGS))

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/generated",
        shared_utility_qualified_name=SHARED_UTILITIES,
        nthreads=N_JOBS if CAN_FORK else 0,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": N_JOBS}},
)
