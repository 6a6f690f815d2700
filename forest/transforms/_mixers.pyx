"""The loops of the steps that mix columns. Each adds in one order, for any block."""

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport INT32_MAX, int32_t

import numpy as np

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


cdef struct FactorTree:
    const int32_t* factors
    const int32_t* outputs
    const int32_t* children  # where those of each node begin


# A node that a row has reached
cdef struct Visit:
    double product
    int32_t node
    int32_t entry  # that gave its last factor


cdef inline int32_t find_child(
    FactorTree tree, int32_t node, int32_t factor
) noexcept nogil:
    """Return the child with this factor, or -1."""
    cdef int32_t middle, low = tree.children[node], high = tree.children[node + 1]
    if low == high:
        return -1
    # The factors of a node's children are usually consecutive.
    if 0 <= factor - tree.factors[low] < high - low:
        middle = low + factor - tree.factors[low]
        if tree.factors[middle] == factor:
            return middle
    while high - low > 1:
        middle = low + (high - low) // 2
        if tree.factors[middle] <= factor:
            low = middle
        else:
            high = middle
    return low if tree.factors[low] == factor else -1


cdef Py_ssize_t visit_products(
    FactorTree tree, const double* values, const int32_t* columns, int32_t n_entries,
    int size, Visit* visits,
) noexcept nogil:
    """List the nodes whose factors a row stores, and return their number."""
    cdef:
        Py_ssize_t at = 0, count = 1
        int32_t entry, child
        Visit visit
    visits[0] = Visit(1, 0, 0)
    while at < count:
        visit = visits[at]
        at += 1
        if tree.children[visit.node] == tree.children[visit.node + 1]:
            continue
        for entry in range(visit.entry, n_entries):
            child = find_child(tree, visit.node, columns[entry])
            if child >= 0 and not is_absent(values[entry]):
                visits[count] = Visit(
                    rounded(visit.product * values[entry], size), child, entry
                )
                count += 1
    return count


def multiply_sparse(
    tuple block not None, const int32_t[::1] factors not None,
    const int32_t[::1] outputs not None, const int32_t[::1] children not None, int size,
):
    """Return the products of CSR rows, whose columns must be distinct, as CSR."""
    cdef:
        const double[::1] values = block[0]
        const int32_t[::1] columns = block[1], ends = block[2]
        FactorTree tree = FactorTree(&factors[0], &outputs[0], &children[0])
        cnp.ndarray scratch = np.empty(factors.shape[0] * sizeof(Visit), np.uint8)
        Visit* visits = <Visit*>cnp.PyArray_DATA(scratch)
        Py_ssize_t row, at, n_visits, count = 0, n_rows = ends.shape[0] - 1
        double[::1] products = np.empty(4 * values.shape[0] + 1)
        int32_t[::1] places = np.empty(products.shape[0], np.int32)
        int32_t[::1] bounds = np.zeros(n_rows + 1, np.int32)
    with nogil:
        for row in range(n_rows):
            n_visits = visit_products(
                tree, &values[ends[row]], &columns[ends[row]],
                ends[row + 1] - ends[row], size, visits,
            )
            if count + n_visits > products.shape[0]:
                with gil:
                    if count + n_visits > INT32_MAX // 2:
                        raise ValueError("The products must fit 32-bit indices.")
                    products = np.resize(products.base, 2 * (count + n_visits))
                    places = np.resize(places.base, products.shape[0])
            for at in range(n_visits):
                if outputs[visits[at].node] >= 0:
                    places[count] = outputs[visits[at].node]
                    products[count] = visits[at].product + 0.0  # which is never -0.0
                    count += 1
            bounds[row + 1] = count
    return products.base[:count], places.base[:count], bounds.base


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


cdef struct Norm:
    int kind
    int size  # of the floats that hold the values
    int sum_size  # of the one that holds their sum
    double least  # below which a row is left as it is


cdef inline void normalize_row(
    Norm norm, const double* x, Py_ssize_t n, double* out
) noexcept nogil:
    cdef:
        Py_ssize_t i
        double total = 0
    if norm.kind == MAX:
        for i in range(n):
            total = max(total, fabs(x[i]))
    elif norm.kind == L1:
        for i in range(n):
            total = rounded(total + fabs(x[i]), norm.sum_size)
    else:
        for i in range(n):
            total = rounded(total + rounded(x[i] * x[i], norm.size), norm.sum_size)
        total = rounded(sqrt(total), norm.sum_size)
    if total < norm.least:
        total = 1
    for i in range(n):
        out[i] = x[i] / total
    if norm.size < 8:
        for i in range(n):
            out[i] = rounded(out[i], norm.size)


def normalize(
    const double[:, ::1] block not None, int kind, int size, int sum_size, double least
):
    """Divide each row by its norm, whose terms are added from the first to the last."""
    cdef:
        Norm norm = Norm(kind, size, sum_size, least)
        Py_ssize_t row, width = block.shape[1]
        cnp.ndarray result = new_block(block.shape[0], width, cnp.NPY_DOUBLE)
        double* out = <double*>cnp.PyArray_DATA(result)
    with nogil:
        for row in range(block.shape[0]):
            normalize_row(norm, &block[row, 0], width, out + row * width)
    return result


def normalize_sparse(
    tuple block not None, int kind, int size, int sum_size, double least
):
    """Do the same for the entries of CSR rows."""
    cdef:
        Norm norm = Norm(kind, size, sum_size, least)
        const double[::1] values = block[0]
        const int32_t[::1] ends = block[2]
        double[::1] out = np.empty(values.shape[0])
        Py_ssize_t row, start
    with nogil:
        for row in range(ends.shape[0] - 1):
            start = ends[row]
            normalize_row(norm, &values[start], ends[row + 1] - start, &out[start])
    return out.base, block[1], block[2]
