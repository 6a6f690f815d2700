"""Import Spark ML's trees, forests and boosted trees, alone or in a PipelineModel."""

from pathlib import Path
from typing import Any, NamedTuple

from forest._arrays import Array
from forest.core.ensemble import Ensemble
from forest.errors import UnsupportedModelError
from forest.importers._common import as_names
from forest.importers.spark import fitted
from forest.importers.spark.features import Features, find_inputs, takes_vectors
from forest.importers.spark.folders import read_folder
from forest.importers.spark.labels import are_integers
from forest.importers.spark.stages import TRANSFORMERS, Stage, Trees
from forest.importers.spark.trees import read_trees


class _Parts(NamedTuple):
    transformers: list[Stage]
    model: Stage
    trees: Trees
    decoder: Stage | None  # The IndexToString that names the predicted class

    @property
    def features(self) -> str:
        return str(self.model.params["featuresCol"])


def from_file(path: Path) -> Ensemble:
    """Import the folder that a model's ``save`` wrote. That needs no JVM."""
    return _import(*read_folder(path))


def to_ensemble(model: Any) -> Ensemble:
    """Import a fitted object of ``pyspark.ml``."""
    from pyspark import __version__

    return _import(_stages_of(model), __version__)


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return Spark's predictions for the model's columns, in their order."""
    parts = _divide(_stages_of(model))
    params = parts.model.params
    outputs = {"predict": params["predictionCol"]}
    if parts.decoder is not None:
        [outputs["predict"]] = parts.decoder.columns("output")
    if parts.trees.n_classes is not None and params["probabilityCol"]:
        outputs["predict_proba"] = params["probabilityCol"]
    columns, _ = find_inputs(parts.transformers, parts.features)
    if takes_vectors(parts.transformers, parts.features, parts.trees.n_features):
        return fitted.predict(model, fitted.frame_of_vectors(X, columns[0]), outputs)
    integers = {
        name
        for stage in parts.transformers
        for name, labels in zip(
            stage.columns("input"), stage.fitted.get("labelsArray", ()), strict=False
        )
        if are_integers(labels)
    }
    return fitted.predict(model, fitted.frame_of_columns(X, columns, integers), outputs)


def _stages_of(model: Any) -> list[Stage]:
    return [fitted.as_stage(member) for member in fitted.members_of(model)]


def _import(stages: list[Stage], version: str) -> Ensemble:
    parts = _divide(stages)
    labels: Array | None = None
    if parts.decoder is not None:
        labels = as_names(parts.decoder.params["labels"])
    fields = read_trees(parts.model, parts.trees, labels)
    features = Features(
        parts.transformers, parts.features, parts.trees.n_features, fields
    )
    return Ensemble(schema=features.schema(), source=f"Spark ML {version}", **fields)


def _divide(stages: list[Stage]) -> _Parts:
    """Find the model, or raise an error that names each unsupported stage."""
    found = [(place, s.trees) for place, s in enumerate(stages) if s.trees is not None]
    if len(found) != 1:
        kinds = ", ".join(stage.kind for stage in stages[:20]) or "no stage"
        raise UnsupportedModelError(
            "Expected one fitted decision tree, random forest or gradient-boosted "
            f"model of Spark ML, got {kinds}."
        )
    [(place, trees)] = found
    before, model, after = stages[:place], stages[place], stages[place + 1 :]
    decoder = None
    if after and trees.n_classes is not None and _names_classes(after[0], model):
        decoder = after.pop(0)
    unsupported = [stage.kind for stage in before if stage.kind not in TRANSFORMERS]
    unsupported += [f"{stage.kind} after the model" for stage in after]
    if unsupported:
        raise UnsupportedModelError(
            "These stages of the Spark model are not supported: "
            f"{', '.join(unsupported)}. "
            f"The model may follow {', '.join(TRANSFORMERS)}, and a classifier may be "
            "followed by an IndexToString that has its labels."
        )
    return _Parts(before, model, trees, decoder)


def _names_classes(stage: Stage, model: Stage) -> bool:
    return (
        stage.kind == "IndexToString"
        and bool(stage.params.get("labels"))
        and stage.columns("input") == [model.params["predictionCol"]]
    )
