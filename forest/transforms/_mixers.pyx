"""The loops of the steps that mix columns. Each adds in one order, for any block."""

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t

from forest.transforms.floats cimport is_absent, rounded


cdef extern from "compiler.h" nogil:
    # All that such a function calls is inlined, and vectorised for its instruction set.
    ctypedef void portable_void "INLINE_CALLEES void"
    ctypedef void avx2_void "AVX2 INLINE_CALLEES void"

cnp.import_array()

ctypedef fused real:
    float
    double

# As in forest.transforms.mixers
cdef enum:
    L1, L2, MAX


cdef cnp.ndarray new_block(Py_ssize_t n_rows, Py_ssize_t n_columns, int kind):
    cdef cnp.npy_intp[2] shape = [n_rows, n_columns]
    return cnp.PyArray_ZEROS(2, shape, kind, 0)


cdef inline void multiply_row(
    const double* x, const int32_t* factors, const int32_t* bounds,
    Py_ssize_t n_outputs, int size, bint marks_absent, double* out,
) noexcept nogil:
    cdef:
        Py_ssize_t output, index
        double product
        bint lacks_a_factor
    for output in range(n_outputs):
        product, lacks_a_factor = 1, False
        for index in range(bounds[output], bounds[output + 1]):
            product = rounded(product * x[factors[index]], size)
            lacks_a_factor |= marks_absent and is_absent(x[factors[index]])
        if marks_absent:
            product = -0.0 if lacks_a_factor else product + 0.0
        out[output] = product


def multiply(
    const double[:, ::1] block not None, const int32_t[::1] factors not None,
    const int32_t[::1] bounds not None, int size, bint marks_absent,
):
    """Return a product for each run of factors, rounding to `size` after each."""
    cdef:
        Py_ssize_t row, n = bounds.shape[0] - 1
        cnp.ndarray result = new_block(block.shape[0], n, cnp.NPY_DOUBLE)
        double* out = <double*>cnp.PyArray_DATA(result)
        const double* x
    with nogil:
        for row in range(block.shape[0]):
            x = &block[row, 0]
            if size == 8 and not marks_absent:  # The usual case gets a loop of its own.
                multiply_row(x, &factors[0], &bounds[0], n, 8, False, out)
            else:
                multiply_row(x, &factors[0], &bounds[0], n, size, marks_absent, out)
            out += n
    return result


cdef inline void add_multiple(
    real* sums, const real* weights, real x, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        sums[i] += x * weights[i]


cdef inline void add_dense_row(
    real* sums, const real* weights, const double* x, Py_ssize_t n, Py_ssize_t width
) noexcept nogil:
    """Add four inputs in each pass over the sums, which leaves their order as it is."""
    cdef:
        Py_ssize_t i, start = 0
        const real* w
        real a, b, c, d
    while start + 4 <= n:
        w = weights + start * width
        a, b = <real>x[start], <real>x[start + 1]
        c, d = <real>x[start + 2], <real>x[start + 3]
        for i in range(width):
            sums[i] = (
                sums[i] + a * w[i] + b * w[width + i] + c * w[2 * width + i]
                + d * w[3 * width + i]
            )
        start += 4
    for i in range(start, n):
        add_multiple(sums, weights + i * width, <real>x[i], width)


cdef portable_void add_portable(
    real* sums, const real* weights, const double* x, Py_ssize_t n, Py_ssize_t width
) noexcept nogil:
    add_dense_row(sums, weights, x, n, width)


cdef avx2_void add_avx2(
    real* sums, const real* weights, const double* x, Py_ssize_t n, Py_ssize_t width
) noexcept nogil:
    add_dense_row(sums, weights, x, n, width)


cdef cnp.ndarray project_dense(
    const real[:, ::1] weights, const double[:, ::1] block, bint avx2
):
    cdef:
        Py_ssize_t row, n = weights.shape[0], width = weights.shape[1]
        int kind = cnp.NPY_FLOAT if real is float else cnp.NPY_DOUBLE
        cnp.ndarray result = new_block(block.shape[0], width, kind)
        real* sums = <real*>cnp.PyArray_DATA(result)
    with nogil:
        for row in range(block.shape[0]):
            if avx2:
                add_avx2(sums, &weights[0, 0], &block[row, 0], n, width)
            else:
                add_portable(sums, &weights[0, 0], &block[row, 0], n, width)
            sums += width
    return result


cdef cnp.ndarray project_sparse(const real[:, ::1] weights, tuple block):
    cdef:
        const double[::1] values = block[0]
        const int32_t[::1] columns = block[1], ends = block[2]
        Py_ssize_t row, i, width = weights.shape[1]
        int kind = cnp.NPY_FLOAT if real is float else cnp.NPY_DOUBLE
        cnp.ndarray result = new_block(ends.shape[0] - 1, width, kind)
        real* sums = <real*>cnp.PyArray_DATA(result)
    with nogil:
        for row in range(ends.shape[0] - 1):
            for i in range(ends[row], ends[row + 1]):
                add_multiple(sums, &weights[columns[i], 0], <real>values[i], width)
            sums += width
    return result


def project(block, cnp.ndarray weights not None, bint avx2):
    """Return a dense or CSR block times the weights, in the dtype of the weights."""
    cdef bint is_narrow = cnp.PyArray_TYPE(weights) == cnp.NPY_FLOAT
    if isinstance(block, tuple):
        if is_narrow:
            return project_sparse[float](weights, block)
        return project_sparse[double](weights, block)
    if is_narrow:
        return project_dense[float](weights, block, avx2)
    return project_dense[double](weights, block, avx2)


def normalize(
    const double[:, ::1] block not None, int norm, int size, int sum_size, double least
):
    """Divide each row by its norm, unless that is below `least`.

    Values are floats of `size` bytes, and their sum is one of `sum_size`.
    """
    cdef:
        Py_ssize_t row, i, width = block.shape[1]
        cnp.ndarray result = new_block(block.shape[0], width, cnp.NPY_DOUBLE)
        double* out = <double*>cnp.PyArray_DATA(result)
        double x, total
    with nogil:
        for row in range(block.shape[0]):
            total = 0
            for i in range(width):
                x = fabs(block[row, i])
                if norm == MAX:
                    total = max(total, x)
                else:
                    x = rounded(x * x, size) if norm == L2 else x
                    total = rounded(total + x, sum_size)
            if norm == L2:
                total = rounded(sqrt(total), sum_size)
            if total < least:
                total = 1
            for i in range(width):
                out[row * width + i] = rounded(block[row, i] / total, size)
    return result
