"""Interventional SHAP values: patterns.h takes shallow leaves, and hybrids.h the rest.

A *player* is a set of key columns that are known or unknown together. The credits are
sums over the background's rows, not yet means.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memset

from forest.explain.nodes cimport Output, Trees, output_at, read_trees, wanted_values

import numpy as np


cdef extern from "patterns.h" nogil:
    enum:
        MAX_TABLED_PLAYERS

    ctypedef struct PatternWalk:
        Trees trees
        Output output
        size_t n_rows
        const int32_t* keys
        const int32_t* player_of_column
        const uint8_t* fewest_players
        int max_players
        const int64_t* table_of_leaf
        double* tables
        double* credits

    ctypedef struct Count:
        pass

    ctypedef double Weights[MAX_TABLED_PLAYERS + 1][MAX_TABLED_PLAYERS + 1]

    void walk_patterns(PatternWalk*, Py_ssize_t, int, uint16_t*)
    void walk_patterns_avx2(PatternWalk*, Py_ssize_t, int, uint16_t*)
    void tabulate(double*, int, Weights, Count*)
    void tabulate_avx2(double*, int, Weights, Count*)


cdef extern from "row_patterns.h" nogil:
    ctypedef struct RowWalk:
        PatternWalk walk
        uint16_t* bit_of_player
        size_t n_terms

    void walk_row(RowWalk*, Py_ssize_t, int, size_t)
    void add_terms(RowWalk*)


cdef extern from "hybrids.h" nogil:
    enum:
        SET_ROWS, PLACES_AT_ONCE

    ctypedef struct HybridWalk:
        Trees trees
        Output first_output
        Py_ssize_t n_outputs, n_players
        double* credits
        const int32_t* row
        const int32_t* background
        const int32_t* player_of_column
        const uint8_t* most_players
        int max_tabled_players
        const double* weights
        Py_ssize_t n_weights
        Py_ssize_t root
        uint8_t* is_routed
        uint64_t* going_right
        int32_t* place_of_player
        int32_t* players
        uint64_t* failing
        double* row_fails
        double* gains

    void walk_hybrids(const HybridWalk*, uint64_t, bint)


cdef class PatternTables:
    """The tables of one background, for the leaves of at most `max_players` players.

    Call `count` for all the background's rows, and then `tabulate` for all the leaves.
    After that any number of threads may share it.

    Parameters
    ----------
    layout : Layout
    nonzero : array
        From `mark_nonzero`.
    player_of_column : array of shape (columns,)
    fewest_players : array of shape (nodes,)
        From `count_players`.
    max_players : int
    leaves : array
        All the leaves that have no more players than that.
    """

    cdef:
        PatternWalk walk
        list held
        const int32_t[::1] player_of_column
        const uint8_t[::1] fewest_players
        const Py_ssize_t[::1] leaves
        int64_t[::1] table_of_leaf
        double[::1] tables
        Py_ssize_t n_levels, n_players

    def __init__(
        self, layout, nonzero, player_of_column, fewest_players, int max_players, leaves
    ):
        if max_players > MAX_TABLED_PLAYERS:
            raise ValueError("A pattern has too few bits for these players.")
        self.held = read_trees(&self.walk.trees, layout, nonzero)
        self.player_of_column, self.fewest_players = player_of_column, fewest_players
        self.leaves, self.n_players = leaves, player_of_column.max() + 1
        self.n_levels = min(layout.survey.max_steps, np.iinfo(np.uint8).max)
        sizes = np.int64(2) << fewest_players[leaves]
        table_of_leaf = np.zeros(len(fewest_players), np.int64)
        table_of_leaf[leaves] = np.cumsum(sizes) - sizes
        self.table_of_leaf, self.tables = table_of_leaf, np.zeros(sizes.sum())
        self.walk.player_of_column = &self.player_of_column[0]
        self.walk.fewest_players = &self.fewest_players[0]
        self.walk.table_of_leaf = &self.table_of_leaf[0]
        self.walk.tables, self.walk.max_players = &self.tables[0], max_players

    cdef uint16_t[::1] start(self, PatternWalk* walk, const int32_t[:, ::1] keys):
        """Set up a walk for a tile, and return the root's patterns and the scratch."""
        if keys.shape[0] != self.walk.trees.n_columns:
            raise ValueError("The keys must be those of one tile.")
        walk[0] = self.walk
        walk.keys, walk.n_rows = &keys[0, 0], keys.shape[1]
        return np.zeros((2 * self.n_levels + 1) * walk.n_rows, np.uint16)

    def count(self, const int32_t[:, ::1] keys, bint avx2):
        """Count the patterns of some background rows, of shape (columns, rows)."""
        cdef:
            PatternWalk walk
            uint16_t[::1] patterns = self.start(&walk, keys)
            Py_ssize_t tree
        with nogil:
            for tree in range(walk.trees.n_trees):
                walk_tree(&walk, tree, &patterns[0], avx2)

    def tabulate(self, Py_ssize_t start, Py_ssize_t stop, bint avx2):
        """Turn the counts of a range of the leaves into their tables."""
        cdef:
            Py_ssize_t n_bytes = sizeof(Count) << self.walk.max_players
            char[::1] scratch = np.empty(n_bytes, np.int8)
            Count* counts = <Count*>&scratch[0]
            double* tables
            Py_ssize_t leaf, i
            Weights weights
        fill_weights(weights)
        with nogil:
            for i in range(start, min(stop, self.leaves.shape[0])):
                leaf = self.leaves[i]
                tables = &self.tables[self.table_of_leaf[leaf]]
                if avx2:
                    tabulate_avx2(tables, self.fewest_players[leaf], weights, counts)
                else:
                    tabulate(tables, self.fewest_players[leaf], weights, counts)

    def add_credits(
        self,
        const int32_t[:, ::1] keys,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Add what the leaves with tables give one tile, of a multiple of four rows.

        Parameters
        ----------
        keys : array of shape (columns, rows)
        margin : int
            The first of the margins to explain.
        credits : array of shape (margins, players, rows)
        """
        cdef:
            PatternWalk walk
            uint16_t[::1] patterns = self.start(&walk, keys)
            Py_ssize_t tree, first, start, stop, i
        if np.shape(credits)[1:] != (self.n_players, walk.n_rows) or walk.n_rows % 4:
            raise ValueError("The keys and the credits must be those of one tile.")
        with nogil:
            for tree in range(walk.trees.n_trees):
                first = walk.trees.first_margin[tree] - margin
                start, stop = wanted_values(&walk.trees, tree, margin, credits.shape[0])
                for i in range(start, stop):
                    walk.output = output_at(&walk.trees, i)
                    walk.credits = &credits[first + i, 0, 0]
                    walk_tree(&walk, tree, &patterns[0], avx2)

    def add_row_credits(
        self, const int32_t[::1] keys, Py_ssize_t margin, double[:, ::1] credits
    ):
        """Do the same for one row, whose credits have the shape (margins, players)."""
        cdef:
            RowWalk row
            const Trees* trees = &self.walk.trees
            uint16_t[::1] bit_of_player = np.zeros(self.n_players, np.uint16)
            Py_ssize_t tree, first, start, stop, i
        if keys.shape[0] != trees.n_columns or credits.shape[1] != self.n_players:
            raise ValueError("The keys and the credits must be those of one row.")
        row.walk, row.bit_of_player, row.n_terms = self.walk, &bit_of_player[0], 0
        row.walk.keys = &keys[0]
        with nogil:
            for tree in range(trees.n_trees):
                first = trees.first_margin[tree] - margin
                start, stop = wanted_values(trees, tree, margin, credits.shape[0])
                for i in range(start, stop):
                    row.walk.output = output_at(trees, i)
                    row.walk.credits = &credits[first + i, 0]
                    walk_row(&row, trees.bounds[tree], 0, 0)
            add_terms(&row)


cdef inline void walk_tree(
    PatternWalk* walk, Py_ssize_t tree, uint16_t* patterns, bint avx2
) noexcept nogil:
    if avx2:
        walk_patterns_avx2(walk, walk.trees.bounds[tree], 0, patterns)
    else:
        walk_patterns(walk, walk.trees.bounds[tree], 0, patterns)


cdef void fill_weights(Weights weights) noexcept nogil:
    """Set [b][a] to (a - 1)! b! / (a + b)!, and [b][0] to -(1 + 1/2 + ... + 1/b)."""
    cdef int a, b
    for b in range(MAX_TABLED_PLAYERS + 1):
        weights[b][0] = weights[b - 1][0] - 1.0 / b if b else 0
        weights[b][1] = 1.0 / (b + 1)
        for a in range(2, MAX_TABLED_PLAYERS + 1):
            weights[b][a] = weights[b][a - 1] * (a - 1) / (a + b)


cdef class Hybrids:
    """The leaves of more than `max_tabled_players` players. Threads may share it.

    `most_players` is from `count_players`. The rest is as for `PatternTables`.
    """

    cdef:
        HybridWalk walk
        list held
        const int32_t[::1] player_of_column
        const uint8_t[::1] most_players
        const double[:, ::1] weights
        Py_ssize_t max_size, n_players

    def __init__(
        self, layout, nonzero, player_of_column, most_players, int max_tabled_players
    ):
        self.held = read_trees(&self.walk.trees, layout, nonzero)
        self.player_of_column, self.most_players = player_of_column, most_players
        self.max_size = np.diff(layout.tree_bounds).max()
        self.n_players = player_of_column.max() + 1
        self.weights = _hybrid_weights(min(self.n_players, layout.survey.max_steps) + 1)
        self.walk.player_of_column = &self.player_of_column[0]
        self.walk.most_players = &self.most_players[0]
        self.walk.weights = &self.weights[0, 0]
        self.walk.n_weights, self.walk.n_players = self.weights.shape[0], self.n_players
        self.walk.max_tabled_players = max_tabled_players

    def add_credits(
        self,
        const int32_t[:, ::1] keys,
        const int32_t[:, :, ::1] background,
        const uint64_t[::1] members,
        Py_ssize_t margin,
        double[:, :, ::1] credits,
        bint avx2,
    ):
        """Add what these leaves give some rows, against some sets of background rows.

        Parameters
        ----------
        keys : array of shape (rows, columns)
        background : array of shape (sets, columns, 64)
        members : array of shape (sets,)
            A bit for each of the 64 places that holds a row.
        margin : int
            The first of the margins to explain.
        credits : array of shape (rows, margins, players)
        """
        cdef:
            HybridWalk walk = self.walk
            const Trees* trees = &walk.trees
            Py_ssize_t room = walk.n_weights + PLACES_AT_ONCE
            int32_t[::1] place_of_player = np.zeros(self.n_players, np.int32)
            int32_t[::1] players = np.zeros(room, np.int32)
            uint64_t[::1] failing = np.zeros(room, np.uint64)
            double[::1] row_fails = np.zeros(room), gains = np.zeros(room)
            uint8_t[::1] is_routed = np.empty(self.max_size, np.uint8)
            uint64_t[::1] going_right = np.empty(self.max_size, np.uint64)
            Py_ssize_t tree, first, start, stop, group, row
        if (
            keys.shape[1] != trees.n_columns
            or np.shape(background) != (members.shape[0], trees.n_columns, SET_ROWS)
            or credits.shape[0] != keys.shape[0]
            or credits.shape[2] != self.n_players
        ):
            raise ValueError("The keys, the background and the credits must agree.")
        walk.place_of_player, walk.players = &place_of_player[0], &players[0]
        walk.failing, walk.row_fails, walk.gains = &failing[0], &row_fails[0], &gains[0]
        walk.is_routed, walk.going_right = &is_routed[0], &going_right[0]
        with nogil:
            for tree in range(trees.n_trees):
                walk.root = trees.bounds[tree]
                first = trees.first_margin[tree] - margin
                start, stop = wanted_values(trees, tree, margin, credits.shape[1])
                if start >= stop:
                    continue
                walk.first_output = output_at(trees, start)
                walk.n_outputs = stop - start
                for group in range(members.shape[0]):
                    walk.background = &background[group, 0, 0]
                    memset(walk.is_routed, 0, trees.bounds[tree + 1] - walk.root)
                    for row in range(keys.shape[0]):
                        walk.row = &keys[row, 0]
                        walk.credits = &credits[row, first + start, 0]
                        walk_hybrids(&walk, members[group], avx2)


def _hybrid_weights(Py_ssize_t size):
    b, a = np.ogrid[:size, 1:size]
    weights = np.zeros((size, size))
    with np.errstate(under="ignore"):
        weights[:, 1:] = np.cumprod(np.maximum(a - 1, 1) / (a + b), axis=1)
    return weights
