"""Map logits to probabilities that can be exactly zero: sparsemax and entmax.

Martins and Astudillo, "From Softmax to Sparsemax" (2016); Peters, Niculae and Martins,
"Sparse Sequence-to-Sequence Models" (2019).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest.ops import _native
from forest.ops._arguments import (
    FLOATS,
    as_axis,
    as_data,
    as_scalar,
    check_rank,
    check_same_shape,
    packed,
    shared_dtype,
)
from forest.ops._tasks import run_in_spans

# The kernels list positions within a slice as int32.
MAX_SLICE_LENGTH = 2**31 - 1


def sparsemax(logits: ArrayLike, axis: int = -1) -> Array:
    """Project each slice onto the simplex: ``max(z - tau, 0)``, summing to 1."""
    return entmax(logits, 2, axis)


def entmax15(logits: ArrayLike, axis: int = -1) -> Array:
    """Return ``max(z / 2 - tau, 0) ** 2``, summing to 1 in each slice."""
    return entmax(logits, 1.5, axis)


def entmax(logits: ArrayLike, alpha: float = 1.5, axis: int = -1) -> Array:
    """Return ``max((alpha - 1) * z - tau, 0) ** (1 / (alpha - 1))``, summing to 1.

    An `alpha` of 1 is softmax, 2 is sparsemax, and more is sparser still. A logit of
    ``-inf`` gets 0. A slice with a NaN, a ``+inf`` or no finite logit comes out NaN.
    """
    logits = as_data(logits)
    shared_dtype(FLOATS, logits=logits)
    alpha, axis = _as_alpha(alpha), as_axis(axis, logits.ndim)
    if alpha == 1:
        return _softmax(logits, axis)
    return _transform(logits, None, alpha, axis)


def sparsemax_grad(output: ArrayLike, grad: ArrayLike, axis: int = -1) -> Array:
    """Return the gradient for the logits, from the saved output of `sparsemax`."""
    return entmax_grad(output, grad, 2, axis)


def entmax15_grad(output: ArrayLike, grad: ArrayLike, axis: int = -1) -> Array:
    """Return the gradient for the logits, from the saved output of `entmax15`."""
    return entmax_grad(output, grad, 1.5, axis)


def entmax_grad(
    output: ArrayLike, grad: ArrayLike, alpha: float = 1.5, axis: int = -1
) -> Array:
    """Return the gradient for the logits, from the saved output of `entmax`.

    It is ``s * (grad - sum(s * grad) / sum(s))`` with ``s = output ** (2 - alpha)``
    where the output is positive, and 0 elsewhere whatever `grad` holds there.
    """
    output, grad = as_data(output), as_data(grad)
    shared_dtype(FLOATS, output=output, grad=grad)
    check_same_shape(output=output.shape, grad=grad.shape)
    return _transform(output, grad, _as_alpha(alpha), as_axis(axis, output.ndim))


def sparsemax_loss(logits: ArrayLike, sparsemax: ArrayLike, labels: ArrayLike) -> Array:
    """Return the loss of each row of `logits`, given its `sparsemax`.

    All three are ``[N, C]``, and each row of `labels` is a distribution.
    """
    z, p, q = _matrices(logits=logits, sparsemax=sparsemax, labels=labels)
    losses = np.empty(len(z), z.dtype)
    kernel = _native.simplex.loss

    def fill(start: int, stop: int) -> None:
        kernel(z[start:stop], p[start:stop], q[start:stop], losses[start:stop])

    run_in_spans(fill, len(z), z.size)
    return losses


def sparsemax_loss_grad(
    sparsemax: ArrayLike, labels: ArrayLike, grad: ArrayLike
) -> Array:
    """Return the loss's gradient for the logits: ``grad[i] * (p[i] - labels[i])``."""
    p, q = _matrices(sparsemax=sparsemax, labels=labels)
    grad = as_data(grad)
    shared_dtype(FLOATS, sparsemax=p, grad=grad)
    check_same_shape(grad=grad.shape, losses=p.shape[:1])
    with np.errstate(all="ignore"):
        result = p - q
        result *= grad[:, None]
    return result


def _as_alpha(alpha: float) -> float:
    value = float(as_scalar("alpha", alpha, np.dtype(float)))
    if not 1 <= value < math.inf:
        raise ValueError(f"alpha must be finite and at least 1, got {alpha}.")
    return value


def _matrices(**operands: ArrayLike) -> list[Array]:
    arrays = {name: as_data(value) for name, value in operands.items()}
    shared_dtype(FLOATS, **arrays)
    check_same_shape(**{name: array.shape for name, array in arrays.items()})
    for name, array in arrays.items():
        check_rank(name, array.shape, 2)
    return [packed(array) for array in arrays.values()]


def _softmax(logits: Array, axis: int) -> Array:
    with np.errstate(all="ignore"):
        weights = logits - logits.max(axis, keepdims=True, initial=-np.inf)
        np.exp(weights, out=weights)
        weights /= weights.sum(axis, np.float64, keepdims=True).astype(logits.dtype)
    return weights


def _transform(values: Array, grad: Array | None, alpha: float, axis: int) -> Array:
    width = values.shape[axis]
    if width > MAX_SLICE_LENGTH:
        raise ValueError(
            f"A slice may have {MAX_SLICE_LENGTH:,} entries, got {width:,}."
        )
    if not values.size:
        return np.empty_like(values)

    def rows_of(array: Array) -> Array:
        return packed(array.swapaxes(axis, -1)).reshape(-1, width)

    rows = rows_of(values)
    grad_rows = None if grad is None else rows_of(grad)
    out = np.empty_like(rows)
    kernel, avx2 = _native.simplex.transform, has_avx2()

    def fill(start: int, stop: int) -> None:
        grads = None if grad_rows is None else grad_rows[start:stop]
        kernel(rows[start:stop], grads, out[start:stop], alpha, avx2)

    # Other alphas call exp or pow for an entry, several times over.
    run_in_spans(fill, len(rows), rows.size * (1 if alpha in (1.5, 2) else 16))
    return out.reshape(values.swapaxes(axis, -1).shape).swapaxes(axis, -1)
