"""Import quantile regression forests: quantile-forest's, and our own."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array
from forest.core.ensemble import Ensemble
from forest.core.quantiles import (
    LeafTargets,
    QuantileRegression,
    WhyUncalibrated,
    one_target_a_leaf,
    quantiles_or_mean,
    several_targets_a_leaf,
)
from forest.errors import UnsupportedModelError
from forest.importers._common import has_constraint
from forest.importers._overrides import library_class, refuse_overrides
from forest.importers.scikit_learn import trees

_CLASSES = ("RandomForestQuantileRegressor", "ExtraTreesQuantileRegressor")
_INHERITED = ("apply", "_validate_X_predict")


def is_quantile_forest(model: object) -> bool:
    packages = ("forest", "quantile_forest")
    return any(library_class(model, package, _CLASSES) for package in packages)


def to_ensemble(model: Any) -> Ensemble:
    is_ours = library_class(model, "forest", _CLASSES) is not None
    if is_ours:
        refuse_overrides(model, "sklearn")
    else:
        _refuse_their_overrides(model)
    check_is_fitted(model)
    ensemble = trees.from_forest(model)
    why: WhyUncalibrated | None
    if is_ours:
        if not model._has_fitted_trees():
            raise _changed_trees_error(model)
        kept, why = model._restore_leaf_targets(), model._why_uncalibrated
    else:
        kept, why = _their_leaf_targets(model, ensemble), "no training rows"
        version = sys.modules["quantile_forest"].__version__
        ensemble = replace(ensemble, source=f"quantile-forest {version}")
    task = QuantileRegression(
        n_margins=model.n_outputs_,
        is_monotonic=has_constraint(model.monotonic_cst),
        default_quantiles=quantiles_or_mean(model.default_quantiles),
        why_uncalibrated=why,
    )
    values = kept.means(np.flatnonzero(ensemble.is_leaf))
    return replace(ensemble, task=task, values=values, leaf_targets=kept)


def _refuse_their_overrides(model: Any) -> None:
    refuse_overrides(model, "quantile_forest")
    for name in _INHERITED:
        own = getattr(getattr(model, name), "__func__", None)
        if own is not getattr(_sklearn_compat.BaseForest, name):
            raise UnsupportedModelError(
                f"This {type(model).__name__} replaces {name}, so its predictions may "
                "differ from those of quantile-forest's own class."
            )


def _their_leaf_targets(model: Any, ensemble: Ensemble) -> LeafTargets:
    """Read a table of (tree, node, output, slot), which holds ranks from 1, or 0."""
    targets = np.array(model.forest_.y_train, np.float64)
    table = np.asarray(model.forest_.y_train_leaves)
    sizes = np.diff(ensemble.tree_bounds)
    if not len(table) == len(sizes) == model.n_estimators or (
        sizes.max() != table.shape[1]
    ):
        raise _changed_trees_error(model)
    if model.max_samples_leaf != 1:
        ranks: list[Array] = []
        counts: list[Array] = []
        for slots, size in zip(table, sizes, strict=True):
            is_filled = slots[:size, 0] > 0
            ranks.append(slots[:size].transpose(1, 0, 2)[:, is_filled] - 1)
            counts.append(is_filled.sum(axis=1))
        return several_targets_a_leaf(targets, np.hstack(ranks), np.hstack(counts))

    # It then reads the first slot alone, and takes an empty one for the largest target.
    leaves = np.flatnonzero(ensemble.is_leaf)
    tree = np.searchsorted(ensemble.tree_bounds, leaves, side="right") - 1
    node = leaves - ensemble.tree_bounds[tree]
    values = np.take_along_axis(targets.T, table[tree, node, :, 0] - 1, axis=0)
    if model.monotonic_cst is not None:
        limits = np.asarray(model.forest_.y_bound_leaves)[tree, node]
        values = np.clip(values, limits[:, :1], limits[:, 1:])
    return one_target_a_leaf(leaves, values, ensemble.n_nodes)


def _changed_trees_error(model: Any) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The trees of this {type(model).__name__} have changed since it was fitted, "
        "so its leaf targets no longer belong to them. Fit it again."
    )
