"""Import ONNX graphs around one tree ensemble, with ONNX Runtime's answers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from forest.core.ensemble import Ensemble
from forest.errors import UnsupportedModelError, require
from forest.importers.onnx.graph import Graph
from forest.importers.onnx.inputs import fold_inputs, input_schema
from forest.importers.onnx.outputs import fold_outputs
from forest.importers.onnx.trees import read_trees


def to_ensemble(model: Any) -> Ensemble:
    """Import a `ModelProto`."""
    if not isinstance(model, onnx.ModelProto):
        raise UnsupportedModelError(
            f"Expected an ONNX ModelProto, got {type(model).__name__}."
        )
    graph = Graph(model)
    fields = read_trees(graph.trees)
    ensemble = Ensemble(
        schema=input_schema(graph, int(fields["feature"].max())),
        source=f"ONNX, from {model.producer_name} {model.producer_version}".strip(),
        **fold_outputs(graph, fields),
    )
    return fold_inputs(graph, ensemble)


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


def source_answers(model: Any, X: Any) -> dict[str, Any]:
    """Return ONNX Runtime's answers, in the terms of `forest.verification`."""
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError(
            "Checking an ONNX model needs ONNX Runtime: pip install onnxruntime."
        ) from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    graph = Graph(model)
    rows = np.asarray(X, graph.input_dtype)
    answers = {}
    for output, answer in zip(
        model.graph.output, session.run(None, {graph.input.name: rows}), strict=True
    ):
        if output.name in graph.label_names:
            answers["predict"] = answer
        elif isinstance(answer, list):
            classes = graph.trees.classes.tolist()
            scores = [[row[label] for label in classes] for row in answer]
            answers["response"] = np.array(scores, np.float32)
        else:
            answers["response"] = answer
    return answers
