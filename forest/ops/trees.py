"""Predict with one tree that is given as plain arrays."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest._scipy import is_scipy_sparse
from forest.ops import _native
from forest.ops._arguments import (
    ArgumentTypeError,
    as_array,
    as_indices,
    as_scalar,
    check_rank,
    packed,
)
from forest.ops._keys import run_bounds
from forest.ops._tasks import run_in_spans
from forest.ops.tensor import SparseTensor, as_sparse

# In the units of TASK_COST: a walk down a tree of ordinary depth
_WALK_COST = 64


def tree_predictions(
    input_data: ArrayLike | SparseTensor,
    tree: ArrayLike,
    tree_thresholds: ArrayLike,
    node_per_class_weights: ArrayLike,
    valid_leaf_threshold: float = 1.0,
    input_spec: ArrayLike | None = None,
) -> Array:
    """Predict with one decision tree that is given as arrays.

    The result is float32, of shape (N, C). Each row gets the weights of its leaf,
    divided by the leaf's sample count.

    Parameters
    ----------
    input_data : array, canonical SparseTensor or SciPy sparse array of shape (N, F)
    tree : int array of shape (n, 2)
        Each node's left child and feature. The right child follows the left one,
        node 0 is the root, and a left child of -1 marks a leaf.
    tree_thresholds : array of shape (n,)
        A row goes right if it is above a numeric threshold, or differs from a
        categorical one.
    node_per_class_weights : array of shape (n, C + 1)
        Each node's sample count, then its class counts or sums of targets.
    valid_leaf_threshold : float
        A leaf with fewer samples makes up the difference from its parent.
    input_spec : F flags, optional
        0 for a numeric feature and 1 for a categorical one.

    Examples
    --------
    >>> from forest import ops
    >>> tree, weights = [[1, 0], [-1, 0], [-1, 0]], [[4, 2, 2], [2, 2, 0], [2, 0, 2]]
    >>> ops.tree_predictions([[0.2], [0.9]], tree, [0.5, 0, 0], weights)
    array([[1., 0.],
           [0., 1.]], dtype=float32)
    """
    features = bounds = None
    if isinstance(input_data, SparseTensor) or is_scipy_sparse(input_data):
        entries = as_sparse("input_data", input_data)
        shape = entries.dense_shape
        check_rank("input_data", shape, 2)
        bounds = run_bounds("input_data", entries.indices, shape, shape[:1])
        values = _as_float32("input_data", entries.values)
        features = entries.indices[:, 1].copy()
    else:
        values = _as_float32("input_data", input_data)
        shape = values.shape
        check_rank("input_data", shape, 2)

    # A copy, so that the links stay as the kernel checks them.
    nodes = as_indices("tree", tree).copy()
    thresholds = _as_float32("tree_thresholds", tree_thresholds)
    weights = _as_float32("node_per_class_weights", node_per_class_weights)
    _check_tables(nodes, thresholds, weights)
    enough = as_scalar("valid_leaf_threshold", valid_leaf_threshold, weights.dtype)
    plain_tree = _native.trees.PlainTree(
        nodes,
        thresholds,
        weights,
        float(enough),
        _flags(input_spec, shape[1]),
        shape[1],
    )
    out = np.empty((shape[0], weights.shape[1] - 1), np.float32)
    cost = _WALK_COST * len(out) + out.size
    fill = partial(plain_tree.predict, values.reshape(-1), features, bounds, out)
    run_in_spans(fill, len(out), cost)
    return out


def _as_float32(name: str, value: ArrayLike) -> Array:
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"{name} must hold real numbers, got {array.dtype}.")
    with np.errstate(over="ignore"):
        return packed(array.astype(np.float32, order="C", copy=False))


def _check_tables(nodes: Array, thresholds: Array, weights: Array) -> None:
    count = thresholds.size
    if not (
        count
        and nodes.shape == (count, 2)
        and thresholds.ndim == 1
        and weights.shape[:-1] == (count,)
        and weights.size
    ):
        raise ValueError(
            "tree, tree_thresholds and node_per_class_weights must be [n, 2], [n] and "
            f"[n, C + 1] with n >= 1, got {nodes.shape}, {thresholds.shape} and "
            f"{weights.shape}."
        )


def _flags(input_spec: ArrayLike | None, n_features: int) -> Array | None:
    if input_spec is None:
        return None
    flags = np.asarray(input_spec)
    if flags.shape != (n_features,) or not ((flags == 0) | (flags == 1)).all():
        raise ValueError(
            f"input_spec must hold a 0 or 1 for each of {n_features} features, "
            f"got {flags} of shape {flags.shape}."
        )
    return flags.astype(np.uint8)
