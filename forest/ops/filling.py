"""Make arrays: constant ones, grids, selections and one-hot codes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from forest._arrays import Array
from forest.ops._arguments import (
    ArgumentTypeError,
    as_array,
    as_data,
    as_dtype,
    as_integer,
    as_integers,
    as_scalar,
    check_same_shape,
    shared_dtype,
)

_DTYPE_OF_PYTHON_TYPE: dict[type, DTypeLike] = {float: "f4", int: "i4", str: "U"}


def zeros(shape: int | Sequence[int] | Array, dtype: DTypeLike = "float32") -> Array:
    """Return zeros, which are float32 by default."""
    return np.zeros(_as_shape(shape), as_dtype(dtype))


def ones(shape: int | Sequence[int] | Array, dtype: DTypeLike = "float32") -> Array:
    """Return ones, which are float32 by default."""
    return np.ones(_as_shape(shape), as_dtype(dtype))


def zeros_like(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return zeros with the shape of `x`, and by default its dtype."""
    return np.zeros_like(as_array(x), None if dtype is None else as_dtype(dtype))


def ones_like(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return ones with the shape of `x`, and by default its dtype."""
    return np.ones_like(as_array(x), None if dtype is None else as_dtype(dtype))


def meshgrid(*vectors: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> list[Array]:
    """Return a grid of coordinates for each vector; "xy" swaps the first two axes."""
    arrays = {f"vectors[{i}]": as_data(each) for i, each in enumerate(vectors)}
    if arrays:
        shared_dtype(None, **arrays)
    return list(np.meshgrid(*arrays.values(), indexing=indexing))


def where(
    condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None
) -> Array:
    """Pick from `x` where the condition holds, else from `y`; or list where it holds.

    The condition has their shape, is a scalar, or is a vector that picks whole rows.
    Alone, it gives int64 coordinates of shape ``[count, rank]``.
    """
    condition = as_array(condition)
    if x is None and y is None:
        return np.argwhere(condition).astype(np.int64, copy=False)
    if x is None or y is None:
        raise ValueError("Give both x and y, or neither.")
    x, y = as_data(x), as_data(y)
    shared_dtype(None, x=x, y=y)
    shared_dtype((np.dtype(bool),), condition=condition)
    check_same_shape(x=x.shape, y=y.shape)
    if condition.shape not in (x.shape, x.shape[:1], ()):
        raise ValueError(
            f"condition must have the shape {x.shape}, {x.shape[:1]} or (), "
            f"got {condition.shape}."
        )
    new_axes = (1,) * (x.ndim - condition.ndim)
    return np.where(condition.reshape(condition.shape + new_axes), x, y)


def one_hot(
    indices: ArrayLike,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Insert an axis of length `depth`, on (1) at each index and off (0) elsewhere.

    An index outside ``[0, depth)`` leaves its whole line off. Without `dtype` the
    result has that of the two values, or else float32.
    """
    codes, depth = as_array(indices), as_integer("depth", depth)
    if codes.dtype.kind not in "iu" and (codes.size or codes is indices):
        raise ArgumentTypeError(f"indices must be integers, got {codes.dtype}.")
    axis = -1 if axis is None else as_integer("axis", axis)
    if depth < 0 or not -1 <= axis <= codes.ndim:
        raise ValueError(
            f"depth must be at least 0 and axis from -1 to {codes.ndim}, "
            f"got {depth} and {axis}."
        )
    axis %= codes.ndim + 1
    dtype = _dtype_of(on_value, off_value) if dtype is None else as_dtype(dtype)
    on = as_scalar("on_value", 1 if on_value is None else on_value, dtype)
    off = as_scalar("off_value", 0 if off_value is None else off_value, dtype)

    shape = (*codes.shape[:axis], depth, *codes.shape[axis:])
    result = np.full(shape, off, np.result_type(on, off))  # the longer of two strings
    codes = np.expand_dims(codes, axis)
    is_on = (codes >= 0) & (codes < depth)
    places = list(np.nonzero(is_on))
    places[axis] = codes[is_on].astype(np.intp)
    result[tuple(places)] = on
    return result


def _as_shape(shape: int | Sequence[int] | Array) -> tuple[int, ...]:
    return as_integers("shape", [shape] if np.ndim(shape) == 0 else shape)


def _dtype_of(on_value: Any, off_value: Any) -> np.dtype[Any]:
    dtypes = [
        np.dtype(_DTYPE_OF_PYTHON_TYPE.get(type(value), np.asarray(value).dtype))
        for value in (on_value, off_value)
        if value is not None
    ]
    if len(set(dtypes)) > 1:
        raise TypeError(f"on_value is {dtypes[0]} but off_value is {dtypes[1]}.")
    return dtypes[0] if dtypes else np.dtype("float32")
