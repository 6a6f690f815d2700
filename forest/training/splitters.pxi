# Find a node's split, using the stream of random numbers just as scikit-learn does.
# Uses: state, columns, criteria, candidates, and the three kinds of splits.

cdef enum:
    MAX_RANDOM = 0x7FFFFFFF
    WORK_BETWEEN_CHECKS = 4_000_000  # some tens of milliseconds


cdef inline uint32_t draw(State* state) noexcept nogil:
    """Draw 31 bits from Marsaglia's 32-bit xorshift generator."""
    cdef uint32_t bits = state.random
    bits ^= bits << 13
    bits ^= bits >> 17
    bits ^= bits << 5
    state.random = bits
    return bits & MAX_RANDOM


cdef inline Py_ssize_t find_split(State* state, Py_ssize_t n_known) noexcept nogil:
    """Set `state.best`, and return how many features are now known to be constant.

    The first `n_known` of `state.features` were constant in an ancestor. They are
    followed by those found constant here, those not yet drawn, and those tried.
    Returns -1 if asked to stop.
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

        state.work += state.node.n_rows * (1 + state.node.n_slots // 8)
        if state.work > WORK_BETWEEN_CHECKS:
            state.work = 0
            if state.should_stop(state.owner):
                return -1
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


cdef inline bint try_random_split(State* state, Py_ssize_t feature) noexcept nogil:
    """Score one random threshold, and tell whether the feature varies in the node."""
    cdef KeyRange used = gather_keys(state, feature)
    cdef bint has_missing = used.highest == TOP_KEY
    cdef Py_ssize_t i
    if used.lowest == used.highest:
        return False
    if has_missing:
        used.highest = 0
        for i in range(state.node.n_rows):
            used.highest = max(used.highest, state.keys[i] + 1u)  # TOP_KEY wraps to 0.
        used.highest -= 1
    cdef double low = value_of_bits(used.lowest), high = value_of_bits(used.highest)
    if not has_missing and are_close(&state.table, <float>low, <float>high):
        return False

    cdef Split split = Split(0, feature, 0, 0, False, has_missing)
    if has_missing and state.draws_side_first:
        split.missing_go_left = draw(state) & 1
    split.threshold = (high - low) * draw(state) / <double>MAX_RANDOM + low
    if has_missing and not state.draws_side_first:
        split.missing_go_left = draw(state) & 1
    if split.threshold == high:
        split.threshold = low
    if state.node.n_rows == 2 and state.best.feature >= 0:
        return True  # All splits of two rows tie.
    cdef float rounded = <float>min(split.threshold, high)
    split.last_left_key = ordered_bits(rounded) - (rounded > split.threshold)
    split.score = score_split(state, &split)
    if split.score > state.best.score:
        state.best = split
        state.keys, state.best_keys = state.best_keys, state.keys
    return True


cdef inline double score_split(State* state, const Split* split) noexcept nogil:
    """Score a split of the gathered keys. One that breaks a limit scores NaN."""
    cdef const Node* node = &state.node
    cdef KeySet on_left = keys_on_left(state, split)
    cdef double* slots = state.left_slots
    cdef Sums left = Sums(0, 0)
    cdef Py_ssize_t n_left
    if has_one_sum(state):
        n_left = sum_members(
            state.uses_avx2, state.keys, node.sums, node.n_rows, on_left, &left
        )
    else:
        n_left = count_members(state.uses_avx2, state.keys, node.n_rows, on_left)
    if min(n_left, node.n_rows - n_left) < state.limits.min_samples_leaf:
        return NAN
    if state.kind == MANY_CLASS_GINI:
        return score_split_of_classes(state, on_left, 2 * n_left <= node.n_rows)
    if not has_one_sum(state):
        left.weight = sum_side(state, on_left, True)
    if not is_heavy_enough(left.weight, node.total.weight, state.min_weight_leaf):
        return NAN
    if state.kind == ONE_TARGET:
        return score_one_target(left, node.total)
    if state.kind == TWO_CLASS_GINI:
        return score_two_classes(left, node.total)
    return score_slots(state, slots, left.weight)


cdef inline double sum_side(State* state, KeySet on_left, bint is_left) noexcept nogil:
    """Put the sums of one side in `state.left_slots`, and return its weight."""
    cdef const uint32_t* positions = state.positions[0]
    cdef Py_ssize_t i
    cdef double weight = 0
    memset(state.left_slots, 0, state.node.n_padded * sizeof(double))
    for i in range(
        list_positions(
            state.uses_avx2, state.keys, state.node.n_rows, on_left, is_left, state.positions[0]
        )
    ):
        add_to_slots(state, positions[i], state.left_slots)
        weight += state.node.sums[positions[i]].weight
    return weight


cdef inline double score_split_of_classes(
    State* state, KeySet on_left, bint left_is_smaller
) noexcept nogil:
    """Score by Gini from the smaller side, since the score is the same from either."""
    cdef Node node = state.node
    cdef uint32_t* positions = state.positions[0]
    cdef Py_ssize_t i, lane, n_rows = list_positions(
        state.uses_avx2, state.keys, node.n_rows, on_left, left_is_smaller, positions
    )
    cdef Py_ssize_t whole = n_rows & ~3
    cdef size_t batch[4]
    cdef Sums side
    cdef double products
    cdef double* one = state.left_slots
    cdef double* other = one + node.n_padded
    memset(one, 0, 2 * node.n_padded * sizeof(double))
    for i in range(0, whole, 4):
        for lane in range(4):
            batch[lane] = node.slots[positions[i + lane]] + lane % 2 * node.n_padded
        for lane in range(4):
            one[batch[lane]] += node.sums[positions[i + lane]].weight
    for i in range(whole, n_rows):
        one[node.slots[positions[i]]] += node.sums[positions[i]].weight
    add_classes(
        state.uses_avx2, one, other, node.slot_totals, node.n_padded, &side, &products
    )
    if not is_heavy_enough(side.weight, node.total.weight, state.min_weight_leaf):
        return NAN
    return score_many_classes(
        side.weight, side.sum, products, node.total.weight, node.total_squares
    )
