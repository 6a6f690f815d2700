/* What patterns.h does for a tile, for a single row, with the same sums in the same order.
 *
 * One row reads a few numbers from every leaf's tables, and nearly each read misses the
 * cache. So the walk only lists the terms and asks for their numbers, and adds them later. */
#ifndef FOREST_ROW_PATTERNS_H
#define FOREST_ROW_PATTERNS_H

#include "patterns.h"

#define TERMS_AT_ONCE 256

typedef struct {
    const double *own, *other;
    double *credit;
    double value;
} Term;

typedef struct {
    PatternWalk walk; /* of one row */
    Pattern *bit_of_player; /* 0 unless the player is on the path */
    size_t n_terms;
    Term terms[TERMS_AT_ONCE + MAX_TABLED_PLAYERS];
} RowWalk;

static void add_terms(RowWalk *row) {
    for (const Term *term = row->terms, *end = term + row->n_terms; term < end; term++)
        *term->credit += term->value * (*term->own - *term->other);
    row->n_terms = 0;
}

ALWAYS_INLINE void list_terms(RowWalk *row, ptrdiff_t leaf, int n_players, size_t pattern) {
    const PatternWalk *walk = &row->walk;
    const double *own = walk->tables + walk->table_of_leaf[leaf];
    const double *other = own + ((size_t)1 << n_players);
    const double value = value_of(&walk->trees, walk->trees.nodes[leaf], walk->output);
    double *credits = walk->credits;
    Term *restrict terms = row->terms + row->n_terms;
    prefetch(own + pattern);
    for (size_t i = 0, bit = 1; i < (size_t)n_players; i++, bit <<= 1) {
        terms[i] = (Term){own + pattern, other + (pattern | bit), credits + walk->players[i], value};
        prefetch(terms[i].other);
    }
    row->n_terms += n_players;
    if (row->n_terms >= TERMS_AT_ONCE) add_terms(row);
}

static void walk_row_split(RowWalk *row, ptrdiff_t at, int n_players, size_t pattern);

ALWAYS_INLINE void walk_row(RowWalk *row, ptrdiff_t at, int n_players, size_t pattern) {
    const PatternWalk *walk = &row->walk;
    at = past_relays(&walk->trees, at);
    if (walk->fewest_players[at] > walk->max_players || !has_nonzero(walk->output, at)) return;
    if (walk->trees.nodes[at].control == CONTROL_LEAF)
        list_terms(row, at, n_players, pattern);
    else
        walk_row_split(row, at, n_players, pattern);
}

static void walk_row_split(RowWalk *row, ptrdiff_t at, int n_players, size_t pattern) {
    PatternWalk *walk = &row->walk;
    const Node node = walk->trees.nodes[at];
    const uint32_t column = column_at(&walk->trees, node);
    const int32_t player = walk->player_of_column[column];
    const size_t known = row->bit_of_player[player], is_new = !known;
    const size_t bit = known | is_new << n_players;
    const size_t fails_left = bit & (0 - (size_t)goes_right(&walk->trees, node, walk->keys[column]));
    const ptrdiff_t left = left_of(&walk->trees, at);
    /* A player that is not new is written to the spare place after the others. */
    walk->players[n_players] = player;
    row->bit_of_player[player] = (Pattern)bit;
    walk_row(row, left, n_players + (int)is_new, pattern | fails_left);
    walk_row(row, left + 1, n_players + (int)is_new, pattern | (bit ^ fails_left));
    row->bit_of_player[player] = (Pattern)known;
}

#endif
