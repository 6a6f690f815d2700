"""The loops over whole trees that build and check the engine's tables."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcmp

from forest._kernels.tables cimport (
    INFINITY_BITS, CONTROL_LEAF, CONTROL_MISSING_LEFT, CONTROL_RELAY, CONTROL_SPECIAL,
    MAX_TOP_SPLITS, Node, TopSplit, column_of,
)

import numpy as np

ctypedef fused Cover:
    float
    double


def number_distinct_rows(const uint64_t[:, ::1] rows):
    """Number the distinct rows in order of appearance.

    Returns
    -------
    numbers : int32 array of shape (n_rows,)
    firsts : int32 array of shape (n_distinct,)
        Where each distinct row first stands.
    """
    cdef:
        Py_ssize_t row, i, n_rows = rows.shape[0], width = rows.shape[1]
        int bits = int(2 * n_rows).bit_length()
        int32_t[::1] table = np.zeros(<size_t>1 << bits, np.int32)  # numbers, plus 1
        int32_t[::1] numbers = np.empty(n_rows, np.int32)
        int32_t[::1] firsts = np.empty(n_rows, np.int32)
        int32_t n_distinct = 0
        uint64_t slot
    with nogil:
        for row in range(n_rows):
            slot = 0
            for i in range(width):
                slot = (slot ^ rows[row, i]) * 0x9E3779B97F4A7C15ULL + 1
                slot ^= slot >> 32
            slot = slot * 0x9E3779B97F4A7C15ULL >> (64 - bits)
            while table[slot] and memcmp(
                &rows[row, 0], &rows[firsts[table[slot] - 1], 0], 8 * width
            ):
                slot = (slot + 1) & (table.shape[0] - 1)
            if not table[slot]:
                firsts[n_distinct] = row
                n_distinct += 1
                table[slot] = n_distinct
            numbers[row] = table[slot] - 1
    return np.asarray(numbers), np.asarray(firsts[:n_distinct])


def pack_trees(
    const int32_t[::1] tree_bounds,
    const int32_t[::1] left,
    const int32_t[::1] right,
    const int32_t[::1] thresholds,
    const int32_t[::1] controls,
    const double[::1] cover,
    int jump_shift,
):
    """Place siblings side by side, and add the distance to them to each control.

    Pairs go depth first, the busier child first, so that a likely path crosses several
    levels within one cache line. `cover` may be None.

    Returns
    -------
    nodes : int32 array of shape (n_packed, 2)
    origins : int32 array of shape (n_packed,)
        The node of the ensemble that each stands for.
    packed_bounds : int32 array of shape (n_trees + 1,)
    """
    cdef:
        Py_ssize_t room = left.shape[0] + left.shape[0] // 2  # each split may relay
        int32_t[:, ::1] table = np.empty((room, 2), np.int32)
        int32_t[::1] origins = np.empty(room, np.int32)
        int32_t[::1] bounds = np.zeros(tree_bounds.shape[0], np.int32)
        int32_t[::1] stack = np.empty(np.diff(tree_bounds).max(), np.int32)
        Node* nodes = <Node*>&table[0, 0]
        Py_ssize_t tree, root, at, origin, n_stacked, busier, end = 0
    with nogil:
        for tree in range(tree_bounds.shape[0] - 1):
            root = origins[end] = tree_bounds[tree]
            stack[0], n_stacked = end, 1
            end += 1
            while n_stacked:
                n_stacked -= 1
                at = stack[n_stacked]
                origin = origins[at]
                if left[origin] < 0:
                    nodes[at] = Node(thresholds[origin], CONTROL_LEAF)
                    continue
                if (end - at) >> (32 - jump_shift):
                    nodes[at] = Node(end - at, CONTROL_RELAY)
                    at, origins[end] = end, origin
                    end += 1
                nodes[at] = Node(
                    thresholds[origin], controls[origin] | (end - at) << jump_shift
                )
                origins[end] = root + left[origin]
                origins[end + 1] = root + right[origin]
                busier = (
                    cover is not None and cover[origins[end + 1]] > cover[origins[end]]
                )
                stack[n_stacked], stack[n_stacked + 1] = end + 1 - busier, end + busier
                n_stacked += 2
                end += 2
            bounds[tree + 1] = end
    return np.asarray(table[:end]), np.asarray(origins[:end]), np.asarray(bounds)


cdef inline double share_of_left(
    const Cover[::1] cover, Py_ssize_t left
) noexcept nogil:
    """Estimate the part of a split's rows that go left. Only speed depends on it."""
    cdef double share = 0.5
    if cover is not None:
        share = cover[left] / (cover[left] + cover[left + 1])
    return share if 0 <= share <= 1 else 0.5


def survey_trees(
    const int32_t[:, ::1] table,
    const int32_t[::1] tree_bounds,
    const Cover[::1] cover,
    uint8_t[::1] starts_a_set,
    int jump_shift,
    Py_ssize_t n_columns,
    Py_ssize_t n_values,
):
    """Check that packed trees are safe to walk, and measure them.

    A set belongs to one split, so its flag in `starts_a_set` is cleared once it is met.

    Returns
    -------
    max_steps : int32 array of shape (n_trees,)
    mean_steps : float64 array of shape (n_trees,)
    """
    cdef:
        const Node* nodes = <const Node*>&table[0, 0]
        Py_ssize_t tree, root, size, at, child, n_children, i, key
        Py_ssize_t n_trees = tree_bounds.shape[0] - 1
        int32_t[::1] max_steps = np.zeros(n_trees, np.int32)
        double[::1] mean_steps = np.zeros(n_trees)
        int32_t[::1] depth = np.empty(np.diff(tree_bounds).max(), np.int32)
        double[::1] share = np.empty(depth.shape[0])
        bint is_valid = True
        Node node
    with nogil:
        for tree in range(n_trees):
            root = tree_bounds[tree]
            size = tree_bounds[tree + 1] - root
            for at in range(size):
                depth[at] = -1
            depth[0], share[0] = 0, 1
            for at in range(size):
                node = nodes[root + at]
                is_valid &= depth[at] >= 0
                if node.control == CONTROL_LEAF:
                    is_valid &= 0 <= node.threshold < n_values
                    max_steps[tree] = max(max_steps[tree], depth[at])
                    continue
                if node.control == CONTROL_RELAY:
                    child, n_children = at + node.threshold, 1
                else:
                    child, n_children = at + (node.control >> jump_shift), 2
                    is_valid &= 0 < column_of(node.control, jump_shift) <= n_columns
                    if node.control & CONTROL_SPECIAL:
                        is_valid &= (
                            0 <= node.threshold < starts_a_set.shape[0]
                            and starts_a_set[node.threshold] != 0
                        )
                        if is_valid:
                            starts_a_set[node.threshold] = 0
                    else:
                        key = <Py_ssize_t>node.threshold
                        key -= node.control & CONTROL_MISSING_LEFT
                        is_valid &= -INFINITY_BITS <= key <= INFINITY_BITS
                is_valid &= at < child <= size - n_children
                if not is_valid:
                    break
                for i in range(child, child + n_children):
                    is_valid &= depth[i] < 0
                    depth[i], share[i] = depth[at] + 1, share[at]
                if n_children == 2:
                    share[child] *= share_of_left(cover, root + child)
                    share[child + 1] -= share[child]
                mean_steps[tree] += share[at]
            if not is_valid:
                break
    if not is_valid:
        raise ValueError(f"The model is malformed: tree {tree} is not a valid tree.")
    return np.asarray(max_steps), np.asarray(mean_steps)


cdef struct Candidate:
    Py_ssize_t node
    double share  # of the rows that reach it
    int left  # the candidate that is its left child once it is split, else 0
    int first_exit
    int n_exits


cdef inline Candidate candidate(
    const Node* nodes, Py_ssize_t node, double share
) noexcept nogil:
    while nodes[node].control == CONTROL_RELAY:
        node += nodes[node].threshold
    return Candidate(node, share, 0, 0, 1)


def choose_tops(
    const int32_t[:, ::1] table,
    const int32_t[::1] tree_bounds,
    const Cover[::1] cover,
    int jump_shift,
    int max_splits,
):
    """Take the most visited splits of each tree as its top.

    Returns
    -------
    splits : array of shape (n_splits,)
        Parents stand before their children. Each `test` is the split's node.
    split_bounds : int32 array of shape (n_trees + 1,)
    exit_nodes : int32 array of shape (n_splits + n_trees,)
    steps_saved : float
        How many of these splits a typical row passes, in all trees together.
    """
    max_splits = min(max_splits, MAX_TOP_SPLITS)
    cdef:
        const Node* nodes = <const Node*>&table[0, 0]
        Py_ssize_t n_trees = tree_bounds.shape[0] - 1
        Py_ssize_t room = np.minimum(np.diff(tree_bounds) // 2, max_splits).sum()
        TopSplit[::1] splits = np.empty(room, "u4, u1, u1, u2")
        int32_t[::1] bounds = np.zeros(n_trees + 1, np.int32)
        int32_t[::1] exit_nodes = np.empty(room + n_trees, np.int32)
        Candidate[2 * MAX_TOP_SPLITS + 1] found
        int[MAX_TOP_SPLITS + 2] waiting  # splits not yet taken, the busiest last
        int[2 * MAX_TOP_SPLITS + 1] queue
        Candidate* top
        Py_ssize_t tree, child, n_splits = 0
        int i, at, n_found, n_waiting, n_queued, middle
        double share, steps_saved = 0
    with nogil:
        for tree in range(n_trees):
            found[0] = candidate(nodes, tree_bounds[tree], 1)
            waiting[0], n_found = 0, 1
            n_waiting = nodes[found[0].node].control != CONTROL_LEAF
            while n_waiting and n_found // 2 < max_splits:
                n_waiting -= 1
                top = &found[waiting[n_waiting]]
                top.left = n_found
                steps_saved += top.share
                child = top.node + (nodes[top.node].control >> jump_shift)
                share = top.share * share_of_left(cover, child)
                found[n_found] = candidate(nodes, child, share)
                found[n_found + 1] = candidate(nodes, child + 1, top.share - share)
                for i in range(n_found, n_found + 2):
                    if nodes[found[i].node].control == CONTROL_LEAF:
                        continue
                    at = n_waiting
                    while at and found[waiting[at - 1]].share >= found[i].share:
                        waiting[at] = waiting[at - 1]
                        at -= 1
                    waiting[at] = i
                    n_waiting += 1
                n_found += 2

            for i in range(n_found - 1, -1, -1):
                top = &found[i]
                if top.left:
                    top.n_exits = found[top.left].n_exits + found[top.left + 1].n_exits
            # Level by level, so that a split seldom waits for the one before it
            queue[0], n_queued = 0, 1
            for i in range(n_found):
                top = &found[queue[i]]
                if not top.left:
                    exit_nodes[bounds[tree] + tree + top.first_exit] = top.node
                    continue
                queue[n_queued], queue[n_queued + 1] = top.left, top.left + 1
                n_queued += 2
                middle = top.first_exit + found[top.left].n_exits
                found[top.left].first_exit = top.first_exit
                found[top.left + 1].first_exit = middle
                splits[n_splits] = TopSplit(
                    top.node, top.first_exit, middle, top.first_exit + top.n_exits
                )
                n_splits += 1
            bounds[tree + 1] = n_splits
    chosen = np.asarray(splits.base)[:n_splits]
    chosen.dtype.names = ("test", "first", "middle", "end")
    exits = np.asarray(exit_nodes[:n_splits + n_trees])
    return chosen, np.asarray(bounds), exits, steps_saved
