"""Which jobs the trainer can do, and in which its trees are scikit-learn's."""

import inspect
import sys
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import tree as sklearn_trees
from sklearn.base import is_classifier

from forest import _sklearn_compat
from forest._arrays import Array, Floats
from forest.training._grower import MAX_ROWS
from forest.training.job import Job

_CRITERIA = ("gini", "entropy", "log_loss", "squared_error")
_KNOWN_PARAMETERS = {
    *("bootstrap", "categorical_features", "ccp_alpha", "class_weight", "criterion"),
    *("max_depth", "max_features", "max_leaf_nodes", "max_samples", "monotonic_cst"),
    *("min_impurity_decrease", "min_samples_leaf", "min_samples_split"),
    *("min_weight_fraction_leaf", "n_estimators", "n_jobs", "oob_score"),
    *("random_state", "verbose", "warm_start"),
}
TREE_CLASSES = (
    sklearn_trees.DecisionTreeClassifier,
    sklearn_trees.DecisionTreeRegressor,
    sklearn_trees.ExtraTreeClassifier,
    sklearn_trees.ExtraTreeRegressor,
)
# Whole numbers below 2**53 add up exactly. A bit is kept for rounding in the bounds.
_EXACT = 2.0**52
# Beyond these, squares and their sums could underflow or overflow.
_SMALLEST, _LARGEST = 2.0**-100, 2.0**100


def find_unknown_parameter(estimator: Any) -> str | None:
    """Name a parameter that is in use, and that a later scikit-learn has added."""
    module = _sklearn_compat.BaseForest.__module__
    base = next(cls for cls in type(estimator).__mro__ if cls.__module__ == module)
    for name, parameter in inspect.signature(base).parameters.items():
        if name not in _KNOWN_PARAMETERS:
            value = getattr(estimator, name, parameter.default)
            if repr(value) != repr(parameter.default):
                return name
    return None


def find_unsupported(job: Job) -> str | None:
    """Name the first thing in the job that the trainer does not do."""
    first = job.trees[0]
    if (
        type(first) not in TREE_CLASSES
        or getattr(first, "class_weight", None) is not None
    ):
        return f"estimator={first!r}"
    if first.criterion not in _CRITERIA:
        return f"criterion={first.criterion!r}"
    for option in ("max_leaf_nodes", "monotonic_cst"):
        if getattr(first, option) is not None:
            return option
    if job.has_categories:
        return "categorical_features"
    if issparse(job.X):
        return "sparse input"
    if job.X.shape[0] > MAX_ROWS:
        return f"more than {MAX_ROWS:,} rows"
    weights = job.sample_weight
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        return "a negative or infinite sample_weight or class_weight"
    if not all(_differs_only_in_seed(tree, first) for tree in job.trees):
        return "trees whose parameters differ"
    return None if sys.byteorder == "little" else "big-endian processors"


def _differs_only_in_seed(tree: object, first: object) -> bool:
    parameters, wanted = vars(tree), vars(first)
    return (
        type(tree) is type(first)
        and isinstance(parameters["random_state"], int)
        and all(
            value is wanted.get(name) or name == "random_state"
            for name, value in parameters.items()
        )
    )


def count_units(job: Job) -> float:
    """Bound the largest sum in any tree, in units that make every term whole.

    The count is infinite if that is too large for sums to be the same in any order.
    """
    # The terms are weights, and in regression weights times squared targets.
    sizes = np.ones(1)
    if not is_classifier(job.trees[0]):
        sizes = np.maximum(np.square(_in_units(job.y)).sum(axis=1), 1)
    kept = job.kept_weights
    terms = sizes if kept is None else sizes * _in_units(kept, zero=1)
    if job.n_draws is None:
        bound = float(np.broadcast_to(terms, len(job.y)).sum())
    else:
        bound = float(terms.max()) * job.n_draws
    if job.balances_each_tree or (job.n_draws and bound >= _EXACT > terms.max()):
        # No bootstrap sample draws the largest term every time, so look at each.
        random, bound = np.random.RandomState(0), 0.0
        for tree in job.trees:
            weights = _in_units(job.weights_of(tree, random))
            bound = max(bound, float((weights * sizes).sum()))
            if bound >= _EXACT:
                break
    return bound if bound < _EXACT else np.inf


def _in_units(numbers: Array, zero: float = 0) -> Floats:
    """Divide magnitudes by the largest power of two that leaves them all whole.

    Numbers that cannot be added exactly come back as infinity.
    """
    magnitudes = np.abs(numbers, dtype=np.float64)
    present = magnitudes[magnitudes != 0]
    if not len(present):
        return magnitudes + zero
    if not _SMALLEST <= present.min() <= present.max() <= _LARGEST:
        return np.full(numbers.shape, np.inf)
    fractions, exponents = np.frexp(present)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    unit = np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min()
    return np.maximum(magnitudes / unit, zero)
