"""Turn a job's parameters into numbers for the grower, and its arrays into trees."""

import copy
import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier

from forest._arrays import Array, Floats
from forest.training._grower import MAX_ROWS
from forest.training.job import Job
from forest.training.releases import RULES

# The most units of weight whose square, doubled, is still exact
_EXACT_SQUARES = 2**26


class Limits(NamedTuple):
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float


@dataclass(frozen=True)
class Recipe:
    # A tree that scikit-learn fitted to a few blank rows. It shows which attributes a
    # fitted tree has in this release, and how its nodes are laid out.
    stump: Any
    targets: Floats
    criterion: str
    n_classes: int
    limits: Limits
    node_dtype: np.dtype[np.void]
    sums_are_exact: bool
    squares_are_exact: bool
    draws_side_first: bool = RULES.draws_side_first

    @classmethod
    def of(cls, job: Job, n_units: float) -> Self:
        """Make the recipe. `n_units` is what `scope.count_units` gives."""
        stump = _fit_stump(job)
        return cls(
            stump,
            targets=job.y,
            criterion=stump.criterion,
            n_classes=stump.tree_.max_n_classes,
            limits=_limits_of(stump, len(job.y)),
            node_dtype=stump.tree_.__getstate__()["nodes"].dtype,
            sums_are_exact=math.isfinite(n_units),
            squares_are_exact=n_units <= _EXACT_SQUARES,
        )

    def finish(self, tree: Any, depth: int, nodes: Array, values: Floats) -> None:
        """Make `tree` a fitted estimator, with copies of the arrays."""
        attributes = vars(tree)
        for name, value in vars(self.stump).items():
            if name not in attributes and name != "tree_":
                attributes[name] = copy.deepcopy(value)
        make, arguments, state = self.stump.tree_.__reduce__()
        if "split_kind" in self.node_dtype.names:  # type: ignore[operator]
            nodes["split_kind"] = state["nodes"]["split_kind"] * (nodes["feature"] < 0)
        tree.tree_ = make(*arguments)
        state.update(max_depth=depth, node_count=len(nodes), nodes=nodes, values=values)
        tree.tree_.__setstate__(state)
        if tree.ccp_alpha:
            tree._prune_tree()


def _fit_stump(job: Job) -> Any:
    stump = copy.copy(job.trees[0])
    highest = job.y.max(axis=0) if is_classifier(stump) else np.zeros(job.y.shape[1])
    # With fewer than two rows for each class, scikit-learn would warn.
    y = np.minimum(np.arange(highest.max() + 1).repeat(3)[:, np.newaxis], highest)
    X = np.broadcast_to(np.float32(0), (len(y), job.X.shape[1]))
    return stump.fit(X, y, check_input=False)


def _limits_of(stump: Any, n_rows: int) -> Limits:
    def count_rows(limit: float) -> int:
        count = int(limit) if isinstance(limit, Integral) else math.ceil(limit * n_rows)
        return min(count, n_rows + 1)

    min_samples_leaf = count_rows(stump.min_samples_leaf)
    return Limits(
        stump.max_features_,
        stump.max_depth or MAX_ROWS,
        max(count_rows(stump.min_samples_split), 2 * min_samples_leaf),
        min_samples_leaf,
        stump.min_weight_fraction_leaf,
        stump.min_impurity_decrease,
    )
