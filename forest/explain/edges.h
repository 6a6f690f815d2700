/* The arithmetic of _quadrature.pyx at one edge, for all rows of a tile and all points.
 *
 * A polynomial is held as its values at the points, for each group of GROUP_LANES rows
 * in turn. A set of rows is held as 1.0 and 0.0, so that choosing is multiplying, and
 * each row's arithmetic is the same in every instruction set and in any company. */
#ifndef FOREST_EDGES_H
#define FOREST_EDGES_H

#include <stddef.h>

#include "compiler.h"
#include "lanes.h"

/* Every array with a number for each point has room for whole groups of them. */
typedef struct {
    size_t n_groups; /* of rows */
    size_t n_points;
    const double *points;
    const double *inverse_gaps; /* 1 / (1 - point) */
    /* Scratch: a factor for the rows that still hold, and for those just lost */
    double *if_holds;
    double *if_lost;
    double *weighted; /* Scratch: a polynomial for one group of rows */
} Grid;

/* An edge on the path from the root. A row "holds" if it meets all the path's
 * conditions on the edge's feature so far. */
typedef struct {
    double share; /* of the training rows that hold */
    int is_held;  /* by any row of the tile */
    /* For each row */
    double *holds;
    double *goes_right; /* at the split below */
    /* For each point: 1 / f and (1 - share) / f, where f = share + (1 - share) * point */
    double *inverse;
    double *slope;
    /* For each row and point: the path's polynomial, and that of the leaves below */
    double *path;
    double *sum;
} Edge;

/* The last edge on another feature of the path, and the credit of the two together */
typedef struct {
    const Edge *edge;
    double *credit;
} Partner;

/* Write to `longer` the parent's polynomial times `scale` and the edge's factor, which
 * replaces that of its feature's `earlier` edge. `share` is of the parent's cover. */
ALWAYS_INLINE void descend(const Grid *grid, Edge *edge, const Edge *parent,
                           const Edge *earlier, int is_right, double share, double scale,
                           double *longer) {
    const size_t n_points = grid->n_points, n_groups = grid->n_groups;
    const double otherwise = scale * share;
    double *if_holds = grid->if_holds, *if_lost = grid->if_lost;
    const Lanes *from = (const Lanes *)parent->path;
    Lanes *to = (Lanes *)longer, n_holding = {0};
    if (!earlier->is_held) { /* No row's own value matters here any more. */
        edge->is_held = 0;
        for (size_t i = 0; i < n_groups * n_points; i++) to[i] = from[i] * otherwise;
        return;
    }
    const double total = earlier->share * share;
    for (size_t i = 0; i * GROUP_LANES < n_points; i++) {
        const Lanes point = LANES_AT(grid->points, i);
        const Lanes lost = total * (1 - point), kept = lost + point, inverse = 1 / kept;
        const Lanes undone = scale * LANES_AT(earlier->inverse, i);
        LANES_AT(edge->inverse, i) = inverse;
        LANES_AT(edge->slope, i) = (1 - total) * inverse;
        LANES_AT(if_lost, i) = undone * lost;
        LANES_AT(if_holds, i) = undone * kept;
    }
    for (size_t group = 0; group < n_groups; group++) {
        const Lanes held = LANES_AT(earlier->holds, group);
        const Lanes right = held * LANES_AT(parent->goes_right, group), left = held - right;
        const Lanes holds = is_right ? right : left, lost = is_right ? left : right;
        const Lanes rest = (1 - held) * otherwise;
        LANES_AT(edge->holds, group) = holds;
        n_holding += holds;
        for (size_t point = 0; point < n_points; point++)
            *to++ = *from++ * (holds * if_holds[point] + lost * if_lost[point] + rest);
    }
    edge->share = total;
    edge->is_held = SUM_OF(n_holding) > 0;
}

/* Integrate the polynomial of the leaves below the edge into its feature's `credit`,
 * less what the earlier edge will wrongly be given for them. Add the polynomial to its
 * sibling's, unless that is NULL. */
ALWAYS_INLINE void ascend(const Grid *grid, const Edge *edge, const Edge *earlier,
                          double *sibling, double *credit) {
    const size_t n_points = grid->n_points, n_groups = grid->n_groups;
    double *if_holds = grid->if_holds, *if_lost = grid->if_lost;
    const Lanes *from = (const Lanes *)edge->sum;
    Lanes *to = (Lanes *)sibling;
    if (!earlier->is_held) {
        for (size_t i = 0; sibling && i < n_groups * n_points; i++) to[i] += from[i];
        return;
    }
    for (size_t i = 0; i * GROUP_LANES < n_points; i++) {
        const Lanes taken_back = LANES_AT(earlier->slope, i);
        LANES_AT(if_holds, i) = LANES_AT(edge->slope, i) - taken_back;
        LANES_AT(if_lost, i) = LANES_AT(grid->inverse_gaps, i) + taken_back;
    }
    for (size_t group = 0; group < n_groups; group++) {
        const Lanes holds = LANES_AT(edge->holds, group);
        const Lanes lost = LANES_AT(earlier->holds, group) - holds;
        Lanes gain = {0}, loss = {0};
        for (size_t point = 0; point < n_points; point++) {
            const Lanes value = *from++;
            gain += value * if_holds[point];
            loss += value * if_lost[point];
            if (sibling) *to++ += value;
        }
        LANES_AT(credit, group) += holds * gain - lost * loss;
    }
}

/* Credit the edge's feature together with each partner. This follows `ascend`, whose
 * factors it finds in the grid, and multiplies its integrand by the partner's slope. */
ALWAYS_INLINE void pair_up(const Grid *grid, const Edge *edge, const Edge *earlier,
                           const Partner *partners, size_t n_partners) {
    const size_t n_points = grid->n_points, n_groups = grid->n_groups;
    const double *if_holds = grid->if_holds, *if_lost = grid->if_lost;
    const double *inverse_gaps = grid->inverse_gaps;
    const Lanes *from = (const Lanes *)edge->sum;
    Lanes *weighted = (Lanes *)grid->weighted;
    for (size_t group = 0; group < n_groups; group++) {
        const Lanes holds = LANES_AT(edge->holds, group);
        const Lanes lost = LANES_AT(earlier->holds, group) - holds;
        Lanes loss = {0};
        for (size_t point = 0; point < n_points; point++) {
            weighted[point] = *from++ * (holds * if_holds[point] - lost * if_lost[point]);
            loss += weighted[point] * inverse_gaps[point];
        }
        for (size_t i = 0; i < n_partners; i++) {
            const Edge *other = partners[i].edge;
            Lanes gain = {0}, held = {0};
            if (other->is_held) {
                held = LANES_AT(other->holds, group);
                for (size_t point = 0; point < n_points; point++)
                    gain += weighted[point] * other->slope[point];
            }
            LANES_AT(partners[i].credit, group) += held * gain - (1 - held) * loss;
        }
    }
}

static AVX2 void descend_avx2(const Grid *grid, Edge *edge, const Edge *parent,
                              const Edge *earlier, int is_right, double share,
                              double scale, double *longer) {
    descend(grid, edge, parent, earlier, is_right, share, scale, longer);
}

static AVX2 void ascend_avx2(const Grid *grid, const Edge *edge, const Edge *earlier,
                             double *sibling, double *credit) {
    ascend(grid, edge, earlier, sibling, credit);
}

static AVX2 void pair_up_avx2(const Grid *grid, const Edge *edge, const Edge *earlier,
                              const Partner *partners, size_t n_partners) {
    pair_up(grid, edge, earlier, partners, n_partners);
}

#endif
