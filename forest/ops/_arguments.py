"""Read the arguments that many ops share, and refuse the bad ones."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from forest._arrays import Array

FLOATS = (np.dtype("float32"), np.dtype("float64"))
INTEGERS = (np.dtype("int32"), np.dtype("int64"))
COMPLEX = (np.dtype("complex64"), np.dtype("complex128"))
INT64_MAX = 2**63 - 1


class ArgumentTypeError(ValueError, TypeError):
    """An argument of the wrong kind: Python expects one class, and our rule another."""


def as_array(value: ArrayLike) -> Array:
    array = np.asarray(value)
    # NumPy takes what it does not know, such as a sparse tensor, for one element.
    if not array.ndim and array.dtype == object and array is not value:
        raise ArgumentTypeError(f"Expected a dense array, got {type(value).__name__}.")
    return array


def as_data(value: ArrayLike) -> Array:
    """Return an array in the machine's byte order."""
    array = as_array(value)
    return array.astype(_native_dtype(array), copy=False)


def _native_dtype(array: Array) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


def is_packed(array: Array) -> bool:
    """Tell whether a kernel can read the array as one plain C array."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def packed(array: Array) -> Array:
    return array if is_packed(array) else as_data(array).copy()


def shared_dtype(
    allowed: tuple[np.dtype[Any], ...] | None, /, **operands: Array
) -> np.dtype[Any]:
    """Return the operands' one dtype, byte order aside. It must be an allowed one."""
    first, *others = operands
    dtype = _native_dtype(operands[first])
    for name in others:
        if _native_dtype(operands[name]) != dtype:
            raise TypeError(
                f"{first} is {dtype} but {name} is {operands[name].dtype}. "
                "Nothing is promoted: convert one of them with astype."
            )
    if allowed is not None and dtype not in allowed:
        choices = ", ".join(map(str, allowed))
        raise ArgumentTypeError(f"{first} must be one of {choices}, got {dtype}.")
    return dtype


def check_same_shape(**shapes: tuple[int, ...]) -> None:
    if len(set(shapes.values())) > 1:
        found = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"Shapes must be equal, got {found}.")


def check_rank(name: str, shape: tuple[int, ...], rank: int) -> None:
    if len(shape) != rank:
        raise ValueError(f"{name} must have rank {rank}, got shape {shape}.")


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, got {value!r}.") from None


def as_integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        message = f"{name} must be a list of integers, got {values!r}."
        raise ArgumentTypeError(message) from None


def as_axis(axis: Any, rank: int) -> int:
    """Return the axis counted from the front."""
    axis = as_integer("axis", axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return axis % rank


def as_indices(name: str, value: ArrayLike) -> Array:
    """Return an int64 array. Its entries are still to be checked."""
    array = np.asarray(value)
    # An empty list has no dtype of its own.
    if array.dtype.kind not in "iu" and array.size:
        raise ArgumentTypeError(f"{name} must hold 64-bit integers, got {array.dtype}.")
    if array.dtype.kind == "u" and int(array.max(initial=0)) > INT64_MAX:
        raise ValueError(f"{name} holds {array.max()}, which is beyond int64.")
    return array.astype(np.int64, copy=False)


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        raise ArgumentTypeError(f"{dtype!r} is not a dtype.") from None


def as_scalar(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    """Convert a scalar parameter to a 0-d array of the data's dtype."""
    array = np.asarray(value)
    check_rank(name, array.shape, 0)
    kinds = "biufc" if dtype.kind == "c" else "biuf"
    if dtype.kind in "biufc" and array.dtype.kind not in kinds:
        raise ArgumentTypeError(f"{name} must be a number of {dtype}, got {value!r}.")
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= array.item() <= limits.max:
            raise ValueError(f"{name} is {value!r}, which does not fit {dtype}.")
    return array.astype(dtype)
