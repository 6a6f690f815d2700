"""Check sparse indices, and reduce each to one integer key that sorts as it does.

A key is the entry's row-major offset. Keys are private copies, so they stay as they
were checked, whatever becomes of the indices.
"""

import math
from collections.abc import Sequence

import numpy as np

from forest._arrays import Array
from forest.ops import _native
from forest.ops._arguments import INT64_MAX


def offsets_of(indices: Array, shape: tuple[int, ...]) -> Array:
    """Return row-major offsets, which have a meaning if the dense size fits int64."""
    return _scan(indices, shape)[0]


def with_small_shape(
    shape: tuple[int, ...], *indices: Array
) -> tuple[tuple[int, ...], Sequence[Array]]:
    """Return a shape whose size fits int64, and indices in it that sort as these do."""
    if math.prod(shape) <= INT64_MAX:
        return shape, indices
    for each in indices:
        offsets_of(each, shape)
    ranks = np.unique(np.concatenate(indices), axis=0, return_inverse=True)[1]
    ends = np.cumsum([len(each) for each in indices])
    return (ranks.size,), np.split(ranks.astype(np.int64).reshape(-1, 1), ends[:-1])


def keys_of(indices: Array, shape: tuple[int, ...]) -> Array:
    shape, (order,) = with_small_shape(shape, indices)
    return offsets_of(order, shape)


def canonical_keys(shape: tuple[int, ...], /, **operands: Array) -> list[Array]:
    """Return comparable keys for each operand's indices, which must be canonical."""
    shape, orders = with_small_shape(shape, *operands.values())
    result = []
    for (name, indices), order in zip(operands.items(), orders, strict=True):
        keys, is_increasing = _scan(order, shape)
        if not is_increasing:
            entry = np.argmax(keys[1:] <= keys[:-1]) + 1
            raise ValueError(
                f"The indices of {name} must strictly increase in row-major order, but "
                f"{indices[entry].tolist()} follows {indices[entry - 1].tolist()}. "
                "sparse_reorder sorts them; it does not remove repeats."
            )
        result.append(keys)
    return result


def run_bounds(
    name: str, indices: Array, shape: tuple[int, ...], cells: tuple[int, ...]
) -> Array:
    """Bound the run of entries in each cell of the leading axes of a canonical tensor.

    `cells` is at least as large as those axes.
    """
    canonical_keys(shape, **{name: indices})
    bounds = np.zeros(math.prod(cells) + 1, np.int64)
    offsets = offsets_of(np.ascontiguousarray(indices[:, :-1]), cells)
    np.cumsum(np.bincount(offsets, minlength=len(bounds) - 1), out=bounds[1:])
    return bounds


def out_of_range(indices: Array, shape: tuple[int, ...]) -> ValueError:
    entry = np.argmax(((indices < 0) | (indices >= shape)).any(axis=1))
    return ValueError(
        f"Index {indices[entry].tolist()}, entry {entry}, is outside shape {shape}."
    )


def _scan(indices: Array, shape: tuple[int, ...]) -> tuple[Array, bool]:
    keys, sizes = np.empty(len(indices), np.int64), np.array(shape, np.int64)
    is_inside, is_increasing = _native.sparse.write_keys(indices, sizes, keys)
    if not is_inside:
        raise out_of_range(indices, shape)
    return keys, is_increasing
