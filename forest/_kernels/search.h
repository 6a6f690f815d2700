/* Count the cuts below a key, by comparing it with eight at a time.
 *
 * The search tree of `n_cuts` sorted cuts is a run of levels, the coarsest first. The last
 * holds every cut, the one before it every eighth, and so on. Each is padded with INT32_MAX,
 * at least once, to whole blocks of eight. engine/search_trees.py builds them. */
#ifndef FOREST_SEARCH_H
#define FOREST_SEARCH_H

#include "vector.h"

#ifdef BUILDS_AVX
/* The first level holds one cut in 2^shift. */
ALWAYS_INLINE int first_shift(uint32_t n_cuts) { return (31 - __builtin_clz(n_cuts)) / 3 * 3; }

ALWAYS_INLINE size_t level_size(uint32_t n_cuts, int shift) { return (n_cuts >> shift | 7) + 1; }

ALWAYS_INLINE AVX2 __m256i cuts_below(const int32_t *block, int32_t key) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(key), LOAD(block));
}

ALWAYS_INLINE AVX2 uint32_t search_one(const int32_t *level, uint32_t n_cuts, int32_t key) {
    uint32_t count = 0;
    for (int shift = first_shift(n_cuts); shift >= 0; shift -= 3) {
        count *= 8;
        count += __builtin_popcount(
            _mm256_movemask_ps(_mm256_castsi256_ps(cuts_below(level + count, key))));
        level += level_size(n_cuts, shift);
    }
    return count;
}

/* Search for each key of one row in a tree of its own. `counts` may be `keys`. */
static AVX2 void search_row_avx2(const SearchTrees *trees, size_t n_keys, const int32_t *keys,
                                 int32_t *counts) {
    const int32_t *levels = trees->levels, *starts = trees->starts, *sizes = trees->n_cuts;
    for (size_t i = 0; i < n_keys; i++)
        counts[i] = search_one(levels + starts[i], sizes[i], keys[i]);
}

/* A byte of -1 for each cut below each of four keys: four bytes a key in either half. */
ALWAYS_INLINE AVX2 __m256i four_blocks(const int32_t *level, const uint32_t *at,
                                       const int32_t *keys) {
    return _mm256_packs_epi16(
        _mm256_packs_epi32(cuts_below(level + at[0], keys[0]), cuts_below(level + at[1], keys[1])),
        _mm256_packs_epi32(cuts_below(level + at[2], keys[2]), cuts_below(level + at[3], keys[3])));
}

ALWAYS_INLINE AVX2 void store_counts(int32_t *keys, __m256i count) {
    const __m256i key = LOAD(keys);
    STORE(keys, _mm256_blendv_epi8(count, key,
                                   _mm256_cmpeq_epi32(key, _mm256_set1_epi32(KEY_MISSING))));
}

/* Replace the keys of one column, at most TILE_ROWS, by their counts, except KEY_MISSING. The
 * array must be filled to a multiple of eight. Each level is a pass, so no search waits. */
static AVX2 void search_column_avx2(const SearchTrees *trees, size_t tree, int32_t *keys,
                                    size_t n_keys) {
    const int32_t *level = trees->levels + trees->starts[tree];
    const uint32_t n_cuts = trees->n_cuts[tree];
    uint32_t blocks[TILE_ROWS] __attribute__((aligned(32)));
    int shift = first_shift(n_cuts);

    /* All keys start in one block, whose last entry is padding. */
    __m256i first[7];
    UNROLLED for (int j = 0; j < 7; j++) first[j] = _mm256_set1_epi32(level[j]);
    for (size_t i = 0; i < n_keys; i += 8) {
        __m256i key = LOAD(keys + i), count = _mm256_setzero_si256();
        UNROLLED for (int j = 0; j < 7; j++)
            count = _mm256_sub_epi32(count, _mm256_cmpgt_epi32(key, first[j]));
        if (shift) STORE(blocks + i, _mm256_slli_epi32(count, 3));
        else store_counts(keys + i, count);
    }
    while (shift) {
        level += level_size(n_cuts, shift);
        shift -= 3;
        for (size_t i = 0; i < n_keys; i += 8) {
            __m256i low = four_blocks(level, blocks + i, keys + i);
            __m256i high = four_blocks(level, blocks + i + 4, keys + i + 4);
            __m256i bytes = _mm256_add_epi8(BLEND(low, high, 0xF0),
                                            _mm256_permute2x128_si256(low, high, 0x21));
            __m256i below = _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes),
                                              _mm256_set1_epi16(1));
            __m256i count = _mm256_sub_epi32(LOAD(blocks + i), below);
            if (shift) STORE(blocks + i, _mm256_slli_epi32(count, 3));
            else store_counts(keys + i, count);
        }
    }
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define search_row_avx2(trees, n_keys, keys, counts) abort()
#define search_column_avx2(trees, tree, keys, n_keys) abort()
#endif

#endif
