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


cdef inline void draw_threshold(State* state, Drawn* drawn) noexcept nogil:
    """Draw the random numbers that `place_threshold` needs."""
    drawn.split.missing_go_left = False
    if drawn.has_missing and state.draws_side_first:
        drawn.split.missing_go_left = draw(state) & 1
    drawn.random = draw(state)
    if drawn.has_missing and not state.draws_side_first:
        drawn.split.missing_go_left = draw(state) & 1


cdef inline void place_threshold(Drawn* drawn) noexcept nogil:
    cdef double low = value_of_bits(drawn.used.lowest)
    cdef double high = value_of_bits(drawn.used.highest)
    cdef double threshold = (high - low) * drawn.random / <double>MAX_RANDOM + low
    if threshold == high:
        threshold = low
    cdef float rounded = <float>min(threshold, high)
    drawn.split.feature = drawn.feature
    drawn.split.threshold = threshold
    drawn.split.last_left_key = ordered_bits(rounded) - (rounded > threshold)


cdef inline void list_random_splits(State* state) noexcept nogil:
    """List a candidate for each drawn feature."""
    cdef Py_ssize_t i, n_side
    for i in range(state.n_drawn):
        place_threshold(&state.drawn[i])
    for i in range(state.n_drawn):
        state.keys = state.drawn[i].keys
        n_side = sum_left(state, i, keys_on_left(state, &state.drawn[i].split))
        state.candidates.marks[i] = mark_of(
            0, min(n_side, state.node.n_rows - n_side) < state.limits.min_samples_leaf
        )
    state.candidates.count = state.n_drawn


cdef inline uint32_t highest_below(
    const uint32_t* keys, Py_ssize_t n, uint32_t limit
) noexcept nogil:
    cdef uint32_t highest = 0
    cdef Py_ssize_t i
    for i in range(n):
        highest = max(highest, keys[i] - limit)  # Only the limit does not wrap round.
    return highest + limit


cdef inline Py_ssize_t sum_left(
    State* state, Py_ssize_t index, KeySet on_left
) noexcept nogil:
    """Give a candidate its sums, and return how many rows are on one side."""
    cdef const Node* node = &state.node
    cdef Sums* left = &state.candidates.left[index]
    cdef double* products = &state.candidates.products[index]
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
