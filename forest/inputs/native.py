"""The compiled loop over texts, loaded on first use."""

from typing import TYPE_CHECKING

from forest._runtime.loading import extension_getter

if TYPE_CHECKING:
    from forest.inputs import _texts as texts

__all__ = ["texts"]

__getattr__ = extension_getter(globals(), texts="forest.inputs._texts")
