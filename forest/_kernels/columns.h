/* Turn rows of input into the columns that the bit kernel reads. */
#ifndef FOREST_COLUMNS_H
#define FOREST_COLUMNS_H

#include "vector.h"

#define WINDOW_COLUMNS 8

#ifdef BUILDS_AVX
ALWAYS_INLINE AVX2 __m128 four_cells(const char *row, int first, int is_double) {
    if (is_double) return _mm256_cvtpd_ps(_mm256_loadu_pd((const double *)row + first));
    return _mm_loadu_ps((const float *)row + first);
}

ALWAYS_INLINE AVX2 void transpose_eight_rows(const char *const *rows, int is_double,
                                             float *columns) {
    UNROLLED for (int first = 0; first < WINDOW_COLUMNS; first += 4) {
        __m256 cells[4];
        UNROLLED for (int i = 0; i < 4; i++)
            cells[i] = _mm256_set_m128(four_cells(rows[i + 4], first, is_double),
                                       four_cells(rows[i], first, is_double));
        UNROLLED for (int pair = 0; pair < 2; pair++) {
            __m256 upper = pair ? _mm256_unpackhi_ps(cells[0], cells[1])
                                : _mm256_unpacklo_ps(cells[0], cells[1]);
            __m256 lower = pair ? _mm256_unpackhi_ps(cells[2], cells[3])
                                : _mm256_unpacklo_ps(cells[2], cells[3]);
            float *column = columns + (first + 2 * pair) * COLUMN_ROOM;
            _mm256_storeu_ps(column, _mm256_shuffle_ps(upper, lower, 0x44));
            _mm256_storeu_ps(column + COLUMN_ROOM, _mm256_shuffle_ps(upper, lower, 0xEE));
        }
    }
}

ALWAYS_INLINE AVX2 void transpose_rows(const char *first, ptrdiff_t stride, ptrdiff_t n_rows,
                                       int is_double, float *columns) {
    const char *rows[8];
    ptrdiff_t row = 0;
    for (; row + 8 <= n_rows; row += 8) {
        UNROLLED for (int i = 0; i < 8; i++) rows[i] = first + (row + i) * stride;
        transpose_eight_rows(rows, is_double, columns + row);
    }
    if (row < n_rows) {
        UNROLLED for (int i = 0; i < 8; i++)
            rows[i] = first + (row + i < n_rows ? row + i : row) * stride;
        transpose_eight_rows(rows, is_double, columns + row);
    }
}

/* Copy WINDOW_COLUMNS adjacent cells of each row into as many columns of COLUMN_ROOM words.
 * Doubles are rounded to floats, and cells of four bytes keep their bits. */
static AVX2 void transpose_window_avx2(const char *first, ptrdiff_t stride, ptrdiff_t n_rows,
                                       int is_double, float *columns) {
    if (is_double) transpose_rows(first, stride, n_rows, 1, columns);
    else transpose_rows(first, stride, n_rows, 0, columns);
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

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define transpose_window_avx2(first, stride, n_rows, is_double, columns) abort()
#define find_rows_above_avx2(keys, n_runs, cut, set) abort()
#endif

#endif
