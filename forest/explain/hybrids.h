/* Interventional SHAP values for leaves of any depth, from sets of background rows.
 *
 * A "hybrid" takes some players from the explained row and the rest from a background
 * row. One walk visits each node that a hybrid of one row with any of 64 background rows
 * can reach. A set of those rows is held as the bits of a word. */
#ifndef FOREST_HYBRIDS_H
#define FOREST_HYBRIDS_H

#include <string.h>

#include "nodes.h"

/* GCC makes vectors of a short loop only if it has not unrolled it first. */
#if defined(__GNUC__) && !defined(__clang__)
#define NOT_UNROLLED _Pragma("GCC unroll 2")
#else
#define NOT_UNROLLED
#endif

#define SET_ROWS 64
#define PLACES_AT_ONCE 8 /* The arrays for places have room for whole groups of these. */

typedef struct {
    Trees trees;
    /* The leaves' values from `first_output` that are wanted, and their credits */
    Output first_output;
    ptrdiff_t n_outputs, n_players;
    double *credits;           /* of shape (outputs, players) */
    const int32_t *row;        /* its keys */
    const int32_t *background; /* keys of shape (columns, SET_ROWS) */
    const int32_t *player_of_column;
    const uint8_t *most_players; /* among the leaves below each node */
    int max_tabled_players;      /* Leaves of no more than these are left out. */
    /* A square: [b][a] is (a - 1)! b! / (a + b)!, or 0 where a is 0 */
    const double *weights;
    ptrdiff_t n_weights;
    /* For each node of the tree from `root`: the background rows that go right, if known */
    ptrdiff_t root;
    uint8_t *is_routed;
    uint64_t *going_right;
    /* The players on the path have places in its order. Unused places hold zeros. */
    int32_t *place_of_player; /* plus 1 */
    int32_t *players;
    uint64_t *failing; /* the background rows that fail the player's conditions */
    double *row_fails; /* 1 if the row does */
    double *gains;
} HybridWalk;

typedef void VisitHybrids(const HybridWalk *, ptrdiff_t, uint64_t, int, int);

/* Return the number or 0, without a branch. */
ALWAYS_INLINE double only_if(double number, uint64_t condition) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    bits &= 0 - condition;
    memcpy(&number, &bits, sizeof bits);
    return number;
}

ALWAYS_INLINE uint64_t background_going_right(const HybridWalk *walk, ptrdiff_t at) {
    const ptrdiff_t place = at - walk->root;
    if (!walk->is_routed[place]) {
        const Node split = walk->trees.nodes[at];
        const int32_t *keys = walk->background + column_at(&walk->trees, split) * SET_ROWS;
        uint64_t set = 0;
        for (uint64_t i = 0; i < SET_ROWS; i++)
            set |= (uint64_t)goes_right(&walk->trees, split, keys[i]) << i;
        walk->going_right[place] = set;
        walk->is_routed[place] = 1;
    }
    return walk->going_right[place];
}

/* The row fails `b` players, and no background row in `set` fails any of those. */
ALWAYS_INLINE void credit_hybrids(const HybridWalk *walk, Node leaf, uint64_t set,
                                  int n_places, int b) {
    const uint64_t *restrict failing = walk->failing;
    double *restrict gains = walk->gains;
    double loss = 0;
    do {
        const uint64_t bit = set & (0 - set);
        uint64_t a = 0;
        for (ptrdiff_t i = 0; i < n_places; i += PLACES_AT_ONCE)
            NOT_UNROLLED for (int j = 0; j < PLACES_AT_ONCE; j++)
                a += (failing[i + j] & bit) == bit;
        const double gain = walk->weights[b * walk->n_weights + a];
        loss += walk->weights[a * walk->n_weights + b];
        for (ptrdiff_t i = 0; i < n_places; i += PLACES_AT_ONCE)
            NOT_UNROLLED for (int j = 0; j < PLACES_AT_ONCE; j++)
                gains[i + j] += only_if(gain, (failing[i + j] & bit) == bit);
        set ^= bit;
    } while (set);
    Output output = walk->first_output;
    for (ptrdiff_t i = 0; i < walk->n_outputs; i++, output.index++) {
        const double value = value_of(&walk->trees, leaf, output);
        double *restrict credits = walk->credits + i * walk->n_players;
        if (value == 0) continue;
        for (int place = 0; place < n_places; place++)
            credits[walk->players[place]] += value * (gains[place] - walk->row_fails[place] * loss);
    }
    for (ptrdiff_t i = 0; i < n_places; i += PLACES_AT_ONCE)
        for (int j = 0; j < PLACES_AT_ONCE; j++) gains[i + j] = 0;
}

ALWAYS_INLINE int is_wanted(const HybridWalk *walk, ptrdiff_t at) {
    const int has_value = (walk->n_outputs > 1) | (has_nonzero(walk->first_output, at) != 0);
    return has_value & (walk->most_players[at] > walk->max_tabled_players);
}

ALWAYS_INLINE void visit_hybrids(const HybridWalk *walk, ptrdiff_t at, uint64_t set,
                                 int n_places, int b, VisitHybrids *visit) {
    const Trees *trees = &walk->trees;
    const Node node = trees->nodes[at];
    if (node.control == CONTROL_LEAF) {
        credit_hybrids(walk, node, set, n_places, b);
        return;
    }
    const uint32_t column = column_at(trees, node);
    const int32_t player = walk->player_of_column[column];
    const int32_t known_place = walk->place_of_player[player], is_new = !known_place;
    const int32_t place = known_place - 1 + is_new * (n_places + 1);
    const int side = goes_right(trees, node, walk->row[column]);
    const ptrdiff_t left = left_of(trees, at);
    const ptrdiff_t own = past_relays(trees, left + side), other = past_relays(trees, left + !side);
    const uint64_t parting = background_going_right(walk, at) ^ -(uint64_t)side;
    const uint64_t failing = walk->failing[place];
    const int has_failed = walk->row_fails[place] != 0;
    /* Where the row fails a player, only the background rows that do not can go on. */
    const uint64_t to_own = set & ~(parting & -(uint64_t)has_failed);
    const uint64_t to_other = set & parting & ~failing;
    walk->place_of_player[player] = place + 1;
    walk->players[place] = player;
    if ((to_own != 0) & is_wanted(walk, own)) {
        walk->failing[place] = failing | parting;
        visit(walk, own, to_own, n_places + is_new, b);
    }
    if ((to_other != 0) & is_wanted(walk, other)) {
        walk->failing[place] = failing | ~parting;
        walk->row_fails[place] = 1;
        visit(walk, other, to_other, n_places + is_new, b + !has_failed);
        walk->row_fails[place] = has_failed;
    }
    walk->failing[place] = failing;
    walk->place_of_player[player] = known_place;
}

static void visit_hybrids_portably(const HybridWalk *walk, ptrdiff_t at, uint64_t set,
                                   int n_places, int b) {
    visit_hybrids(walk, at, set, n_places, b, visit_hybrids_portably);
}

static AVX2 void visit_hybrids_avx2(const HybridWalk *walk, ptrdiff_t at, uint64_t set,
                                    int n_places, int b) {
    visit_hybrids(walk, at, set, n_places, b, visit_hybrids_avx2);
}

static void walk_hybrids(const HybridWalk *walk, uint64_t set, int avx2) {
    const ptrdiff_t root = past_relays(&walk->trees, walk->root);
    if (is_wanted(walk, root))
        (avx2 ? visit_hybrids_avx2 : visit_hybrids_portably)(walk, root, set, 0, 0);
}

#endif
