/* The few steps of training that compilers do not vectorise by themselves. */
#ifndef FOREST_TRAINING_LANES_H
#define FOREST_TRAINING_LANES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "compiler.h"

typedef struct {
    double weight, sum;
} Sums;

#if defined(__GNUC__)

typedef double Doubles2 __attribute__((vector_size(16), aligned(8), may_alias));
typedef double Doubles4 __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t Longs2 __attribute__((vector_size(16)));
typedef int32_t Ints8 __attribute__((vector_size(32), aligned(4), may_alias));

ALWAYS_INLINE void add_sums(Sums *to, const Sums *from) {
    *(Doubles2 *)to += *(const Doubles2 *)from;
}

ALWAYS_INLINE void add_sums_if(Sums *to, const Sums *from, int is_wanted) {
    static const Longs2 masks[2] = {{0, 0}, {-1, -1}};
    *(Doubles2 *)to += (Doubles2)((Longs2) * (const Doubles2 *)from & masks[is_wanted]);
}

ALWAYS_INLINE void copy_sums(Sums *to, const Sums *from) {
    *(Doubles2 *)to = *(const Doubles2 *)from;
}

/* For each of eight values, count those among all n that are smaller. */
ALWAYS_INLINE void count_smaller(const int32_t *eight, const int32_t *all, ptrdiff_t n,
                                 int32_t *counts) {
    Ints8 values = *(const Ints8 *)eight, smaller = {0};
    for (ptrdiff_t i = 0; i < n; i++) smaller -= values > all[i];
    *(Ints8 *)counts = smaller;
}

/* Add a bin to `left`, and give the sums of left, left * left and left * totals.
   n is a multiple of four. */
ALWAYS_INLINE void add_classes(double *left, const double *bin, const double *totals,
                               ptrdiff_t n, double *three_sums) {
    Doubles4 weights = {0}, squares = {0}, products = {0};
    for (ptrdiff_t i = 0; i < n; i += 4) {
        Doubles4 sums = *(Doubles4 *)(left + i) += *(const Doubles4 *)(bin + i);
        weights += sums;
        squares += sums * sums;
        products += sums * *(const Doubles4 *)(totals + i);
    }
    three_sums[0] = (weights[0] + weights[2]) + (weights[1] + weights[3]);
    three_sums[1] = (squares[0] + squares[2]) + (squares[1] + squares[3]);
    three_sums[2] = (products[0] + products[2]) + (products[1] + products[3]);
}

#else

ALWAYS_INLINE void add_sums(Sums *to, const Sums *from) {
    to->weight += from->weight;
    to->sum += from->sum;
}

ALWAYS_INLINE void add_sums_if(Sums *to, const Sums *from, int is_wanted) {
    if (is_wanted) add_sums(to, from);
}

ALWAYS_INLINE void copy_sums(Sums *to, const Sums *from) { *to = *from; }

ALWAYS_INLINE void count_smaller(const int32_t *eight, const int32_t *all, ptrdiff_t n,
                                 int32_t *counts) {
    for (int lane = 0; lane < 8; lane++) {
        counts[lane] = 0;
        for (ptrdiff_t i = 0; i < n; i++) counts[lane] += eight[lane] > all[i];
    }
}

ALWAYS_INLINE void add_classes(double *left, const double *bin, const double *totals,
                               ptrdiff_t n, double *three_sums) {
    three_sums[0] = three_sums[1] = three_sums[2] = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        left[i] += bin[i];
        three_sums[0] += left[i];
        three_sums[1] += left[i] * left[i];
        three_sums[2] += left[i] * totals[i];
    }
}

#endif
#endif
