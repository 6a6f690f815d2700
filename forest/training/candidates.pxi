# Collect the candidate splits of several features, and score them in one loop.
#
# They are listed in the order in which scikit-learn tries them, and the first with the
# best score wins.
# Uses: state, columns, criteria.


cdef inline void make_room(State* state, Py_ssize_t n_candidates) noexcept nogil:
    """Make room for two runs with so many candidates and ends in all."""
    cdef Candidates* candidates = &state.candidates
    # Scoring early keeps the candidates in the first-level cache. With entropy, a
    # better split to compare with saves logarithms.
    if (
        candidates.count + n_candidates > 512
        or candidates.n_runs + 2 > MAX_RUNS
        or state.kind == ENTROPY
    ):
        choose_among_candidates(state)


cdef inline void end_run(
    State* state, Run run, Py_ssize_t count, uint32_t next_mark
) noexcept nogil:
    """Close the candidates before `count` with the mark of the next higher value."""
    cdef Candidates* candidates = &state.candidates
    candidates.marks[count] = next_mark
    candidates.left[count].weight = -1  # too light to be a split
    run.end = candidates.count = count + 1
    candidates.runs[candidates.n_runs] = run
    candidates.n_runs += 1


cdef inline int32_t mark_of(uint32_t place, bint is_ruled_out) noexcept nogil:
    return <int32_t>place ^ -is_ruled_out


cdef inline void score_candidates(State* state, Py_ssize_t count) noexcept nogil:
    """Fill in the scores, with NaN for what is not allowed."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t i
    cdef Sums total = state.node.total
    cdef double least = state.min_weight_leaf, squares = state.node.total_squares
    if state.kind == ONE_TARGET:
        for i in range(count):
            candidates.scores[i] = score_one_target(candidates.left[i], total)
    elif state.kind == TWO_CLASS_GINI:
        for i in range(count):
            candidates.scores[i] = score_two_classes(candidates.left[i], total)
    elif state.kind == MANY_CLASS_GINI:
        for i in range(count):
            candidates.scores[i] = score_many_classes(
                candidates.left[i].weight,
                candidates.left[i].sum,
                candidates.products[i],
                total.weight,
                squares,
            )
    else:
        for i in range(count):
            candidates.scores[i] = candidates.left[i].sum
    for i in range(count):
        candidates.scores[i] += 0 if (
            is_heavy_enough(candidates.left[i].weight, total.weight, least)
            & (candidates.marks[i] >= 0)
        ) else NAN


cdef inline void choose_among_candidates(State* state) noexcept nogil:
    """Let the best candidate replace `state.best` if it is better. Drop the rest."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t i, n_padded = (candidates.count + 7) & ~7
    if candidates.count == 0:
        return
    for i in range(8):
        candidates.marks[candidates.count + i] = -1
    score_candidates(state, n_padded)
    i = find_highest(state.uses_avx2, candidates.scores, n_padded, state.best.score)
    if i >= 0 and state.splits_at_random:
        state.best = state.drawn[i].split
        state.best.score = candidates.scores[i]
        state.best.left = candidates.left[i]
    elif i >= 0 and not accept(state, i):
        for i in range(candidates.count):
            if candidates.scores[i] > state.best.score:
                accept(state, i)
    candidates.count = candidates.n_runs = 0


cdef inline bint accept(State* state, Py_ssize_t index) noexcept nogil:
    """Make a candidate the best, unless the values on its two sides count as equal."""
    cdef const Run* run = state.candidates.runs
    cdef const int32_t* marks = state.candidates.marks + index
    cdef const uint32_t* rows = state.node.rows
    cdef Py_ssize_t i
    for i in range(state.candidates.n_runs):
        run += state.candidates.runs[i].end <= index
    cdef const Column* column = &state.table.columns[run.feature]
    cdef uint32_t low = marks[0], high = max(marks[1], ~marks[1]), key = low
    cdef float below, above
    if run.marks_are_keys:
        while marks[1] < 0:  # The bins that are ruled out are empty.
            marks += 1
        below, above = column.values[low], column.values[marks[1]]
    else:
        key = read_key(column, rows[low])
        below = read_value(&state.table, rows[low], run.feature)
        above = read_value(&state.table, rows[high], run.feature)
    if column.reach and are_close(&state.table, below, above):
        return False
    state.best = Split(
        state.candidates.scores[index],
        run.feature,
        key,
        threshold_between(below, above),
        run.missing_go_left,
        state.candidates.left[index],
    )
    return True


cdef inline double threshold_between(double below, double above) noexcept nogil:
    return below / 2 + above / 2 if above == above else INFINITY
