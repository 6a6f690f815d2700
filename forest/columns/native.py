"""The compiled loops over cells, loaded on first use."""

from typing import TYPE_CHECKING, Any

from forest._runtime.loading import load_extension

if TYPE_CHECKING:
    from forest.columns import _lanes as lanes

__all__ = ["lanes"]


def __getattr__(name: str) -> Any:
    if name != "lanes":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return load_extension("forest.columns._lanes")
