"""Check sparse indices, and reduce each to one integer key that sorts as it does.

A key is the entry's row-major offset. Keys are private copies, so they stay as they
were checked, whatever becomes of the indices.
"""

import math

import numpy as np

from forest._arrays import Array
from forest.ops import _native
from forest.ops._arguments import INT64_MAX


def offsets_of(indices: Array, shape: tuple[int, ...]) -> Array:
    """Return row-major offsets, which have a meaning if the dense size fits int64."""
    return _scan(indices, shape)[0][:-1]


def keys_of(indices: Array, shape: tuple[int, ...]) -> Array:
    offsets = offsets_of(indices, shape)
    return offsets if math.prod(shape) <= INT64_MAX else _ranks(indices)


def canonical_keys(shape: tuple[int, ...], /, **operands: Array) -> list[Array]:
    """Return comparable keys for the indices of each operand, which must be canonical.

    Each array ends in an extra key above all others, at which a merge stops.
    """
    scans = [_scan(indices, shape) for indices in operands.values()]
    if math.prod(shape) > INT64_MAX:
        ranks = _ranks(np.concatenate(list(operands.values())))
        ends = np.cumsum([len(indices) for indices in operands.values()])
        scans = [
            _scan(part[:, None], ranks.shape) for part in np.split(ranks, ends[:-1])
        ]
    for (name, indices), (keys, is_increasing) in zip(
        operands.items(), scans, strict=True
    ):
        if not is_increasing:
            entry = np.argmax(keys[1:] <= keys[:-1]) + 1
            raise ValueError(
                f"The indices of {name} must strictly increase in row-major order, but "
                f"{indices[entry].tolist()} follows {indices[entry - 1].tolist()}. "
                "sparse_reorder sorts them; it does not remove repeats."
            )
    return [keys for keys, _ in scans]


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
    keys = np.empty(len(indices) + 1, np.int64)
    keys[-1] = INT64_MAX
    is_inside, is_increasing = _native.sparse.write_keys(
        indices, np.array(shape, np.int64), keys[:-1]
    )
    if not is_inside:
        raise out_of_range(indices, shape)
    return keys, is_increasing


def _ranks(indices: Array) -> Array:
    """Number the distinct indices in order, for shapes whose offsets overflow."""
    return np.unique(indices, axis=0, return_inverse=True)[1].astype(np.int64).ravel()
