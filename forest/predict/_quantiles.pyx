"""Pool the training targets in each row's leaves, and take their quantiles.

Nothing is sorted. Each target's weight is added up at its rank, and a bitmap of the
ranks that were met then gives them back in order.
"""

cimport numpy as cnp
from libc.math cimport NAN, ceil, fabs, floor, fmod, rint
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from collections import deque

import numpy as np


cdef extern from "compiler.h" nogil:
    void prefetch(const void* address)

cdef extern from * nogil:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static int lowest_bit(unsigned long long word) {
        unsigned long place;
        _BitScanForward64(&place, word);
        return (int)place;
    }
    #else
    #define lowest_bit(word) __builtin_ctzll(word)
    #endif
    """
    int lowest_bit(uint64_t word)

cnp.import_array()

# As in forest.predict.pooling
cdef enum:
    BY_PLACE, BY_WEIGHT, UNBIASED, MEAN
cdef enum:
    LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST

cdef enum:
    LEAVES_AHEAD = 4

# Counts are quicker, and take half of the cache.
ctypedef fused weight_t:
    uint32_t
    double

ctypedef fused rank_t:
    uint16_t
    uint32_t

cdef struct Tally:
    # All zero between rows
    void* weights  # a weight_t for each rank
    uint64_t* met  # a bit for each rank
    uint64_t* met_words  # a bit for each word of `met`
    size_t n_top_words
    # The distinct ranks of one row, ascending
    uint32_t* ranks
    double* own_weights
    double* cumulative
    size_t size
    # The entries of one row's leaves
    int32_t* starts
    int32_t* ends

cdef struct Job:
    const char* leaves
    Py_ssize_t n_rows, n_trees, row_stride, tree_stride
    const int32_t* bounds
    size_t n_nodes
    const double* targets
    const double* levels
    const uint8_t* rules
    Py_ssize_t n_levels
    int interpolation
    bint weighs_leaves, pools_trees
    double* result
    Py_ssize_t result_stride


cdef class _Scratch:
    cdef:
        Tally tally
        list arrays

    def __cinit__(self, size_t n_targets, size_t n_trees):
        self.arrays = []
        self.tally.n_top_words = n_targets // 4096 + 1
        self.tally.weights = self.zeros(n_targets, np.float64)
        self.tally.met = <uint64_t*>self.zeros(n_targets // 64 + 1, np.uint64)
        self.tally.met_words = <uint64_t*>self.zeros(self.tally.n_top_words, np.uint64)
        self.tally.ranks = <uint32_t*>self.zeros(n_targets, np.uint32)
        self.tally.own_weights = <double*>self.zeros(n_targets, np.float64)
        self.tally.cumulative = <double*>self.zeros(n_targets, np.float64)
        self.tally.starts = <int32_t*>self.zeros(n_trees + LEAVES_AHEAD, np.int32)
        self.tally.ends = <int32_t*>self.zeros(n_trees + LEAVES_AHEAD, np.int32)

    cdef void* zeros(self, size_t size, dtype) except NULL:
        # Branchless loops write one place past the last that they keep.
        array = np.zeros(size + 1, dtype)
        self.arrays.append(array)
        return cnp.PyArray_DATA(array)


cdef class Pool:
    """The `LeafTargets` of a model, which have checked their own indices.

    Any number of threads may share it.
    """

    cdef:
        cnp.ndarray targets, ranks, bounds
        size_t n_nodes
        Py_ssize_t n_trees
        # Scratch has a place for every target, and one row cannot afford to clear it.
        object idle

    def __init__(self, kept, Py_ssize_t n_trees):
        self.targets = np.require(kept.targets, np.float64, ["C", "A"])
        self.ranks = np.require(kept.ranks, None, ["C", "A"])
        if kept.bounds is not None:
            self.bounds = np.require(kept.bounds, np.int32, ["C", "A"])
        self.n_nodes, self.n_trees, self.idle = kept.n_nodes, n_trees, deque()

    def summarize(self, request, cnp.ndarray leaves not None):
        """Return the statistics of a `Request`, as (rows, outputs, statistics).

        `leaves` has a node for each row and tree, or -1 where the tree is left out.
        A row without any targets gets NaN.
        """
        cdef:
            cnp.ndarray levels = request.levels, rules = request.rules
            Py_ssize_t output, n_outputs = cnp.PyArray_DIM(self.targets, 0)
            bint is_wide = cnp.PyArray_ITEMSIZE(self.ranks) == 4
            cnp.npy_intp shape[3]
            const void* ranks
            _Scratch scratch
            Job job
        if not (
            is_array_of(leaves, cnp.NPY_INT32, 2)
            and cnp.PyArray_DIM(leaves, 1) == self.n_trees
            and is_array_of(levels, cnp.NPY_DOUBLE, 1)
            and is_array_of(rules, cnp.NPY_UINT8, 1)
            and cnp.PyArray_IS_C_CONTIGUOUS(levels)
            and cnp.PyArray_IS_C_CONTIGUOUS(rules)
            and cnp.PyArray_DIM(levels, 0) == cnp.PyArray_DIM(rules, 0)
        ):
            raise ValueError("Expected a leaf for each tree and a rule for each level.")
        job.leaves, job.n_rows = cnp.PyArray_BYTES(leaves), cnp.PyArray_DIM(leaves, 0)
        job.row_stride = cnp.PyArray_STRIDE(leaves, 0)
        job.tree_stride = cnp.PyArray_STRIDE(leaves, 1)
        job.n_trees, job.n_nodes, job.bounds = self.n_trees, self.n_nodes, NULL
        if self.bounds is not None:
            job.bounds = <const int32_t*>cnp.PyArray_DATA(self.bounds)
        job.levels = <const double*>cnp.PyArray_DATA(levels)
        job.rules = <const uint8_t*>cnp.PyArray_DATA(rules)
        job.n_levels = cnp.PyArray_DIM(levels, 0)
        job.interpolation = request.interpolation
        job.weighs_leaves, job.pools_trees = request.weighs_leaves, request.pools_trees
        job.result_stride = n_outputs * job.n_levels

        shape[0], shape[1], shape[2] = job.n_rows, n_outputs, job.n_levels
        result = cnp.PyArray_EMPTY(3, shape, cnp.NPY_DOUBLE, 0)
        try:
            scratch = self.idle.pop()  # in one step, as other threads do the same
        except IndexError:
            scratch = _Scratch(cnp.PyArray_DIM(self.targets, 1), self.n_trees)
        for output in range(n_outputs):
            job.targets = <const double*>cnp.PyArray_GETPTR1(self.targets, output)
            job.result = <double*>cnp.PyArray_DATA(result) + output * job.n_levels
            ranks = cnp.PyArray_GETPTR1(self.ranks, output)
            with nogil:
                if is_wide:
                    summarize_output(&job, <const uint32_t*>ranks, &scratch.tally)
                else:
                    summarize_output(&job, <const uint16_t*>ranks, &scratch.tally)
        self.idle.append(scratch)
        return result


cdef inline bint is_array_of(cnp.ndarray array, int kind, int ndim) noexcept:
    return (
        array is not None
        and cnp.PyArray_NDIM(array) == ndim
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
        and cnp.PyArray_ISBEHAVED_RO(array)
    )


cdef void summarize_output(
    const Job* job, const rank_t* ranks, Tally* tally
) noexcept nogil:
    if job.weighs_leaves:
        summarize_rows(job, ranks, <double*>tally.weights, tally)
    else:
        summarize_rows(job, ranks, <uint32_t*>tally.weights, tally)


cdef inline void summarize_rows(
    const Job* job, const rank_t* ranks, weight_t* weights, Tally* tally
) noexcept nogil:
    cdef:
        Py_ssize_t row, next_row, leaf, level, n_leaves, n_groups
        size_t node, start, end, n_met = 0
        weight_t weight = 1
        double n_entries, value
        double* result
    for row in range(job.n_rows):
        result = job.result + row * job.result_stride
        next_row = min(row + 1, job.n_rows - 1)
        n_leaves = find_entries(job, row, tally)
        n_entries, n_groups = 0, 0
        if weight_t is double:
            for leaf in range(n_leaves):
                n_entries += tally.ends[leaf] - tally.starts[leaf]
        for leaf in range(n_leaves):
            # Spread the cache misses of the next row, and of later leaves, among the
            # work. GCC would drop a function that did nothing but this.
            node = min(node_of(job, next_row, leaf), job.n_nodes)
            if job.bounds:
                prefetch(job.bounds + node)
                start = tally.starts[leaf + LEAVES_AHEAD]
                end = tally.ends[leaf + LEAVES_AHEAD]
                prefetch(ranks + start)
                prefetch(ranks + (start + end) // 2)
                prefetch(ranks + end)
            else:
                prefetch(ranks + node)

            start, end = tally.starts[leaf], tally.ends[leaf]
            if weight_t is double:
                weight = 1 / <double>(end - start) * n_entries / n_leaves
            n_met = add_entries(
                ranks + start, ranks + end, weights, weight, tally.ranks, n_met
            )
            if job.pools_trees and leaf < n_leaves - 1:
                continue
            put_in_order(tally, weights, n_met)
            for level in range(job.n_levels):
                value = statistic(job, tally, level)
                result[level] = result[level] + value if n_groups else value
            n_met, n_groups = 0, n_groups + 1
        if n_groups != 1:
            for level in range(job.n_levels):
                result[level] = result[level] / n_groups if n_groups else NAN


cdef inline size_t node_of(
    const Job* job, Py_ssize_t row, Py_ssize_t tree
) noexcept nogil:
    return (<const uint32_t*>(
        job.leaves + row * job.row_stride + tree * job.tree_stride
    ))[0]


cdef inline Py_ssize_t find_entries(
    const Job* job, Py_ssize_t row, Tally* tally
) noexcept nogil:
    """Note where the targets of a row's leaves are, and count the leaves with any."""
    cdef:
        Py_ssize_t tree, count = 0
        size_t node
        int32_t start, end
    for tree in range(job.n_trees):
        node = node_of(job, row, tree)
        if node >= job.n_nodes:
            continue
        if job.bounds:
            start, end = job.bounds[node], job.bounds[node + 1]
        else:
            start, end = node, node + 1
        tally.starts[count], tally.ends[count] = start, end
        count += start < end
    return count


cdef inline size_t add_entries(
    const rank_t* entry,
    const rank_t* end,
    weight_t* weights,
    weight_t weight,
    uint32_t* listed,
    size_t n_met,
) noexcept nogil:
    """Weigh a leaf's ranks, list those that are new, and count all in the list."""
    cdef:
        size_t rank
        weight_t before
    while entry < end:
        rank, before = entry[0], weights[entry[0]]
        weights[rank] = before + weight
        # Whether a rank is new cannot be predicted, so this takes no branch.
        listed[n_met] = rank
        n_met += before <= 0
        entry += 1
    return n_met


cdef inline void put_in_order(
    Tally* tally, weight_t* weights, size_t n_met
) noexcept nogil:
    """Sort the listed ranks, add up their weights, and clear the tally."""
    cdef:
        size_t place, top, word, rank, size = 0
        uint64_t words, bits
        uint64_t* met = tally.met
        uint64_t* met_words = tally.met_words
        uint32_t* ranks = tally.ranks
        double weight, total = 0
    for place in range(n_met):
        rank = ranks[place]
        met[rank >> 6] |= <uint64_t>1 << (rank & 63)
        met_words[rank >> 12] |= <uint64_t>1 << (rank >> 6 & 63)
    for top in range(tally.n_top_words):
        words, met_words[top] = met_words[top], 0
        while words:
            word = 64 * top + lowest_bit(words)
            words &= words - 1
            bits, met[word] = met[word], 0
            while bits:
                ranks[size] = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                size += 1
    for place in range(size):
        weight, weights[ranks[place]] = weights[ranks[place]], 0
        total += weight
        tally.own_weights[place], tally.cumulative[place] = weight, total
    tally.size = size


cdef inline double statistic(
    const Job* job, const Tally* tally, Py_ssize_t index
) noexcept nogil:
    cdef:
        double level = job.levels[index], total = tally.cumulative[tally.size - 1]
        int rule = job.rules[index]
    if rule == BY_PLACE:
        return value_at(job, tally, (total - 1) * level, job.interpolation)
    if rule == UNBIASED:
        return value_at(job, tally, max((total + 1) * level - 1, 0.0), LINEAR)
    if rule == BY_WEIGHT:
        return weighted_quantile(job, tally, level)
    return mean(job, tally)


cdef inline size_t count_up_to(const Tally* tally, double weight) noexcept nogil:
    """Count the ranks whose cumulative weight is at most this."""
    cdef size_t first = 0, half, size = tally.size
    while size > 1:
        half = size // 2
        first += half * (tally.cumulative[first + half - 1] <= weight)
        size -= half
    return first + (tally.cumulative[first] <= weight)


cdef inline double value_at(
    const Job* job, const Tally* tally, double place, int interpolation
) noexcept nogil:
    """Read the sorted targets at a fractional place, rounding as NumPy does."""
    if interpolation == LOWER:
        place = floor(place)
    elif interpolation == HIGHER:
        place = ceil(place)
    elif interpolation == NEAREST:
        place = rint(place)
    elif interpolation == MIDPOINT:
        place = 0.5 * (floor(place) + ceil(place))
    cdef:
        double whole = floor(place), share = place - whole
        size_t below = min(count_up_to(tally, whole), tally.size - 1)
        size_t above = min(
            below + (tally.cumulative[below] <= whole + 1), tally.size - 1
        )
        double low = job.targets[tally.ranks[below]]
        double high = job.targets[tally.ranks[above]]
    if share < 0.5:
        return low + (high - low) * share
    return high - (high - low) * (1 - share)


cdef inline double weighted_quantile(
    const Job* job, const Tally* tally, double level
) noexcept nogil:
    """Rise to each target over the first unit of its weight, and then stay there.

    The arithmetic is in the order that gives the last bits of quantile-forest.
    """
    cdef:
        double span = tally.cumulative[tally.size - 1] + 1 - 2
        size_t above = count_up_to(tally, level * span + 1)
        double low, high, passed, foot, top, share
    if above == tally.size:
        return job.targets[tally.ranks[above - 1]]
    high = job.targets[tally.ranks[above]]
    if above:
        low, passed = job.targets[tally.ranks[above - 1]], tally.cumulative[above - 1]
    elif job.interpolation == LINEAR:
        low, passed = job.targets[0], 0  # This can only move the last bits.
    else:
        return high
    foot = min((passed - 1) / span, level)
    top = max((tally.cumulative[above] - 1) / span, level)
    top = foot + (top - foot) / tally.own_weights[above]
    if not level < top:
        return high
    share = (level - foot) / (top - foot)
    if share <= 0 or share >= 1:
        return low if share <= 0 else high
    if job.interpolation == LINEAR:
        return low + share * (high - low)
    if job.interpolation == MIDPOINT:
        return 0.5 * (low + high)
    if job.interpolation != NEAREST:
        return low if job.interpolation == LOWER else high
    if fabs(share - 0.5) < 1e-16:
        return low if fmod(passed, 2) else high
    return low if share < 0.5 else high


cdef inline double mean(const Job* job, const Tally* tally) noexcept nogil:
    cdef:
        size_t place
        double total = 0
    for place in range(tally.size):
        total += job.targets[tally.ranks[place]] * tally.own_weights[place]
    return total / tally.cumulative[tally.size - 1]
