"""Grow decision trees that are scikit-learn's, bit for bit, where sums are exact.

The parts are included, and not cimported, so that they can be compiled a second time,
as one function for AVX2. docs/training.md explains the method.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, log
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

cnp.import_array()

cdef extern from "lanes.h" nogil:
    # A return type that carries attributes, for which Cython has no syntax
    ctypedef void avx2_void "AVX2 INLINE_CALLEES void"

    ctypedef struct Sums:
        double weight
        double sum

    ctypedef struct KeyRange:
        uint32_t lowest
        uint32_t highest

    ctypedef struct KeySet:
        uint32_t lowest
        uint32_t highest
        uint32_t other

    void add_sums(Sums*, const Sums*)
    void copy_sums(Sums*, const Sums*)
    bint contains(KeySet, uint32_t)
    KeyRange gather(
        bint, const uint8_t*, size_t, uint32_t, const uint32_t*, Py_ssize_t, uint32_t*
    )
    Py_ssize_t list_positions(
        bint, const uint32_t*, Py_ssize_t, KeySet, bint, uint32_t*
    )
    Py_ssize_t count_members(bint, const uint32_t*, Py_ssize_t, KeySet)
    Py_ssize_t sum_members(
        bint, const uint32_t*, const Sums*, Py_ssize_t, KeySet, Sums*
    )
    void sort_few(bint, const uint32_t*, Py_ssize_t, uint32_t, uint64_t*)
    void mark_members(bint, const uint32_t*, Py_ssize_t, KeySet, uint64_t*)
    int64_t count_bits(uint64_t)
    void add_classes(
        bint, double*, const double*, const double*, Py_ssize_t, Sums*, double*
    )
    Py_ssize_t find_highest(bint, const double*, Py_ssize_t, double)

MAX_ROWS = 2**31 - 1

include "state.pxi"
include "sorting.pxi"
include "columns.pxi"
include "rows.pxi"
include "criteria.pxi"
include "candidates.pxi"
include "binned_splits.pxi"
include "sorted_splits.pxi"
include "pruned_splits.pxi"
include "random_splits.pxi"
include "splitters.pxi"
include "builder.pxi"


cdef void* allocate(list owner, Py_ssize_t count, size_t size) except NULL:
    """Return zeroed memory that lasts as long as the list."""
    cdef cnp.ndarray array = np.zeros(<object>count * size + 64, np.uint8)
    owner.append(array)
    return array.data + (-<size_t>array.data & 63)  # the start of a cache line


cdef avx2_void grow_with_avx2(State* state, Outcome* outcome) noexcept nogil:
    outcome[0] = grow_nodes(state)


cdef bint should_stop(void* owner) noexcept with gil:
    cdef Grower grower = <Grower>owner
    try:
        PyErr_CheckSignals()
        grower.check()
    except BaseException as error:
        grower.error = error
        return True
    return False


cdef Kind choose_kind(recipe) except *:
    cdef bint has_one_output = recipe.targets.shape[1] == 1
    if recipe.criterion == "squared_error":
        return ONE_TARGET if has_one_output else MANY_TARGETS
    if recipe.criterion != "gini":
        return ENTROPY
    if has_one_output and recipe.n_classes == 2:
        return TWO_CLASS_GINI
    return MANY_CLASS_GINI if has_one_output and recipe.squares_are_exact else GINI


@cython.final
cdef class Grower:
    """One thread's memory for growing trees, one after another, by a `Recipe`.

    `check` is called now and then, and may raise to abandon the tree. After any error
    the grower must not be used again. `memory` is a `MemoryPlan`.
    """

    cdef State* state
    cdef Columns columns
    cdef object check, error
    cdef list arrays, row_arrays
    cdef Py_ssize_t row_capacity
    cdef cnp.ndarray nodes, values, pending, tallies

    def __init__(self, Columns columns not None, recipe, memory, check, bint uses_avx2):
        cdef const double[:, ::1] targets = recipe.targets
        if targets.shape[0] != columns.n_rows:
            raise ValueError("There must be a target for each row.")
        self.columns = columns
        self.check = check
        self.arrays = [targets]
        cdef State* state = <State*>allocate(self.arrays, 1, sizeof(State))
        self.state = state
        state.uses_avx2 = uses_avx2
        state.whole_table = columns.table
        state.whole_table.targets = &targets[0, 0]
        state.table = state.whole_table
        state.keeps_rows_in_order = memory.keeps_rows_in_order
        state.limits = recipe.limits._asdict()
        state.kind = choose_kind(recipe)
        state.splits_at_random = not columns.is_ranked
        state.draws_side_first = recipe.draws_side_first
        state.sums_are_exact = recipe.sums_are_exact
        state.n_outputs = targets.shape[1]
        state.n_classes = recipe.n_classes
        state.n_values = state.n_outputs * state.n_classes
        state.should_stop = should_stop
        state.owner = <void*>self

        cdef Py_ssize_t i, count, n_slots = state.n_values + LANES
        cdef list arrays = self.arrays
        state.features = <Py_ssize_t*>allocate(arrays, state.table.n_columns, 8)
        state.slot_of_value = <uint32_t*>allocate(arrays, state.n_values, 4)
        state.left_slots = <double*>allocate(arrays, 2 * n_slots, 8)
        state.node.slot_totals = <double*>allocate(arrays, n_slots, 8)
        state.node.slot_ends = <Py_ssize_t*>allocate(arrays, state.n_outputs, 8)

        if memory.rows_in_excerpt > 0:
            self.make_excerpt(memory.rows_in_excerpt)
        if state.kind == ENTROPY:
            count = min(columns.n_rows + 1, 2**16)
            state.xlogx = <double*>allocate(arrays, count, 8)
            for i in range(1, count):
                state.xlogx[i] = i * log(i)
            state.n_xlogx = count

        dtype = recipe.node_dtype
        offsets = {name: field[1] for name, field in dtype.fields.items()}
        offsets["itemsize"] = dtype.itemsize
        state.tree.layout = offsets
        self.nodes = np.zeros(0, dtype)
        self.values = np.zeros((0, state.n_outputs, state.n_classes))
        self.pending = np.zeros((0, sizeof(Pending)), np.uint8)
        self.tallies = np.zeros((0, tally_size(state)))
        self.extend()

    def grow(self, const double[::1] weights not None, uint32_t seed):
        """Return a tree's depth, nodes and values. The next call reuses the arrays."""
        cdef State* state = self.state
        cdef Py_ssize_t i, n_kept = 0
        cdef Outcome outcome = NEEDS_ROOM
        if weights.shape[0] != self.columns.n_rows:
            raise ValueError("There must be a weight for each row.")
        with nogil:
            for i in range(weights.shape[0]):
                n_kept += weights[i] > 0
        self.make_room_for_rows(n_kept)
        with nogil:
            plant(state, &weights[0], weights.shape[0], seed)
            while True:
                if state.uses_avx2:
                    grow_with_avx2(state, &outcome)
                else:
                    outcome = grow_nodes(state)
                if outcome != NEEDS_ROOM:
                    break
                with gil:
                    self.extend()
        if outcome == STOPPED:
            error, self.error = self.error, None
            raise error
        n_nodes = state.tree.n_nodes
        return state.tree.depth, self.nodes[:n_nodes], self.values[:n_nodes]

    cdef int make_excerpt(self, Py_ssize_t n_rows) except -1:
        cdef Excerpt* excerpt = &self.state.excerpt
        cdef Py_ssize_t feature, n_columns = self.state.table.n_columns
        cdef list arrays = self.arrays
        excerpt.capacity = n_rows
        excerpt.rows = <uint32_t*>allocate(arrays, n_rows + 32, 4)
        excerpt.source_rows = <uint32_t*>allocate(arrays, n_rows, 4)
        excerpt.targets = <double*>allocate(arrays, n_rows, 8 * self.state.n_outputs)
        excerpt.columns = <Column*>allocate(arrays, n_columns, sizeof(Column))
        # The gap of a cache line keeps the columns from competing for the same lines.
        size = n_rows * self.columns.bytes_per_row + 64 * n_columns
        cdef uint8_t* keys = <uint8_t*>allocate(arrays, size, 1)
        for feature in range(n_columns):
            excerpt.columns[feature] = self.columns.columns[feature]
            excerpt.columns[feature].keys = keys
            keys += n_rows * excerpt.columns[feature].width + 64
        excerpt.table = self.state.whole_table
        excerpt.table.source_rows = excerpt.source_rows
        excerpt.table.columns = excerpt.columns
        excerpt.table.targets = excerpt.targets
        return 0

    cdef int make_room_for_rows(self, Py_ssize_t n_rows) except -1:
        cdef State* state = self.state
        cdef Py_ssize_t side
        if n_rows < self.row_capacity:
            return 0
        self.row_capacity = n_rows + n_rows // 32 + 8  # The next sample may be larger.
        n_rows = self.row_capacity + 32  # Whole vectors are read and written.
        cdef list arrays = []
        self.row_arrays = arrays
        state.key_capacity = max(n_rows, 4096)
        state.drawn_keys = <uint32_t*>allocate(arrays, state.key_capacity + 64, 4)
        state.rows = <uint32_t*>allocate(arrays, n_rows, 4)
        state.sums = <Sums*>allocate(arrays, n_rows, sizeof(Sums))
        # Sorting is over before rows are moved, so the two share their space.
        state.items[0] = <uint64_t*>allocate(arrays, n_rows, sizeof(Sums))
        state.items[1] = state.items[0] + n_rows
        state.spare_sums = <Sums*>state.items[0]
        for side in range(2):
            state.positions[side] = <uint32_t*>allocate(arrays, n_rows, 4)
        if state.splits_at_random and state.kind == MANY_CLASS_GINI:
            n_words = n_rows // 64 + 1
            state.left_bits = <uint64_t*>allocate(arrays, n_words, 8)
            state.class_bits = <uint64_t*>allocate(
                arrays, n_words, 8 * MAX_CLASSES_IN_BITS
            )
        if not (has_one_sum(state) or is_regression(state)):
            state.node.slots = <uint32_t*>allocate(arrays, n_rows, 4 * state.n_outputs)
        return 0

    cdef int extend(self) except -1:
        """Lengthen whichever is full, the tree or the stack of pending nodes."""
        cdef State* state = self.state
        if state.tree.n_nodes == state.tree.capacity:
            state.tree.capacity += state.tree.capacity // 2 + 64
            state.tree.nodes = lengthen(self.nodes, state.tree.capacity)
            state.tree.values = <double*>lengthen(self.values, state.tree.capacity)
        if state.n_pending == state.pending_capacity:
            state.pending_capacity += state.pending_capacity + 16
            state.pending = <Pending*>lengthen(self.pending, state.pending_capacity)
            state.tallies = <double*>lengthen(self.tallies, state.pending_capacity)
        return 0


cdef char* lengthen(cnp.ndarray array, Py_ssize_t length) except NULL:
    array.resize((length, *np.shape(array)[1:]), refcheck=False)
    return array.data
