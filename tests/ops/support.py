"""Builders that the tests of several op families share."""

import numpy as np
from numpy.testing import assert_array_equal

from forest import ops


def _strided(array):
    wide = np.zeros((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)
    wide[..., ::2] = array
    return wide[..., ::2]


def _unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype)
    moved[:] = array.ravel()
    return moved.reshape(array.shape)


# Each gives a writable copy of an array that has at least one axis.
LAYOUTS = {
    "c": lambda array: array.copy(),
    "fortran": lambda array: array.copy("F"),
    "strided": _strided,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "unaligned": _unaligned,
}


def random_values(rng, shape, dtype):
    values = 3 * rng.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 3j * rng.normal(size=shape)
    return values.astype(dtype)


def random_sparse(rng, shape, count, dtype="float64", canonical=True):
    """A tensor of up to `count` entries; unless canonical, unsorted and repeating."""
    indices = rng.integers(0, shape, (count, len(shape)))
    if canonical:
        indices = np.unique(indices, axis=0)
    return ops.SparseTensor(indices, random_values(rng, len(indices), dtype), shape)


def dense_of(tensor):
    dense = np.zeros(tensor.dense_shape, tensor.values.dtype)
    for index, value in zip(tensor.indices, tensor.values, strict=True):
        dense[tuple(index)] += value
    return dense


def assert_identical(results):
    for result in results[1:]:
        assert_array_equal(result, results[0], strict=True)
