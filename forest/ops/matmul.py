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
from forest._scipy import is_scipy_sparse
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
from forest.ops._compressed import CompressedMatrix
from forest.ops._keys import offsets_of, out_of_range
from forest.ops._tasks import TASK_COST, run_in_spans
from forest.ops.tensor import SparseTensor, as_compressed, as_sparse

_CACHE_LINE = 64
_READS_TO_REPAY_A_COPY = 24  # of each row
_MAX_GPU_SIZE = 2**31 - 1  # cuSPARSE is given 32-bit indices.


def sparse_tensor_dense_matmul(
    a: SparseTensor, b: ArrayLike, adjoint_a: bool = False, adjoint_b: bool = False
) -> Array:
    """Multiply a sparse matrix by a dense matrix or a vector.

    Parameters
    ----------
    a : SparseTensor or SciPy sparse array
        Its entries may be in any order, and only those that are stored take part. The
        CSR and CSC formats are read in place.
    b : array with the dtype of `a`
        If it is on a GPU, the product is computed there and is a CuPy array.
    adjoint_a, adjoint_b : bool, default=False
        Whether to use the conjugate transpose of that operand.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import sparse
    >>> from forest import ops
    >>> matrix = sparse.csr_array([[1.0, 0.0, 2.0], [0.0, 3.0, 0.0]])
    >>> ops.sparse_tensor_dense_matmul(matrix, np.ones(3))
    array([3., 3.])
    """
    if not adjoint_a and (product := _csr_times_vector(a, b)) is not None:
        return product
    gpu = cuda.gpu_of(b)
    if gpu is not None:
        with cuda.finishing(gpu) as cupy:
            there, tensor = cuda.as_cupy(b), as_sparse("a", a, keeps_order=True)
            right = _right_operand(tensor, there, adjoint_a, adjoint_b)
            product = _multiply_on_gpu(cupy, tensor, bool(adjoint_a), right)
            return product[:, 0] if there.ndim == 1 else product
    b = as_data(b)
    is_vector = b.ndim == 1 or (b.ndim == 2 and b.shape[0 if adjoint_b else 1] == 1)
    sums_rows = is_vector and not adjoint_a
    left = _left_operand(a, sums_rows)
    right = _right_operand(left, b, adjoint_a, adjoint_b)
    if isinstance(left, CompressedMatrix):
        left = left.adjoint() if adjoint_a else left
        product = left.multiply(
            _for_reading(right, len(left.values)), _cost(left, right)
        )
    elif sums_rows and right.dtype in FLOATS:
        product = _times_vector(left, right)
    else:
        product = _multiply(left, bool(adjoint_a), right)
    return product[:, 0] if b.ndim == 1 else product


def sparse_tensor_dense_matmul_grad(
    a: SparseTensor,
    b: ArrayLike,
    grad: ArrayLike,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> tuple[Array, Array]:
    """Return the gradients for the values of `a` and for `b`.

    `grad` is the gradient for the result of `sparse_tensor_dense_matmul`.
    """
    a, given, grad = as_sparse("a", a, keeps_order=True), as_data(b), as_data(grad)
    b = _right_operand(a, given, adjoint_a, adjoint_b)
    shared_dtype(None, a=a.values, grad=grad)
    row_axis = 1 if adjoint_a else 0
    shape = a.dense_shape[row_axis], b.shape[1]
    check_same_shape(grad=grad.shape, product=shape[: given.ndim])
    grad = grad.reshape(shape)

    left, right = (_for_reading(each, len(a.values)) for each in (grad, b.conj()))
    a_grad = np.empty_like(a.values)
    kernel, avx2 = _native.sparse.sample_product, has_avx2()

    def fill(start: int, stop: int) -> None:
        indices, out = a.indices[start:stop], a_grad[start:stop]
        if not kernel(indices, row_axis, left, right, out, avx2):
            raise out_of_range(a.indices, a.dense_shape)

    run_in_spans(fill, len(a_grad), _cost(a, b))
    b_grad = _adjoint_if(adjoint_b, _multiply(a, not adjoint_a, left))
    return a_grad.conj() if adjoint_a else a_grad, b_grad.reshape(given.shape)


def _adjoint_if(flag: bool, matrix: Array) -> Array:
    return matrix.conj().T if flag else matrix


def _csr_times_vector(a: Any, b: Any) -> Array | None:
    """Take the short way, if the operands are ordinary and need only one thread."""
    if isinstance(a, SparseTensor) or not is_scipy_sparse(a) or a.format != "csr":
        return None
    if getattr(a.data, "size", 0) >= 2 * TASK_COST:
        return None
    kernel = _native.sparse.multiply_plain_csr
    return kernel(a.indptr, a.indices, a.data, a.shape, b, has_avx2())


def _left_operand(a: Any, prefers_rows: bool) -> SparseTensor | CompressedMatrix:
    if is_scipy_sparse(a) and a.format in ("csr", "csc") and a.ndim == 2:
        return CompressedMatrix.of_scipy(a)
    rows = as_compressed(a) if prefers_rows and isinstance(a, SparseTensor) else None
    return as_sparse("a", a, keeps_order=True) if rows is None else rows


def _right_operand(
    a: SparseTensor | CompressedMatrix, b: Array, adjoint_a: bool, adjoint_b: bool
) -> Array:
    """Check the operands, and return `b` as a matrix, after any adjoint."""
    shared_dtype((*FLOATS, *COMPLEX), a=a.values, b=b)
    check_rank("a", a.dense_shape, 2)
    if b.ndim == 1:
        b = b[np.newaxis] if adjoint_b else b[:, np.newaxis]
    check_rank("b", b.shape, 2)
    b = _adjoint_if(adjoint_b, b)
    a_shape = a.dense_shape[::-1] if adjoint_a else a.dense_shape
    if a_shape[1] != len(b):
        raise ValueError(
            f"Cannot multiply {a_shape} by {b.shape}: the inner sizes differ. These "
            "are the shapes of the sparse and the dense operand, after any transposing."
        )
    return b


def _cost(a: SparseTensor | CompressedMatrix, b: Array) -> int:
    index_cost = 1 if isinstance(a, CompressedMatrix) else 4
    return len(a.values) * (index_cost + b.shape[1] // 4)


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


def _times_vector(a: SparseTensor, b: Array) -> Array:
    """Round as the tensor's CSR form does, so that no result depends on having one."""
    product = np.zeros((a.dense_shape[0], 1), b.dtype)
    if _native.sparse.multiply_sorted(a.indices, a.values, packed(b), product):
        return product
    return _multiply(a, False, b)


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
