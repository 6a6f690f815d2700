# The declarations of nodes.h, and how a Layout's arrays fill its `Trees`.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uintptr_t

from forest._kernels.tables cimport Node


cdef extern from "nodes.h" nogil:
    ctypedef struct Trees:
        const Node* nodes
        const int32_t* bounds
        const int32_t* first_margin
        const int32_t* set_cuts
        const double* values
        const float* narrow_cover
        const double* wide_cover
        const uint8_t* nonzero
        Py_ssize_t n_trees, n_nodes, n_columns, width
        int jump_shift

    ctypedef struct Output:
        pass

    Output output_at(const Trees*, Py_ssize_t index)
    bint has_nonzero(Output, Py_ssize_t node)
    double value_of(const Trees*, Node leaf, Output)
    Py_ssize_t past_relays(const Trees*, Py_ssize_t node)
    Py_ssize_t left_of(const Trees*, Py_ssize_t split)
    int first_side(const Trees*, Py_ssize_t left)
    uint32_t column_at(const Trees*, Node split)
    double share_of(const Trees*, Py_ssize_t left, int side)
    bint goes_right(const Trees*, Node split, int32_t key)


cdef inline const void* held_data(array, dtype, list held) except? NULL:
    """Return the address of an array's items, which `held` keeps alive."""
    held.append(array.astype(dtype, order="C", casting="equiv", copy=False))
    return <const void*><uintptr_t>held[len(held) - 1].ctypes.data


cdef inline list read_trees(Trees* trees, layout, nonzero):
    """Point `trees` at a layout's tables, and return what must outlive it."""
    cdef list held = []
    trees.nodes = <const Node*>held_data(layout.nodes, "i4", held)
    trees.bounds = <const int32_t*>held_data(layout.tree_bounds, "i4", held)
    trees.first_margin = <const int32_t*>held_data(layout.first_margin, "i4", held)
    trees.set_cuts = <const int32_t*>held_data(layout.set_cuts, "i4", held)
    trees.values = <const double*>held_data(layout.values, "f8", held)
    trees.nonzero = <const uint8_t*>held_data(nonzero, "u1", held)
    trees.narrow_cover, trees.wide_cover = NULL, NULL
    if layout.cover is not None and layout.cover.itemsize == sizeof(float):
        trees.narrow_cover = <const float*>held_data(layout.cover, "f4", held)
    elif layout.cover is not None:
        trees.wide_cover = <const double*>held_data(layout.cover, "f8", held)
    trees.n_trees, trees.n_nodes = layout.n_trees, len(layout.nodes)
    trees.n_columns, trees.width = len(layout.features) + 1, layout.values.shape[1]
    trees.jump_shift = layout.jump_shift
    return held


cdef inline (Py_ssize_t, Py_ssize_t) wanted_values(
    const Trees* trees, Py_ssize_t tree, Py_ssize_t margin, Py_ssize_t n_margins
) noexcept nogil:
    """Return the range of a tree's leaf values that go to the margins from `margin`."""
    cdef Py_ssize_t first = trees.first_margin[tree] - margin
    return max(-first, 0), min(n_margins - first, trees.width)
