"""Fast, exact inference for random forests and other tree ensembles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forest.conversion import convert
    from forest.errors import ModelFileError, UnsupportedModelError
    from forest.model import Forest

__version__ = "0.1.0"
__all__ = ["Forest", "ModelFileError", "UnsupportedModelError", "convert"]

_MODULE_OF = {
    "Forest": "forest.model",
    "ModelFileError": "forest.errors",
    "UnsupportedModelError": "forest.errors",
    "convert": "forest.conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'forest' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULE_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
