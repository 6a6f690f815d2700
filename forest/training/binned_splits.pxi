# List a feature's candidates by adding the node's rows into one bin for each key.
# Uses: state, columns, criteria, candidates.


cdef inline bint suits_bins(
    const State* state, const Column* column, Py_ssize_t n_bins
) noexcept nogil:
    """Tell whether visiting so many bins is likely to be quicker than sorting."""
    cdef Py_ssize_t n_rows = state.node.n_rows, n_cells = n_bins * state.node.n_padded
    if column.values == NULL:
        return False
    if has_one_sum(state):
        return n_bins <= (2 if n_rows <= FEW_ROWS else 5) * n_rows
    return n_cells <= MAX_CELLS and n_cells + 8 * n_bins <= 16 * n_rows


cdef inline KeyRange fill_bins_from_column(
    State* state, const Column* shared
) noexcept nogil:
    """Fill the bins of a kind with one sum, without gathering the keys first."""
    cdef Column column = shared[0]
    cdef const uint32_t* rows = state.node.rows
    cdef const Sums* sums = state.node.sums
    cdef Sums* bins = state.bins
    cdef Py_ssize_t i, key, n_rows = state.node.n_rows, n_keys = column.n_keys
    cdef Py_ssize_t copy, done = 0
    if 16 * n_keys <= min(n_rows, <Py_ssize_t>MAX_BINS):
        # Four sets of bins, so that a row need not wait for the last with its key
        done = n_rows - n_rows % 4
        for i in range(0, done, 4):
            for copy in range(4):
                key = read_key(&column, rows[i + copy])
                add_sums(&bins[copy * n_keys + key], &sums[i + copy])
        for copy in range(1, 4):
            for key in range(n_keys):
                add_sums(&bins[key], &bins[copy * n_keys + key])
        memset(bins + n_keys, 0, 3 * n_keys * sizeof(Sums))
    for i in range(done, n_rows):
        add_sums(&bins[read_key(&column, rows[i])], &sums[i])
    cdef KeyRange used = KeyRange(0, column.n_keys - 1)
    while bins[used.lowest].weight == 0:
        used.lowest += 1
    while bins[used.highest].weight == 0:
        used.highest -= 1
    return used


cdef inline void fill_bins(State* state, KeyRange used) noexcept nogil:
    """Fill the bins from the gathered keys. The cells start at the lowest key."""
    cdef const uint32_t* keys = state.keys
    cdef const uint32_t* slots = state.node.slots
    cdef const Sums* sums = state.node.sums
    cdef Py_ssize_t i, n_rows = state.node.n_rows, width = state.node.n_padded
    if state.kind == MANY_CLASS_GINI:
        for i in range(n_rows):
            state.cells[(keys[i] - used.lowest) * width + slots[i]] += sums[i].weight
    else:
        for i in range(n_rows):
            add_sums(&state.bins[keys[i]], &sums[i])
        if not has_one_sum(state):
            for i in range(n_rows):
                add_to_slots(state, i, state.cells + (keys[i] - used.lowest) * width)
    if state.limits.min_samples_leaf > 1:
        for i in range(n_rows):
            state.bin_rows[keys[i]] += 1


cdef inline void clear_bins(State* state, KeyRange used) noexcept nogil:
    cdef size_t n_bins = used.highest - used.lowest + 1
    if state.kind != MANY_CLASS_GINI:
        memset(state.bins + used.lowest, 0, n_bins * sizeof(Sums))
    if not has_one_sum(state):
        memset(state.cells, 0, n_bins * state.node.n_padded * sizeof(double))
    if state.limits.min_samples_leaf > 1:
        memset(state.bin_rows + used.lowest, 0, n_bins * sizeof(uint32_t))


cdef inline void list_binned_splits(
    State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    """List the splits with missing values on the right, and then on the left."""
    cdef Candidates* candidates = &state.candidates
    cdef bint has_missing = used.highest == state.table.columns[feature].missing
    cdef uint32_t last = used.highest
    cdef Py_ssize_t start, count
    cdef int missing_go_left
    make_room(state, (used.highest - used.lowest + 1) << has_missing)
    for missing_go_left in range(1 + has_missing):
        start = candidates.count
        if has_one_sum(state):
            count = scan_bins(state, used, last, missing_go_left)
        else:
            count = scan_cells(state, used, last, missing_go_left)
        if state.limits.min_samples_leaf > 1:
            rule_out_small_sides(
                state, start, count, state.bin_rows[used.highest] * missing_go_left
            )
        end_run(state, Run(feature, 0, True, missing_go_left), count, last)
        last = candidates.marks[count - 1]


cdef inline Py_ssize_t scan_bins(
    State* state, KeyRange used, uint32_t last, bint missing_go_left
) noexcept nogil:
    """Add a candidate for each filled bin before `last`, and return the new count."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t key, count = candidates.count
    cdef Sums left = Sums(0, 0)
    add_sums_if(&left, &state.bins[used.highest], missing_go_left)
    for key in range(used.lowest, last):
        add_sums(&left, &state.bins[key])
        copy_sums(&candidates.left[count], &left)
        candidates.marks[count] = <uint32_t>key
        count += state.bins[key].weight > 0
    return count


cdef inline Py_ssize_t scan_cells(
    State* state, KeyRange used, uint32_t last, bint missing_go_left
) noexcept nogil:
    """Do as `scan_bins` does, for the kinds with many sums."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t key, slot, count = candidates.count, width = state.node.n_padded
    cdef const double* totals = state.node.slot_totals
    cdef const double* cells = state.cells + (used.highest - used.lowest) * width
    cdef double* left = state.left_slots
    cdef double weight = 0
    cdef double sums[3]
    memset(left, 0, width * sizeof(double))
    if missing_go_left:
        add_classes(left, cells, totals, width, sums)
        weight = state.bins[used.highest].weight
        if state.kind == MANY_CLASS_GINI:
            weight = sums[0]
    for key in range(used.lowest, last):
        cells = state.cells + (key - used.lowest) * width
        candidates.marks[count] = <uint32_t>key
        if state.kind == MANY_CLASS_GINI:
            add_classes(left, cells, totals, width, sums)
            candidates.left[count] = Sums(sums[0], sums[1])
            candidates.products[count] = sums[2]
            count += sums[0] > weight
            weight = sums[0]
        elif state.bins[key].weight > 0:
            for slot in range(width):
                left[slot] += cells[slot]
            weight += state.bins[key].weight
            candidates.left[count] = Sums(weight, score_slots(state, left, weight))
            count += 1
    return count


cdef inline void rule_out_small_sides(
    State* state, Py_ssize_t start, Py_ssize_t end, Py_ssize_t n_left
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, end):
        n_left += state.bin_rows[state.candidates.marks[i]]
        if min(n_left, state.node.n_rows - n_left) < state.limits.min_samples_leaf:
            rule_out(&state.candidates, i)
