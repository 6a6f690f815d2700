/* Turn rows of input into the columns that the bit kernel reads. */
#ifndef FOREST_COLUMNS_H
#define FOREST_COLUMNS_H

#include "vector.h"

#define WINDOW_COLUMNS 8

typedef enum { KEY_CELLS, FLOAT_CELLS, DOUBLE_CELLS } CellType;

#ifdef BUILDS_AVX
ALWAYS_INLINE AVX2 __m128 four_cells(const char *row, int first, CellType type) {
    if (type == DOUBLE_CELLS) return _mm256_cvtpd_ps(_mm256_loadu_pd((const double *)row + first));
    return _mm_loadu_ps((const float *)row + first);
}

/* The twin of `float32_key` in keys.pxi */
ALWAYS_INLINE AVX2 __m256i eight_keys(__m256 cells, CellType type) {
    const __m256i bits = _mm256_castps_si256(cells), missing = _mm256_set1_epi32(KEY_MISSING);
    if (type == KEY_CELLS) return bits;
    __m256i size = bits & _mm256_set1_epi32(INT32_MAX);
    return _mm256_blendv_epi8(_mm256_sign_epi32(size, bits), missing,
                              _mm256_cmpgt_epi32(size, _mm256_set1_epi32(INFINITY_BITS)));
}

ALWAYS_INLINE AVX2 void transpose_eight_rows(const char *const *rows, CellType type,
                                             int32_t *columns) {
    UNROLLED for (int first = 0; first < WINDOW_COLUMNS; first += 4) {
        __m256 cells[4];
        UNROLLED for (int i = 0; i < 4; i++)
            cells[i] = _mm256_set_m128(four_cells(rows[i + 4], first, type),
                                       four_cells(rows[i], first, type));
        UNROLLED for (int pair = 0; pair < 2; pair++) {
            __m256 upper = pair ? _mm256_unpackhi_ps(cells[0], cells[1])
                                : _mm256_unpacklo_ps(cells[0], cells[1]);
            __m256 lower = pair ? _mm256_unpackhi_ps(cells[2], cells[3])
                                : _mm256_unpacklo_ps(cells[2], cells[3]);
            int32_t *column = columns + (first + 2 * pair) * COLUMN_ROOM;
            STORE(column, eight_keys(_mm256_shuffle_ps(upper, lower, 0x44), type));
            STORE(column + COLUMN_ROOM, eight_keys(_mm256_shuffle_ps(upper, lower, 0xEE), type));
        }
    }
}

ALWAYS_INLINE AVX2 void transpose_rows(const char *first, ptrdiff_t stride, ptrdiff_t n_rows,
                                       CellType type, int32_t *columns) {
    const char *rows[8];
    ptrdiff_t row = 0;
    for (; row + 8 <= n_rows; row += 8) {
        UNROLLED for (int i = 0; i < 8; i++) rows[i] = first + (row + i) * stride;
        transpose_eight_rows(rows, type, columns + row);
    }
    if (row < n_rows) {
        UNROLLED for (int i = 0; i < 8; i++)
            rows[i] = first + (row + i < n_rows ? row + i : row) * stride;
        transpose_eight_rows(rows, type, columns + row);
    }
}

/* Write the float32 keys of WINDOW_COLUMNS adjacent cells of each row to as many columns,
 * which lie COLUMN_ROOM apart. */
static AVX2 void transpose_window_avx2(const char *first, ptrdiff_t stride, ptrdiff_t n_rows,
                                       CellType type, int32_t *columns) {
    if (type == KEY_CELLS) transpose_rows(first, stride, n_rows, KEY_CELLS, columns);
    else if (type == FLOAT_CELLS) transpose_rows(first, stride, n_rows, FLOAT_CELLS, columns);
    else transpose_rows(first, stride, n_rows, DOUBLE_CELLS, columns);
}

/* Asked this way round, a comparison takes its keys straight from memory. */
ALWAYS_INLINE AVX2 __m256i sixteen_below(const int32_t *keys, __m256i bound) {
    return _mm256_packs_epi32(_mm256_cmpgt_epi32(bound, LOAD(keys)),
                              _mm256_cmpgt_epi32(bound, LOAD(keys + 8)));
}

/* Write the set of rows whose keys are above a cut, given `n_runs` of ROW_SET_BYTES keys.
 * It also holds the rows beyond those. */
static AVX2 void find_rows_above_avx2(const int32_t *keys, int n_runs, int32_t cut,
                                      RowSet *set) {
    const __m256i bound = _mm256_set1_epi32(cut + 1);
    __m256i bits[2] = {_mm256_setzero_si256(), _mm256_setzero_si256()};
    for (int run = 0; run < n_runs; run++) {
        UNROLLED for (int half = 0; half < 2; half++) {
            const int32_t *at = keys + ROW_SET_BYTES * run + 32 * half;
            /* Averaging with 0 or 255 shifts a bit in at the top. */
            bits[half] = _mm256_avg_epu8(
                bits[half],
                _mm256_packs_epi16(sixteen_below(at, bound), sixteen_below(at + 16, bound)));
        }
    }
    /* Packing interleaves the two halves of a register. */
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    UNROLLED for (int half = 0; half < 2; half++)
        STORE(set->words + 4 * half,
              ~_mm256_permutevar8x32_epi32(_mm256_srli_epi32(bits[half], 8 - n_runs), order));
}

#else
/* has_avx2() is false wherever these stand in, so they are never called. */
#define transpose_window_avx2(first, stride, n_rows, type, columns) abort()
#define find_rows_above_avx2(keys, n_runs, cut, set) abort()
#endif

#endif
