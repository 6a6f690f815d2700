"""Check the inputs of an optimizer step, then run it on state of any layout."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest.ops import _native
from forest.ops._arguments import (
    FLOATS,
    ArgumentTypeError,
    as_array,
    as_indices,
    as_scalar,
    is_packed,
    packed,
    shared_dtype,
)
from forest.ops._tasks import run_in_spans
from forest.ops.rules import SIGNATURES, Role, Signature

# Arrays that are not packed go through buffers of this many elements.
BUFFER_SIZE = 1 << 13
# Deciding whether two views overlap is NP-complete, but slices need little of this.
_MAX_OVERLAP_WORK: Any = 1 << 20


class Step(NamedTuple):
    """A step whose inputs have passed every check."""

    rule: str
    state: Sequence[Array]
    grad: Array
    scalars: Array
    rows: Array | None


def apply_dense(rule: str, *inputs: Any) -> Array:
    """Take the step, given the inputs of its signature and then any flag."""
    _run_dense(check_step(SIGNATURES[rule][False], inputs))
    return inputs[0]


def apply_sparse(rule: str, *inputs: Any) -> Array:
    run_step(check_step(SIGNATURES[rule][True], inputs))
    return inputs[0]


def run_step(step: Step) -> None:
    if step.rows is None:
        _run_dense(step)
    else:
        _run_sparse(step, step.rows)


def check_step(signature: Signature, inputs: Sequence[Any]) -> Step:
    data: dict[str, Array] = {}
    scalars: dict[str, Any] = {}
    shapes, rows = [], None
    for name, role, value in zip(
        signature.names, signature.roles, inputs, strict=False
    ):
        if role is Role.SCALAR:
            scalars[name] = value
            shapes.append(() if type(value) is float else np.shape(value))
        elif role is Role.INDICES:
            # A copy, which neither the step nor another thread can alter.
            rows = as_indices(name, value).copy()
            shapes.append(rows.shape)
        else:
            data[name] = (
                check_state(name, value) if role is Role.STATE else as_array(value)
            )
            shapes.append(data[name].shape)
    dtype = shared_dtype(FLOATS, **data)
    signature.infer_shape(shapes)
    *state, grad = data.values()

    for first, second in combinations(list(data)[:-1], 2):
        if overlap(data[first], data[second]):
            raise ValueError(f"{first} and {second} must not share memory.")
    if rows is not None:
        _check_rows(rows, len(state[0]))
    flags = [bool(flag) for flag in inputs[len(signature.names) :]]
    numbers = _as_numbers(signature, scalars, flags, dtype)
    if any(overlap(grad, array) for array in state):
        grad = grad.copy()
    return Step(signature.rule, state, grad, numbers, rows)


def check_state(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise ArgumentTypeError(
            f"{name} is updated in place, so it must be a NumPy array, "
            f"got {type(value).__name__}."
        )
    flags = value.flags
    if not flags.writeable:
        raise ValueError(f"{name} is updated in place, but is read-only.")
    if not flags.forc and _overlaps_itself(value):
        raise ValueError(f"The elements of {name} must not share memory.")
    return np.asarray(value)


def _overlaps_itself(array: Array) -> bool:
    extent = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def overlap(first: Array, second: Array) -> bool:
    return np.may_share_memory(first, second, _MAX_OVERLAP_WORK)


def _check_rows(rows: Array, n_rows: int) -> None:
    # Seen as unsigned, a negative index is too large.
    is_outside = rows.view(np.uint64) >= n_rows
    if is_outside.any():
        place = is_outside.argmax()
        raise ValueError(f"indices[{place}] is {rows[place]}, outside [0, {n_rows}).")


def _as_numbers(
    signature: Signature, scalars: dict[str, Any], flags: list[bool], dtype: Any
) -> Array:
    values = [
        value if type(value) is float else as_scalar(name, value, dtype)
        for name, value in scalars.items()
    ]
    numbers = np.array([*values, *flags], dtype)
    for place, name in enumerate(scalars):
        if name in signature.positive and not numbers[place] > 0:
            raise ValueError(f"{name} must be positive, got {numbers[place]}.")
        if name in signature.not_negative and not numbers[place] >= 0:
            raise ValueError(f"{name} must be at least 0, got {numbers[place]}.")
    return numbers


def _kernel(step: Step, state: Sequence[Array], grad: Array, rows: Array | None) -> Any:
    kernel = _native.steps.step
    return partial(kernel, step.rule, state, grad, step.scalars, rows, has_avx2())


def _run_dense(step: Step) -> None:
    arrays = [*step.state, step.grad]
    if all(map(is_packed, arrays)) or all(is_packed(array.T) for array in arrays):
        size = step.grad.size
        run_in_spans(_kernel(step, step.state, step.grad, None), size, 2 * size)
        return
    modes = ["readwrite"] * len(step.state) + ["readonly"]
    needs: Any = [[mode, "contig", "aligned", "nbo"] for mode in modes]
    with np.nditer(
        arrays,
        ["external_loop", "buffered", "zerosize_ok"],
        needs,
        buffersize=BUFFER_SIZE,
    ) as spans:
        for *state, grad in spans:
            _kernel(step, state, packed(grad), None)(0, len(grad))


def _run_sparse(step: Step, rows: Array) -> None:
    if not step.grad.size:
        return
    width = step.grad.size // len(rows)
    if all(map(is_packed, [*step.state, step.grad])):
        _kernel(step, step.state, step.grad, rows)(0, width)
    elif width >= BUFFER_SIZE:
        for row, grad in zip(rows, step.grad, strict=True):
            _run_dense(
                step._replace(state=[each[row] for each in step.state], grad=grad)
            )
    else:
        batch = BUFFER_SIZE // width
        for start in range(0, len(rows), batch):
            distinct, places = np.unique(
                rows[start : start + batch], return_inverse=True
            )
            copies = [packed(array[distinct]) for array in step.state]
            grad = packed(step.grad[start : start + batch])
            _kernel(step, copies, grad, places.astype(np.int64))(0, width)
            for array, copy in zip(step.state, copies, strict=True):
                array[distinct] = copy
