/* The steps of training that compilers do not vectorise by themselves, in portable C.
 *
 * lanes_avx2.h has twins of those that take a `uses_avx2` flag, with the same results.
 * They may read and write up to 32 elements past the end of any array.
 */
#ifndef FOREST_TRAINING_LANES_H
#define FOREST_TRAINING_LANES_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "compiler.h"

typedef struct {
    double weight, sum;
} Sums;

typedef struct {
    uint32_t lowest, highest;
} KeyRange;

/* The keys from `lowest` to `highest`, and one other */
typedef struct {
    uint32_t lowest, highest, other;
} KeySet;

#ifdef BUILDS_AVX
#include "lanes_avx2.h"
/* The hint keeps the portable twins small, and out of the way of the others. */
#define PREFER_AVX2(call) \
    if (__builtin_expect_with_probability(uses_avx2, 1, 1.0)) return call
#else
#define PREFER_AVX2(call) (void)uses_avx2
#endif

#if defined(__GNUC__)
typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));

ALWAYS_INLINE void add_sums(Sums *to, const Sums *from) {
    *(Pair *)to += *(const Pair *)from;
}

ALWAYS_INLINE void copy_sums(Sums *to, const Sums *from) {
    *(Pair *)to = *(const Pair *)from;
}
#else
ALWAYS_INLINE void add_sums(Sums *to, const Sums *from) {
    to->weight += from->weight;
    to->sum += from->sum;
}

ALWAYS_INLINE void copy_sums(Sums *to, const Sums *from) { *to = *from; }
#endif

ALWAYS_INLINE int contains(KeySet set, uint32_t key) {
    return (key - set.lowest <= set.highest - set.lowest) | (key == set.other);
}

/* Copy the keys of some rows, each of `width` bytes, and return their range. */
static inline KeyRange gather(int uses_avx2, const uint8_t *column, size_t width,
                              uint32_t mask, const uint32_t *rows, ptrdiff_t n,
                              uint32_t *keys) {
    PREFER_AVX2(gather_avx2(column, width, mask, rows, n, keys));
    KeyRange range = {UINT32_MAX, 0};
    for (ptrdiff_t i = 0; i < n; i++) {
        uint32_t key;
        memcpy(&key, column + rows[i] * width, 4);
        keys[i] = key &= mask;
        range.lowest = key < range.lowest ? key : range.lowest;
        range.highest = key > range.highest ? key : range.highest;
    }
    return range;
}

/* List the positions of the keys that are in the set, or of those that are not. */
static inline ptrdiff_t list_positions(int uses_avx2, const uint32_t *keys, ptrdiff_t n,
                                       KeySet set, int inside, uint32_t *positions) {
    PREFER_AVX2(list_positions_avx2(keys, n, set, inside, positions));
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        positions[count] = (uint32_t)i;
        count += contains(set, keys[i]) == inside;
    }
    return count;
}

/* Count the keys that are in the set. */
static inline ptrdiff_t count_members(int uses_avx2, const uint32_t *keys, ptrdiff_t n,
                                      KeySet set) {
    PREFER_AVX2(count_members_avx2(keys, n, set));
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i++) count += contains(set, keys[i]);
    return count;
}

/* Count the keys that are in the set, and add up their sums. */
static inline ptrdiff_t sum_members(int uses_avx2, const uint32_t *keys,
                                    const Sums *sums, ptrdiff_t n, KeySet set,
                                    Sums *total) {
    PREFER_AVX2(sum_members_avx2(keys, sums, n, set, total));
    const Sums zero = {0, 0};
    Sums lanes[4] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}};
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        int is_member = contains(set, keys[i]);
        add_sums(&lanes[i % 4], is_member ? &sums[i] : &zero);
        count += is_member;
    }
    total->weight =
        (lanes[0].weight + lanes[2].weight) + (lanes[1].weight + lanes[3].weight);
    total->sum = (lanes[0].sum + lanes[2].sum) + (lanes[1].sum + lanes[3].sum);
    return count;
}

/* Sort up to 64 keys, which span less than 2**25, into items: each has the key in its
   upper half and its position in the lower. No branch depends on the data. */
static inline void sort_few(int uses_avx2, const uint32_t *keys, ptrdiff_t n,
                            uint32_t lowest, uint64_t *items) {
    PREFER_AVX2(sort_few_avx2(keys, n, lowest, items));
    int32_t distinct[64];
    for (ptrdiff_t i = 0; i < n; i++)
        distinct[i] = (int32_t)((keys[i] - lowest) << 6 | (uint32_t)i);
    for (ptrdiff_t i = 0; i < n; i++) {
        uint32_t n_smaller = 0;
        for (ptrdiff_t j = 0; j < n; j++) n_smaller += distinct[j] < distinct[i];
        items[n_smaller] = (uint64_t)keys[i] << 32 | (uint64_t)i;
    }
}

/* Set a bit for each key that is in the set, in words of 64 bits. */
static inline void mark_members(int uses_avx2, const uint32_t *keys, ptrdiff_t n,
                                KeySet set, uint64_t *words) {
    PREFER_AVX2(mark_members_avx2(keys, n, set, words));
    memset(words, 0, (size_t)(n + 63) / 64 * 8);
    for (ptrdiff_t i = 0; i < n; i++)
        words[i / 64] |= (uint64_t)contains(set, keys[i]) << i % 64;
}

ALWAYS_INLINE int64_t count_bits(uint64_t word) {
#if defined(__GNUC__)
    return __builtin_popcountll(word);
#else
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
#endif
}

/* Add a bin of whole numbers to `left`, and give the sums of left, left * left and
   left * totals. n is a multiple of four. */
static inline void add_classes(int uses_avx2, double *left, const double *bin,
                               const double *totals, ptrdiff_t n, Sums *first_two,
                               double *third) {
    PREFER_AVX2(add_classes_avx2(left, bin, totals, n, first_two, third));
    double weight = 0, squares = 0, products = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        left[i] += bin[i];
        weight += left[i];
        squares += left[i] * left[i];
        products += left[i] * totals[i];
    }
    first_two->weight = weight;
    first_two->sum = squares;
    *third = products;
}

/* Find the first of the highest scores that are above `floor`, or return -1. NaN is
   passed over. n is a multiple of eight. */
static inline ptrdiff_t find_highest(int uses_avx2, const double *scores, ptrdiff_t n,
                                     double floor) {
    PREFER_AVX2(find_highest_avx2(scores, n, floor));
    ptrdiff_t found = -1;
    for (ptrdiff_t i = 0; i < n; i++)
        if (scores[i] > floor) floor = scores[found = i];
    return found;
}

#endif
