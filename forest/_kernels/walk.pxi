# The interleaved walk: many cursors, each one row in one tree, take a step together.
#
# The cursors may be many rows in one tree, one row in many trees, or anything between.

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
    bint avx2
    bint looks_ahead


cdef inline uint32_t advance_portable(
    const Trees* trees, const int32_t* keys, Cursors* cursors, int side, size_t count
) noexcept nogil:
    """The scalar twin of `advance_avx2`."""
    cdef:
        const Node* nodes = trees.nodes
        const uint32_t* at = cursors.node[side]
        uint32_t* to = cursors.node[1 - side]
        int jump_shift = trees.jump_shift
        uint32_t key, link, all_links = 0
        size_t i
    for i in range(count):
        link = nodes[at[i]].link
        key = keys[(cursors.tag[i] & TAG_ROW_MASK) + column_of(link, jump_shift)]
        key += link & LINK_MISSING_LEFT
        to[i] = at[i] + (link >> jump_shift) + (<int32_t>key > nodes[at[i]].threshold)
        cursors.link[i] = link
        all_links |= link
    return all_links


cdef inline size_t retire_portable(
    Cursors* cursors, int side, size_t count, size_t n_done
) noexcept nogil:
    """The scalar twin of `retire_avx2`."""
    cdef:
        uint32_t* nodes = cursors.node[side]
        uint32_t node, tag
        size_t i, is_done, n_walking = 0
    for i in range(count):
        node, tag, is_done = nodes[i], cursors.tag[i], cursors.link[i] == LINK_LEAF
        nodes[n_walking] = cursors.done_node[n_done] = node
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
        uint32_t at, link, goes_right
        const int32_t* cuts
        int32_t key
        size_t i, j, n_special = 0
    for i in range(count):
        special[n_special] = i
        n_special += (cursors.link[i] & LINK_SPECIAL) != 0
    for j in range(n_special):
        i = special[j]
        at, link = cursors.node[side][i], cursors.link[i]
        if link == LINK_RELAY:
            cursors.node[1 - side][i] = at + trees.nodes[at].threshold
            continue
        key = keys[(cursors.tag[i] & TAG_ROW_MASK) + column_of(link, trees.jump_shift)]
        if key == KEY_MISSING:
            goes_right = not link & LINK_MISSING_LEFT
        else:
            cuts = trees.set_cuts + trees.nodes[at].threshold
            goes_right = count_below(cuts + 1, cuts[0], key) & 1
        cursors.node[1 - side][i] = at + (link >> trees.jump_shift) + goes_right


cdef void walk(
    const Trees* trees, const Pace* pace, const int32_t* keys, Cursors* cursors,
    size_t count, uint32_t* leaves,
) noexcept nogil:
    """Walk cursors 0 to `count` from ``node[0]``, and write each one's leaf."""
    cdef:
        Py_ssize_t steps = pace.first_steps, steps_left = pace.max_steps
        size_t i, n_walking = count, n_done = 0
        uint32_t links
        int side = 0
    while n_walking:
        # Vector loops take eight at a time. Copies of a real cursor cost no new miss.
        for i in range(8):
            cursors.node[side][n_walking + i] = cursors.node[side][0]
            cursors.tag[n_walking + i] = cursors.tag[0]
        steps = min(steps, steps_left)
        for _ in range(steps):
            if pace.avx2:
                links = advance_avx2(
                    trees.nodes, trees.jump_shift, keys, cursors, side, n_walking,
                    pace.looks_ahead,
                )
            else:
                links = advance_portable(trees, keys, cursors, side, n_walking)
            if links & LINK_SPECIAL:
                redo_special_steps(trees, keys, cursors, side, n_walking)
            side = 1 - side
        steps_left -= steps
        if not steps_left:
            break
        if pace.avx2:
            n_walking = retire_avx2(cursors, side, n_walking, n_done)
        else:
            n_walking = retire_portable(cursors, side, n_walking, n_done)
        n_done = count - n_walking
        steps = pace.later_steps

    for i in range(n_walking):
        leaves[cursors.tag[i] >> TAG_NUMBER_SHIFT] = cursors.node[side][i]
    for i in range(n_done):
        leaves[cursors.done_tag[i] >> TAG_NUMBER_SHIFT] = cursors.done_node[i]
