# Take a block of rows through the kernels in the order that a plan asks for.
#
# A block is cut into stretches, which go through the tops of all trees; a stretch into
# spans, whose keys are held together and meet one tree after another; and a span into
# groups of at most MAX_CURSORS rows and trees, which walk together.

cdef enum:
    GROUP_ROWS = 128
    CACHE_LINE = 64


cdef struct Job:
    const Reader* reader
    const Trees* trees
    const Values* values
    const Linear* linear
    const Head* head
    const Tops* tops  # or NULL, to walk from the roots
    Pace pace
    Py_ssize_t stretch_rows
    Py_ssize_t span_rows
    Block block
    # The result is one of three arrays, and the others are NULL.
    double* margins  # of shape (rows, stride)
    Py_ssize_t stride
    bint as_responses
    uint32_t* leaves  # (trees, rows)
    double* linear_values  # (rows, trees)
    # Scratch
    Cursors* cursors
    int32_t* keys
    uint8_t* exits
    Py_ssize_t exit_stride
    Tile tile


cdef inline bint adds_at_exits(const Job* job) noexcept nogil:
    return job.tops and job.tops.exit_values and job.margins


cdef inline void* carve(size_t* free, size_t size) noexcept nogil:
    free[0] += (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    return <void*>(free[0] - (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)


cdef size_t place_scratch(Job* job, size_t address) noexcept nogil:
    """Lay the job's scratch out from an aligned address, and return its end."""
    cdef:
        const Tops* tops = job.tops
        const int32_t* indptr = job.block.indptr
        Py_ssize_t n_rows = min(job.stretch_rows, job.block.n_rows)
        Py_ssize_t n_keys = min(job.span_rows, n_rows) * job.reader.n_columns
        Py_ssize_t n_entries = indptr[job.block.n_rows] if indptr else 0
    job.cursors = <Cursors*>carve(&address, sizeof(Cursors))
    job.keys = <int32_t*>carve(&address, 4 * (n_keys + HELD_KEYS))
    if tops:
        job.exit_stride = (n_rows + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
        job.exits = <uint8_t*>carve(
            &address,
            FUSED_TREES * TILE_ROWS if adds_at_exits(job)
            else job.trees.n_trees * job.exit_stride,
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
            find_exits(
                tops, &job.tile, tree, job.pace.avx2, job.exits + n_fused * TILE_ROWS
            )
            tables[n_fused] = (
                tops.exit_values + (tops.split_bounds[tree] + tree) * values.width
            )
            n_fused += 1
            turn += 1
        add_exits(
            tables, n_fused, values.width, job.exits, stop - start,
            job.margins + start * job.stride + margin, job.stride,
        )


cdef void run_tops(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Send a stretch through the tops. If it is dense, its keys have been read."""
    cdef:
        Py_ssize_t tree, tile_stop, tile = start, n_columns = job.reader.n_columns
    while tile < stop:
        tile_stop = min(tile + TILE_ROWS, stop)
        if job.block.indptr:
            build_sparse_tile(
                job.tops, &job.tile, job.reader, &job.block, tile, tile_stop
            )
        else:
            build_dense_tile(
                job.tops, &job.tile, job.keys + (tile - start) * n_columns, n_columns,
                tile_stop - tile,
            )
        if adds_at_exits(job):
            add_whole_trees(job, tile, tile_stop)
        else:
            for tree in range(job.trees.n_trees):
                find_exits(
                    job.tops, &job.tile, tree, job.pace.avx2,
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
            leaf = job.trees.nodes[leaves[row - start]].threshold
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
    Py_ssize_t n_rows, const int32_t* keys, const uint8_t* exits,
) noexcept nogil:
    """Walk a few rows through a few trees, and deliver their leaves."""
    cdef:
        uint32_t room[MAX_CURSORS]
        const uint32_t* leaves
        const Tops* tops = job.tops
        uint32_t* nodes = job.cursors.node[0]
        uint32_t* tags = job.cursors.tag
        const uint32_t* exit_nodes
        const uint8_t* taken
        Pace pace = job.pace
        uint32_t tag, next_row = (1 << TAG_NUMBER_SHIFT) + job.reader.n_columns
        Py_ssize_t i, row, tree

    if n_rows == 1 and not tops:
        pace.holds_keys = (
            pace.avx2 and not pace.looks_ahead and job.reader.n_columns <= HELD_KEYS
        )
        memcpy(nodes, job.trees.bounds + first_tree, n_trees * sizeof(uint32_t))
        for i in range(n_trees):
            tags[i] = <uint32_t>i << TAG_NUMBER_SHIFT
    else:
        pace.max_steps = 0 if tops else pace.max_steps
        for i in range(n_trees):
            tree = first_tree + i
            if tops:
                pace.max_steps = max(pace.max_steps, tops.steps_left[tree])
                exit_nodes = tops.exit_nodes + tops.split_bounds[tree] + tree
                taken = exits + tree * job.exit_stride
                for row in range(n_rows):
                    nodes[row] = exit_nodes[taken[row]]
            else:
                for row in range(n_rows):
                    nodes[row] = job.trees.bounds[tree]
            tag = <uint32_t>(i * n_rows) << TAG_NUMBER_SHIFT
            for row in range(n_rows):
                tags[row] = tag
                tag += next_row
            nodes += n_rows
            tags += n_rows

    leaves = walk(job.trees, &pace, keys, job.cursors, n_trees * n_rows, room)

    if job.linear.constants and not job.leaves:
        deliver_linear_leaves(job, leaves, first_tree, n_trees, start, n_rows)
    elif job.margins:
        add_leaves(
            job.values, job.trees.nodes, leaves, first_tree, n_trees, n_rows,
            job.margins + start * job.stride, job.stride,
        )
    else:
        for i in range(n_trees):
            memcpy(
                job.leaves + (first_tree + i) * job.block.n_rows + start,
                leaves + i * n_rows, n_rows * sizeof(uint32_t),
            )


cdef inline void prefetch_tree(
    const Trees* trees, Py_ssize_t tree, Py_ssize_t n_rows
) noexcept nogil:
    """Stream a tree into the cache, if the rows are about to touch most of it."""
    cdef:
        const char* line = <const char*>(trees.nodes + trees.bounds[tree])
        const char* end = <const char*>(trees.nodes + trees.bounds[tree + 1])
    if end - line <= min(2 * CACHE_LINE * n_rows, MAX_PREFETCH_BYTES):
        while line < end:
            prefetch(line)
            line += CACHE_LINE


cdef inline void prefetch_keys(
    const Job* job, Py_ssize_t row, Py_ssize_t n_rows, Py_ssize_t span_rows
) noexcept nogil:
    """Stream a group's keys in, if they are too wide for the processor to foresee."""
    cdef:
        Py_ssize_t row_bytes = 4 * job.reader.n_columns
        const char* line = <const char*>job.keys + row * row_bytes
        const char* end = line + n_rows * row_bytes
    if row_bytes > 3 * CACHE_LINE and span_rows * row_bytes > MAX_PREFETCH_BYTES:
        while line < end:
            prefetch(line)
            line += CACHE_LINE


cdef void run_span(
    Job* job, Py_ssize_t start, Py_ssize_t n_rows, const uint8_t* exits
) noexcept nogil:
    """Walk the rows whose keys are held through every tree."""
    cdef:
        Py_ssize_t group_rows = min(n_rows, GROUP_ROWS)
        Py_ssize_t group_trees = 1 if n_rows >= GROUP_ROWS else MAX_CURSORS // n_rows
        Py_ssize_t row, n_trees, tree = 0
    while tree < job.trees.n_trees:
        n_trees = min(group_trees, job.trees.n_trees - tree)
        if n_trees == 1:
            prefetch_tree(job.trees, tree, n_rows)
        row = 0
        while row < n_rows:
            prefetch_keys(job, row, min(group_rows, n_rows - row), n_rows)
            run_group(
                job, tree, n_trees, start + row, min(group_rows, n_rows - row),
                job.keys + row * job.reader.n_columns, exits + row if exits else NULL,
            )
            row += group_rows
        tree += n_trees


cdef void run_stretch(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t span_stop, span = start
    if not job.block.indptr:
        read_dense(job.reader, &job.block, start, stop, job.keys)
    if job.tops:
        run_tops(job, start, stop)
    while span < stop and not adds_at_exits(job):
        span_stop = min(span + job.span_rows, stop)
        if job.block.indptr:
            write_entries(job.reader, &job.block, span, span_stop, job.keys, False)
        run_span(
            job, span, span_stop - span,
            job.exits + (span - start) if job.tops else NULL,
        )
        if job.block.indptr:
            write_entries(job.reader, &job.block, span, span_stop, job.keys, True)
        span = span_stop


cdef Py_ssize_t run_job(Job* job) noexcept nogil:
    """Fill in the result. Return -1, or the first cell that the model refuses."""
    cdef:
        Py_ssize_t n_columns = job.reader.n_columns, n_rows = job.block.n_rows
        Py_ssize_t i, row, cell, stop, start = 0
    if job.block.indptr:
        for row in range(min(job.span_rows, job.stretch_rows, n_rows)):
            memcpy(job.keys + row * n_columns, job.reader.absent_keys, 4 * n_columns)
    while start < n_rows:
        stop = min(start + job.stretch_rows, n_rows)
        cell = find_refused_cell(job.reader, &job.block, start, stop)
        if cell >= 0:
            return cell
        for row in range(start, stop if job.margins else start):
            for i in range(job.head.n_margins):
                job.margins[row * job.stride + i] = job.head.start[i]
        run_stretch(job, start, stop)
        if job.margins:
            finish_rows(
                job.head, job.as_responses, job.margins + start * job.stride,
                stop - start, job.stride,
            )
        start = stop
    return -1
