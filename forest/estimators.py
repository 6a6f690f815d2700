"""scikit-learn's forests, which predict on the engine.

Only the methods that reach the trees are replaced. `predict_log_proba`, `score` and a
classifier's `predict` are scikit-learn's own, and call those.
"""

import sys
import weakref
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array, Floats
from forest._runtime.loading import Lazy
from forest._runtime.threads import check_n_jobs
from forest.conversion import convert
from forest.engine.engine import FEW_ROWS
from forest.model import Forest

# With the trees, all that an engine is made from
_FITTED_ATTRIBUTES = ("classes_", "feature_names_in_", "n_features_in_", "n_outputs_")


class _Conversion(NamedTuple):
    trees: list[Any]
    attributes: list[Any]
    forest: Lazy[Forest]


# By each estimator's id. They are kept outside it, so that its pickles, copies and
# `vars` are exactly those of its namesake.
_conversions: dict[int, _Conversion] = {}


class _EngineMixin:
    @property
    def forest_(self: Any) -> Forest:
        """The engine for the present `estimators_`. It is made on first use."""
        model: Forest = self._current_forest()
        model._n_jobs = self._n_threads()
        return model

    def apply(self, X: Any) -> Array:
        return self._answer("apply", X)

    def _n_threads(self: Any) -> int | None:
        # None takes its meaning from any enclosing joblib.parallel_config.
        n_jobs = self.n_jobs
        return effective_n_jobs(None) if n_jobs is None else check_n_jobs(n_jobs)

    def _current_forest(self: Any) -> Forest:
        state = vars(self)
        if "estimators_" not in state:
            check_is_fitted(self, "estimators_")
        trees = [getattr(member, "tree_", None) for member in self.estimators_]
        attributes = list(map(state.get, _FITTED_ATTRIBUTES))
        made = _conversions.get(id(self))
        if made is None:
            weakref.finalize(self, _conversions.pop, id(self), None)
        if (
            made is None
            or made.trees != trees
            or not all(map(is_, made.attributes, attributes))
        ):
            forest = Lazy(partial(convert, _as_namesake(self)))
            made = _conversions[id(self)] = _Conversion(trees, attributes, forest)
        return made.forest.get()

    def _answer(self: Any, method: str, X: Any) -> Any:
        """Skip scikit-learn's slow checks where they would have nothing to say."""
        plain = _as_plain_numbers(X, vars(self).get("feature_names_in_"))
        if plain is not None:
            model = self._current_forest() if len(plain) <= FEW_ROWS else self.forest_
            try:
                return getattr(model, method)(plain)
            except ValueError:
                pass  # The checks raise scikit-learn's own error.
        check_is_fitted(self)
        numbers = self._validate_X_predict(X)
        # The engine takes the names of categories, and not their codes.
        has_categories = getattr(self, "is_categorical_", None) is not None
        return getattr(self.forest_, method)(X if has_categories else numbers)


class _ClassifierMixin(_EngineMixin):
    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        return self._answer("predict_proba", X)


class _RegressorMixin(_EngineMixin):
    def predict(self, X: Any) -> Floats:
        return self._answer("predict", X)


class RandomForestClassifier(_ClassifierMixin, _sklearn_compat.RandomForestClassifier):
    """`sklearn.ensemble.RandomForestClassifier`, with its engine as `forest_`."""


class RandomForestRegressor(_RegressorMixin, _sklearn_compat.RandomForestRegressor):
    """`sklearn.ensemble.RandomForestRegressor`, with its engine as `forest_`."""


class ExtraTreesClassifier(_ClassifierMixin, _sklearn_compat.ExtraTreesClassifier):
    """`sklearn.ensemble.ExtraTreesClassifier`, with its engine as `forest_`."""


class ExtraTreesRegressor(_RegressorMixin, _sklearn_compat.ExtraTreesRegressor):
    """`sklearn.ensemble.ExtraTreesRegressor`, with its engine as `forest_`."""


def _as_namesake(estimator: Any) -> Any:
    """Strip a user's overrides, which `convert` refuses but which sit above ours."""
    ours = next(cls for cls in type(estimator).__mro__ if cls.__module__ == __name__)
    twin = getattr(_sklearn_compat, ours.__name__)()
    vars(twin).update(vars(estimator))
    return twin


def _as_plain_numbers(X: Any, names: Array | None) -> Any:
    """Return X if it is rows of real numbers, named as in training, and else None."""
    if type(X) is getattr(sys.modules.get("pandas"), "DataFrame", None):
        if names is None or X.columns.tolist() != names.tolist():
            return None
        if len(X) > FEW_ROWS:
            dtypes = X.dtypes.tolist()
            is_plain = all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
            return X if is_plain else None
        # Asking for the types would take longer than scoring so few rows.
        X = X.to_numpy()
        if X.dtype == np.float64 and (abs(X) >= 2**53).any():
            return None  # An integer beside floats may have been rounded twice.
    elif names is not None:
        return None
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
    return X if is_plain and len(X) else None
