"""The nodes that move the values within a row, and compute nothing."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from forest._arrays import Array
from forest.errors import require
from forest.importers.onnx.graph import Node
from forest.importers.onnx.tensors import Tensor


def _reshape(node: Node, tensor: Tensor) -> Tensor:
    rows, *shape = _indices(node).tolist()
    if rows == 0 and shape == [-1]:
        shape = [tensor.width]
    if (
        rows not in (-1, 0)
        or min(shape, default=1) < 1
        or math.prod(shape) != tensor.width
    ):
        node.refuse("with a shape that does not keep the rows")
    return replace(tensor, shape=tuple(shape))


def _flatten(node: Node, tensor: Tensor) -> Tensor:
    if node.get("axis", 1) != 1:
        node.refuse("along this axis")
    return replace(tensor, shape=(tensor.width,))


def _squeeze(node: Node, tensor: Tensor) -> Tensor:
    """Drop axes of one value. ML.NET also does so by summing along them."""
    axes = {_axis(node, axis, len(tensor.shape)) for axis in _axes(node)}
    if any(tensor.shape[axis] != 1 for axis in axes):
        node.refuse("along an axis of several values")
    if node.op == "ReduceSum" and node.get("keepdims", 1):
        return tensor
    shape = tuple(size for axis, size in enumerate(tensor.shape) if axis not in axes)
    return replace(tensor, shape=shape)


def _unsqueeze(node: Node, tensor: Tensor) -> Tensor:
    axes, shape = _axes(node), list(tensor.shape)
    for axis in sorted(_axis(node, axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return replace(tensor, shape=tuple(shape))


def _gather(node: Node, tensor: Tensor) -> Tensor:
    places = _indices(node)
    axis = _long_axis(node, node.get("axis", 0), tensor)
    shape = (*tensor.shape[:axis], *places.shape, *tensor.shape[axis + 1 :])
    places = places.ravel()
    return tensor.take(np.where(places < 0, places + tensor.width, places), shape)


def _extract(node: Node, tensor: Tensor) -> Tensor:
    places = _indices(node).ravel()
    axis = _long_axis(node, -1, tensor)
    return tensor.take(places, (*tensor.shape[:axis], len(places)))


def _concatenate(node: Node, tensors: list[Tensor]) -> Tensor:
    require(tensors, "a Concat has no input")
    first = tensors[0]
    require(
        all(
            t.dtype == first.dtype and len(t.shape) == len(first.shape) for t in tensors
        ),
        "the inputs of a Concat differ in type",
    )
    shape = [1] * len(first.shape)
    for tensor in tensors:
        axis = _long_axis(node, node.get("axis", 1), tensor)
    shape[axis] = sum(tensor.width for tensor in tensors)
    parts = tuple(part for tensor in tensors for part in tensor.parts)
    return Tensor(tuple(shape), first.dtype, parts)


def _vectorize(node: Node, tensors: list[Tensor]) -> Tensor:
    widths = [tensor.width for tensor in tensors]
    if not tensors or node.array("inputdimensions").tolist() != widths:
        node.refuse("where it pads or cuts its inputs")
    parts = (part for t in tensors for part in t.as_floats(node, np.float32).parts)
    return Tensor((sum(widths),), np.dtype(np.float32), tuple(parts))


def _indices(node: Node) -> Array:
    indices = node.constant(1)
    require(
        indices is not None and indices.dtype.kind == "i",
        f"a {node.op} needs constant integers",
    )
    return np.asarray(indices, np.int64)


def _axes(node: Node) -> list[int]:
    axes = node.array("axes") if node.constant(1) is None else _indices(node).ravel()
    if not len(axes):
        node.refuse("without axes")
    return axes.tolist()


def _axis(node: Node, axis: int, n_axes: int) -> int:
    """Turn an axis of the whole tensor into one of the `n_axes` of its rows."""
    if not (1 <= axis <= n_axes or -n_axes <= axis <= -1):
        node.refuse("along this axis")
    return axis - 1 if axis > 0 else axis + n_axes


def _long_axis(node: Node, axis: int, tensor: Tensor) -> int:
    """Make sure that all of a row's values lie along this axis."""
    axis = _axis(node, axis, len(tensor.shape))
    if tensor.shape[axis] != tensor.width:
        node.refuse("along this axis")
    return axis


MOVES: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "Identity": lambda _, tensor: tensor,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "ReduceSum": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Gather": _gather,
    "ArrayFeatureExtractor": _extract,
}
JOINS: dict[str, Callable[[Node, list[Tensor]], Tensor]] = {
    "Concat": _concatenate,
    "FeatureVectorizer": _vectorize,
}
