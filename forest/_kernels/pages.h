/* The inner loop of the page kernel, which pages.pxi explains. */
#ifndef FOREST_PAGES_H
#define FOREST_PAGES_H

#include "vector.h"

/* Leaves whose values have yet to be added to one margin. Each addition waits for the one
 * before, so they are spread over the pages of the next book, where that costs nothing. */
typedef struct {
    const double *values;
    uint32_t leaves[PAGE_TREES];
    size_t count;
    double *margin;
} Backlog;

ALWAYS_INLINE void clear_backlog(Backlog *backlog, size_t n_added, double total) {
    for (size_t i = n_added; i < backlog->count; i++) total += backlog->values[backlog->leaves[i]];
    *backlog->margin = total;
    backlog->count = 0;
}

#ifdef BUILDS_AVX
/* A shuffle picks among 16 bytes, and gives 0 for a negative index. So an index that is
 * lowered by 16 for each bank picks from all banks up to its own. Each bank is XORed with
 * the one before it, which makes all picks but the last cancel. */
ALWAYS_INLINE AVX2 __m256i pick_ranks(const __m256i *banks, int n_banks, __m256i ladder) {
    __m256i rank = _mm256_shuffle_epi8(banks[0], ladder);
    UNROLLED for (int bank = 1; bank < n_banks; bank++) {
        ladder = _mm256_sub_epi8(ladder, _mm256_set1_epi8(16));
        rank ^= _mm256_shuffle_epi8(banks[bank], ladder);
    }
    return rank;
}

/* One row on its way through a book */
typedef struct {
    __m256i banks[MAX_PAGE_LADDERS / 16];
    __m256i at[2];  /* its place in each tree */
    __m256i left;   /* the place of the left children of the next page's splits */
    __m256i bit;    /* that page's among the set bits */
} Reading;

ALWAYS_INLINE AVX2 void turn_page(Reading *reading, int n_banks, const Page *pages, size_t number,
                                  const uint8_t *set_bits) {
    const Page *page = pages + number;
    const __m256i bit = reading->bit;
    UNROLLED for (int half = 0; half < 2; half++) {
        __m256i rank = pick_ranks(reading->banks, n_banks, LOAD(page->ladder + 32 * half));
        __m256i goes_right = _mm256_cmpgt_epi8(rank, LOAD(page->threshold + 32 * half));
        if (set_bits)
            goes_right |= _mm256_cmpeq_epi8(
                LOAD(set_bits + number / 8 * PAGE_TREES + 32 * half) & bit, bit);
        __m256i is_here = _mm256_cmpeq_epi8(reading->at[half], LOAD(page->place + 32 * half));
        reading->at[half] = _mm256_blendv_epi8(
            reading->at[half], _mm256_sub_epi8(reading->left, goes_right), is_here);
    }
    reading->left = _mm256_add_epi8(reading->left, _mm256_set1_epi8(2));
    reading->bit = _mm256_sub_epi8(_mm256_add_epi8(bit, bit),
                                   _mm256_cmpgt_epi8(_mm256_setzero_si256(), bit));
}

ALWAYS_INLINE AVX2 void turn_pages(const Page *pages, size_t n_pages, const int8_t *ranks,
                                   int n_banks, const uint8_t *set_bits, Backlog *backlog,
                                   uint8_t *places) {
    Reading reading;
    __m256i before = reading.at[0] = reading.at[1] = _mm256_setzero_si256();
    reading.left = reading.bit = _mm256_set1_epi8(1);
    UNROLLED for (int bank = 0; bank < n_banks; bank++) {
        __m256i own = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)ranks + bank));
        reading.banks[bank] = own ^ before;
        before = own;
    }
    const size_t n_added = backlog->count < n_pages ? backlog->count : n_pages;
    double total = *backlog->margin;
    for (size_t number = 0; number < n_added; number++) {
        turn_page(&reading, n_banks, pages, number, set_bits);
        total += backlog->values[backlog->leaves[number]];
    }
    clear_backlog(backlog, n_added, total);
    for (size_t number = n_added; number < n_pages; number++)
        turn_page(&reading, n_banks, pages, number, set_bits);
    UNROLLED for (int half = 0; half < 2; half++) STORE(places + 32 * half, reading.at[half]);
}

/* Write the place of the leaf that one row reaches in each tree of a book. `set_bits` is NULL
 * or has a byte for each tree and eight pages: a bit is set where a set sends the row right. */
static AVX2 void turn_pages_avx2(const Page *pages, size_t n_pages, const int8_t *ranks,
                                 size_t n_ladders, const uint8_t *set_bits, Backlog *backlog,
                                 uint8_t *places) {
    /* Constant arguments keep the banks in registers. */
#define TURN(n_banks)                                                                 \
    (set_bits ? turn_pages(pages, n_pages, ranks, n_banks, set_bits, backlog, places) \
              : turn_pages(pages, n_pages, ranks, n_banks, NULL, backlog, places))
    if (n_ladders <= 16) TURN(1);
    else if (n_ladders <= 32) TURN(2);
    else if (n_ladders <= 48) TURN(3);
    else if (n_ladders <= 64) TURN(4);
    else if (n_ladders <= 96) TURN(6);
    else TURN(8);
#undef TURN
}

#else
/* has_avx2() is false wherever this stands in, so it is never called. */
#define turn_pages_avx2(pages, n_pages, ranks, n_ladders, set_bits, backlog, places) abort()
#endif

#endif
