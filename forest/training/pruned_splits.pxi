# List only those candidates of a feature that could be the best.
#
# The rows are added into coarse buckets of keys. A split inside a bucket has sums that
# lie in a parallelogram: at the extremes, all of the bucket's highest targets go left
# first, or all of its lowest. The score is convex in the sums, so no such split beats
# the four corners. Only the rows of buckets with a good enough corner are sorted.
#
# A gain here is (score - the unsplit node's score) / the node's weight, for the score
# of squared error. Gini of two classes is a linear function of that score.
# Uses: state, sorting, criteria, candidates, binned_splits, sorted_splits.

cdef struct Buckets:
    int64_t first_key  # of the first bucket
    int shift
    Py_ssize_t count


cdef inline bint suits_pruning(const State* state) noexcept nogil:
    return has_one_sum(state) and state.node.n_rows >= MIN_ROWS_TO_PRUNE


cdef inline bint try_pruned_splits(
    State* state, Py_ssize_t feature, KeyRange used
) noexcept nogil:
    """Let the feature's best split replace `state.best`, if it is better.

    Return False if the bounds were of no use, so that every split has yet to be tried.
    """
    cdef Node* node = &state.node
    cdef Buckets buckets = fill_buckets(state, used)
    cdef bint has_missing = used.highest == state.table.columns[feature].missing
    cdef Py_ssize_t n_buckets, n_missing = 0
    cdef Sums start = Sums(0, 0)
    cdef int missing_go_left
    find_range_of_targets(state)
    # Many times the rounding error of a gain
    cdef double margin = 1e-13 * max(
        node.lowest_target * node.lowest_target,
        node.highest_target * node.highest_target,
    )
    cdef double expected = -INFINITY
    choose_among_candidates(state)
    cdef Split earlier = state.best
    for missing_go_left in range(1 + has_missing):
        if missing_go_left:
            n_missing = count_members(
                state.uses_avx2, state.keys, node.n_rows, only(used.highest)
            )
            start = state.bins[buckets.count - 1]
            used.highest -= 1
        expected = max(expected, gain_of_best(state))
        expected = max(expected, bound_buckets(state, buckets.count, start))
        n_buckets = buckets.count - missing_go_left
        if mark_promising(state, n_buckets, expected - margin):
            list_promising(state, feature, buckets, n_buckets, used, n_missing)
            choose_among_candidates(state)
    memset(state.bins, 0, buckets.count * sizeof(Sums))
    if gain_of_best(state) < expected - margin / 2:
        # The split between buckets that set the bar has turned out not to be allowed.
        state.best = earlier
        return False
    return True


cdef inline Buckets fill_buckets(State* state, KeyRange used) noexcept nogil:
    """Fill `state.bins`. The highest key, which may be missing, gets one to itself."""
    cdef Py_ssize_t i, lane, n_rows = state.node.n_rows
    cdef uint32_t spread = used.highest - used.lowest
    cdef Py_ssize_t wanted = min(n_rows // ROWS_PER_BUCKET, <Py_ssize_t>MAX_BUCKETS - 2)
    cdef int shift = bit_length(spread // <uint32_t>wanted)
    cdef int64_t last = ((<int64_t>spread - 1) >> shift) + 1
    cdef int64_t first_key = <int64_t>used.highest - (last << shift)
    cdef uint32_t* numbers = state.positions[0]
    cdef const uint32_t* keys = state.keys
    for i in range(0, n_rows, 8):
        for lane in range(8):
            numbers[i + lane] = (keys[i + lane] - <uint32_t>first_key) >> shift
    add_rows_to_bins(state, numbers, 0)
    return Buckets(first_key, shift, last + 1)


cdef inline void find_range_of_targets(State* state) noexcept nogil:
    cdef Node* node = &state.node
    cdef double lowest = INFINITY, highest = -INFINITY
    cdef Py_ssize_t i
    if state.kind == TWO_CLASS_GINI:
        node.lowest_target, node.highest_target = 0, 1
    elif not node.knows_range:
        for i in range(node.n_rows):
            lowest = min(lowest, state.table.targets[node.rows[i]])
            highest = max(highest, state.table.targets[node.rows[i]])
        node.lowest_target, node.highest_target = lowest, highest
        node.knows_range = True


cdef inline double gain_of_best(const State* state) noexcept nogil:
    cdef Sums total = state.node.total
    cdef double score = state.best.score
    if state.kind == TWO_CLASS_GINI:
        score = total.sum + score / 2
    return (score - total.sum * total.sum / total.weight) / total.weight


cdef inline double bound_buckets(
    State* state, Py_ssize_t n_buckets, Sums left
) noexcept nogil:
    """Note the sums before each bucket, and return the best gain between buckets."""
    cdef Sums total = state.node.total
    cdef double mean = total.sum / total.weight, excess, weight
    cdef double least = state.min_weight_leaf
    cdef Py_ssize_t i, n_padded = (n_buckets + 7) & ~7
    if state.limits.min_samples_leaf > 1:
        # The rows are not counted, but a side this heavy is likely to have enough.
        weight = total.weight / state.node.n_rows
        least = max(least, 2 * weight * state.limits.min_samples_leaf)
    for i in range(n_padded + 1):
        copy_sums(&state.before[i], &left)
        add_sums(&left, &state.bins[i])
    for i in range(n_padded):
        weight = state.before[i].weight
        excess = state.before[i].sum - mean * weight
        state.gains[i] = excess * excess / (weight * (total.weight - weight)) + (
            0 if is_heavy_enough(weight, total.weight, least) else NAN
        )
    state.gains[0] = NAN  # Missing values never go left alone.
    i = find_highest(state.uses_avx2, state.gains, n_padded, -INFINITY)
    return state.gains[i] if i >= 0 else -INFINITY


cdef inline bint reaches(
    double excess, double weight, double total_weight, double gain
) noexcept nogil:
    return excess * excess > gain * weight * (total_weight - weight)


cdef inline bint mark_promising(
    State* state, Py_ssize_t n_buckets, double gain
) noexcept nogil:
    """Mark the buckets with a corner above `gain`, and tell whether there are any."""
    cdef double total = state.node.total.weight, mean = state.node.total.sum / total
    cdef double low = state.node.lowest_target, high = state.node.highest_target
    cdef double scale = 1 / (high - low), weight, excess, heavy, light
    cdef Sums added
    cdef int64_t is_promising, has_any = 0
    cdef Py_ssize_t i
    gain = max(gain, -1.0)
    for i in range((n_buckets + 7) & ~7):
        added = state.bins[i]
        weight = state.before[i].weight
        excess = state.before[i].sum - mean * weight
        heavy = (added.sum - low * added.weight) * scale
        light = added.weight - heavy
        is_promising = (
            reaches(excess, weight, total, gain)
            | reaches(excess + heavy * (high - mean), weight + heavy, total, gain)
            | reaches(excess + light * (low - mean), weight + light, total, gain)
            | reaches(
                excess + (added.sum - mean * added.weight),
                weight + added.weight,
                total,
                gain,
            )
        )
        state.is_promising[i] = is_promising
        has_any |= is_promising
    return has_any


cdef inline void list_promising(
    State* state,
    Py_ssize_t feature,
    Buckets buckets,
    Py_ssize_t n_buckets,
    KeyRange used,
    Py_ssize_t n_missing_left,
) noexcept nogil:
    """Sort and list each stretch of marked buckets.

    A split between two buckets is a corner of both, so it lies inside a stretch.
    """
    cdef Py_ssize_t first = 0, end, bucket, n_before
    cdef int64_t lowest, highest
    while True:
        while first < n_buckets and not state.is_promising[first]:
            first += 1
        if first == n_buckets:
            return
        # Each stretch costs a pass over the keys, so short gaps are bridged.
        bucket = end = first + 1
        while bucket < min(end + n_buckets // 8 + 1, n_buckets):
            bucket += 1
            if state.is_promising[bucket - 1]:
                end = bucket
        lowest = max(buckets.first_key + (first << buckets.shift), <int64_t>used.lowest)
        highest = min(
            buckets.first_key + (end << buckets.shift) - 1, <int64_t>used.highest
        )
        n_before = n_missing_left
        if state.limits.min_samples_leaf > 1 and lowest > used.lowest:
            n_before += count_members(
                state.uses_avx2,
                state.keys,
                state.node.n_rows,
                KeySet(0, <uint32_t>lowest - 1, 0),
            )
        list_stretch(
            state,
            Run(feature, 0, False, n_missing_left > 0),
            KeyRange(<uint32_t>lowest, <uint32_t>highest),
            state.before[first],
            n_before,
        )
        first = end


cdef inline void list_stretch(
    State* state, Run run, KeyRange stretch, Sums before, Py_ssize_t n_before
) noexcept nogil:
    cdef uint32_t* positions = state.positions[0]
    cdef uint32_t* keys = state.positions[1]
    cdef KeySet wanted = KeySet(stretch.lowest, stretch.highest, stretch.lowest)
    cdef Left left = Left(before, 0)
    cdef Py_ssize_t i, n_items = list_positions(
        state.uses_avx2, state.keys, state.node.n_rows, wanted, True, positions
    )
    if n_items < 2:
        return
    for i in range(n_items):
        keys[i] = state.keys[positions[i]]
    cdef uint64_t* items = sort_keys(state, keys, n_items, stretch)
    for i in range(n_items):
        items[i] = make_item(key_of(items[i]), positions[position_of(items[i])])
    list_items(state, run, items, n_items, &left, n_before)
