/* How the SHAP kernels read the nodes that _kernels/tables.h describes. */
#ifndef FOREST_NODES_H
#define FOREST_NODES_H

#include "compiler.h"
#include "tables.h"

/* Compilers know this sum for their own instruction, where the target has one. */
ALWAYS_INLINE int count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

/* The tables of a Layout. At most one of the covers is not NULL. */
typedef struct {
    const Node *nodes;
    const int32_t *bounds;
    const int32_t *first_margin;
    const int32_t *set_cuts;
    const double *values;
    const float *narrow_cover;
    const double *wide_cover;
    const uint8_t *nonzero; /* see mark_nonzero in _survey.pyx */
    ptrdiff_t n_trees, n_nodes, n_columns, width;
    int jump_shift;
} Trees;

/* One of the values that each leaf holds */
typedef struct {
    ptrdiff_t index;
    const uint8_t *nonzero;
    uint8_t bit;
} Output;

ALWAYS_INLINE Output output_at(const Trees *trees, ptrdiff_t index) {
    const uint8_t *nonzero = trees->nonzero + index / 8 * trees->n_nodes;
    return (Output){index, nonzero, (uint8_t)(1 << index % 8)};
}

ALWAYS_INLINE int has_nonzero(Output output, ptrdiff_t node) {
    return output.nonzero[node] & output.bit;
}

ALWAYS_INLINE double value_of(const Trees *trees, Node leaf, Output output) {
    return trees->values[leaf.threshold * trees->width + output.index];
}

ALWAYS_INLINE ptrdiff_t past_relays(const Trees *trees, ptrdiff_t node) {
    while (trees->nodes[node].control == CONTROL_RELAY) node += trees->nodes[node].threshold;
    return node;
}

ALWAYS_INLINE ptrdiff_t left_of(const Trees *trees, ptrdiff_t split) {
    return split + (trees->nodes[split].control >> trees->jump_shift);
}

/* Of two children, the one to visit first: a split before a leaf, and else the one whose
 * own children come sooner. A walk then reads the tables in their order. */
ALWAYS_INLINE int first_side(const Trees *trees, ptrdiff_t left) {
    return trees->nodes[left + 1].control - 1 < trees->nodes[left].control - 1;
}

ALWAYS_INLINE uint32_t column_at(const Trees *trees, Node split) {
    return (split.control & ((1u << trees->jump_shift) - 1)) >> CONTROL_COLUMN_SHIFT;
}

/* Of the training rows at a split, the shares that went to each of its two children */
ALWAYS_INLINE void find_shares(const Trees *trees, ptrdiff_t one, ptrdiff_t other,
                               double shares[2]) {
    const float *narrow = trees->narrow_cover;
    double own = narrow ? narrow[one] : trees->wide_cover[one];
    double rest = narrow ? narrow[other] : trees->wide_cover[other];
    double total = own + rest;
    if (!(total > 0)) own = rest = 1, total = 2;
    shares[0] = own / total;
    shares[1] = rest / total;
}

ALWAYS_INLINE double share_of(const Trees *trees, ptrdiff_t left, int side) {
    double shares[2];
    find_shares(trees, left + side, left + !side, shares);
    return shares[0];
}

ALWAYS_INLINE int is_in_set(const int32_t *counted_cuts, int32_t key) {
    ptrdiff_t below = 0;
    for (ptrdiff_t count = counted_cuts[0]; count > 1; count -= count >> 1)
        below += (count >> 1) & -(ptrdiff_t)(counted_cuts[below + (count >> 1)] < key);
    return (below + (counted_cuts[below + 1] < key)) & 1;
}

/* A missing key is the largest, and wraps around to the smallest if it goes left. */
ALWAYS_INLINE int is_above(Node split, int32_t key) {
    return (int32_t)((uint32_t)key + (split.control & CONTROL_MISSING_LEFT)) > split.threshold;
}

ALWAYS_INLINE int goes_right(const Trees *trees, Node split, int32_t key) {
    if (!(split.control & CONTROL_SPECIAL)) return is_above(split, key);
    if (key == KEY_MISSING) return !(split.control & CONTROL_MISSING_LEFT);
    return is_in_set(trees->set_cuts + split.threshold, key);
}

#endif
