/* The vector inner loops. All control flow around them is in the .pxi files. */
#ifndef FOREST_VECTOR_H
#define FOREST_VECTOR_H

#include <string.h>

#include "compiler.h"
#include "tables.h"

#define HELD_KEYS 32

#if defined(__GNUC__)
typedef uint64_t PortableLanes __attribute__((vector_size(16), may_alias));
#else
typedef uint64_t PortableLanes;
#endif

#define FIND_EXITS find_exits_portable
#define LANES PortableLanes
#define TARGET
#include "find_exits.h"

#ifdef BUILDS_AVX
#include <immintrin.h>

typedef uint64_t Avx2Lanes __attribute__((vector_size(32), may_alias));

#define FIND_EXITS find_exits_avx2
#define LANES Avx2Lanes
#define TARGET AVX2
#include "find_exits.h"

#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, lanes) _mm256_storeu_si256((__m256i *)(address), lanes)
#define BLEND _mm256_blend_epi32

/* For each mask of eight lanes, the order that brings the chosen lanes to the front. */
static uint32_t chosen_first[256][8] __attribute__((aligned(32)));

static void prepare_vector_loops(void) {
    for (unsigned mask = 0; mask < 256; mask++)
        for (unsigned lane = 0, n_chosen = 0; lane < 8; lane++)
            if (mask >> lane & 1) chosen_first[mask][n_chosen++] = lane;
}

/* Gathers are built from broadcasts and blends. The instruction is several times
 * slower than that on processors with the Downfall mitigation, and little faster
 * on the others. */
ALWAYS_INLINE AVX2 __m256i two_keys(const int32_t *keys, const uint32_t *at, int lane) {
    uint64_t pair;
    memcpy(&pair, at + lane, sizeof pair);
    return BLEND(_mm256_set1_epi32(keys[(uint32_t)pair]),
                 _mm256_set1_epi32(keys[pair >> 32]), 0xAA);
}

ALWAYS_INLINE AVX2 __m256i gather_keys(const int32_t *keys, const uint32_t *at) {
    return BLEND(BLEND(two_keys(keys, at, 0), two_keys(keys, at, 2), 0x0C),
                 BLEND(two_keys(keys, at, 4), two_keys(keys, at, 6), 0xC0), 0xF0);
}

/* A node's likely descendants follow it, so the next cache line is often wanted soon. */
ALWAYS_INLINE void fetch_line_after(const Node *node) {
    prefetch((const void *)((uintptr_t)node + 64));
}

ALWAYS_INLINE AVX2 __m256i two_nodes(const Node *nodes, const uint32_t *at, int lane,
                                     int looks_ahead) {
    uint64_t pair;
    int64_t first, second;
    memcpy(&pair, at + lane, sizeof pair);
    memcpy(&first, nodes + (uint32_t)pair, sizeof first);
    memcpy(&second, nodes + (pair >> 32), sizeof second);
    if (looks_ahead) {
        fetch_line_after(nodes + (uint32_t)pair);
        fetch_line_after(nodes + (pair >> 32));
    }
    return BLEND(_mm256_set1_epi64x(first), _mm256_set1_epi64x(second), 0xCC);
}

typedef struct {
    __m256i threshold, control;
} EightNodes;

ALWAYS_INLINE AVX2 EightNodes gather_nodes(const Node *nodes, const uint32_t *at, int ahead) {
    __m256 even = _mm256_castsi256_ps(
        BLEND(two_nodes(nodes, at, 0, ahead), two_nodes(nodes, at, 4, ahead), 0xF0));
    __m256 odd = _mm256_castsi256_ps(
        BLEND(two_nodes(nodes, at, 2, ahead), two_nodes(nodes, at, 6, ahead), 0xF0));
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
    for (size_t i = 0; i < count; i += 8) {
        EightNodes node = {LOAD(cursors->threshold + i), LOAD(cursors->control + i)};
        __m256i key = gather_keys(keys, cursors->key_at + i);
        STORE(to + i, children(LOAD(from + i), node, key, jump_shift));
    }
    return any_special(all_controls);
}

/* Choose from `high` in the lanes that have this bit of their column set. */
ALWAYS_INLINE AVX2 __m256 by_bit(__m256 low, __m256 high, __m256i column, int bit) {
    return _mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32(column, 31 - bit)));
}

/* The same for one row of at most HELD_KEYS keys, which stay in registers. */
static AVX2 uint32_t advance_one_row_avx2(const Node *nodes, int jump_shift,
                                          const int32_t *keys, Cursors *cursors, int side,
                                          size_t count) {
    const uint32_t *from = cursors->node[side];
    uint32_t *to = cursors->node[!side];
    __m256i all_controls = _mm256_setzero_si256();
    __m256 held[HELD_KEYS / 8], found[HELD_KEYS / 8];
    memcpy(held, keys, sizeof held);
    for (size_t i = 0; i < count; i += 8) {
        EightNodes node = gather_nodes(nodes, from + i, 0);
        __m256i column = columns_of(node.control, jump_shift);
        UNROLLED for (int part = 0; part < HELD_KEYS / 8; part++)
            found[part] = _mm256_permutevar8x32_ps(held[part], column);
        __m256 key = by_bit(by_bit(found[0], found[1], column, 3),
                            by_bit(found[2], found[3], column, 3), column, 4);
        STORE(to + i, children(LOAD(from + i), node, _mm256_castps_si256(key), jump_shift));
        STORE(cursors->control + i, node.control);
        all_controls |= node.control;
    }
    return any_special(all_controls);
}

ALWAYS_INLINE AVX2 __m256i sixteen_above(const int32_t *keys, __m256i cut) {
    return _mm256_packs_epi32(_mm256_cmpgt_epi32(LOAD(keys), cut),
                              _mm256_cmpgt_epi32(LOAD(keys + 8), cut));
}

/* Write the set of rows whose keys are above a cut, given `n_runs` of ROW_SET_BYTES keys. */
static AVX2 void find_rows_above_avx2(const int32_t *keys, int n_runs, int32_t cut,
                                      RowSet *set) {
    const __m256i cuts = _mm256_set1_epi32(cut);
    __m256i bits[2] = {_mm256_setzero_si256(), _mm256_setzero_si256()};
    while (n_runs--) {
        UNROLLED for (int half = 0; half < 2; half++) {
            const int32_t *run = keys + ROW_SET_BYTES * n_runs + 32 * half;
            bits[half] = _mm256_sub_epi8(
                _mm256_add_epi8(bits[half], bits[half]),
                _mm256_packs_epi16(sixteen_above(run, cuts), sixteen_above(run + 16, cuts)));
        }
    }
    /* Packing interleaves the two halves of a register. */
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    UNROLLED for (int half = 0; half < 2; half++)
        STORE(set->words + 4 * half, _mm256_permutevar8x32_epi32(bits[half], order));
}

ALWAYS_INLINE AVX2 size_t store_chosen(unsigned mask, __m256i node, __m256i tag,
                                       uint32_t *node_out, uint32_t *tag_out) {
    __m256i order = LOAD(chosen_first[mask]);
    STORE(node_out, _mm256_permutevar8x32_epi32(node, order));
    STORE(tag_out, _mm256_permutevar8x32_epi32(tag, order));
    return __builtin_popcount(mask);
}

/* Append the cursors that stood on a leaf to the `n_done` finished ones, close the
 * gaps, and return how many go on. */
static AVX2 size_t retire_avx2(Cursors *cursors, int side, size_t count, size_t n_done) {
    uint32_t *nodes = cursors->node[side];
    size_t n_walking = 0;
    for (size_t i = 0; i < count; i += 8) {
        unsigned real = count - i >= 8 ? 0xFF : (1u << (count - i)) - 1;
        unsigned done = _mm256_movemask_ps(_mm256_castsi256_ps(
            _mm256_cmpeq_epi32(LOAD(cursors->control + i), _mm256_set1_epi32(CONTROL_LEAF))));
        __m256i node = LOAD(nodes + i), tag = LOAD(cursors->tag + i);
        n_walking += store_chosen(real & ~done, node, tag, nodes + n_walking,
                                  cursors->tag + n_walking);
        n_done += store_chosen(real & done, node, tag, cursors->done_node + n_done,
                               cursors->done_tag + n_done);
    }
    return n_walking;
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define prepare_vector_loops() ((void)0)
#define find_exits_avx2 find_exits_portable
#define advance_avx2(nodes, jump_shift, keys, cursors, side, count, ahead) (abort(), 0)
#define advance_one_row_avx2(nodes, jump_shift, keys, cursors, side, count) (abort(), 0)
#define find_rows_above_avx2(keys, n_runs, cut, set) abort()
#define retire_avx2(cursors, side, count, n_done) (abort(), 0)
#endif

#endif
