"""What one row of a tensor holds, in terms of the slots of the stored steps.

Encoders become stored steps. Arithmetic does not, because those steps round as
scikit-learn does. It is kept as NumPy functions, which end up in the thresholds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Floats, bounds_of
from forest.errors import require
from forest.importers.onnx.graph import Node

_SIGN = np.uint64(1 << 63)


class Function(NamedTuple):
    """``apply(values, *constants)``, where each constant has an entry for each slot.

    It keeps the order of the values in the slots that `keeps_order` marks.
    """

    node: Node
    apply: Callable[..., Array]
    constants: tuple[Array, ...]
    keeps_order: Array
    is_for_encoders: bool = False


@dataclass(frozen=True, eq=False)
class Part:
    """Adjacent values that come from their slots by the same functions.

    Attributes
    ----------
    slots : int array
    dtype : dtype
        That of the slots themselves. Text has the dtype object.
    functions : tuple of Function
    labels : array or None
        All that the slots can hold, if they come from a LabelEncoder.
    """

    slots: Array
    dtype: np.dtype[Any]
    functions: tuple[Function, ...] = ()
    labels: Array | None = None

    def take(self, places: Array | slice) -> "Part":
        functions = tuple(
            each._replace(
                constants=tuple(constant[places] for constant in each.constants),
                keeps_order=each.keeps_order[places],
            )
            for each in self.functions
        )
        return replace(self, slots=self.slots[places], functions=functions)

    def evaluate(self, raw: Floats, places: Array) -> Floats:
        """Return what becomes of each raw value in the slot at the matching place."""
        with np.errstate(all="ignore"):
            # Numbers reach an input of integers without their fractions.
            values = raw.astype(self.dtype) if self.dtype.kind == "f" else np.trunc(raw)
            for each in self.functions:
                values = each.apply(values, *(c[places] for c in each.constants))
            return values.astype(np.float64)

    def raw_cuts(self, cuts: Floats, places: Array) -> Floats:
        """Find the largest raw value that does not end above each cut, or NaN."""
        for each in self.functions:
            if not each.keeps_order[places].all():
                each.node.refuse("before the trees with a factor that is not positive")
        rank = np.zeros(len(cuts), np.uint64)
        for bit in range(63, -1, -1):
            trial = rank | np.uint64(1 << bit)
            raw = _at_rank(trial)
            # The NaNs lie beyond the two infinities.
            fits = np.where(
                np.isnan(raw), trial < _SIGN, self.evaluate(raw, places) <= cuts
            )
            rank = np.where(fits, trial, rank)
        return _at_rank(rank)


@dataclass(frozen=True, eq=False)
class Tensor:
    """One row of a tensor: the values of its parts, in C order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: tuple[Part, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> Array:
        return bounds_of(np.array([len(part.slots) for part in self.parts]))

    def take(self, places: Array, shape: tuple[int, ...]) -> "Tensor":
        require(
            len(places) and places.min() >= 0 and places.max() < self.width,
            "a node takes a column that does not exist",
        )
        bounds = self.bounds
        owners = np.searchsorted(bounds, places, "right") - 1
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        parts = (
            self.parts[owner].take(run - bounds[owner])
            for owner, run in zip(
                owners[starts], np.split(places, starts[1:]), strict=True
            )
        )
        return Tensor(shape, self.dtype, tuple(parts))

    def then(
        self,
        node: Node,
        apply: Callable[..., Array],
        *constants: Array,
        keeps_order: Array | bool = True,
        is_for_encoders: bool = False,
    ) -> "Tensor":
        """Apply a function. Each constant has an entry for each value in the row."""
        flags, parts = np.broadcast_to(keeps_order, self.width), []
        for part, start in zip(self.parts, self.bounds, strict=False):
            own = slice(start, start + len(part.slots))
            taken = tuple(constant[own] for constant in constants)
            function = Function(node, apply, taken, flags[own], is_for_encoders)
            parts.append(replace(part, functions=(*part.functions, function)))
        return replace(self, parts=tuple(parts))

    def as_floats(self, node: Node, dtype: Any) -> "Tensor":
        if self.dtype.kind == "O":
            node.refuse("on text")
        if self.dtype == dtype:
            return self
        cast = self.then(node, lambda values: values.astype(dtype))
        return replace(cast, dtype=np.dtype(dtype))

    def columns(self) -> list[Part]:
        """Return a part for each value."""
        return [
            part.take(slice(place, place + 1))
            for part in self.parts
            for place in range(len(part.slots))
        ]


def _at_rank(rank: Array) -> Floats:
    """Return the floats at these places among all bit patterns, in ascending order."""
    return np.where(rank & _SIGN, rank ^ _SIGN, ~rank).view(np.float64)
