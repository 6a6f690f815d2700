/* The vector inner loops of the product of a real CSR matrix and a dense one. They give
 * the bits of the plain loops in compressed.pxi. */
#ifndef FOREST_OPS_COMPRESSED_H
#define FOREST_OPS_COMPRESSED_H

#include "products.h"

/* Run r has the entries from bounds[r] up to bounds[r + 1], which have been checked. */
typedef struct {
    const int64_t *bounds;
    const void *indices, *values, *right;
    void *left;
    ptrdiff_t n_runs, width;
    uint64_t n_indexed;
    int has_wide_indices;
    int has_own_indices; /* which are narrow, have been checked, and cannot change */
} Compressed;

/* Unsigned, so that a negative index is too large. */
ALWAYS_INLINE uint64_t index_at(const void *indices, int are_wide, int64_t entry) {
    return are_wide ? ((const uint64_t *)indices)[entry] : ((const uint32_t *)indices)[entry];
}

#ifdef BUILDS_AVX
#include <immintrin.h>

/* A mask for the first n bytes of a vector starts n bytes before the middle. */
static const int64_t FIRST_LANES[8] = {-1, -1, -1, -1, 0, 0, 0, 0};
typedef int64_t Bits __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

#define FOUR_AT(x, at) x[(at)[0]], x[(at)[1]], x[(at)[2]], x[(at)[3]]
#define FLOATS_AT(x, at) (Floats){FOUR_AT(x, at), FOUR_AT(x, at + 4)}
#define DOUBLES_AT(x, at) (Doubles){FOUR_AT(x, at)}

ALWAYS_INLINE AVX2 float add_floats(Floats sums) {
    __m128 half = _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

ALWAYS_INLINE AVX2 double add_doubles(Doubles sums) {
    __m128d half = _mm256_castpd256_pd128(sums) + _mm256_extractf128_pd(sums, 1);
    return half[0] + half[1];
}

ALWAYS_INLINE int read_indices(
    const Compressed *job, int64_t first, const int count, uint64_t *indices) {
    UNROLLED for (int k = 0; k < count; k++) {
        indices[k] = index_at(job->indices, job->has_wide_indices, first + k);
        if (!job->has_own_indices && __builtin_expect(indices[k] >= job->n_indexed, 0))
            return 0;
    }
    return 1;
}

/* Multiply by a vector, and return the number of rows done, or -1 for a bad index.
 *
 * A row's last vector runs on into the next row and is masked, which costs less than a
 * loop of unpredictable length. So the rows at the very end are left to the caller. */
#define DEFINE_TIMES_VECTOR(name, Real, Vector, GATHER, add_lanes)                       \
    ALWAYS_INLINE AVX2 ptrdiff_t name##_of(Compressed job, int wide, int own) {          \
        /* Constants, so that each kind of index gets a loop of its own */               \
        job.has_wide_indices = wide, job.has_own_indices = own;                          \
        enum { LANES = sizeof(Vector) / sizeof(Real) };                                  \
        const Real *values = job.values, *x = job.right;                                 \
        uint64_t columns[LANES];                                                         \
        ptrdiff_t n_rows = job.n_runs;                                                   \
        while (n_rows && job.bounds[n_rows] + LANES > job.bounds[job.n_runs]) n_rows--;  \
        for (ptrdiff_t row = 0; row < n_rows; row++) {                                   \
            Vector sums = {0};                                                           \
            int64_t entry = job.bounds[row], end = job.bounds[row + 1];                  \
            for (; entry < end - LANES; entry += LANES) {                                \
                if (!read_indices(&job, entry, LANES, columns)) return -1;               \
                sums += *(const Vector *)(values + entry) * GATHER(x, columns);          \
            }                                                                            \
            if (!read_indices(&job, entry, LANES, columns)) return -1;                   \
            Vector last = *(const Vector *)(values + entry) * GATHER(x, columns);        \
            Bits mask = *(const Bits *)((const Real *)FIRST_LANES + LANES - (end - entry)); \
            ((Real *)job.left)[row] = add_lanes(sums + (Vector)((Bits)last & mask));     \
        }                                                                                \
        return n_rows;                                                                   \
    }                                                                                    \
    static AVX2 ptrdiff_t name(const Compressed *job) {                                  \
        if (job->has_own_indices) return name##_of(*job, 0, 1);                          \
        return job->has_wide_indices ? name##_of(*job, 1, 0) : name##_of(*job, 0, 0);    \
    }

DEFINE_TIMES_VECTOR(times_floats, float, Floats, FLOATS_AT, add_floats)
DEFINE_TIMES_VECTOR(times_doubles, double, Doubles, DOUBLES_AT, add_doubles)

static ptrdiff_t times_vector_avx2(const Compressed *job, int is_double) {
    return (is_double ? times_doubles : times_floats)(job);
}

/* As DEFINE_ADD_STRIP does for entries that each name their row */
#define DEFINE_ROW_STRIP(name, Real, Vector)                                             \
    ALWAYS_INLINE AVX2 int name##_of(                                                    \
        Compressed job, size_t first, size_t size, const int n) {                        \
        const size_t lanes = sizeof(Vector) / sizeof(Real), width = job.width;           \
        const int64_t last = job.bounds[job.n_runs] - 1;                                 \
        Real *left = (Real *)job.left + first, *right = (Real *)job.right + first;       \
        for (ptrdiff_t row = 0; row < job.n_runs; row++) {                               \
            Vector sums[STRIP_VECTORS];                                                  \
            EACH_VECTOR sums[k] = (Vector){0};                                           \
            for (int64_t entry = job.bounds[row]; entry < job.bounds[row + 1]; entry++) { \
                int64_t ahead = entry + ENTRIES_AHEAD < last ? entry + ENTRIES_AHEAD : last; \
                uint64_t column = index_at(job.indices, job.has_wide_indices, entry);    \
                uint64_t later = index_at(job.indices, job.has_wide_indices, ahead);     \
                Real value = ((const Real *)job.values)[entry];                          \
                if (column >= job.n_indexed) return 0;                                   \
                later = (size_t)right + later * width * sizeof(Real);                    \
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
    if (size * (is_double ? 8 : 4) < VECTOR_BYTES)
        return (is_double ? narrow_double_rows : narrow_float_rows)(job, first, size);
    return (is_double ? double_row_strip : float_row_strip)(job, first, size);
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define times_vector_avx2(job, is_double) (abort(), 0)
#define row_strip_avx2(job, is_double, first, size) (abort(), 0)
#endif

#endif
