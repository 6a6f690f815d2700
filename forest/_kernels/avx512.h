/* The inner loops that gain from AVX-512, whose register holds a whole set of rows or
 * a small table. The walk gains nothing: it waits for loads. */
#ifndef FOREST_AVX512_H
#define FOREST_AVX512_H

#include "bits.h"

/* Which of a run of 64 rows has its sum at this place, in `add_exits_avx512`. */
static inline size_t row_of_sum(size_t place) {
    size_t lane = (place & 6) << 1 | (place & 8) >> 2 | (place & 1);
    return lane << 2 | place >> 4;
}

#ifdef BUILDS_AVX
typedef uint64_t Avx512Lanes __attribute__((vector_size(64), may_alias));

#define FIND_EXITS find_exits_avx512
#define LANES Avx512Lanes
#define TARGET AVX512
#include "find_exits.h"

/* Look each lane up among 32, 64 or 128 words. Higher bits of a lane are ignored. */
ALWAYS_INLINE AVX512 __m512i look_up(const __m512i *table, int n_words, __m512i index) {
    __m512i found[4];
    UNROLLED for (int part = 0; part < n_words / 32; part++)
        found[part] = _mm512_permutex2var_epi32(table[2 * part], index, table[2 * part + 1]);
    UNROLLED for (int size = 32; size < n_words; size *= 2) {
        __mmask16 is_upper = _mm512_test_epi32_mask(index, _mm512_set1_epi32(size));
        UNROLLED for (int part = 0; part < n_words / size / 2; part++)
            found[part] = _mm512_mask_blend_epi32(is_upper, found[2 * part], found[2 * part + 1]);
    }
    return found[0];
}

ALWAYS_INLINE AVX512 void add_looked_up(const uint32_t *halves, int n_slots,
                                        const uint8_t *exits, size_t n_rows, double *sums) {
    __m512i lows[8], highs[8];
    UNROLLED for (int i = 0; i < n_slots / 16; i++) {
        lows[i] = _mm512_loadu_si512(halves + 16 * i);
        highs[i] = _mm512_loadu_si512(halves + n_slots + 16 * i);
    }
    for (size_t row = 0; row < n_rows; row += 64) {
        __m512i taken = _mm512_load_si512(exits + row);
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            __m512i index = byte ? _mm512_srli_epi32(taken, 8 * byte) : taken;
            __m512i low = look_up(lows, n_slots, index), high = look_up(highs, n_slots, index);
            __m512d *pair = (__m512d *)(sums + row + 16 * byte);
            pair[0] += _mm512_castsi512_pd(_mm512_unpacklo_epi32(low, high));
            pair[1] += _mm512_castsi512_pd(_mm512_unpackhi_epi32(low, high));
        }
    }
}

/* Add one tree's values to the aligned sums of a tile. `halves` holds the low words of
 * `n_slots` values and then the high ones: words take half as many shuffles as doubles. */
static AVX512 void add_exits_avx512(const uint32_t *halves, int n_slots,
                                    const uint8_t *exits, size_t n_rows, double *sums) {
    if (n_slots == 32) add_looked_up(halves, 32, exits, n_rows, sums);
    else if (n_slots == 64) add_looked_up(halves, 64, exits, n_rows, sums);
    else add_looked_up(halves, 128, exits, n_rows, sums);
}

#else
/* has_avx512() is false wherever these stand in, so they are never called. */
#define find_exits_avx512 find_exits_portable
#define add_exits_avx512(halves, n_slots, exits, n_rows, sums) abort()
#endif

#endif
