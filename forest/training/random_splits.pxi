# List one candidate for a feature, at a random threshold, as extra trees do.
# Uses: state, columns, criteria, candidates.

cdef enum:
    MAX_RANDOM = 0x7FFFFFFF


cdef inline uint32_t draw(State* state) noexcept nogil:
    """Draw 31 bits from Marsaglia's 32-bit xorshift generator."""
    cdef uint32_t bits = state.random
    bits ^= bits << 13
    bits ^= bits >> 17
    bits ^= bits << 5
    state.random = bits
    return bits & MAX_RANDOM


cdef inline bint keeps_best_keys(const State* state) noexcept nogil:
    """Tell whether gathering them again would cost more than choosing at once."""
    return state.splits_at_random and state.node.n_rows >= MIN_ROWS_TO_KEEP_KEYS


cdef inline bint try_random_split(State* state, Py_ssize_t feature) noexcept nogil:
    """List a feature's candidate, and tell whether it varies in the node."""
    cdef Candidates* candidates = &state.candidates
    if state.node.n_rows == 2 and candidates.count:
        return pass_over(state, feature)
    cdef KeyRange used = gather_keys(state, feature)
    cdef bint has_missing = used.highest == state.table.columns[feature].missing
    if used.lowest == used.highest:
        return False
    if has_missing:
        used.highest = highest_below(state.keys, state.node.n_rows, used.highest)
    cdef float low = value_of_bits(used.lowest), high = value_of_bits(used.highest)
    if not has_missing and are_close(&state.table, low, high):
        return False

    cdef Split split = draw_split(state, feature, low, high, has_missing)
    cdef Py_ssize_t n_left = sum_left(state, keys_on_left(state, &split))
    if min(n_left, state.node.n_rows - n_left) < state.limits.min_samples_leaf:
        return True
    candidates.random_splits[candidates.count] = split
    candidates.marks[candidates.count] = 0
    candidates.count += 1
    if keeps_best_keys(state) or candidates.count == MAX_RUNS:
        choose_among_candidates(state)
        if state.best.feature == feature:
            state.keys, state.best_keys = state.best_keys, state.keys
    return True


cdef inline bint pass_over(State* state, Py_ssize_t feature) noexcept nogil:
    """Only use up the feature's random numbers, since all splits of two rows tie."""
    cdef const Column* column = &state.table.columns[feature]
    cdef uint32_t one = read_key(column, state.node.rows[0])
    cdef uint32_t other = read_key(column, state.node.rows[1])
    if (one == column.missing) != (other == column.missing):
        draw(state)
    elif one == other or are_close(
        &state.table, value_of_bits(min(one, other)), value_of_bits(max(one, other))
    ):
        return False
    draw(state)
    return True


cdef inline uint32_t highest_below(
    const uint32_t* keys, Py_ssize_t n, uint32_t limit
) noexcept nogil:
    cdef uint32_t highest = 0
    cdef Py_ssize_t i
    for i in range(n):
        highest = max(highest, keys[i] - limit)  # Only the limit does not wrap round.
    return highest + limit


cdef inline Split draw_split(
    State* state, Py_ssize_t feature, double low, double high, bint has_missing
) noexcept nogil:
    cdef bint missing_go_left = False
    if has_missing and state.draws_side_first:
        missing_go_left = draw(state) & 1
    cdef double threshold = (high - low) * draw(state) / <double>MAX_RANDOM + low
    if has_missing and not state.draws_side_first:
        missing_go_left = draw(state) & 1
    if threshold == high:
        threshold = low
    cdef float rounded = <float>min(threshold, high)
    cdef uint32_t last_left_key = ordered_bits(rounded) - (rounded > threshold)
    return Split(0, feature, last_left_key, threshold, missing_go_left, has_missing)


cdef inline Py_ssize_t sum_left(State* state, KeySet on_left) noexcept nogil:
    """Give the next candidate its sums, and return how many rows are on one side."""
    cdef const Node* node = &state.node
    cdef Sums* left = &state.candidates.left[state.candidates.count]
    cdef double* products = &state.candidates.products[state.candidates.count]
    cdef Py_ssize_t i, n_side
    if has_one_sum(state):
        return sum_members(
            state.uses_avx2, state.keys, node.sums, node.n_rows, on_left, left
        )
    if counts_classes_in_bits(state):
        return count_classes(state, on_left, left, products)
    # Gini is the same from either side, so the smaller will do.
    cdef bint takes_left = state.kind != MANY_CLASS_GINI or node.n_rows >= (
        2 * count_members(state.uses_avx2, state.keys, node.n_rows, on_left)
    )
    cdef uint32_t* positions = state.positions[0]
    cdef double* slots = state.left_slots
    cdef double weight = 0
    n_side = list_positions(
        state.uses_avx2, state.keys, node.n_rows, on_left, takes_left, positions
    )
    memset(slots, 0, 2 * node.n_padded * sizeof(double))
    if state.kind == MANY_CLASS_GINI:
        sum_classes(state, positions, n_side, left, products)
    else:
        for i in range(n_side):
            add_to_slots(state, positions[i], slots)
            weight += node.sums[positions[i]].weight
        left[0] = Sums(weight, score_slots(state, slots, weight))
    return n_side


cdef inline void sum_classes(
    State* state, const uint32_t* positions, Py_ssize_t n, Sums* side, double* products
) noexcept nogil:
    cdef Node node = state.node
    cdef double* one = state.left_slots
    cdef double* other = one + node.n_padded  # Two copies halve the waiting.
    cdef Py_ssize_t i, lane
    cdef size_t batch[4]
    for i in range(0, n & ~3, 4):
        for lane in range(4):
            batch[lane] = node.slots[positions[i + lane]] + lane % 2 * node.n_padded
        for lane in range(4):
            one[batch[lane]] += node.sums[positions[i + lane]].weight
    for i in range(n & ~3, n):
        one[node.slots[positions[i]]] += node.sums[positions[i]].weight
    add_classes(
        state.uses_avx2, one, other, node.slot_totals, node.n_padded, side, products
    )


cdef inline bint counts_classes_in_bits(const State* state) noexcept nogil:
    return (
        state.splits_at_random
        and state.kind == MANY_CLASS_GINI
        and state.weights_are_ones
        and state.node.n_slots <= MAX_CLASSES_IN_BITS
    )


cdef inline void mark_classes(State* state) noexcept nogil:
    """Fill `state.class_bits`."""
    cdef Node node = state.node
    cdef uint64_t* bits = state.class_bits
    cdef Py_ssize_t i, lane, n_words = (node.n_rows + 63) // 64
    cdef Py_ssize_t whole = node.n_rows & ~7
    cdef size_t batch[8]
    memset(bits, 0, node.n_slots * n_words * sizeof(uint64_t))
    for i in range(0, whole, 8):
        for lane in range(8):
            batch[lane] = state.slot_of_value[<Py_ssize_t>node.sums[i + lane].sum]
        for lane in range(8):
            bits[batch[lane] * n_words + (i >> 6)] |= <uint64_t>1 << (i & 63) << lane
    for i in range(whole, node.n_rows):
        batch[0] = state.slot_of_value[<Py_ssize_t>node.sums[i].sum]
        bits[batch[0] * n_words + (i >> 6)] |= <uint64_t>1 << (i & 63)


cdef inline Py_ssize_t count_classes(
    State* state, KeySet on_left, Sums* left, double* products
) noexcept nogil:
    cdef const Node* node = &state.node
    cdef uint64_t* is_left = state.left_bits
    cdef const uint64_t* is_in_class = state.class_bits
    cdef Py_ssize_t slot, word, n_words = (node.n_rows + 63) // 64
    cdef int64_t count, n_left = 0, squares = 0, product = 0
    mark_members(state.uses_avx2, state.keys, node.n_rows, on_left, is_left)
    for slot in range(node.n_slots):
        count = count_bits(is_left[0] & is_in_class[0])
        for word in range(1, n_words):
            count += count_bits(is_left[word] & is_in_class[word])
        is_in_class += n_words
        n_left += count
        squares += count * count
        product += count * <int64_t>node.slot_totals[slot]
    left[0] = Sums(n_left, squares)
    products[0] = product
    return n_left
