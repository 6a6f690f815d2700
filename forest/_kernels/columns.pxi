# Read the rows of a tile a column at a time, as the bit kernel wants them.
#
# Uses: keys.pxi, and the declarations in _inference.pyx.

cdef struct Window:
    # Adjacent columns of a tile, which are transposed together
    float* cells
    Py_ssize_t end  # after the last that it holds, or 0


cdef inline const float* column_in_window(
    Window* window, const char* rows, Py_ssize_t stride, Py_ssize_t n_rows,
    bint is_double, Py_ssize_t width, Py_ssize_t index,
) noexcept nogil:
    """Return a column of rows of at least WINDOW_COLUMNS cells. Indices must ascend."""
    if index >= window.end:
        window.end = min(index + WINDOW_COLUMNS, width)
        transpose_window_avx2(
            rows + (window.end - WINDOW_COLUMNS) * (8 if is_double else 4), stride,
            n_rows, is_double, window.cells,
        )
    return window.cells + (index - window.end + WINDOW_COLUMNS) * COLUMN_ROOM


cdef inline void copy_cells(
    const Real* first, Py_ssize_t stride, Py_ssize_t count, float* values
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = <float>(<const Real*>(<const char*>first + i * stride))[0]


cdef inline const float* float32_column(
    const Reader* reader, const Block* block, Window* window, Py_ssize_t column,
    Py_ssize_t start, Py_ssize_t n_rows, bint avx2,
) noexcept nogil:
    """Return a column's values as adjacent floats."""
    cdef:
        Py_ssize_t feature = reader.feature_of_column[column], stride = block.row_stride
        const char* rows = block.data + start * stride
        const char* first = rows + feature * block.feature_stride
    if stride == sizeof(float) and not block.is_double:
        return <const float*>first
    if (
        avx2 and block.feature_stride == (8 if block.is_double else 4)
        and reader.n_features >= WINDOW_COLUMNS
    ):
        return column_in_window(
            window, rows, stride, n_rows, block.is_double, reader.n_features, feature
        )
    if block.is_double:
        copy_cells(<const double*>first, stride, n_rows, window.cells)
    else:
        copy_cells(<const float*>first, stride, n_rows, window.cells)
    return window.cells


cdef inline void read_column(
    const Reader* reader, const Block* block, Window* window, Py_ssize_t column,
    Py_ssize_t start, Py_ssize_t n_rows, int32_t* keys, bint avx2,
) noexcept nogil:
    """Write one column's keys for at most TILE_ROWS dense rows."""
    cdef:
        const float* singles
        int32_t is_nan
        double value
        Py_ssize_t row
    if reader.missing_ranges or (reader.cut_bounds and not avx2):
        read_column_exactly(reader, block, column, start, n_rows, keys)
        return
    singles = float32_column(reader, block, window, column, start, n_rows, avx2)
    for row in range(n_rows):
        keys[row] = float32_key(singles[row])
    if not reader.cut_bounds:
        return
    search_column_avx2(&reader.float32_cuts, column - 1, keys, n_rows)
    if block.is_double:
        for row in range(n_rows):
            value = cell_of(reader, block, start + row, column)
            keys[row] = corrected_rank(reader, column, value, keys[row])
    for row in range(n_rows):
        is_nan = magnitude_of(singles[row]) > INFINITY_BITS
        keys[row] |= KEY_MISSING & -is_nan


cdef inline void read_column_exactly(
    const Reader* reader, const Block* block, Py_ssize_t column, Py_ssize_t start,
    Py_ssize_t n_rows, int32_t* keys,
) noexcept nogil:
    """Do the same without going through float32."""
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


cdef inline void copy_column(
    const int32_t* rows, Py_ssize_t n_columns, Window* window, Py_ssize_t column,
    Py_ssize_t n_rows, int32_t* keys, bint avx2,
) noexcept nogil:
    """Take one column from rows that are keys already."""
    cdef:
        const float* cells
        Py_ssize_t row
    if avx2 and n_columns >= WINDOW_COLUMNS:
        cells = column_in_window(
            window, <const char*>rows, 4 * n_columns, n_rows, False, n_columns, column
        )
        memcpy(keys, cells, 4 * n_rows)
    else:
        for row in range(n_rows):
            keys[row] = rows[row * n_columns + column]
