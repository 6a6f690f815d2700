# The bit kernel: one bit for each row of a tile, and all rows through a split at once.
#
# The cuts that the tops of the trees make in one column form a ladder. For each tile,
# every ladder gives the set of rows above each of its cuts. Cut c has two tests: 2c
# sends missing values right, and 2c + 1 left.
#
# Uses: columns.pxi, keys.pxi, and the declarations in _inference.pyx.

cdef enum:
    # Up to here, comparing every key with each cut is faster than searching for it.
    FEW_CUTS = 32


cdef struct Tops:
    const int32_t* split_bounds  # tree t's exits start at split_bounds[t] + t
    const ScaledSplit* splits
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
    SearchTrees cut_trees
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
    Window window
    RowSet* sets
    Py_ssize_t n_sets
    uint32_t* set_of_test
    int32_t* position  # of each rung's set in its ladder
    # A sparse tile's entries, sorted by ladder
    int32_t* entry_bounds
    int32_t* entry_keys
    int32_t* entry_rows


cdef inline void find_rungs(
    const Tops* tops, Py_ssize_t ladder, int32_t* keys, Py_ssize_t count, bint is_padded
) noexcept nogil:
    """Replace each key by the number of cuts below it, and one more if missing.

    `is_padded` says that the keys go on to a multiple of eight, as AVX2 needs.
    """
    cdef:
        const int32_t* cuts = tops.cuts + tops.cut_bounds[ladder]
        int32_t n_cuts = tops.cut_bounds[ladder + 1] - tops.cut_bounds[ladder]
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
    if is_padded and tops.avx2:
        search_column_avx2(&tops.cut_trees, ladder, keys, count)
        for i in range(count):
            keys[i] = min(keys[i], n_cuts + 1)
        return
    while start + SEARCH_LANES <= count:
        count_below_each(cuts, n_cuts, keys + start, below)
        for lane in range(SEARCH_LANES):
            keys[start + lane] = below[lane] + (keys[start + lane] == KEY_MISSING)
        start += SEARCH_LANES
    for i in range(start, count):
        keys[i] = count_below(cuts, n_cuts, keys[i]) + (keys[i] == KEY_MISSING)


cdef inline Py_ssize_t drop_empty_rungs(
    int32_t* rungs, Py_ssize_t count, int32_t held_rung, Py_ssize_t n_rungs,
    int32_t* position,
) noexcept nogil:
    """Renumber rungs, leaving out those that hold no row. Return how many are left."""
    cdef:
        Py_ssize_t i
        int32_t n_held = 0
    memset(position, 0, n_rungs * sizeof(int32_t))
    position[held_rung] = 1
    for i in range(count):
        position[rungs[i]] = 1
    for i in range(n_rungs):
        position[i], n_held = n_held, n_held + position[i]
    for i in range(count):
        rungs[i] = position[rungs[i]]
    return n_held


cdef inline void place_rows(
    RowSet* sets, const int32_t* rungs, const int32_t* rows, Py_ssize_t count
) noexcept nogil:
    """Put each row in the set of its rung."""
    cdef:
        Py_ssize_t i, run
        uint8_t bit
    if rows:
        for i in range(count):
            (<uint8_t*>(sets + rungs[i]))[rows[i] & 63] |= 1 << (rows[i] >> 6)
        return
    for run in range((count + ROW_SET_BYTES - 1) // ROW_SET_BYTES):
        bit = 1 << run
        for i in range(min(count - run * ROW_SET_BYTES, ROW_SET_BYTES)):
            (<uint8_t*>(sets + rungs[i]))[i] |= bit
        rungs += ROW_SET_BYTES


cdef inline void accumulate_sets(RowSet* sets, Py_ssize_t count) noexcept nogil:
    """Add to each set the rows of all later ones."""
    cdef:
        RowSet rest
        Py_ssize_t i, word
    for word in range(8):
        rest.words[word] = 0
    for i in range(count - 1, -1, -1):
        for word in range(8):
            rest.words[word] |= sets[i].words[word]
            sets[i].words[word] = rest.words[word]


cdef inline void add_other_rows(RowSet* sets, Py_ssize_t count) noexcept nogil:
    """Add to each set the rows that the first one lacks."""
    cdef:
        RowSet first = sets[0]
        Py_ssize_t i, word
    for i in range(count):
        for word in range(8):
            sets[i].words[word] |= ~first.words[word]


cdef inline void remove_rows(
    const RowSet* sets, Py_ssize_t count, const RowSet* unwanted, RowSet* results
) noexcept nogil:
    cdef:
        RowSet rest, removed = unwanted[0]
        Py_ssize_t i, word
    for i in range(count):
        for word in range(8):
            rest.words[word] = sets[i].words[word] & ~removed.words[word]
        for word in range(8):
            results[i].words[word] = rest.words[word]


cdef inline void build_ladder(
    const Tops* tops, Tile* tile, Py_ssize_t ladder, int32_t* keys,
    const int32_t* rows, Py_ssize_t count, int32_t absent_key,
) noexcept nogil:
    """Append a ladder's row sets to the tile, and point its tests at them.

    `rows` names the row of each key, the others having `absent_key`. If it is NULL,
    the keys are those of rows 0, 1, 2 and so on. On a long ladder only rungs that hold
    a row get a set, so a tile needs few even where the cuts far outnumber its rows.
    """
    cdef:
        int32_t n_cuts = tops.cut_bounds[ladder + 1] - tops.cut_bounds[ladder]
        uint32_t* set_of_test = tile.set_of_test + 2 * tops.cut_bounds[ladder]
        int32_t* position = tile.position
        RowSet* sets = tile.sets + tile.n_sets
        Py_ssize_t i, n_held = n_cuts + 2
        uint32_t first = tile.n_sets, n_twins = 0
        int32_t highest

    find_rungs(tops, ladder, keys, count, rows == NULL)
    if rows:
        find_rungs(tops, ladder, &absent_key, 1, False)
    highest = absent_key
    for i in range(count):
        highest = max(highest, keys[i])
    if 2 * n_cuts > count:
        n_held = drop_empty_rungs(
            keys, count, absent_key if rows else keys[0], n_held, position
        )
    else:
        for i in range(n_held):
            position[i] = i

    memset(sets, 0, (n_held + 1) * sizeof(RowSet))
    place_rows(sets, keys, rows, count)
    accumulate_sets(sets, n_held)
    if rows:
        add_other_rows(sets, position[absent_key] + 1)
    if highest > n_cuts:
        # Missing values stand on the highest rung. A twin of each set lacks them.
        n_twins = n_held + 1
        remove_rows(sets, n_held, sets + n_held - 1, sets + n_twins)

    for i in range(n_cuts):
        set_of_test[2 * i] = (first + position[i + 1]) * ROW_SET_BYTES
        set_of_test[2 * i + 1] = (first + n_twins + position[i + 1]) * ROW_SET_BYTES
    tile.n_sets += n_held + 1 + n_twins


cdef inline void build_short_ladder(
    const Tops* tops, Tile* tile, Py_ssize_t ladder, const int32_t* keys, int n_runs
) noexcept nogil:
    """Do the same with a set for every cut, for whole runs of ROW_SET_BYTES rows."""
    cdef:
        Py_ssize_t i, first_cut = tops.cut_bounds[ladder]
        Py_ssize_t n_cuts = tops.cut_bounds[ladder + 1] - first_cut, n_twins = 0
        uint32_t* set_of_test = tile.set_of_test + 2 * first_cut
        RowSet* sets = tile.sets + tile.n_sets
        RowSet missing
        int32_t highest = 0
    for i in range(n_cuts):
        find_rows_above_avx2(keys, n_runs, tops.cuts[first_cut + i], sets + i)
    for i in range(n_runs * ROW_SET_BYTES):
        highest = max(highest, keys[i])
    if highest == KEY_MISSING:
        n_twins = n_cuts
        find_rows_above_avx2(keys, n_runs, KEY_MISSING - 1, &missing)
        remove_rows(sets, n_cuts, &missing, sets + n_twins)
    for i in range(n_cuts):
        set_of_test[2 * i] = (tile.n_sets + i) * ROW_SET_BYTES
        set_of_test[2 * i + 1] = (tile.n_sets + n_twins + i) * ROW_SET_BYTES
    tile.n_sets += n_cuts + n_twins


cdef inline void build_dense_tile(
    const Tops* tops, Tile* tile, const Reader* reader, const Block* block,
    Py_ssize_t start, Py_ssize_t n_rows, const int32_t* keys, bint avx2,
) noexcept nogil:
    """Take the rows' keys from `keys` or, if that is NULL, from the block."""
    cdef:
        int32_t* column_keys
        Py_ssize_t ladder, column, n_cuts
        int n_runs = (n_rows + ROW_SET_BYTES - 1) // ROW_SET_BYTES
    clear_window(&tile.window, n_rows, n_runs * ROW_SET_BYTES)
    tile.n_sets = 0
    for ladder in range(tops.n_ladders):
        column = tops.ladder_columns[ladder]
        if keys:
            column_keys = copy_column(
                keys, reader.n_columns, &tile.window, column, n_rows, avx2
            )
        else:
            column_keys = read_column(
                reader, block, &tile.window, column, start, n_rows, avx2
            )
        n_cuts = tops.cut_bounds[ladder + 1] - tops.cut_bounds[ladder]
        if avx2 and n_cuts <= min(FEW_CUTS, n_rows):
            build_short_ladder(tops, tile, ladder, column_keys, n_runs)
        else:
            build_ladder(tops, tile, ladder, column_keys, NULL, n_rows, 0)


cdef avx2_void build_dense_tile_avx2(
    const Tops* tops, Tile* tile, const Reader* reader, const Block* block,
    Py_ssize_t start, Py_ssize_t n_rows, const int32_t* keys,
) noexcept nogil:
    build_dense_tile(tops, tile, reader, block, start, n_rows, keys, True)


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
        const ScaledSplit* splits = tops.splits + tops.split_bounds[tree]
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
