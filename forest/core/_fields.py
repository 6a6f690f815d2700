"""Check an array field of a frozen record, and replace it by a read-only array."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from forest._arrays import Array, read_only
from forest.errors import require


def freeze(owner: Any, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> Array:
    """Freeze an array of the given type and shape. A scalar is repeated."""
    given = np.asarray(getattr(owner, name))
    array = read_only(np.full(shape, given) if given.ndim == 0 else given, dtype)
    require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
    if array.dtype.kind == "i" and given.dtype != array.dtype:
        require((array == given).all(), f"{name} must hold 32-bit integers")
    object.__setattr__(owner, name, array)
    return array


def freeze_indices(owner: Any, name: str, size: int) -> Array:
    given = np.asarray(getattr(owner, name))
    require(
        given.ndim == 1
        and (given.dtype.kind in "iu" or not len(given))
        and ((given >= 0) & (given < size)).all(),
        f"{name} must be a list of indices below {size}",
    )
    return freeze(owner, name, np.int32, given.shape)


def freeze_bounds(
    owner: Any, name: str, total: int, n_runs: int | None = None, *, least: int = 0
) -> Array:
    """Freeze a field that divides `total` items into runs of at least `least`."""
    bounds = freeze_indices(owner, name, total + 1)
    check_bounds(bounds, name, total, n_runs, least=least)
    return bounds


def check_bounds(
    bounds: Array, name: str, total: int, n_runs: int | None, *, least: int
) -> None:
    require(n_runs in (None, len(bounds) - 1), f"{name} must define {n_runs} runs")
    require(
        len(bounds)
        and (bounds[0], bounds[-1]) == (0, total)
        and (np.diff(bounds.astype(np.int64)) >= least).all(),
        f"{name} must ascend from 0 to {total}",
    )


def freeze_floats(owner: Any, name: str, size: int) -> Array:
    """Freeze floats in their own precision, which decides how a step rounds."""
    dtype = np.asarray(getattr(owner, name)).dtype
    require(dtype.char in "efd", f"{name} must hold floats")
    return freeze(owner, name, dtype, (size,))


def freeze_finite(owner: Any, name: str, size: int) -> Array:
    values = freeze(owner, name, np.float64, (size,))
    require(np.isfinite(values).all(), f"{name} must be finite")
    return values
