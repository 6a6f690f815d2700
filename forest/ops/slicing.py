"""Cut arrays apart and join them. Parts are views, as in NumPy."""

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest.ops._arguments import (
    as_array,
    as_axis,
    as_data,
    as_integer,
    as_integers,
    shared_dtype,
)


def slice(x: ArrayLike, begin: Iterable[int], size: Iterable[int]) -> Array:
    """Take `size` items from `begin` on each axis; a size of -1 takes the rest.

    Nothing wraps or is clipped.
    """
    x = as_array(x)
    starts, sizes = as_integers("begin", begin), as_integers("size", size)
    if not len(starts) == len(sizes) == x.ndim:
        raise ValueError(
            f"begin and size need an item for each of {x.ndim} axes, "
            f"got {len(starts)} and {len(sizes)}."
        )
    index: list[Any] = []
    for start, count, length in zip(starts, sizes, x.shape, strict=True):
        stop = length if count == -1 else start + count
        if not 0 <= start <= stop <= length:
            raise ValueError(f"begin {starts} and size {sizes} do not fit {x.shape}.")
        index.append(builtins.slice(start, stop))
    return x[(*index, ...)]


def strided_slice(
    x: ArrayLike,
    begin: Iterable[int],
    end: Iterable[int],
    strides: Iterable[int] | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """Index `x` with an item for each position i, chosen by bit i of the masks.

    The item is ``...``, a new axis, the integer ``begin[i]``, or else the slice
    ``begin[i]:end[i]:strides[i]``, with its masked bounds left open.
    """
    x = as_array(x)
    starts, stops = as_integers("begin", begin), as_integers("end", end)
    steps = (1,) * len(starts) if strides is None else as_integers("strides", strides)
    if not len(starts) == len(stops) == len(steps):
        raise ValueError(
            "begin, end and strides must have one length, "
            f"got {len(starts)}, {len(stops)} and {len(steps)}."
        )
    masks = as_integers(
        "The masks",
        (ellipsis_mask, new_axis_mask, shrink_axis_mask, begin_mask, end_mask),
    )
    if masks[0] & (masks[0] - 1):
        raise ValueError(f"ellipsis_mask may have one bit set, got {ellipsis_mask}.")
    index = [
        _index_item(*bounds, [mask >> place & 1 for mask in masks])
        for place, bounds in enumerate(zip(starts, stops, steps, strict=True))
    ]
    try:
        # The ellipsis keeps a single element an array.
        return x[tuple(index) if ... in index else (*index, ...)]
    except (IndexError, OverflowError) as error:
        raise ValueError(f"The slice does not fit {x.shape}: {error}.") from None


def stack(values: Iterable[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    arrays = _of_one_dtype(values)
    return np.stack(arrays, as_axis(axis, arrays[0].ndim + 1))


def concat(values: Iterable[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one dtype along an axis that they have."""
    arrays = _of_one_dtype(values)
    return np.concatenate(arrays, as_axis(axis, arrays[0].ndim))


def unstack(x: ArrayLike, num: int | None = None, axis: int = 0) -> list[Array]:
    """Return the slices along an axis, of which there must be `num` if it is given."""
    x = as_array(x)
    parts = np.moveaxis(x, as_axis(axis, x.ndim), 0)
    if num is not None and as_integer("num", num) != len(parts):
        raise ValueError(f"num is {num}, but axis {axis} has length {len(parts)}.")
    return [parts[index, ...] for index in range(len(parts))]


def split(
    x: ArrayLike, num_or_size_splits: int | Sequence[int] | Array, axis: int = 0
) -> list[Array]:
    """Cut into this many equal parts, or into parts of these sizes (not cut points).

    One size may be -1, for the rest.
    """
    x = as_array(x)
    axis = as_axis(axis, x.ndim)
    length = x.shape[axis]
    if np.ndim(num_or_size_splits) == 0:
        count = as_integer("The number of parts", num_or_size_splits)
        if count < 1 or length % count:
            raise ValueError(f"A length of {length} has no {count} equal parts.")
        return np.split(x, count, axis)
    given = as_integers("The sizes", num_or_size_splits)
    sizes = list(given)
    if -1 in sizes:
        sizes[sizes.index(-1)] = length - (sum(sizes) + 1)
    if not sizes or min(sizes) < 0 or sum(sizes) != length:
        raise ValueError(
            f"Sizes must sum to {length}, with one -1 at most, got {given}."
        )
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def split_v(
    x: ArrayLike, size_splits: int | Sequence[int] | Array, axis: int = 0
) -> list[Array]:
    """Do `split`, under TensorFlow's other name for it."""
    return split(x, size_splits, axis)


def _index_item(start: int, stop: int, step: int, bits: list[int]) -> Any:
    is_ellipsis, is_new_axis, shrinks, opens_start, opens_stop = bits
    if is_ellipsis:
        return ...
    if is_new_axis:
        return None
    if not shrinks:
        return builtins.slice(
            None if opens_start else start, None if opens_stop else stop, step
        )
    if step <= 0:
        raise ValueError(f"An axis that shrinks needs a positive stride, got {step}.")
    return start


def _of_one_dtype(values: Iterable[ArrayLike]) -> list[Array]:
    arrays = [as_data(each) for each in values] if isinstance(values, Iterable) else []
    if not arrays:
        raise ValueError(f"values must hold at least one array, got {values!r}.")
    shared_dtype(None, **{f"values[{i}]": array for i, array in enumerate(arrays)})
    return arrays
