"""One optimizer step over several arrays, which changes all of them or none."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest.ops import _native
from forest.ops._arguments import ArgumentTypeError
from forest.ops._stepping import Step, overlap, run_step
from forest.ops._tasks import TASK_COST

Arrays: TypeAlias = Array | Sequence[Array] | Mapping[Any, Array]


def keys_of(arrays: object) -> Sequence[Any] | None:
    """Return the keys or places of a group of arrays, or None for anything else."""
    if isinstance(arrays, Mapping):
        return list(arrays)
    return range(len(arrays)) if isinstance(arrays, list | tuple) else None


def members_of(name: str, given: Any, var: Arrays) -> list[Any]:
    """List what belongs to each array of `var`, in its order."""
    keys = keys_of(var)
    if keys is None:
        return [given]
    if isinstance(var, Mapping):
        if not isinstance(given, Mapping) or given.keys() != var.keys():
            raise ArgumentTypeError(
                f"{name} must be a dict with the keys of var, {keys}."
            )
        return [given[key] for key in keys]
    if not isinstance(given, list | tuple) or len(given) != len(keys):
        raise ArgumentTypeError(
            f"{name} must be a list of {len(keys)} arrays, like var."
        )
    return list(given)


def grouped_like(var: Arrays, members: list[Array]) -> Arrays:
    if isinstance(var, Mapping):
        return dict(zip(var, members, strict=True))
    return members[0] if keys_of(var) is None else members


def are_plain(state: list[list[Any]], grads: list[Any]) -> bool:
    """Tell whether all the arrays would pass their checks, if the first ones do.

    Checking each array in Python would take longer than stepping a small one.
    """
    return _native.steps.are_plain_and_apart([*state, grads])


def run_plain(first: Step, state: list[list[Array]], grads: list[Array]) -> None:
    """Step arrays that `are_plain`, with the scalars of the first."""
    large = _native.steps.step_each(
        first.rule, state, grads, first.scalars, has_avx2(), TASK_COST
    )
    for index in large:
        arrays = [each[index] for each in state]
        run_step(first._replace(state=arrays, grad=grads[index]))


def kept_apart(steps: list[Step], keys: Sequence[Any]) -> list[Step]:
    """Refuse state that two steps share, and copy any gradient that is also state."""
    spans = sorted(
        (*_byte_bounds(array), index, place, array)
        for index, step in enumerate(steps)
        for place, array in enumerate([step.grad, *step.state])
    )
    steps, reaching = list(steps), spans[:0]
    for span in spans:
        start, _, index, place, array = span
        reaching = [other for other in reaching if other[1] > start]
        for _, _, other_index, other_place, other in reaching:
            if not (place or other_place) or not overlap(array, other):
                continue
            if place and other_place:
                raise ValueError(
                    f"The arrays {keys[other_index]!r} and {keys[index]!r} of var, or "
                    "their state, must not share memory."
                )
            reader = other_index if place else index
            steps[reader] = steps[reader]._replace(grad=steps[reader].grad.copy())
        reaching.append(span)
    return steps


def _byte_bounds(array: Array) -> tuple[int, int]:
    reaches = np.multiply(array.strides, np.maximum(np.subtract(array.shape, 1), 0))
    start = array.ctypes.data + int(reaches[reaches < 0].sum())
    return start, start + int(abs(reaches).sum()) + array.itemsize
