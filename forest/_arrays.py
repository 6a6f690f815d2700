"""Array types and helpers that the whole package shares."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int32]
# What a kernel scores: a matrix of floats, or the data, indices and indptr of CSR rows.
Block: TypeAlias = Array | tuple[Array, Ints, Ints]


def read_only(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return a contiguous view that cannot be written, copying only to convert."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def aligned_copy(array: Array) -> Array:
    """Return a contiguous copy that starts on a cache line."""
    room = np.empty(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def bounds_of(sizes: Sequence[int] | Array) -> Array:
    """Return where each of some adjacent runs starts, and where the last one ends."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def expand_runs(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """List the indices in each run, and give the bounds of the runs in that list."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1]), bounds
