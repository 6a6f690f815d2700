"""The compiled modules of the ops, each loaded on first use."""

from typing import TYPE_CHECKING, Any

from forest._runtime.loading import load_extension

if TYPE_CHECKING:
    from forest import _inference as trees
    from forest.ops import _sequences as sequences
    from forest.ops import _simplex as simplex
    from forest.ops import _sparse as sparse
    from forest.ops import _steps as steps

__all__ = ["sequences", "simplex", "sparse", "steps", "trees"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    path = "forest._inference" if name == "trees" else f"forest.ops._{name}"
    module = globals()[name] = load_extension(path)
    return module
