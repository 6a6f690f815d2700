"""Path-dependent SHAP values of single rows, for the small trees of boosted models."""

from libc.stdint cimport int32_t, uint8_t, uint16_t, uintptr_t

from forest.explain.nodes cimport Trees, read_trees, wanted_values

import numpy as np


cdef extern from "edge_lists.h" nogil:
    size_t GROUPS_OF(size_t n_points)

    ctypedef struct ListedEdge:
        pass

    ctypedef struct EdgeState:
        pass

    ctypedef struct Listing:
        Trees trees
        const int32_t* target_of_column
        const int32_t* player_of_column
        const double* ones
        uint16_t* last_of_player
        ListedEdge* edges
        size_t n_edges

    ctypedef struct ListedRow:
        Trees trees
        const int32_t* keys
        Py_ssize_t index
        const double* points
        const double* weights
        const double* inverse_gaps
        size_t n_points
        EdgeState* states
        uint8_t* holds
        double* credits

    void list_edges(Listing*, Py_ssize_t tree)
    void follow_list(const ListedRow*, const ListedEdge*, size_t)
    void follow_list_avx2(const ListedRow*, const ListedEdge*, size_t)


cdef enum:
    CACHE_LINE = 64
    MAX_NODES = 4096  # of one tree. Listing recurses, and numbers them with 16 bits.


cdef class EdgeLists:
    """Takes the same arguments as `Quadrature`. Any number of threads may share it."""

    cdef:
        Trees trees
        list held
        ListedEdge* edges  # Each tree's start where its nodes do.
        int32_t[::1] n_edges
        const double[:, ::1] rules
        const int32_t[:, ::1] rule_of_tree
        Py_ssize_t max_nodes, max_groups, n_targets

    def __init__(
        self,
        layout,
        nonzero,
        rules,
        rule_of_tree,
        const int32_t[::1] target_of_column,
        const int32_t[::1] player_of_column,
    ):
        self.held = read_trees(&self.trees, layout, nonzero)
        self.rules, self.rule_of_tree = rules, rule_of_tree
        self.n_targets = np.max(target_of_column) + 1
        self.max_groups = GROUPS_OF(rule_of_tree[:, 1].max())
        self.max_nodes = np.diff(layout.tree_bounds).max()
        if self.max_nodes > MAX_NODES:
            raise ValueError("These trees are too large to list.")
        cdef:
            char[::1] edges = np.empty(self.trees.n_nodes * sizeof(ListedEdge), np.int8)
            double[::1] ones = np.ones(self.trees.width)
            uint16_t[::1] last_of_player = np.zeros(self.trees.n_columns, np.uint16)
            Listing listing = Listing(
                self.trees, &target_of_column[0], &player_of_column[0], &ones[0],
                &last_of_player[0], NULL, 0,
            )
            Py_ssize_t tree
        self.held += [edges, ones]
        self.edges = <ListedEdge*>&edges[0]
        self.n_edges = np.empty(self.trees.n_trees, np.int32)
        with nogil:
            for tree in range(self.trees.n_trees):
                listing.edges = self.edges + self.trees.bounds[tree]
                list_edges(&listing, tree)
                self.n_edges[tree] = listing.n_edges

    def add_row_credits(
        self,
        const int32_t[:, ::1] keys,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Do what `Quadrature.add_row_credits` does."""
        cdef:
            const Trees* trees = &self.trees
            const ListedEdge* edges
            Py_ssize_t tree, first, start, stop, at, i, index
            Py_ssize_t n_bytes = self.max_nodes * self.max_groups * sizeof(EdgeState)
            bytearray scratch = bytearray(CACHE_LINE + n_bytes + self.max_nodes)
            char* aligned = scratch
            ListedRow row
        if (
            keys.shape[1] != trees.n_columns
            or credits.shape[0] != keys.shape[0]
            or credits.shape[2] != self.n_targets
        ):
            raise ValueError("The keys and the credits must be those of a few rows.")
        aligned += -<uintptr_t>aligned & (CACHE_LINE - 1)
        row.trees, row.states = self.trees, <EdgeState*>aligned
        row.holds = <uint8_t*>aligned + n_bytes
        with nogil:
            for tree in range(trees.n_trees):
                edges = self.edges + trees.bounds[tree]
                at = self.rule_of_tree[tree, 0]
                row.n_points = self.rule_of_tree[tree, 1]
                row.points, row.weights = &self.rules[0, at], &self.rules[1, at]
                row.inverse_gaps = &self.rules[2, at]
                first = trees.first_margin[tree] - margin
                start, stop = wanted_values(trees, tree, margin, credits.shape[1])
                for index in range(start, stop):
                    for i in range(keys.shape[0]):
                        row.keys, row.index = &keys[i, 0], index
                        row.credits = &credits[i, first + index, 0]
                        if avx2:
                            follow_list_avx2(&row, edges, self.n_edges[tree])
                        else:
                            follow_list(&row, edges, self.n_edges[tree])
