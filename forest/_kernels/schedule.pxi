# Take a block of rows through the kernels in the order that a plan asks for.
#
# A block is cut into stretches, which go through the tops of all trees; a stretch into
# spans, whose keys are held together and meet one tree after another; and a span into
# groups of at most GROUP_SIZE pairs of a row and a tree, which walk together.
#
# Uses: bits.pxi, keys.pxi, linear.pxi, pages.pxi, sorting.pxi, sums.pxi, walk.pxi, and
# the declarations in _inference.pyx.

cdef enum:
    GROUP_SIZE = 2048


cdef struct Job:
    const Reader* reader
    const Trees* trees
    const Values* values
    const Linear* linear
    const OutputTransform* transform
    const Tops* tops  # or NULL, to walk from the roots
    const Pages* pages  # or NULL; they give margins only
    Pace pace
    Py_ssize_t stretch_rows
    Py_ssize_t span_rows
    Py_ssize_t min_sorted_rows
    double row_cost
    Block block
    # The result is one of three arrays, and the others are NULL.
    double* margins  # of shape (rows, stride)
    Py_ssize_t stride
    bint as_responses
    uint32_t* leaves  # (trees, rows)
    double* linear_values  # (rows, trees)
    # Scratch
    Cursors* cursors
    uint32_t* starts
    uint32_t* tags
    uint32_t* found
    int32_t* keys
    uint8_t* exits
    Py_ssize_t exit_stride
    double* sums
    uint32_t* sorted_places
    void* unsorted  # keys, and later margins
    Tile tile


cdef inline bint adds_at_exits(const Job* job) noexcept nogil:
    return job.tops and job.tops.exit_values and job.margins


cdef inline bint keys_come_first(const Job* job) noexcept nogil:
    """Tell whether the tops read rows of keys, which the walk then reads again.

    Otherwise they read the dense block itself, and each span's keys are made later.
    """
    return (
        job.tops and not job.block.indptr and not adds_at_exits(job)
        and job.span_rows >= min(job.stretch_rows, job.block.n_rows)
    )


cdef inline bint sorts_rows(const Job* job, Py_ssize_t n_rows) noexcept nogil:
    return (
        0 < job.min_sorted_rows <= n_rows and keys_come_first(job)
        and job.margins and not job.linear.constants
    )


cdef inline void* carve(size_t* free, size_t size) noexcept nogil:
    cdef size_t start = free[0]
    free[0] += (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    return <void*>start


cdef size_t place_scratch(Job* job, size_t address) noexcept nogil:
    """Lay the job's scratch out from an aligned address, and return its end."""
    cdef:
        const Tops* tops = job.tops
        const int32_t* indptr = job.block.indptr
        Py_ssize_t n_rows = min(job.stretch_rows, job.block.n_rows)
        Py_ssize_t n_keys = min(job.span_rows, n_rows) * job.reader.n_columns
        Py_ssize_t n_entries = indptr[job.block.n_rows] if indptr else 0
        Py_ssize_t group_size = min(GROUP_SIZE, n_rows * job.trees.n_trees)
    if adds_at_exits(job) or (job.pages and job.margins):
        group_size = 0
    job.cursors = <Cursors*>carve(&address, sizeof(Cursors))
    job.starts = <uint32_t*>carve(&address, 4 * group_size)
    job.tags = <uint32_t*>carve(&address, 4 * group_size)
    job.found = <uint32_t*>carve(&address, 4 * group_size)
    # `advance_one_row_avx2` loads whole registers of keys, however short the row.
    job.keys = <int32_t*>carve(&address, 4 * (n_keys + HELD_KEYS))
    if sorts_rows(job, n_rows):
        job.sorted_places = <uint32_t*>carve(&address, 4 * n_rows)
        job.unsorted = carve(&address, max(4 * n_keys, 8 * n_rows * job.stride))
    if tops:
        job.exit_stride = (n_rows + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
        job.exits = <uint8_t*>carve(
            &address,
            FUSED_TREES * TILE_ROWS if adds_at_exits(job)
            else job.trees.n_trees * job.exit_stride,
        )
        job.sums = <double*>carve(&address, 2 * TILE_ROWS * sizeof(double))
        job.tile.window.keys = <int32_t*>carve(
            &address, 4 * WINDOW_COLUMNS * COLUMN_ROOM
        )
        job.tile.set_of_test = <uint32_t*>carve(&address, 4 * tops.n_tests)
        job.tile.position = <int32_t*>carve(&address, 4 * (tops.max_cuts + 2))
        job.tile.entry_bounds = <int32_t*>carve(&address, 4 * (tops.n_ladders + 2))
        job.tile.entry_keys = <int32_t*>carve(&address, 4 * n_entries)
        job.tile.entry_rows = <int32_t*>carve(&address, 4 * n_entries)
        job.tile.sets = <RowSet*>carve(&address, sizeof(RowSet) * tops.n_row_sets)
    return address


cdef void add_whole_trees(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Add every tree to a tile's margins, when no tree is larger than its top."""
    cdef:
        const Tops* tops = job.tops
        const Values* values = job.values
        const double* tables[FUSED_TREES]
        Py_ssize_t tree, margin, n_fused, turn = 0
    while turn < job.trees.n_trees:
        margin = values.first_margin[tops.adding_order[turn]]
        n_fused = 0
        while n_fused < FUSED_TREES and turn < job.trees.n_trees:
            tree = tops.adding_order[turn]
            if values.first_margin[tree] != margin:
                break
            find_exits(tops, &job.tile, tree, job.exits + n_fused * TILE_ROWS)
            tables[n_fused] = (
                tops.exit_values + (tops.split_bounds[tree] + tree) * values.width
            )
            n_fused += 1
            turn += 1
        add_exits(
            tables, n_fused, values.width, job.exits, stop - start,
            job.margins + start * job.stride + margin, job.stride,
        )


cdef void add_small_trees(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Do the same when each tree's values fit in AVX-512's registers."""
    cdef:
        const Tops* tops = job.tops
        const int32_t* first_margin = job.values.first_margin
        Py_ssize_t width = job.values.width, n_rows = stop - start
        Py_ssize_t tree, margin, i, turn = 0
        double* margins
    while turn < job.trees.n_trees:
        margin = first_margin[tops.adding_order[turn]]
        margins = job.margins + start * job.stride + margin
        for i in range(width):
            load_sums(job.sums + i * TILE_ROWS, margins + i, n_rows, job.stride)
        while turn < job.trees.n_trees:
            tree = tops.adding_order[turn]
            if first_margin[tree] != margin:
                break
            find_exits(tops, &job.tile, tree, job.exits)
            for i in range(width):
                add_exits_avx512(
                    tops.exit_halves + 2 * tops.n_slots * (tree * width + i),
                    tops.n_slots, job.exits, n_rows, job.sums + i * TILE_ROWS,
                )
            turn += 1
        for i in range(width):
            store_sums(job.sums + i * TILE_ROWS, margins + i, n_rows, job.stride)


cdef void run_tops(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Send a stretch through the tops."""
    cdef:
        Py_ssize_t tree, tile_stop, n_rows, tile = start
        Py_ssize_t n_columns = job.reader.n_columns
        const int32_t* keys = NULL
    while tile < stop:
        tile_stop = min(tile + TILE_ROWS, stop)
        n_rows = tile_stop - tile
        if keys_come_first(job):
            keys = job.keys + (tile - start) * n_columns
        if job.block.indptr:
            build_sparse_tile(
                job.tops, &job.tile, job.reader, &job.block, tile, tile_stop
            )
        elif job.tops.avx2:
            build_dense_tile_avx2(
                job.tops, &job.tile, job.reader, &job.block, tile, n_rows, keys
            )
        else:
            build_dense_tile(
                job.tops, &job.tile, job.reader, &job.block, tile, n_rows, keys, False
            )
        if adds_at_exits(job) and job.tops.exit_halves:
            add_small_trees(job, tile, tile_stop)
        elif adds_at_exits(job):
            add_whole_trees(job, tile, tile_stop)
        else:
            for tree in range(job.trees.n_trees):
                find_exits(
                    job.tops, &job.tile, tree,
                    job.exits + tree * job.exit_stride + tile - start,
                )
        tile = tile_stop


cdef void deliver_linear_leaves(
    Job* job, const uint32_t* leaves, Py_ssize_t first_tree, Py_ssize_t n_trees,
    Py_ssize_t start, Py_ssize_t n_rows,
) noexcept nogil:
    cdef:
        Py_ssize_t tree, row, leaf
        double value
    for tree in range(first_tree, first_tree + n_trees):
        for row in range(start, start + n_rows):
            leaf = leaves[row - start]
            value = linear_value(
                job.linear, job.reader, &job.block, row, leaf, job.values.dense[leaf]
            )
            if job.margins:
                job.margins[row * job.stride + job.values.first_margin[tree]] += value
            else:
                job.linear_values[row * job.trees.n_trees + tree] = value
        leaves += n_rows


cdef void run_group(
    Job* job, Py_ssize_t first_tree, Py_ssize_t n_trees, Py_ssize_t start,
    Py_ssize_t n_rows, const Pace* span_pace, Py_ssize_t first_row,
    const uint8_t* exits,
) noexcept nogil:
    """Walk some rows through some trees, and deliver their leaves."""
    cdef:
        Group group = Group(
            n_trees * n_rows, job.keys + first_row * job.reader.n_columns, first_tree,
            first_row, job.starts, job.tags, job.found, job.leaves != NULL,
        )
        const Tops* tops = job.tops
        const uint32_t* exit_nodes
        const uint8_t* taken
        uint32_t* starts = job.starts
        Pace pace = span_pace[0]
        Py_ssize_t row, tree

    if tops:
        pace.max_steps = 0
        for tree in range(first_tree, first_tree + n_trees):
            pace.max_steps = max(pace.max_steps, tops.steps_left[tree])
            exit_nodes = tops.exit_nodes + tops.split_bounds[tree] + tree
            taken = exits + tree * job.exit_stride
            for row in range(n_rows):
                starts[row] = exit_nodes[taken[row]]
            starts += n_rows
    elif n_rows == 1:
        group.starts = <const uint32_t*>job.trees.bounds + first_tree
    else:
        for tree in range(first_tree, first_tree + n_trees):
            for row in range(n_rows):
                starts[row] = job.trees.bounds[tree]
            starts += n_rows
    walk(job.trees, &pace, &group, job.cursors)
    deliver(job, job.found, first_tree, n_trees, start, n_rows)


cdef inline void deliver(
    Job* job, const uint32_t* found, Py_ssize_t first_tree, Py_ssize_t n_trees,
    Py_ssize_t start, Py_ssize_t n_rows,
) noexcept nogil:
    """Put what some rows found in some trees into the result."""
    cdef Py_ssize_t i
    if job.leaves:
        for i in range(n_trees):
            memcpy(
                job.leaves + (first_tree + i) * job.block.n_rows + start,
                found + i * n_rows, n_rows * sizeof(uint32_t),
            )
    elif job.linear.constants:
        deliver_linear_leaves(job, found, first_tree, n_trees, start, n_rows)
    else:
        add_leaves(
            job.values, found, first_tree, n_trees, n_rows,
            job.margins + start * job.stride, job.stride,
        )


cdef inline Py_ssize_t rows_in_a_group(
    Py_ssize_t n_rows, Py_ssize_t n_columns
) noexcept nogil:
    return min(n_rows, GROUP_SIZE, 1 + TAG_ROW_MASK // n_columns)


cdef inline void write_tags(
    uint32_t* tags, uint32_t n_trees, uint32_t n_rows, uint32_t n_columns
) noexcept nogil:
    cdef uint32_t i
    for i in range(n_rows):
        tags[i] = i * ((1 << TAG_NUMBER_SHIFT) + n_columns)
    if n_rows == 1:
        for i in range(n_trees):
            tags[i] = i << TAG_NUMBER_SHIFT
    else:
        for i in range(n_rows, n_trees * n_rows):
            tags[i] = tags[i - n_rows] + (n_rows << TAG_NUMBER_SHIFT)


cdef void run_span(
    Job* job, Py_ssize_t start, Py_ssize_t n_rows, const uint8_t* exits
) noexcept nogil:
    """Walk the rows whose keys are held through every tree."""
    cdef:
        Py_ssize_t n_columns = job.reader.n_columns
        Py_ssize_t group_rows = rows_in_a_group(n_rows, n_columns)
        Py_ssize_t row, n_trees, tree = 0, group_trees = 1
        Pace pace = job.pace
    if group_rows == n_rows and n_rows <= MAX_CURSORS:
        group_trees = min(GROUP_SIZE // n_rows, job.trees.n_trees)
    if n_rows == 1 and n_columns <= HELD_KEYS and pace.avx2 and not pace.looks_ahead:
        pace.n_keys_in_registers = n_columns
    plan_streams(job.trees, n_rows, 4 * n_columns, &pace, job.cursors)
    write_tags(job.tags, group_trees, group_rows, n_columns)
    while tree < job.trees.n_trees:
        n_trees = min(group_trees, job.trees.n_trees - tree)
        row = 0
        while row < n_rows:
            run_group(
                job, tree, n_trees, start + row, min(group_rows, n_rows - row), &pace,
                row, exits + row if exits else NULL,
            )
            row += group_rows
        tree += n_trees


cdef void run_pages(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t row = start, n_columns = job.reader.n_columns
    while row < stop:
        add_pages(
            job.pages, job.trees, job.values, job.keys + (row - start) * n_columns,
            n_columns, min(stop - row, READING_ROWS), job.margins + row * job.stride,
            job.stride,
        )
        row += READING_ROWS


cdef void read_sorted_keys(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef:
        Py_ssize_t n_columns = job.reader.n_columns, n_rows = stop - start, row = 0
        Py_ssize_t group_rows = rows_in_a_group(n_rows, n_columns)
        int32_t* given = <int32_t*>job.unsorted
        Pace pace = job.pace
        Group group
    read_dense(job.reader, &job.block, start, stop, given, pace.avx2)
    pace.first_steps = pace.max_steps = SORTING_STEPS
    stop_streams(&pace, job.cursors)
    write_tags(job.tags, 1, group_rows, n_columns)
    memset(job.starts, 0, 4 * group_rows)  # the first tree's root
    while row < n_rows:
        group = Group(
            min(group_rows, n_rows - row), given + row * n_columns, 0, row, job.starts,
            job.tags, job.sorted_places + row, True,
        )
        walk(job.trees, &pace, &group, job.cursors)
        row += group_rows
    rank_rows(job.sorted_places, n_rows, job.trees.bounds[1])
    sort_keys(given, job.sorted_places, n_rows, n_columns, job.keys)


cdef void run_stretch(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t span_stop, span = start
    if sorts_rows(job, stop - start):
        read_sorted_keys(job, start, stop)
    elif keys_come_first(job):
        read_dense(job.reader, &job.block, start, stop, job.keys, job.pace.avx2)
    if job.tops:
        run_tops(job, start, stop)
    while span < stop and not adds_at_exits(job):
        span_stop = min(span + job.span_rows, stop)
        if job.block.indptr:
            write_entries(job.reader, &job.block, span, span_stop, job.keys, False)
        elif not keys_come_first(job):
            read_dense(job.reader, &job.block, span, span_stop, job.keys, job.pace.avx2)
        if job.pages and job.margins:
            run_pages(job, span, span_stop)
        else:
            run_span(
                job, span, span_stop - span,
                job.exits + (span - start) if job.tops else NULL,
            )
        if job.block.indptr:
            write_entries(job.reader, &job.block, span, span_stop, job.keys, True)
        span = span_stop
    if sorts_rows(job, stop - start):
        unsort_margins(
            job.margins + start * job.stride, job.sorted_places, stop - start,
            job.stride, <double*>job.unsorted,
        )


cdef Py_ssize_t run_job(Job* job) noexcept nogil:
    """Fill in the result. Return -1, or the first cell that the model refuses."""
    cdef:
        Py_ssize_t n_columns = job.reader.n_columns, n_rows = job.block.n_rows
        Py_ssize_t row, cell, stop, start = 0
    if job.block.indptr:
        for row in range(min(job.span_rows, job.stretch_rows, n_rows)):
            memcpy(job.keys + row * n_columns, job.reader.absent_keys, 4 * n_columns)
    while start < n_rows:
        stop = min(start + job.stretch_rows, n_rows)
        cell = find_refused_cell(job.reader, &job.block, start, stop, job.pace.avx2)
        if cell >= 0:
            return cell
        if job.margins:
            start_rows(
                job.transform, job.margins + start * job.stride, stop - start,
                job.stride,
            )
        run_stretch(job, start, stop)
        if job.margins:
            finish_rows(
                job.transform, job.as_responses, job.margins + start * job.stride,
                stop - start, job.stride,
            )
        start = stop
    return -1
