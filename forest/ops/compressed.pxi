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
        bint has_wide_indices

    uint64_t index_at(const void* indices, bint are_wide, int64_t entry)
    Py_ssize_t times_vector_avx2(const Compressed*, bint is_double)
    bint row_strip_avx2(const Compressed*, bint is_double, size_t first, size_t size)

cdef enum:
    MOST_LANES = 8  # of a vector

cdef struct CompressedJob:
    Compressed matrix
    int kind
    bint runs_are_rows
    bint is_inside


def compress_rows(
    cnp.ndarray indices, uint64_t n_columns, cnp.ndarray bounds, cnp.ndarray columns
):
    """Write a matrix's indices as CSR, to uint32 `columns` and zeroed int64 `bounds`.

    Tell whether they were sorted by row, and in range.
    """
    cdef:
        const uint64_t* pairs = <uint64_t*>cnp.PyArray_DATA(indices)
        int64_t* ends = <int64_t*>cnp.PyArray_DATA(bounds) + 1
        uint32_t* out = <uint32_t*>cnp.PyArray_DATA(columns)
        uint64_t row, column, last_row = 0, n_rows = len(bounds) - 1
        Py_ssize_t done = 0, count = len(columns)
    with nogil:
        while done < count:
            row, column = pairs[2 * done], pairs[2 * done + 1]
            if row < last_row or row >= n_rows or column >= n_columns:
                break
            prefetch(<const void*>(<size_t>(pairs + 2 * done) + INDEX_BYTES_AHEAD))
            out[done], last_row = <uint32_t>column, row
            done += 1
            ends[row] = done  # A store each time costs less than a branch.
        for row in range(1, n_rows):
            ends[row] = max(ends[row], ends[row - 1])
    return done == count


def are_compressed_as(
    cnp.ndarray indices, cnp.ndarray bounds, cnp.ndarray columns, bint avx2
):
    """Tell whether the indices are still those that `compress_rows` was given."""
    cdef:
        const uint64_t* pairs = <uint64_t*>cnp.PyArray_DATA(indices)
        Compressed matrix
        uint64_t changes
    matrix.bounds, matrix.n_runs = <int64_t*>cnp.PyArray_DATA(bounds), len(bounds) - 1
    matrix.indices = cnp.PyArray_DATA(columns)
    with nogil:
        if avx2:
            compare_avx2(&matrix, pairs, &changes)
        else:
            compare(&matrix, pairs, &changes)
    return not changes


cdef avx2_void compare_avx2(
    const Compressed* matrix, const uint64_t* pairs, uint64_t* changes
) noexcept nogil:
    compare(matrix, pairs, changes)


cdef inline void compare(
    const Compressed* matrix, const uint64_t* pairs, uint64_t* changes
) noexcept nogil:
    cdef:
        const uint32_t* columns = <const uint32_t*>matrix.indices
        const int64_t* bounds = matrix.bounds
        uint64_t bits = 0, signs = 0
        int64_t row, entry, count = bounds[matrix.n_runs]
    # A loop for each row would be too short to repay its vectors. If the rows never
    # fall, it is enough that each run begins and ends in its own.
    for entry in range(1, count):
        bits |= pairs[2 * entry + 1] ^ columns[entry]
        signs |= pairs[2 * entry] | (pairs[2 * entry] - pairs[2 * entry - 2])
    for row in range(matrix.n_runs):
        if bounds[row] < bounds[row + 1]:
            bits |= pairs[2 * bounds[row]] ^ row
            bits |= pairs[2 * bounds[row + 1] - 2] ^ row
    if count:
        bits |= pairs[1] ^ columns[0]
    changes[0] = bits | signs >> 63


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
        cnp.PyArray_ITEMSIZE(indices) == 8,
    )
    job.kind, job.runs_are_rows = cnp.PyArray_TYPE(values), runs_are_rows
    # Read as unsigned, a negative index must be beyond the limit.
    if not job.matrix.has_wide_indices:
        job.matrix.n_indexed = min(job.matrix.n_indexed, <uint64_t>1 << 31)
    cdef bint is_double = job.kind == cnp.NPY_DOUBLE
    cdef bint has_real_rows = runs_are_rows and (is_double or job.kind == cnp.NPY_FLOAT)
    with nogil:
        if has_real_rows and job.matrix.width == 1:
            job.is_inside = times_vector(&job.matrix, is_double, avx2)
        elif has_real_rows and job.matrix.width > 1 and avx2:
            job.is_inside = write_row_strips(&job.matrix, is_double)
        elif avx2:
            add_runs_avx2(&job)
        else:
            add_runs_portable(&job)
    return job.is_inside


cdef bint times_vector(const Compressed* job, bint is_double, bint avx2) noexcept nogil:
    cdef Py_ssize_t done = times_vector_avx2(job, is_double) if avx2 else 0
    if done < 0:
        return False
    if is_double:
        return write_row_sums(job[0], done, <const double*>job.values)
    return write_row_sums(job[0], done, <const float*>job.values)


cdef bint write_row_sums(
    Compressed job, Py_ssize_t first_row, const Real* values
) noexcept nogil:
    """Deal a row's terms to a vector's worth of sums, so that no addition waits."""
    cdef:
        Real sums[MOST_LANES]
        const Real* x = <const Real*>job.right
        size_t lane, half, lanes = VECTOR_BYTES // sizeof(Real)
        uint64_t column
        int64_t row, entry
    for row in range(first_row, job.n_runs):
        for lane in range(lanes):
            sums[lane] = 0
        for entry in range(job.bounds[row], job.bounds[row + 1]):
            column = index_at(job.indices, job.has_wide_indices, entry)
            if column >= job.n_indexed:
                return False
            sums[<size_t>(entry - job.bounds[row]) % lanes] += values[entry] * x[column]
        half = lanes // 2
        while half:
            for lane in range(half):
                sums[lane] += sums[lane + half]
            half //= 2
        (<Real*>job.left)[row] = sums[0]
    return True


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
    # Constant arguments give the common case of CSC and a vector a loop of its own.
    if job.matrix.width == 1 and not job.runs_are_rows:
        return add_entries(job.matrix, values, False, 1)
    return add_entries(job.matrix, values, job.runs_are_rows, job.matrix.width)


cdef inline bint add_entries(
    Compressed job, const Inexact* values, bint runs_are_rows, Py_ssize_t width
) noexcept nogil:
    cdef:
        const Inexact* source
        Inexact* out
        Inexact value
        uint64_t index
        Py_ssize_t run, entry, i
    for run in range(job.n_runs):
        for entry in range(job.bounds[run], job.bounds[run + 1]):
            index = index_at(job.indices, job.has_wide_indices, entry)
            if index >= job.n_indexed:
                return False
            out, source = <Inexact*>job.left, <const Inexact*>job.right
            out += (run if runs_are_rows else <Py_ssize_t>index) * width
            source += (<Py_ssize_t>index if runs_are_rows else run) * width
            value = values[entry]
            for i in range(width):
                out[i] = out[i] + value * source[i]
    return True
