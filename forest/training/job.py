"""The trees that scikit-learn's `fit` asks for, and the data to grow them on."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.utils import compute_sample_weight

from forest._arrays import Array, Floats
from forest.training._bootstrap import count_draws
from forest.training.releases import RULES

# A function with its arguments, as joblib's `delayed` gives them
Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Job:
    calls: Sequence[Call]  # scikit-learn's own way to fit each tree
    trees: list[Any]  # not yet fitted
    X: Array  # float32, unless it is sparse
    y: Floats  # one column for each output; classes are numbered from 0
    sample_weight: Array | None  # with the class weights
    n_draws: int | None  # in each bootstrap sample; None for no bootstrap
    balances_each_tree: bool
    has_missing: bool
    has_categories: bool

    @classmethod
    def of(cls, calls: Sequence[Call]) -> Self:
        function, arguments, keywords = calls[0]
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        is_bootstrap = bool(given["bootstrap"])
        missing = given["missing_values_in_feature_mask"]
        return cls(
            calls,
            trees=[arguments[0] for _, arguments, _ in calls],
            X=given["X"],
            y=given["y"],
            sample_weight=given["sample_weight"],
            n_draws=given["n_samples_bootstrap"] if is_bootstrap else None,
            balances_each_tree=is_bootstrap
            and given["class_weight"] == "balanced_subsample",
            has_missing=missing is not None and bool(missing.any()),
            has_categories=given.get("categorical_counts") is not None,
        )

    @property
    def kept_weights(self) -> Array | None:
        """The sample weights, unless the bootstrap spends them in drawing the rows."""
        is_spent = self.n_draws is not None and RULES.draws_by_weight
        return None if is_spent else self.sample_weight

    def weights_of(self, tree: Any, random: np.random.RandomState) -> Floats:
        """Give each row's weight in a tree. Seeding `random` beats making a new one."""
        n_rows, kept = len(self.y), self.kept_weights
        if self.n_draws is None:
            return np.ones(n_rows) if kept is None else kept.astype(np.float64)
        random.seed(tree.random_state)
        if self.sample_weight is None or kept is not None:
            counts = count_draws(random, n_rows, self.n_draws)
        else:
            chances = self.sample_weight / np.sum(self.sample_weight)
            drawn = random.choice(n_rows, self.n_draws, p=chances)
            counts = np.bincount(drawn, minlength=n_rows).astype(np.float64)
        weights = counts
        if kept is not None:
            # scikit-learn rounds the products of float32 weights to float32.
            weights = (weights * kept).astype(kept.dtype, copy=False)
        if self.balances_each_tree:
            drawn = np.arange(n_rows).repeat(counts.astype(np.intp))
            weights *= compute_sample_weight("balanced", self.y, indices=drawn)
        return weights.astype(np.float64, copy=False)

    def fit_with_scikit_learn(self, index: int) -> None:
        function, arguments, keywords = self.calls[index]
        inspect.unwrap(function)(*arguments, **keywords)
