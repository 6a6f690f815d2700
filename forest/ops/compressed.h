/* The product of a CSR matrix and a dense one, for real numbers and 32-bit indices.
 * Each row is summed in stored order, so the bits are those of the plain loop. */
#ifndef FOREST_OPS_COMPRESSED_H
#define FOREST_OPS_COMPRESSED_H

#include "products.h"

/* Row r has the entries from bounds[r] up to bounds[r + 1], which have been checked. */
typedef struct {
    const int64_t *bounds;
    const void *indices, *values, *right;
    void *left;
    ptrdiff_t n_runs, width;
    uint64_t n_indexed;
} Compressed;

enum { ROWS_TOGETHER = 4 };

#ifdef BUILDS_AVX
/* A row's additions wait for one another, so several rows go in step. */
#define DEFINE_TIMES_VECTOR(name, Real)                                                  \
    static AVX2 int name(const Compressed *job) {                                        \
        const uint32_t *columns = job->indices;                                          \
        const Real *values = job->values, *x = job->right;                               \
        const uint64_t n_columns = job->n_indexed;                                       \
        for (ptrdiff_t row = 0; row < job->n_runs; row += ROWS_TOGETHER) {               \
            int64_t starts[ROWS_TOGETHER], ends[ROWS_TOGETHER], shared = INT64_MAX;      \
            Real sums[ROWS_TOGETHER];                                                    \
            UNROLLED for (int k = 0; k < ROWS_TOGETHER; k++) {                           \
                int is_row = row + k < job->n_runs;                                      \
                starts[k] = is_row ? job->bounds[row + k] : 0;                           \
                ends[k] = is_row ? job->bounds[row + k + 1] : 0;                         \
                if (ends[k] - starts[k] < shared) shared = ends[k] - starts[k];          \
                sums[k] = 0;                                                             \
            }                                                                            \
            for (int64_t i = 0; i < shared; i++) {                                       \
                prefetch(columns + ends[ROWS_TOGETHER - 1] + ROWS_TOGETHER * i);         \
                prefetch(values + ends[ROWS_TOGETHER - 1] + ROWS_TOGETHER * i);          \
                UNROLLED for (int k = 0; k < ROWS_TOGETHER; k++) {                       \
                    uint64_t column = columns[starts[k] + i];                            \
                    if (column >= n_columns) return 0;                                   \
                    sums[k] += values[starts[k] + i] * x[column];                        \
                }                                                                        \
            }                                                                            \
            UNROLLED for (int k = 0; k < ROWS_TOGETHER; k++) {                           \
                for (int64_t entry = starts[k] + shared; entry < ends[k]; entry++) {     \
                    uint64_t column = columns[entry];                                    \
                    if (column >= n_columns) return 0;                                   \
                    sums[k] += values[entry] * x[column];                                \
                }                                                                        \
                if (row + k < job->n_runs) ((Real *)job->left)[row + k] = sums[k];       \
            }                                                                            \
        }                                                                                \
        return 1;                                                                        \
    }

DEFINE_TIMES_VECTOR(times_floats_avx2, float)
DEFINE_TIMES_VECTOR(times_doubles_avx2, double)

/* As DEFINE_ADD_STRIP does for entries that each name their row */
#define DEFINE_ROW_STRIP(name, Real, Vector)                                             \
    ALWAYS_INLINE AVX2 int name##_of(                                                    \
        Compressed job, size_t first, size_t size, const int n) {                        \
        const size_t lanes = sizeof(Vector) / sizeof(Real), width = job.width;           \
        const uint32_t *columns = job.indices;                                           \
        const int64_t last = job.bounds[job.n_runs] - 1;                                 \
        Real *left = (Real *)job.left + first, *right = (Real *)job.right + first;       \
        for (ptrdiff_t row = 0; row < job.n_runs; row++) {                               \
            Vector sums[STRIP_VECTORS];                                                  \
            EACH_VECTOR sums[k] = (Vector){0};                                           \
            for (int64_t entry = job.bounds[row]; entry < job.bounds[row + 1]; entry++) { \
                uint64_t column = columns[entry];                                        \
                Real value = ((const Real *)job.values)[entry];                          \
                int64_t ahead = entry + ENTRIES_AHEAD < last ? entry + ENTRIES_AHEAD : last; \
                size_t later = (size_t)right + columns[ahead] * width * sizeof(Real);    \
                if (column >= job.n_indexed) return 0;                                   \
                UNROLLED for (size_t at = 0; at < n * sizeof(Vector); at += CACHE_LINE)  \
                    prefetch((const void *)(later + at));                                \
                EACH_VECTOR sums[k] += value * VECTOR_AT(Vector, right + column * width); \
            }                                                                            \
            EACH_VECTOR VECTOR_AT(Vector, left + row * width) = sums[k];                 \
        }                                                                                \
        return 1;                                                                        \
    }                                                                                    \
    DEFINE_FOR_ANY_SIZE(name, Compressed, Real, Vector)

DEFINE_ROW_STRIP(float_row_strip, float, Floats)
DEFINE_ROW_STRIP(double_row_strip, double, Doubles)
DEFINE_ROW_STRIP(narrow_float_rows, float, float)
DEFINE_ROW_STRIP(narrow_double_rows, double, double)

static int row_strip_avx2(const Compressed *job, int is_double, size_t first, size_t size) {
    if (job->width == 1) return (is_double ? times_doubles_avx2 : times_floats_avx2)(job);
    if (size * (is_double ? 8 : 4) < VECTOR_BYTES)
        return (is_double ? narrow_double_rows : narrow_float_rows)(job, first, size);
    return (is_double ? double_row_strip : float_row_strip)(job, first, size);
}

#else
/* has_avx2() is false wherever this stands in, so it is never called. */
#define row_strip_avx2(job, is_double, first, size) (abort(), 0)
#endif

#endif
