# Leaves that give a constant plus a weighted sum of the row's own values.
#
# Uses: keys.pxi, and the declarations in _inference.pyx.

cdef struct Linear:
    const double* constants  # NULL for a model with plain leaves
    const int32_t* bounds
    const int32_t* features
    const double* weights


cdef inline double cell_at(
    const Block* block, Py_ssize_t row, int32_t feature
) noexcept nogil:
    cdef Py_ssize_t entry, n_entries
    if not block.indptr:
        return value_at(block, row * block.row_stride + feature * block.feature_stride)
    entry = block.indptr[row]
    n_entries = block.indptr[row + 1] - entry
    if n_entries:
        entry += count_below(block.indices + entry, n_entries, feature)
        if entry < block.indptr[row + 1] and block.indices[entry] == feature:
            return entry_at(block, entry)
    return 0


cdef inline double linear_value(
    const Linear* linear, const Reader* reader, const Block* block, Py_ssize_t row,
    Py_ssize_t leaf, double plain_value,
) noexcept nogil:
    cdef:
        double cell, total = linear.constants[leaf]
        Py_ssize_t term
    for term in range(linear.bounds[leaf], linear.bounds[leaf + 1]):
        cell = rounded(reader, cell_at(block, row, linear.features[term]))
        if cell != cell:
            return plain_value
        total += linear.weights[term] * cell
    return total
