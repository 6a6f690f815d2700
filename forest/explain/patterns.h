/* Interventional SHAP values for shallow leaves, from a table for each leaf.
 *
 * A row's "pattern" at a leaf has a bit for each player on the path, which is set if the
 * row fails that player's conditions. A leaf of d players has two tables of 2^d numbers,
 * `own` and then `other`, and gives the player of each bit
 *
 *     value * (own[pattern] - other[pattern | bit])
 *
 * docs/explanations.md derives this. Counting patterns is the idea of Woodelf. */
#ifndef FOREST_PATTERNS_H
#define FOREST_PATTERNS_H

#include "lanes.h"
#include "nodes.h"

#define MAX_TABLED_PLAYERS 16

typedef uint16_t Pattern;

/* A walk that takes a tile of rows to every leaf that has tables */
typedef struct {
    Trees trees;
    Output output;
    size_t n_rows; /* in whole groups, if there are credits */
    const int32_t *keys; /* of shape (columns, rows) */
    const int32_t *player_of_column;
    const uint8_t *fewest_players; /* among the leaves below each node */
    int max_players;
    const int64_t *table_of_leaf;
    double *tables;
    double *credits; /* of shape (players, rows), or NULL to count the patterns */
    int32_t players[MAX_TABLED_PLAYERS + 1]; /* on the path, in the order of their bits */
} PatternWalk;

typedef void VisitPatterns(PatternWalk *, ptrdiff_t, int, Pattern *);

/* Compilers make slow code of a loop that gathers, so each group is gathered by hand. */
ALWAYS_INLINE void credit_leaf(const PatternWalk *walk, const double *own, double value,
                               int n_players, const Pattern *patterns) {
    const size_t n_rows = walk->n_rows;
    const double *other = own + ((size_t)1 << n_players);
    double *credits[MAX_TABLED_PLAYERS];
    for (int i = 0; i < n_players; i++) credits[i] = walk->credits + walk->players[i] * n_rows;
    for (size_t row = 0; row < n_rows; row += GROUP_LANES) {
        size_t pattern[GROUP_LANES];
        for (int lane = 0; lane < GROUP_LANES; lane++) pattern[lane] = patterns[row + lane];
        const Lanes kept = GATHER(own, pattern, 0);
        for (size_t i = 0, bit = 1; i < (size_t)n_players; i++, bit <<= 1)
            LANES_AT(credits[i] + row, 0) += value * (kept - GATHER(other, pattern, bit));
    }
}

/* Write the patterns of the two children, given those of a split. */
ALWAYS_INLINE void split_patterns(const PatternWalk *walk, Node split, Pattern bit,
                                  const Pattern *restrict patterns,
                                  Pattern *restrict left, Pattern *restrict right) {
    const size_t n_rows = walk->n_rows;
    const int32_t *keys = walk->keys + column_at(&walk->trees, split) * n_rows;
    /* A plain split has a loop of its own, which can be vectorised. */
    if (split.control & CONTROL_SPECIAL)
        for (size_t row = 0; row < n_rows; row++)
            left[row] = goes_right(&walk->trees, split, keys[row]) ? bit : 0;
    else
        for (size_t row = 0; row < n_rows; row++)
            left[row] = is_above(split, keys[row]) ? bit : 0;
    for (size_t row = 0; row < n_rows; row++) {
        right[row] = patterns[row] | (bit ^ left[row]);
        left[row] |= patterns[row];
    }
}

/* `patterns` is followed by scratch: two arrays for each level below. */
ALWAYS_INLINE void visit_patterns(PatternWalk *walk, ptrdiff_t at, int n_players,
                                  Pattern *patterns, VisitPatterns *visit) {
    const Trees *trees = &walk->trees;
    at = past_relays(trees, at);
    if (walk->fewest_players[at] > walk->max_players) return;
    if (walk->credits && !has_nonzero(walk->output, at)) return;
    const Node node = trees->nodes[at];
    if (node.control == CONTROL_LEAF) {
        double *tables = walk->tables + walk->table_of_leaf[at];
        if (walk->credits)
            credit_leaf(walk, tables, value_of(trees, node, walk->output), n_players,
                        patterns);
        else
            for (size_t row = 0; row < walk->n_rows; row++) tables[patterns[row]] += 1;
        return;
    }
    const int32_t player = walk->player_of_column[column_at(trees, node)];
    int place = 0;
    while (place < n_players && walk->players[place] != player) place++;
    walk->players[place] = player;
    n_players += place == n_players;
    /* The left child's come last, so that its scratch spares the right child's. */
    Pattern *right = patterns + walk->n_rows, *left = right + walk->n_rows;
    split_patterns(walk, node, (Pattern)(1 << place), patterns, left, right);
    visit(walk, left_of(trees, at), n_players, left);
    visit(walk, left_of(trees, at) + 1, n_players, right);
}

static void walk_patterns(PatternWalk *walk, ptrdiff_t at, int n_players,
                          Pattern *patterns) {
    visit_patterns(walk, at, n_players, patterns, walk_patterns);
}

static AVX2 void walk_patterns_avx2(PatternWalk *walk, ptrdiff_t at, int n_players,
                                    Pattern *patterns) {
    visit_patterns(walk, at, n_players, patterns, walk_patterns_avx2);
}

/* The number of background rows that have a pattern */
typedef struct {
    size_t pattern;
    double n_rows;
} Count;

typedef double Weights[MAX_TABLED_PLAYERS + 1][MAX_TABLED_PLAYERS + 1];

/* Turn a leaf's counts of the background's patterns, in `own`, into its two tables.
 * weights[b][a] is for a row that fails b players and a background row that fails a.
 * Few of a deep leaf's patterns occur, and most of those go with few others. */
ALWAYS_INLINE void tabulate(double *own, int n_players, const Weights weights, Count *counts) {
    const size_t size = (size_t)1 << n_players;
    double *other = own + size;
    Count *end = counts;
    for (size_t pattern = 0; pattern < size; pattern++) {
        *end = (Count){pattern, own[pattern]};
        end += own[pattern] > 0;
        own[pattern] = 0;
    }
    for (const Count *count = counts; count < end; count++) {
        const size_t passed = size - 1 - count->pattern;
        const int a = count_bits(count->pattern);
        double gains[MAX_TABLED_PLAYERS + 1];
        for (int b = 0; b <= n_players - a; b++) gains[b] = count->n_rows * weights[b][a];
        /* Each pattern that fails only players which these rows pass */
        for (size_t pattern = passed; pattern; pattern = (pattern - 1) & passed) {
            const int b = count_bits(pattern);
            own[pattern] += gains[b];
            other[pattern] += gains[b - 1];
        }
        own[0] += gains[0];
    }
}

static AVX2 void tabulate_avx2(double *own, int n_players, const Weights weights,
                               Count *counts) {
    tabulate(own, n_players, weights, counts);
}

#endif
