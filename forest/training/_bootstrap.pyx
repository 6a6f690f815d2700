"""Draw a bootstrap sample without listing its rows."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint32_t
from numpy.random cimport bitgen_t

import numpy as np


def count_draws(random, uint32_t n_rows, Py_ssize_t n_draws):
    """Count how often `random.randint(0, n_rows, n_draws)` would give each row.

    NumPy promises never to change that method. It takes the low bits of each number,
    and passes over those that are too large. Here no branch depends on them. No other
    thread may use `random` meanwhile.
    """
    if n_rows == 0:
        raise ValueError("There must be a row to draw.")
    capsule = random._bit_generator.capsule
    cdef bitgen_t* bits = <bitgen_t*>PyCapsule_GetPointer(capsule, "BitGenerator")
    cdef uint32_t row, is_kept, mask = 0
    while mask < n_rows - 1:
        mask = 2 * mask + 1
    result = np.zeros(n_rows)
    cdef double[::1] counts = result
    with nogil:
        while n_draws > 0:
            row = bits.next_uint32(bits.state) & mask
            is_kept = row < n_rows
            counts[row * is_kept] += is_kept
            n_draws -= is_kept
    return result
