"""Path-dependent SHAP values by Gauss-Legendre quadrature, in one pass over each tree.

docs/explanations.md derives the method, whose idea is that of Quadrature TreeSHAP
(arXiv 2605.04497). The tables come from a `Layout`, which has checked them.
"""

from libc.stdint cimport int32_t, uint32_t, uint64_t

from forest._kernels.tables cimport (
    KEY_MISSING, LINK_LEAF, LINK_MISSING_LEFT, LINK_RELAY, LINK_SPECIAL, Node,
    column_of,
)

import numpy as np


cdef extern from "edges.h" nogil:
    enum:
        GROUP_LANES

    ctypedef struct Edge:
        size_t n_groups
        size_t n_points
        const double* held
        double* holds
        double* if_holds
        double* if_lost

    void descend(const Edge*, const double*, int, double, const double*, double*)
    void descend_avx2(const Edge*, const double*, int, double, const double*, double*)
    void ascend(const Edge*, const double*, double*, double*)
    void ascend_avx2(const Edge*, const double*, double*, double*)


cdef struct Frame:
    # A node on the path from the root, and the edge that leads to it
    Py_ssize_t node
    int next_side  # 0, 1, or 2 once both children have been seen
    bint has_sum
    uint32_t column
    Py_ssize_t earlier  # the depth of the path's last edge on that column, or 0
    double share  # of the training rows that meet all its conditions on the column
    # For each row
    double* holds
    double* goes_right
    # For each point: 1 / f and (1 - share) / f, where f = share + (1 - share) * point
    double* inverse
    double* slope
    # For each row and point: the path's polynomial, and that of the leaves below
    double* path
    double* sum


cdef struct Rule:
    Py_ssize_t n_points
    const double* points
    const double* weights
    const double* inverse_gaps  # 1 / (1 - point)


cdef struct Tile:
    Py_ssize_t n_rows
    const int32_t* keys  # of shape (columns, rows)
    Frame* frames
    int32_t* last_depth  # of an edge on each column, or 0
    Edge edge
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

    cdef inline Py_ssize_t past_relays(self, Py_ssize_t node) noexcept nogil:
        while self.nodes[node].link == LINK_RELAY:
            node += self.nodes[node].threshold
        return node

    cdef inline Py_ssize_t left_of(self, Py_ssize_t split) noexcept nogil:
        return split + (self.nodes[split].link >> self.jump_shift)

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
        """
        cdef:
            Py_ssize_t tree, depth, i, left, n_trees = self.bounds.shape[0] - 1
            int32_t[::1] n_distinct = np.zeros(n_trees, np.int32)
            double[:, ::1] means = np.zeros((n_trees, self.values.shape[1]))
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
                path[0] = self.past_relays(self.bounds[tree])
                while depth >= 0:
                    node, side = self.nodes[path[depth]], next_side[depth]
                    column = column_of(node.link, self.jump_shift)
                    if node.link == LINK_LEAF:
                        n_distinct[tree] = max(n_distinct[tree], in_use)
                        leaf = &self.values[node.threshold, 0]
                        for i in range(means.shape[1]):
                            means[tree, i] += share[depth] * leaf[i]
                        depth -= 1
                    elif side == 2:
                        uses[column] -= 1
                        in_use -= uses[column] == 0
                        depth -= 1
                    else:
                        in_use += uses[column] == 0
                        uses[column] += side == 0
                        left = self.left_of(path[depth])
                        next_side[depth] += 1
                        depth += 1
                        path[depth], next_side[depth] = self.past_relays(left + side), 0
                        share[depth] = share[depth - 1] * self.share_of(left, side)
        return np.asarray(n_distinct), np.asarray(means)

    def add_credits(
        self,
        const int32_t[:, ::1] keys,
        const double[:, ::1] rules,
        const int32_t[:, ::1] rule_of_tree,
        const int32_t[::1] output_of_margin,
        const int32_t[::1] target_of_column,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Add each tree's SHAP values for one tile, of a multiple of four rows.

        Parameters
        ----------
        keys : array of shape (columns, rows)
        rules : array of shape (3, n)
            The points, weights and inverse gaps of some quadrature rules, end to end.
        rule_of_tree : array of shape (trees, 2)
            Where each tree's rule starts, and its number of points.
        output_of_margin, target_of_column : arrays
            Where in `credits` each one goes. A margin with -1 is left out.
        credits : array of shape (outputs, targets, rows)
        """
        cdef:
            Py_ssize_t tree, first, i, start, output, n_rows = keys.shape[1]
            Py_ssize_t width = self.values.shape[1]
            Py_ssize_t max_points = np.max(rule_of_tree[:, 1])
            double[:, ::1] scratch = _aligned_rows(
                self.max_depth + 2, 2 * (n_rows + max_points + n_rows * max_points)
            )
            char[::1] frames = np.empty((self.max_depth + 1) * sizeof(Frame), np.int8)
            int32_t[::1] last_depth = np.zeros(self.n_columns, np.int32)
            uint64_t[::1] nonzero = np.empty(self.max_size, np.uint64)
            Tile tile
            Rule rule
        if keys.shape[0] != self.n_columns or n_rows % 4 or credits.shape[2] != n_rows:
            raise ValueError("The keys and the credits must be those of one tile.")
        tile.n_rows, tile.keys, tile.avx2 = n_rows, &keys[0, 0], avx2
        tile.frames, tile.last_depth = <Frame*>&frames[0], &last_depth[0]
        tile.edge.n_groups = n_rows // GROUP_LANES
        tile.edge.if_holds = &scratch[self.max_depth + 1, 0]
        tile.edge.if_lost = tile.edge.if_holds + max_points
        with nogil:
            for i in range(self.max_depth + 1):
                place_frame(&tile.frames[i], &scratch[i, 0], n_rows, max_points)
            for tree in range(self.bounds.shape[0] - 1):
                start, first = rule_of_tree[tree, 0], self.first_margin[tree]
                rule = Rule(
                    rule_of_tree[tree, 1], &rules[0, start], &rules[1, start],
                    &rules[2, start],
                )
                for i in range(width):
                    if i % 64 == 0:
                        self.mark_nonzero(tree, i, min(i + 64, width), &nonzero[0])
                    output = output_of_margin[first + i]
                    if output >= 0:
                        self.add_tree(
                            &tile, &rule, tree, i, &nonzero[0], &target_of_column[0],
                            &credits[output, 0, 0],
                        )

    cdef void mark_nonzero(
        self, Py_ssize_t tree, Py_ssize_t start, Py_ssize_t stop, uint64_t* nonzero
    ) noexcept nogil:
        """Give each node a bit for each value that some leaf below it holds.

        Most subtrees of a grown classifier lack most classes, and can be skipped.
        """
        cdef:
            Py_ssize_t at, i, left, root = self.bounds[tree]
            uint64_t bits
            Node node
        for at in range(self.bounds[tree + 1] - root - 1, -1, -1):
            node, bits = self.nodes[root + at], 0
            if node.link == LINK_LEAF:
                for i in range(stop - start):
                    bits |= <uint64_t>(self.values[node.threshold, start + i] != 0) << i
            elif node.link == LINK_RELAY:
                bits = nonzero[at + node.threshold]
            else:
                left = at + (node.link >> self.jump_shift)
                bits = nonzero[left] | nonzero[left + 1]
            nonzero[at] = bits

    cdef void add_tree(
        self, Tile* tile, const Rule* rule, Py_ssize_t tree, Py_ssize_t index,
        const uint64_t* nonzero, const int32_t* target_of_column, double* credits,
    ) noexcept nogil:
        """Credit the features with the value of this index in one tree's leaves."""
        cdef:
            Py_ssize_t left, root = self.bounds[tree]
            Frame* frame = tile.frames
            Frame* child
            double scale
            int side
        start_at_root(tile, rule, self.past_relays(root))
        if self.nodes[frame.node].link == LINK_LEAF:
            return
        while True:
            side = frame.next_side
            if side == 2:
                if frame == tile.frames:
                    return
                leave(tile, rule, frame, credits, target_of_column)
                frame -= 1
                continue
            frame.next_side += 1
            if side == 0:
                self.route(tile, frame)
            left = self.left_of(frame.node)
            if not nonzero[left + side - root] >> (index % 64) & 1:
                continue
            child = frame + 1
            child.node = self.past_relays(left + side)
            child.column = column_of(self.nodes[frame.node].link, self.jump_shift)
            child.next_side, scale = 0, 1
            if self.nodes[child.node].link == LINK_LEAF:
                child.next_side = 2
                scale = self.values[self.nodes[child.node].threshold, index]
            enter(tile, rule, child, side, self.share_of(left, side), scale)
            frame = child

    cdef inline void route(self, const Tile* tile, Frame* frame) noexcept nogil:
        """Find the rows that go right at a split."""
        cdef:
            Node node = self.nodes[frame.node]
            Py_ssize_t row, n_rows = tile.n_rows
            Py_ssize_t column = column_of(node.link, self.jump_shift)
            const int32_t* keys = tile.keys + column * n_rows
            uint32_t missing_left = node.link & LINK_MISSING_LEFT
            double* goes_right = frame.goes_right
        if node.link & LINK_SPECIAL:
            for row in range(n_rows):
                goes_right[row] = (
                    1 - missing_left if keys[row] == KEY_MISSING
                    else is_in_set(&self.set_cuts[node.threshold], keys[row])
                )
        else:
            for row in range(n_rows):
                goes_right[row] = <int32_t>(
                    <int32_t>(<uint32_t>keys[row] + missing_left) > node.threshold
                )


def _aligned_rows(Py_ssize_t n_rows, Py_ssize_t length):
    """Make a matrix whose rows each start on a cache line."""
    length += -length & 7
    flat = np.empty(n_rows * length + 8)
    return flat[-flat.ctypes.data // 8 % 8:][:n_rows * length].reshape(n_rows, length)


cdef inline bint is_in_set(const int32_t* counted_cuts, int32_t key) noexcept nogil:
    cdef Py_ssize_t half, below = 0, count = counted_cuts[0]
    while count > 1:
        half = count >> 1
        below += half & -<Py_ssize_t>(counted_cuts[below + half] < key)
        count -= half
    return (below + (counted_cuts[below + 1] < key)) & 1


cdef inline void place_frame(
    Frame* frame, double* scratch, Py_ssize_t n_rows, Py_ssize_t n_points
) noexcept nogil:
    frame.path = scratch
    frame.sum = frame.path + n_rows * n_points
    frame.holds = frame.sum + n_rows * n_points
    frame.goes_right = frame.holds + n_rows
    frame.inverse = frame.goes_right + n_rows
    frame.slope = frame.inverse + n_points


cdef inline void start_at_root(
    Tile* tile, const Rule* rule, Py_ssize_t node
) noexcept nogil:
    """Make the root an edge that every row meets, and which carries the weights."""
    cdef:
        Frame* root = tile.frames
        double* path = root.path
        Py_ssize_t i, point
    tile.edge.n_points = rule.n_points
    root.node, root.next_side, root.has_sum, root.share = node, 0, False, 1
    for i in range(tile.n_rows):
        root.holds[i] = 1
    for point in range(rule.n_points):
        root.inverse[point], root.slope[point] = 1, 0
    for _ in range(tile.edge.n_groups):
        for point in range(rule.n_points):
            for i in range(GROUP_LANES):
                path[i] = rule.weights[point]
            path += GROUP_LANES


cdef inline void enter(
    Tile* tile, const Rule* rule, Frame* frame, int side, double share, double scale
) noexcept nogil:
    """Extend the path by an edge, whose factor replaces its column's earlier one."""
    cdef:
        const Frame* parent = frame - 1
        const Frame* earlier = tile.frames + tile.last_depth[frame.column]
        Edge* edge = &tile.edge
        # A leaf's polynomial, times its value, is already the sum below its edge.
        double* longer = frame.sum if frame.next_side == 2 else frame.path
        double lost, kept, total = earlier.share * share
        Py_ssize_t point
    frame.earlier, frame.share, frame.has_sum = earlier - tile.frames, total, False
    tile.last_depth[frame.column] = frame - tile.frames
    for point in range(rule.n_points):
        lost = total * (1 - rule.points[point])
        kept = lost + rule.points[point]
        frame.inverse[point] = 1 / kept
        frame.slope[point] = (1 - total) * frame.inverse[point]
        edge.if_lost[point] = scale * earlier.inverse[point] * lost
        edge.if_holds[point] = scale * earlier.inverse[point] * kept
    edge.held, edge.holds = earlier.holds, frame.holds
    if tile.avx2:
        descend_avx2(edge, parent.goes_right, side, scale * share, parent.path, longer)
    else:
        descend(edge, parent.goes_right, side, scale * share, parent.path, longer)


cdef inline void leave(
    Tile* tile, const Rule* rule, Frame* frame, double* credits,
    const int32_t* target_of_column,
) noexcept nogil:
    """Credit an edge's column, less what its earlier edge will wrongly be given."""
    cdef:
        Frame* parent = frame - 1
        const Frame* earlier = tile.frames + frame.earlier
        Edge* edge = &tile.edge
        double* sibling = parent.sum if parent.has_sum else NULL
        double* credit = credits + target_of_column[frame.column] * tile.n_rows
        Py_ssize_t point
    tile.last_depth[frame.column] = frame.earlier
    for point in range(rule.n_points):
        edge.if_holds[point] = frame.slope[point] - earlier.slope[point]
        edge.if_lost[point] = rule.inverse_gaps[point] + earlier.slope[point]
    edge.held, edge.holds = earlier.holds, frame.holds
    if tile.avx2:
        ascend_avx2(edge, frame.sum, sibling, credit)
    else:
        ascend(edge, frame.sum, sibling, credit)
    if not parent.has_sum:
        parent.sum, frame.sum, parent.has_sum = frame.sum, parent.sum, True
