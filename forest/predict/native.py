"""The compiled loops of wrappers, loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.predict import _combine as combine

__all__ = ["combine"]

__getattr__ = extension_getter(globals(), combine="forest.predict._combine")
