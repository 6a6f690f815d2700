# The page kernel: one row through many small trees at once, a byte for each tree.
#
# A book holds PAGE_TREES trees, and each of its pages one split from every tree. The
# row's place in each tree starts at the root. Page after page, the trees in which it
# stands on that page's split move it to a child. Parents come before their children, so
# after the last page it stands on a leaf in every tree.
#
# Uses: sums.pxi, and the declarations in _inference.pyx.

cdef enum:
    READING_ROWS = 16  # that share a book while it is in the nearest cache
    MAX_SET_RUN_BYTES = 16 * PAGE_TREES  # a bit for each of MAX_PAGES


cdef struct Pages:
    const Page* pages
    const int32_t* book_bounds
    const double* node_values
    # Those of plain splits come first, and the others belong to sets.
    Py_ssize_t n_ladders
    Py_ssize_t n_plain_ladders
    const int32_t* ladder_columns
    const int32_t* missing_left
    SearchTrees cuts
    # Each rung of a set ladder has a row of `set_bits`, in which each book has a run.
    const uint8_t* set_bits
    Py_ssize_t set_row_bytes
    const int32_t* first_set_rows
    const int32_t* set_run_bounds


cdef struct Ranks:
    int8_t plain[MAX_PAGE_LADDERS]
    const uint8_t* set_rows[MAX_SET_LADDERS]


cdef inline void find_ranks(
    const Pages* pages, const int32_t* keys, Ranks* ranks
) noexcept nogil:
    cdef:
        int32_t found[MAX_PAGE_LADDERS + MAX_SET_LADDERS]
        Py_ssize_t i, row, n_plain = pages.n_plain_ladders
    for i in range(pages.n_ladders):
        found[i] = <uint32_t>keys[pages.ladder_columns[i]] + pages.missing_left[i]
    search_row_avx2(&pages.cuts, pages.n_ladders, found, found)
    memset(ranks.plain, 0, sizeof(ranks.plain))
    for i in range(n_plain):
        ranks.plain[i] = found[i] + INT8_MIN
    for i in range(pages.n_ladders - n_plain):
        row = pages.first_set_rows[i] + found[n_plain + i]
        ranks.set_rows[i] = pages.set_bits + row * pages.set_row_bytes


cdef inline const uint8_t* join_set_bits(
    const Pages* pages, const Ranks* ranks, Py_ssize_t book, uint8_t* joined
) noexcept nogil:
    """Combine the rows of the set ladders for one book. Return NULL without sets."""
    cdef:
        Py_ssize_t i, ladder, start, size
        const uint8_t* run
    if not pages.set_bits:
        return NULL
    start = pages.set_run_bounds[book]
    size = pages.set_run_bounds[book + 1] - start
    memcpy(joined, ranks.set_rows[0] + start, size)
    for ladder in range(1, pages.n_ladders - pages.n_plain_ladders):
        run = ranks.set_rows[ladder] + start
        for i in range(size):
            joined[i] |= run[i]
    return joined


cdef avx2_void add_pages(
    const Pages* pages, const Trees* trees, const Values* values, const int32_t* keys,
    Py_ssize_t n_columns, Py_ssize_t n_rows, double* margins, Py_ssize_t stride,
) noexcept nogil:
    """Add every tree to the margins of at most READING_ROWS rows."""
    cdef:
        Ranks ranks[READING_ROWS]
        uint8_t joined[MAX_SET_RUN_BYTES]
        uint8_t places[PAGE_TREES]
        Backlog backlog
        Values by_node = values[0]
        Py_ssize_t book, row, i, first_tree, n_trees
    by_node.dense = backlog.values = pages.node_values
    backlog.count, backlog.margin = 0, margins
    for row in range(n_rows):
        find_ranks(pages, keys + row * n_columns, &ranks[row])
    for book in range((trees.n_trees + PAGE_TREES - 1) // PAGE_TREES):
        first_tree = book * PAGE_TREES
        n_trees = min(trees.n_trees - first_tree, PAGE_TREES)
        for row in range(n_rows):
            turn_pages_avx2(
                pages.pages + pages.book_bounds[book],
                pages.book_bounds[book + 1] - pages.book_bounds[book],
                ranks[row].plain, pages.n_plain_ladders,
                join_set_bits(pages, &ranks[row], book, joined), &backlog, places,
            )
            for i in range(n_trees):
                backlog.leaves[i] = trees.bounds[first_tree + i] + places[i]
            if values.width == 1 and values.all_first_margins_equal:
                backlog.count = n_trees
                backlog.margin = margins + row * stride + values.first_margin[0]
            else:
                add_leaves(
                    &by_node, backlog.leaves, first_tree, n_trees, 1,
                    margins + row * stride, stride,
                )
    clear_backlog(&backlog, 0, backlog.margin[0])
