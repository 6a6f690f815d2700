"""What to compute from the training targets that share a row's leaves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from forest._arrays import Array, Floats
from forest._runtime.loading import cached_property
from forest.core.quantiles import LeafTargets, QuantileRegression
from forest.core.tasks import Task
from forest.engine.engine import Output
from forest.engine.layout import Layout
from forest.predict import native
from forest.predict.methods import MethodSpec

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


class Rule(IntEnum):
    """How a level becomes a value."""

    BY_PLACE = 0  # numpy.quantile
    BY_WEIGHT = 1  # the same but for rounding, and defined for fractional weights too
    UNBIASED = 2  # its "weibull" method: few targets give as wide a band as many
    MEAN = 3  # The level is ignored.


@dataclass(frozen=True, eq=False)
class Request:
    """Some statistics of each row's targets.

    Attributes
    ----------
    levels, rules : float64 and uint8 arrays of shape (n_statistics,)
    interpolation : int
        A place in `INTERPOLATIONS`.
    weighs_leaves : bool
        Whether each leaf has the same weight, in place of each target.
    pools_trees : bool
        If False, the statistics are taken in each tree, and then averaged.
    """

    levels: Floats
    rules: Array
    interpolation: int
    weighs_leaves: bool
    pools_trees: bool

    @staticmethod
    @lru_cache(maxsize=32)  # Making one takes as long as predicting a row.
    def of(
        levels: tuple[float, ...],
        rule: Rule,
        interpolation: str = "linear",
        weighs_leaves: bool = False,
        pools_trees: bool = True,
    ) -> "Request":
        """Ask for quantiles or, if there are no levels, for the mean."""
        if not levels:
            levels, rule = (0.0,), Rule.MEAN
        rules = np.full(len(levels), rule, np.uint8)
        way = INTERPOLATIONS.index(interpolation)
        return Request(np.array(levels), rules, way, weighs_leaves, pools_trees)

    @cached_property
    def asks_for_mean(self) -> bool:
        """Only the first statistic can be the mean."""
        return bool(self.rules.item(0) == Rule.MEAN)

    def followed_by(self, other: "Request") -> "Request":
        return replace(
            self,
            levels=np.concatenate([self.levels, other.levels]),
            rules=np.concatenate([self.rules, other.rules]),
        )


class TargetPool:
    """Leaf targets that are ready to be summarized. Threads may share it.

    Attributes
    ----------
    rule : Rule
        The rule of the model's own quantiles.
    """

    def __init__(self, kept: LeafTargets, n_trees: int) -> None:
        self._kept, self._pool = kept, native.quantiles.Pool(kept, n_trees)
        self.rule = Rule.BY_WEIGHT if kept.is_weighted else Rule.BY_PLACE
        # About half of the nodes are leaves.
        leaf_size = 2 * kept.ranks.shape[1] / kept.n_nodes
        self._row_cost = len(kept.targets) * n_trees * (30 + 6 * leaf_size)
        self._mean_bytes = 24 * n_trees if kept.bounds is None else 0

    @classmethod
    def of(cls, layout: Layout) -> "TargetPool":
        assert layout.leaf_targets is not None
        return cls(layout.leaf_targets, layout.n_trees)

    def default_of(self, task: Task) -> Request:
        """Ask for what the model's `predict` gives."""
        assert isinstance(task, QuantileRegression)
        return Request.of(task.default_quantiles, self.rule)

    def spec_of(
        self, request: Request, finish: Callable[[Floats], Floats]
    ) -> MethodSpec:
        """Say how to get what `finish` makes of each block's statistics."""
        row_bytes = 32 * len(self._kept.targets) * len(request.levels)
        if request.asks_for_mean:
            row_bytes += self._mean_bytes
        return MethodSpec(
            Output.LEAVES,
            lambda leaves: finish(self.summarize(request, leaves)),
            row_bytes,
            row_cost=self._row_cost,
        )

    def summarize(self, request: Request, leaves: Array) -> Floats:
        """Return an array of shape (n_rows, n_outputs, n_statistics).

        `leaves` has a node for each row and tree, or -1 where the tree is left out.
        """
        result = self._pool.summarize(request, leaves)
        kept = self._kept
        if request.asks_for_mean and kept.bounds is None and leaves.min(initial=0) >= 0:
            # quantile-forest leaves this sum to NumPy, which adds in its own order.
            leaves = np.ascontiguousarray(leaves)
            for output, ranks in enumerate(kept.ranks):
                result[:, output, 0] = kept.targets[output, ranks[leaves]].mean(axis=1)
        return result


def without_single_axes(result: Floats) -> Floats:
    """Drop the axis of statistics, and that of outputs, if it has one entry."""
    result = result[:, :, 0] if result.shape[2] == 1 else result
    return result[:, 0] if result.shape[1] == 1 else result
