# Find a node's split, using the stream of random numbers just as scikit-learn does.
# Uses: state, columns, criteria, candidates, binned_splits, sorted_splits.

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
    if state.candidates.count:
        choose_among_candidates(state)
    return n_constants


cdef inline bint try_every_split(State* state, Py_ssize_t feature) noexcept nogil:
    """List a feature's candidates, and tell whether it varies in the node."""
    cdef const Column* column = &state.table.columns[feature]
    cdef KeyRange used
    cdef bint varies = True
    if (
        has_one_sum(state)
        and column.values != NULL
        and state.node.n_rows >= max(column.n_keys, 32u)
        and state.limits.min_samples_leaf == 1
    ):
        used = fill_bins_from_column(state, column)
        varies = is_varied(state, feature, used)
    else:
        used = gather_keys(state, feature)
        if not is_varied(state, feature, used):
            return False
        if not suits_bins(state, column, used.highest - used.lowest + 1):
            list_sorted_splits(state, feature, used)
            return True
        fill_bins(state, used)
    if varies:
        list_binned_splits(state, feature, used)
    clear_bins(state, used)
    return varies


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

    cdef Split split = Split(0, feature, 0, 0, False)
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
    return True


cdef inline bint goes_left(
    uint32_t key, uint32_t last_left_key, uint32_t key_also_left
) noexcept nogil:
    return (key <= last_left_key) | (key == key_also_left)


cdef inline double score_split(State* state, const Split* split) noexcept nogil:
    """Score a split of the gathered keys. One that breaks a limit scores NaN."""
    cdef Node node = state.node
    cdef const uint32_t* keys = state.keys
    cdef uint32_t last = split.last_left_key, n_left = 0
    cdef uint32_t also = TOP_KEY if split.missing_go_left else last
    cdef double* slots = state.left_slots
    cdef Sums left = Sums(0, 0), other = Sums(0, 0)
    cdef Py_ssize_t i
    cdef bint is_left
    for i in range(node.n_rows):
        n_left += goes_left(keys[i], last, also)
    if min(<Py_ssize_t>n_left, node.n_rows - n_left) < state.limits.min_samples_leaf:
        return NAN

    if has_one_sum(state):
        for i in range(1, node.n_rows, 2):
            add_sums_if(&left, &node.sums[i - 1], goes_left(keys[i - 1], last, also))
            add_sums_if(&other, &node.sums[i], goes_left(keys[i], last, also))
        i = node.n_rows - 1
        is_left = goes_left(keys[i], last, also) & node.n_rows & 1
        add_sums_if(&left, &node.sums[i], is_left)
        add_sums(&left, &other)
    else:
        # The sums of the rows that go right follow those on the left, and go unused.
        memset(slots, 0, 2 * node.n_padded * sizeof(double))
        if state.kind == MANY_CLASS_GINI:
            for i in range(node.n_rows):
                is_left = goes_left(keys[i], last, also)
                slots[node.slots[i] + (1 - is_left) * node.n_padded] += (
                    node.sums[i].weight
                )
            for i in range(node.n_slots):
                left.weight += slots[i]
        else:
            for i in range(node.n_rows):
                is_left = goes_left(keys[i], last, also)
                add_to_slots(state, i, slots + (1 - is_left) * node.n_padded)
                add_sums_if(&left, &node.sums[i], is_left)
    if not is_heavy_enough(left.weight, node.total.weight, state.min_weight_leaf):
        return NAN
    if state.kind == ONE_TARGET:
        return score_one_target(left, node.total)
    if state.kind == TWO_CLASS_GINI:
        return score_two_classes(left, node.total)
    return score_slots(state, slots, left.weight)
