"""The loops of the steps that mix columns. Each adds in one order, for any block."""

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t

from forest.transforms.floats cimport is_absent, rounded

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


def multiply(
    const double[:, ::1] block not None, const int32_t[::1] factors not None,
    const int32_t[::1] bounds not None, int size, bint marks_absent,
):
    """Return a product for each run of factors, rounding to `size` after each."""
    cdef:
        Py_ssize_t row, output, index, n_outputs = bounds.shape[0] - 1
        cnp.ndarray result = new_block(block.shape[0], n_outputs, cnp.NPY_DOUBLE)
        double* out = <double*>cnp.PyArray_DATA(result)
        double product
        bint lacks_a_factor
    with nogil:
        for row in range(block.shape[0]):
            for output in range(n_outputs):
                product, lacks_a_factor = 1, False
                for index in range(bounds[output], bounds[output + 1]):
                    product = rounded(product * block[row, factors[index]], size)
                    lacks_a_factor |= is_absent(block[row, factors[index]])
                if marks_absent:
                    product = -0.0 if lacks_a_factor else product + 0.0
                out[row * n_outputs + output] = product
    return result


cdef inline void add_multiple(
    real* sums, const real* weights, real x, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    if x != 0:
        for i in range(width):
            sums[i] += x * weights[i]


cdef cnp.ndarray project_as(const real[:, ::1] weights, block):
    cdef:
        const double[:, ::1] dense
        const double[::1] values
        const int32_t[::1] columns, ends
        Py_ssize_t row, i, n_rows, width = weights.shape[1]
        bint is_dense = not isinstance(block, tuple)
    if is_dense:
        dense = block
        n_rows = dense.shape[0]
    else:
        values, columns, ends = block
        n_rows = ends.shape[0] - 1
    cdef:
        int kind = cnp.NPY_FLOAT if real is float else cnp.NPY_DOUBLE
        cnp.ndarray result = new_block(n_rows, width, kind)
        real* sums = <real*>cnp.PyArray_DATA(result)
    with nogil:
        for row in range(n_rows):
            if is_dense:
                for i in range(dense.shape[1]):
                    add_multiple(sums, &weights[i, 0], <real>dense[row, i], width)
            else:
                for i in range(ends[row], ends[row + 1]):
                    add_multiple(sums, &weights[columns[i], 0], <real>values[i], width)
            sums += width
    return result


def project(block, cnp.ndarray weights not None):
    """Return a dense or CSR block times the weights, in the dtype of the weights."""
    if cnp.PyArray_TYPE(weights) == cnp.NPY_FLOAT:
        return project_as[float](weights, block)
    return project_as[double](weights, block)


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
