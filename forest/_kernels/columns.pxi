# Read the rows of a tile a column at a time, as the bit kernel wants them.
#
# Uses: keys.pxi, and the declarations in _inference.pyx.

cdef struct Window:
    # The keys of adjacent columns of a tile, which are transposed together
    int32_t* keys
    Py_ssize_t end  # after the last column that it holds


cdef inline void clear_window(
    Window* window, Py_ssize_t n_rows, Py_ssize_t n_padded_rows
) noexcept nogil:
    """Start on a new tile. Vector loops will read beyond its rows."""
    cdef Py_ssize_t i
    window.end = 0
    for i in range(WINDOW_COLUMNS):
        memset(window.keys + i * COLUMN_ROOM + n_rows, 0, 4 * (n_padded_rows - n_rows))


cdef inline int32_t* column_in_window(
    Window* window, const char* rows, Py_ssize_t stride, Py_ssize_t n_rows,
    CellType cell_type, Py_ssize_t width, Py_ssize_t index,
) noexcept nogil:
    """Return a column of rows of at least WINDOW_COLUMNS cells. Indices must ascend."""
    if index >= window.end:
        window.end = min(index + WINDOW_COLUMNS, width)
        rows += (window.end - WINDOW_COLUMNS) * (8 if cell_type == DOUBLE_CELLS else 4)
        transpose_window_avx2(rows, stride, n_rows, cell_type, window.keys)
    return window.keys + (index - window.end + WINDOW_COLUMNS) * COLUMN_ROOM


cdef inline void copy_cells(
    const Real* first, Py_ssize_t stride, Py_ssize_t count, float* values
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = <float>(<const Real*>(<const char*>first + i * stride))[0]


cdef inline int32_t* float32_column(
    const Reader* reader, const Block* block, Window* window, Py_ssize_t column,
    Py_ssize_t start, Py_ssize_t n_rows, bint avx2,
) noexcept nogil:
    """Return the keys that a float32 model would give to a column's values."""
    cdef:
        Py_ssize_t feature = reader.feature_of_column[column], stride = block.row_stride
        const char* rows = block.data + start * stride
        const char* first = rows + feature * block.feature_stride
        float singles[TILE_ROWS]
        const float* adjacent = singles
        int32_t* keys = window.keys
        Py_ssize_t row
    if (
        avx2 and block.feature_stride == (8 if block.is_double else 4)
        and reader.n_features >= WINDOW_COLUMNS
    ):
        return column_in_window(
            window, rows, stride, n_rows,
            DOUBLE_CELLS if block.is_double else FLOAT_CELLS, reader.n_features,
            feature,
        )
    # In two passes, because only the second can be vectorised.
    if block.is_double:
        copy_cells(<const double*>first, stride, n_rows, singles)
    elif stride == sizeof(float):
        adjacent = <const float*>first
    else:
        copy_cells(<const float*>first, stride, n_rows, singles)
    for row in range(n_rows):
        keys[row] = float32_key(adjacent[row])
    return keys


cdef inline void correct_ranks(
    const Reader* reader, const Block* block, Py_ssize_t column, Py_ssize_t start,
    Py_ssize_t n_rows, int32_t* keys,
) noexcept nogil:
    cdef:
        const double* cuts = reader.cuts + reader.cut_bounds[column]
        int32_t n_cuts = reader.cut_bounds[column + 1] - reader.cut_bounds[column]
        Py_ssize_t row, stride = block.row_stride
        const char* cell = block.data + start * stride
    cell += reader.feature_of_column[column] * block.feature_stride
    for row in range(n_rows):
        keys[row] = corrected_rank(cuts, n_cuts, (<const double*>cell)[0], keys[row])
        cell += stride


cdef inline int32_t* read_column(
    const Reader* reader, const Block* block, Window* window, Py_ssize_t column,
    Py_ssize_t start, Py_ssize_t n_rows, bint avx2,
) noexcept nogil:
    """Return one column's keys for at most TILE_ROWS dense rows."""
    cdef int32_t* keys
    if reader.missing_ranges or (reader.cut_bounds and not avx2):
        read_column_exactly(reader, block, column, start, n_rows, window.keys)
        return window.keys
    keys = float32_column(reader, block, window, column, start, n_rows, avx2)
    if reader.cut_bounds:
        search_column_avx2(&reader.float32_cuts, column - 1, keys, n_rows)
    if reader.cut_bounds and block.is_double:
        correct_ranks(reader, block, column, start, n_rows, keys)
    return keys


cdef inline void read_column_exactly(
    const Reader* reader, const Block* block, Py_ssize_t column, Py_ssize_t start,
    Py_ssize_t n_rows, int32_t* keys,
) noexcept nogil:
    """Write the same keys without going through float32."""
    cdef:
        double values[SEARCH_LANES]
        Py_ssize_t row, lane, done = 0
    while reader.cut_bounds and done + SEARCH_LANES <= n_rows:
        for lane in range(SEARCH_LANES):
            values[lane] = cell_of(reader, block, start + done + lane, column)
        rank_each(reader, column, values, keys + done)
        done += SEARCH_LANES
    for row in range(done, n_rows):
        keys[row] = key_of(reader, column, cell_of(reader, block, start + row, column))


cdef inline int32_t* copy_column(
    const int32_t* rows, Py_ssize_t n_columns, Window* window, Py_ssize_t column,
    Py_ssize_t n_rows, bint avx2,
) noexcept nogil:
    """Return one column of rows that are keys already."""
    cdef Py_ssize_t row
    if avx2 and n_columns >= WINDOW_COLUMNS:
        return column_in_window(
            window, <const char*>rows, 4 * n_columns, n_rows, KEY_CELLS, n_columns,
            column,
        )
    for row in range(n_rows):
        window.keys[row] = rows[row * n_columns + column]
    return window.keys
