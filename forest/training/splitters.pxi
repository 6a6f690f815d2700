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
    # Features are tried in batches, so that the processor can overlap their work.
    cdef Py_ssize_t stride = (state.node.n_rows + 7) & ~7
    cdef Py_ssize_t batch_size = MAX_DRAWN
    if stride * batch_size > state.key_capacity:
        batch_size = state.key_capacity // stride
    state.n_drawn = 0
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
        if state.node.n_rows == 2:
            varies = try_split_of_two(state, features[drawn])
        else:
            if state.n_drawn == batch_size:
                try_drawn_features(state)
                state.n_drawn = 0
            varies = add_drawn_feature(state, features[drawn], state.n_drawn * stride)
        first_tried -= varies
        place = first_tried if varies else n_constants
        n_constants += not varies
        features[drawn], features[place] = features[place], features[drawn]
        count_work(state, state.node.n_rows * (1 + state.node.n_slots // 8))
        if state.is_stopped:
            break
    if state.n_drawn:
        try_drawn_features(state)
    return n_constants


cdef inline bint add_drawn_feature(
    State* state, Py_ssize_t feature, Py_ssize_t first_key
) noexcept nogil:
    """Add a feature to the batch if it varies in the node, and tell whether it does."""
    cdef uint32_t* keys = state.drawn_keys + first_key
    cdef KeyRange used = gather_keys(state, feature, keys)
    if not is_varied(state, feature, used):
        return False
    cdef Drawn* drawn = &state.drawn[state.n_drawn]
    state.n_drawn += 1
    drawn.feature, drawn.keys, drawn.used = feature, keys, used
    drawn.has_missing = used.highest == state.table.columns[feature].missing
    if state.splits_at_random:
        if drawn.has_missing:
            drawn.used.highest = highest_below(keys, state.node.n_rows, used.highest)
        draw_threshold(state, drawn)
    return True


cdef inline void try_drawn_features(State* state) noexcept nogil:
    """Let the best split in the batch replace `state.best`, if it is better."""
    cdef Py_ssize_t i
    if state.splits_at_random:
        list_random_splits(state)
    else:
        for i in range(state.n_drawn):
            state.keys = state.drawn[i].keys
            list_every_split(state, state.drawn[i].feature, state.drawn[i].used)
    choose_among_candidates(state)


cdef inline void list_every_split(
    State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    if suits_bins(state, &state.table.columns[feature], used.highest - used.lowest + 1):
        fill_bins(state, used)
        list_binned_splits(state, feature, used)
        clear_bins(state, used)
    elif not (suits_pruning(state) and try_pruned_splits(state, feature, used)):
        list_sorted_splits(state, feature, used)


cdef inline bint is_varied(
    const State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    cdef const Column* column = &state.table.columns[feature]
    cdef uint32_t spread = used.highest - used.lowest
    if not column.reach or spread - 1u >= column.reach:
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
    if state.splits_at_random:
        return NAN if key == column.missing else value_of_bits(key)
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
    cdef Drawn drawn
    if not is_varied(state, feature, used):
        return False
    drawn.has_missing = used.highest == column.missing
    if state.splits_at_random:
        draw_threshold(state, &drawn)
    if state.best.feature >= 0 or state.min_weight_leaf > min(
        state.node.sums[0].weight, state.node.sums[1].weight
    ):
        return True
    if not state.splits_at_random:
        state.best = Split(
            0,
            feature,
            used.lowest,
            threshold_between(
                value_of_key(state, feature, used.lowest),
                value_of_key(state, feature, used.highest),
            ),
            False,
            Sums(0, 0),
        )
        return True
    drawn.feature, drawn.used = feature, used
    if drawn.has_missing:
        drawn.used.highest = used.lowest
    place_threshold(&drawn)
    if not contains(keys_on_left(state, &drawn.split), used.highest):
        state.best = drawn.split
    return True
