"""Path-dependent SHAP values by Gauss-Legendre quadrature, in one pass over each tree.

docs/explanations.md derives the method, whose idea is that of Quadrature TreeSHAP
(arXiv 2605.04497). The tables come from a `Layout`, which has checked them.
"""

from libc.stdint cimport int32_t, uint32_t, uint64_t

from forest._kernels.tables cimport CONTROL_LEAF, CONTROL_RELAY, Node, column_of
from forest.explain.nodes cimport goes_right, left_of, past_relays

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

    ctypedef struct Edge:
        double share
        bint is_held
        double* holds
        double* goes_right
        double* inverse
        double* slope
        double* path
        double* sum

    void descend(Grid*, Edge*, Edge*, Edge*, int, double, double, double*)
    void descend_avx2(Grid*, Edge*, Edge*, Edge*, int, double, double, double*)
    void ascend(Grid*, Edge*, Edge*, double*, double*)
    void ascend_avx2(Grid*, Edge*, Edge*, double*, double*)


cdef enum:
    BOTH_SEEN = 2
    MARK_BITS = 64


cdef struct Frame:
    # A node on the path from the root, and the edge that leads to it
    Py_ssize_t node
    int next_side  # 0, 1 or BOTH_SEEN
    bint has_sum
    uint32_t column
    int32_t earlier  # the depth of the path's last edge on that column, or 0
    Edge edge


cdef struct Tile:
    Py_ssize_t n_rows
    const int32_t* keys  # of shape (columns, rows)
    const int32_t* target_of_column
    Frame* frames
    int32_t* last_depth  # of an edge on each column, or 0
    uint64_t* nonzero  # for each node of the tree; see `mark_nonzero`
    const double* weights  # of the points
    Grid grid
    bint avx2


cdef class Trees:
    """A model's trees, with their covers. Any number of threads may share it."""

    cdef:
        const int32_t[:, ::1] table
        const Node* nodes
        const int32_t[::1] bounds, set_cuts, first_margin
        const double[:, ::1] values
        const float[::1] narrow_cover
        const double[::1] wide_cover
        bint has_narrow_cover
        int jump_shift
        Py_ssize_t n_columns, max_depth, max_size

    def __init__(self, layout):
        self.table = layout.nodes
        self.nodes = <const Node*>&self.table[0, 0]
        self.bounds, self.set_cuts = layout.tree_bounds, layout.set_cuts
        self.values = np.ascontiguousarray(layout.values)
        self.first_margin = layout.first_margin
        self.has_narrow_cover = layout.cover.dtype == np.float32
        if self.has_narrow_cover:
            self.narrow_cover = layout.cover
        else:
            self.wide_cover = layout.cover
        self.jump_shift = layout.jump_shift
        self.n_columns = len(layout.features) + 1
        self.max_depth = layout.survey.max_steps
        self.max_size = np.diff(layout.tree_bounds).max()

    cdef inline double cover(self, Py_ssize_t node) noexcept nogil:
        if self.has_narrow_cover:
            return self.narrow_cover[node]
        return self.wide_cover[node]

    cdef inline double share_of(self, Py_ssize_t left, int side) noexcept nogil:
        cdef double total = self.cover(left) + self.cover(left + 1)
        return self.cover(left + side) / total if total > 0 else 0.5

    def survey(self):
        """Measure each tree.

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
            Py_ssize_t tree, depth, i, left, n_trees = self.bounds.shape[0] - 1
            int32_t[::1] n_distinct = np.zeros(n_trees, np.int32)
            double[:, ::1] means = np.zeros((n_trees, self.values.shape[1]))
            double[:, ::1] steps = np.zeros_like(means)
            int32_t[::1] uses = np.zeros(self.n_columns, np.int32)
            Py_ssize_t[::1] path = np.empty(self.max_depth + 1, np.intp)
            int32_t[::1] next_side = np.empty(self.max_depth + 1, np.int32)
            double[::1] share = np.ones(self.max_depth + 1)
            int32_t side, in_use = 0
            uint32_t column
            const double* leaf
            Node node
        with nogil:
            for tree in range(n_trees):
                depth, next_side[0] = 0, 0
                path[0] = past_relays(self.nodes, self.bounds[tree])
                while depth >= 0:
                    node, side = self.nodes[path[depth]], next_side[depth]
                    column = column_of(node.control, self.jump_shift)
                    if node.control == CONTROL_LEAF:
                        n_distinct[tree] = max(n_distinct[tree], in_use)
                        leaf = &self.values[node.threshold, 0]
                        for i in range(means.shape[1]):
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
                        left = left_of(self.nodes, path[depth], self.jump_shift)
                        next_side[depth] += 1
                        depth += 1
                        path[depth] = past_relays(self.nodes, left + side)
                        next_side[depth] = 0
                        share[depth] = share[depth - 1] * self.share_of(left, side)
        return np.asarray(n_distinct), np.asarray(means), np.asarray(steps)

    def add_credits(
        self,
        const int32_t[:, ::1] keys,
        const double[:, ::1] rules,
        const int32_t[:, ::1] rule_of_tree,
        const int32_t[::1] target_of_column,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Add each tree's SHAP values for one tile, of a multiple of four rows.

        Parameters
        ----------
        keys : array of shape (columns, rows)
        rules : array of shape (3, n)
            The points, weights and inverse gaps of some quadrature rules, end to end,
            and three more of each, since they are read four at a time.
        rule_of_tree : array of shape (trees, 2)
            Where each tree's rule starts, and its number of points.
        target_of_column : array of shape (columns,)
            Where in `credits` each one goes.
        margin : int
            The first of the margins to explain.
        credits : array of shape (margins, targets, rows)
        """
        cdef:
            Py_ssize_t tree, first, i, start, stop, at, n_rows = keys.shape[1]
            Py_ssize_t max_points = np.max(rule_of_tree[:, 1])
            Py_ssize_t room = max_points + (-max_points & 3)
            double[:, ::1] scratch = _aligned_rows(
                self.max_depth + 2, 2 * (n_rows + room + n_rows * max_points)
            )
            char[::1] frames = np.empty((self.max_depth + 1) * sizeof(Frame), np.int8)
            int32_t[::1] last_depth = np.zeros(self.n_columns, np.int32)
            uint64_t[::1] nonzero = np.empty(self.max_size, np.uint64)
            Tile tile
        if keys.shape[0] != self.n_columns or n_rows % 4 or credits.shape[2] != n_rows:
            raise ValueError("The keys and the credits must be those of one tile.")
        tile.n_rows, tile.keys, tile.avx2 = n_rows, &keys[0, 0], avx2
        tile.frames, tile.last_depth = <Frame*>&frames[0], &last_depth[0]
        tile.target_of_column, tile.nonzero = &target_of_column[0], &nonzero[0]
        tile.grid.n_groups = n_rows // GROUP_LANES
        tile.grid.if_holds = &scratch[self.max_depth + 1, 0]
        tile.grid.if_lost = tile.grid.if_holds + room
        with nogil:
            for i in range(self.max_depth + 1):
                place(&tile.frames[i].edge, &scratch[i, 0], n_rows, max_points, room)
            for tree in range(self.bounds.shape[0] - 1):
                at, tile.grid.n_points = rule_of_tree[tree, 0], rule_of_tree[tree, 1]
                tile.grid.points, tile.weights = &rules[0, at], &rules[1, at]
                tile.grid.inverse_gaps = &rules[2, at]
                # The indices in its leaves of the margins that are wanted
                first = self.first_margin[tree] - margin
                start = max(-first, 0)
                stop = min(credits.shape[0] - first, self.values.shape[1])
                for i in range(start, stop):
                    at = (i - start) % MARK_BITS
                    if at == 0:
                        self.mark_nonzero(tree, i, stop, tile.nonzero)
                    self.add_tree(&tile, tree, i, at, &credits[first + i, 0, 0])

    cdef void mark_nonzero(
        self, Py_ssize_t tree, Py_ssize_t start, Py_ssize_t stop, uint64_t* nonzero
    ) noexcept nogil:
        """Give each node a bit for each value from `start` that a leaf below it holds.

        Most subtrees of a grown classifier lack most classes, and can be skipped.
        """
        cdef:
            Py_ssize_t at, i, left, root = self.bounds[tree]
            uint64_t bits
            Node node
        for at in range(self.bounds[tree + 1] - root - 1, -1, -1):
            node, bits = self.nodes[root + at], 0
            if node.control == CONTROL_LEAF:
                for i in range(min(stop - start, <Py_ssize_t>MARK_BITS)):
                    bits |= <uint64_t>(self.values[node.threshold, start + i] != 0) << i
            elif node.control == CONTROL_RELAY:
                bits = nonzero[at + node.threshold]
            else:
                left = at + (node.control >> self.jump_shift)
                bits = nonzero[left] | nonzero[left + 1]
            nonzero[at] = bits

    cdef void add_tree(
        self, Tile* tile, Py_ssize_t tree, Py_ssize_t index, Py_ssize_t bit,
        double* credits,
    ) noexcept nogil:
        """Credit the features with the value of this index in one tree's leaves."""
        cdef:
            Py_ssize_t left, root = self.bounds[tree]
            Frame* frame = tile.frames
            Frame* child
            uint32_t column
            double scale
            int side
        start_at_root(tile, past_relays(self.nodes, root))
        if self.nodes[frame.node].control == CONTROL_LEAF:
            return
        while True:
            side = frame.next_side
            if side == BOTH_SEEN:
                if frame == tile.frames:
                    return
                leave(tile, frame, credits)
                frame -= 1
                continue
            frame.next_side += 1
            column = column_of(self.nodes[frame.node].control, self.jump_shift)
            if side == 0 and tile.frames[tile.last_depth[column]].edge.is_held:
                self.route(tile, frame)
            left = left_of(self.nodes, frame.node, self.jump_shift)
            if not tile.nonzero[left + side - root] >> bit & 1:
                continue
            child = frame + 1
            child.node, child.column = past_relays(self.nodes, left + side), column
            child.next_side, scale = 0, 1
            if self.nodes[child.node].control == CONTROL_LEAF:
                child.next_side = BOTH_SEEN
                scale = self.values[self.nodes[child.node].threshold, index]
            enter(tile, child, side, self.share_of(left, side), scale)
            frame = child

    cdef inline void route(self, const Tile* tile, Frame* frame) noexcept nogil:
        """Find the rows that go right at a split."""
        cdef:
            Node node = self.nodes[frame.node]
            Py_ssize_t row, n_rows = tile.n_rows
            Py_ssize_t column = column_of(node.control, self.jump_shift)
            const int32_t* keys = tile.keys + column * n_rows
            const int32_t* set_cuts = &self.set_cuts[0]
        for row in range(n_rows):
            frame.edge.goes_right[row] = goes_right(node, set_cuts, keys[row])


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
    root.node, root.next_side, root.has_sum = node, 0, False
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
        double* longer = edge.sum if frame.next_side == BOTH_SEEN else edge.path
    frame.earlier, frame.has_sum = tile.last_depth[frame.column], False
    tile.last_depth[frame.column] = frame - tile.frames
    if tile.avx2:
        descend_avx2(&tile.grid, edge, parent, earlier, side, share, scale, longer)
    else:
        descend(&tile.grid, edge, parent, earlier, side, share, scale, longer)


cdef inline void leave(Tile* tile, Frame* frame, double* credits) noexcept nogil:
    cdef:
        Frame* parent = frame - 1
        Edge* earlier = &tile.frames[frame.earlier].edge
        double* sibling = parent.edge.sum if parent.has_sum else NULL
        double* credit = credits + tile.target_of_column[frame.column] * tile.n_rows
    tile.last_depth[frame.column] = frame.earlier
    if tile.avx2:
        ascend_avx2(&tile.grid, &frame.edge, earlier, sibling, credit)
    else:
        ascend(&tile.grid, &frame.edge, earlier, sibling, credit)
    if not parent.has_sum:
        parent.edge.sum, frame.edge.sum = frame.edge.sum, parent.edge.sum
        parent.has_sum = True
