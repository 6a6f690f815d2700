"""Build the Cython extensions. Everything else is in pyproject.toml."""

import sys
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march and no -ffast-math: the instruction set is chosen at run time, and fused
# or reordered arithmetic would make the answers depend on the machine.
COMPILE_ARGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-ffp-contract=off"]
MODULES = ["forest._inference", "forest._runtime._cpu", "forest.engine._packing"]

extensions = [
    Extension(
        name,
        [name.replace(".", "/") + ".pyx"],
        include_dirs=["forest/_kernels", numpy.get_include()],
        depends=glob("forest/_kernels/*.h"),
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=COMPILE_ARGS,
    )
    for name in MODULES
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/generated",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    )
)
