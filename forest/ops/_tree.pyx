"""The kernel of `tree_predictions`: one tree, walked in the caller's tables."""

cimport cython
from libc.stdint cimport int64_t, uint8_t

import numpy as np

cdef enum:
    LEAF = -1
    LANES = 16  # rows that walk together, so that their cache misses overlap

cdef enum:
    NOT_SEEN, ON_PATH, CHECKED


@cython.final
@cython.auto_pickle(False)
cdef class PlainTree:
    """A tree whose links are checked. `forest.ops.trees` has checked its shapes."""

    cdef:
        const int64_t[:, ::1] nodes
        const float[::1] thresholds
        const float[:, ::1] weights
        const uint8_t[::1] is_categorical
        bint has_flags
        float enough
        int64_t n_features

    def __init__(self, nodes, thresholds, weights, enough, is_categorical, n_features):
        self.nodes, self.thresholds, self.weights = nodes, thresholds, weights
        self.is_categorical, self.has_flags = is_categorical, is_categorical is not None
        self.enough, self.n_features = enough, n_features
        cdef:
            uint8_t[::1] marks = np.zeros(len(nodes), np.uint8)
            int64_t[::1] path = np.empty(len(nodes), np.int64)
            int64_t node
        with nogil:
            node = self.find_fault(&marks[0], &path[0])
        if node >= 0:
            left, feature = nodes[node]
            raise ValueError(
                f"Node {node} of the tree, with left child {left} and feature "
                f"{feature}, " + (
                    "is neither a leaf nor a split." if left < 0
                    else "has a child outside the table." if left >= len(nodes) - 1
                    else "is part of a cycle." if 0 <= feature < n_features
                    else f"reads beyond the input's {n_features} features."
                )
            )

    cdef int64_t find_fault(self, uint8_t* marks, int64_t* path) noexcept nogil:
        """Search depth first from the root, and return the first bad node or -1."""
        cdef int64_t node, left, child, depth = 0
        path[0], marks[0] = 0, ON_PATH
        while depth >= 0:
            node = path[depth]
            left = self.nodes[node, 0]
            if left != LEAF:
                if not (
                    0 <= left < self.nodes.shape[0] - 1
                    and 0 <= self.nodes[node, 1] < self.n_features
                ):
                    return node
                child = left + (marks[left] == CHECKED)
                if marks[child] == ON_PATH:
                    return node
                if marks[child] == NOT_SEEN:
                    depth += 1
                    path[depth], marks[child] = child, ON_PATH
                    continue
            marks[node] = CHECKED
            depth -= 1
        return -1

    def predict(
        self, const float[::1] values, const int64_t[::1] features,
        const int64_t[::1] bounds, float[:, ::1] out, Py_ssize_t start, Py_ssize_t stop,
    ):
        """Write the answers of these rows: dense, or CSR if `bounds` is not None."""
        cdef:
            int64_t nodes[LANES]
            int64_t parents[LANES]
            int64_t node, feature, row
            Py_ssize_t lane, n_lanes
            float value
            bint is_walking, is_sparse = bounds is not None
        with nogil:
            while start < stop:
                n_lanes = min(stop - start, <Py_ssize_t>LANES)
                for lane in range(n_lanes):
                    nodes[lane] = parents[lane] = 0
                is_walking = True
                while is_walking:
                    is_walking = False
                    for lane in range(n_lanes):
                        node, row = nodes[lane], start + lane
                        if self.nodes[node, 0] == LEAF:
                            continue
                        feature = self.nodes[node, 1]
                        if is_sparse:
                            value = stored_value(
                                &values[0], &features[0], &bounds[row], feature
                            )
                        else:
                            value = values[row * self.n_features + feature]
                        nodes[lane], parents[lane] = self.child_of(node, value), node
                        is_walking = True
                for lane in range(n_lanes):
                    self.write_leaf(nodes[lane], parents[lane], &out[start + lane, 0])
                start += n_lanes

    cdef inline int64_t child_of(self, int64_t node, float value) noexcept nogil:
        if self.has_flags and self.is_categorical[self.nodes[node, 1]]:
            return self.nodes[node, 0] + (value != self.thresholds[node])
        return self.nodes[node, 0] + (value > self.thresholds[node])

    cdef inline void write_leaf(
        self, int64_t leaf, int64_t parent, float* out
    ) noexcept nogil:
        cdef:
            const float* own = &self.weights[leaf, 0]
            const float* above = &self.weights[parent, 0]
            double share, count = own[0]
            Py_ssize_t i, width = self.weights.shape[1] - 1
        if leaf and count < self.enough:
            share = min(1.0, (self.enough - count) / above[0]) if above[0] else 1.0
            count += share * above[0]
            for i in range(width):
                out[i] = <float>((own[i + 1] + share * above[i + 1]) / count)
        else:
            for i in range(width):
                out[i] = own[i + 1] / own[0]


cdef inline float stored_value(
    const float* values, const int64_t* features, const int64_t* bounds, int64_t feature
) noexcept nogil:
    """Find a feature among the sorted ones of a sparse row, or return 0."""
    cdef int64_t half, at = bounds[0], count = bounds[1] - bounds[0]
    while count > 1:
        half = count >> 1
        at += half & -<int64_t>(features[at + half] <= feature)
        count -= half
    return values[at] if count and features[at] == feature else 0
