"""The engine's compiled modules, each loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest import _inference as inference
    from forest.engine import _packing as packing

__all__ = ["inference", "packing"]

__getattr__ = extension_getter(
    globals(), inference="forest._inference", packing="forest.engine._packing"
)
