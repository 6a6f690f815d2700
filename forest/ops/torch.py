"""Sparsemax, entmax and their losses as differentiable functions of PyTorch tensors.

They take float32 or float64 tensors on the CPU, and share memory with them.

>>> import torch
>>> from forest.ops.torch import sparsemax
>>> sparsemax(torch.tensor([1.0, 0.5, -1.0]))
tensor([0.7500, 0.2500, 0.0000])
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from forest._arrays import Array
from forest.ops import simplex
from forest.ops._arguments import ArgumentTypeError

__all__ = ["entmax15", "entmax15_loss", "sparsemax", "sparsemax_loss"]


def sparsemax(logits: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """Map each slice along `dim` to probabilities, of which many can be exactly 0."""
    return _Entmax.apply(logits, 2.0, dim)


def entmax15(logits: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """Map each slice along `dim` to probabilities between sparsemax and softmax."""
    return _Entmax.apply(logits, 1.5, dim)


def sparsemax_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the sparsemax loss of each row of `logits`, which has shape (N, C).

    `labels` holds N class numbers, or a distribution for each row. It gets no gradient.
    """
    return _Loss.apply(logits, labels, 2.0, simplex.sparsemax_loss)


def entmax15_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the entmax loss of each row. The arguments are as in `sparsemax_loss`."""
    return _Loss.apply(logits, labels, 1.5, simplex.entmax15_loss)


class _Entmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: torch.Tensor, alpha: float, dim: int) -> Any:
        output = torch.from_numpy(simplex.entmax(_view("logits", logits), alpha, dim))
        context.save_for_backward(output)
        context.alpha, context.dim = alpha, dim
        return output

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, grad: torch.Tensor) -> Any:
        output, grads = _view("output", *context.saved_tensors), _view("grad", grad)
        result = simplex.entmax_grad(output, grads, context.alpha, context.dim)
        return torch.from_numpy(result), None, None


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        logits: torch.Tensor,
        labels: torch.Tensor,
        alpha: float,
        loss: Callable[[Array, Array, Array], Array],
    ) -> Any:
        scores, targets = _view("logits", logits), _view("labels", labels)
        if context.needs_input_grad[1]:
            raise ValueError("labels gets no gradient. Pass labels.detach().")
        if targets.ndim == 2 and targets.dtype.kind in "biu":  # as from one_hot
            labels = labels.to(logits.dtype)
            targets = labels.numpy()
        probabilities = simplex.entmax(scores, alpha)
        context.save_for_backward(torch.from_numpy(probabilities), labels)
        return torch.from_numpy(loss(scores, probabilities, targets))

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, grad: torch.Tensor) -> Any:
        arrays = [_view("grad", each) for each in (*context.saved_tensors, grad)]
        # Both losses have this gradient.
        return torch.from_numpy(simplex.sparsemax_loss_grad(*arrays)), None, None, None


def _view(name: str, tensor: torch.Tensor) -> Array:
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentTypeError(
            f"{name} must be a tensor, got {type(tensor).__name__}."
        )
    is_dense = tensor.layout == torch.strided
    if not (tensor.is_cpu and is_dense) or tensor.dtype == torch.bfloat16:
        raise ArgumentTypeError(
            f"{name} must be a dense tensor on the CPU, and not bfloat16, got one of "
            f"{tensor.dtype} and {tensor.layout} on {tensor.device}."
        )
    return tensor.detach().resolve_neg().numpy()
