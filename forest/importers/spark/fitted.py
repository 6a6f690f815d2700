"""Read PySpark's fitted objects, and ask them for their own predictions."""

import json
from collections.abc import Iterator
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
    from pyspark.sql import SparkSession

    jvm = getattr(SparkSession.active(), "_jvm", None)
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


def predict(
    model: Any, X: Any, columns: list[str], vector: str | None, outputs: dict[str, str]
) -> dict[str, Any]:
    """Transform rows that hold these columns, or that are one column of vectors."""
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    spark = SparkSession.active()
    if vector is not None:
        rows = np.asarray(X, np.float64)
        lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        frame = spark.createDataFrame(
            pa.table({"v": lists.cast(pa.list_(pa.float64()))})
        )
        frame = frame.select(array_to_vector("v").alias(vector))
    else:
        cells = X.items() if hasattr(X, "iloc") else enumerate(X.T.tolist())
        arrays = [pa.array(column, from_pandas=True) for _, column in cells]
        plain = [a.dictionary_decode() if hasattr(a, "indices") else a for a in arrays]
        frame = spark.createDataFrame(pa.table(plain, names=columns))
    result = model.transform(frame)
    collected = result.select(*(f"`{name}`" for name in outputs.values())).collect()
    return {
        method: np.array([row[place] for row in collected])
        for place, method in enumerate(outputs)
    }
