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

#include <string.h>

#include "nodes.h"

#define MAX_TABLED_PLAYERS 16

typedef uint16_t Pattern;

/* A walk that takes a tile of rows to every leaf that has tables */
typedef struct {
    Trees trees;
    Output output;
    size_t n_rows;
    const int32_t *keys; /* of shape (columns, rows) */
    const int32_t *player_of_column;
    const uint8_t *fewest_players; /* among the leaves below each node */
    int max_players;
    const int64_t *table_of_leaf;
    double *tables;
    double *credits; /* of shape (players, rows), or NULL to count the patterns */
    double *own;     /* scratch for each row */
    int32_t players[MAX_TABLED_PLAYERS]; /* on the path, in the order of their bits */
} PatternWalk;

typedef void VisitPatterns(PatternWalk *, ptrdiff_t, int, Pattern *);

ALWAYS_INLINE void credit_leaf(const PatternWalk *walk, const double *restrict tables,
                               double value, int n_players,
                               const Pattern *restrict patterns) {
    const size_t n_rows = walk->n_rows;
    const double *restrict other = tables + ((size_t)1 << n_players);
    double *restrict own = walk->own;
    for (size_t row = 0; row < n_rows; row++) own[row] = tables[patterns[row]];
    for (int i = 0; i < n_players; i++) {
        double *restrict credit = walk->credits + walk->players[i] * n_rows;
        for (size_t row = 0; row < n_rows; row++)
            credit[row] += value * (own[row] - other[patterns[row] | 1 << i]);
    }
}

/* Write the patterns of the two children, given those of a split. */
ALWAYS_INLINE void split_patterns(const PatternWalk *walk, Node split, Pattern bit,
                                  const Pattern *restrict patterns,
                                  Pattern *restrict left, Pattern *restrict right) {
    const size_t n_rows = walk->n_rows;
    const int32_t *keys = walk->keys + column_at(&walk->trees, split) * n_rows;
    for (size_t row = 0; row < n_rows; row++) {
        const Pattern fails_left = goes_right(&walk->trees, split, keys[row]) ? bit : 0;
        left[row] = patterns[row] | fails_left;
        right[row] = patterns[row] | (bit ^ fails_left);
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

/* Background rows, counted by the number of players that they fail */
typedef struct {
    int32_t failing[MAX_TABLED_PLAYERS + 1];
} Counts;

typedef double Weights[MAX_TABLED_PLAYERS + 1][MAX_TABLED_PLAYERS + 1];

/* Turn a leaf's counts of the background's patterns, in `own`, into its two tables.
 * weights[b][a] is for a row that fails b players and a background row that fails a. */
static void tabulate(double *own, int n_players, const Weights weights, Counts *counts) {
    const size_t size = (size_t)1 << n_players;
    double *other = own + size;
    memset(counts, 0, size * sizeof *counts);
    for (size_t pattern = 0; pattern < size; pattern++)
        counts[pattern].failing[count_bits(pattern)] = (int32_t)own[pattern];
    /* Make counts[players] those of the rows that fail no others. */
    for (size_t bit = 1; bit < size; bit <<= 1)
        for (size_t players = bit; players < size; players = (players + 1) | bit) {
            int32_t *restrict sum = counts[players].failing;
            const int32_t *restrict subset = counts[players ^ bit].failing;
            for (int a = 0; a < MAX_TABLED_PLAYERS; a++) sum[a] += subset[a];
        }
    for (size_t pattern = 0; pattern < size; pattern++) {
        const int32_t *failing = counts[size - 1 - pattern].failing;
        const int b = count_bits(pattern), fewer = b ? b - 1 : 0;
        double for_own = 0, for_other = 0;
        for (int a = 0; a <= n_players - b; a++) {
            for_own += failing[a] * weights[b][a];
            for_other += failing[a] * weights[fewer][a];
        }
        own[pattern] = for_own;
        other[pattern] = for_other;
    }
}

#endif
