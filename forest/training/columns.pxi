# Turn each column into keys once, for all trees to share, and read those keys.
# Uses: state, sorting.

cdef enum:
    GAP = 4  # the bytes between two columns of keys

cdef uint32_t SIGN = 0x80000000u
cdef uint32_t TOP_KEY = 0xFFFFFFFFu


cdef inline uint32_t ordered_bits(float value) noexcept nogil:
    """Map floats to integers in the same order, with NaN last and one zero."""
    cdef uint32_t bits = 0
    memcpy(&bits, &value, 4)
    cdef uint32_t negative = -(bits >> 31)
    bits = SIGN + (((bits & ~SIGN) ^ negative) - negative)
    return bits if value == value else TOP_KEY


cdef inline float value_of_bits(uint32_t bits) noexcept nogil:
    cdef float value = 0
    cdef uint32_t negative = (bits >> 31) - 1u
    bits = (((bits - SIGN) ^ negative) - negative) | (negative & SIGN)
    memcpy(&value, &bits, 4)
    return value


cdef inline bint are_close(const Table* table, float low, float high) noexcept nogil:
    cdef float limit = low + table.tolerance
    return high <= limit


cdef inline float read_cell(
    const Table* table, Py_ssize_t row, Py_ssize_t feature
) noexcept nogil:
    cdef float value = 0
    if table.source_rows != NULL:
        row = table.source_rows[row]
    memcpy(
        &value, table.cells + row * table.row_stride + feature * table.column_stride, 4
    )
    return value


cdef inline uint32_t read_key(const Column* column, size_t row) noexcept nogil:
    cdef uint32_t word = 0
    memcpy(&word, column.keys + row * column.width, 4)
    return word & column.mask


cdef inline float read_value(
    const Table* table, size_t row, Py_ssize_t feature
) noexcept nogil:
    """Do as `read_cell` does, but where possible from what is already in the cache."""
    cdef const Column* column = &table.columns[feature]
    if column.values == NULL:
        return read_cell(table, row, feature)
    return column.values[read_key(column, row)]


cdef inline KeyRange gather_keys(
    const State* state, Py_ssize_t feature, uint32_t* keys
) noexcept nogil:
    cdef const Column* column = &state.table.columns[feature]
    return gather(
        state.uses_avx2,
        column.keys,
        column.width,
        column.mask,
        state.node.rows,
        state.node.n_rows,
        keys,
    )


cdef inline KeySet only(uint32_t key) noexcept nogil:
    return KeySet(key, key, key)


cdef inline KeySet keys_on_left(const State* state, const Split* split) noexcept nogil:
    cdef uint32_t missing = state.table.columns[split.feature].missing
    return KeySet(0, split.last_left_key, missing * split.missing_go_left)


@cython.final
cdef class Columns:
    """The keys of a float32 matrix. `encode` must be called once for every column.

    Ranked keys count the distinct values below a row's own, in as few bytes as will
    do. Otherwise a key is the value's own bits, less the low bytes if they are zero in
    the whole column, as they are in small whole numbers. Either way they take no more
    memory than the matrix.
    """

    cdef Table table
    cdef Py_ssize_t n_rows
    cdef bint is_ranked
    cdef Column* columns
    cdef uint8_t* free  # the next unused byte of the memory for keys
    cdef list arrays  # They own what the pointers point to.

    def __init__(self, cnp.ndarray X, float tolerance, bint is_ranked):
        if X.ndim != 2 or X.dtype != np.float32 or not 0 < X.shape[0] <= MAX_ROWS:
            raise ValueError("X must be a float32 matrix of 1 to MAX_ROWS rows.")
        self.arrays = [X]
        self.n_rows = X.shape[0]
        self.is_ranked = is_ranked
        self.columns = <Column*>allocate(self.arrays, X.shape[1], sizeof(Column))
        # One block gets huge pages, and what narrow keys leave of it is never touched.
        # A key is read as four bytes, so each column has room before and after it.
        width = count_bytes(self.n_rows) if is_ranked else 4
        size = (self.n_rows * width + GAP) * <object>X.shape[1] + GAP
        self.free = <uint8_t*>allocate(self.arrays, size, 1) + GAP
        self.table.cells = X.data
        self.table.row_stride, self.table.column_stride = X.strides[0], X.strides[1]
        self.table.columns, self.table.n_columns = self.columns, X.shape[1]
        self.table.tolerance = tolerance

    @property
    def bytes_per_row(self):
        cdef Py_ssize_t feature, total = 0
        for feature in range(self.table.n_columns):
            total += self.columns[feature].width
        return total

    def encode(self, Py_ssize_t start, Py_ssize_t stop):
        """Make the keys of some columns. Threads may share this work."""
        cdef list scratch = []
        cdef Py_ssize_t feature, n = self.n_rows
        cdef void* memory = allocate(scratch, n, 16 if self.is_ranked else 4)
        for feature in range(max(start, 0), min(stop, self.table.n_columns)):
            if self.is_ranked:
                self.rank(feature, <uint64_t*>memory)
            else:
                self.copy_bits(feature, <uint32_t*>memory)

    cdef uint8_t* take(self, size_t width) noexcept:
        cdef uint8_t* keys = self.free
        self.free += self.n_rows * width + GAP
        return keys

    cdef void copy_bits(self, Py_ssize_t feature, uint32_t* bits) noexcept:
        cdef Py_ssize_t row, n = self.n_rows
        cdef uint32_t used = 0
        with nogil:
            for row in range(n):
                bits[row] = ordered_bits(read_cell(&self.table, row, feature))
            for row in range(n):
                used |= bits[row] if bits[row] != TOP_KEY else 0
        cdef size_t spare = 0 if used & 0xFF else 1 if used & 0xFF00 else 2
        cdef size_t width = 4 - spare
        cdef uint32_t mask = TOP_KEY << 8 * spare
        cdef uint8_t* keys = self.take(width)
        with nogil:
            for row in range(n):
                write_key(keys + row * width, bits[row] >> 8 * spare, width)
        self.columns[feature] = Column(keys - spare, width, mask, mask, TOP_KEY, NULL)

    cdef int rank(self, Py_ssize_t feature, uint64_t* items) except -1:
        cdef Column* column = &self.columns[feature]
        cdef Py_ssize_t i, n = self.n_rows
        cdef uint32_t n_keys = 1
        cdef float* values = NULL
        with nogil:
            for i in range(n):
                items[i] = make_item(
                    ordered_bits(read_cell(&self.table, i, feature)), i
                )
            items = radix_sort(items, items + n, n, 0, TOP_KEY)
            for i in range(1, n):
                n_keys += key_of(items[i]) != key_of(items[i - 1])
        column.missing = n_keys - 1 if key_of(items[n - 1]) == TOP_KEY else TOP_KEY
        column.width = count_bytes(n_keys)
        column.mask = TOP_KEY >> 8 * (4 - column.width)
        cdef uint8_t* keys = self.take(column.width)
        if n_keys <= min(<Py_ssize_t>MAX_BINS, max(n // 2, 64)):
            values = <float*>allocate(self.arrays, n_keys, sizeof(float))
        with nogil:
            column.reach = write_ranks(
                &self.table, items, n, keys, column.width, values
            )
        column.keys = keys
        column.values = values
        return 0


cdef inline size_t count_bytes(size_t n_keys) noexcept nogil:
    return (bit_length(n_keys - 1) + 7) // 8


cdef inline void write_key(uint8_t* place, uint32_t key, size_t width) noexcept nogil:
    place[0] = <uint8_t>key
    if width > 1:
        place[1] = <uint8_t>(key >> 8)
    if width > 2:
        place[2] = <uint8_t>(key >> 16)
    if width > 3:
        place[3] = <uint8_t>(key >> 24)


cdef uint32_t write_ranks(
    const Table* table,
    uint64_t* items,
    Py_ssize_t n,
    uint8_t* keys,
    size_t width,
    float* values,
) noexcept nogil:
    """Write the ranks of sorted items, and return the column's reach."""
    cdef uint32_t rank = 0, reach = 0, bits = key_of(items[0])
    cdef Py_ssize_t i
    for i in range(n):
        rank += key_of(items[i]) != bits
        bits = key_of(items[i])
        write_key(keys + position_of(items[i]) * width, rank, width)
        items[rank] = bits  # The items before i are spent, and now list the values.
    for i in range(<Py_ssize_t>rank + 1):
        if values != NULL:
            values[i] = value_of_bits(<uint32_t>items[i])
        if i > reach and are_close(
            table,
            value_of_bits(<uint32_t>items[i - reach - 1]),
            value_of_bits(<uint32_t>items[i]),
        ):
            reach += 1
    return reach
