"""The loops of the sparse ops.

Callers pass packed arrays whose shapes and dtypes agree. The entries of a user's
indices can change at any time, so each is checked as it is turned into an address.
"""

cimport numpy as cnp
from libc.math cimport hypot, hypotf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from forest.ops.dispatch cimport avx2_void, portable_void, prefetch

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

cnp.import_array()


def write_keys(cnp.ndarray indices, cnp.ndarray shape, cnp.ndarray keys):
    """Write each entry's row-major offset, modulo 2**64.

    Return whether all the indices are in range, and whether the keys increase.
    """
    cdef:
        const uint64_t* index = <const uint64_t*>cnp.PyArray_DATA(indices)
        const uint64_t* sizes = <const uint64_t*>cnp.PyArray_DATA(shape)
        int64_t* out = <int64_t*>cnp.PyArray_DATA(keys)
        Py_ssize_t count = len(keys), rank = len(shape)
        Findings found
    with nogil:
        if rank == 2:  # which lets the compiler unroll the usual case
            found = find_keys(index, sizes, 2, count, out)
        else:
            found = find_keys(index, sizes, rank, count, out)
    return found.is_inside, found.is_increasing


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


def merge(str operation, tuple a, tuple b, cnp.ndarray thresh, indices, values):
    """Write the union of two canonical tensors, and return its number of entries.

    Each is a tuple of its keys, indices and values. The keys end in an extra one
    that is above all others.
    """
    cdef:
        Union job
        int kind = cnp.PyArray_TYPE(values)
        bint is_wide = cnp.PyArray_ITEMSIZE(values) == 8
        void* out = cnp.PyArray_DATA(values)
    job.operation = {"add": ADD, "maximum": MAXIMUM, "minimum": MINIMUM}[operation]
    job.a, job.b = entries_of(a[0], a[1], a[2]), entries_of(b[0], b[1], b[2])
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


cdef Entries entries_of(cnp.ndarray keys, cnp.ndarray indices, cnp.ndarray values):
    return Entries(
        <const int64_t*>cnp.PyArray_DATA(keys),
        <const int64_t*>cnp.PyArray_DATA(indices),
        cnp.PyArray_DATA(values),
        cnp.PyArray_DIM(values, 0),
    )


cdef bint run_product(
    cnp.ndarray indices, int axis, cnp.ndarray values, cnp.ndarray left,
    cnp.ndarray right, bint samples, bint avx2,
) noexcept:
    cdef Product job
    job.rows = <const uint64_t*>cnp.PyArray_DATA(indices) + axis
    job.columns = <const uint64_t*>cnp.PyArray_DATA(indices) + 1 - axis
    job.values, job.count = cnp.PyArray_DATA(values), cnp.PyArray_DIM(values, 0)
    job.left, job.n_rows = cnp.PyArray_DATA(left), cnp.PyArray_DIM(left, 0)
    job.right, job.n_columns = cnp.PyArray_DATA(right), cnp.PyArray_DIM(right, 0)
    job.width, job.kind = cnp.PyArray_DIM(right, 1), cnp.PyArray_TYPE(right)
    job.samples = samples
    with nogil:
        if avx2:
            product_avx2(&job)
        else:
            product_portable(&job)
    return job.is_inside
