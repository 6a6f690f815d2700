"""Run a graph in ONNX Runtime, for ``convert(check=...)``."""

import math
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.importers.onnx.graph import Graph, Input
from forest.importers.onnx.outputs import decided_outputs


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return ONNX Runtime's predictions for the model's columns, in their order."""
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
    names = [*graph.labels, *graph.scores]
    results = dict(zip(names, session.run(names, _feeds(graph, X)), strict=True))

    if decided := decided_outputs(graph):
        labels = results[decided.label].ravel()
        if decided.probability:
            return {"predict": labels, "response": results[decided.probability]}
        return {"predict": labels}
    expected = {}
    for name in graph.labels:
        expected["predict"] = results[name]
    for scores in (results[name] for name in graph.scores):
        if isinstance(scores, list):
            classes = graph.trees[0].classes.tolist()
            rows = [[row[label] for label in classes] for row in scores]
            scores = np.array(rows, np.float32)
        # Several nodes of trees sum in float32, even where the result is cast.
        expected["response"] = scores.astype(np.float32) if graph.trees[1:] else scores
    return expected


def _feeds(graph: Graph, X: Any) -> dict[str, Array]:
    """Divide the columns among the inputs, and make up those that nothing needs."""
    if not (isinstance(X, np.ndarray) or hasattr(X, "iloc")):
        raise TypeError(f"Expected an array or a pandas frame, got {type(X).__name__}.")
    n_rows, start = len(X), 0
    feeds = {
        each.name: _blank(each, n_rows)
        for each in graph.inputs
        if each.name not in graph.needed
    }
    for each in graph.columns:
        stop = start + (math.prod(each.shape) or X.shape[1])
        if each.name in graph.needed:
            cells = X.iloc[:, start:stop] if hasattr(X, "iloc") else X[:, start:stop]
            cells = np.asarray(cells, each.dtype)
            feeds[each.name] = cells if each.shape else cells.ravel()
        start = stop
    return feeds


def _blank(source: Input, n_rows: int) -> Array:
    shape = (n_rows, *(size or 1 for size in source.shape))
    return np.full(shape, "" if source.dtype.kind == "O" else 0, source.dtype)
