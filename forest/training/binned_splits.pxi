# List a feature's candidates by adding the node's rows into one bin for each key.
# Uses: state, columns, criteria, candidates.

cdef enum:
    FEW_BINS = 256


cdef inline bint suits_bins(
    const State* state, const Column* column, Py_ssize_t n_bins
) noexcept nogil:
    """Tell whether visiting so many bins is likely to be quicker than sorting."""
    cdef Py_ssize_t n_rows = state.node.n_rows, n_cells = n_bins * state.node.n_padded
    if column.values == NULL or n_rows <= 8:
        return False
    if has_one_sum(state):
        return n_bins <= (2 * n_rows if n_rows < MIN_ROWS_TO_PRUNE else n_rows)
    return n_cells <= MAX_CELLS and n_cells + 8 * n_bins <= 16 * n_rows


cdef inline void add_rows_to_bins(
    State* state, const uint32_t* numbers, size_t copy_size
) noexcept nogil:
    """Add each row to the bin of its number, in turn in four copies of the bins.

    Addresses are worked out in batches before any store. Processors that are set not
    to speculate on stores, as in many clouds, would otherwise wait for each.
    """
    cdef const Sums* sums = state.node.sums
    cdef Sums* bins = state.bins
    cdef Py_ssize_t i, lane, n_rows = state.node.n_rows, whole = n_rows & ~7
    cdef size_t batch[8]
    for i in range(0, whole, 8):
        for lane in range(8):
            batch[lane] = numbers[i + lane]
        for lane in range(8):
            add_sums(bins + lane % 4 * copy_size + batch[lane], &sums[i + lane])
    for i in range(whole, n_rows):
        add_sums(&bins[numbers[i]], &sums[i])


cdef inline void add_rows_to_few_bins(State* state, KeyRange used) noexcept nogil:
    """Use copies of the bins, so that a row need not wait for the last with its key."""
    cdef Sums zero = Sums(0, 0)
    cdef size_t key, copy
    add_rows_to_bins(state, state.keys, FEW_BINS + 1)
    for key in range(used.lowest, used.highest + 1):
        for copy in range(1, 4):
            add_sums(&state.bins[key], &state.bins[copy * (FEW_BINS + 1) + key])
            copy_sums(&state.bins[copy * (FEW_BINS + 1) + key], &zero)


cdef inline void add_rows_to_cells(State* state, uint32_t lowest) noexcept nogil:
    cdef const Sums* sums = state.node.sums
    cdef const uint32_t* keys = state.keys
    cdef const uint32_t* slots = state.node.slots
    cdef uint32_t* numbers = state.positions[0]
    cdef uint32_t width = <uint32_t>state.node.n_padded
    cdef Py_ssize_t i, lane, n_rows = state.node.n_rows, whole = n_rows & ~7
    cdef size_t batch[8]
    for i in range(whole + 8):
        numbers[i] = (keys[i] - lowest) * width + slots[i]
    for i in range(0, whole, 8):
        for lane in range(8):
            batch[lane] = numbers[i + lane]
        for lane in range(8):
            state.cells[batch[lane]] += sums[i + lane].weight
    for i in range(whole, n_rows):
        state.cells[numbers[i]] += sums[i].weight


cdef inline void fill_bins(State* state, KeyRange used) noexcept nogil:
    """Fill the bins from the gathered keys. The cells start at the lowest key."""
    cdef const uint32_t* keys = state.keys
    cdef Py_ssize_t i, n_rows = state.node.n_rows, width = state.node.n_padded
    if state.kind == MANY_CLASS_GINI:
        add_rows_to_cells(state, used.lowest)
    elif used.highest < FEW_BINS and 4 * (used.highest - used.lowest + 4) < n_rows:
        add_rows_to_few_bins(state, used)
    else:
        add_rows_to_bins(state, keys, 0)
    if state.kind > MANY_CLASS_GINI:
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
        if has_missing and not missing_go_left:
            while candidates.marks[count - 1] < 0:
                count -= 1
            last = candidates.marks[count - 1]


cdef inline Py_ssize_t scan_bins(
    State* state, KeyRange used, uint32_t last, bint missing_go_left
) noexcept nogil:
    """Add a candidate for each bin before `last`, and return the new count."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t key, count = candidates.count
    cdef Sums left = Sums(0, 0)
    if missing_go_left:
        add_sums(&left, &state.bins[used.highest])
    for key in range(used.lowest, last):
        add_sums(&left, &state.bins[key])
        copy_sums(&candidates.left[count], &left)
        candidates.marks[count] = mark_of(key, not state.bins[key].weight > 0)
        count += 1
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
    cdef Sums sums
    memset(left, 0, width * sizeof(double))
    if missing_go_left:
        add_classes(
            state.uses_avx2,
            left,
            cells,
            totals,
            width,
            &sums,
            &candidates.products[count],
        )
        weight = state.bins[used.highest].weight
        if state.kind == MANY_CLASS_GINI:
            weight = sums.weight
    for key in range(used.lowest, last):
        cells = state.cells + (key - used.lowest) * width
        if state.kind == MANY_CLASS_GINI:
            add_classes(
                state.uses_avx2,
                left,
                cells,
                totals,
                width,
                &sums,
                &candidates.products[count],
            )
            copy_sums(&candidates.left[count], &sums)
            candidates.marks[count] = mark_of(key, not sums.weight > weight)
            weight = sums.weight
            count += 1
        elif state.bins[key].weight > 0:
            for slot in range(width):
                left[slot] += cells[slot]
            weight += state.bins[key].weight
            candidates.left[count] = Sums(weight, score_slots(state, left, weight))
            candidates.marks[count] = key
            count += 1
    return count


cdef inline void rule_out_small_sides(
    State* state, Py_ssize_t start, Py_ssize_t end, Py_ssize_t n_left
) noexcept nogil:
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t i
    for i in range(start, end):
        n_left += state.bin_rows[max(candidates.marks[i], ~candidates.marks[i])]
        if min(n_left, state.node.n_rows - n_left) < state.limits.min_samples_leaf:
            candidates.left[i].weight = -1
