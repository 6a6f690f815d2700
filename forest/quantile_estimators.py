"""Quantile regression forests, with the interface of the quantile-forest package."""

import inspect
import math
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import joblib
import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array, Floats
from forest._runtime.threads import count_threads
from forest.core.quantiles import (
    Calibration,
    LeafTargets,
    WhyUncalibrated,
    one_target_a_leaf,
    quantiles_or_mean,
    several_targets_a_leaf,
)
from forest.estimators import ExtraTreesRegressor, RandomForestRegressor, _EngineMixin
from forest.model import Forest, predictor_of
from forest.predict import intervals
from forest.predict.pooling import (
    INTERPOLATIONS,
    Request,
    Rule,
    TargetPool,
    without_single_axes,
)
from forest.predict.quantiles import QuantileScorer
from forest.training import leaf_samples

_Class = TypeVar("_Class", bound=type[Any])

_ADDED_PARAMETERS = {"default_quantiles": 0.5, "max_samples_leaf": 1}
# The engine numbers the targets of all leaves with 32 bits.
_MAX_KEPT_TARGETS = 2**31 - 1


class _QuantileMixin(_EngineMixin):
    _engine_attributes = (
        *_EngineMixin._engine_attributes,
        "default_quantiles",
        "_leaf_targets",
    )

    def fit(
        self: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sparse_pickle: bool = False,
    ) -> Any:
        """Build a forest, keep targets in its leaves, and calibrate its intervals.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. They are converted to float32.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target values.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in growing the trees. A row of weight 0 is neither
            kept in a leaf nor used for calibration.
        sparse_pickle : bool, default=False
            Accepted for code written for quantile-forest. It has no effect, because
            the targets are always stored compactly.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._validate_params()
        quantiles_or_mean(self.default_quantiles)
        if self.monotonic_cst is not None and not self._keeps_one_target():
            raise ValueError(
                "Quantiles obey monotonic_cst only with max_samples_leaf=1, got "
                f"{self.max_samples_leaf!r}."
            )
        has_old_trees = self.warm_start and bool(getattr(self, "estimators_", None))
        super().fit(X, y, sample_weight)

        X = self._validate_X_predict(X)
        y = np.asarray(y, np.float64).reshape(X.shape[0], -1)
        weights = _sklearn_compat._check_sample_weight(sample_weight, X)
        self._rows_hash = _hash_rows(X)
        # The bags are drawn again from the seeds, which needs all this to be unchanged.
        # Even weights of 1 give other bags than no weights do.
        given = None if sample_weight is None else weights
        draw = joblib.hash((self._rows_hash, given, self.bootstrap, self.max_samples))
        is_same = not has_old_trees or getattr(self, "_draw_hash", None) == draw
        self._draw_hash = draw if is_same else None
        self._keep_targets(X, y, weights > 0)
        return self

    def predict(
        self: Any,
        X: Any,
        quantiles: Any = None,
        interpolation: str = "linear",
        weighted_quantile: bool = True,
        weighted_leaves: bool = False,
        aggregate_leaves_first: bool = True,
        oob_score: bool = False,
        indices: Any = None,
        duplicates: Iterable[Iterable[int]] | None = None,
    ) -> Floats:
        """Predict quantiles of the target.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        quantiles : float, list of float or "mean", default=None
            Each is from 0 to 1. By default they are `default_quantiles`.
        interpolation : {"linear", "lower", "higher", "midpoint", "nearest"}
            What to give for a quantile between two targets, as in `numpy.quantile`.
        weighted_quantile : bool, default=True
            Weigh each target by the number of leaves that hold it, in place of
            repeating it. This matters only for `weighted_leaves`, which needs it.
        weighted_leaves : bool, default=False
            Give each leaf the same weight, however many targets it holds.
        aggregate_leaves_first : bool, default=True
            If False, take the quantiles in each leaf and average them. It is ignored
            with ``max_samples_leaf=1``.
        oob_score : bool, default=False
            X holds the training rows, and each is predicted by the trees that were not
            trained on it. A row that all trees were trained on gets NaN.
        indices : array-like of shape (n_samples,), default=None
            With `oob_score`, each row's place in the training set, or -1 for a new row.
        duplicates : list of lists of int, default=None
            With `oob_score`, groups of training rows. A tree that was trained on one
            row of a group is used for none of them.

        Returns
        -------
        array of shape (n_samples, n_outputs, n_quantiles)
            The axis of a single output, and that of a single quantile, are dropped.
        """
        if "_leaf_targets" not in vars(self):
            check_is_fitted(self, "_leaf_targets")
        if interpolation not in INTERPOLATIONS:
            raise ValueError(
                f"Expected one of {INTERPOLATIONS} as the interpolation, got "
                f"{interpolation!r}."
            )
        levels = self.default_quantiles if quantiles is None else quantiles
        has_several = self._leaf_targets["is_weighted"]
        is_weighted = has_several and bool(weighted_quantile)
        rule = Rule.BY_WEIGHT if is_weighted else Rule.BY_PLACE
        request = Request.of(
            quantiles_or_mean(levels),
            rule,
            interpolation,
            weighs_leaves=is_weighted and bool(weighted_leaves),
            pools_trees=bool(aggregate_leaves_first) or not has_several,
        )
        if oob_score:
            groups = () if duplicates is None else duplicates
            leaves = self._unseen_leaves(X, indices, groups)
            pool = TargetPool(self._restore_leaf_targets(), len(self.estimators_))
            return without_single_axes(pool.summarize(request, leaves))
        return self._answer(partial(_summarize, request), X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Predict a range that holds the target for a given share of new rows.

        See `Forest.predict_interval` for what is assumed.

        Returns
        -------
        array of shape (n_samples, 2), or (n_samples, n_outputs, 2)
        """
        return self._answer(lambda own, rows: own.predict_interval(rows, coverage), X)

    def score(
        self, X: Any, y: Any, quantiles: Any = 0.5, sample_weight: Any = None
    ) -> float:
        """Return the R² of one quantile, weighing outputs by their variance."""
        predicted = self.predict(X, quantiles)
        return float(
            r2_score(
                y,
                predicted,
                sample_weight=sample_weight,
                multioutput="variance_weighted",
            )
        )

    def _snapshot(self) -> Any:
        ours = next(cls for cls in type(self).__mro__ if cls in _ESTIMATORS)
        twin = object.__new__(ours)
        vars(twin).update(vars(self))
        return twin

    def _has_fitted_trees(self: Any) -> bool:
        """Tell whether `estimators_` are still the trees that the targets belong to."""
        return bool(self._fitted_trees == _identify(self.estimators_))

    def _keeps_one_target(self: Any) -> bool:
        limit = self.max_samples_leaf
        return isinstance(limit, Integral) and limit == 1

    def _keep_targets(self: Any, X: Any, y: Floats, has_weight: Array) -> None:
        trees, limit = self.estimators_, self.max_samples_leaf
        if not (limit is None or isinstance(limit, Integral)):
            limit = math.ceil(limit * len(y))
        samples = leaf_samples.sample_leaves(
            trees,
            self._get_estimators_indices(),
            X,
            has_weight,
            limit,
            count_threads(self._n_threads()),
        )
        if len(samples.rows) > _MAX_KEPT_TARGETS:
            raise ValueError(
                f"The leaves can keep {_MAX_KEPT_TARGETS:,} targets in all, and these "
                f"have {len(samples.rows):,}. Lower max_samples_leaf or max_samples."
            )
        kept = self._as_leaf_targets(samples, y)
        why: WhyUncalibrated | None = "other rows"
        calibration = None
        if self._draw_hash is not None:
            pool = TargetPool(kept, len(trees))
            bands = pool.summarize(intervals.BAND, samples.unseen_leaves)
            usable = has_weight & ~np.isnan(bands[:, 0, 0])
            why = None if usable.any() else "no bootstrap"
            if why is None:
                calibration = asdict(intervals.calibrate(bands[usable], y[usable]))
        # Plain values, so that pickles do not depend on where the records are defined
        self._leaf_targets = vars(kept) | {"calibration": calibration}
        self._why_uncalibrated = why
        self._fitted_trees = _identify(trees)

    def _as_leaf_targets(
        self: Any, samples: leaf_samples.LeafSamples, y: Floats
    ) -> LeafTargets:
        trees, sizes = self.estimators_, samples.sizes
        # A leaf is empty only if its tree was trained on other rows.
        is_full = len(samples.rows) == leaf_samples.count_leaves(trees)
        if self._keeps_one_target() and is_full:
            leaves = np.flatnonzero(sizes)
            if self.monotonic_cst is None:
                return one_target_a_leaf(leaves, y, len(sizes), samples.rows)
            signs = np.asarray(self.monotonic_cst)
            by_tree = [leaf_samples.monotonic_limits(t.tree_, signs) for t in trees]
            low, high = np.hsplit(np.vstack(by_tree)[leaves], 2)
            targets = np.clip(y[samples.rows], low, high)
            return one_target_a_leaf(leaves, targets, len(sizes))
        if self.monotonic_cst is not None:
            raise ValueError(
                "Quantiles cannot obey monotonic_cst, because no training row reaches "
                "some leaves. Fit the model again with warm_start=False."
            )
        ranks = y.T.argsort(axis=1).argsort(axis=1).astype(np.uint32)
        return several_targets_a_leaf(np.sort(y.T), ranks[:, samples.rows], sizes)

    def _restore_leaf_targets(self: Any) -> LeafTargets:
        stored = self._leaf_targets["calibration"]
        calibration = stored and Calibration(**stored)
        return LeafTargets(**self._leaf_targets | {"calibration": calibration})

    def _unseen_leaves(
        self: Any, X: Any, indices: Any, duplicates: Iterable[Iterable[int]]
    ) -> Array:
        """Return each row's leaves, with -1 for the trees that were trained on it."""
        if not self.bootstrap:
            raise ValueError("Out-of-bag predictions need bootstrap=True.")
        n_train, roots = self._n_samples, leaf_samples.first_nodes(self.estimators_)
        leaves = (self.apply(X) + roots[:-1]).astype(np.int32)
        places = np.arange(n_train) if indices is None else np.asarray(indices)
        if places.shape != (len(leaves),):
            raise ValueError(
                f"Expected the {n_train:,} training rows, or an entry in `indices` for "
                f"each row, got {len(leaves):,} rows."
            )
        groups = [np.array(list(group)) for group in duplicates]
        for each in filter(len, [places, *groups]):
            if each.dtype.kind not in "iu" or each.min() < -1 or each.max() >= n_train:
                raise ValueError(
                    "Expected `indices` and `duplicates` to hold integers from -1 to "
                    f"{n_train - 1:,}."
                )
        if indices is None and self._rows_hash != _hash_rows(
            self._validate_X_predict(X)
        ):
            warnings.warn("X differs from the training rows.", stacklevel=3)
        for tree, bag in enumerate(self._get_estimators_indices()):
            is_seen = np.zeros(n_train + 1, bool)
            is_seen[bag] = True
            for group in filter(len, groups):
                is_seen[group] = is_seen[group].any()
            is_seen[-1] = False
            leaves[is_seen[places], tree] = -1
        if (leaves.max(axis=1) < 0).any():
            warnings.warn(
                "Every tree was trained on some of these rows, whose out-of-bag "
                "predictions are therefore NaN. Use more trees.",
                stacklevel=3,
            )
        return leaves


def _summarize(request: Request, model: Forest, X: Any) -> Floats:
    predictor = predictor_of(model)
    scorer = cast(QuantileScorer, predictor.scorer.get())
    spec = scorer.spec_of(request, without_single_axes)
    return scorer.score(X, spec, predictor.n_jobs)


def _hash_rows(X: Any) -> str:
    """Hash an array or a CSR matrix by its values, whatever their order in memory."""
    if isinstance(X, np.ndarray):
        return str(joblib.hash(np.ascontiguousarray(X)))
    return str(joblib.hash((X.shape, X.indptr, X.indices, X.data)))


def _identify(trees: list[Any]) -> list[tuple[int, int]]:
    return [(tree.random_state, tree.tree_.node_count) for tree in trees]


def _with_quantile_parameters(cls: _Class) -> _Class:
    """Add our two parameters to those of the installed scikit-learn."""
    inherited = inspect.signature(cls.__init__)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        own = {name: kwargs.pop(name, each) for name, each in _ADDED_PARAMETERS.items()}
        super(_QuantileMixin, self).__init__(*args, **kwargs)
        vars(self).update(own)

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in _ADDED_PARAMETERS.items()
    ]
    vars(__init__)["__signature__"] = inherited.replace(
        parameters=[*inherited.parameters.values(), *added]
    )
    __init__.__qualname__ = f"{cls.__name__}.__init__"
    cls.__init__ = __init__
    interval = _sklearn_compat.Interval
    cls._parameter_constraints = cls._parameter_constraints | {
        "default_quantiles": [
            None,
            interval(Real, 0, 1, closed="both"),
            _sklearn_compat.StrOptions({"mean"}),
            "array-like",
        ],
        "max_samples_leaf": [
            None,
            interval(Integral, 1, None, closed="left"),
            interval(Real, 0, 1, closed="right"),
        ],
    }
    return cls


@_with_quantile_parameters
class RandomForestQuantileRegressor(_QuantileMixin, RandomForestRegressor):
    """A random forest that predicts quantiles and calibrated intervals.

    A row's quantiles are those of the training targets that share its leaves
    (Meinshausen, 2006). It takes all the parameters of `RandomForestRegressor`, and has
    all its attributes.

    Parameters
    ----------
    default_quantiles : float, list of float or "mean", default=0.5
        What `predict` gives unless it is asked for other quantiles.
    max_samples_leaf : int, float or None, default=1
        The most targets that a leaf keeps, chosen at random. A float is a share of the
        training rows, and None keeps all.

    Examples
    --------
    >>> import numpy as np
    >>> from forest import RandomForestQuantileRegressor
    >>> X = np.repeat([[0], [1]], 500, axis=0)
    >>> y = 10 * X[:, 0] + np.tile([1, 2, 3, 4, 5], 200)
    >>> model = RandomForestQuantileRegressor(max_samples_leaf=None, random_state=0)
    >>> model.fit(X, y).predict([[0], [1]], quantiles=[0.1, 0.5, 0.9]).tolist()
    [[1.0, 3.0, 5.0], [11.0, 13.0, 15.0]]
    >>> model.predict_interval([[1]], coverage=0.9).round(6).tolist()
    [[11.0, 15.0]]
    """


@_with_quantile_parameters
class ExtraTreesQuantileRegressor(_QuantileMixin, ExtraTreesRegressor):
    """Extremely randomized trees that predict quantiles.

    It takes all the parameters of `ExtraTreesRegressor`, and `default_quantiles` and
    `max_samples_leaf` as in `RandomForestQuantileRegressor`. `predict_interval` needs
    out-of-bag rows, and so ``bootstrap=True``, which is not the default here.

    Examples
    --------
    >>> from forest import ExtraTreesQuantileRegressor
    >>> model = ExtraTreesQuantileRegressor(max_samples_leaf=None, random_state=0)
    >>> model.fit([[0], [0], [0]], [1, 2, 3]).predict([[0]], [0, 0.5, 1]).tolist()
    [[1.0, 2.0, 3.0]]
    """


_ESTIMATORS = (RandomForestQuantileRegressor, ExtraTreesQuantileRegressor)
