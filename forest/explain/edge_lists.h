/* Path-dependent SHAP values for a single row and small trees, without any branch.
 *
 * A walk like that of one_row.h spends half its time on branches that the processor
 * cannot predict. Here each tree's edges are listed beforehand, and a row takes one pass
 * down the list and one pass back. The sums are those of edges.h, in the same order. */
#ifndef FOREST_EDGE_LISTS_H
#define FOREST_EDGE_LISTS_H

#include "lanes.h"
#include "nodes.h"

/* Place 0 in a tree's list is the root, which every row reaches. */
typedef struct {
    Node split;
    const double *values; /* of the leaf below, or ones */
    double share;         /* of the split's cover */
    double total;         /* the product of the shares on the path that are of this player */
    int32_t column, target;
    uint16_t parent;  /* the place of the edge above */
    uint16_t earlier; /* and of the last one on the same player, or 0 */
    uint8_t side, is_leaf;
} ListedEdge;

typedef struct {
    Trees trees;
    const int32_t *target_of_column, *player_of_column;
    const double *ones;
    uint16_t *last_of_player;
    ListedEdge *edges; /* of one tree */
    size_t n_edges;
} Listing;

/* List the edges below one, so that in reverse they come as a tile's walk leaves them. */
static void list_below(Listing *listing, ptrdiff_t at, uint16_t parent) {
    const Trees *trees = &listing->trees;
    const Node split = trees->nodes[at];
    if (split.control == CONTROL_LEAF) return;
    const ptrdiff_t left = left_of(trees, at);
    const int32_t column = column_at(trees, split), player = listing->player_of_column[column];
    const uint16_t earlier = listing->last_of_player[player];
    for (int turn = 1; turn >= 0; turn--) {
        const int side = turn ^ first_side(trees, left);
        const ptrdiff_t child = past_relays(trees, left + side);
        const Node node = trees->nodes[child];
        const int is_leaf = node.control == CONTROL_LEAF;
        const double share = share_of(trees, left, side);
        const uint16_t place = (uint16_t)listing->n_edges++;
        listing->edges[place] = (ListedEdge){
            .split = split,
            .values = is_leaf ? trees->values + node.threshold * trees->width : listing->ones,
            .share = share,
            .total = listing->edges[earlier].total * share,
            .column = column,
            .target = listing->target_of_column[player],
            .parent = parent,
            .earlier = earlier,
            .side = (uint8_t)side,
            .is_leaf = (uint8_t)is_leaf,
        };
        listing->last_of_player[player] = place;
        list_below(listing, child, place);
    }
    listing->last_of_player[player] = earlier;
}

static void list_edges(Listing *listing, ptrdiff_t tree) {
    listing->edges[0] = (ListedEdge){.total = 1};
    listing->n_edges = 1;
    list_below(listing, past_relays(&listing->trees, listing->trees.bounds[tree]), 0);
}

/* What a row's passes hold for one edge and one group of points */
typedef struct {
    Lanes path, sum, inverse, slope;
    Lanes weight; /* of the sum, in the credit of the edge's player */
} EdgeState;

typedef struct {
    Trees trees;
    const int32_t *keys;
    ptrdiff_t index; /* among each leaf's values */
    const double *points, *weights, *inverse_gaps;
    size_t n_points;
    EdgeState *states;
    uint8_t *holds; /* for each edge: whether the row meets its player's conditions so far */
    double *credits;
} ListedRow;

ALWAYS_INLINE void go_down(const ListedRow *row, const ListedEdge *edges, size_t n_edges,
                           size_t n) {
    static const double no_or_yes[] = {0, 1};
    const ListedRow own = *row; /* which no store can change */
    for (size_t place = 1; place < n_edges; place++) {
        const ListedEdge *edge = edges + place;
        const int side = goes_right(&own.trees, edge->split, own.keys[edge->column]);
        const size_t was_held = own.holds[edge->earlier], is_held = was_held & (side == edge->side);
        const double held = no_or_yes[was_held], holds = no_or_yes[is_held];
        const double scale = edge->values[own.index], total = edge->total;
        const double rest = (1 - held) * (scale * edge->share), ends = no_or_yes[edge->is_leaf];
        const EdgeState *parent = own.states + edge->parent * n;
        const EdgeState *earlier = own.states + edge->earlier * n;
        EdgeState *state = own.states + place * n;
        own.holds[place] = (uint8_t)is_held;
        for (size_t i = 0; i < n; i++) {
            const Lanes point = LANES_AT(own.points, i), lost = total * (1 - point);
            const Lanes inverse = 1 / (lost + point), slope = (1 - total) * inverse;
            const Lanes factor = held * scale * earlier[i].inverse * (lost + holds * point);
            const Lanes path = parent[i].path * (factor + rest), taken_back = earlier[i].slope;
            const Lanes loss = (held - holds) * (LANES_AT(own.inverse_gaps, i) + taken_back);
            state[i].path = path;
            state[i].sum = path * ends;
            state[i].inverse = inverse;
            state[i].slope = slope;
            state[i].weight = holds * (slope - taken_back) - loss;
        }
    }
}

ALWAYS_INLINE void go_up(EdgeState *states, const ListedEdge *edges, size_t n_edges, size_t n,
                         double *credits) {
    for (size_t place = n_edges - 1; place; place--) {
        const EdgeState *state = states + place * n;
        EdgeState *parent = states + edges[place].parent * n;
        double credit = 0;
        for (size_t i = 0; i < n; i++) {
            const Lanes sum = state[i].sum, terms = sum * state[i].weight;
            parent[i].sum += sum;
            credit = i ? credit + LANE_OF(terms, 0) : LANE_OF(terms, 0);
            for (size_t lane = 1; lane < GROUP_LANES; lane++) credit += LANE_OF(terms, lane);
        }
        credits[edges[place].target] += credit;
    }
}

ALWAYS_INLINE void pass_over(const ListedRow *row, const ListedEdge *edges, size_t n_edges,
                             size_t n) {
    const Lanes zeros = {0};
    for (size_t i = 0; i < n; i++) row->states[i] = (EdgeState){.inverse = zeros + 1};
    /* The spare points of the last group have no weight. */
    for (size_t point = 0; point < row->n_points; point++)
        LANE_OF(row->states[point / GROUP_LANES].path, point % GROUP_LANES) = row->weights[point];
    row->holds[0] = 1;
    go_down(row, edges, n_edges, n);
    go_up(row->states, edges, n_edges, n, row->credits);
}

/* Credit the players with one tree. */
ALWAYS_INLINE void follow_list(const ListedRow *row, const ListedEdge *edges, size_t n_edges) {
    /* With a known number of groups, the loops over them vanish. */
    const size_t n = GROUPS_OF(row->n_points);
    if (n == 1) pass_over(row, edges, n_edges, 1);
    else if (n == 2) pass_over(row, edges, n_edges, 2);
    else pass_over(row, edges, n_edges, n);
}

static AVX2 void follow_list_avx2(const ListedRow *row, const ListedEdge *edges, size_t n_edges) {
    follow_list(row, edges, n_edges);
}

#endif
