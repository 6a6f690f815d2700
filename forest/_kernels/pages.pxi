# The page kernel: one row through all the splits of a page at once.
#
# A page holds one or more small trees, a byte for each split. Shuffles fetch each
# split's rank and choose its child. Shuffling those children by themselves then doubles
# the steps taken, until each split, and so each root, knows the row's leaf.
#
# Uses: keys.pxi, sums.pxi, and the declarations in _inference.pyx.

cdef enum:
    TURN_PLACES = PAGES_AT_ONCE * PAGE_PLACES


cdef struct Pages:
    const Page* pages
    const int32_t* roots  # each tree's place, counted over all pages
    const double* values  # of the leaf at each place
    int n_doublings
    Py_ssize_t n_ladders
    const int32_t* ladder_columns
    const int32_t* cut_bounds
    const int32_t* cuts
    bint cuts_are_ranks  # whether each ladder's are consecutive numbers


cdef inline void rank_for_pages(
    const Pages* pages, const int32_t* keys, uint8_t* ranks
) noexcept nogil:
    cdef:
        int32_t chosen[MAX_PAGE_LADDERS]
        int32_t below[MAX_PAGE_LADDERS]
        const int32_t* bounds = pages.cut_bounds
        Py_ssize_t i
    for i in range(pages.n_ladders):
        chosen[i] = keys[pages.ladder_columns[i]]
    if pages.cuts_are_ranks:
        for i in range(pages.n_ladders):
            below[i] = count_ranks_below(
                pages.cuts[bounds[i]], bounds[i + 1] - bounds[i], chosen[i]
            )
    else:
        count_below_own(pages.cuts, bounds, pages.n_ladders, chosen, below)
    for i in range(pages.n_ladders):
        ranks[i] = below[i] | -(chosen[i] == KEY_MISSING)


cdef void add_pages(
    const Pages* pages, const Values* values, Py_ssize_t n_trees, const int32_t* keys,
    double* margins,
) noexcept nogil:
    """Add every tree to one row's margins."""
    cdef:
        uint8_t ranks[MAX_PAGE_LADDERS]
        uint8_t leaves[2 * TURN_PLACES]
        const int32_t* first_margin = values.first_margin
        bint has_one_margin = values.all_first_margins_equal
        double value, total = margins[first_margin[0]]
        Py_ssize_t root, leaf, tree = 0, first = 0
    memset(ranks, 0, sizeof(ranks))
    rank_for_pages(pages, keys, ranks)
    while tree < n_trees:
        # The leaves that are added are those of the turn before, which are ready.
        if first <= pages.roots[n_trees - 1]:
            turn_pages_avx512(
                pages.pages + first // PAGE_PLACES, pages.n_doublings, ranks,
                leaves + (first & TURN_PLACES),
            )
        while tree < n_trees and pages.roots[tree] < first:
            root = pages.roots[tree]
            leaf = leaves[root & (2 * TURN_PLACES - 1)]
            value = pages.values[(root & -PAGE_PLACES) + leaf]
            if has_one_margin:
                total += value
            else:
                margins[first_margin[tree]] += value
            tree += 1
        first += TURN_PLACES
    if has_one_margin:
        margins[first_margin[0]] = total
