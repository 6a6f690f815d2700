"""Read PySpark's fitted objects, and ask them for their own predictions."""

import json
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from forest.errors import UnsupportedModelError
from forest.importers.spark.stages import (
    SEARCHES,
    TREE_MODELS,
    Stage,
    Trees,
    check_nesting,
    kind_of,
)

_SPLIT = pa.struct(
    {
        "featureIndex": pa.int32(),
        "leftCategoriesOrThreshold": pa.list_(pa.float64()),
        "numCategories": pa.int32(),
    }
)
_NODES = pa.schema(
    {
        **dict.fromkeys(["treeID", "id", "leftChild", "rightChild"], pa.int32()),
        "prediction": pa.float64(),
        "impurityStats": pa.list_(pa.float64()),
        "split": _SPLIT,
    }
)


def members_of(model: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the transformers and models that a pipeline or a search runs, in order."""
    check_nesting(depth)
    if _kind(model) == "PipelineModel":
        for stage in model.stages:
            yield from members_of(stage, depth + 1)
    elif _kind(model) in SEARCHES:
        yield from members_of(model.bestModel, depth + 1)
    else:
        yield model


def as_stage(member: Any) -> Stage:
    kind = _kind(member)
    if not hasattr(member, "extractParamMap"):
        return Stage(kind, {})
    params = {param.name: value for param, value in member.extractParamMap().items()}
    if kind in TREE_MODELS:
        return Stage(kind, params, trees=_trees(member, kind))
    fitted = {}
    if kind == "StringIndexerModel":
        fitted["labelsArray"] = [list(labels) for labels in member.labelsArray]
    elif kind == "OneHotEncoderModel":
        fitted["categorySizes"] = list(member.categorySizes)
    elif kind == "VectorIndexerModel":
        fitted["numFeatures"] = member.numFeatures
        fitted["categoryMaps"] = member.categoryMaps
    elif kind == "ImputerModel":
        fitted = member.surrogateDF.first().asDict()
    return Stage(kind, params, fitted)


def _kind(member: Any) -> str:
    return kind_of(f"{type(member).__module__}.{type(member).__qualname__}")


def _trees(model: Any, kind: str) -> Trees:
    """Fetch each tree as JSON, in one call.

    Saving the model would need a folder that the driver shares with the executors.
    """
    jvm = getattr(_session(), "_jvm", None)
    if jvm is None:
        raise UnsupportedModelError(
            "A model of Spark Connect keeps its trees on the server. Save it, and give "
            "the folder to forest.load."
        )
    package = jvm.org.apache.spark.ml.tree
    flatten = getattr(
        getattr(package, "DecisionTreeModelReadWrite$NodeData$"), "MODULE$"
    )
    jackson = jvm.com.fasterxml.jackson
    mapper = jackson.databind.ObjectMapper()
    mapper.registerModule(jackson.module.scala.DefaultScalaModule())
    # A split's getter fails for a leaf, and the fields are all that is needed.
    visibility = getattr(jackson.annotation, "JsonAutoDetect$Visibility")
    mapper.setVisibility(jackson.annotation.PropertyAccessor.GETTER, visibility.NONE)
    mapper.setVisibility(jackson.annotation.PropertyAccessor.FIELD, visibility.ANY)

    is_one_tree = kind.startswith("DecisionTree")
    tables = []
    for number, tree in enumerate([model] if is_one_tree else model.trees):
        listed = flatten.build(tree._java_obj.rootNode(), 0)._1()
        nodes = json.loads(mapper.writeValueAsString(listed))
        rows = [node | {"treeID": number} for node in nodes]
        tables.append(pa.Table.from_pylist(rows, _NODES))
    weights = [1.0] if is_one_tree else model.treeWeights
    n_classes = model.numClasses if kind.endswith("ClassificationModel") else None
    return Trees(pa.concat_tables(tables), weights, model.numFeatures, n_classes)


def frame_of_vectors(X: Any, name: str) -> Any:
    from pyspark.ml.functions import array_to_vector

    rows = pa.array(np.asarray(X, np.float64).tolist())
    frame = _session().createDataFrame(pa.table({"row": rows}))
    return frame.select(array_to_vector("row").alias(name))


def frame_of_columns(X: Any, names: list[str], integers: Container[str]) -> Any:
    """Take a pandas frame or an array, in which a null makes floats of integers."""
    columns = X.items() if hasattr(X, "iloc") else enumerate(X.T.tolist())
    arrays = []
    for name, (_, cells) in zip(names, columns, strict=True):
        array = pa.array(cells, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if name in integers and pa.types.is_floating(array.type):
            array = array.cast(pa.int64())
        arrays.append(array)
    return _session().createDataFrame(pa.table(arrays, names=names))


def predict(model: Any, frame: Any, outputs: dict[str, str]) -> dict[str, Any]:
    """Transform a frame, and return the column that `outputs` names for each method."""
    result = model.transform(frame)
    collected = result.select(*(f"`{name}`" for name in outputs.values())).collect()
    return {
        method: np.array([row[place] for row in collected])
        for place, method in enumerate(outputs)
    }


def _session() -> Any:
    from pyspark.sql import SparkSession

    return SparkSession.active()
