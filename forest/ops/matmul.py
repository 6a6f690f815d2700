"""The product of a sparse and a dense matrix, and its gradient."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest._runtime import cuda
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import import_late
from forest._runtime.threads import count_threads
from forest.ops import _native
from forest.ops._arguments import (
    COMPLEX,
    FLOATS,
    as_data,
    check_rank,
    check_same_shape,
    is_packed,
    packed,
    shared_dtype,
)
from forest.ops._keys import offsets_of, out_of_range
from forest.ops._tasks import TASK_COST, run_in_spans
from forest.ops.tensor import SparseTensor, as_sparse

_CACHE_LINE = 64
_READS_TO_REPAY_A_COPY = 24  # of each row
_MAX_GPU_SIZE = 2**31 - 1  # cuSPARSE is given 32-bit indices.


def sparse_tensor_dense_matmul(
    a: SparseTensor, b: ArrayLike, adjoint_a: bool = False, adjoint_b: bool = False
) -> Array:
    """Return the dense product ``a @ b``, conjugate-transposing those that are flagged.

    The entries of `a` may be in any order, and only those stored take part. If `b` is
    on a GPU, the product is made there and is a CuPy array.
    """
    gpu = cuda.gpu_of(b)
    if gpu is not None:
        with cuda.finishing(gpu) as cupy:
            a, there = _operands(a, cuda.as_cupy(b), adjoint_a, adjoint_b)
            return _multiply_on_gpu(cupy, a, bool(adjoint_a), there)
    a, b = _operands(a, as_data(b), adjoint_a, adjoint_b)
    return _multiply(a, bool(adjoint_a), b)


def sparse_tensor_dense_matmul_grad(
    a: SparseTensor,
    b: ArrayLike,
    grad: ArrayLike,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> tuple[Array, Array]:
    """Return the gradients for the values of `a` and for `b`, from the product's."""
    (a, b), grad = _operands(a, as_data(b), adjoint_a, adjoint_b), as_data(grad)
    shared_dtype(None, a=a.values, grad=grad)
    row_axis = 1 if adjoint_a else 0
    check_same_shape(grad=grad.shape, product=(a.dense_shape[row_axis], b.shape[1]))

    left, right = (_for_reading(each, len(a.values)) for each in (grad, b.conj()))
    a_grad = np.empty_like(a.values)
    kernel, avx2 = _native.sparse.sample_product, has_avx2()

    def fill(start: int, stop: int) -> None:
        indices, out = a.indices[start:stop], a_grad[start:stop]
        if not kernel(indices, row_axis, left, right, out, avx2):
            raise out_of_range(a.indices, a.dense_shape)

    run_in_spans(fill, len(a_grad), _cost(a, b))
    b_grad = _multiply(a, not adjoint_a, left)
    return a_grad.conj() if adjoint_a else a_grad, _adjoint_if(adjoint_b, b_grad)


def _adjoint_if(flag: bool, matrix: Array) -> Array:
    return matrix.conj().T if flag else matrix


def _operands(
    a: SparseTensor, b: Array, adjoint_a: bool, adjoint_b: bool
) -> tuple[SparseTensor, Array]:
    """Check the operands, and apply the adjoint to `b`."""
    a = as_sparse("a", a)
    shared_dtype((*FLOATS, *COMPLEX), a=a.values, b=b)
    check_rank("a", a.dense_shape, 2)
    check_rank("b", b.shape, 2)
    b = _adjoint_if(adjoint_b, b)
    a_shape = a.dense_shape[::-1] if adjoint_a else a.dense_shape
    if a_shape[1] != len(b):
        raise ValueError(
            f"Cannot multiply {a_shape} by {b.shape}, the shapes after any adjoint."
        )
    return a, b


def _cost(a: SparseTensor, b: Array) -> int:
    return len(a.values) * (4 + b.shape[1] // 4)


def _for_reading(matrix: Array, n_reads: int) -> Array:
    """Pack a matrix whose rows are read at random, in as few cache lines as pay."""
    fills_lines = matrix.shape[1] * matrix.itemsize % _CACHE_LINE == 0
    if not fills_lines or n_reads <= _READS_TO_REPAY_A_COPY * len(matrix):
        return packed(matrix)
    if is_packed(matrix) and matrix.ctypes.data % _CACHE_LINE == 0:
        return matrix
    memory = np.empty(matrix.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = np.ndarray(matrix.shape, matrix.dtype, memory, start)
    copy[...] = matrix
    return copy


def _multiply(a: SparseTensor, adjoint: bool, b: Array) -> Array:
    kernels, avx2 = _native.sparse, has_avx2()
    row_axis, count, cost = int(adjoint), len(a.values), _cost(a, b)
    values, right = a.values.conj() if adjoint else a.values, _for_reading(b, count)
    product = np.zeros((a.dense_shape[row_axis], b.shape[1]), b.dtype)

    def add_entries(start: int, stop: int) -> None:
        indices, span = a.indices[start:stop], values[start:stop]
        if not kernels.multiply(indices, row_axis, span, right, product, avx2):
            raise out_of_range(a.indices, a.dense_shape)

    def start_of_row(entry: int) -> int:
        rows = a.indices[:, row_axis]
        return bisect_left(rows, rows[entry]) if entry < count else count

    def add_whole_rows(start: int, stop: int) -> None:
        add_entries(start_of_row(start), start_of_row(stop))

    # A row is summed by one thread in stored order, so only sorted rows are shared out.
    is_worth_sharing = cost >= 2 * TASK_COST and count_threads(-1) > 1
    if is_worth_sharing and kernels.rows_never_fall(a.indices, row_axis):
        run_in_spans(add_whole_rows, count, cost)
    else:
        run_in_spans(add_entries, count, cost, n_jobs=1)
    return product


def _multiply_on_gpu(cupy: Any, a: SparseTensor, adjoint: bool, b: Any) -> Array:
    if max(*a.dense_shape, len(a.values)) > _MAX_GPU_SIZE:
        raise ValueError(
            f"On a GPU, a may have {_MAX_GPU_SIZE:,} rows, columns and entries, "
            f"got {a!r}."
        )
    offsets_of(a.indices, a.dense_shape)  # It checks their range.
    (rows, columns), values, shape = a.indices.T, a.values, a.dense_shape
    if adjoint:
        rows, columns, values, shape = columns, rows, values.conj(), shape[::-1]
    if not (len(values) and b.size):
        return cupy.zeros((shape[0], b.shape[1]), b.dtype)
    places = cupy.asarray(rows, np.int32), cupy.asarray(columns, np.int32)
    sparse = import_late("cupyx.scipy.sparse")
    matrix = sparse.coo_matrix((cupy.asarray(values), places), shape=shape)
    return cupy.ascontiguousarray(matrix.tocsr() @ b)
