/* The AVX2 twins of the functions in lanes.h, which says what they do. */
#include <immintrin.h>

#define LANE_NUMBERS _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, lanes) _mm256_storeu_si256((__m256i *)(address), lanes)
#define SPREAD(number) _mm256_set1_epi32((int32_t)(number))

AVX2 static inline __m256i first_lanes(ptrdiff_t count) {
    return _mm256_cmpgt_epi32(SPREAD(count), LANE_NUMBERS);
}

AVX2 static inline unsigned bits_of(__m256i mask) {
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(mask));
}

/* Mark the members among the next eight keys, of which n_left exist. */
AVX2 static inline __m256i members(const uint32_t *keys, ptrdiff_t n_left, KeySet set) {
    __m256i lanes = LOAD(keys), offsets = _mm256_sub_epi32(lanes, SPREAD(set.lowest));
    __m256i limited = _mm256_min_epu32(offsets, SPREAD(set.highest - set.lowest));
    __m256i is_other = _mm256_cmpeq_epi32(lanes, SPREAD(set.other));
    return (_mm256_cmpeq_epi32(offsets, limited) | is_other) & first_lanes(n_left);
}

AVX2 static inline __m256i spread_word(const uint8_t *address) {
    int32_t word;
    memcpy(&word, address, 4);
    return _mm256_set1_epi32(word);
}

/* This beats the gather instruction, on AMD's processors and on many of Intel's. */
AVX2 static inline __m256i gather_eight(const uint8_t *column, size_t width,
                                        const uint32_t *rows) {
#define WORD(lane) spread_word(column + rows[lane] * width)
#define TWO(lane) _mm256_blend_epi32(WORD(lane), WORD(lane + 1), 0xAA)
#define FOUR(lane) _mm256_blend_epi32(TWO(lane), TWO(lane + 2), 0xCC)
    return _mm256_blend_epi32(FOUR(0), FOUR(4), 0xF0);
#undef FOUR
#undef TWO
#undef WORD
}

/* Gather n keys, a multiple of eight, and widen the range of each lane. */
AVX2 ALWAYS_INLINE void gather_vectors(const uint8_t *column, size_t width, uint32_t mask,
                                       const uint32_t *rows, ptrdiff_t n, uint32_t *keys,
                                       __m256i *lowest, __m256i *highest) {
    for (ptrdiff_t i = 0; i < n; i += 8) {
        __m256i lanes = gather_eight(column, width, rows + i) & SPREAD(mask);
        STORE(keys + i, lanes);
        *lowest = _mm256_min_epu32(*lowest, lanes);
        *highest = _mm256_max_epu32(*highest, lanes);
    }
}

/* Whatever follows the rows must also be a row of the column. */
AVX2 static inline KeyRange gather_avx2(const uint8_t *column, size_t width,
                                        uint32_t mask, const uint32_t *rows,
                                        ptrdiff_t n, uint32_t *keys) {
    __m256i lowest = SPREAD(-1), highest = SPREAD(0);
    ptrdiff_t whole = (n - 1) & ~7;
    /* A constant width saves a product for each row, but costs a branch to choose. */
    size_t constant_width = n > 64 ? width : 0;
    if (constant_width == 1)
        gather_vectors(column, 1, mask, rows, whole, keys, &lowest, &highest);
    else if (constant_width == 2)
        gather_vectors(column, 2, mask, rows, whole, keys, &lowest, &highest);
    else
        gather_vectors(column, width, mask, rows, whole, keys, &lowest, &highest);
    __m256i lanes = gather_eight(column, width, rows + whole) & SPREAD(mask);
    STORE(keys + whole, lanes);
    n -= whole;
    /* The lowest is the complement of the highest complement, so both fold at once. */
    lowest = _mm256_max_epu32(~lowest, ~lanes & first_lanes(n));
    highest = _mm256_max_epu32(highest, lanes & first_lanes(n));
    lanes = _mm256_max_epu32(_mm256_unpacklo_epi32(lowest, highest),
                             _mm256_unpackhi_epi32(lowest, highest));
    __m128i half = _mm_max_epu32(_mm256_castsi256_si128(lanes),
                                 _mm256_extracti128_si256(lanes, 1));
    uint64_t both = (uint64_t)_mm_max_epu32(half, _mm_unpackhi_epi64(half, half))[0];
    return (KeyRange){~(uint32_t)both, (uint32_t)(both >> 32)};
}

/* For each byte, the numbers of its set bits, one in each byte of a word */
#define PUSH(bits, bit, rest) ((bits) >> bit & 1 ? (rest) << 8 | bit : (rest))
#define LOW_BITS(bits) PUSH(bits, 0, PUSH(bits, 1, PUSH(bits, 2, PUSH(bits, 3, 0ull))))
#define HIGH_BITS(bits) (LOW_BITS(bits) + 0x04040404)
#define ENTRY(high, low) (LOW_BITS(low) | HIGH_BITS(high) << 8 * __builtin_popcount(low))
#define FOUR_ENTRIES(high, low) \
    ENTRY(high, low), ENTRY(high, low + 1), ENTRY(high, low + 2), ENTRY(high, low + 3)
#define ROW(high) \
    FOUR_ENTRIES(high, 0), FOUR_ENTRIES(high, 4), FOUR_ENTRIES(high, 8), \
    FOUR_ENTRIES(high, 12)
#define FOUR_ROWS(high) ROW(high), ROW(high + 1), ROW(high + 2), ROW(high + 3)
static const uint64_t SET_BITS[256] = {FOUR_ROWS(0), FOUR_ROWS(4), FOUR_ROWS(8),
                                       FOUR_ROWS(12)};

AVX2 static inline ptrdiff_t list_positions_avx2(const uint32_t *keys, ptrdiff_t n,
                                                 KeySet set, int inside,
                                                 uint32_t *positions) {
    ptrdiff_t count = 0;
    __m256i flip = SPREAD(inside - 1), start = SPREAD(0);
    unsigned next = bits_of(members(keys, n, set) ^ (flip & first_lanes(n)));
    for (; n > 0; n -= 8) {
        unsigned bits = next;
        keys += 8;
        next = bits_of(members(keys, n - 8, set) ^ (flip & first_lanes(n - 8)));
        __m128i numbers = _mm_loadl_epi64((const __m128i *)&SET_BITS[bits]);
        STORE(positions + count, _mm256_add_epi32(start, _mm256_cvtepu8_epi32(numbers)));
        count += __builtin_popcount(bits);
        start = _mm256_add_epi32(start, SPREAD(8));
    }
    return count;
}

AVX2 static inline ptrdiff_t count_members_avx2(const uint32_t *keys, ptrdiff_t n,
                                                KeySet set) {
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i += 8)
        count += __builtin_popcount(bits_of(members(keys + i, n - i, set)));
    return count;
}

AVX2 static inline ptrdiff_t sum_members_avx2(const uint32_t *keys, const Sums *sums,
                                              ptrdiff_t n, KeySet set, Sums *total) {
    static const int64_t masks[4][4] __attribute__((aligned(32))) = {
        {0, 0, 0, 0}, {-1, -1, 0, 0}, {0, 0, -1, -1}, {-1, -1, -1, -1}};
    __m256d even = _mm256_setzero_pd(), odd = even;
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i += 8) {
        unsigned bits = bits_of(members(keys + i, n - i, set));
        count += __builtin_popcount(bits);
#define TWO(lane) (__m256d)(LOAD(sums + i + lane) & LOAD(masks[bits >> lane & 3]))
        even = even + TWO(0) + TWO(4);
        odd = odd + TWO(2) + TWO(6);
#undef TWO
    }
    even += odd;
    _mm_storeu_pd(&total->weight,
                  _mm256_castpd256_pd128(even) + _mm256_extractf128_pd(even, 1));
    return count;
}

AVX2 static inline void mark_members_avx2(const uint32_t *keys, ptrdiff_t n, KeySet set,
                                          uint64_t *words) {
    for (; n > 0; n -= 64, keys += 64) {
        uint64_t word = 0;
        for (ptrdiff_t i = 0; i < n && i < 64; i += 8)
            word |= (uint64_t)bits_of(members(keys + i, n - i, set)) << i;
        *words++ = word;
    }
}

/* Batcher's bitonic sort. Each lane meets its partner, and those in `upper` keep the
   larger of the two. */
#define EXCHANGE(lanes, partners, upper) \
    _mm256_blend_epi32(_mm256_min_epu32(lanes, partners), \
                       _mm256_max_epu32(lanes, partners), upper)

AVX2 static inline __m256i reversed(__m256i lanes) {
    return _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

AVX2 static inline __m256i merge_fours(__m256i lanes) {
    lanes = EXCHANGE(lanes, _mm256_shuffle_epi32(lanes, 0x4E), 0xCC);
    return EXCHANGE(lanes, _mm256_shuffle_epi32(lanes, 0xB1), 0xAA);
}

AVX2 static inline __m256i sort_eight(__m256i lanes) {
    lanes = EXCHANGE(lanes, _mm256_shuffle_epi32(lanes, 0xB1), 0xAA);
    lanes = EXCHANGE(lanes, _mm256_shuffle_epi32(lanes, 0x1B), 0xCC);
    lanes = EXCHANGE(lanes, _mm256_shuffle_epi32(lanes, 0xB1), 0xAA);
    return merge_fours(EXCHANGE(lanes, reversed(lanes), 0xF0));
}

AVX2 static inline void order_pair(__m256i *low, __m256i *high, __m256i partners) {
    *high = _mm256_max_epu32(*low, partners);
    *low = _mm256_min_epu32(*low, partners);
}

/* Merge two sorted runs of `half` vectors each. */
AVX2 ALWAYS_INLINE void merge_vectors(__m256i *vectors, int half) {
    __m256i partners[4];
    UNROLLED for (int i = 0; i < half; i++)
        partners[i] = reversed(vectors[2 * half - 1 - i]);
    UNROLLED for (int i = 0; i < half; i++)
        order_pair(vectors + i, vectors + half + i, partners[i]);
    UNROLLED for (int step = half / 2; step; step /= 2)
        UNROLLED for (int i = 0; i < 2 * half; i++)
            if (!(i & step))
                order_pair(vectors + i, vectors + i + step, vectors[i + step]);
    UNROLLED for (int i = 0; i < 2 * half; i++) {
        __m256i swapped = _mm256_permute4x64_epi64(vectors[i], 0x4E);
        vectors[i] = merge_fours(EXCHANGE(vectors[i], swapped, 0xF0));
    }
}

AVX2 ALWAYS_INLINE void sort_vectors(const uint32_t *keys, ptrdiff_t n, uint32_t lowest,
                                     uint64_t *items, int n_vectors) {
    __m256i vectors[8];
    UNROLLED for (int i = 0; i < n_vectors; i++) {
        __m256i offsets = _mm256_sub_epi32(LOAD(keys + 8 * i), SPREAD(lowest));
        __m256i distinct = _mm256_slli_epi32(offsets, 6) | SPREAD(8 * i) | LANE_NUMBERS;
        vectors[i] = sort_eight(distinct | ~first_lanes(n - 8 * i));
    }
    UNROLLED for (int half = 1; half < n_vectors; half *= 2)
        UNROLLED for (int i = 0; i < n_vectors; i += 2 * half)
            merge_vectors(vectors + i, half);
    UNROLLED for (int i = 0; i < n_vectors; i++) {
        __m256i lanes = _mm256_permute4x64_epi64(vectors[i], 0xD8);
        __m256i upper = _mm256_add_epi32(_mm256_srli_epi32(lanes, 6), SPREAD(lowest));
        STORE(items + 8 * i, _mm256_unpacklo_epi32(lanes & SPREAD(63), upper));
        STORE(items + 8 * i + 4, _mm256_unpackhi_epi32(lanes & SPREAD(63), upper));
    }
}

AVX2 static inline void sort_few_avx2(const uint32_t *keys, ptrdiff_t n, uint32_t lowest,
                                      uint64_t *items) {
    if (n <= 8) sort_vectors(keys, n, lowest, items, 1);
    else if (n <= 16) sort_vectors(keys, n, lowest, items, 2);
    else if (n <= 32) sort_vectors(keys, n, lowest, items, 4);
    else sort_vectors(keys, n, lowest, items, 8);
}

AVX2 static inline void add_classes_avx2(double *left, const double *bin,
                                         const double *totals, ptrdiff_t n,
                                         Sums *first_two, double *third) {
    __m256d weights = _mm256_setzero_pd(), squares = weights, products = weights;
    for (ptrdiff_t i = 0; i < n; i += 4) {
        __m256d sums = _mm256_loadu_pd(left + i) + _mm256_loadu_pd(bin + i);
        _mm256_storeu_pd(left + i, sums);
        weights += sums;
        squares += sums * sums;
        products += sums * _mm256_loadu_pd(totals + i);
    }
    __m256d both = _mm256_hadd_pd(weights, squares);
    _mm_storeu_pd(&first_two->weight,
                  _mm256_castpd256_pd128(both) + _mm256_extractf128_pd(both, 1));
    __m128d half = _mm256_castpd256_pd128(products) + _mm256_extractf128_pd(products, 1);
    *third = half[0] + half[1];
}

AVX2 static inline ptrdiff_t find_highest_avx2(const double *scores, ptrdiff_t n,
                                               double floor) {
    /* With NaN, the maximum is its second argument. */
    __m256d top = _mm256_set1_pd(floor), other = top;
    for (ptrdiff_t i = 0; i < n; i += 8) {
        top = _mm256_max_pd(_mm256_loadu_pd(scores + i), top);
        other = _mm256_max_pd(_mm256_loadu_pd(scores + i + 4), other);
    }
    top = _mm256_max_pd(top, other);
    top = _mm256_max_pd(top, _mm256_permute4x64_pd(top, 0x4E));
    top = _mm256_max_pd(top, _mm256_permute_pd(top, 5));
    if (!(top[0] > floor)) return -1;
    for (ptrdiff_t i = 0;; i += 8) {
        int low = _mm256_movemask_pd((__m256d)(_mm256_loadu_pd(scores + i) == top));
        int high = _mm256_movemask_pd((__m256d)(_mm256_loadu_pd(scores + i + 4) == top));
        int bits = low | high << 4;
        if (bits) return i + __builtin_ctz((unsigned)bits);
    }
}
