"""The loops of the sparse ops.

Callers pass packed arrays whose shapes and dtypes agree. The entries of a user's
indices can change at any time, so each is checked as it is turned into an address.
"""

cimport numpy as cnp
from libc.math cimport fabs, hypot, hypotf
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove, memset

from forest.ops.dispatch cimport Real, avx2_void, portable_void, prefetch

ctypedef float complex complex64
ctypedef double complex complex128

ctypedef fused Inexact:
    float
    double
    complex64
    complex128

ctypedef fused Number:
    int32_t
    int64_t
    float
    double
    complex64
    complex128

include "merging.pxi"
include "products.pxi"
include "compressed.pxi"

cnp.import_array()


def write_keys(cnp.ndarray indices, cnp.ndarray shape, cnp.ndarray keys):
    """Write each entry's row-major offset, modulo 2**64.

    Return whether all the indices are in range, and whether the keys increase.
    """
    cdef KeyStream stream = stream_of(indices, shape)
    with nogil:
        read_keys(&stream, stream.count, <int64_t*>cnp.PyArray_DATA(keys))
    return stream.is_inside, stream.is_increasing


def locate(cnp.ndarray keys, cnp.ndarray among, cnp.ndarray places):
    """Write where each key is among others, or their count. Both kinds increase."""
    cdef:
        const int64_t* wanted = <const int64_t*>cnp.PyArray_DATA(keys)
        const int64_t* held = <const int64_t*>cnp.PyArray_DATA(among)
        int64_t* out = <int64_t*>cnp.PyArray_DATA(places)
        Py_ssize_t i = 0, j = 0, n_wanted = len(keys), n_held = len(among)
        int64_t key, other
    with nogil:
        while i < n_wanted and j < n_held:
            key, other = wanted[i], held[j]
            out[i] = j if key == other else n_held
            i += key <= other
            j += other <= key
        for i in range(i, n_wanted):
            out[i] = n_held


def merge(str operation, tuple a, tuple b, shape, thresh, indices, values):
    """Write the union of two tensors. Return its size, or -1 if one is not canonical.

    Each is a tuple of indices that give its order within `shape`, whose size must fit
    int64, then its own indices and its values.
    """
    cdef:
        Union job
        int kind = cnp.PyArray_TYPE(values)
        bint is_wide = cnp.PyArray_ITEMSIZE(values) == 8
        void* out = cnp.PyArray_DATA(values)
    job.operation = {"add": ADD, "maximum": MAXIMUM, "minimum": MINIMUM}[operation]
    take_operand(&job.a, a, shape)
    take_operand(&job.b, b, shape)
    job.thresh = cnp.PyArray_DATA(thresh)
    job.indices = <int64_t*>cnp.PyArray_DATA(indices)
    job.rank = cnp.PyArray_DIM(indices, 1)
    with nogil:
        if kind == cnp.NPY_FLOAT:
            merge_entries(&job, <float*>out)
        elif kind == cnp.NPY_DOUBLE:
            merge_entries(&job, <double*>out)
        elif kind == cnp.NPY_CFLOAT:
            merge_entries(&job, <complex64*>out)
        elif kind == cnp.NPY_CDOUBLE:
            merge_entries(&job, <complex128*>out)
        elif is_wide:
            merge_entries(&job, <int64_t*>out)
        else:
            merge_entries(&job, <int32_t*>out)
    return job.count


def rows_never_fall(cnp.ndarray indices, int axis):
    """Tell whether a matrix's entries are sorted by their index on this axis."""
    cdef:
        const int64_t* index = <const int64_t*>cnp.PyArray_DATA(indices) + axis
        Py_ssize_t i, count = len(indices)
    with nogil:
        i = 1
        while i < count and index[2 * i - 2] <= index[2 * i]:
            i += 1
    return i >= count


def multiply(indices, int axis, values, right, out, bint avx2):
    """Add ``value * right[column]`` to ``out[row]`` for each entry, in order.

    An entry's row is its index on `axis`. Return whether all were in range.
    """
    return run_product(indices, axis, values, out, right, False, avx2)


def sample_product(indices, int axis, left, right, out, bint avx2):
    """Write ``sum(left[row] * right[column])`` for each entry, as `multiply` does."""
    return run_product(indices, axis, out, left, right, True, avx2)


cdef KeyStream stream_of(cnp.ndarray indices, cnp.ndarray shape) noexcept:
    return KeyStream(
        <const uint64_t*>cnp.PyArray_DATA(indices),
        <const uint64_t*>cnp.PyArray_DATA(shape), cnp.PyArray_DIM(shape, 0),
        cnp.PyArray_DIM(indices, 0), 0, -1, True, True,
    )


cdef take_operand(Operand* operand, tuple parts, shape):
    order, indices, values = parts
    operand.stream, operand.first = stream_of(order, shape), 0
    operand.indices = <const int64_t*>cnp.PyArray_DATA(indices)
    operand.values = cnp.PyArray_DATA(values)


cdef bint run_product(
    cnp.ndarray indices, int axis, cnp.ndarray values, cnp.ndarray left,
    cnp.ndarray right, bint samples, bint avx2,
) noexcept:
    cdef:
        const uint64_t* index = <const uint64_t*>cnp.PyArray_DATA(indices)
        Job job
    job.product = Product(
        index + axis, index + 1 - axis, cnp.PyArray_DATA(values),
        cnp.PyArray_DIM(values, 0), cnp.PyArray_DATA(left), cnp.PyArray_DATA(right),
        cnp.PyArray_DIM(left, 0), cnp.PyArray_DIM(right, 0), cnp.PyArray_DIM(right, 1),
    )
    job.kind, job.samples = cnp.PyArray_TYPE(right), samples
    with nogil:
        if not avx2:
            product_portable(&job)
        elif samples or cnp.PyTypeNum_ISCOMPLEX(job.kind) or not job.product.width:
            product_avx2(&job)
        else:
            job.is_inside = add_strips(&job.product, job.kind == cnp.NPY_DOUBLE)
    return job.is_inside
