"""The Levenshtein distance between runs of int64 symbols.

`forest.ops.sequences` passes packed int64 arrays, and bounds that it made itself.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.stdint cimport int64_t

cnp.import_array()


def distances(
    cnp.ndarray first, cnp.ndarray first_bounds, cnp.ndarray second,
    cnp.ndarray second_bounds, cnp.ndarray out,
):
    """Write the distance between each run of `first` and that of `second`."""
    cdef:
        const int64_t* a = <const int64_t*>cnp.PyArray_DATA(first)
        const int64_t* b = <const int64_t*>cnp.PyArray_DATA(second)
        const int64_t* a_at = <const int64_t*>cnp.PyArray_DATA(first_bounds)
        const int64_t* b_at = <const int64_t*>cnp.PyArray_DATA(second_bounds)
        int64_t* result = <int64_t*>cnp.PyArray_DATA(out)
        Py_ssize_t i, longest = 0, count = len(out)
    for i in range(count):
        longest = max(longest, b_at[i + 1] - b_at[i])
    cdef int64_t* costs = <int64_t*>PyMem_RawMalloc(longest * sizeof(int64_t))
    if not costs:
        raise MemoryError()
    with nogil:
        for i in range(count):
            result[i] = distance(
                a + a_at[i], a_at[i + 1] - a_at[i],
                b + b_at[i], b_at[i + 1] - b_at[i], costs,
            )
        PyMem_RawFree(costs)


cdef int64_t distance(
    const int64_t* a, Py_ssize_t n_a, const int64_t* b, Py_ssize_t n_b, int64_t* costs
) noexcept nogil:
    """Fill the usual table a row at a time, in `costs`, which is as long as `b`."""
    cdef:
        int64_t symbol, diagonal, above, left = 0
        Py_ssize_t i, j
    while n_a and n_b and a[0] == b[0]:
        a, b, n_a, n_b = a + 1, b + 1, n_a - 1, n_b - 1
    while n_a and n_b and a[n_a - 1] == b[n_b - 1]:
        n_a, n_b = n_a - 1, n_b - 1
    if not n_a:
        return n_b
    for j in range(n_b):
        costs[j] = j + 1
    for i in range(n_a):
        symbol, diagonal, left = a[i], i, i + 1
        for j in range(n_b):
            above = costs[j]
            left = min(left + 1, min(above + 1, diagonal + (symbol != b[j])))
            costs[j], diagonal = left, above
    return left
