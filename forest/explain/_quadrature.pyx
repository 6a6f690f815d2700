"""Path-dependent SHAP values by Gauss-Legendre quadrature, in one pass over each tree.

docs/explanations.md derives the method, whose idea is that of Quadrature TreeSHAP
(arXiv 2605.04497). The tables come from a `Layout`, which has checked them.
"""

from libc.stdint cimport int32_t, uint32_t, uintptr_t

from forest._kernels.tables cimport CONTROL_LEAF, Node
from forest.explain.nodes cimport (
    Output, Trees, column_at, first_side, goes_right, has_nonzero, left_of, output_at,
    past_relays, read_trees, share_of, value_of, wanted_values,
)

import numpy as np


cdef extern from "edges.h" nogil:
    enum:
        GROUP_LANES

    ctypedef struct Grid:
        size_t n_groups
        size_t n_points
        const double* points
        const double* inverse_gaps
        double* if_holds
        double* if_lost
        double* weighted

    ctypedef struct Edge:
        double share
        bint is_held
        double* holds
        double* goes_right
        double* inverse
        double* slope
        double* path
        double* sum

    ctypedef struct Partner:
        const Edge* edge
        double* credit

    void descend(Grid*, Edge*, Edge*, Edge*, int, double, double, double*)
    void descend_avx2(Grid*, Edge*, Edge*, Edge*, int, double, double, double*)
    void ascend(Grid*, Edge*, Edge*, double*, double*)
    void ascend_avx2(Grid*, Edge*, Edge*, double*, double*)
    void pair_up(Grid*, Edge*, Edge*, Partner*, size_t)
    void pair_up_avx2(Grid*, Edge*, Edge*, Partner*, size_t)


cdef extern from "one_row.h" nogil:
    enum:
        MAX_ONE_ROW_DEPTH, RULE_ARRAYS, LEVEL_ARRAYS

    ctypedef struct Condition:
        pass

    ctypedef struct OneRow:
        Trees trees
        Output output
        size_t n_points
        double* scratch
        const int32_t* keys
        const int32_t* target_of_column
        const int32_t* player_of_column
        const Condition** condition_of_column
        double* credits

    void explain_one_row(
        OneRow*, Py_ssize_t, Condition*, const double*, const double*, const double*,
        bint,
    )


cdef enum:
    BOTH_SEEN = 2
    CACHE_LINE = 64


cdef struct Frame:
    # A node on the path from the root, and the edge that leads to it
    Py_ssize_t node
    int n_seen  # of its children
    bint has_sum
    uint32_t column
    int32_t earlier  # the depth of the path's last edge on that column, or 0
    Edge edge


cdef struct Tile:
    Py_ssize_t n_rows, n_targets
    const int32_t* keys  # of shape (columns, rows)
    const int32_t* target_of_column
    const int32_t* player_of_column
    Frame* frames
    int32_t* last_depth  # of an edge on each column, or 0
    const double* weights  # of the points
    double* credits  # of shape (targets, rows)
    double* pairs  # of shape (targets, targets, rows), or NULL
    Partner* partners  # scratch
    Grid grid
    bint avx2


cdef class Quadrature:
    """A model's trees, with their covers. Any number of threads may share it.

    Parameters
    ----------
    layout : Layout
    nonzero : array
        From `mark_nonzero`.
    rules : array of shape (3, n)
        The points, weights and inverse gaps of some quadrature rules, end to end,
        and three more of each, since they are read four at a time.
    rule_of_tree : array of shape (trees, 2)
        Where each tree's rule starts, and its number of points.
    target_of_column : array of shape (columns,)
        Where among the credits each one goes.
    player_of_column : array of shape (columns,)
        The column that stands for each one on a path, which is usually itself.
    """

    cdef:
        Trees trees
        list held
        const double[:, ::1] rules
        const int32_t[:, ::1] rule_of_tree
        const int32_t[::1] target_of_column, player_of_column
        Py_ssize_t max_depth, max_points, room, n_targets
        readonly bint takes_single_rows

    def __init__(
        self, layout, nonzero, rules, rule_of_tree, target_of_column, player_of_column
    ):
        self.held = read_trees(&self.trees, layout, nonzero)
        self.rules, self.rule_of_tree = rules, rule_of_tree
        self.target_of_column = target_of_column
        self.player_of_column = player_of_column
        self.n_targets = target_of_column.max() + 1
        self.max_depth = layout.survey.max_steps
        self.max_points = rule_of_tree[:, 1].max()
        self.room = self.max_points + (-self.max_points & 3)
        self.takes_single_rows = self.max_depth <= MAX_ONE_ROW_DEPTH

    def add_row_credits(
        self,
        const int32_t[:, ::1] keys,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Add each tree's SHAP values for a few rows, one row at a time.

        Parameters
        ----------
        keys : array of shape (rows, columns)
        margin : int
            The first of the margins to explain.
        credits : array of shape (rows, margins, targets)
        """
        cdef:
            const Trees* trees = &self.trees
            Py_ssize_t tree, root, first, start, stop, at, i, index
            Py_ssize_t n_levels = self.max_depth + 2
            Py_ssize_t n_numbers = (RULE_ARRAYS + n_levels * LEVEL_ARRAYS) * self.room
            # Arrays would take as long to make as many trees take to explain.
            bytearray scratch = bytearray(n_numbers * sizeof(double) + CACHE_LINE)
            bytearray conditions = bytearray(trees.n_columns * sizeof(Condition*))
            char* start_of_scratch = scratch
            Condition unused
            OneRow row
        if (
            not self.takes_single_rows
            or keys.shape[1] != trees.n_columns
            or credits.shape[0] != keys.shape[0]
            or credits.shape[2] != self.n_targets
        ):
            raise ValueError("The keys and the credits must be those of a few rows.")
        row.scratch = <double*>(
            start_of_scratch + (-<uintptr_t>start_of_scratch & (CACHE_LINE - 1))
        )
        row.trees, row.target_of_column = self.trees, &self.target_of_column[0]
        row.player_of_column = &self.player_of_column[0]
        row.condition_of_column = <const Condition**><char*>conditions
        with nogil:
            for i in range(trees.n_columns):
                row.condition_of_column[i] = &unused
            for tree in range(trees.n_trees):
                root = past_relays(trees, trees.bounds[tree])
                if trees.nodes[root].control == CONTROL_LEAF:
                    continue
                at = self.rule_of_tree[tree, 0]
                row.n_points = self.rule_of_tree[tree, 1]
                first = trees.first_margin[tree] - margin
                start, stop = wanted_values(trees, tree, margin, credits.shape[1])
                for index in range(start, stop):
                    row.output = output_at(trees, index)
                    for i in range(keys.shape[0]):
                        row.keys = &keys[i, 0]
                        row.credits = &credits[i, first + index, 0]
                        explain_one_row(
                            &row, root, &unused, &self.rules[0, at], &self.rules[1, at],
                            &self.rules[2, at], avx2,
                        )

    def add_credits(
        self,
        const int32_t[:, ::1] keys,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        double[:, :, :, ::1] pairs,
        bint avx2,
    ):
        """Add each tree's SHAP values for one tile, of a multiple of four rows.

        Parameters
        ----------
        keys : array of shape (columns, rows)
        margin : int
            The first of the margins to explain.
        credits : array of shape (margins, targets, rows)
        pairs : array of shape (margins, targets, targets, rows), or None
            The Shapley interaction index of two targets is the sum of their two
            entries. The diagonal is left alone.
        """
        cdef:
            const Trees* trees = &self.trees
            Py_ssize_t tree, first, i, start, stop, at, n_rows = keys.shape[1]
            Py_ssize_t n_levels = self.max_depth + 1, room = self.room
            double[:, ::1] scratch = _aligned_rows(
                n_levels + 1, 2 * (n_rows + room + n_rows * self.max_points)
            )
            char[::1] frames = np.empty(n_levels * sizeof(Frame), np.int8)
            char[::1] partners = np.empty(n_levels * sizeof(Partner), np.int8)
            int32_t[::1] last_depth = np.zeros(trees.n_columns, np.int32)
            Tile tile
        shape = credits.shape[0], self.n_targets, self.n_targets, n_rows
        if (
            keys.shape[0] != trees.n_columns
            or n_rows % 4
            or np.shape(credits)[1:] != shape[2:]
            or (pairs is not None and np.shape(pairs) != shape)
        ):
            raise ValueError("The keys and the credits must be those of one tile.")
        tile.n_rows, tile.keys, tile.avx2 = n_rows, &keys[0, 0], avx2
        tile.frames, tile.last_depth = <Frame*>&frames[0], &last_depth[0]
        tile.n_targets, tile.target_of_column = shape[1], &self.target_of_column[0]
        tile.player_of_column = &self.player_of_column[0]
        tile.partners, tile.pairs = <Partner*>&partners[0], NULL
        tile.grid.n_groups = n_rows // GROUP_LANES
        tile.grid.if_holds = &scratch[n_levels, 0]
        tile.grid.if_lost = tile.grid.if_holds + room
        tile.grid.weighted = tile.grid.if_lost + room
        with nogil:
            for i in range(n_levels):
                place(
                    &tile.frames[i].edge, &scratch[i, 0], n_rows, self.max_points, room
                )
            for tree in range(trees.n_trees):
                at = self.rule_of_tree[tree, 0]
                tile.grid.n_points = self.rule_of_tree[tree, 1]
                tile.grid.points, tile.weights = &self.rules[0, at], &self.rules[1, at]
                tile.grid.inverse_gaps = &self.rules[2, at]
                first = trees.first_margin[tree] - margin
                start, stop = wanted_values(trees, tree, margin, credits.shape[0])
                for i in range(start, stop):
                    tile.credits = &credits[first + i, 0, 0]
                    if pairs is not None:
                        tile.pairs = &pairs[first + i, 0, 0, 0]
                    add_tree(trees, &tile, tree, output_at(trees, i))


cdef void add_tree(
    const Trees* trees, Tile* tile, Py_ssize_t tree, Output output
) noexcept nogil:
    """Credit the features with one of the values in one tree's leaves."""
    cdef:
        Py_ssize_t left
        Frame* frame = tile.frames
        Frame* child
        uint32_t column
        double scale
        int side
    start_at_root(tile, past_relays(trees, trees.bounds[tree]))
    if trees.nodes[frame.node].control == CONTROL_LEAF:
        return
    while True:
        side = frame.n_seen
        if side == BOTH_SEEN:
            if frame == tile.frames:
                return
            leave(tile, frame)
            frame -= 1
            continue
        frame.n_seen += 1
        column = column_at(trees, trees.nodes[frame.node])
        column = tile.player_of_column[column]
        if side == 0 and tile.frames[tile.last_depth[column]].edge.is_held:
            route(trees, tile, frame)
        left = left_of(trees, frame.node)
        side ^= first_side(trees, left)
        if not has_nonzero(output, left + side):
            continue
        child = frame + 1
        child.node, child.column = past_relays(trees, left + side), column
        child.n_seen, scale = 0, 1
        if trees.nodes[child.node].control == CONTROL_LEAF:
            child.n_seen = BOTH_SEEN
            scale = value_of(trees, trees.nodes[child.node], output)
        enter(tile, child, side, share_of(trees, left, side), scale)
        frame = child


cdef inline void route(
    const Trees* trees, const Tile* tile, Frame* frame
) noexcept nogil:
    """Find the rows that go right at a split."""
    cdef:
        Node node = trees.nodes[frame.node]
        Py_ssize_t row, n_rows = tile.n_rows
        const int32_t* keys = tile.keys + column_at(trees, node) * n_rows
    for row in range(n_rows):
        frame.edge.goes_right[row] = goes_right(trees, node, keys[row])


def _aligned_rows(Py_ssize_t n_rows, Py_ssize_t length):
    """Make a matrix whose rows each start on a cache line."""
    length += -length & 7
    flat = np.empty(n_rows * length + 8)
    return flat[-flat.ctypes.data // 8 % 8:][:n_rows * length].reshape(n_rows, length)


cdef inline void place(
    Edge* edge, double* scratch, Py_ssize_t n_rows, Py_ssize_t n_points, Py_ssize_t room
) noexcept nogil:
    edge.path = scratch
    edge.sum = edge.path + n_rows * n_points
    edge.holds = edge.sum + n_rows * n_points
    edge.goes_right = edge.holds + n_rows
    edge.inverse = edge.goes_right + n_rows
    edge.slope = edge.inverse + room


cdef inline void start_at_root(Tile* tile, Py_ssize_t node) noexcept nogil:
    """Make the root an edge that every row meets, and which carries the weights."""
    cdef:
        Frame* root = tile.frames
        double* path = root.edge.path
        Py_ssize_t i, point, n_points = tile.grid.n_points
    root.node, root.n_seen, root.has_sum = node, 0, False
    root.edge.share, root.edge.is_held = 1, True
    for i in range(tile.n_rows):
        root.edge.holds[i] = 1
    for point in range(n_points + (-n_points & 3)):
        root.edge.inverse[point], root.edge.slope[point] = 1, 0
    for _ in range(tile.grid.n_groups):
        for point in range(n_points):
            for i in range(GROUP_LANES):
                path[i] = tile.weights[point]
            path += GROUP_LANES


cdef inline void enter(
    Tile* tile, Frame* frame, int side, double share, double scale
) noexcept nogil:
    cdef:
        Edge* edge = &frame.edge
        Edge* parent = &(frame - 1).edge
        Edge* earlier = &tile.frames[tile.last_depth[frame.column]].edge
        # A leaf's polynomial, times its value, is already the sum below its edge.
        double* longer = edge.sum if frame.n_seen == BOTH_SEEN else edge.path
    frame.earlier, frame.has_sum = tile.last_depth[frame.column], False
    tile.last_depth[frame.column] = frame - tile.frames
    if tile.avx2:
        descend_avx2(&tile.grid, edge, parent, earlier, side, share, scale, longer)
    else:
        descend(&tile.grid, edge, parent, earlier, side, share, scale, longer)


cdef inline void leave(Tile* tile, Frame* frame) noexcept nogil:
    cdef:
        Frame* parent = frame - 1
        Edge* earlier = &tile.frames[frame.earlier].edge
        double* sibling = parent.edge.sum if parent.has_sum else NULL
        Py_ssize_t target = tile.target_of_column[frame.column]
        double* credit = tile.credits + target * tile.n_rows
    tile.last_depth[frame.column] = frame.earlier
    if tile.avx2:
        ascend_avx2(&tile.grid, &frame.edge, earlier, sibling, credit)
    else:
        ascend(&tile.grid, &frame.edge, earlier, sibling, credit)
    if tile.pairs != NULL and earlier.is_held:
        add_pairs(tile, frame, earlier, target)
    if not parent.has_sum:
        parent.edge.sum, frame.edge.sum = frame.edge.sum, parent.edge.sum
        parent.has_sum = True


cdef void add_pairs(
    Tile* tile, Frame* frame, Edge* earlier, Py_ssize_t target
) noexcept nogil:
    """Credit an edge's target together with each other one on the path above it."""
    cdef:
        double* credits = tile.pairs + target * tile.n_targets * tile.n_rows
        Py_ssize_t depth, other, n_partners = 0
        Frame* above
    for depth in range(1, frame - tile.frames):
        above = tile.frames + depth
        other = tile.target_of_column[above.column]
        tile.partners[n_partners] = Partner(&above.edge, credits + other * tile.n_rows)
        n_partners += tile.last_depth[above.column] == depth and other != target
    if tile.avx2:
        pair_up_avx2(&tile.grid, &frame.edge, earlier, tile.partners, n_partners)
    else:
        pair_up(&tile.grid, &frame.edge, earlier, tile.partners, n_partners)
