"""Fast, exact inference for random forests and other tree ensembles."""

from typing import TYPE_CHECKING, Any

from forest._runtime.loading import import_late

if TYPE_CHECKING:
    from forest import mlflow as mlflow
    from forest import ops
    from forest.batch.api import score_batches, score_file
    from forest.batch.dask.frames import score_dask
    from forest.batch.spark import score_spark
    from forest.compression.compress import compress
    from forest.conversion import convert, load
    from forest.errors import ModelFileError, UnsupportedModelError
    from forest.estimators import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from forest.model import Forest
    from forest.quantile_estimators import (
        ExtraTreesQuantileRegressor,
        RandomForestQuantileRegressor,
    )
    from forest.serving.api import create_app
    from forest.sparsemax_classifier import SparsemaxClassifier

__version__ = "0.2.0"
__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesQuantileRegressor",
    "ExtraTreesRegressor",
    "Forest",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestQuantileRegressor",
    "RandomForestRegressor",
    "SparsemaxClassifier",
    "UnsupportedModelError",
    "compress",
    "convert",
    "create_app",
    "load",
    "ops",
    "score_batches",
    "score_dask",
    "score_file",
    "score_spark",
]

_MODULE_OF = {
    "ExtraTreesClassifier": "forest.estimators",
    "ExtraTreesQuantileRegressor": "forest.quantile_estimators",
    "ExtraTreesRegressor": "forest.estimators",
    "Forest": "forest.model",
    "ModelFileError": "forest.errors",
    "RandomForestClassifier": "forest.estimators",
    "RandomForestQuantileRegressor": "forest.quantile_estimators",
    "RandomForestRegressor": "forest.estimators",
    "SparsemaxClassifier": "forest.sparsemax_classifier",
    "UnsupportedModelError": "forest.errors",
    "compress": "forest.compression.compress",
    "convert": "forest.conversion",
    "create_app": "forest.serving.api",
    "load": "forest.conversion",
    "score_batches": "forest.batch.api",
    "score_dask": "forest.batch.dask.frames",
    "score_file": "forest.batch.api",
    "score_spark": "forest.batch.spark",
}


def __getattr__(name: str) -> Any:
    # mlflow is not in __all__, or `import *` would hide the user's own MLflow.
    if name in ("mlflow", "ops"):
        return import_late(f"forest.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'forest' has no attribute {name!r}")
    value = globals()[name] = getattr(import_late(_MODULE_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
