# Add leaves to margins, always in the order of the trees, and apply the link.
#
# Uses: the declarations in _inference.pyx.

cdef enum:
    FEW_MARGINS = 4

# As in forest.core.tasks.Link
cdef enum:
    IDENTITY, SIGMOID, SOFTMAX, EXP, SOFTPLUS, SIGNED_SQUARE, STEP, MEAN_AND_VARIANCE
    SORTED, SOFTPLUS_GAPS, CAPPED_EXP


cdef struct Term:
    double value
    int32_t margin
    int32_t next  # of the same leaf, or 0


cdef struct Values:
    Py_ssize_t width
    const double* dense
    # Where most values are zero, as in pure leaves: the others, each leaf's first at
    # the number of its row. Else NULL.
    const Term* terms
    const int32_t* first_margin
    bint all_first_margins_equal


cdef struct OutputTransform:
    Py_ssize_t n_margins
    const double* start
    const double* divisor
    const double* offset
    int link
    double scale
    Py_ssize_t n_targets
    const int32_t* target_bounds
    bint adds_complement


cdef inline void add_dense(
    const Values* values, Py_ssize_t width, const uint32_t* leaves, Py_ssize_t n_rows,
    double* margins, Py_ssize_t stride,
) noexcept nogil:
    cdef:
        const double* dense = values.dense
        const double* leaf
        double first, second
        Py_ssize_t row, i
    for row in range(n_rows):
        leaf = dense + leaves[row] * width
        if width == 2:
            # Both are read before either is written, so they become one addition.
            first, second = margins[0] + leaf[0], margins[1] + leaf[1]
            margins[0], margins[1] = first, second
        else:
            for i in range(width):
                margins[i] += leaf[i]
        margins += stride


cdef inline void add_terms(
    const Values* values, const uint32_t* leaves, Py_ssize_t n_rows, double* margins,
    Py_ssize_t stride,
) noexcept nogil:
    cdef:
        const Term* terms = values.terms
        const Term* term
        Py_ssize_t row
    for row in range(n_rows):
        term = terms + leaves[row]
        margins[term.margin] += term.value
        while term.next:
            term = terms + term.next
            margins[term.margin] += term.value
        margins += stride


cdef inline void add_to_one_row(
    const double* dense, Py_ssize_t width, const uint32_t* leaves, Py_ssize_t n_trees,
    double* margins,
) noexcept nogil:
    """Keep one or two sums in registers, where a store would delay the next tree."""
    cdef:
        Py_ssize_t tree, last = width - 1
        double first = margins[0], second = margins[last]
        const double* leaf
    for tree in range(n_trees):
        leaf = dense + leaves[tree] * width
        first += leaf[0]
        second += leaf[last]
    margins[0], margins[last] = first, second


cdef void add_leaves(
    const Values* values, const uint32_t* leaves, Py_ssize_t first_tree,
    Py_ssize_t n_trees, Py_ssize_t n_rows, double* margins, Py_ssize_t stride,
) noexcept nogil:
    """Add the values in the rows `leaves`, of shape (n_trees, n_rows), to margins."""
    cdef:
        double* target = margins + values.first_margin[first_tree]
        Py_ssize_t tree
    if n_rows == 1 and values.width <= 2 and values.all_first_margins_equal:
        if values.width == 1:
            add_to_one_row(values.dense, 1, leaves, n_trees, target)
        else:
            add_to_one_row(values.dense, 2, leaves, n_trees, target)
        return
    if n_rows == 1 and values.width == 1:
        for tree in range(first_tree, first_tree + n_trees):
            target = margins + values.first_margin[tree]
            target[0] += values.dense[leaves[tree - first_tree]]
        return
    for tree in range(first_tree, first_tree + n_trees):
        target = margins + values.first_margin[tree]
        if values.terms:
            add_terms(values, leaves, n_rows, target, stride)
        elif values.width == 1:
            add_dense(values, 1, leaves, n_rows, target, stride)
        elif values.width == 2:
            add_dense(values, 2, leaves, n_rows, target, stride)
        else:
            add_dense(values, values.width, leaves, n_rows, target, stride)
        leaves += n_rows


cdef inline void load_sums(
    double* sums, const double* margins, Py_ssize_t n_rows, Py_ssize_t stride
) noexcept nogil:
    """Put one margin of a tile's rows in the order that `add_exits_avx512` keeps."""
    cdef Py_ssize_t place, row, first
    if n_rows < TILE_ROWS:
        memset(sums, 0, TILE_ROWS * sizeof(double))
    for place in range(64):
        first = row_of_sum(place)
        for row in range(first, n_rows, 64):
            sums[row - first + place] = margins[row * stride]


cdef inline void store_sums(
    const double* sums, double* margins, Py_ssize_t n_rows, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t place, row, first
    for place in range(64):
        first = row_of_sum(place)
        for row in range(first, n_rows, 64):
            margins[row * stride] = sums[row - first + place]


cdef inline void softmax(double* margins, Py_ssize_t count) noexcept nogil:
    cdef:
        double largest = margins[0], total = 0
        Py_ssize_t i
    for i in range(count):
        largest = max(largest, margins[i])
    for i in range(count):
        margins[i] = exp(margins[i] - largest)
        total += margins[i]
    for i in range(count):
        margins[i] /= total


cdef inline void sort_few(double* margins, Py_ssize_t count) noexcept nogil:
    """Sort by insertion, with NaN last: quantiles are few, and seldom out of order."""
    cdef Py_ssize_t i, j
    for i in range(1, count):
        for j in range(i, 0, -1):
            if margins[j - 1] <= margins[j] or margins[j] != margins[j]:
                break
            margins[j - 1], margins[j] = margins[j], margins[j - 1]


cdef inline double linked(int link, double margin, Py_ssize_t index) noexcept nogil:
    if link == SIGMOID:
        return 1 / (1 + exp(-margin))
    if link == EXP:
        return exp(margin)
    if link == CAPPED_EXP:
        return exp(19 if margin > 19 else -19 if margin < -19 else margin)
    if link == SOFTPLUS:
        return max(margin, 0.0) + log1p(exp(-fabs(margin)))
    if link == SIGNED_SQUARE:
        return margin * fabs(margin)
    if link == STEP:
        return margin > 0
    if link == MEAN_AND_VARIANCE and index:
        return exp(2 * margin)
    return margin


cdef inline void link_row(const OutputTransform* transform, double* row) noexcept nogil:
    """Turn one row's margins into responses, in place."""
    cdef:
        const int32_t* bounds = transform.target_bounds
        Py_ssize_t i
    for i in range(transform.n_margins):
        row[i] = linked(transform.link, transform.scale * row[i], i)
    if transform.link == SOFTMAX:
        for i in range(transform.n_targets):
            softmax(row + bounds[i], bounds[i + 1] - bounds[i])
    elif transform.link == SORTED:
        sort_few(row, transform.n_margins)
    elif transform.link == SOFTPLUS_GAPS:
        for i in range(1, transform.n_margins):
            row[i] = row[i - 1] + (1e-6 + linked(SOFTPLUS, row[i], i))
    if transform.adds_complement:
        row[0], row[1] = 1 - row[0], row[0]


cdef inline void start_rows(
    const OutputTransform* transform, double* sums, Py_ssize_t n_rows, Py_ssize_t stride
) noexcept nogil:
    cdef:
        Py_ssize_t row, i, n_margins = transform.n_margins
        double start
    if n_margins > FEW_MARGINS:
        for row in range(n_rows):
            memcpy(sums + row * stride, transform.start, n_margins * sizeof(double))
        return
    for i in range(n_margins):
        start = transform.start[i]
        for row in range(n_rows):
            sums[row * stride + i] = start


cdef inline void divide_rows(
    const OutputTransform* transform, Py_ssize_t n_margins, double* sums,
    Py_ssize_t n_rows, Py_ssize_t stride,
) noexcept nogil:
    cdef:
        const double* divisor = transform.divisor
        const double* offset = transform.offset
        Py_ssize_t i
    for _ in range(n_rows):
        for i in range(n_margins):
            sums[i] = sums[i] / divisor[i] + offset[i]
        sums += stride


cdef void finish_rows(
    const OutputTransform* transform, bint as_responses, double* sums,
    Py_ssize_t n_rows, Py_ssize_t stride,
) noexcept nogil:
    """Turn rows of sums into margins or responses, in place."""
    cdef:
        Py_ssize_t row
        double scale = transform.scale, response
    # Constant arguments let the compiler unroll the common cases.
    if transform.n_margins == 1:
        divide_rows(transform, 1, sums, n_rows, stride)
    elif transform.n_margins == 2:
        divide_rows(transform, 2, sums, n_rows, stride)
    else:
        divide_rows(transform, transform.n_margins, sums, n_rows, stride)
    if not as_responses:
        return
    if transform.link == SIGMOID and transform.adds_complement:
        # In two passes, so that the divisions overlap and are not kept apart by calls.
        for row in range(n_rows):
            sums[2 * row] = exp(-(scale * sums[2 * row]))
        for row in range(n_rows):
            response = 1 / (1 + sums[2 * row])
            sums[2 * row], sums[2 * row + 1] = 1 - response, response
    elif transform.link != IDENTITY or scale != 1 or transform.adds_complement:
        for row in range(n_rows):
            link_row(transform, sums + row * stride)
