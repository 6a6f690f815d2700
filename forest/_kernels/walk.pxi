# The interleaved walk: many cursors, each one row in one tree, take a step together.
#
# The cursors may be many rows in one tree, one row in many trees, or anything between.
#
# Uses: the declarations in _inference.pyx.

cdef enum:
    WALKING_CURSORS = 192  # at most MAX_CURSORS
    FEW_CURSORS = 64
    CACHED_BYTES = 1 << 18  # that stay in a core's own cache without help
    MAX_STREAMED_TREE_BYTES = 1 << 20
    # Streaming a line is about this many times cheaper than a row's misses in a tree.
    STREAMED_LINES_A_ROW = 5


cdef struct Trees:
    Py_ssize_t n_trees
    const int32_t* bounds
    const Node* nodes
    const int32_t* set_cuts
    int jump_shift


cdef struct Pace:
    # Looking for finished cursors costs about half a step, so it is not done each time.
    Py_ssize_t first_steps
    Py_ssize_t later_steps
    Py_ssize_t max_steps  # after these, every cursor stands on a leaf
    Py_ssize_t typical_steps
    # For the rows whose keys are held; see `plan_streams`
    Py_ssize_t n_held_rows
    size_t streamed_row_bytes  # or 0
    Py_ssize_t tree_lead  # in cursors, or 0
    bint avx2
    bint looks_ahead
    size_t n_keys_in_registers  # which takes AVX2 and one short row, else 0


cdef struct Group:
    # Some rows in some trees: a cursor for each pair, numbered tree by tree
    size_t count
    const int32_t* keys
    Py_ssize_t first_tree
    Py_ssize_t first_row  # among those whose keys are held
    const uint32_t* starts
    const uint32_t* tags
    uint32_t* found  # each one's row in the table of values, or its leaf
    bint wants_nodes


cdef struct Search:
    # For a key among the cuts of a set, of which `n_cuts` from `at` are still in doubt
    const int32_t* first
    const int32_t* at
    uint32_t n_cuts
    int32_t key


cdef inline uint32_t advance_portable(
    const Trees* trees, const int32_t* keys, Cursors* cursors, int side, size_t count
) noexcept nogil:
    """The scalar twin of `advance_avx2`."""
    cdef:
        const Node* nodes = trees.nodes
        const uint32_t* at = cursors.node[side]
        uint32_t* to = cursors.node[1 - side]
        int jump_shift = trees.jump_shift
        uint32_t key, control, all_controls = 0
        size_t i
    for i in range(count):
        control = nodes[at[i]].control
        key = keys[(cursors.tag[i] & TAG_ROW_MASK) + column_of(control, jump_shift)]
        key += control & CONTROL_MISSING_LEFT
        to[i] = (
            at[i] + (control >> jump_shift) + (<int32_t>key > nodes[at[i]].threshold)
        )
        cursors.threshold[i] = nodes[at[i]].threshold
        cursors.control[i] = control
        all_controls |= control
    fetch_ahead(&cursors.next_keys, (count + 7) // 8)
    fetch_ahead(&cursors.next_tree, (count + 7) // 8)
    return all_controls


cdef inline size_t retire_portable(
    Cursors* cursors, int side, size_t count, const uint32_t* results, size_t n_done
) noexcept nogil:
    """The scalar twin of `retire_avx2`."""
    cdef:
        uint32_t* nodes = cursors.node[side]
        uint32_t node, tag
        size_t i, is_done, n_walking = 0
    for i in range(count):
        node, tag = nodes[i], cursors.tag[i]
        is_done = cursors.control[i] == CONTROL_LEAF
        cursors.done_result[n_done] = results[i]
        nodes[n_walking] = node
        cursors.tag[n_walking] = cursors.done_tag[n_done] = tag
        n_done += is_done
        n_walking += 1 - is_done
    return n_walking


cdef void redo_special_steps(
    const Trees* trees, const int32_t* keys, Cursors* cursors, int side, size_t count
) noexcept nogil:
    """Correct the step of each cursor that stood on a relay or a set."""
    cdef:
        uint32_t special[MAX_CURSORS]
        Search searches[MAX_CURSORS]
        Search* search
        const int32_t* cuts
        uint32_t at, control, goes_right, half, longest = 0
        size_t i, j, n_special = 0, n_sets = 0
    for i in range(count):
        special[n_special] = i
        n_special += (cursors.control[i] & CONTROL_SPECIAL) != 0
    for j in range(n_special):
        i = special[j]
        at, control = cursors.node[side][i], cursors.control[i]
        if control == CONTROL_RELAY:
            cursors.node[1 - side][i] = at + trees.nodes[at].threshold
            continue
        cuts = trees.set_cuts + trees.nodes[at].threshold
        searches[n_sets] = Search(
            cuts + 1, cuts + 1, cuts[0],
            keys[
                (cursors.tag[i] & TAG_ROW_MASK) + column_of(control, trees.jump_shift)
            ],
        )
        special[n_sets] = i
        n_sets += 1
        longest = max(longest, <uint32_t>cuts[0])

    # The binary searches go in step, so that none waits and no branch is a surprise.
    while longest > 1:
        for j in range(n_sets):
            search = &searches[j]
            half = search.n_cuts >> 1
            search.at += half & -<uint32_t>(search.at[half] < search.key)
            search.n_cuts -= half
        longest -= longest >> 1
    for j in range(n_sets):
        i, search = special[j], &searches[j]
        control = cursors.control[i]
        goes_right = search.at - search.first + (search.at[0] < search.key)
        if search.key == KEY_MISSING:
            goes_right = ~control  # The lowest bit is CONTROL_MISSING_LEFT.
        cursors.node[1 - side][i] = (
            cursors.node[side][i] + (control >> trees.jump_shift) + (goes_right & 1)
        )


cdef inline void take_steps(
    const Trees* trees, const Pace* pace, const int32_t* keys, Cursors* cursors,
    int side, size_t count, Py_ssize_t n_steps,
) noexcept nogil:
    """Move the cursors from ``node[side]``, which changes with each step."""
    cdef:
        uint32_t controls
        size_t i
    # Vector loops take eight at a time. Copies of a real cursor cost no new miss.
    for i in range(8):
        cursors.node[side][count + i] = cursors.node[side][0]
        cursors.tag[count + i] = cursors.tag[0]
    for _ in range(n_steps):
        if pace.n_keys_in_registers:
            controls = advance_one_row_avx2(
                trees.nodes, trees.jump_shift, keys, pace.n_keys_in_registers, cursors,
                side, count,
            )
        elif pace.avx2:
            controls = advance_avx2(
                trees.nodes, trees.jump_shift, keys, cursors, side, count,
                pace.looks_ahead,
            )
        else:
            controls = advance_portable(trees, keys, cursors, side, count)
        if controls & CONTROL_SPECIAL:
            redo_special_steps(trees, keys, cursors, side, count)
        side = 1 - side


cdef inline void note_results(
    const Group* group, const uint32_t* results, const uint32_t* tags, size_t count
) noexcept nogil:
    cdef:
        uint32_t* found = group.found
        size_t i
    for i in range(count):
        found[tags[i] >> TAG_NUMBER_SHIFT] = results[i]


cdef inline void note_leaves(
    const Trees* trees, const Group* group, uint32_t* leaves, const uint32_t* tags,
    size_t count,
) noexcept nogil:
    """Do the same for cursors that have reached their leaves, but not read them."""
    cdef size_t i
    if not group.wants_nodes:
        for i in range(count):
            leaves[i] = trees.nodes[leaves[i]].threshold
    note_results(group, leaves, tags, count)


cdef inline void stop_streams(Pace* pace, Cursors* cursors) noexcept nogil:
    # Any real address will do for an empty stream, but C allows no arithmetic on NULL.
    cdef const char* anywhere = <const char*>cursors
    cursors.next_keys = cursors.next_tree = Stream(anywhere, anywhere, 0)
    pace.streamed_row_bytes, pace.tree_lead = 0, 0


cdef void plan_streams(
    const Trees* trees, Py_ssize_t n_rows, Py_ssize_t row_bytes, Pace* pace,
    Cursors* cursors,
) noexcept nogil:
    """Decide whether to fetch keys and whole trees ahead of some rows, and how fast."""
    cdef:
        Py_ssize_t node_bytes = trees.bounds[trees.n_trees] * sizeof(Node)
        Py_ssize_t steps = pace.typical_steps, tree_lines, rate
    pace.n_held_rows = n_rows
    stop_streams(pace, cursors)
    if n_rows == 1:
        return
    # A row that is wider than its steps can touch is better read on demand.
    if n_rows * row_bytes > CACHED_BYTES and row_bytes <= steps * CACHE_LINE:
        pace.streamed_row_bytes = row_bytes
        cursors.next_keys.lines_a_turn = 8 * row_bytes // (CACHE_LINE * steps) + 1
    tree_lines = node_bytes // (trees.n_trees * CACHE_LINE)
    if node_bytes > CACHED_BYTES and tree_lines <= min(
        STREAMED_LINES_A_ROW * n_rows, MAX_STREAMED_TREE_BYTES // CACHE_LINE
    ):
        rate = cursors.next_tree.lines_a_turn = 8 * tree_lines // (n_rows * steps) + 1
        # A tree comes as late as it can, since it crowds out the one before.
        pace.tree_lead = WALKING_CURSORS + 8 * tree_lines // (rate * steps)
        pace.looks_ahead = False


cdef inline void extend_stream(
    Stream* stream, const char* wanted_now, const char* wanted_soon
) noexcept nogil:
    # It starts afresh if it has fallen behind, or if the keys have begun again.
    if not wanted_now <= stream.at <= wanted_soon + CACHE_LINE:
        stream.at = wanted_now
    stream.end = wanted_soon


cdef inline void extend_streams(
    const Trees* trees, const Pace* pace, const Group* group, Py_ssize_t n_begun,
    Cursors* cursors,
) noexcept nogil:
    """Let the streams run on to what the cursors after `n_begun` will need."""
    cdef:
        const char* keys = <const char*>group.keys
        Py_ssize_t row, now, soon, n_rows = pace.n_held_rows
        size_t row_bytes = pace.streamed_row_bytes
    if row_bytes:
        now = min(n_begun, n_rows - group.first_row)
        soon = min(n_begun + WALKING_CURSORS, n_rows - group.first_row)
        extend_stream(
            &cursors.next_keys, keys + now * row_bytes, keys + soon * row_bytes
        )
    if pace.tree_lead:
        row = group.first_row + n_begun
        now = group.first_tree + row // n_rows
        soon = group.first_tree + (row + pace.tree_lead) // n_rows + 1
        extend_stream(
            &cursors.next_tree,
            <const char*>(trees.nodes + trees.bounds[now]),
            <const char*>(trees.nodes + trees.bounds[min(soon, trees.n_trees)]),
        )


cdef void walk(
    const Trees* trees, const Pace* pace, const Group* group, Cursors* cursors
) noexcept nogil:
    """Walk each cursor of a group to its leaf.

    The next ones set out once few are left, so that stragglers never walk alone.
    """
    cdef:
        Py_ssize_t steps, steps_left = 0
        size_t n_new, n_before, n_begun = 0, n_walking = 0, n_done = 0
        const uint32_t* results
        int side = 0
    while n_walking or n_begun < group.count:
        steps = pace.later_steps
        if n_walking <= FEW_CURSORS and n_begun < group.count:
            note_results(group, cursors.done_result, cursors.done_tag, n_done)
            n_new = min(WALKING_CURSORS - n_walking, group.count - n_begun)
            memcpy(cursors.node[side] + n_walking, group.starts + n_begun, 4 * n_new)
            memcpy(cursors.tag + n_walking, group.tags + n_begun, 4 * n_new)
            n_begun, n_walking, n_done = n_begun + n_new, n_walking + n_new, 0
            extend_streams(trees, pace, group, n_begun, cursors)
            steps, steps_left = pace.first_steps, pace.max_steps
        steps = min(steps, steps_left)
        take_steps(trees, pace, group.keys, cursors, side, n_walking, steps)
        side ^= steps & 1
        steps_left -= steps
        n_before = n_walking
        if not steps_left:
            note_leaves(trees, group, cursors.node[side], cursors.tag, n_walking)
            n_walking = 0
            continue
        results = <const uint32_t*>cursors.threshold
        if group.wants_nodes:
            results = cursors.node[side]
        if pace.avx2:
            n_walking = retire_avx2(cursors, side, n_walking, results, n_done)
        else:
            n_walking = retire_portable(cursors, side, n_walking, results, n_done)
        n_done += n_before - n_walking
    note_results(group, cursors.done_result, cursors.done_tag, n_done)
