"""The stages of a Spark ML model as plain data, from its files or from its objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from forest.errors import UnsupportedModelError, require

TREE_MODELS = tuple(
    f"{family}{task}Model"
    for family in ("DecisionTree", "RandomForest", "GBT")
    for task in ("Classification", "Regression")
)
TRANSFORMERS = (
    "StringIndexerModel",
    "OneHotEncoderModel",
    "VectorIndexerModel",
    "ImputerModel",
    "VectorAssembler",
)
SEARCHES = ("CrossValidatorModel", "TrainValidationSplitModel")
# Pipelines and searches within one another
MAX_NESTING = 32


@dataclass(frozen=True)
class Stage:
    """One transformer or model.

    Attributes
    ----------
    kind : str
        The name of its class, with the package if that is not Spark's.
    params : mapping
        Its parameters, with their defaults.
    fitted : mapping
        What it has learned, under the names that Spark saves it by.
    trees : Trees or None
    """

    kind: str
    params: Mapping[str, Any]
    fitted: Mapping[str, Any] = field(default_factory=dict)
    trees: "Trees | None" = None

    def columns(self, side: str) -> list[str]:
        """Return the names of its "input" or its "output" columns."""
        names = self.params.get(f"{side}Cols") or [self.params[f"{side}Col"]]
        require(
            isinstance(names, list) and all(isinstance(name, str) for name in names),
            f"the {side} columns of its {self.kind} are not a list of names",
        )
        return names

    @property
    def keeps_invalid(self) -> bool:
        """A row that Spark would skip has no prediction, and so is an error too."""
        rule = self.params.get("handleInvalid", "error")
        require(rule in ("error", "skip", "keep"), "a handleInvalid is unknown")
        return bool(rule == "keep")


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees in Spark's own columns, and a `treeID` for each."""

    nodes: pa.Table
    weights: Sequence[float]
    n_features: int
    n_classes: int | None


def kind_of(class_name: str) -> str:
    is_sparks = class_name.startswith(("org.apache.spark.ml.", "pyspark.ml."))
    return class_name.rpartition(".")[2] if is_sparks else class_name


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedModelError(
            f"Spark's pipelines may be nested at most {MAX_NESTING} deep."
        )
