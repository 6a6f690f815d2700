/* The inner loops of the walk, which walk.pxi explains. */
#ifndef FOREST_WALK_H
#define FOREST_WALK_H

#include "vector.h"

#define HELD_KEYS 32

ALWAYS_INLINE void fetch_ahead(Stream *stream, ptrdiff_t n_turns) {
    const char *at = stream->at;
    const ptrdiff_t left = stream->end - at, most = 64 * n_turns * stream->lines_a_turn;
    for (const char *stop = at + (left < most ? left : most); at < stop; at += 64)
        prefetch_to_l2(at);
    stream->at = at;
}

#ifdef BUILDS_AVX
/* For each mask of eight lanes, the order that brings the chosen lanes to the front. */
static uint32_t chosen_first[256][8] __attribute__((aligned(32)));

static void prepare_walk(void) {
    for (unsigned mask = 0; mask < 256; mask++)
        for (unsigned lane = 0, n_chosen = 0; lane < 8; lane++)
            if (mask >> lane & 1) chosen_first[mask][n_chosen++] = lane;
}

/* Gathers are built from loads into single lanes. The instruction is several times slower
 * than that on processors with the Downfall mitigation, and no faster on the others. */
ALWAYS_INLINE AVX2 __m128 four_keys(const int32_t *keys, const uint32_t *at) {
    __m128 found = _mm_castsi128_ps(_mm_cvtsi32_si128(keys[at[0]]));
    /* Given the intrinsic, GCC loads and inserts in two instructions. */
    __asm__("vinsertps $0x10, %1, %0, %0" : "+x"(found) : "m"(keys[at[1]]));
    __asm__("vinsertps $0x20, %1, %0, %0" : "+x"(found) : "m"(keys[at[2]]));
    __asm__("vinsertps $0x30, %1, %0, %0" : "+x"(found) : "m"(keys[at[3]]));
    return found;
}

ALWAYS_INLINE AVX2 __m256i gather_keys(const int32_t *keys, const uint32_t *at) {
    return _mm256_castps_si256(_mm256_set_m128(four_keys(keys, at + 4), four_keys(keys, at)));
}

/* A node's likely descendants follow it, so the next cache line is often wanted soon. */
ALWAYS_INLINE void fetch_line_after(const Node *node) {
    prefetch((const void *)((uintptr_t)node + 64));
}

ALWAYS_INLINE AVX2 __m128 two_nodes(const Node *nodes, const uint32_t *at, int looks_ahead) {
    const Node *first = nodes + at[0], *second = nodes + at[1];
    if (looks_ahead) {
        fetch_line_after(first);
        fetch_line_after(second);
    }
    return _mm_loadh_pi(_mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)first)),
                        (const __m64 *)second);
}

typedef struct {
    __m256i threshold, control;
} EightNodes;

ALWAYS_INLINE AVX2 EightNodes gather_nodes(const Node *nodes, const uint32_t *at, int ahead) {
    __m256 even = _mm256_set_m128(two_nodes(nodes, at + 4, ahead), two_nodes(nodes, at, ahead));
    __m256 odd = _mm256_set_m128(two_nodes(nodes, at + 6, ahead), two_nodes(nodes, at + 2, ahead));
    return (EightNodes){_mm256_castps_si256(_mm256_shuffle_ps(even, odd, 0x88)),
                        _mm256_castps_si256(_mm256_shuffle_ps(even, odd, 0xDD))};
}

ALWAYS_INLINE AVX2 __m256i columns_of(__m256i control, int jump_shift) {
    return _mm256_srli_epi32(control & _mm256_set1_epi32((1u << jump_shift) - 1),
                             CONTROL_COLUMN_SHIFT);
}

ALWAYS_INLINE AVX2 __m256i children(__m256i at, EightNodes node, __m256i key, int jump_shift) {
    key = _mm256_add_epi32(key, node.control & _mm256_set1_epi32(CONTROL_MISSING_LEFT));
    __m256i jump = _mm256_srlv_epi32(node.control, _mm256_set1_epi32(jump_shift));
    return _mm256_sub_epi32(_mm256_add_epi32(at, jump), _mm256_cmpgt_epi32(key, node.threshold));
}

ALWAYS_INLINE AVX2 uint32_t any_special(__m256i controls) {
    return _mm256_testz_si256(controls, _mm256_set1_epi32(CONTROL_SPECIAL)) ? 0 : CONTROL_SPECIAL;
}

/* Note each cursor's threshold, control and place of key. Return the controls ORed together. */
ALWAYS_INLINE AVX2 __m256i fetch_nodes(const Node *nodes, int jump_shift, Cursors *cursors,
                                       const uint32_t *from, size_t count, int ahead) {
    __m256i all_controls = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += 8) {
        EightNodes node = gather_nodes(nodes, from + i, ahead);
        __m256i row = LOAD(cursors->tag + i) & _mm256_set1_epi32(TAG_ROW_MASK);
        STORE(cursors->threshold + i, node.threshold);
        STORE(cursors->control + i, node.control);
        STORE(cursors->key_at + i, _mm256_add_epi32(row, columns_of(node.control, jump_shift)));
        all_controls |= node.control;
    }
    return all_controls;
}

/* Move each cursor one step, as if its node were a plain split, and return CONTROL_SPECIAL
 * if one was not. Nodes and keys are fetched in separate passes: no load then waits for
 * another, so many cache misses are under way at once. */
static AVX2 uint32_t advance_avx2(const Node *nodes, int jump_shift, const int32_t *keys,
                                  Cursors *cursors, int side, size_t count,
                                  int looks_ahead) {
    const uint32_t *from = cursors->node[side];
    uint32_t *to = cursors->node[!side];
    const __m256i all_controls = looks_ahead
                                  ? fetch_nodes(nodes, jump_shift, cursors, from, count, 1)
                                  : fetch_nodes(nodes, jump_shift, cursors, from, count, 0);
    for (size_t i = 0; i < count;) {
        /* Four turns at once, which saves most of the counting. */
        const size_t stop = i + 32 < count ? i + 32 : count;
        fetch_ahead(&cursors->next_keys, 4);
        fetch_ahead(&cursors->next_tree, 4);
        for (; i < stop; i += 8) {
            EightNodes node = {LOAD(cursors->threshold + i), LOAD(cursors->control + i)};
            __m256i key = gather_keys(keys, cursors->key_at + i);
            STORE(to + i, children(LOAD(from + i), node, key, jump_shift));
        }
    }
    return any_special(all_controls);
}

/* Choose from `high` in the lanes that have this bit of their column set. */
ALWAYS_INLINE AVX2 __m256 by_bit(__m256 low, __m256 high, __m256i column, int bit) {
    return _mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32(column, 31 - bit)));
}

ALWAYS_INLINE AVX2 __m256i held_keys(const __m256 *held, int n_parts, __m256i column) {
    __m256 found[HELD_KEYS / 8];
    UNROLLED for (int part = 0; part < n_parts; part++)
        found[part] = _mm256_permutevar8x32_ps(held[part], column);
    __m256 key = by_bit(found[0], found[1], column, 3);
    if (n_parts == 3) key = by_bit(key, found[2], column, 4);
    if (n_parts == 4) key = by_bit(key, by_bit(found[2], found[3], column, 3), column, 4);
    return _mm256_castps_si256(key);
}

ALWAYS_INLINE AVX2 uint32_t advance_one_row(const Node *nodes, int jump_shift,
                                            const int32_t *keys, int n_parts, Cursors *cursors,
                                            int side, size_t count) {
    const uint32_t *from = cursors->node[side];
    uint32_t *to = cursors->node[!side];
    __m256i all_controls = _mm256_setzero_si256();
    __m256 held[HELD_KEYS / 8];
    UNROLLED for (int part = 0; part < n_parts; part++)
        held[part] = _mm256_castsi256_ps(LOAD(keys + 8 * part));
    for (size_t i = 0; i < count; i += 8) {
        EightNodes node = gather_nodes(nodes, from + i, 0);
        __m256i key = held_keys(held, n_parts, columns_of(node.control, jump_shift));
        STORE(to + i, children(LOAD(from + i), node, key, jump_shift));
        STORE(cursors->threshold + i, node.threshold);
        STORE(cursors->control + i, node.control);
        all_controls |= node.control;
    }
    return any_special(all_controls);
}

/* The same as `advance_avx2` for one row of at most HELD_KEYS keys, which stay in registers. */
static AVX2 uint32_t advance_one_row_avx2(const Node *nodes, int jump_shift,
                                          const int32_t *keys, size_t n_keys, Cursors *cursors,
                                          int side, size_t count) {
    if (n_keys <= 16) return advance_one_row(nodes, jump_shift, keys, 2, cursors, side, count);
    if (n_keys <= 24) return advance_one_row(nodes, jump_shift, keys, 3, cursors, side, count);
    return advance_one_row(nodes, jump_shift, keys, 4, cursors, side, count);
}

ALWAYS_INLINE AVX2 size_t store_chosen(unsigned mask, __m256i word, __m256i tag,
                                       uint32_t *word_out, uint32_t *tag_out) {
    __m256i order = LOAD(chosen_first[mask]);
    STORE(word_out, _mm256_permutevar8x32_epi32(word, order));
    STORE(tag_out, _mm256_permutevar8x32_epi32(tag, order));
    return __builtin_popcount(mask);
}

/* Append the results of the cursors that stood on a leaf to the `n_done` finished ones,
 * close the gaps, and return how many go on. */
static AVX2 size_t retire_avx2(Cursors *cursors, int side, size_t count,
                               const uint32_t *results, size_t n_done) {
    uint32_t *nodes = cursors->node[side];
    size_t n_walking = 0;
    for (size_t i = 0; i < count; i += 8) {
        unsigned real = count - i >= 8 ? 0xFF : (1u << (count - i)) - 1;
        unsigned done = _mm256_movemask_ps(_mm256_castsi256_ps(
            _mm256_cmpeq_epi32(LOAD(cursors->control + i), _mm256_set1_epi32(CONTROL_LEAF))));
        __m256i node = LOAD(nodes + i), result = LOAD(results + i), tag = LOAD(cursors->tag + i);
        n_walking += store_chosen(real & ~done, node, tag, nodes + n_walking,
                                  cursors->tag + n_walking);
        n_done += store_chosen(real & done, result, tag, cursors->done_result + n_done,
                               cursors->done_tag + n_done);
    }
    return n_walking;
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define prepare_walk() ((void)0)
#define advance_avx2(nodes, jump_shift, keys, cursors, side, count, ahead) (abort(), 0)
#define advance_one_row_avx2(nodes, jump_shift, keys, n_keys, cursors, side, count) (abort(), 0)
#define retire_avx2(cursors, side, count, results, n_done) (abort(), 0)
#endif

#endif
