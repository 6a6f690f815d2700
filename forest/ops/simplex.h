/* The vector inner loops of sparsemax. Each has a portable twin in Cython. */
#ifndef FOREST_OPS_SIMPLEX_H
#define FOREST_OPS_SIMPLEX_H

#include <stddef.h>
#include <stdint.h>

#include "compiler.h"

enum { GROUP = 8 };

#ifdef BUILDS_AVX
#include <immintrin.h>

/* For each mask of eight lanes, the numbers of its set bits. */
static uint8_t set_bits[256][8];

static void prepare_scan(void) {
    for (unsigned mask = 0; mask < 256; mask++)
        for (unsigned lane = 0, n_set = 0; lane < 8; lane++)
            if (mask >> lane & 1) set_bits[mask][n_set++] = lane;
}

static inline AVX2 unsigned floats_above(const float *values, float cut) {
    return _mm256_movemask_ps(
        _mm256_cmp_ps(_mm256_loadu_ps(values), _mm256_set1_ps(cut), _CMP_NLE_UQ));
}

static inline AVX2 unsigned doubles_above(const double *values, double cut) {
    __m256d cuts = _mm256_set1_pd(cut);
    __m256d low = _mm256_cmp_pd(_mm256_loadu_pd(values), cuts, _CMP_NLE_UQ);
    __m256d high = _mm256_cmp_pd(_mm256_loadu_pd(values + 4), cuts, _CMP_NLE_UQ);
    return _mm256_movemask_pd(low) | _mm256_movemask_pd(high) << 4;
}

/* List the positions of the values that are above the cut or NaN.
 * `count` is a multiple of eight, and `found` has room for as many.
 *
 * Memory would be idle meanwhile, so this fetches the next row, and the row of `out`. */
static inline AVX2 size_t scan_avx2(const void *values, int is_double, size_t count,
                                    double cut, int32_t *found, const void *out) {
    const size_t item = is_double ? 8 : 4;
    size_t n_found = 0;
    __m256i first = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += 8) {
        prefetch((const void *)((size_t)values + (count + i) * item));
        prefetch((const char *)out + i * item);
        unsigned mask = is_double ? doubles_above((const double *)values + i, cut)
                                  : floats_above((const float *)values + i, cut);
        __m128i lanes = _mm_loadl_epi64((const __m128i *)set_bits[mask]);
        _mm256_storeu_si256((__m256i *)(found + n_found),
                            _mm256_add_epi32(first, _mm256_cvtepu8_epi32(lanes)));
        first = _mm256_add_epi32(first, _mm256_set1_epi32(8));
        n_found += __builtin_popcount(mask);
    }
    return n_found;
}

/* In each of GROUP lanes, sum the scores' positive gaps above the lane's threshold to
 * the power 1 or 2 (the mass), and to one power less (the slope). */
static inline AVX2 void sum_gaps_avx2(const double *scores, size_t count, size_t stride,
                                      int squares, const double *thresholds,
                                      double *masses, double *slopes) {
    const __m256d zero = _mm256_setzero_pd(), one = _mm256_set1_pd(1);
    __m256d mass[2] = {zero, zero}, slope[2] = {zero, zero};
    for (size_t i = 0; i < count; i++, scores += stride)
        for (int half = 0; half < 2; half++) {
            __m256d gap = _mm256_max_pd(_mm256_loadu_pd(scores + 4 * half) -
                                        _mm256_loadu_pd(thresholds + 4 * half), zero);
            mass[half] += squares ? _mm256_mul_pd(gap, gap) : gap;
            slope[half] +=
                squares ? gap : _mm256_and_pd(_mm256_cmp_pd(gap, zero, _CMP_GT_OQ), one);
        }
    for (int half = 0; half < 2; half++) {
        _mm256_storeu_pd(masses + 4 * half, mass[half]);
        _mm256_storeu_pd(slopes + 4 * half, slope[half]);
    }
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define prepare_scan() ((void)0)
#define scan_avx2(values, is_double, count, cut, found, out) (abort(), 0)
#define sum_gaps_avx2(scores, count, stride, squares, thresholds, masses, slopes) abort()
#endif

#endif
