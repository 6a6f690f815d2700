"""Find the importer of a fitted model, by the library that defines its class."""

from types import ModuleType
from typing import Any

from forest._runtime.loading import import_late
from forest.core.ensemble import Ensemble
from forest.errors import UnsupportedModelError
from forest.importers.composite import Composite, Imported
from forest.model import Forest, predictor_of

# By the package that a model's class, or one of its bases, comes from
_IMPORTERS = {
    "catboost": "forest.importers.catboost",
    "lightgbm": "forest.importers.lightgbm",
    "onnx": "forest.importers.onnx.model",
    "pyspark": "forest.importers.spark.model",
    "sklearn": "forest.importers.scikit_learn.models",
    "treelite": "forest.importers.treelite",
    "xgboost": "forest.importers.xgboost",
    "ydf": "forest.importers.ydf",
}
_METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "apply")


def to_model(model: Any) -> Imported:
    """Import a fitted model of any supported library, or a wrapper around some."""
    if isinstance(model, Forest):
        return Composite.from_stored(predictor_of(model).stored)
    imported: Imported = _importer_of(model).to_ensemble(model)
    return imported


def to_ensemble(model: Any) -> Ensemble:
    """Import a model that is known to be one ensemble of trees."""
    ensemble = to_model(model)
    assert isinstance(ensemble, Ensemble)
    return ensemble


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return the results of a model's own library, by the name of the method.

    The name "response" stands for a classifier's probabilities and any other model's
    predictions. A result that the library computes in float32 has that dtype.
    """
    importer = _importer_of(model)
    if hasattr(importer, "source_results"):
        return dict(importer.source_results(model, X))
    return {name: getattr(model, name)(X) for name in _METHODS if hasattr(model, name)}


def importer_named(library: str) -> ModuleType:
    return import_late(_IMPORTERS[library])


def _importer_of(model: Any) -> ModuleType:
    for cls in type(model).__mro__:
        importer = _IMPORTERS.get(cls.__module__.partition(".")[0])
        if importer is not None:
            return import_late(importer)
    got = (
        f"the class {model.__name__} itself"
        if isinstance(model, type)
        else f"{type(model).__module__}.{type(model).__qualname__}"
    )
    raise UnsupportedModelError(
        "Expected a fitted tree or tree ensemble of scikit-learn, XGBoost, LightGBM, "
        f"CatBoost, ONNX, Spark ML, Treelite or YDF, got {got}."
    )
