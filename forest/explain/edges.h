/* The two loops of _quadrature.pyx, over all the rows of a tile and all points.
 *
 * A polynomial is held as its values at the points, for each group of GROUP_LANES rows
 * in turn. A set of rows is held as 1.0 and 0.0, so that choosing is multiplying, and
 * each row's arithmetic is the same in every instruction set. */
#ifndef FOREST_EDGES_H
#define FOREST_EDGES_H

#include <stddef.h>

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define GROUP_LANES 4
typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
#else
#define ALWAYS_INLINE static inline
#define GROUP_LANES 1
typedef double Lanes;
#endif

typedef struct {
    size_t n_groups;
    size_t n_points;
    const double *held; /* the rows that met every earlier condition on the feature */
    double *holds;      /* those of them that meet this edge's too */
    /* For each point: a factor for the rows that still hold, and for those just lost */
    double *if_holds;
    double *if_lost;
} Edge;

/* Fill in `holds`, and multiply the path's polynomial by the edge's factor, which is
 * `otherwise` for the rows that were lost earlier. */
ALWAYS_INLINE void descend(const Edge *edge, const double *goes_right, int is_right,
                           double otherwise, const double *path, double *longer) {
    const size_t n_points = edge->n_points;
    const double *if_holds = edge->if_holds, *if_lost = edge->if_lost;
    const Lanes *from = (const Lanes *)path;
    Lanes *to = (Lanes *)longer;
    for (size_t group = 0; group < edge->n_groups; group++) {
        const Lanes held = ((const Lanes *)edge->held)[group];
        const Lanes right = held * ((const Lanes *)goes_right)[group], left = held - right;
        const Lanes holds = is_right ? right : left, lost = is_right ? left : right;
        const Lanes rest = (1 - held) * otherwise;
        ((Lanes *)edge->holds)[group] = holds;
        for (size_t point = 0; point < n_points; point++)
            *to++ = *from++ * (holds * if_holds[point] + lost * if_lost[point] + rest);
    }
}

/* Integrate the polynomial of the leaves below the edge into its feature's `credit`,
 * and add it to its sibling's, unless that is NULL. */
ALWAYS_INLINE void ascend(const Edge *edge, const double *below, double *sibling,
                          double *credit) {
    const size_t n_points = edge->n_points;
    const double *if_holds = edge->if_holds, *if_lost = edge->if_lost;
    const Lanes *from = (const Lanes *)below;
    Lanes *to = (Lanes *)sibling;
    for (size_t group = 0; group < edge->n_groups; group++) {
        const Lanes holds = ((const Lanes *)edge->holds)[group];
        const Lanes lost = ((const Lanes *)edge->held)[group] - holds;
        Lanes gain = {0}, loss = {0};
        for (size_t point = 0; point < n_points; point++) {
            const Lanes value = *from++;
            gain += value * if_holds[point];
            loss += value * if_lost[point];
            if (sibling) *to++ += value;
        }
        ((Lanes *)credit)[group] += holds * gain - lost * loss;
    }
}

#if defined(__GNUC__) && defined(__x86_64__) && !defined(_MSC_VER)
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

static AVX2 void descend_avx2(const Edge *edge, const double *goes_right, int is_right,
                              double otherwise, const double *path, double *longer) {
    descend(edge, goes_right, is_right, otherwise, path, longer);
}

static AVX2 void ascend_avx2(const Edge *edge, const double *below, double *sibling,
                             double *credit) {
    ascend(edge, below, sibling, credit);
}

#endif
