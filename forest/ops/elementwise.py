"""Sums, minima and maxima of sparse tensors, and the gradients of the sums."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest.ops import _native
from forest.ops._arguments import (
    COMPLEX,
    FLOATS,
    INT64_MAX,
    INTEGERS,
    as_data,
    as_indices,
    as_scalar,
    check_rank,
    check_same_shape,
    packed,
    shared_dtype,
)
from forest.ops._keys import canonical_keys, offsets_of, with_small_shape
from forest.ops.tensor import SparseTensor, as_sparse, assemble, is_sparse

_REALS = (*FLOATS, *INTEGERS)
_NUMBERS = (*_REALS, *COMPLEX)


@overload
def sparse_add(a: SparseTensor, b: SparseTensor, thresh: float = 0) -> SparseTensor: ...
@overload
def sparse_add(a: SparseTensor, b: ArrayLike, thresh: float = 0) -> Array: ...
@overload
def sparse_add(a: ArrayLike, b: SparseTensor, thresh: float = 0) -> Array: ...
def sparse_add(a: Any, b: Any, thresh: float = 0) -> SparseTensor | Array:
    """Add two canonical tensors, or a tensor and a dense array.

    An entry that both tensors store is dropped if ``abs(a + b) < thresh``.

    Examples
    --------
    >>> from forest import ops
    >>> a, b = ops.sparse_from_dense([1.0, 2.0]), ops.sparse_from_dense([3.0, -2.0])
    >>> ops.sparse_add(a, b, thresh=0.5).values
    array([4.])
    """
    if not is_sparse(b):
        return sparse_tensor_dense_add(as_sparse("a or b", a), b)
    if not is_sparse(a):
        return sparse_tensor_dense_add(b, a)
    return _merge("add", a, b, thresh)


def sparse_sparse_maximum(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Return the maximum of two canonical tensors at each entry that either stores."""
    return _merge("maximum", a, b)


def sparse_sparse_minimum(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Return the minimum of two canonical tensors at each entry that either stores."""
    return _merge("minimum", a, b)


def sparse_add_grad(
    backprop_val_grad: ArrayLike,
    a_indices: ArrayLike,
    b_indices: ArrayLike,
    sum_indices: ArrayLike,
) -> tuple[Array, Array]:
    """Return the gradients for the values of both operands of `sparse_add`.

    Each entry gets the gradient at its place in the sum, or 0 if it was dropped.
    """
    grad = as_data(backprop_val_grad)
    shared_dtype(_NUMBERS, backprop_val_grad=grad)
    indices = _index_matrices(
        a_indices=a_indices, b_indices=b_indices, sum_indices=sum_indices
    )
    n_summed = len(indices["sum_indices"])
    check_same_shape(backprop_val_grad=grad.shape, sum_values=(n_summed,))
    columns = zip(*(matrix.T for matrix in indices.values()), strict=True)
    largest = [max(int(each.max(initial=0)) for each in axis) for axis in columns]
    shape = tuple(min(index + 1, INT64_MAX) for index in largest)
    a_keys, b_keys, sum_keys = canonical_keys(shape, **indices)
    grad_or_zero = np.append(grad, grad.dtype.type(0))

    def grad_at(keys: Array) -> Array:
        places = np.empty_like(keys)
        _native.sparse.locate(keys, sum_keys, places)
        return grad_or_zero[places]

    return grad_at(a_keys), grad_at(b_keys)


def sparse_tensor_dense_add(a: SparseTensor, b: ArrayLike) -> Array:
    """Return dense `b` plus the entries of `a`, which may be in any order."""
    a, b = as_sparse("a", a), as_data(b)
    shared_dtype(_NUMBERS, a=a.values, b=b)
    check_same_shape(a=a.dense_shape, b=b.shape)
    offsets, total = offsets_of(a.indices, a.dense_shape), b.copy()
    with np.errstate(all="ignore"):
        np.add.at(total.reshape(-1), offsets, a.values)
    return total


def sparse_tensor_dense_add_grad(
    a: SparseTensor, grad: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradients for the values of `a` and for `b`, which is `grad`."""
    a, grad = as_sparse("a", a, keeps_order=True), as_data(grad)
    shared_dtype(_NUMBERS, a=a.values, grad=grad)
    check_same_shape(a=a.dense_shape, grad=grad.shape)
    return grad.take(offsets_of(a.indices, a.dense_shape)), grad


def _merge(
    operation: str, a: SparseTensor, b: SparseTensor, thresh: float = 0
) -> SparseTensor:
    a, b = as_sparse("a", a), as_sparse("b", b)
    allowed = _NUMBERS if operation == "add" else _REALS
    dtype = shared_dtype(allowed, a=a.values, b=b.values)
    check_same_shape(a=a.dense_shape, b=b.dense_shape)
    limit = as_scalar("thresh", thresh, a.values.real.dtype)
    shape, (a_order, b_order) = with_small_shape(a.dense_shape, a.indices, b.indices)

    most, rank = len(a.values) + len(b.values), len(a.dense_shape)
    indices, values = np.empty((most, rank), np.int64), np.empty(most, dtype)
    count = _native.sparse.merge(
        operation,
        (a_order, a.indices, a.values),
        (b_order, b.indices, b.values),
        np.array(shape, np.int64),
        np.array(max(limit.item(), 0), dtype),
        indices,
        values,
    )
    if count < 0:
        canonical_keys(a.dense_shape, a=a.indices, b=b.indices)  # names the fault
        raise ValueError("The indices were altered during the call.")
    indices, values = indices[:count], values[:count]
    if 2 * count < most:  # Views would keep too much that is unused.
        indices, values = indices.copy(), values.copy()
    return assemble(indices, values, a.dense_shape)


def _index_matrices(**operands: ArrayLike) -> dict[str, Array]:
    arrays = {name: as_indices(name, value) for name, value in operands.items()}
    # An empty list does not show its number of columns.
    shapes = {name: each.shape for name, each in arrays.items() if each.shape != (0,)}
    for name, shape in shapes.items():
        check_rank(name, shape, 2)
    ranks = {shape[1] for shape in shapes.values()} or {1}
    if len(ranks) > 1 or 0 in ranks:
        raise ValueError(f"All indices must have one rank of 1 or more, got {shapes}.")
    (rank,) = ranks
    return {name: packed(each.reshape(-1, rank)) for name, each in arrays.items()}
