"""The compiled modules of the ops, each loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.ops import _sequences as sequences
    from forest.ops import _simplex as simplex
    from forest.ops import _sparse as sparse
    from forest.ops import _steps as steps
    from forest.ops import _tree as trees

__all__ = ["sequences", "simplex", "sparse", "steps", "trees"]

__getattr__ = extension_getter(
    globals(),
    sequences="forest.ops._sequences",
    simplex="forest.ops._simplex",
    sparse="forest.ops._sparse",
    steps="forest.ops._steps",
    trees="forest.ops._tree",
)
