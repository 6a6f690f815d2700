# List a feature's candidates by sorting the node's rows.
# Uses: state, sorting, criteria, candidates.

cdef enum:
    ROWS_PER_RUN = 256

# What has been moved to the left, beside `state.left_slots`
cdef struct Left:
    Sums sums  # For MANY_CLASS_GINI, the sum is that of the squared class weights.
    double products


cdef inline void list_sorted_splits(
    State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    """List the splits with missing values on the right, and then on the left."""
    cdef Py_ssize_t n_rows = state.node.n_rows, n_items = n_rows
    cdef const uint64_t* items = sort_keys(state, state.keys, n_rows, used)
    cdef uint32_t missing = state.table.columns[feature].missing
    cdef int missing_go_left
    cdef Left left
    cdef Run run
    for missing_go_left in range(1 + (used.highest == missing)):
        left = Left(Sums(0, 0), 0)
        if not has_one_sum(state):
            memset(state.left_slots, 0, state.node.n_padded * sizeof(double))
        while missing_go_left and key_of(items[n_items - 1]) == missing:
            n_items -= 1
            move_left(state, position_of(items[n_items]), &left)
        run = Run(feature, 0, False, missing_go_left)
        list_items(state, run, items, n_items, &left, n_rows - n_items)


cdef inline void list_items(
    State* state,
    Run run,
    const uint64_t* items,
    Py_ssize_t n_items,
    Left* left,
    Py_ssize_t n_before,
) noexcept nogil:
    """List the splits between sorted items. `n_before` rows are left of them all."""
    cdef Py_ssize_t i, count, least = state.limits.min_samples_leaf
    # A split after any of these items leaves enough rows on both sides.
    cdef Py_ssize_t first = max(least - 1 - n_before, 0)
    cdef Py_ssize_t end = min(state.node.n_rows - n_before - least, n_items - 1)
    for i in range(min(first, end)):
        move_left(state, position_of(items[i]), left)
    while first < end and not state.is_stopped:
        i = min(end - first, <Py_ssize_t>ROWS_PER_RUN)
        make_room(state, i + 1)
        count = scan_items(state, items + first, i, left)
        first += i
        count_work(state, i * state.node.n_slots)
        end_run(state, run, count, position_of(items[first]))


cdef inline void move_left(State* state, size_t position, Left* left) noexcept nogil:
    if has_one_sum(state):
        add_sums(&left.sums, &state.node.sums[position])
    elif state.kind == MANY_CLASS_GINI:
        move_class_left(&state.node, state.left_slots, position, left)
    else:
        left.sums.weight += state.node.sums[position].weight
        add_to_slots(state, position, state.left_slots)


cdef inline void move_class_left(
    const Node* node, double* left_slots, size_t position, Left* left
) noexcept nogil:
    cdef size_t slot = node.slots[position]
    cdef double weight = node.sums[position].weight, before = left_slots[slot]
    left_slots[slot] = before + weight
    left.sums.weight += weight
    left.sums.sum += weight * (before + before + weight)
    left.products += weight * node.slot_totals[slot]


cdef inline bint is_tied(const uint64_t* item) noexcept nogil:
    return key_of(item[0]) == key_of(item[1])


cdef inline Py_ssize_t scan_items(
    State* state, const uint64_t* items, Py_ssize_t n_items, Left* carried
) noexcept nogil:
    """Add a candidate after each item, and return the new count."""
    cdef Candidates* candidates = &state.candidates
    cdef Node node = state.node
    cdef double* left_slots = state.left_slots
    cdef Py_ssize_t i, count = candidates.count
    cdef uint32_t position
    cdef Left left = carried[0]
    cdef Sums sums = left.sums
    if has_one_sum(state):
        for i in range(n_items):
            position = position_of(items[i])
            add_sums(&sums, &node.sums[position])
            copy_sums(&candidates.left[count], &sums)
            candidates.marks[count] = mark_of(position, is_tied(items + i))
            count += 1
        left.sums = sums
    elif state.kind == MANY_CLASS_GINI:
        for i in range(n_items):
            position = position_of(items[i])
            move_class_left(&node, left_slots, position, &left)
            candidates.left[count] = left.sums
            candidates.products[count] = left.products
            candidates.marks[count] = mark_of(position, is_tied(items + i))
            count += 1
    else:
        for i in range(n_items):
            position = position_of(items[i])
            move_left(state, position, &left)
            if not is_tied(items + i):
                candidates.left[count] = Sums(
                    left.sums.weight, score_slots(state, left_slots, left.sums.weight)
                )
                candidates.marks[count] = position
                count += 1
    carried[0] = left
    return count
