"""Forests whose trees are equal voters, so that any few can stand in for all."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from forest._arrays import Array, Floats
from forest.compression.pruning import keep_trees
from forest.compression.sampling import Sampler
from forest.core.ensemble import Ensemble
from forest.core.tasks import Link, Task
from forest.engine.engine import Engine, Output

# Sources that keep their leaves as float32 miss 0 and 1 by up to this.
_ROUNDING = 1e-4
_JUDGING_ROWS = 10_000
_MIN_NODES_PER_TREE = 31
_CACHE_LINE_VALUES = 8


def gives_probabilities_directly(task: Task) -> bool:
    """Tell whether no link stands between the leaves and the probabilities."""
    return bool(task.class_labels) and task.link == Link.IDENTITY


def simplex_spans(task: Task) -> list[slice]:
    """Return the runs of margins that must each sum to 1."""
    if not gives_probabilities_directly(task) or getattr(task, "cut", 0) is not None:
        return []
    return [slice(*bounds) for bounds in pairwise(task.target_bounds)]


def are_probabilities(values: Floats) -> bool:
    return bool(values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING)


def as_average(ensemble: Ensemble) -> Ensemble | None:
    """Restate a forest as the plain mean of its trees. Any other model gives None."""
    task, n_trees = ensemble.task, ensemble.n_trees
    if ensemble.values.shape[1] != task.n_margins:
        return None
    values = ensemble.values * np.divide(n_trees, ensemble.divisor)
    values += np.divide(ensemble.start, ensemble.divisor) + ensemble.offset
    if gives_probabilities_directly(task):
        if not are_probabilities(values) or not all(
            np.allclose(values[:, span].sum(axis=1), 1, atol=_ROUNDING)
            for span in simplex_spans(task)
        ):
            return None
        values.clip(0, 1, out=values)
    elif np.any(ensemble.divisor != n_trees):
        return None
    return plain_mean(replace(ensemble, values=values))


def check_needs_no_bounds(full: Engine, sampler: Sampler) -> None:
    """Reject a model whose sums are probabilities although it is no plain average."""
    task = full.layout.task
    if gives_probabilities_directly(task) and all(
        are_probabilities(full.score(block, Output.RESPONSES))
        for block in sampler.blocks(task.n_margins)
    ):
        raise ValueError(
            "This classifier cannot be compressed: it adds up probabilities, but its "
            "trees do not each give one for every class."
        )


def plain_mean(ensemble: Ensemble) -> Ensemble:
    return replace(ensemble, start=0.0, divisor=ensemble.n_trees, offset=0.0)


def count_trees_to_keep(forest: Ensemble, max_nodes: int) -> int:
    """Divide the shrinking between dropping trees and pruning the others.

    More trees average out more noise, but wide leaves are slow to add up.
    """
    exponent = 0.6 if forest.task.n_margins > _CACHE_LINE_VALUES else 0.5
    n_trees = math.ceil(forest.n_trees * (max_nodes / forest.n_nodes) ** exponent)
    return max(1, min(n_trees, max_nodes // _MIN_NODES_PER_TREE))


def choose_trees(
    forest: Ensemble, full: Engine, sampler: Sampler, n_chosen: int
) -> Ensemble:
    """Add, one by one, the tree that brings the mean closest to that of all trees."""
    n_rows = sampler.fitting(_JUDGING_ROWS, forest.n_trees * forest.task.n_margins // 2)
    leaves = full.score(sampler.draw(n_rows, perturbed_share=1), Output.LEAVES)
    errors = full.layout.values_at(leaves.T).reshape(forest.n_trees, -1)
    errors -= errors.mean(axis=0)

    is_chosen: Array = np.zeros(forest.n_trees, dtype=bool)
    added_error = np.einsum("ij,ij->i", errors, errors)
    for _ in range(n_chosen):
        best = np.where(is_chosen, np.inf, added_error).argmin()
        is_chosen[best] = True
        added_error += 2 * (errors @ errors[best])
    return plain_mean(keep_trees(forest, is_chosen))
