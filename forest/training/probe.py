"""Compare a few tiny forests with those of a scikit-learn that we have not tested."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from forest import _sklearn_compat
from forest.training.releases import RULES


def grows_the_same_trees(fit: Callable[..., object]) -> bool:
    """Tell whether ``fit(estimator, X, y, weights)`` does as the estimator's own."""
    try:
        for make, parameters, data in _cases():
            ours, theirs = make(2, **parameters), make(2, **parameters).fit(*data)
            fit(ours, *data)
            if not all(map(_are_alike, ours.estimators_, theirs.estimators_)):
                return False
    except Exception:  # Whatever has changed, scikit-learn can still do the work.
        return False
    return True


def _cases() -> Iterator[tuple[Any, dict[str, Any], tuple[Any, ...]]]:
    random = np.random.RandomState(0)
    X = random.normal(size=(120, 6))
    X[:, 1] = X[:, 1].round()
    X[:, 2] = random.randint(4, size=len(X)) * 6e-8
    X[:, 3] = 1
    if RULES.missing_is_reproducible:
        X[:, 3:5][random.rand(len(X), 2) < 0.2] = np.nan
    y, weights = random.randint(4, size=(len(X), 2)), random.randint(4, size=len(X))
    limits = {"min_samples_leaf": 2, "min_weight_fraction_leaf": 0.02, "max_depth": 7}
    variants: list[tuple[str, dict[str, Any], tuple[Any, ...]]] = [
        ("Classifier", {}, (X, y[:, 0] % 2, None)),
        ("Classifier", limits, (X, y[:, 0], weights)),
        ("Classifier", {"criterion": "entropy"}, (X, y, None)),
        ("Regressor", {}, (X, y[:, 0] * 7 + y[:, 1], None)),
        ("Regressor", {"max_features": 2, "bootstrap": True}, (X, y, weights)),
    ]
    for family, (task, options, data) in product(
        ("RandomForest", "ExtraTrees"), variants
    ):
        make = getattr(_sklearn_compat, family + task)
        yield make, {"random_state": 0, "n_jobs": 1, **options}, data


def _are_alike(ours: Any, theirs: Any) -> bool:
    state, wanted = ours.tree_.__getstate__(), theirs.tree_.__getstate__()
    return (
        vars(ours).keys() == vars(theirs).keys()
        and ours.get_params() == theirs.get_params()
        and all(np.array_equal(state[name], wanted[name]) for name in wanted)
    )
