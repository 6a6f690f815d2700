/* The inner loops of the bit kernel, which bits.pxi explains. */
#ifndef FOREST_BITS_H
#define FOREST_BITS_H

#include "vector.h"

/* Stops the compiler from seeing through a value, and undoing how it was made. */
#if defined(__GNUC__)
#define KEEP_IN_REGISTER(variable) __asm__("" : "+r"(variable))
#else
#define KEEP_IN_REGISTER(variable) ((void)0)
#endif

/* A TopSplit whose exits are given as byte offsets among row sets */
typedef struct {
    uint32_t test;
    uint16_t first, middle, end;
} ScaledSplit;

#define FUSED_TREES 8

ALWAYS_INLINE void add_exit_values(const double *const *tables, size_t n_trees, int width,
                                   const uint8_t *exits, size_t n_rows, double *margins,
                                   size_t stride) {
    const double *held[FUSED_TREES];
    for (size_t tree = 0; tree < n_trees; tree++) held[tree] = tables[tree];
    const uint8_t *end = exits + n_rows;
    /* This waits for loads, so one of them brings the exits of two rows. */
    for (; width == 1 && end - exits >= 2; exits += 2, margins += 2 * stride) {
        double sum = margins[0], next_sum = margins[stride];
        UNROLLED for (size_t tree = 0; tree < n_trees; tree++) {
            const uint8_t *taken = exits + tree * TILE_ROWS;
            unsigned pair = taken[0] | taken[1] << 8;
            KEEP_IN_REGISTER(pair);
            sum += held[tree][pair & 0xFF];
            next_sum += held[tree][pair >> 8];
        }
        margins[0] = sum;
        margins[stride] = next_sum;
    }
    for (; exits < end; exits++, margins += stride) {
        double first = margins[0], last = margins[width - 1];
        UNROLLED for (size_t tree = 0; tree < n_trees; tree++) {
            const double *leaf = held[tree] + (size_t)exits[tree * TILE_ROWS] * width;
            first += leaf[0];
            last += leaf[width - 1];
        }
        margins[0] = first;
        margins[width - 1] = last;
    }
}

/* Add the values at the exits of up to FUSED_TREES trees that share one or two margins. */
static void add_exits(const double *const *tables, size_t n_trees, int width,
                      const uint8_t *exits, size_t n_rows, double *margins, size_t stride) {
    /* Constant arguments keep the tables in registers. */
#define ADD_WHILE_AT_LEAST(count)                                                          \
    for (; n_trees >= count; n_trees -= count, tables += count, exits += count * TILE_ROWS) \
        width == 1 ? add_exit_values(tables, count, 1, exits, n_rows, margins, stride)      \
                   : add_exit_values(tables, count, 2, exits, n_rows, margins, stride)
    ADD_WHILE_AT_LEAST(FUSED_TREES);
    ADD_WHILE_AT_LEAST(4);
    ADD_WHILE_AT_LEAST(2);
    ADD_WHILE_AT_LEAST(1);
#undef ADD_WHILE_AT_LEAST
}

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
typedef uint64_t Avx2Lanes __attribute__((vector_size(32), may_alias));

#define FIND_EXITS find_exits_avx2
#define LANES Avx2Lanes
#define TARGET AVX2
#include "find_exits.h"
#else
/* has_avx2() is false wherever this stands in, so it is never called. */
#define find_exits_avx2 find_exits_portable
#endif

#endif
