"""Describe the shape of an array, or change it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from forest._arrays import Array
from forest.ops._arguments import (
    ArgumentTypeError,
    as_array,
    as_axis,
    as_dtype,
    as_indices,
    as_integers,
    as_scalar,
)
from forest.ops.tensor import SparseTensor


def shape(x: ArrayLike | SparseTensor, out_type: DTypeLike = "int32") -> Array:
    """Return the shape as an array. For a sparse tensor it is the dense shape."""
    return _as_counts(_shape_of(x), out_type)


def size(x: ArrayLike | SparseTensor, out_type: DTypeLike = "int32") -> np.integer[Any]:
    """Return the number of elements, those that a sparse tensor leaves out included."""
    return _as_counts([math.prod(_shape_of(x))], out_type)[0]


def rank(x: ArrayLike | SparseTensor) -> np.int32:
    """Return the number of axes."""
    return np.int32(len(_shape_of(x)))


def transpose(x: ArrayLike, perm: Iterable[int] | None = None) -> Array:
    """Put the axes in the order of `perm`, or reverse them."""
    x = as_array(x)
    if perm is None:
        return x.T
    return x.transpose([as_axis(axis, x.ndim) for axis in as_integers("perm", perm)])


def matrix_transpose(x: ArrayLike) -> Array:
    """Swap the last two axes, without conjugating."""
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError(f"x must have at least two axes, got shape {x.shape}.")
    return x.swapaxes(-1, -2)


def squeeze(x: ArrayLike, axis: int | Sequence[int] | Array | None = None) -> Array:
    """Remove these axes of size 1, or all such if `axis` is None or an empty list."""
    x = as_array(x)
    axes = () if axis is None else np.atleast_1d(axis)
    return x.squeeze(tuple({as_axis(each, x.ndim) for each in axes}) or None)


def pad(
    x: ArrayLike, paddings: ArrayLike, mode: str = "CONSTANT", constant_values: Any = 0
) -> Array:
    """Add ``paddings[axis]`` elements before and after each axis.

    They are constant, or mirror the array once: REFLECT leaves out its edge, and
    SYMMETRIC repeats it.
    """
    x, widths = as_array(x), as_indices("paddings", paddings)
    style: Any = str(mode).lower()
    if style not in ("constant", "reflect", "symmetric"):
        raise ValueError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, got {mode!r}.")
    if not x.ndim and widths.shape in ((0,), (0, 2)):
        return x.copy()
    if widths.shape != (x.ndim, 2) or widths.min() < 0:
        raise ValueError(
            f"paddings must be [{x.ndim}, 2] and not negative, got {widths.tolist()}."
        )
    if style == "constant":
        constant = as_scalar("constant_values", constant_values, x.dtype)
        return np.pad(x, widths, constant_values=constant)
    most = np.maximum(np.subtract(x.shape, style == "reflect"), 0)
    if (widths.max(axis=1) > most).any():
        raise ValueError(
            f"{mode} can add at most {most.tolist()} to a side of shape {x.shape}, "
            f"got {widths.tolist()}."
        )
    return np.pad(x, widths, style)


def _shape_of(x: ArrayLike | SparseTensor) -> tuple[int, ...]:
    if isinstance(x, SparseTensor):
        return as_integers("dense_shape", x.dense_shape)
    return np.shape(x)


def _as_counts(counts: Sequence[int], out_type: DTypeLike) -> Array:
    dtype = as_dtype(out_type)
    if dtype.kind not in "iu":
        raise ArgumentTypeError(f"out_type must be an integer type, got {dtype}.")
    if max(counts, default=0) > np.iinfo(dtype).max:
        raise ValueError(f"{max(counts):,} does not fit the out_type {dtype}.")
    return np.array(counts, dtype)
