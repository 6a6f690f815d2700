# The product of a sparse and a dense matrix, and a dense product read at few places.
#
# Each entry names a row of `left` and one of `right`. Those lie anywhere in memory,
# so the rows of later entries are fetched ahead.

cdef enum:
    CACHE_LINE = 64
    ENTRIES_AHEAD = 12
    MAX_PREFETCH_BYTES = 512  # The processor follows a longer row by itself.
    DOT_LANES = 8

cdef struct Product:
    # Every second item is an entry's. Unsigned, so that a negative one is too large.
    const uint64_t* rows
    const uint64_t* columns
    void* values
    Py_ssize_t count
    void* left  # [n_rows, width]
    const void* right  # [n_columns, width]
    uint64_t n_rows
    uint64_t n_columns
    Py_ssize_t width
    int kind
    bint samples  # Then `values` is written, else `left`.
    bint is_inside


cdef portable_void product_portable(Product* job) noexcept nogil:
    product(job)


cdef avx2_void product_avx2(Product* job) noexcept nogil:
    product(job)


cdef inline void product(Product* job) noexcept nogil:
    if job.kind == cnp.NPY_FLOAT:
        typed_product(job, <float*>job.values)
    elif job.kind == cnp.NPY_DOUBLE:
        typed_product(job, <double*>job.values)
    elif job.kind == cnp.NPY_CFLOAT:
        typed_product(job, <complex64*>job.values)
    else:
        typed_product(job, <complex128*>job.values)


cdef inline void typed_product(Product* job, Inexact* values) noexcept nogil:
    if job.samples:
        job.is_inside = write_dots(job[0], values)
    else:
        job.is_inside = add_rows(job[0], values)


cdef inline void prefetch_row(
    const void* matrix, uint64_t row, size_t row_bytes
) noexcept nogil:
    # The row is not yet checked, but a prefetch cannot fault.
    cdef size_t offset = 0, start = <size_t>matrix + row * row_bytes
    while offset < min(row_bytes, <size_t>MAX_PREFETCH_BYTES):
        prefetch(<const void*>(start + offset))
        offset += CACHE_LINE


cdef inline bint add_rows(Product job, const Inexact* values) noexcept nogil:
    cdef:
        const Inexact* right = <const Inexact*>job.right
        const Inexact* sources[4]
        Inexact* out
        Inexact v0, v1, v2, v3
        uint64_t row, column
        Py_ssize_t j, k, entry = 0, width = job.width
        size_t row_bytes = width * sizeof(Inexact)
    while entry < job.count:
        row = job.rows[2 * entry]
        if row >= job.n_rows:
            return False
        out = <Inexact*>job.left + row * width

        # Four entries of one row share its load and store. The sums keep their order.
        while entry + 4 + ENTRIES_AHEAD <= job.count and (
            (job.rows[2 * entry] == row) & (job.rows[2 * entry + 2] == row)
            & (job.rows[2 * entry + 4] == row) & (job.rows[2 * entry + 6] == row)
        ):
            for k in range(4):
                column = job.columns[2 * (entry + k)]
                if column >= job.n_columns:
                    return False
                sources[k] = right + column * width
                prefetch_row(
                    right, job.columns[2 * (entry + k + ENTRIES_AHEAD)], row_bytes
                )
            v0, v1 = values[entry], values[entry + 1]
            v2, v3 = values[entry + 2], values[entry + 3]
            for j in range(width):
                out[j] = (
                    out[j] + v0 * sources[0][j] + v1 * sources[1][j]
                    + v2 * sources[2][j] + v3 * sources[3][j]
                )
            entry += 4

        while entry < job.count and job.rows[2 * entry] == row:
            column = job.columns[2 * entry]
            if column >= job.n_columns:
                return False
            if entry + ENTRIES_AHEAD < job.count:
                prefetch_row(right, job.columns[2 * (entry + ENTRIES_AHEAD)], row_bytes)
                prefetch_row(job.left, job.rows[2 * (entry + ENTRIES_AHEAD)], row_bytes)
            v0, sources[0] = values[entry], right + column * width
            for j in range(width):
                out[j] = out[j] + v0 * sources[0][j]
            entry += 1
    return True


cdef inline Inexact dot(
    const Inexact* x, const Inexact* y, Py_ssize_t width
) noexcept nogil:
    cdef:
        Inexact sums[DOT_LANES]
        Inexact total = 0
        Py_ssize_t i, at, lane, done = width - width % DOT_LANES
    if done:
        for lane in range(DOT_LANES):
            sums[lane] = 0
        for i in range(width // DOT_LANES):
            for lane in range(DOT_LANES):
                at = i * DOT_LANES + lane
                sums[lane] = sums[lane] + x[at] * y[at]
        for lane in range(DOT_LANES):
            total = total + sums[lane]
    for i in range(done, width):
        total = total + x[i] * y[i]
    return total


cdef inline bint write_dots(Product job, Inexact* values) noexcept nogil:
    cdef:
        const Inexact* left = <const Inexact*>job.left
        const Inexact* right = <const Inexact*>job.right
        uint64_t row, column
        Py_ssize_t entry, width = job.width
        size_t row_bytes = width * sizeof(Inexact)
    for entry in range(job.count):
        row, column = job.rows[2 * entry], job.columns[2 * entry]
        if row >= job.n_rows or column >= job.n_columns:
            return False
        if entry + ENTRIES_AHEAD < job.count:
            prefetch_row(left, job.rows[2 * (entry + ENTRIES_AHEAD)], row_bytes)
            prefetch_row(right, job.columns[2 * (entry + ENTRIES_AHEAD)], row_bytes)
        values[entry] = dot(left + row * width, right + column * width, width)
    return True
