/* The vector inner loop of the sparse product: a row's sums stay in registers. */
#ifndef FOREST_OPS_PRODUCTS_H
#define FOREST_OPS_PRODUCTS_H

#include <stddef.h>
#include <stdint.h>

#include "compiler.h"

enum { CACHE_LINE = 64, ENTRIES_AHEAD = 16, VECTOR_BYTES = 32, STRIP_VECTORS = 8 };
enum { INDEX_BYTES_AHEAD = 4096 };

/* Each entry names a row of `left` and one of `right`. */
typedef struct {
    /* Every second item is an entry's. Unsigned, so that a negative one is too large. */
    const uint64_t *rows, *columns;
    void *values;
    ptrdiff_t count;
    void *left;        /* [n_rows, width] */
    const void *right; /* [n_columns, width] */
    uint64_t n_rows, n_columns;
    ptrdiff_t width;
} Product;

#ifdef BUILDS_AVX
typedef float Floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));

#define EACH_VECTOR UNROLLED for (int k = 0; k < n; k++)
/* The last vector ends where the strip does. Lanes that it shares with the one before
 * are summed twice, to the same result, so nothing needs a mask. */
#define VECTOR_AT(Vector, row) (*(Vector *)((row) + (k < n - 1 ? k * lanes : size - lanes)))

/* Define `name`, which calls name_of with a constant number of vectors. */
#define DEFINE_FOR_ANY_SIZE(name, Job, Real, Vector)                                     \
    static AVX2 int name(const Job *job, size_t first, size_t size) {                    \
        switch ((size * sizeof(Real) - 1) / sizeof(Vector) + 1) {                        \
        case 1: return name##_of(*job, first, size, 1);                                  \
        case 2: return name##_of(*job, first, size, 2);                                  \
        case 3: return name##_of(*job, first, size, 3);                                  \
        case 4: return name##_of(*job, first, size, 4);                                  \
        case 5: return name##_of(*job, first, size, 5);                                  \
        case 6: return name##_of(*job, first, size, 6);                                  \
        case 7: return name##_of(*job, first, size, 7);                                  \
        default: return name##_of(*job, first, size, STRIP_VECTORS);                     \
        }                                                                                \
    }

/* Define a function that adds value * right[column] to left[row] for every entry, on
 * `size` columns from `first`, and tells whether all the entries were in range. */
#define DEFINE_ADD_STRIP(name, Real, Vector)                                             \
    ALWAYS_INLINE AVX2 int name##_of(                                                    \
        Product job, size_t first, size_t size, const int n) {                           \
        const size_t lanes = sizeof(Vector) / sizeof(Real), width = job.width;           \
        Real *left = (Real *)job.left + first, *right = (Real *)job.right + first;       \
        for (ptrdiff_t entry = 0; entry < job.count;) {                                  \
            Vector sums[STRIP_VECTORS];                                                  \
            uint64_t row = job.rows[2 * entry];                                          \
            if (row >= job.n_rows) return 0;                                             \
            prefetch_ahead(job, entry, job.rows, left, sizeof(Real), n * sizeof(Vector)); \
            EACH_VECTOR sums[k] = VECTOR_AT(Vector, left + row * width);                 \
            do {                                                                         \
                uint64_t column = job.columns[2 * entry];                                \
                Real value = ((const Real *)job.values)[entry];                          \
                if (column >= job.n_columns) return 0;                                   \
                prefetch_ahead(job, entry, job.columns, right, sizeof(Real),             \
                               n * sizeof(Vector));                                      \
                EACH_VECTOR sums[k] += value * VECTOR_AT(Vector, right + column * width); \
            } while (++entry < job.count && job.rows[2 * entry] == row);                 \
            EACH_VECTOR VECTOR_AT(Vector, left + row * width) = sums[k];                 \
        }                                                                                \
        return 1;                                                                        \
    }                                                                                    \
    DEFINE_FOR_ANY_SIZE(name, Product, Real, Vector)

/* Fetch later indices, and a later entry's row. Neither is known to be in range, but a
 * prefetch cannot fault. */
ALWAYS_INLINE void prefetch_ahead(
    Product job, ptrdiff_t entry, const uint64_t *indices, const void *matrix,
    size_t item_bytes, size_t bytes) {
    prefetch((const void *)((size_t)(indices + 2 * entry) + INDEX_BYTES_AHEAD));
    if (bytes < VECTOR_BYTES || entry + ENTRIES_AHEAD >= job.count) return;
    size_t row = indices[2 * (entry + ENTRIES_AHEAD)];
    size_t start = (size_t)matrix + row * job.width * item_bytes;
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE)
        prefetch((const void *)(start + offset));
    prefetch((const void *)(start + bytes - 1));
}

DEFINE_ADD_STRIP(add_float_strip, float, Floats)
DEFINE_ADD_STRIP(add_double_strip, double, Doubles)
/* For rows narrower than a vector */
DEFINE_ADD_STRIP(add_narrow_floats, float, float)
DEFINE_ADD_STRIP(add_narrow_doubles, double, double)

static int add_strip_avx2(const Product *job, int is_double, size_t first, size_t size) {
    if (size * (is_double ? 8 : 4) < VECTOR_BYTES)
        return (is_double ? add_narrow_doubles : add_narrow_floats)(job, first, size);
    return (is_double ? add_double_strip : add_float_strip)(job, first, size);
}

#else
/* has_avx2() is false wherever this stands in, so it is never called. */
#define add_strip_avx2(job, is_double, first, size) (abort(), 0)
#endif

#endif
