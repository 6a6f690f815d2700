"""Import ONNX graphs around tree ensembles, with ONNX Runtime's predictions."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from forest.core.ensemble import Ensemble
from forest.errors import UnsupportedModelError, require
from forest.importers.onnx.graph import Graph
from forest.importers.onnx.inputs import Features
from forest.importers.onnx.outputs import fold_outputs
from forest.importers.onnx.runtime import source_results
from forest.importers.onnx.thresholds import move_thresholds
from forest.importers.onnx.trees import read_trees

__all__ = ["from_file", "source_results", "to_ensemble"]


def to_ensemble(model: Any) -> Ensemble:
    """Import a `ModelProto`."""
    if not isinstance(model, onnx.ModelProto):
        raise UnsupportedModelError(
            f"Expected an ONNX ModelProto, got {type(model).__name__}."
        )
    graph = Graph(model)
    fields = read_trees(graph.trees)
    features = Features(graph, int(fields["feature"].max()) + 1)
    ensemble = Ensemble(
        schema=features.schema,
        source=f"ONNX, from {model.producer_name} {model.producer_version}".strip(),
        **fold_outputs(graph, fields),
    )
    return move_thresholds(ensemble, features.parts)


def from_file(path: Path) -> Ensemble:
    """Import an .onnx file."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise ValueError(error) from error
    # These follow the graph, so a file that is cut between two fields lacks them.
    imported = {each.domain for each in model.opset_import}
    require(
        imported and all(node.domain in imported for node in model.graph.node),
        "it does not list the operator sets of its nodes",
    )
    return to_ensemble(model)
