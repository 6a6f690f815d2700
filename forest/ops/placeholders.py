"""Describe an input once, then check and convert each value that is fed to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from forest._arrays import Array
from forest.ops._arguments import as_array, as_dtype, shared_dtype
from forest.ops.rules import PartialShape, as_partial_shape
from forest.ops.tensor import VALUE_TYPES, SparseTensor, as_sparse


@dataclass(frozen=True)
class _Description:
    dtype: np.dtype[Any]
    shape: PartialShape

    def _convert(self, values: Array, shape: tuple[int, ...]) -> Array:
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(
                wanted not in (None, size)
                for wanted, size in zip(self.shape, shape, strict=True)
            )
        ):
            raise ValueError(f"Expected the shape {self.shape}, got {shape}.")
        converted = values.astype(self.dtype, casting="same_kind", copy=False)
        # NumPy would wrap an integer that is too large, without a word.
        is_recast = self.dtype.kind in "iu" and converted is not values
        if is_recast and (converted != values).any():
            raise ValueError(f"Some of the values do not fit {self.dtype}.")
        return converted


class Placeholder(_Description):
    """The `dtype` and partial `shape` of a dense input."""

    def feed(self, value: ArrayLike) -> Array:
        """Return the value as an array of this dtype, if its shape fits."""
        array = as_array(value)
        if not array.size and isinstance(value, list | tuple):
            array = array.astype(self.dtype)  # An empty list has no dtype of its own.
        return self._convert(array, array.shape)


class SparsePlaceholder(_Description):
    """The `dtype` and partial dense `shape` of a sparse input."""

    def feed(self, value: SparseTensor) -> SparseTensor:
        """Return the tensor with values of this dtype, if its dense shape fits."""
        given, value = value, as_sparse("The value", value)
        values = self._convert(value.values, value.dense_shape)
        indices = (given if isinstance(given, SparseTensor) else value).indices
        return SparseTensor(indices, values, value.dense_shape)


def placeholder(
    dtype: DTypeLike, shape: Iterable[int | None] | None = None
) -> Placeholder:
    """Describe a dense input. None is an unknown size, or an unknown rank."""
    return Placeholder(as_dtype(dtype), as_partial_shape(shape))


def sparse_placeholder(
    dtype: DTypeLike, shape: Iterable[int | None] | None = None
) -> SparsePlaceholder:
    """Describe a sparse input. None is an unknown size, or an unknown rank."""
    dtype = shared_dtype(VALUE_TYPES, dtype=np.empty(0, as_dtype(dtype)))
    return SparsePlaceholder(dtype, as_partial_shape(shape))
