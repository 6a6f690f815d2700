"""The compiled loops over cells, loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.transforms import _combine as combine
    from forest.transforms import _mixers as mixers
    from forest.transforms import _transform as transform

__all__ = ["combine", "mixers", "transform"]

__getattr__ = extension_getter(
    globals(),
    combine="forest.transforms._combine",
    mixers="forest.transforms._mixers",
    transform="forest.transforms._transform",
)
