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
        bint has_own_indices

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


def multiply_sorted(
    cnp.ndarray indices, cnp.ndarray values, cnp.ndarray right, cnp.ndarray out
):
    """Multiply real entries by a vector, with the bits that their CSR form would give.

    `out` is zero. Tell whether the entries were sorted by row, and in range.
    """
    cdef Product job
    job.rows = <uint64_t*>cnp.PyArray_DATA(indices)
    job.columns, job.count = job.rows + 1, len(values)
    job.values = cnp.PyArray_DATA(values)
    job.left, job.n_rows = cnp.PyArray_DATA(out), len(out)
    job.right, job.n_columns = cnp.PyArray_DATA(right), len(right)
    cdef bint is_done, is_double = cnp.PyArray_TYPE(values) == cnp.NPY_DOUBLE
    with nogil:
        if is_double:
            is_done = write_sorted_sums(job, <const double*>job.values)
        else:
            is_done = write_sorted_sums(job, <const float*>job.values)
    return is_done


cdef bint write_sorted_sums(Product job, const Real* values) noexcept nogil:
    cdef:
        Real sums[MOST_LANES]
        const Real* x = <const Real*>job.right
        size_t place = 0, lanes = VECTOR_BYTES // sizeof(Real)
        uint64_t row, column, last_row = 0
        Py_ssize_t entry
    if not job.n_rows:
        return not job.count
    memset(sums, 0, sizeof(sums))
    for entry in range(job.count):
        row, column = job.rows[2 * entry], job.columns[2 * entry]
        if row != last_row:
            if row < last_row or row >= job.n_rows:
                return False
            (<Real*>job.left)[last_row] = take_total(&sums[0])
            last_row, place = row, 0
        if column >= job.n_columns:
            return False
        prefetch(<const void*>(<size_t>(job.rows + 2 * entry) + INDEX_BYTES_AHEAD))
        sums[place % lanes] += values[entry] * x[column]
        place += 1
    (<Real*>job.left)[last_row] = take_total(&sums[0])
    return True


cdef inline Real take_total(Real* sums) noexcept nogil:
    """Add up a vector's worth of sums as the vector kernel does, and clear them."""
    cdef Real total
    if Real is float:
        total = (sums[0] + sums[4]) + (sums[2] + sums[6])
        total += (sums[1] + sums[5]) + (sums[3] + sums[7])
    else:
        total = (sums[0] + sums[2]) + (sums[1] + sums[3])
    memset(sums, 0, VECTOR_BYTES)
    return total


def multiply_plain_csr(indptr, indices, values, shape, x, bint avx2):
    """Multiply a well-formed CSR matrix of packed real arrays by such a vector.

    Return None for anything else. The checks in Python would take a tenth as long as a
    product of a million entries.
    """
    if not (
        are_plain_vectors(indptr, indices, cnp.NPY_INT32, cnp.NPY_INT64)
        and are_plain_vectors(values, x, cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
        and shape == (len(indptr) - 1, len(x))
        and len(indices) == len(values)
    ):
        return None
    cdef:
        cnp.npy_intp row, n_rows = shape[0]
        cnp.npy_intp[2] product_shape = [n_rows, 1]
        cnp.ndarray copy = indptr.astype("int64")
        const int64_t* bounds = <int64_t*>cnp.PyArray_DATA(copy)
        int64_t signs = 0
    for row in range(1, n_rows + 1):
        signs |= bounds[row] | <int64_t>(<uint64_t>bounds[row] - bounds[row - 1])
    if signs < 0 or bounds[0] or bounds[n_rows] > len(values):
        return None
    out = cnp.PyArray_ZEROS(2, product_shape, cnp.PyArray_TYPE(x), False)
    if not multiply_compressed(copy, indices, values, True, False, x, out, avx2):
        return None
    return out[:, 0]


cdef bint are_plain_vectors(first, second, int one_type, int other_type):
    for array in (first, second):
        if not (
            cnp.PyArray_CheckExact(array)
            and cnp.PyArray_NDIM(array) == 1
            and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(first)
        ):
            return False
    return cnp.PyArray_TYPE(first) in (one_type, other_type)


def multiply_compressed(
    cnp.ndarray bounds, cnp.ndarray indices, cnp.ndarray values, bint runs_are_rows,
    bint has_own_indices, cnp.ndarray right, cnp.ndarray out, bint avx2,
):
    """Add the product to `out`, which is zero. Tell whether every index was in range.

    `bounds` is the caller's own checked copy, as int64. Each run is a row of `out`, or
    else one of `right`. With `has_own_indices`, they are those of `compress_rows`.
    """
    cdef CompressedJob job
    job.matrix = Compressed(
        <int64_t*>cnp.PyArray_DATA(bounds), cnp.PyArray_DATA(indices),
        cnp.PyArray_DATA(values), cnp.PyArray_DATA(right), cnp.PyArray_DATA(out),
        len(bounds) - 1, cnp.PyArray_DIM(out, 1), len(right if runs_are_rows else out),
        cnp.PyArray_ITEMSIZE(indices) == 8, has_own_indices,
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
        size_t lanes = VECTOR_BYTES // sizeof(Real)
        uint64_t column
        int64_t row, entry
    memset(sums, 0, sizeof(sums))
    for row in range(first_row, job.n_runs):
        for entry in range(job.bounds[row], job.bounds[row + 1]):
            column = index_at(job.indices, job.has_wide_indices, entry)
            if column >= job.n_indexed:
                return False
            sums[<size_t>(entry - job.bounds[row]) % lanes] += values[entry] * x[column]
        (<Real*>job.left)[row] = take_total(&sums[0])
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
