"""The compiled loops over cells, loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.transforms import _transform as lanes

__all__ = ["lanes"]

__getattr__ = extension_getter(globals(), lanes="forest.transforms._transform")
