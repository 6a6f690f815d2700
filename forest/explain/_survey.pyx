"""Measure a model's trees once, for the SHAP kernels."""

from libc.stdint cimport int32_t, uint8_t, uint32_t

from forest._kernels.tables cimport CONTROL_LEAF, CONTROL_RELAY, Node
from forest.explain.nodes cimport (
    Trees, column_at, goes_right, left_of, past_relays, read_trees, share_of,
)

import numpy as np


cdef enum:
    BOTH_SEEN = 2
    # The kernel that reads pattern tables recurses, and has scratch for each level.
    MAX_TABLED_DEPTH = 64
    TOO_DEEP = 255


def mark_nonzero(layout):
    """Give each node a bit for each value that some leaf below it holds.

    Most subtrees of a grown classifier lack most classes, and can be skipped.

    Returns
    -------
    uint8 array of shape (ceil(width / 8), n_nodes)
    """
    marks = np.empty((-(-layout.values.shape[1] // 8), len(layout.nodes)), np.uint8)
    cdef:
        Trees trees
        list _held = read_trees(&trees, layout, marks)
        uint8_t[:, ::1] nonzero = marks
        Py_ssize_t byte, at, i, left
        const double* leaf
        uint8_t bits
        Node node
    with nogil:
        for byte in range(nonzero.shape[0]):
            for at in range(trees.n_nodes - 1, -1, -1):
                node, bits = trees.nodes[at], 0
                if node.control == CONTROL_LEAF:
                    leaf = trees.values + node.threshold * trees.width + 8 * byte
                    for i in range(min(trees.width - 8 * byte, 8)):
                        bits |= (leaf[i] != 0) << i
                elif node.control == CONTROL_RELAY:
                    bits = nonzero[byte, at + node.threshold]
                else:
                    left = left_of(&trees, at)
                    bits = nonzero[byte, left] | nonzero[byte, left + 1]
                nonzero[byte, at] = bits
    return marks


def survey_paths(layout, marks):
    """Measure each tree of a model that has covers.

    Returns
    -------
    n_distinct : int32 array of shape (n_trees,)
        The most distinct features on one path.
    means : float64 array of shape (n_trees, width)
        The leaves, weighed by their covers.
    steps : float64 array of shape (n_trees, width)
        The summed depths of the leaves that are not zero, which bound the work.
    """
    cdef:
        Trees trees
        list _held = read_trees(&trees, layout, marks)
        Py_ssize_t tree, depth, i, left, n_levels = layout.survey.max_steps + 1
        int32_t[::1] n_distinct = np.zeros(trees.n_trees, np.int32)
        double[:, ::1] means = np.zeros((trees.n_trees, trees.width))
        double[:, ::1] steps = np.zeros_like(means)
        int32_t[::1] uses = np.zeros(trees.n_columns, np.int32)
        Py_ssize_t[::1] path = np.empty(n_levels, np.intp)
        int32_t[::1] next_side = np.empty(n_levels, np.int32)
        double[::1] share = np.ones(n_levels)
        int32_t side, in_use = 0
        uint32_t column
        const double* leaf
        Node node
    with nogil:
        for tree in range(trees.n_trees):
            depth, next_side[0] = 0, 0
            path[0] = past_relays(&trees, trees.bounds[tree])
            while depth >= 0:
                node, side = trees.nodes[path[depth]], next_side[depth]
                column = column_at(&trees, node)
                if node.control == CONTROL_LEAF:
                    n_distinct[tree] = max(n_distinct[tree], in_use)
                    leaf = trees.values + node.threshold * trees.width
                    for i in range(trees.width):
                        means[tree, i] += share[depth] * leaf[i]
                        steps[tree, i] += depth * (leaf[i] != 0)
                    depth -= 1
                elif side == BOTH_SEEN:
                    uses[column] -= 1
                    in_use -= uses[column] == 0
                    depth -= 1
                else:
                    in_use += uses[column] == 0
                    uses[column] += side == 0
                    left = left_of(&trees, path[depth])
                    next_side[depth] += 1
                    depth += 1
                    path[depth], next_side[depth] = past_relays(&trees, left + side), 0
                    share[depth] = share[depth - 1] * share_of(&trees, left, side)
    return np.asarray(n_distinct), np.asarray(means), np.asarray(steps)


def sum_leaves(layout, marks, const int32_t[:, ::1] keys):
    """Sum the leaves that some rows reach, into an array of shape (n_trees, width)."""
    cdef:
        Trees trees
        list _held = read_trees(&trees, layout, marks)
        double[:, ::1] sums = np.zeros((trees.n_trees, trees.width))
        Py_ssize_t tree, row, at, i
        Node node
    if keys.shape[1] != trees.n_columns:
        raise ValueError("The keys must be those of this layout.")
    with nogil:
        for tree in range(trees.n_trees):
            for row in range(keys.shape[0]):
                at = past_relays(&trees, trees.bounds[tree])
                node = trees.nodes[at]
                while node.control != CONTROL_LEAF:
                    i = goes_right(&trees, node, keys[row, column_at(&trees, node)])
                    at = past_relays(&trees, left_of(&trees, at) + i)
                    node = trees.nodes[at]
                for i in range(trees.width):
                    sums[tree, i] += trees.values[node.threshold * trees.width + i]
    return np.asarray(sums)


cdef struct Tally:
    const Trees* trees
    const int32_t* player_of_column
    int32_t* uses  # of each player on the path
    uint8_t* fewest
    uint8_t* most


def count_players(layout, marks, const int32_t[::1] player_of_column):
    """Count the distinct players on the path to each leaf, or 255 if it is very long.

    Returns
    -------
    uint8 array of shape (2, n_nodes)
        The fewest and the most among the leaves below each node that is no relay.
    """
    cdef:
        Trees trees
        list _held = read_trees(&trees, layout, marks)
        uint8_t[:, ::1] counts = np.full((2, trees.n_nodes), TOO_DEEP, np.uint8)
        int32_t[::1] uses = np.zeros(np.max(player_of_column) + 1, np.int32)
        Py_ssize_t tree
        Tally tally = Tally(
            &trees, &player_of_column[0], &uses[0], &counts[0, 0], &counts[1, 0]
        )
    with nogil:
        for tree in range(trees.n_trees):
            count_below(&tally, past_relays(&trees, trees.bounds[tree]), 0, 0)
    return np.asarray(counts)


cdef void count_below(
    Tally* tally, Py_ssize_t at, int depth, int n_players
) noexcept nogil:
    cdef:
        const Trees* trees = tally.trees
        Py_ssize_t left, right
        int32_t* uses
    if trees.nodes[at].control == CONTROL_LEAF:
        tally.fewest[at] = tally.most[at] = n_players
    elif depth < MAX_TABLED_DEPTH:
        left = past_relays(trees, left_of(trees, at))
        right = past_relays(trees, left_of(trees, at) + 1)
        uses = tally.uses + tally.player_of_column[column_at(trees, trees.nodes[at])]
        n_players += uses[0] == 0
        uses[0] += 1
        count_below(tally, left, depth + 1, n_players)
        count_below(tally, right, depth + 1, n_players)
        uses[0] -= 1
        tally.fewest[at] = min(tally.fewest[left], tally.fewest[right])
        tally.most[at] = max(tally.most[left], tally.most[right])
