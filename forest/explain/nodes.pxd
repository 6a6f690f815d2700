# How the SHAP kernels read the nodes that _kernels/tables.h describes.

from libc.stdint cimport int32_t, uint32_t

from forest._kernels.tables cimport (
    KEY_MISSING, CONTROL_MISSING_LEFT, CONTROL_RELAY, CONTROL_SPECIAL, Node,
)


cdef inline Py_ssize_t past_relays(const Node* nodes, Py_ssize_t node) noexcept nogil:
    while nodes[node].control == CONTROL_RELAY:
        node += nodes[node].threshold
    return node


cdef inline Py_ssize_t left_of(
    const Node* nodes, Py_ssize_t split, int jump_shift
) noexcept nogil:
    return split + (nodes[split].control >> jump_shift)


cdef inline bint is_in_set(const int32_t* counted_cuts, int32_t key) noexcept nogil:
    cdef Py_ssize_t half, below = 0, count = counted_cuts[0]
    while count > 1:
        half = count >> 1
        below += half & -<Py_ssize_t>(counted_cuts[below + half] < key)
        count -= half
    return (below + (counted_cuts[below + 1] < key)) & 1


cdef inline bint goes_right(
    Node split, const int32_t* set_cuts, int32_t key
) noexcept nogil:
    cdef uint32_t missing_left = split.control & CONTROL_MISSING_LEFT
    if not split.control & CONTROL_SPECIAL:
        return <int32_t>(<uint32_t>key + missing_left) > split.threshold
    if key == KEY_MISSING:
        return not missing_left
    return is_in_set(set_cuts + split.threshold, key)
