# Impurities, and the scores by which splits are compared.
#
# Given the same sums, each formula rounds as scikit-learn's does, so that near ties
# fall the same way. Do not reorder the arithmetic.
# Uses: state.

# A tally describes a set of rows. It ends with a sum for each output and class.
cdef enum:
    WEIGHT
    SQUARES  # of the targets, in regression
    VALUES


cdef inline Py_ssize_t tally_size(const State* state) noexcept nogil:
    return VALUES + state.n_values


cdef inline void tally_two_classes(Sums total, double* tally) noexcept nogil:
    tally[WEIGHT], tally[SQUARES] = total.weight, 0
    tally[VALUES], tally[VALUES + 1] = total.weight - total.sum, total.sum


cdef inline void tally_rows(
    const State* state,
    const uint32_t* rows,
    const Sums* sums,
    Py_ssize_t n_rows,
    double* tally,
) noexcept nogil:
    cdef Py_ssize_t i, k, n_outputs = state.n_outputs
    cdef const double* targets = state.table.targets
    cdef double* values = tally + VALUES
    cdef Sums total = Sums(0, 0)
    cdef double squares = 0, target
    cdef Py_ssize_t batch[4]
    if state.kind == ONE_TARGET:
        for i in range(n_rows):
            add_sums(&total, &sums[i])
            squares += sums[i].sum * (sums[i].sum / sums[i].weight)
        values[0] = total.sum
    elif state.kind == TWO_CLASS_GINI:
        for i in range(n_rows):
            add_sums(&total, &sums[i])
        tally_two_classes(total, tally)
    elif state.kind == MANY_CLASS_GINI:
        memset(values, 0, state.n_values * sizeof(double))
        for i in range(0, n_rows & ~3, 4):
            for k in range(4):
                batch[k] = <Py_ssize_t>sums[i + k].sum
            for k in range(4):
                values[batch[k]] += sums[i + k].weight
                total.weight += sums[i + k].weight
        for i in range(n_rows & ~3, n_rows):
            values[<Py_ssize_t>sums[i].sum] += sums[i].weight
            total.weight += sums[i].weight
    else:
        memset(values, 0, state.n_values * sizeof(double))
        for i in range(n_rows):
            total.weight += sums[i].weight
            for k in range(n_outputs):
                target = targets[rows[i] * n_outputs + k]
                if state.kind == MANY_TARGETS:
                    values[k] += sums[i].weight * target
                    squares += sums[i].weight * target * target
                else:
                    values[k * state.n_classes + <Py_ssize_t>target] += sums[i].weight
    tally[WEIGHT] = total.weight
    tally[SQUARES] = squares


cdef inline double gini(double squares, double weight) noexcept nogil:
    return 1.0 - squares / (weight * weight)


cdef inline double entropy_term(double count, double weight) noexcept nogil:
    cdef double share = count / weight
    return share * (log(share) / log(2.0)) if count > 0 else 0


cdef inline double sum_exact_squares(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double lanes[4]
    cdef Py_ssize_t i, lane
    for lane in range(4):
        lanes[lane] = 0
    for i in range(0, n & ~3, 4):
        for lane in range(4):
            lanes[lane] += values[i + lane] * values[i + lane]
    for i in range(n & ~3, n):
        lanes[0] += values[i] * values[i]
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])


cdef inline double impurity_of(const State* state, const double* tally) noexcept nogil:
    cdef const double* values = tally + VALUES
    cdef double weight = tally[WEIGHT], impurity = 0, squares, mean
    cdef Py_ssize_t k, c
    if is_regression(state):
        impurity = tally[SQUARES] / weight
        for k in range(state.n_outputs):
            mean = values[k] / weight
            impurity -= mean * mean
    elif state.kind == MANY_CLASS_GINI:
        impurity = gini(sum_exact_squares(values, state.n_values), weight)
    elif state.kind == ENTROPY:
        for c in range(state.n_values):
            if values[c] > 0:
                impurity -= entropy_term(values[c], weight)
    else:
        for k in range(state.n_outputs):
            squares = 0
            for c in range(k * state.n_classes, (k + 1) * state.n_classes):
                squares += values[c] * values[c]
            impurity += gini(squares, weight)
    return impurity if state.n_outputs == 1 else impurity / state.n_outputs


cdef inline double score_of_impurities(
    double left_weight, double left, double right_weight, double right
) noexcept nogil:
    return -right_weight * right - left_weight * left


cdef inline double score_one_target(Sums left, Sums total) noexcept nogil:
    cdef double right_sum = total.sum - left.sum
    return (
        left.sum * left.sum / left.weight
        + right_sum * right_sum / (total.weight - left.weight)
    )


cdef inline double score_two_classes(Sums left, Sums total) noexcept nogil:
    cdef double right_weight = total.weight - left.weight
    cdef double right_ones = total.sum - left.sum
    cdef double left_zeros = left.weight - left.sum
    cdef double right_zeros = right_weight - right_ones
    return score_of_impurities(
        left.weight,
        gini(left_zeros * left_zeros + left.sum * left.sum, left.weight),
        right_weight,
        gini(right_zeros * right_zeros + right_ones * right_ones, right_weight),
    )


cdef inline double score_many_classes(
    double left_weight,
    double left_squares,
    double products,
    double weight,
    double squares,
) noexcept nogil:
    """Score by Gini, from the sum over classes of the left weight times the node's."""
    cdef double right_weight = weight - left_weight
    return score_of_impurities(
        left_weight,
        gini(left_squares, left_weight),
        right_weight,
        gini(squares - 2 * products + left_squares, right_weight),
    )


cdef inline double xlogx(const State* state, double whole) noexcept nogil:
    if whole < state.n_xlogx:
        return state.xlogx[<Py_ssize_t>whole]
    return whole * log(whole)


cdef inline bint is_clearly_worse(
    const State* state, const double* left, double left_weight
) noexcept nogil:
    """Compare with the best split by a form of entropy that rounds differently."""
    cdef const double* totals = state.node.slot_totals
    cdef double weight = state.node.total.weight, score = 0
    cdef Py_ssize_t slot
    for slot in range(state.node.n_slots):
        score += xlogx(state, left[slot]) + xlogx(state, totals[slot] - left[slot])
    score -= state.n_outputs * (
        xlogx(state, left_weight) + xlogx(state, weight - left_weight)
    )
    return score < (state.best.score - 1e-9 * weight) * (state.n_outputs * log(2.0))


cdef inline double score_slots(
    const State* state, const double* left, double left_weight
) noexcept nogil:
    """Score a split of any kind with many sums, from those on its left."""
    cdef const double* totals = state.node.slot_totals
    cdef double right_weight = state.node.total.weight - left_weight
    cdef double on_left = 0, on_right = 0, left_squares, right_squares, right
    cdef Py_ssize_t k, slot, start = 0
    if state.kind == ENTROPY:
        if state.weights_are_whole and is_clearly_worse(state, left, left_weight):
            return NAN
        for slot in range(state.node.n_slots):
            on_left -= entropy_term(left[slot], left_weight)
            on_right -= entropy_term(totals[slot] - left[slot], right_weight)
    elif state.kind == MANY_TARGETS:
        for slot in range(state.node.n_slots):
            right = totals[slot] - left[slot]
            on_left += left[slot] * left[slot]
            on_right += right * right
        return on_left / left_weight + on_right / right_weight
    else:
        for k in range(state.n_outputs):
            left_squares = right_squares = 0
            for slot in range(start, state.node.slot_ends[k]):
                right = totals[slot] - left[slot]
                left_squares += left[slot] * left[slot]
                right_squares += right * right
            start = state.node.slot_ends[k]
            on_left += gini(left_squares, left_weight)
            on_right += gini(right_squares, right_weight)
    return score_of_impurities(
        left_weight, on_left / state.n_outputs, right_weight, on_right / state.n_outputs
    )


cdef inline bint is_heavy_enough(
    double left_weight, double weight, double least
) noexcept nogil:
    return (left_weight >= least) & (weight - left_weight >= least)


cdef inline void number_slots(State* state, const double* tally) noexcept nogil:
    """Number the sums that the node needs, which leaves out its absent classes."""
    cdef Node* node = &state.node
    cdef const double* values = tally + VALUES
    cdef uint32_t* slot_of_value = state.slot_of_value
    cdef Py_ssize_t k, value, n_slots = 0
    for k in range(state.n_outputs):
        for value in range(k * state.n_classes, (k + 1) * state.n_classes):
            slot_of_value[value] = <uint32_t>n_slots
            n_slots += (values[value] > 0) | (state.kind == MANY_TARGETS)
        node.slot_ends[k] = n_slots
    for value in range(state.n_values):
        # An absent class shares the slot of the next, which overwrites it.
        node.slot_totals[slot_of_value[value]] = values[value]
    node.n_slots = n_slots
    node.n_padded = (n_slots + LANES - 1) // LANES * LANES
    node.total_squares = sum_exact_squares(values, state.n_values)


cdef inline void assign_slots(State* state) noexcept nogil:
    cdef Node node = state.node
    cdef const uint32_t* slot_of_value = state.slot_of_value
    cdef const double* targets = state.table.targets
    cdef Py_ssize_t i, k, value, n_outputs = state.n_outputs
    if n_outputs == 1:
        for i in range(node.n_rows):
            node.slots[i] = slot_of_value[<Py_ssize_t>node.sums[i].sum]
        return
    for i in range(node.n_rows):
        for k in range(n_outputs):
            value = <Py_ssize_t>targets[node.rows[i] * n_outputs + k]
            node.slots[i * n_outputs + k] = slot_of_value[k * state.n_classes + value]


cdef inline void add_to_slots(
    const State* state, Py_ssize_t position, double* slots
) noexcept nogil:
    cdef Py_ssize_t k, n_outputs = state.n_outputs
    cdef double weight = state.node.sums[position].weight
    cdef const double* targets
    if state.kind == MANY_TARGETS:
        targets = state.table.targets + state.node.rows[position] * n_outputs
        for k in range(n_outputs):
            slots[k] += weight * targets[k]
    else:
        for k in range(n_outputs):
            slots[state.node.slots[position * n_outputs + k]] += weight
