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
#define PREFETCH_NODES 256

/* What the path says of one feature. The rest is set only if the row holds. */
typedef struct {
    int holds;
    double share;
    const double *inverse;
    const double *slope;
} Condition;

typedef struct {
    Trees trees;
    Output output;
    size_t n_points;
    const double *points;
    const double *inverse_gaps;
    const int32_t *keys;
    const int32_t *target_of_column;
    const Condition **condition_of_column;
    double *credits;
} OneRow;

/* Each level of the scratch has these arrays, of whole groups of points. */
enum { PATH_AT, SUM_AT, INVERSE_AT, SLOPE_AT, LEVEL_ARRAYS };

typedef void VisitSplit(const OneRow *, ptrdiff_t, Lanes *);

#define GROUPS_OF(n_points) (((n_points) + GROUP_LANES - 1) / GROUP_LANES)
/* A feature's factor in the path's polynomial, for one group of points */
#define FACTOR_AT(row, i, share, held) \
    ((share) * (1 - LANES_AT((row)->points, i)) + (held) * LANES_AT((row)->points, i))

/* A split, on the way down */
typedef struct {
    uint32_t column;
    const Condition *earlier;
    Lanes *level;
    size_t n_points;
    VisitSplit *visit;
} Split;

/* Add a child's leaves to the split's sum, where the row's own value no longer matters. */
ALWAYS_INLINE void follow_cover(const OneRow *row, Split split, ptrdiff_t child,
                                double share) {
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

/* Add a child's leaves to the split's sum, and credit its feature with them. `total` is
 * the share of the training rows that meet all the conditions on that feature. */
ALWAYS_INLINE void follow_row(const OneRow *row, Split split, ptrdiff_t child,
                              double total, int holds) {
    const size_t n = GROUPS_OF(split.n_points);
    const Lanes *path = split.level + PATH_AT * n, *slope = split.level + SLOPE_AT * n;
    Lanes *sum = split.level + SUM_AT * n, *below = split.level + LEVEL_ARRAYS * n;
    const Condition *earlier = split.earlier;
    const double held = holds;
    if (!has_nonzero(row->output, child)) return;
    const Node node = row->trees.nodes[child];
    if (node.control == CONTROL_LEAF) {
        const double value = value_of(&row->trees, node, row->output);
        for (size_t i = 0; i < n; i++) {
            const Lanes undone = value * LANES_AT(earlier->inverse, i);
            below[SUM_AT * n + i] = path[i] * (undone * FACTOR_AT(row, i, total, held));
        }
    } else {
        const Condition condition = {holds, total, (double *)(split.level + INVERSE_AT * n),
                                     (double *)slope};
        for (size_t i = 0; i < n; i++) {
            const Lanes undone = LANES_AT(earlier->inverse, i);
            below[PATH_AT * n + i] = path[i] * (undone * FACTOR_AT(row, i, total, held));
        }
        row->condition_of_column[split.column] = &condition;
        split.visit(row, child, below);
        row->condition_of_column[split.column] = earlier;
    }
    double credit = 0;
    for (size_t i = 0; i < n; i++) {
        const Lanes own = held * slope[i] + (held - 1) * LANES_AT(row->inverse_gaps, i);
        const Lanes value = below[SUM_AT * n + i];
        const Lanes terms = value * (own - LANES_AT(earlier->slope, i));
        sum[i] += value;
        for (size_t lane = 0; lane < GROUP_LANES; lane++)
            if (i * GROUP_LANES + lane < split.n_points) credit += LANE_OF(terms, lane);
    }
    row->credits[row->target_of_column[split.column]] += credit;
}

/* Given the path's polynomial in `level`, leave that of the split's leaves there. */
ALWAYS_INLINE void visit_split(const OneRow *row, ptrdiff_t at, Lanes *level,
                               size_t n_points, VisitSplit *visit) {
    const size_t n = GROUPS_OF(n_points);
    const Trees *trees = &row->trees;
    at = past_relays(trees, at);
    const Node node = trees->nodes[at];
    const uint32_t column = column_at(trees, node);
    const Split split = {column, row->condition_of_column[column], level, n_points, visit};
    const ptrdiff_t left = left_of(trees, at);
    const double shares[2] = {share_of(trees, left, 0), share_of(trees, left, 1)};
    prefetch(trees->nodes + left + PREFETCH_NODES);
    for (size_t i = 0; i < n; i++) level[SUM_AT * n + i] = (Lanes){0};
    if (!split.earlier->holds) {
        follow_cover(row, split, left, shares[0]);
        follow_cover(row, split, left + 1, shares[1]);
        return;
    }
    const int side = goes_right(trees, node, row->keys[column]);
    const double totals[2] = {split.earlier->share * shares[0], split.earlier->share * shares[1]};
    for (size_t i = 0; i < n; i++) {
        const Lanes inverse = 1 / FACTOR_AT(row, i, totals[side], 1);
        level[INVERSE_AT * n + i] = inverse;
        level[SLOPE_AT * n + i] = (1 - totals[side]) * inverse;
    }
    follow_row(row, split, left, totals[0], !side);
    follow_row(row, split, left + 1, totals[1], side);
}

#define DEFINE_VISIT(name, target, n_points)                                    \
    static target void name(const OneRow *row, ptrdiff_t split, Lanes *level) { \
        visit_split(row, split, level, n_points, name);                         \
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

/* Credit the features with one tree, whose root is a split. */
static void explain_one_row(const OneRow *row, ptrdiff_t root, const double *weights,
                            double *scratch, int avx2) {
    static VisitSplit *const by_points[] = {
        visit_any, visit_any, visit_2, visit_3, visit_4, visit_5,
        visit_6,   visit_7,   visit_8, visit_9, visit_10,
    };
    const size_t n_points = row->n_points, n_known = sizeof by_points / sizeof *by_points;
    for (size_t i = 0; i < GROUPS_OF(n_points) * GROUP_LANES; i++)
        scratch[i] = i < n_points ? weights[i] : 0;
    VisitSplit *visit = n_points < n_known ? by_points[n_points] : visit_any;
    (avx2 ? visit : visit_portably)(row, root, (Lanes *)scratch);
}

#endif
