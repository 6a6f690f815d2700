"""Python's operators on a `SparseTensor`, in terms of the named ops."""

from typing import Any

import numpy as np

from forest._arrays import Array
from forest._scipy import is_scipy_sparse
from forest.ops._arguments import as_data, as_scalar
from forest.ops._keys import keys_of
from forest.ops.elementwise import sparse_add, sparse_tensor_dense_add
from forest.ops.matmul import sparse_tensor_dense_matmul
from forest.ops.tensor import (
    SparseTensor,
    as_sparse,
    assemble,
    is_sparse,
    sparse_reorder,
)


def times_dense(a: SparseTensor, b: Any) -> Array:
    return NotImplemented if is_sparse(b) else sparse_tensor_dense_matmul(a, b)


def dense_times(b: Any, a: SparseTensor) -> Array:
    if is_scipy_sparse(b):
        return NotImplemented
    # The adjoint conjugates as it transposes, which the second conjugate undoes.
    return sparse_tensor_dense_matmul(a, as_data(b), True, True).conj().T


def add(a: SparseTensor, b: Any) -> SparseTensor | Array:
    if not is_sparse(b):
        return sparse_tensor_dense_add(a, b)
    return sparse_add(_summed(a), _summed(b))


def negative(a: Any) -> Any:
    if not is_sparse(a):
        return -as_data(a)
    a = as_sparse("a", a)
    return assemble(a.indices.copy(), -a.values, a.dense_shape)


def scale(a: SparseTensor, factor: Any) -> SparseTensor:
    if is_sparse(factor) or np.ndim(factor):
        return NotImplemented
    a = as_sparse("a", a)
    dtype, factor_dtype = a.values.dtype, np.asarray(factor).dtype
    if dtype.kind == "b" or not np.can_cast(factor_dtype, dtype, "same_kind"):
        raise TypeError(
            f"The tensor is {dtype} but the factor is {factor!r}. Nothing is promoted."
        )
    values = a.values * as_scalar("The factor", factor, dtype)
    return assemble(a.indices.copy(), values, a.dense_shape)


def _summed(a: SparseTensor) -> SparseTensor:
    """Return the canonical tensor in which repeated entries have been added up."""
    a = as_sparse("a", a)
    keys = keys_of(a.indices, a.dense_shape)
    if (keys[1:] > keys[:-1]).all():
        return a
    a = sparse_reorder(a)
    firsts = np.flatnonzero(np.append(True, np.diff(a.indices, axis=0).any(axis=1)))
    sums = np.add.reduceat(a.values, firsts, dtype=a.values.dtype)
    return assemble(a.indices[firsts], sums, a.dense_shape)
