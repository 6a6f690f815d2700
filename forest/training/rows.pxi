# Keep each node's rows next to each other, and their keys in the cache.
# Uses: state, columns.


cdef inline Py_ssize_t partition(State* state) noexcept nogil:
    """Put the rows that the best split sends left first, and return their number."""
    cdef Split* split = &state.best
    cdef const Column* column = &state.table.columns[split.feature]
    cdef KeySet on_left = keys_on_left(state, split)
    cdef uint32_t* keys = state.drawn_keys
    cdef const Drawn* drawn = state.drawn
    cdef Py_ssize_t i, n_left, n_rows = state.node.n_rows
    cdef bint has_missing
    if n_rows == 2:
        i = contains(on_left, read_key(column, state.node.rows[1]))
        swap_rows(state.node.rows, state.node.sums, 0, i)
        return 1
    for i in range(state.n_drawn):
        drawn += i * (state.drawn[i].feature == split.feature)
    if state.n_drawn and drawn.feature == split.feature:
        keys, has_missing = drawn.keys, drawn.has_missing
    else:
        has_missing = gather_keys(state, split.feature, keys).highest == column.missing
    if state.keeps_rows_in_order and state.excerpt.first_pending < 0:
        n_left = partition_in_order(state, keys, on_left)
    else:
        n_left = partition_by_swaps(state, keys, on_left)
    if not has_missing:
        split.missing_go_left = n_left > n_rows - n_left
    return n_left


cdef inline void swap_rows(
    uint32_t* rows, Sums* sums, size_t one, size_t other
) noexcept nogil:
    cdef Sums spare
    rows[one], rows[other] = rows[other], rows[one]
    copy_sums(&spare, &sums[one])
    copy_sums(&sums[one], &sums[other])
    copy_sums(&sums[other], &spare)


cdef inline Py_ssize_t partition_by_swaps(
    State* state, const uint32_t* keys, KeySet on_left
) noexcept nogil:
    """Move only the rows that are on the wrong side, which are often few."""
    cdef Node node = state.node
    cdef uint32_t* early = state.positions[0]
    cdef uint32_t* late = state.positions[1]
    cdef Py_ssize_t i, n_left = count_members(
        state.uses_avx2, keys, node.n_rows, on_left
    )
    list_positions(state.uses_avx2, keys, n_left, on_left, False, early)
    cdef Py_ssize_t n_swaps = list_positions(
        state.uses_avx2, keys + n_left, node.n_rows - n_left, on_left, True, late
    )
    for i in range(n_swaps):
        swap_rows(node.rows, node.sums, early[i], n_left + late[i])
    return n_left


cdef inline Py_ssize_t partition_in_order(
    State* state, const uint32_t* keys, KeySet on_left
) noexcept nogil:
    """Keep the order on both sides, so that long columns are read forwards."""
    cdef Node node = state.node
    cdef uint32_t* positions = state.positions[0]
    cdef uint32_t* spare_rows = state.positions[1]
    cdef Sums* spare_sums = state.spare_sums
    cdef Py_ssize_t n_right = list_positions(
        state.uses_avx2, keys, node.n_rows, on_left, False, positions
    )
    copy_rows(&node, positions, n_right, spare_rows, spare_sums)
    cdef Py_ssize_t n_left = list_positions(
        state.uses_avx2, keys, node.n_rows, on_left, True, positions
    )
    copy_rows(&node, positions, n_left, node.rows, node.sums)
    memcpy(node.rows + n_left, spare_rows, n_right * sizeof(uint32_t))
    memcpy(node.sums + n_left, spare_sums, n_right * sizeof(Sums))
    return n_left


cdef inline void copy_rows(
    const Node* node,
    const uint32_t* positions,
    Py_ssize_t n,
    uint32_t* rows,
    Sums* sums,
) noexcept nogil:
    cdef Py_ssize_t i, position
    for i in range(n):
        position = positions[i]
        rows[i] = node.rows[position]
        copy_sums(&sums[i], &node.sums[position])


cdef inline void choose_table(State* state, Pending* pending) noexcept nogil:
    """Enter or leave the excerpt for a node that has just come off the stack.

    Deep in a tree, each key of a large table lies on a cache line of its own. So the
    keys of a node that is small enough are copied once, for all its descendants.
    """
    cdef Excerpt* excerpt = &state.excerpt
    if state.n_pending < excerpt.first_pending:
        state.table = state.whole_table
        excerpt.first_pending = -1
    if (
        excerpt.first_pending < 0
        and MIN_ROWS_IN_EXCERPT <= pending.n_rows <= excerpt.capacity
    ):
        fill_excerpt(state, pending.rows, pending.n_rows)
        state.table = excerpt.table
        excerpt.first_pending = state.n_pending
        pending.rows = excerpt.rows


cdef inline void fill_excerpt(
    State* state, const uint32_t* rows, Py_ssize_t n_rows
) noexcept nogil:
    cdef Excerpt excerpt = state.excerpt
    cdef const double* targets = state.table.targets
    cdef const Column* column
    cdef Py_ssize_t i, k, feature, n_outputs = state.n_outputs
    for i in range(n_rows):
        excerpt.rows[i] = <uint32_t>i
        excerpt.source_rows[i] = rows[i]
        for k in range(n_outputs):
            excerpt.targets[i * n_outputs + k] = targets[rows[i] * n_outputs + k]
    for feature in range(state.table.n_columns):
        column = &state.table.columns[feature]
        copy_keys(column, rows, n_rows, <uint8_t*>excerpt.columns[feature].keys)
    count_work(state, n_rows * state.table.n_columns)


cdef inline void copy_keys(
    const Column* column, const uint32_t* rows, Py_ssize_t n_rows, uint8_t* keys
) noexcept nogil:
    """Copy four bytes for each row, of which the next row overwrites the surplus."""
    cdef size_t width = column.width, offset = count_low_bytes(column)
    cdef const uint8_t* source = column.keys + offset
    cdef Py_ssize_t i
    for i in range(n_rows):
        memcpy(keys + offset + i * width, source + rows[i] * width, 4)


cdef inline size_t count_low_bytes(const Column* column) noexcept nogil:
    """Count the bytes that are read before a key's own, and masked out."""
    return 0 if column.mask & 1 else 4 - column.width
