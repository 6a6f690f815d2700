# Grow a tree depth first and left first, into scikit-learn's node records.
# Uses: state, columns, rows, criteria, splitters.

cdef enum Outcome:
    FINISHED
    NEEDS_ROOM
    STOPPED

cdef enum:
    NO_CHILD = -1
    UNDEFINED = -2


cdef void plant(
    State* state, const double* weights, Py_ssize_t n_rows, uint32_t seed
) noexcept nogil:
    """Make the root from the rows that have weight, which must be some."""
    cdef uint32_t* rows = state.rows
    cdef Sums* sums = state.sums
    cdef Py_ssize_t i, n_kept = 0
    cdef bint are_whole = state.sums_are_exact, are_ones = True
    cdef double weight, target
    state.table = state.whole_table
    state.excerpt.first_pending = -1
    for i in range(n_rows):
        rows[n_kept] = <uint32_t>i
        n_kept += weights[i] > 0
    for i in range(n_kept):
        weight = weights[rows[i]]
        target = state.table.targets[rows[i] * state.n_outputs]
        sums[i] = Sums(weight, weight * target if has_one_sum(state) else target)
        are_whole &= weight == <int32_t>min(weight, 1e9)
        are_ones &= weight == 1
    state.weights_are_whole, state.weights_are_ones = are_whole, are_ones
    for i in range(state.table.n_columns):
        state.features[i] = i
    tally_rows(state, rows, sums, n_kept, state.tallies)
    state.pending[0] = Pending(
        rows, sums, n_kept, 0, -1, 0, impurity_of(state, state.tallies)
    )
    state.n_pending = 1
    state.random = seed
    state.candidates.count = state.candidates.n_runs = 0
    state.tree.n_nodes = state.tree.depth = 0
    state.tree.weight = state.tallies[WEIGHT]
    # Above zero, so that a side whose weight is lost in rounding is never chosen
    state.min_weight_leaf = max(
        state.limits.min_weight_fraction_leaf * state.tree.weight, DBL_MIN
    )


cdef inline Outcome grow_nodes(State* state) noexcept nogil:
    cdef Pending pending
    cdef double* tally
    cdef char* record
    while state.n_pending:
        if (
            state.tree.n_nodes == state.tree.capacity
            or state.n_pending == state.pending_capacity
        ):
            return NEEDS_ROOM
        state.n_pending -= 1
        pending = state.pending[state.n_pending]
        tally = state.tallies + state.n_pending * tally_size(state)
        record = add_leaf(state, &pending, tally)
        if not may_split(state, &pending, tally[WEIGHT]):
            continue
        choose_table(state, &pending)
        enter_node(state, &pending, tally)
        pending.n_constants = find_split(state, pending.n_constants)
        if state.is_stopped:
            return STOPPED
        if state.best.feature >= 0 and push_children(state, &pending, tally):
            turn_into_split(&state.tree, record, &state.best)
    return FINISHED


cdef inline bint may_split(
    const State* state, const Pending* pending, double weight
) noexcept nogil:
    return not (
        (pending.impurity <= DBL_EPSILON)
        | (pending.n_rows < state.limits.min_samples_split)
        | (pending.depth >= state.limits.max_depth)
        | (weight < 2 * state.min_weight_leaf)
    )


cdef inline void enter_node(
    State* state, const Pending* pending, const double* tally
) noexcept nogil:
    state.node.n_rows = pending.n_rows
    state.node.knows_range = False
    state.node.rows = pending.rows
    state.node.sums = pending.sums
    state.node.total = Sums(tally[WEIGHT], tally[VALUES + state.n_values - 1])
    if not has_one_sum(state):
        number_slots(state, tally)
        if counts_classes_in_bits(state):
            mark_classes(state)
        elif state.kind != MANY_TARGETS:
            assign_slots(state)


cdef inline bint push_children(
    State* state, const Pending* parent, double* tally
) noexcept nogil:
    """Put the children on the stack, unless the split gains too little.

    The right child's tally replaces the parent's, and the left's comes after it.
    """
    cdef Py_ssize_t i, size = tally_size(state), depth = parent.depth + 1
    cdef uint32_t* rows = parent.rows
    cdef Sums* sums = parent.sums
    cdef Py_ssize_t n_left = partition(state)
    cdef Py_ssize_t n_right = parent.n_rows - n_left
    cdef double weight = tally[WEIGHT], smaller, larger
    cdef double* left = tally + size
    cdef double* right = tally
    cdef Sums known
    cdef bint left_is_smaller = n_left <= n_right
    if state.sums_are_exact and state.kind == TWO_CLASS_GINI:
        known = sums[0] if parent.n_rows == 2 else state.best.left
        tally_two_classes(known, left)
        tally_two_classes(
            Sums(weight - known.weight, state.node.total.sum - known.sum), right
        )
    elif state.sums_are_exact:
        i = 0 if left_is_smaller else n_left
        tally_rows(state, rows + i, sums + i, min(n_left, n_right), left)
        for i in range(size):
            smaller, larger = left[i], tally[i] - left[i]
            tally[i + size * left_is_smaller] = smaller
            tally[i + size * (1 - left_is_smaller)] = larger
    else:
        tally_rows(state, rows, sums, n_left, left)
        tally_rows(state, rows + n_left, sums + n_left, n_right, right)

    cdef double left_impurity = impurity_of(state, left)
    cdef double right_impurity = impurity_of(state, right)
    cdef double decrease = weight / state.tree.weight * (
        parent.impurity
        - right[WEIGHT] / weight * right_impurity
        - left[WEIGHT] / weight * left_impurity
    )
    if decrease + DBL_EPSILON < state.limits.min_impurity_decrease:
        return False
    state.pending[state.n_pending] = Pending(
        rows + n_left,
        sums + n_left,
        n_right,
        depth,
        state.tree.n_nodes - 1,
        parent.n_constants,
        right_impurity,
    )
    state.pending[state.n_pending + 1] = Pending(
        rows, sums, n_left, depth, -1, parent.n_constants, left_impurity
    )
    state.n_pending += 2
    return True


cdef inline char* add_leaf(
    State* state, const Pending* pending, const double* tally
) noexcept nogil:
    cdef Tree* tree = &state.tree
    cdef NodeLayout at = tree.layout
    cdef char* record = tree.nodes + tree.n_nodes * at.itemsize
    cdef char* parent
    cdef double* values = tree.values + tree.n_nodes * state.n_values
    cdef double weight = tally[WEIGHT]
    cdef Py_ssize_t i
    for i in range(state.n_values):
        values[i] = tally[VALUES + i] / weight
    if pending.parent >= 0:
        parent = tree.nodes + pending.parent * at.itemsize
        (<Py_ssize_t*>(parent + at.right_child))[0] = tree.n_nodes
    (<Py_ssize_t*>(record + at.left_child))[0] = NO_CHILD
    (<Py_ssize_t*>(record + at.right_child))[0] = NO_CHILD
    (<Py_ssize_t*>(record + at.feature))[0] = UNDEFINED
    (<double*>(record + at.threshold))[0] = UNDEFINED
    (<double*>(record + at.impurity))[0] = pending.impurity
    (<Py_ssize_t*>(record + at.n_node_samples))[0] = pending.n_rows
    (<double*>(record + at.weighted_n_node_samples))[0] = weight
    record[at.missing_go_to_left] = False
    tree.n_nodes += 1
    tree.depth = max(tree.depth, pending.depth)
    return record


cdef inline void turn_into_split(
    const Tree* tree, char* record, const Split* split
) noexcept nogil:
    cdef const NodeLayout* at = &tree.layout
    (<Py_ssize_t*>(record + at.left_child))[0] = tree.n_nodes
    (<Py_ssize_t*>(record + at.feature))[0] = split.feature
    (<double*>(record + at.threshold))[0] = split.threshold
    record[at.missing_go_to_left] = split.missing_go_left
