# The product of a sparse and a dense matrix, and a dense product read at few places.

cdef extern from "products.h" nogil:
    enum: CACHE_LINE, ENTRIES_AHEAD, INDEX_BYTES_AHEAD, VECTOR_BYTES, STRIP_VECTORS

    ctypedef struct Product:
        const uint64_t* rows
        const uint64_t* columns
        void* values
        Py_ssize_t count
        void* left
        const void* right
        uint64_t n_rows
        uint64_t n_columns
        Py_ssize_t width

    bint add_strip_avx2(const Product*, bint is_double, size_t first, size_t size)

cdef enum:
    MAX_PREFETCH_BYTES = 512  # The processor follows a longer row by itself.
    DOT_LANES = 8

cdef struct Job:
    Product product
    int kind
    bint samples  # Then `values` is written, else `left`.
    bint is_inside


cdef portable_void product_portable(Job* job) noexcept nogil:
    product(job)


cdef avx2_void product_avx2(Job* job) noexcept nogil:
    product(job)


cdef inline void product(Job* job) noexcept nogil:
    if job.kind == cnp.NPY_FLOAT:
        typed_product(job, <float*>job.product.values)
    elif job.kind == cnp.NPY_DOUBLE:
        typed_product(job, <double*>job.product.values)
    elif job.kind == cnp.NPY_CFLOAT:
        typed_product(job, <complex64*>job.product.values)
    else:
        typed_product(job, <complex128*>job.product.values)


cdef inline void typed_product(Job* job, Inexact* values) noexcept nogil:
    if job.samples:
        job.is_inside = write_dots(job.product, values)
    else:
        job.is_inside = add_rows(job.product, values)


cdef bint add_strips(const Product* job, bint is_double) noexcept nogil:
    """Do what `add_rows` does, to the bit, in strips of columns that fit registers."""
    cdef:
        Py_ssize_t most = STRIP_VECTORS * VECTOR_BYTES // (8 if is_double else 4)
        Py_ssize_t size, first = 0
    while first < job.width:
        size = min(most, job.width - first)
        if not add_strip_avx2(job, is_double, first, size):
            return False
        first += size
    return True


cdef inline void prefetch_rows(
    const Product* job, Py_ssize_t entry, size_t row_bytes
) noexcept nogil:
    if row_bytes < VECTOR_BYTES or entry >= job.count:
        return
    cdef:
        size_t left = <size_t>job.left + job.rows[2 * entry] * row_bytes
        size_t right = <size_t>job.right + job.columns[2 * entry] * row_bytes
        size_t offset = 0
    while offset < min(row_bytes, <size_t>MAX_PREFETCH_BYTES):
        prefetch(<const void*>(left + offset))
        prefetch(<const void*>(right + offset))
        offset += CACHE_LINE


cdef inline bint add_rows(Product job, const Inexact* values) noexcept nogil:
    cdef:
        const Inexact* source
        Inexact* out
        Inexact value
        uint64_t row, column
        Py_ssize_t i, entry
    for entry in range(job.count):
        row, column = job.rows[2 * entry], job.columns[2 * entry]
        if row >= job.n_rows or column >= job.n_columns:
            return False
        prefetch_rows(&job, entry + ENTRIES_AHEAD, job.width * sizeof(Inexact))
        out = <Inexact*>job.left + row * job.width
        value, source = values[entry], <const Inexact*>job.right + column * job.width
        for i in range(job.width):
            out[i] = out[i] + value * source[i]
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
    for entry in range(job.count):
        row, column = job.rows[2 * entry], job.columns[2 * entry]
        if row >= job.n_rows or column >= job.n_columns:
            return False
        prefetch_rows(&job, entry + ENTRIES_AHEAD, width * sizeof(Inexact))
        values[entry] = dot(left + row * width, right + column * width, width)
    return True
