"""The compiled loops of wrappers and of quantiles, loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.predict import _combine as combine
    from forest.predict import _quantiles as quantiles

__all__ = ["combine", "quantiles"]

__getattr__ = extension_getter(
    globals(), combine="forest.predict._combine", quantiles="forest.predict._quantiles"
)
