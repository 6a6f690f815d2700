"""Refit the leaves of a small model, all together, to a large model's predictions."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from forest import ops
from forest._arrays import Array, Floats
from forest.compression.averages import simplex_spans
from forest.compression.leaves import LeafFinder
from forest.compression.sampling import Sampler
from forest.core.ensemble import Ensemble
from forest.core.tasks import Link, Task
from forest.engine.engine import Engine, Output

N_STEPS = 100
_DRAWS_PER_ROW = 15
_BATCH_ROWS = (1024, 16_384)
_PERTURBED_SHARE = 0.75
# The first step, in units of the error that pruning left
_RATE = 1.0
# A leaf moves little until it has met about this many rows of typical error.
_PRIOR_ROWS = 10.0
# Among many classes, one has clearly won once it is 1 / _SHARPNESS ahead.
_SHARPNESS = 2.0
_FINAL_SHARPNESS = 1.3


def refit(
    small: Ensemble,
    finder: LeafFinder,
    full: Engine,
    sampler: Sampler,
    *,
    is_average: bool,
    on_step: Callable[[], object],
) -> Floats:
    """Return new values for the leaves of `small`.

    Adagrad starts from the old values, and its initial accumulator holds a leaf near
    them unless many rows disagree. In an average, each leaf stays a value that a tree
    could give.
    """
    task, values = small.task, small.values.copy()
    lowest, highest = values.min(axis=0), values.max(axis=0)
    wanted_rows = np.clip(_DRAWS_PER_ROW * sampler.n_rows // N_STEPS, *_BATCH_ROWS)
    n_rows = sampler.fitting(wanted_rows, small.n_trees + task.n_margins)
    product = _LeafProduct(small, n_rows)
    # The vote on a mixture of two classes is nearly a tie, and ties would take up all
    # of a loss that ignores clear winners.
    perturbed_share = 0 if _is_vote_among_many(task) else _PERTURBED_SHARE

    optimizer = None
    for _ in range(N_STEPS):
        block = sampler.draw(n_rows, perturbed_share)
        leaves = product.indicators(finder.find(block))
        margins = product.margins(leaves, values)
        wanted = full.score(block, Output.MARGINS)
        grad = _compared(task, margins) - _compared(task, wanted)
        on_step()
        if optimizer is None:
            is_live = np.isfinite(small.offset)  # -inf for a class that never occurs
            error = _typical(margins[:, is_live] - wanted[:, is_live])
            if (prior := _PRIOR_ROWS * _typical(grad) ** 2) == 0:
                continue
            rate = _RATE * error / product.reach
            optimizer = ops.Adagrad(values, lr=rate, initial_accumulator_value=prior)
        optimizer.step(product.values_grad(leaves, grad))
        if simplex_spans(task):
            values[:] = _onto_simplices(task, values)
        elif is_average:
            values.clip(lowest, highest, out=values)
    if not np.isfinite(values).all():
        raise ValueError("Refitting the leaves diverged: their values are too large.")
    return values


def sharpen(task: Task, values: Floats) -> Floats:
    """Take the traces of other classes out of votes among many.

    Refitting leaves them too flat, and sharing leaves few zeros for the engine to skip.
    """
    if not _is_vote_among_many(task):
        return values
    return _onto_simplices(task, _FINAL_SHARPNESS * values)


class _LeafProduct:
    """A model's margins as the product of its leaves with a matrix of zeros and ones.

    Each row of input has a row in that matrix for each group of trees that add to the
    same margins.
    """

    def __init__(self, ensemble: Ensemble, n_rows: int) -> None:
        self._ensemble, self._n_rows = ensemble, n_rows
        firsts, groups = np.unique(ensemble.first_margin, return_inverse=True)
        self._margins = firsts[:, None] + np.arange(ensemble.values.shape[1])
        self._rows = (np.arange(n_rows)[:, None] * len(firsts) + groups).ravel()
        self._shape = n_rows * len(firsts), len(ensemble.values)
        self._ones = np.ones(len(self._rows))
        # How far a margin moves when all leaves move by 1
        self.reach = ensemble.n_trees / len(firsts) / np.mean(ensemble.divisor)

    def indicators(self, leaves: Array) -> ops.SparseTensor:
        indices = np.column_stack([self._rows, leaves.ravel()])
        return ops.SparseTensor(indices, self._ones, self._shape)

    def margins(self, indicators: ops.SparseTensor, values: Floats) -> Floats:
        ensemble = self._ensemble
        by_group = ops.sparse_tensor_dense_matmul(indicators, values)
        sums = np.tile(ensemble.start, (self._n_rows, 1))
        for group, margins in enumerate(self._margins):
            sums[:, margins] += by_group[group :: len(self._margins)]
        return sums / ensemble.divisor + ensemble.offset

    def values_grad(self, indicators: ops.SparseTensor, grad: Floats) -> Floats:
        by_group = grad[:, self._margins].reshape(self._shape[0], -1)
        return ops.sparse_tensor_dense_matmul(indicators, by_group, adjoint_a=True)


def _compared(task: Task, margins: Floats) -> Floats:
    """Map margins so that the difference of two is the gradient of a convex loss.

    That is the sparsemax loss for votes among many classes, cross-entropy under a
    sigmoid or softmax, and else the squared error. The first two spend no leaves on
    rows whose class is already clear.
    """
    if _is_vote_among_many(task):
        return _onto_simplices(task, _SHARPNESS * margins)
    if task.link == Link.SIGMOID:
        return np.sign(task.scale) * expit(task.scale * margins)
    if task.link == Link.SOFTMAX:
        parts = np.split(task.scale * margins, task.target_bounds[1:-1], axis=1)
        return np.sign(task.scale) * np.hstack([ops.entmax(p, alpha=1) for p in parts])
    return margins


def _onto_simplices(task: Task, scores: Floats) -> Floats:
    return np.hstack([ops.sparsemax(scores[:, span]) for span in simplex_spans(task)])


def _is_vote_among_many(task: Task) -> bool:
    return any(span.stop - span.start > 2 for span in simplex_spans(task))


def _typical(differences: Floats) -> float:
    # Not np.linalg.norm, whose last bits depend on the number of BLAS threads
    return float(np.sqrt(np.square(differences).sum() / len(differences)))
