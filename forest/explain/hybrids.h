/* Interventional SHAP values for leaves of any depth, from sets of background rows.
 *
 * A "hybrid" takes some players from the explained row and the rest from a background
 * row. One walk follows all the hybrids of one row with up to 64 background rows, which
 * are the bits of a word. It forks only where the two rows part at a new player. */
#ifndef FOREST_HYBRIDS_H
#define FOREST_HYBRIDS_H

#include "nodes.h"

#define SET_ROWS 64

enum { UNDECIDED, FROM_ROW, FROM_BACKGROUND };

typedef struct {
    Trees trees;
    Output output;
    const int32_t *row;        /* its keys */
    const int32_t *background; /* keys of shape (columns, SET_ROWS) */
    const int32_t *player_of_column;
    const uint8_t *most_players; /* among the leaves below each node */
    int max_tabled_players;      /* Leaves of no more than these are left out. */
    const double *inverses;      /* of 0, 1, 2 and so on, where that of 0 is 0 */
    uint8_t *source_of_player;
    /* For each node of the tree from `root`: the background rows that go right, if known */
    ptrdiff_t root;
    uint8_t *is_routed;
    uint64_t *going_right;
    double *credits; /* for each player */
} HybridWalk;

/* What the leaves below give each player taken from the row, and from the background */
typedef struct {
    double gain, loss;
} Shares;

typedef Shares VisitHybrids(const HybridWalk *, ptrdiff_t, uint64_t, int, int, double);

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

ALWAYS_INLINE void add_shares(Shares *total, Shares more) {
    total->gain += more.gain;
    total->loss += more.loss;
}

/* So far `a` players come from the row and `b` from the background rows in `set`, and
 * `weight` is a! b! / (a + b)!. Each nested call has one more player or a smaller set,
 * which bounds the stack however deep the tree is. */
ALWAYS_INLINE Shares visit_hybrids(const HybridWalk *walk, ptrdiff_t at, uint64_t set,
                                   int a, int b, double weight, VisitHybrids *visit) {
    const Trees *trees = &walk->trees;
    Shares total = {0, 0};
    while (set) {
        at = past_relays(trees, at);
        if (!has_nonzero(walk->output, at)) break;
        if (walk->most_players[at] <= walk->max_tabled_players) break;
        const Node node = trees->nodes[at];
        if (node.control == CONTROL_LEAF) {
            const double worth = value_of(trees, node, walk->output) * count_bits(set) * weight;
            add_shares(&total, (Shares){worth * walk->inverses[a], worth * walk->inverses[b]});
            break;
        }
        const uint32_t column = column_at(trees, node);
        const int32_t player = walk->player_of_column[column];
        const int side = goes_right(trees, node, walk->row[column]);
        const ptrdiff_t left = left_of(trees, at), other = left + !side;
        uint8_t *source = walk->source_of_player + player;
        uint64_t parting = set & (background_going_right(walk, at) ^ -(uint64_t)side);
        if (*source == FROM_ROW) parting = 0;
        at = left + side;
        if (!parting) continue;
        if (*source == UNDECIDED) {
            const double lighter = weight * walk->inverses[a + b + 1];
            *source = FROM_ROW;
            const Shares with = visit(walk, at, parting, a + 1, b, lighter * (a + 1));
            *source = FROM_BACKGROUND;
            const Shares without = visit(walk, other, parting, a, b + 1, lighter * (b + 1));
            *source = UNDECIDED;
            walk->credits[player] += with.gain - without.loss;
            add_shares(&total, with);
            add_shares(&total, without);
            set ^= parting;
        } else if (parting == set) {
            at = other;
        } else {
            add_shares(&total, visit(walk, other, parting, a, b, weight));
            set ^= parting;
        }
    }
    return total;
}

static Shares walk_hybrids(const HybridWalk *walk, ptrdiff_t at, uint64_t set, int a, int b,
                           double weight) {
    return visit_hybrids(walk, at, set, a, b, weight, walk_hybrids);
}

static AVX2 Shares walk_hybrids_avx2(const HybridWalk *walk, ptrdiff_t at, uint64_t set,
                                     int a, int b, double weight) {
    return visit_hybrids(walk, at, set, a, b, weight, walk_hybrids_avx2);
}

#endif
