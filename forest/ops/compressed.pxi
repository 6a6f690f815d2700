# The product of a CSR or CSC matrix, read where it lies, and a dense one.
#
# Uses: products.pxi, and the declarations in _sparse.pyx.

cdef extern from "compressed.h" nogil:
    ctypedef struct Compressed:
        const int64_t* bounds
        const void* indices
        const void* values
        const void* right
        void* left
        Py_ssize_t n_runs
        Py_ssize_t width
        uint64_t n_indexed

    bint row_strip_avx2(const Compressed*, bint is_double, size_t first, size_t size)

cdef struct CompressedJob:
    Compressed matrix
    int kind
    bint has_wide_indices
    bint runs_are_rows
    bint is_inside


def multiply_compressed(
    cnp.ndarray bounds, cnp.ndarray indices, cnp.ndarray values, bint runs_are_rows,
    cnp.ndarray right, cnp.ndarray out, bint avx2,
):
    """Add the product to `out`, which is zero. Tell whether every index was in range.

    `bounds` is the caller's own checked copy, as int64. Each run is a row of `out`, or
    else one of `right`.
    """
    cdef CompressedJob job
    job.matrix = Compressed(
        <int64_t*>cnp.PyArray_DATA(bounds), cnp.PyArray_DATA(indices),
        cnp.PyArray_DATA(values), cnp.PyArray_DATA(right), cnp.PyArray_DATA(out),
        len(bounds) - 1, cnp.PyArray_DIM(out, 1), len(right if runs_are_rows else out),
    )
    job.kind, job.runs_are_rows = cnp.PyArray_TYPE(values), runs_are_rows
    job.has_wide_indices = cnp.PyArray_ITEMSIZE(indices) == 8
    # Read as unsigned, a negative index must be beyond the limit.
    if not job.has_wide_indices:
        job.matrix.n_indexed = min(job.matrix.n_indexed, <uint64_t>1 << 31)
    cdef bint is_real = job.kind == cnp.NPY_FLOAT or job.kind == cnp.NPY_DOUBLE
    cdef bint fits_strips = is_real and runs_are_rows and not job.has_wide_indices
    with nogil:
        # Without any column there is no strip, but the indices must still be checked.
        if avx2 and fits_strips and job.matrix.width:
            job.is_inside = write_row_strips(&job.matrix, job.kind == cnp.NPY_DOUBLE)
        elif avx2:
            add_runs_avx2(&job)
        else:
            add_runs_portable(&job)
    return job.is_inside


cdef bint write_row_strips(const Compressed* job, bint is_double) noexcept nogil:
    cdef:
        Py_ssize_t most = STRIP_VECTORS * VECTOR_BYTES // (8 if is_double else 4)
        Py_ssize_t size, first = 0
    while first < job.width:
        size = min(most, job.width - first)
        if not row_strip_avx2(job, is_double, first, size):
            return False
        first += size
    return True


cdef portable_void add_runs_portable(CompressedJob* job) noexcept nogil:
    add_runs(job)


cdef avx2_void add_runs_avx2(CompressedJob* job) noexcept nogil:
    add_runs(job)


cdef inline void add_runs(CompressedJob* job) noexcept nogil:
    if job.kind == cnp.NPY_FLOAT:
        job.is_inside = add_typed_runs(job[0], <float*>job.matrix.values)
    elif job.kind == cnp.NPY_DOUBLE:
        job.is_inside = add_typed_runs(job[0], <double*>job.matrix.values)
    elif job.kind == cnp.NPY_CFLOAT:
        job.is_inside = add_typed_runs(job[0], <complex64*>job.matrix.values)
    else:
        job.is_inside = add_typed_runs(job[0], <complex128*>job.matrix.values)


cdef inline bint add_typed_runs(
    CompressedJob job, const Inexact* values
) noexcept nogil:
    cdef:
        Compressed matrix = job.matrix
        const Inexact* source
        Inexact* out
        Inexact value
        uint64_t index, row, column
        Py_ssize_t run, entry, i, width = matrix.width
    for run in range(matrix.n_runs):
        for entry in range(matrix.bounds[run], matrix.bounds[run + 1]):
            if job.has_wide_indices:
                index = (<const uint64_t*>matrix.indices)[entry]
            else:
                index = (<const uint32_t*>matrix.indices)[entry]
            if index >= matrix.n_indexed:
                return False
            row = <uint64_t>run if job.runs_are_rows else index
            column = index if job.runs_are_rows else <uint64_t>run
            out = <Inexact*>matrix.left + row * width
            value, source = values[entry], <const Inexact*>matrix.right + column * width
            if width == 1:
                out[0] = out[0] + value * source[0]
                continue
            for i in range(width):
                out[i] = out[i] + value * source[i]
    return True
