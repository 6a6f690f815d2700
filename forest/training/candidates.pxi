# Collect the candidate splits of several features, and score them in one loop.
#
# They are listed in the order in which scikit-learn tries them, and the first with the
# best score wins.
# Uses: state, columns, criteria.


cdef inline void make_room(State* state, Py_ssize_t n_candidates) noexcept nogil:
    """Make room for two runs with so many candidates and ends in all."""
    cdef Candidates* candidates = &state.candidates
    # Scoring early keeps the candidates in the first-level cache.
    if candidates.count and (
        candidates.count + n_candidates > 512 or candidates.n_runs + 2 > MAX_RUNS
    ):
        choose_among_candidates(state)


cdef inline void end_run(
    State* state, Run run, Py_ssize_t count, uint32_t next_mark
) noexcept nogil:
    """Close the candidates before `count` with the mark of the next higher value."""
    cdef Candidates* candidates = &state.candidates
    candidates.marks[count] = next_mark
    rule_out(candidates, count)
    run.end = candidates.count = count + 1
    candidates.runs[candidates.n_runs] = run
    candidates.n_runs += 1


cdef inline void rule_out(Candidates* candidates, Py_ssize_t index) noexcept nogil:
    candidates.left[index].weight = -1


cdef inline double score_candidates(State* state) noexcept nogil:
    """Fill in the scores, and return the highest."""
    cdef Candidates* candidates = &state.candidates
    cdef Py_ssize_t i, lane, count = candidates.count
    cdef Sums total = state.node.total
    cdef double least = state.min_weight_leaf, squares = state.node.total_squares
    cdef double tops[LANES]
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
        candidates.scores[i] += (
            0 if is_heavy_enough(candidates.left[i].weight, total.weight, least)
            else NAN
        )
    for lane in range(LANES):
        tops[lane] = candidates.scores[count + lane] = -INFINITY
    for i in range(0, count, 4):
        for lane in range(LANES):
            tops[lane] = max(tops[lane], candidates.scores[i + lane])  # passes over NaN
    return max(max(tops[0], tops[1]), max(tops[2], tops[3]))


cdef inline void choose_among_candidates(State* state) noexcept nogil:
    """Let the best candidate replace `state.best` if it is better, and empty the list."""
    cdef Candidates* candidates = &state.candidates
    cdef const Run* run = candidates.runs
    cdef double top = score_candidates(state)
    cdef Py_ssize_t i = 0
    if top > state.best.score:
        while candidates.scores[i] != top:
            i += 1
        while run.end <= i:
            run += 1
        if not accept(state, run, i):
            run = candidates.runs
            for i in range(candidates.count):
                run += run.end == i
                if candidates.scores[i] > state.best.score:
                    accept(state, run, i)
    candidates.count = candidates.n_runs = 0


cdef inline bint accept(State* state, const Run* run, Py_ssize_t index) noexcept nogil:
    """Make a candidate the best, unless the values on its two sides count as equal."""
    cdef const Column* column = &state.table.columns[run.feature]
    cdef const uint32_t* marks = state.candidates.marks + index
    cdef const uint32_t* rows = state.node.rows
    cdef uint32_t key = marks[0]
    cdef float below, above
    if run.marks_are_keys:
        below, above = column.values[marks[0]], column.values[marks[1]]
    else:
        key = read_key(column, rows[marks[0]])
        below = read_cell(&state.table, rows[marks[0]], run.feature)
        above = read_cell(&state.table, rows[marks[1]], run.feature)
    if column.reach and are_close(&state.table, below, above):
        return False
    state.best = Split(
        state.candidates.scores[index],
        run.feature,
        key,
        threshold_between(below, above),
        run.missing_go_left,
    )
    return True


cdef inline double threshold_between(double below, double above) noexcept nogil:
    return below / 2 + above / 2 if above == above else INFINITY
