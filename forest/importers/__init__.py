"""One module for each source library. Only these know a library's quirks."""

from importlib import import_module
from typing import Any

from forest.ensemble import Ensemble
from forest.errors import UnsupportedModelError
from forest.importers.files import read_file

__all__ = ["read_file", "to_ensemble"]

# By the package that a model's class, or one of its bases, comes from
_IMPORTERS = {
    "catboost": "forest.importers.catboost",
    "lightgbm": "forest.importers.lightgbm",
    "onnx": "forest.importers.onnx",
    "sklearn": "forest.importers.scikit_learn",
    "treelite": "forest.importers.treelite",
    "xgboost": "forest.importers.xgboost",
    "ydf": "forest.importers.ydf",
}


def to_ensemble(model: Any) -> Ensemble:
    """Import a fitted model of any supported library."""
    for cls in type(model).__mro__:
        importer = _IMPORTERS.get(cls.__module__.partition(".")[0])
        if importer is not None:
            ensemble: Ensemble = import_module(importer).to_ensemble(model)
            return ensemble
    got = (
        f"the class {model.__name__} itself"
        if isinstance(model, type)
        else f"{type(model).__module__}.{type(model).__qualname__}"
    )
    raise UnsupportedModelError(
        "Expected a fitted tree or tree ensemble of scikit-learn, XGBoost, LightGBM, "
        f"CatBoost, ONNX, Treelite or YDF, got {got}."
    )
