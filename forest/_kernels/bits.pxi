# The bit kernel: one bit for each row of a tile, and all rows through a split at once.
#
# The cuts that the tops of the trees make in one column form a ladder. For each tile,
# every ladder gives the set of rows above each of its cuts. Cut c has two tests: 2c
# sends missing values right, and 2c + 1 left.
#
# Uses: keys.pxi, and the declarations in _inference.pyx.

cdef enum:
    # Up to here, comparing every key with each cut is faster than searching for it.
    FEW_CUTS = 64


cdef struct Tops:
    const int32_t* split_bounds  # tree t's exits start at split_bounds[t] + t
    const TopSplit* splits
    const int32_t* n_levels  # of each tree whose top is symmetric, else 0
    const uint32_t* exit_nodes
    const double* exit_values  # NULL unless every exit is a leaf of one or two values
    const uint32_t* exit_halves  # the same for `add_exits_avx512`, or NULL
    int n_slots
    const int32_t* adding_order
    const int32_t* steps_left  # the longest walk from an exit of each tree
    Py_ssize_t n_ladders
    const int32_t* ladder_columns
    const int32_t* ladder_of_column  # or -1
    const int32_t* cut_bounds
    const int32_t* cuts
    # A split on a set is a test of its own: the XOR of one test for each of its cuts.
    const int32_t* set_bounds  # for each tree
    const int32_t* term_bounds  # for each set
    const int32_t* terms
    Py_ssize_t n_tests
    Py_ssize_t n_row_sets
    Py_ssize_t max_cuts
    bint avx2
    bint avx512


cdef struct Tile:
    RowSet* sets
    Py_ssize_t n_sets
    uint32_t* set_of_test
    int32_t* position  # of each rung's set in its ladder
    # A sparse tile's entries, sorted by ladder
    int32_t* entry_bounds
    int32_t* entry_keys
    int32_t* entry_rows


cdef inline void find_rungs(
    const int32_t* cuts, int32_t n_cuts, int32_t* keys, Py_ssize_t count
) noexcept nogil:
    """Replace each key by the number of cuts below it, and one more if missing."""
    cdef:
        int32_t below[SEARCH_LANES]
        int32_t lowest = cuts[0], highest = cuts[n_cuts - 1]
        Py_ssize_t i, lane, start = 0
    if <int64_t>highest - lowest == n_cuts - 1:
        # Keys that are ranks already need no second search.
        for i in range(count):
            keys[i] = (
                count_ranks_below(lowest, n_cuts, keys[i]) + (keys[i] == KEY_MISSING)
            )
        return
    while start + SEARCH_LANES <= count:
        count_below_each(cuts, n_cuts, keys + start, below)
        for lane in range(SEARCH_LANES):
            keys[start + lane] = below[lane] + (keys[start + lane] == KEY_MISSING)
        start += SEARCH_LANES
    for i in range(start, count):
        keys[i] = count_below(cuts, n_cuts, keys[i]) + (keys[i] == KEY_MISSING)


cdef inline void build_ladder(
    const Tops* tops, Tile* tile, Py_ssize_t ladder, int32_t* keys,
    const int32_t* rows, Py_ssize_t count, int32_t absent_key,
) noexcept nogil:
    """Append a ladder's row sets to the tile, and point its tests at them.

    `rows` names the row of each key, the others having `absent_key`. If it is NULL,
    the keys are those of rows 0, 1, 2 and so on. Only rungs that hold a row get a
    set, so a tile needs few even where the cuts far outnumber its rows.
    """
    cdef:
        const int32_t* cuts = tops.cuts + tops.cut_bounds[ladder]
        int32_t n_cuts = tops.cut_bounds[ladder + 1] - tops.cut_bounds[ladder]
        uint32_t* set_of_test = tile.set_of_test + 2 * tops.cut_bounds[ladder]
        int32_t* position = tile.position
        RowSet* sets = tile.sets + tile.n_sets
        RowSet rest
        Py_ssize_t i, word, row, n_held = 0, n_twins = 0
        uint32_t first = tile.n_sets

    find_rungs(cuts, n_cuts, keys, count)
    memset(position, 0, (n_cuts + 2) * sizeof(int32_t))
    for i in range(count):
        position[keys[i]] = 1
    if rows:
        find_rungs(cuts, n_cuts, &absent_key, 1)
        position[absent_key] = 1
    cdef bint has_missing = position[n_cuts + 1]
    for i in range(n_cuts + 2):
        position[i], n_held = n_held, n_held + position[i]

    memset(sets, 0, (n_held + 1) * sizeof(RowSet))
    for i in range(count):
        row = rows[i] if rows else i
        (<uint8_t*>(sets + position[keys[i]]))[row & 63] |= 1 << (row >> 6)
    rest = sets[n_held]
    for i in range(n_held - 1, -1, -1):
        for word in range(8):
            rest.words[word] |= sets[i].words[word]
        sets[i] = rest
    if rows:
        for i in range(position[absent_key] + 1):
            for word in range(8):
                sets[i].words[word] |= ~rest.words[word]
    if has_missing:
        # Missing values stand on the highest rung. A twin of each set lacks them.
        rest, n_twins = sets[n_held - 1], n_held + 1
        for i in range(n_held):
            for word in range(8):
                sets[n_twins + i].words[word] = sets[i].words[word] ^ rest.words[word]

    for i in range(n_cuts):
        set_of_test[2 * i] = (first + position[i + 1]) * ROW_SET_BYTES
        set_of_test[2 * i + 1] = (first + n_twins + position[i + 1]) * ROW_SET_BYTES
    tile.n_sets += n_held + 1 + n_twins


cdef inline void build_short_ladder(
    const Tops* tops, Tile* tile, Py_ssize_t ladder, const int32_t* keys, int n_runs
) noexcept nogil:
    """Do the same with a set for every cut, for whole runs of ROW_SET_BYTES rows."""
    cdef:
        Py_ssize_t cut, word
        RowSet* sets
        RowSet missing
    find_rows_above_avx2(keys, n_runs, KEY_MISSING - 1, &missing)
    for cut in range(tops.cut_bounds[ladder], tops.cut_bounds[ladder + 1]):
        sets = tile.sets + tile.n_sets
        find_rows_above_avx2(keys, n_runs, tops.cuts[cut], sets)
        for word in range(8):
            sets[1].words[word] = sets[0].words[word] ^ missing.words[word]
        tile.set_of_test[2 * cut] = tile.n_sets * ROW_SET_BYTES
        tile.set_of_test[2 * cut + 1] = (tile.n_sets + 1) * ROW_SET_BYTES
        tile.n_sets += 2


cdef void build_dense_tile(
    const Tops* tops, Tile* tile, const Reader* reader, const Block* block,
    Py_ssize_t start, Py_ssize_t n_rows, const int32_t* keys,
) noexcept nogil:
    """Take the rows' keys from `keys` or, if that is NULL, from the block."""
    cdef:
        int32_t column_keys[TILE_ROWS]
        Py_ssize_t ladder, column, row, n_cuts, n_columns = reader.n_columns
        int n_runs = (n_rows + ROW_SET_BYTES - 1) // ROW_SET_BYTES
    tile.n_sets = 0
    memset(column_keys + n_rows, 0, (n_runs * ROW_SET_BYTES - n_rows) * sizeof(int32_t))
    for ladder in range(tops.n_ladders):
        column = tops.ladder_columns[ladder]
        if keys:
            for row in range(n_rows):
                column_keys[row] = keys[row * n_columns + column]
        else:
            read_column(reader, block, column, start, n_rows, column_keys, tops.avx2)
        n_cuts = tops.cut_bounds[ladder + 1] - tops.cut_bounds[ladder]
        if tops.avx2 and n_cuts <= min(FEW_CUTS, n_rows):
            build_short_ladder(tops, tile, ladder, column_keys, n_runs)
        else:
            build_ladder(tops, tile, ladder, column_keys, NULL, n_rows, 0)


cdef void build_sparse_tile(
    const Tops* tops, Tile* tile, const Reader* reader, const Block* block,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    cdef:
        # A counting sort: bounds[l + 1] runs from ladder l's first entry to its end.
        int32_t* bounds = tile.entry_bounds
        Py_ssize_t row, entry, column, ladder, at
    memset(bounds, 0, (tops.n_ladders + 2) * sizeof(int32_t))
    for entry in range(block.indptr[start], block.indptr[stop]):
        ladder = tops.ladder_of_column[reader.key_column_of[block.indices[entry]]]
        bounds[ladder + 2] += ladder >= 0
    for ladder in range(tops.n_ladders):
        bounds[ladder + 2] += bounds[ladder + 1]
    for row in range(start, stop):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            column = reader.key_column_of[block.indices[entry]]
            ladder = tops.ladder_of_column[column]
            if ladder >= 0:
                at = bounds[ladder + 1]
                bounds[ladder + 1] += 1
                tile.entry_keys[at] = entry_key(reader, block, entry, column)
                tile.entry_rows[at] = row - start

    tile.n_sets = 0
    for ladder in range(tops.n_ladders):
        at = bounds[ladder]
        build_ladder(
            tops, tile, ladder, tile.entry_keys + at, tile.entry_rows + at,
            bounds[ladder + 1] - at, reader.absent_keys[tops.ladder_columns[ladder]],
        )


cdef void find_exits(
    const Tops* tops, Tile* tile, Py_ssize_t tree, uint8_t* exits
) noexcept nogil:
    """Write the exit that each of the tile's rows takes from the top of a tree."""
    cdef:
        const TopSplit* splits = tops.splits + tops.split_bounds[tree]
        size_t n_splits = tops.split_bounds[tree + 1] - tops.split_bounds[tree]
        Py_ssize_t first_test = 2 * tops.cut_bounds[tops.n_ladders]
        Py_ssize_t index, term, word, spare = tile.n_sets
        const RowSet* part
        RowSet combined
    for index in range(tops.set_bounds[tree], tops.set_bounds[tree + 1]):
        memset(&combined, 0, sizeof(combined))
        for term in range(tops.term_bounds[index], tops.term_bounds[index + 1]):
            part = <RowSet*>(<char*>tile.sets + tile.set_of_test[tops.terms[term]])
            for word in range(8):
                combined.words[word] ^= part.words[word]
        tile.sets[spare] = combined
        tile.set_of_test[first_test + index] = spare * ROW_SET_BYTES
        spare += 1
    cdef int levels = tops.n_levels[tree]
    if tops.avx512:
        find_exits_avx512(splits, n_splits, levels, tile.sets, tile.set_of_test, exits)
    elif tops.avx2:
        find_exits_avx2(splits, n_splits, levels, tile.sets, tile.set_of_test, exits)
    else:
        find_exits_portable(
            splits, n_splits, levels, tile.sets, tile.set_of_test, exits
        )
