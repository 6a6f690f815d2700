"""Score a quantile regression forest."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from forest._arrays import Array, Floats
from forest.core.quantiles import QuantileRegression, check_quantiles
from forest.engine.engine import Engine
from forest.engine.layout import Layout
from forest.errors import UnsupportedModelError
from forest.predict.explained import ExplainedScore
from forest.predict.intervals import BAND, Interval
from forest.predict.pooling import Request, TargetPool, without_single_axes
from forest.predict.scorer import Scorer, TreeScorer

# Each adds a column to every piece of a file that is in memory.
MAX_QUANTILE_COLUMNS = 200


class QuantileScorer(TreeScorer):
    """A model whose leaves keep training targets.

    Attributes
    ----------
    task : QuantileRegression
    pool : TargetPool
    default : Request
        What `predict` gives.
    spec_of : callable
        The pool's method, with a cache for the sake of single rows.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        task, kept = layout.task, layout.leaf_targets
        assert isinstance(task, QuantileRegression)
        assert kept is not None
        self.task, self.pool = task, TargetPool.of(layout)
        self.default = self.pool.default_of(task)
        self._calibration = kept.calibration
        self.spec_of = lru_cache(maxsize=32)(self.pool.spec_of)
        self.methods["predict"] = self.spec_of(self.default, without_single_axes)

    def interval_of(self, coverage: Any) -> Interval:
        return Interval(self._calibration, self.task.why_uncalibrated, coverage)

    def quantiles(self, X: Any, quantiles: Any, n_jobs: int | None) -> Floats:
        request = Request.of(check_quantiles(quantiles), self.pool.rule)
        return self.score(X, self.spec_of(request, _without_single_output), n_jobs)

    def interval(self, X: Any, coverage: Any, n_jobs: int | None) -> Floats:
        ends = self.interval_of(coverage).ends
        spec = self.pool.spec_of(
            BAND, lambda bands: _without_single_output(ends(bands))
        )
        return self.score(X, spec, n_jobs)

    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        return list(self.score(X, self.spec_of(self.default, _as_table), n_jobs).T)

    def require_engine(self, purpose: str) -> Engine:
        raise quantile_forest_error(purpose)

    @property
    def explained(self) -> ExplainedScore:
        raise UnsupportedModelError(
            "A quantile forest has no SHAP values: a quantile is not a sum over trees."
        )


class QuantileColumns:
    """The columns that quantiles and an interval add to a model's own.

    Attributes
    ----------
    names : list of str

    Raises
    ------
    ValueError
        If the model cannot give them.
    """

    def __init__(
        self, scorer: Scorer, quantiles: Sequence[float], coverage: float | None
    ) -> None:
        if not isinstance(scorer, QuantileScorer):
            raise ValueError(
                "Quantiles and intervals need a quantile forest, such as a "
                "RandomForestQuantileRegressor, alone or in a Pipeline. This model is "
                "not one."
            )
        request, stems = scorer.default, []
        finish: Callable[[Floats], Floats] = _as_table
        if len(quantiles):
            levels = check_quantiles(quantiles)
            if len(set(levels)) < len(levels) or len(levels) > MAX_QUANTILE_COLUMNS:
                raise ValueError(
                    f"Expected at most {MAX_QUANTILE_COLUMNS:,} quantiles, each given "
                    f"once, got {levels!r:.80}."
                )
            request = request.followed_by(Request.of(levels, scorer.pool.rule))
            stems += [f"quantile_{level!r}" for level in levels]
        if coverage is not None:
            finish = _ending_in_interval(scorer.interval_of(coverage))
            request = request.followed_by(BAND)
            stems += ["interval_lower", "interval_upper"]
        self.names = scorer.task.names_by_output(stems)
        self._scorer, self._spec = scorer, scorer.pool.spec_of(request, finish)

    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        """Return the task's `output_columns` and then these, from one pass over X."""
        return list(self._scorer.score(X, self._spec, n_jobs).T)


def quantile_forest_error(purpose: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{purpose} does not support quantile forests, whose predictions come from "
        "training targets and are not sums over trees."
    )


def _ending_in_interval(interval: Interval) -> Callable[[Floats], Floats]:
    def finish(result: Floats) -> Floats:
        others, bands = np.split(result, [-len(BAND.levels)], axis=2)
        return _as_table(np.concatenate([others, interval.ends(bands)], axis=2))

    return finish


def _as_table(result: Floats) -> Floats:
    n_rows, n_outputs, n_statistics = result.shape
    return result.transpose(0, 2, 1).reshape(n_rows, n_statistics * n_outputs)


def _without_single_output(result: Floats) -> Floats:
    return result[:, 0] if result.shape[1] == 1 else result
