# Put similar rows side by side, so that neighbours in the walk share cache lines.
#
# Rows that go the same way in one tree tend to do so in the others. They are sorted by
# the part of the first tree that they reach.
#
# Uses: the declarations in _inference.pyx.

cdef enum:
    N_BUCKETS = 256
    SORTING_STEPS = 12


cdef void rank_rows(uint32_t* nodes, Py_ssize_t n_rows, size_t n_nodes) noexcept nogil:
    """Replace the node that each row has reached by its place among the sorted rows."""
    cdef:
        uint32_t next_place[N_BUCKETS]
        uint32_t bucket, n_before = 0
        Py_ssize_t row
        int shift = 0
    while n_nodes >> shift >= N_BUCKETS:
        shift += 1
    memset(next_place, 0, sizeof(next_place))
    for row in range(n_rows):
        next_place[nodes[row] >> shift] += 1
    for bucket in range(N_BUCKETS):
        next_place[bucket], n_before = n_before, n_before + next_place[bucket]
    for row in range(n_rows):
        bucket = nodes[row] >> shift
        nodes[row] = next_place[bucket]
        next_place[bucket] += 1


cdef void sort_keys(
    const int32_t* given, const uint32_t* places, Py_ssize_t n_rows,
    Py_ssize_t n_columns, int32_t* keys,
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n_rows):
        memcpy(keys + places[row] * n_columns, given + row * n_columns, 4 * n_columns)


cdef void unsort_margins(
    double* margins, const uint32_t* places, Py_ssize_t n_rows, Py_ssize_t stride,
    double* spare,
) noexcept nogil:
    cdef Py_ssize_t row, i
    memcpy(spare, margins, n_rows * stride * sizeof(double))
    for row in range(n_rows):
        for i in range(stride):
            margins[row * stride + i] = spare[places[row] * stride + i]
