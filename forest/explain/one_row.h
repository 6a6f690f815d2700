/* Path-dependent SHAP values for a single row, with vectors across the points.
 *
 * This does the arithmetic of edges.h in the same order, so that a row has the same
 * values alone as in a tile. It recurses, because the processor predicts returns well. */
#ifndef FOREST_ONE_ROW_H
#define FOREST_ONE_ROW_H

#include <stdint.h>

#include "edges.h"
#include "nodes.h"

#define MAX_ONE_ROW_DEPTH 256

/* The scratch holds arrays with a number for each point, in whole groups: first those of
 * the quadrature rule, and then those of each level of the tree. */
enum { ZEROS_AT, POINTS_AT, GAPS_AT, LOST_SLOPE_AT, RULE_ARRAYS };
enum { PATH_AT, SUM_AT, INVERSE_AT, SLOPE_AT, LEVEL_ARRAYS };

/* What the path says of one feature. The rest is set only if the row holds. */
typedef struct {
    int holds;
    double share;
    const double *inverse_and_slope;
} Condition;

typedef struct {
    Trees trees;
    Output output;
    size_t n_points;
    double *scratch;
    const int32_t *keys;
    const int32_t *target_of_column;
    const int32_t *player_of_column;
    const Condition **condition_of_column;
    double *credits;
} OneRow;

typedef void VisitSplit(const OneRow *, ptrdiff_t, Lanes *);

/* A split, on the way down */
typedef struct {
    uint32_t column;
    const Condition *earlier;
    Lanes *level;
    size_t n_points;
    VisitSplit *visit;
} Split;

/* Add a child's leaves to the split's sum, where the row's own value no longer matters. */
ALWAYS_INLINE void follow_cover(const OneRow *row, Split split, ptrdiff_t child, double share) {
    const size_t n = GROUPS_OF(split.n_points);
    const Lanes *path = split.level + PATH_AT * n;
    Lanes *sum = split.level + SUM_AT * n, *below = split.level + LEVEL_ARRAYS * n;
    if (!has_nonzero(row->output, child)) return;
    const Node node = row->trees.nodes[child];
    if (node.control == CONTROL_LEAF) {
        const double scale = value_of(&row->trees, node, row->output) * share;
        for (size_t i = 0; i < n; i++) sum[i] += path[i] * scale;
        return;
    }
    for (size_t i = 0; i < n; i++) below[PATH_AT * n + i] = path[i] * share;
    split.visit(row, child, below);
    for (size_t i = 0; i < n; i++) sum[i] += below[SUM_AT * n + i];
}

/* Add one group of the polynomial below an edge to the split's sum, and integrate it into
 * the feature's credit, less what the earlier edge will wrongly be given. */
ALWAYS_INLINE void take_up(Split split, const Lanes *slope, size_t i, Lanes value,
                           double *credit) {
    const size_t n = GROUPS_OF(split.n_points);
    const Lanes terms = value * (slope[i] - LANES_AT(split.earlier->inverse_and_slope, n + i));
    split.level[SUM_AT * n + i] += value;
    for (size_t lane = 0; lane < GROUP_LANES; lane++) {
        const size_t point = i * GROUP_LANES + lane;
        if (point == 0) *credit = LANE_OF(terms, lane);
        else if (point < split.n_points) *credit += LANE_OF(terms, lane);
    }
}

/* Add a child's leaves to the split's sum, and credit its feature with them. `total` is
 * the share of the training rows that meet all the conditions on that feature. */
ALWAYS_INLINE void follow_row(const OneRow *row, Split split, ptrdiff_t child, double total,
                              int holds) {
    const size_t n = GROUPS_OF(split.n_points);
    const Lanes *path = split.level + PATH_AT * n, *rule = (Lanes *)row->scratch;
    const Lanes *gaps = rule + GAPS_AT * n, *held = rule + holds * POINTS_AT * n;
    const Lanes *undone = (const Lanes *)split.earlier->inverse_and_slope;
    /* Chosen by arithmetic, since a branch on the row would be mispredicted. */
    const Lanes *lost_slope = rule + LOST_SLOPE_AT * n;
    const Lanes *slope = lost_slope + holds * (split.level + SLOPE_AT * n - lost_slope);
    double credit = 0;
    if (!has_nonzero(row->output, child)) return;
    const Node node = row->trees.nodes[child];
    if (node.control == CONTROL_LEAF) {
        const double value = value_of(&row->trees, node, row->output);
        for (size_t i = 0; i < n; i++)
            take_up(split, slope, i, path[i] * (value * undone[i] * (total * gaps[i] + held[i])),
                    &credit);
    } else {
        const Condition condition = {holds, total, (double *)(split.level + INVERSE_AT * n)};
        Lanes *below = split.level + LEVEL_ARRAYS * n;
        for (size_t i = 0; i < n; i++)
            below[PATH_AT * n + i] = path[i] * (undone[i] * (total * gaps[i] + held[i]));
        row->condition_of_column[split.column] = &condition;
        split.visit(row, child, below);
        row->condition_of_column[split.column] = split.earlier;
        for (size_t i = 0; i < n; i++) take_up(split, slope, i, below[SUM_AT * n + i], &credit);
    }
    row->credits[row->target_of_column[split.column]] += credit;
}

/* Given the path's polynomial in `level`, leave that of the split's leaves there. */
ALWAYS_INLINE void visit_split(const OneRow *row, ptrdiff_t at, Lanes *level, size_t n_points,
                               VisitSplit *visit) {
    const size_t n = GROUPS_OF(n_points);
    const Trees *trees = &row->trees;
    at = past_relays(trees, at);
    const Node node = trees->nodes[at];
    const uint32_t column = column_at(trees, node);
    const uint32_t player = row->player_of_column[column];
    const Split split = {player, row->condition_of_column[player], level, n_points, visit};
    const ptrdiff_t left = left_of(trees, at);
    const int first = first_side(trees, left);
    double shares[2];
    find_shares(trees, left + first, left + !first, shares);
    for (size_t i = 0; i < n; i++) level[SUM_AT * n + i] = (Lanes){0};
    if (!split.earlier->holds) {
        follow_cover(row, split, left + first, shares[0]);
        follow_cover(row, split, left + !first, shares[1]);
        return;
    }
    const int side = goes_right(trees, node, row->keys[column]);
    const double so_far = split.earlier->share;
    const double totals[2] = {so_far * shares[0], so_far * shares[1]}, total = totals[side ^ first];
    const Lanes *rule = (Lanes *)row->scratch;
    for (size_t i = 0; i < n; i++) {
        const Lanes inverse = 1 / (total * rule[GAPS_AT * n + i] + rule[POINTS_AT * n + i]);
        level[INVERSE_AT * n + i] = inverse;
        level[SLOPE_AT * n + i] = (1 - total) * inverse;
    }
    follow_row(row, split, left + first, totals[0], side == first);
    follow_row(row, split, left + !first, totals[1], side != first);
}

#define DEFINE_VISIT(name, target, n_points)                              \
    static target void name(const OneRow *row, ptrdiff_t split, Lanes *level) { \
        visit_split(row, split, level, n_points, name);                   \
    }

DEFINE_VISIT(visit_portably, , row->n_points)
DEFINE_VISIT(visit_any, AVX2, row->n_points)
/* With a known number of points, the loops over them vanish. */
DEFINE_VISIT(visit_2, AVX2, 2)
DEFINE_VISIT(visit_3, AVX2, 3)
DEFINE_VISIT(visit_4, AVX2, 4)
DEFINE_VISIT(visit_5, AVX2, 5)
DEFINE_VISIT(visit_6, AVX2, 6)
DEFINE_VISIT(visit_7, AVX2, 7)
DEFINE_VISIT(visit_8, AVX2, 8)
DEFINE_VISIT(visit_9, AVX2, 9)
DEFINE_VISIT(visit_10, AVX2, 10)

/* Credit the features with one tree, whose root is a split. Every column's condition is
 * `unused`, which this fills in. The rule may be read up to a whole group. */
static void explain_one_row(const OneRow *row, ptrdiff_t root, Condition *unused,
                            const double *points, const double *weights,
                            const double *inverse_gaps, int avx2) {
    static VisitSplit *const by_points[] = {
        visit_any, visit_any, visit_2, visit_3, visit_4, visit_5,
        visit_6,   visit_7,   visit_8, visit_9, visit_10,
    };
    const size_t n_points = row->n_points, n_known = sizeof by_points / sizeof *by_points;
    const size_t room = GROUPS_OF(n_points) * GROUP_LANES;
    double *rule = row->scratch, *above = rule + RULE_ARRAYS * room;
    double *level = above + LEVEL_ARRAYS * room;
    for (size_t i = 0; i < room; i++) {
        rule[ZEROS_AT * room + i] = 0;
        rule[POINTS_AT * room + i] = points[i];
        rule[GAPS_AT * room + i] = 1 - points[i];
        rule[LOST_SLOPE_AT * room + i] = -inverse_gaps[i];
        above[INVERSE_AT * room + i] = 1;
        above[SLOPE_AT * room + i] = 0;
        level[PATH_AT * room + i] = weights[i];
    }
    *unused = (Condition){1, 1, above + INVERSE_AT * room};
    VisitSplit *visit = n_points < n_known ? by_points[n_points] : visit_any;
    (avx2 ? visit : visit_portably)(row, root, (Lanes *)level);
}

#endif
