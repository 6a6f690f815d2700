# Find a node's split, using the stream of random numbers just as scikit-learn does.
# Uses: state, columns, criteria, candidates, and the four kinds of splits.


cdef inline Py_ssize_t find_split(State* state, Py_ssize_t n_known) noexcept nogil:
    """Set `state.best`, and return how many features are now known to be constant.

    The first `n_known` of `state.features` were constant in an ancestor. They are
    followed by those found constant here, those not yet drawn, and those tried.
    """
    cdef Py_ssize_t* features = state.features
    cdef Py_ssize_t n_constants = n_known, first_tried = state.table.n_columns
    cdef Py_ssize_t n_draws = 0, n_known_drawn = 0, n_choices, drawn, place
    cdef bint varies
    state.best.score = -INFINITY
    state.best.feature = -1
    while first_tried > n_constants and (
        n_draws < state.limits.max_features or first_tried == state.table.n_columns
    ):
        n_draws += 1
        n_choices = (n_known - n_known_drawn) + (first_tried - n_constants)
        drawn = n_known_drawn + draw(state) % <uint32_t>n_choices
        if drawn < n_known:
            # Only their number matters, so the known constants need not be shuffled.
            n_known_drawn += 1
            continue
        drawn += n_constants - n_known
        if state.splits_at_random:
            varies = try_random_split(state, features[drawn])
        elif state.node.n_rows == 2:
            varies = try_split_of_two(state, features[drawn])
        else:
            varies = try_every_split(state, features[drawn])
        first_tried -= varies
        place = first_tried if varies else n_constants
        n_constants += not varies
        features[drawn], features[place] = features[place], features[drawn]
        count_work(state, state.node.n_rows * (1 + state.node.n_slots // 8))
        if state.is_stopped:
            break
    choose_among_candidates(state)
    return n_constants


cdef inline bint try_every_split(State* state, Py_ssize_t feature) noexcept nogil:
    """List a feature's candidates, and tell whether it varies in the node."""
    cdef const Column* column = &state.table.columns[feature]
    cdef KeyRange used = gather_keys(state, feature)
    if not is_varied(state, feature, used):
        return False
    if suits_bins(state, column, used.highest - used.lowest + 1):
        fill_bins(state, used)
        list_binned_splits(state, feature, used)
        clear_bins(state, used)
    elif suits_pruning(state):
        try_pruned_splits(state, feature, used)
    else:
        list_sorted_splits(state, feature, used)
    return True


cdef inline bint is_varied(
    const State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    cdef uint32_t spread = used.highest - used.lowest
    if spread == 0 or spread > state.table.columns[feature].reach:
        return spread != 0
    return not are_close(
        &state.table,
        value_of_key(state, feature, used.lowest),
        value_of_key(state, feature, used.highest),
    )


cdef inline float value_of_key(
    const State* state, Py_ssize_t feature, uint32_t key
) noexcept nogil:
    """Look up the value of a key that is in the node."""
    cdef const Column* column = &state.table.columns[feature]
    cdef const uint32_t* row = state.node.rows
    if column.values != NULL:
        return column.values[key]
    while read_key(column, row[0]) != key:
        row += 1
    return read_cell(&state.table, row[0], feature)


cdef inline bint try_split_of_two(State* state, Py_ssize_t feature) noexcept nogil:
    """Do without scores, since all splits of two rows tie and the first wins."""
    cdef const Column* column = &state.table.columns[feature]
    cdef uint32_t one = read_key(column, state.node.rows[0])
    cdef uint32_t other = read_key(column, state.node.rows[1])
    cdef KeyRange used = KeyRange(min(one, other), max(one, other))
    cdef bint varies = one != other
    if column.reach:
        varies = is_varied(state, feature, used)
    if state.best.feature < 0 and varies and state.min_weight_leaf <= min(
        state.node.sums[0].weight, state.node.sums[1].weight
    ):
        state.best = Split(
            0,
            feature,
            used.lowest,
            threshold_between(
                value_of_key(state, feature, used.lowest),
                value_of_key(state, feature, used.highest),
            ),
            False,
            False,
        )
    return varies
