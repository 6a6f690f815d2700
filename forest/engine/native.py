"""The engine's compiled modules, each loaded on first use."""

from typing import TYPE_CHECKING, Any

from forest._runtime.loading import load_extension

if TYPE_CHECKING:
    from forest import _inference as inference
    from forest.engine import _packing as packing

__all__ = ["inference", "packing"]

_MODULES = {"inference": "forest._inference", "packing": "forest.engine._packing"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return load_extension(_MODULES[name])
