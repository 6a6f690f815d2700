"""Map logits to probabilities that can be exactly zero: sparsemax and entmax.

Martins and Astudillo, "From Softmax to Sparsemax" (2016); Peters, Niculae and Martins,
"Sparse Sequence-to-Sequence Models" (2019).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest.ops import _native
from forest.ops._arguments import (
    FLOATS,
    as_axis,
    as_data,
    as_indices,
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
    """Turn logits into probabilities, of which the lowest are exactly zero.

    Each slice z along `axis` becomes ``max(z - tau, 0)``, where tau is the number that
    makes it sum to 1. A logit of ``-inf`` masks its entry.

    Examples
    --------
    >>> from forest import ops
    >>> ops.sparsemax([1.0, 0.5, -1.0])
    array([0.75, 0.25, 0.  ])
    """
    return entmax(logits, 2, axis)


def entmax15(logits: ArrayLike, axis: int = -1) -> Array:
    """Turn logits into probabilities that lie between sparsemax's and softmax's.

    Each slice z along `axis` becomes ``max(z / 2 - tau, 0) ** 2``, which sums to 1.

    Examples
    --------
    >>> from forest import ops
    >>> ops.entmax15([1.0, 0.5, -1.0]).round(2)
    array([0.67, 0.33, 0.  ])
    """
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
    return _along(axis, _native.simplex.forward, alpha, logits)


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
    alpha, axis = _as_alpha(alpha), as_axis(axis, output.ndim)
    return _along(axis, _native.simplex.backward, alpha, output, grad)


def sparsemax_loss(logits: ArrayLike, sparsemax: ArrayLike, labels: ArrayLike) -> Array:
    """Return the loss of each row of `logits`, given its `sparsemax`.

    Both are ``[N, C]``. `labels` holds N class numbers, or a distribution in each row.

    Examples
    --------
    >>> from forest import ops
    >>> logits = [[1.0, 0.5, -1.0]]
    >>> ops.sparsemax_loss(logits, ops.sparsemax(logits), labels=[0])
    array([0.0625])
    """
    z, p, q = _matrices(labels, logits=logits, sparsemax=sparsemax)
    losses = np.empty(len(z), z.dtype)
    _by_rows(partial(_native.simplex.loss, has_avx2()), [z, p, q, losses], z.size)
    return losses


def sparsemax_loss_grad(
    sparsemax: ArrayLike, labels: ArrayLike, grad: ArrayLike
) -> Array:
    """Return the loss's gradient for the logits: ``grad[i] * (p[i] - labels[i])``."""
    p, q = _matrices(labels, sparsemax=sparsemax)
    return _loss_grad(p, q, grad)


def entmax15_loss(logits: ArrayLike, entmax15: ArrayLike, labels: ArrayLike) -> Array:
    """Return the loss of each row of `logits`, given its `entmax15`.

    It is ``sum((p - q) * z + 4 / 3 * (q ** 1.5 - p ** 1.5))`` for the logits z, their
    probabilities p and the labels q, which are given as in `sparsemax_loss`.

    Examples
    --------
    >>> from forest import ops
    >>> logits = [[1.0, 0.5, -1.0]]
    >>> ops.entmax15_loss(logits, ops.entmax15(logits), labels=[0]).round(2)
    array([0.18])
    """
    z, p, q = _matrices(labels, logits=logits, entmax15=entmax15)
    # Few entries have any weight, and the others may be masked with -inf.
    rows, classes = np.nonzero((p != 0) | (q != 0))
    highest = z.max(axis=1, initial=-np.inf)
    z, p, q = (each[rows, classes].astype(np.float64) for each in (z, p, q))
    with np.errstate(all="ignore"):
        terms = (p - q) * (z - highest[rows]) + 4 / 3 * (q**1.5 - p**1.5)
        return np.bincount(rows, terms, len(highest)).astype(highest.dtype)


def entmax15_loss_grad(
    entmax15: ArrayLike, labels: ArrayLike, grad: ArrayLike
) -> Array:
    """Return the loss's gradient for the logits: ``grad[i] * (p[i] - labels[i])``."""
    p, q = _matrices(labels, entmax15=entmax15)
    return _loss_grad(p, q, grad)


def _loss_grad(p: Array, q: Array, grad: ArrayLike) -> Array:
    grad = as_data(grad)
    shared_dtype(FLOATS, probabilities=p, grad=grad)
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


def _matrices(labels: ArrayLike, **operands: ArrayLike) -> list[Array]:
    """Check the operands of a loss, and give its labels last, as distributions."""
    arrays = {name: as_data(value) for name, value in operands.items()}
    first, labels = next(iter(arrays.values())), as_data(labels)
    if labels.ndim == 1 and first.ndim == 2:
        labels = _as_distributions(as_indices("labels", labels), first)
    arrays["labels"] = labels
    shared_dtype(FLOATS, **arrays)
    check_same_shape(**{name: array.shape for name, array in arrays.items()})
    for name, array in arrays.items():
        check_rank(name, array.shape, 2)
    return [packed(array) for array in arrays.values()]


def _as_distributions(classes: Array, like: Array) -> Array:
    check_same_shape(labels=classes.shape, rows=like.shape[:1])
    outside = np.flatnonzero((classes < 0) | (classes >= like.shape[1]))
    if len(outside):
        row = outside[0]
        raise ValueError(
            f"labels[{row}] is {classes[row]}, outside [0, {like.shape[1]})."
        )
    distributions = np.zeros(like.shape, like.dtype)
    distributions[np.arange(len(classes)), classes] = 1
    return distributions


def _softmax(logits: Array, axis: int) -> Array:
    with np.errstate(all="ignore"):
        weights = logits - logits.max(axis, keepdims=True, initial=-np.inf)
        np.exp(weights, out=weights)
        weights /= weights.sum(axis, np.float64, keepdims=True).astype(logits.dtype)
    return weights


def _along(
    axis: int, kernel: Callable[..., None], alpha: float, *inputs: Array
) -> Array:
    """Run a kernel on the slices along an axis, as the rows of matrices."""
    width = inputs[0].shape[axis]
    if width > MAX_SLICE_LENGTH:
        raise ValueError(
            f"A slice may have {MAX_SLICE_LENGTH:,} entries, got {width:,}."
        )
    arrays = [packed(array.swapaxes(axis, -1)) for array in inputs]
    out = np.empty(arrays[0].shape, arrays[0].dtype)
    if out.size:
        matrices = [array.reshape(-1, width) for array in (*arrays, out)]
        # Other alphas call exp or pow for an entry, several times over.
        cost = out.size * (1 if alpha in (1.5, 2) else 16)
        _by_rows(partial(kernel, alpha, has_avx2()), matrices, cost)
    return out.swapaxes(axis, -1)


def _by_rows(kernel: Callable[..., None], arrays: list[Array], cost: int) -> None:
    def fill(start: int, stop: int) -> None:
        kernel(*[array[start:stop] for array in arrays])

    run_in_spans(fill, len(arrays[0]), cost)
