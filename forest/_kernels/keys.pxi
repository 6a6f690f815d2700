# Turn a block of input into keys: int32s that order values as the thresholds do.
#
# A float32 model's key is the value's own bit pattern, made monotonic. A float64
# model's is the value's rank among the thresholds of its column.
#
# Uses: the declarations in _inference.pyx.

cdef enum:
    SEARCH_LANES = 8
    COLUMN_ROWS = 32

ctypedef fused Real:
    float
    double

ctypedef fused Ordered:
    int32_t
    double


cdef struct Reader:
    Py_ssize_t n_features
    Py_ssize_t n_columns  # of keys, the constant column 0 included
    const int32_t* feature_of_column
    const int32_t* key_column_of  # 0 if no split reads it
    const int32_t* absent_keys  # those of a sparse row with no entries
    const int32_t* cut_bounds  # NULL for a float32 model
    const double* cuts
    SearchTrees float32_cuts  # the keys of those, rounded down; without column 0
    const double* missing_ranges  # or NULL
    bint refuses_nan
    bint refuses_infinity
    bint refuses_stored_nan
    int32_t stored_nan_key


cdef struct Block:
    Py_ssize_t n_rows
    const char* data
    bint is_double
    # For a dense block, in bytes
    Py_ssize_t row_stride
    Py_ssize_t feature_stride
    # For a sparse one, else NULL
    const int32_t* indices
    const int32_t* indptr


cdef inline Py_ssize_t count_below(
    const Ordered* cuts, Py_ssize_t n_cuts, Ordered value
) noexcept nogil:
    """Count the sorted cuts, at least one, that are below a value."""
    cdef Py_ssize_t half, count = 0
    while n_cuts > 1:
        half = n_cuts >> 1
        count += half & -<Py_ssize_t>(cuts[count + half - 1] < value)
        n_cuts -= half
    return count + (cuts[count] < value)


cdef inline void count_below_each(
    const Ordered* cuts, Py_ssize_t n_cuts, const Ordered* values, int32_t* counts
) noexcept nogil:
    """Do `count_below` for SEARCH_LANES values in step, which hides each one's wait."""
    cdef:
        const Ordered* base[SEARCH_LANES]
        const Ordered* probe
        Py_ssize_t half, lane
    for lane in range(SEARCH_LANES):
        base[lane] = cuts
    while n_cuts > 1:
        half = n_cuts >> 1
        for lane in range(SEARCH_LANES):
            probe = base[lane] + half
            base[lane] = probe if probe[0] < values[lane] else base[lane]
        n_cuts -= half
    for lane in range(SEARCH_LANES):
        counts[lane] = base[lane] - cuts + (base[lane][0] < values[lane])


cdef inline int32_t count_ranks_below(
    int32_t lowest, int32_t n_cuts, int32_t key
) noexcept nogil:
    """Count the cuts below a key where they are consecutive, which needs no search."""
    return min(max(key, lowest), lowest + n_cuts) - lowest


cdef inline int32_t magnitude_of(float value) noexcept nogil:
    """Return the bits of a value's size: more than INFINITY_BITS for a NaN."""
    cdef int32_t bits = 0
    memcpy(&bits, &value, sizeof(bits))
    return bits & 0x7FFFFFFF


cdef inline int32_t float32_key(float value) noexcept nogil:
    cdef int32_t bits = 0, size = magnitude_of(value)
    memcpy(&bits, &value, sizeof(bits))
    # Masks, because signs and missing values are too irregular to branch on.
    cdef int32_t negative = bits >> 31, is_nan = (INFINITY_BITS - size) >> 31
    return (((size ^ negative) - negative) & ~is_nan) | (KEY_MISSING & is_nan)


cdef inline double rounded(const Reader* reader, double value) noexcept nogil:
    return value if reader.cut_bounds else <float>value


cdef inline bint is_missing(
    const Reader* reader, Py_ssize_t column, double value
) noexcept nogil:
    cdef const double* bounds
    if reader.missing_ranges:
        bounds = reader.missing_ranges + 2 * reader.feature_of_column[column]
        return (value != value) | ((bounds[0] <= value) & (value <= bounds[1]))
    return value != value


cdef inline int32_t key_of(
    const Reader* reader, Py_ssize_t column, double value
) noexcept nogil:
    cdef const int32_t* bounds
    value = rounded(reader, value)
    if is_missing(reader, column, value):
        return KEY_MISSING
    if not reader.cut_bounds:
        return float32_key(<float>value)
    bounds = reader.cut_bounds + column
    return count_below(reader.cuts + bounds[0], bounds[1] - bounds[0], value)


cdef inline double value_at(const Block* block, Py_ssize_t offset) noexcept nogil:
    if block.is_double:
        return (<const double*>(block.data + offset))[0]
    return (<const float*>(block.data + offset))[0]


cdef inline double cell_of(
    const Reader* reader, const Block* block, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Py_ssize_t offset = reader.feature_of_column[column] * block.feature_stride
    return value_at(block, offset + row * block.row_stride)


cdef inline double entry_at(const Block* block, Py_ssize_t entry) noexcept nogil:
    return value_at(block, entry * (8 if block.is_double else 4))


cdef inline int32_t entry_key(
    const Reader* reader, const Block* block, Py_ssize_t entry, Py_ssize_t column
) noexcept nogil:
    cdef double value = entry_at(block, entry)
    return reader.stored_nan_key if value != value else key_of(reader, column, value)


cdef inline bint is_refused(
    const Reader* reader, double value, bint refuses_nan
) noexcept nogil:
    if value != value:
        return refuses_nan
    return reader.refuses_infinity and isinf(rounded(reader, value))


cdef inline bint may_hold_refused(
    const Reader* reader, const Real* values, Py_ssize_t count, bint refuses_nan
) noexcept nogil:
    """Screen adjacent values in a loop that compilers vectorise."""
    cdef:
        int32_t size, found = 0
        int32_t above = INFINITY_BITS if refuses_nan else INT32_MAX
        int32_t exactly = INFINITY_BITS if reader.refuses_infinity else -1
        Py_ssize_t i
    for i in range(count):
        size = magnitude_of(<float>values[i])
        found |= (size > above) | (size == exactly)
    return found


cdef inline void screen_portable(
    const Reader* reader, const Block* block, Py_ssize_t offset, Py_ssize_t count,
    bint refuses_nan, bint* suspect,
) noexcept nogil:
    cdef const char* at = block.data + offset
    if block.is_double:
        suspect[0] |= may_hold_refused(reader, <const double*>at, count, refuses_nan)
    else:
        suspect[0] |= may_hold_refused(reader, <const float*>at, count, refuses_nan)


cdef avx2_void screen_avx2(
    const Reader* reader, const Block* block, Py_ssize_t offset, Py_ssize_t count,
    bint refuses_nan, bint* suspect,
) noexcept nogil:
    screen_portable(reader, block, offset, count, refuses_nan, suspect)


cdef bint screen(
    const Reader* reader, const Block* block, Py_ssize_t offset, Py_ssize_t count,
    bint refuses_nan, bint avx2,
) noexcept nogil:
    cdef bint suspect = False
    if avx2:
        screen_avx2(reader, block, offset, count, refuses_nan, &suspect)
    else:
        screen_portable(reader, block, offset, count, refuses_nan, &suspect)
    return suspect


cdef Py_ssize_t find_refused_cell(
    const Reader* reader, const Block* block, Py_ssize_t start, Py_ssize_t stop,
    bint avx2,
) noexcept nogil:
    """Return ``row * n_features + feature`` of the first refused value, or -1."""
    cdef:
        Py_ssize_t row, feature, entry, count, width = reader.n_features
        Py_ssize_t item = 8 if block.is_double else 4
        bint no_nan = reader.refuses_stored_nan if block.indptr else reader.refuses_nan
        bint suspect = False
        double value
    if not (no_nan or reader.refuses_infinity):
        return -1

    if block.indptr:
        entry = block.indptr[start]
        count = block.indptr[stop] - entry
        if screen(reader, block, entry * item, count, no_nan, avx2):
            for row in range(start, stop):
                for entry in range(block.indptr[row], block.indptr[row + 1]):
                    if is_refused(reader, entry_at(block, entry), no_nan):
                        return row * width + block.indices[entry]
        return -1

    if block.feature_stride == item and block.row_stride == width * item:
        entry = start * block.row_stride
        suspect = screen(reader, block, entry, (stop - start) * width, no_nan, avx2)
    elif block.feature_stride == item:
        for row in range(start, stop):
            entry = row * block.row_stride
            suspect |= screen(reader, block, entry, width, no_nan, avx2)
    elif block.row_stride == item:
        for feature in range(width):
            entry = feature * block.feature_stride + start * item
            suspect |= screen(reader, block, entry, stop - start, no_nan, avx2)
    else:
        suspect = True
    if not suspect:
        return -1
    for row in range(start, stop):
        for feature in range(width):
            value = value_at(
                block, row * block.row_stride + feature * block.feature_stride
            )
            if is_refused(reader, value, no_nan):
                return row * width + feature
    return -1


cdef inline void read_float32_row(
    const Reader* reader, const Real* row, Py_ssize_t stride, int32_t* keys
) noexcept nogil:
    cdef:
        Py_ssize_t column, n_columns = reader.n_columns
        const char* cell
    if stride == sizeof(Real) and n_columns == reader.n_features + 1:
        for column in range(1, n_columns):
            keys[column] = float32_key(<float>row[column - 1])
    else:
        for column in range(1, n_columns):
            cell = <const char*>row + reader.feature_of_column[column] * stride
            keys[column] = float32_key(<float>(<const Real*>cell)[0])


cdef inline void read_float32_rows(
    const Reader* reader, const Block* block, Py_ssize_t start, Py_ssize_t stop,
    int32_t* keys,
) noexcept nogil:
    cdef:
        Py_ssize_t row, stride = block.feature_stride
        const char* values
    for row in range(start, stop):
        values = block.data + row * block.row_stride
        if block.is_double:
            read_float32_row(reader, <const double*>values, stride, keys)
        else:
            read_float32_row(reader, <const float*>values, stride, keys)
        keys += reader.n_columns


cdef avx2_void read_float32_rows_avx2(
    const Reader* reader, const Block* block, Py_ssize_t start, Py_ssize_t stop,
    int32_t* keys,
) noexcept nogil:
    read_float32_rows(reader, block, start, stop, keys)


cdef inline void read_float32_columns(
    const Reader* reader, const Real* first, Py_ssize_t stride, int32_t* keys
) noexcept nogil:
    """Write the keys of COLUMN_ROWS rows that lie column by column, as tables do."""
    cdef:
        int32_t found[COLUMN_ROWS]
        const Real* cells
        Py_ssize_t row, column, offset, n_columns = reader.n_columns
    for column in range(1, n_columns):
        offset = reader.feature_of_column[column] * stride
        cells = <const Real*>(<const char*>first + offset)
        for row in range(COLUMN_ROWS):
            found[row] = float32_key(<float>cells[row])
        for row in range(COLUMN_ROWS):
            keys[row * n_columns + column] = found[row]


cdef inline void rank_each(
    const Reader* reader, Py_ssize_t column, const double* values, int32_t* keys
) noexcept nogil:
    """Write the keys of SEARCH_LANES values of one column for a float64 model."""
    cdef:
        const int32_t* bounds = reader.cut_bounds + column
        Py_ssize_t lane
    count_below_each(reader.cuts + bounds[0], bounds[1] - bounds[0], values, keys)
    for lane in range(SEARCH_LANES):
        keys[lane] |= KEY_MISSING & -<int32_t>is_missing(reader, column, values[lane])


cdef inline void read_ranked_rows(
    const Reader* reader, const Block* block, Py_ssize_t start, int32_t* keys
) noexcept nogil:
    """Write the keys of SEARCH_LANES rows for a float64 model."""
    cdef:
        double values[SEARCH_LANES]
        int32_t ranks[SEARCH_LANES]
        Py_ssize_t column, lane, offset
    for column in range(1, reader.n_columns):
        offset = reader.feature_of_column[column] * block.feature_stride
        for lane in range(SEARCH_LANES):
            values[lane] = value_at(block, offset + (start + lane) * block.row_stride)
        rank_each(reader, column, values, ranks)
        for lane in range(SEARCH_LANES):
            keys[lane * reader.n_columns + column] = ranks[lane]


cdef inline int32_t corrected_rank(
    const double* cuts, int32_t n_cuts, double value, int32_t rank
) noexcept nogil:
    """Return a double's key, given the rank of the nearest float. Few differ."""
    if <float>value == value:
        return rank
    cdef:
        double below = cuts[min(max(rank, 1), n_cuts) - 1]
        double above = cuts[min(rank, n_cuts - 1)]
    # A missing value fails both comparisons, and so keeps what it was given.
    if ((rank > 0) & (below >= value)) | ((rank < n_cuts) & (above < value)):
        return count_below(cuts, n_cuts, value)
    return rank


cdef inline void read_ranked_row(
    const Reader* reader, const Block* block, Py_ssize_t row, int32_t* keys, bint avx2
) noexcept nogil:
    """Write the keys of one row for a float64 model."""
    cdef:
        Py_ssize_t column, n_columns = reader.n_columns
        const int32_t* bounds
        double value
    if not avx2 or reader.missing_ranges:
        for column in range(1, n_columns):
            keys[column] = key_of(reader, column, cell_of(reader, block, row, column))
        return
    read_float32_rows_avx2(reader, block, row, row + 1, keys)
    search_row_avx2(&reader.float32_cuts, n_columns - 1, keys + 1, keys + 1)
    for column in range(1, n_columns):
        value = cell_of(reader, block, row, column)
        if block.is_double:
            bounds = reader.cut_bounds + column
            keys[column] = corrected_rank(
                reader.cuts + bounds[0], bounds[1] - bounds[0], value, keys[column]
            )
        keys[column] |= KEY_MISSING & -<int32_t>(value != value)


cdef void read_dense(
    const Reader* reader, const Block* block, Py_ssize_t start, Py_ssize_t stop,
    int32_t* keys, bint avx2,
) noexcept nogil:
    """Write a row of keys for each row from `start` up to `stop`."""
    cdef:
        Py_ssize_t row, column, n_columns = reader.n_columns
        Py_ssize_t stride = block.feature_stride
        const char* values
        double value
        bint is_by_column = block.row_stride == (8 if block.is_double else 4) and not (
            reader.cut_bounds or reader.missing_ranges
        )
    for row in range(stop - start):
        keys[row * n_columns] = KEY_LOWEST
    while reader.cut_bounds and stop - start >= SEARCH_LANES:
        read_ranked_rows(reader, block, start, keys)
        start += SEARCH_LANES
        keys += SEARCH_LANES * n_columns
    while is_by_column and stop - start >= COLUMN_ROWS:
        values = block.data + start * block.row_stride
        if block.is_double:
            read_float32_columns(reader, <const double*>values, stride, keys)
        else:
            read_float32_columns(reader, <const float*>values, stride, keys)
        start += COLUMN_ROWS
        keys += COLUMN_ROWS * n_columns
    if reader.cut_bounds:
        for row in range(stop - start):
            read_ranked_row(reader, block, start + row, keys + row * n_columns, avx2)
    elif reader.missing_ranges:
        for row in range(start, stop):
            for column in range(1, n_columns):
                value = cell_of(reader, block, row, column)
                keys[column] = key_of(reader, column, value)
            keys += n_columns
    elif avx2:
        read_float32_rows_avx2(reader, block, start, stop, keys)
    else:
        read_float32_rows(reader, block, start, stop, keys)


cdef void write_entries(
    const Reader* reader, const Block* block, Py_ssize_t start, Py_ssize_t stop,
    int32_t* keys, bint erase,
) noexcept nogil:
    """Write sparse rows' entries over rows of absent keys, or take them out again."""
    cdef Py_ssize_t row, entry, column
    for row in range(start, stop):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            column = reader.key_column_of[block.indices[entry]]
            if erase:
                keys[column] = reader.absent_keys[column]
            elif column:
                keys[column] = entry_key(reader, block, entry, column)
        keys += reader.n_columns
