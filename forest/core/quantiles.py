"""What a quantile regression forest holds beyond its trees."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from forest._arrays import Array, Floats, Ints, bounds_of, expand_runs
from forest.core._fields import freeze, freeze_bounds, freeze_finite
from forest.core.tasks import Link, OutputColumn, Task
from forest.errors import require

WhyUncalibrated: TypeAlias = Literal["no bootstrap", "no training rows", "other rows"]


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileRegression(Task):
    """The predictions are quantiles of the training targets in a row's leaves.

    Attributes
    ----------
    n_margins : int
        The number of outputs.
    default_quantiles : tuple of float
        What `predict` gives. If there are none, it gives the mean.
    why_uncalibrated : str or None
        The reason why the model has no `Calibration`.
    """

    kind: ClassVar[str] = "quantile regression"

    default_quantiles: tuple[float, ...] = (0.5,)
    why_uncalibrated: WhyUncalibrated | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            all(0 <= level <= 1 for level in self.default_quantiles),
            "a default quantile is not between 0 and 1",
        )
        require(
            self.link == Link.IDENTITY and self.scale == 1 and not self.shows_margin,
            "a quantile forest has no margins to transform",
        )

    @property
    def n_responses(self) -> int:
        return self.n_margins * max(len(self.default_quantiles), 1)

    @property
    def optional_methods(self) -> frozenset[str]:
        methods = frozenset({"predict_quantiles", "predict_interval"})
        return methods | {"score"} if len(self.default_quantiles) <= 1 else methods

    @property
    def output_columns(self) -> list[OutputColumn]:
        stems = [f"prediction_{level!r}" for level in self.default_quantiles]
        names = self.names_by_output(stems if len(stems) > 1 else ["prediction"])
        return list(map(OutputColumn, names))

    def names_by_output(self, stems: list[str]) -> list[str]:
        """Name a column for each stem, and within that for each output."""
        if self.n_margins == 1:
            return stems
        return [f"{stem}_{index}" for stem in stems for index in range(self.n_margins)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration:
    """How far the out-of-bag targets lay from their medians, in units of their bands.

    `forest.predict.intervals` makes and uses it.

    Attributes
    ----------
    least_reach : float64 array of shape (n_outputs,)
        A positive length that is added to both sides of every band.
    scores : float64 array of shape (n_outputs, n_rows)
        Ascending.
    """

    least_reach: Floats
    scores: Floats

    def __post_init__(self) -> None:
        scores = _freeze_ascending(self, "scores")
        reach = freeze_finite(self, "least_reach", len(scores))
        require((reach > 0).all() and scores.min() >= 0, "a band has a negative width")


@dataclass(frozen=True, eq=False, kw_only=True)
class LeafTargets:
    """The training targets that each leaf keeps.

    Attributes
    ----------
    targets : float64 array of shape (n_outputs, n_targets)
        Ascending.
    ranks : uint16 or uint32 array of shape (n_outputs, n_entries)
        Places in `targets`.
    bounds : int32 array of shape (n_nodes + 1,) or None
        Node ``i`` has the entries from ``bounds[i]`` up to ``bounds[i + 1]``. If None,
        it has entry ``i`` alone.
    is_weighted : bool
        Whether quantiles are found from the cumulative weights of the targets, and not
        from their places in order. The two differ only in rounding.
    calibration : Calibration or None
    """

    targets: Floats
    ranks: Array
    bounds: Ints | None = None
    is_weighted: bool = False
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        n_outputs, n_targets = _freeze_ascending(self, "targets").shape
        given = self.ranks
        require(
            given.dtype.str[1:] in ("u2", "u4")
            and given.ndim == 2
            and given.max(initial=0) < n_targets,
            "a leaf refers to a target that does not exist",
        )
        freeze(self, "ranks", given.dtype, (n_outputs, given.shape[1]))
        if self.bounds is not None:
            freeze_bounds(self, "bounds", given.shape[1])
        require(
            self.calibration is None or len(self.calibration.scores) == n_outputs,
            "its calibration is for other outputs",
        )

    @property
    def n_nodes(self) -> int:
        return self.ranks.shape[1] if self.bounds is None else len(self.bounds) - 1

    def means(self, nodes: Array) -> Floats:
        """Return each node's mean of each output, or 0 if it keeps no targets."""
        if self.bounds is None:
            return np.take_along_axis(self.targets, self.ranks[:, nodes], axis=1).T
        sizes = np.diff(self.bounds)
        owners = np.repeat(np.arange(self.n_nodes), sizes)
        sums = [
            np.bincount(owners, targets[ranks], self.n_nodes)[nodes]
            for targets, ranks in zip(self.targets, self.ranks, strict=True)
        ]
        return np.transpose(sums / np.maximum(sizes[nodes], 1))

    def reordered(self, origins: Array, is_leaf: Array) -> "LeafTargets":
        """Give each leaf of a new order of nodes the targets of its origin."""
        if self.bounds is None:
            return replace(self, ranks=self.ranks.take(origins, axis=1))
        sizes = np.diff(self.bounds)[origins] * is_leaf
        entries, bounds = expand_runs(self.bounds[origins], sizes)
        return replace(self, ranks=self.ranks.take(entries, axis=1), bounds=bounds)


def one_target_a_leaf(
    leaves: Array, targets: Floats, n_nodes: int, rows: Array | slice = slice(None)
) -> LeafTargets:
    """Give the leaves these rows of `targets`, which has a column for each output."""
    tables = [np.unique(column) for column in targets.T]
    width = max(map(len, tables))
    ranks: Array = np.zeros((len(tables), n_nodes), _rank_type(width))
    for output, table in enumerate(tables):
        ranks[output, leaves] = np.searchsorted(table, targets[:, output])[rows]
    padded = [np.pad(table, (0, width - len(table)), "edge") for table in tables]
    return LeafTargets(targets=np.array(padded), ranks=ranks)


def several_targets_a_leaf(targets: Floats, ranks: Array, sizes: Array) -> LeafTargets:
    """Give each node as many of the entries in `ranks` as its size says."""
    return LeafTargets(
        targets=targets,
        ranks=ranks.astype(_rank_type(targets.shape[1])),
        bounds=bounds_of(sizes),
        is_weighted=True,
    )


def check_leaf_targets(task: Task, kept: LeafTargets | None, n_nodes: int) -> None:
    """Check that a model has leaf targets if its task needs them, and that they fit."""
    if kept is None and not isinstance(task, QuantileRegression):
        return
    require(
        kept is not None
        and isinstance(task, QuantileRegression)
        and (len(kept.targets), kept.n_nodes) == (task.n_margins, n_nodes)
        and (kept.calibration is None) != (task.why_uncalibrated is None),
        "the leaf targets do not fit the trees",
    )


def check_coverage(coverage: Any) -> float:
    if not (_is_number(coverage) and 0 < coverage < 1):
        raise ValueError(
            f"Expected a coverage above 0 and below 1, got {coverage!r:.60}."
        )
    return float(coverage)


def check_quantiles(quantiles: Any) -> tuple[float, ...]:
    """Return one number, or a flat sequence of them, as a tuple of floats."""
    given = quantiles.tolist() if hasattr(quantiles, "tolist") else quantiles
    levels = given if isinstance(given, list | tuple) else [given]
    if not levels:
        raise ValueError("Expected at least one quantile, got none.")
    for level in levels:
        # One row feels the test for an abstract class, so floats skip it.
        if not ((type(level) is float or _is_number(level)) and 0 <= level <= 1):
            raise ValueError(f"Expected quantiles from 0 to 1, got {level!r:.60}.")
    return tuple(map(float, levels))


def quantiles_or_mean(quantiles: Any) -> tuple[float, ...]:
    """Check an estimator's quantiles. None and "mean" give the empty tuple."""
    if isinstance(quantiles, list | tuple) and len(quantiles) == 1:
        quantiles = quantiles[0]
    is_mean = quantiles is None or (isinstance(quantiles, str) and quantiles == "mean")
    return () if is_mean else check_quantiles(quantiles)


def _is_number(value: object) -> bool:
    return not isinstance(value, bool) and isinstance(value, Real)


def _rank_type(n_targets: int) -> type:
    return np.uint16 if n_targets <= 1 << 16 else np.uint32


def _freeze_ascending(owner: Any, name: str) -> Floats:
    shape = np.shape(getattr(owner, name))
    require(len(shape) == 2 and all(shape), f"{name} must be a matrix with entries")
    values = freeze(owner, name, np.float64, shape)
    require(
        np.isfinite(values).all() and (values[:, 1:] >= values[:, :-1]).all(),
        f"{name} must be finite and ascending",
    )
    return values
