"""scikit-learn's forests, which train with our trainer and predict on the engine.

Only the methods that reach the trees are replaced. `predict_log_proba`, `score` and a
classifier's `predict` are scikit-learn's own, and call those.
"""

import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array, Floats
from forest._runtime.loading import Lazy
from forest._runtime.threads import check_n_jobs
from forest.conversion import convert
from forest.engine.engine import FEW_ROWS
from forest.model import Forest, forest_of, predictor_of
from forest.training import fitting
from forest.training.out_of_bag import predict_out_of_bag

_Class = TypeVar("_Class", bound=type[Any])


class _Conversion(NamedTuple):
    trees: list[Any]
    attributes: list[Any]
    forest: Lazy[Forest]
    by_n_jobs: dict[int | None, Forest]


# By each estimator's id. They are kept outside it, so that its pickles, copies and
# `vars` hold no engine.
_conversions: dict[int, _Conversion] = {}


class _TrainerMixin:
    trainer = "auto"  # for estimators that were pickled before there was a choice

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build a forest of trees from the training set (X, y).

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. They are converted to float32.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. By default all rows weigh the same.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self._uses_trainer():
            fitting.fit_with_trainer(self, X, y, sample_weight, self.trainer)
        else:
            self._inherited("fit")(X, y, sample_weight)
            self.trainer_ = "scikit-learn"
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._inherited("__setstate__")(state)
        if "trainer" not in state and "estimators_" in state:
            vars(self).setdefault("trainer_", "scikit-learn")

    def _inherited(self, name: str) -> Any:
        return getattr(super(), name)

    def _uses_trainer(self) -> bool:
        """Tell whether the trainer is to be offered the work."""
        # Another base class, or a tool that logs training, may have its own `fit`.
        inherited = getattr(self._inherited("fit"), "__func__", None)
        is_plain = inherited is _sklearn_compat.BaseForest.fit
        trainer = self.trainer if isinstance(self.trainer, str) else None
        if trainer == "forest" and not is_plain:
            raise ValueError(
                'trainer="forest" does not support a base class whose `fit` is not '
                'scikit-learn\'s own. Use trainer="auto".'
            )
        return is_plain and (
            trainer == "forest" or (trainer == "auto" and fitting.is_trusted())
        )

    def _make_estimator(self, append: bool = True, random_state: Any = None) -> Any:
        if not append and fitting.can_make_tree(self, random_state):
            return fitting.make_tree(self, random_state)
        return self._inherited("_make_estimator")(append, random_state)


class _OutOfBagOnEngine(_sklearn_compat.BaseForest):
    """The last base class, since scikit-learn calls this method through `super`."""

    def _compute_oob_predictions(self, X: Any, y: Floats) -> Floats:
        def find_leaves(trees: Sequence[Any]) -> Array:
            twin = _as_namesake(self)
            twin.estimators_ = list(trees)
            if hasattr(twin, "classes_") and twin.n_outputs_ == 1:
                # `fit` has yet to take these out of their lists.
                twin.classes_, twin.n_classes_ = twin.classes_[0], twin.n_classes_[0]
            return convert(twin, n_jobs=self._n_threads()).apply(X)

        predictions = None
        if getattr(self, "trainer_", None) == "forest":
            predictions = predict_out_of_bag(self, X, find_leaves)
        if predictions is None:
            # scikit-learn has the right warning or error for what is left.
            return super()._compute_oob_predictions(X, y)
        return predictions


def _with_trainer(cls: _Class) -> _Class:
    """Add `trainer` to the parameters, which differ between scikit-learn's releases."""
    inherited = inspect.signature(cls.__init__)

    def __init__(self: Any, *args: Any, trainer: str = "auto", **kwargs: Any) -> None:
        super(_TrainerMixin, self).__init__(*args, **kwargs)
        self.trainer = trainer

    added = inspect.Parameter("trainer", inspect.Parameter.KEYWORD_ONLY, default="auto")
    vars(__init__)["__signature__"] = inherited.replace(
        parameters=[*inherited.parameters.values(), added]
    )
    __init__.__qualname__ = f"{cls.__name__}.__init__"
    cls.__init__ = __init__
    cls._parameter_constraints = cls._parameter_constraints | {
        "trainer": [_sklearn_compat.StrOptions(set(fitting.TRAINERS))]
    }
    return cls


class _EngineMixin(_TrainerMixin):
    # With the trees, all that an engine is made from
    _engine_attributes: tuple[str, ...] = (
        "classes_",
        "feature_names_in_",
        "n_features_in_",
        "n_outputs_",
    )

    @property
    def forest_(self: Any) -> Forest:
        """The `Forest` that makes the predictions. It is built on first use."""
        model: Forest = self._current_forest()
        twins, n_jobs = _conversions[id(self)].by_n_jobs, self._n_threads()
        if n_jobs not in twins:
            twins[n_jobs] = forest_of(predictor_of(model).with_n_jobs(n_jobs))
        return twins[n_jobs]

    def apply(self, X: Any) -> Array:
        return self._answer(Forest.apply, X)

    def _n_threads(self: Any) -> int | None:
        # None takes its meaning from any enclosing joblib.parallel_config.
        n_jobs = self.n_jobs
        return effective_n_jobs(None) if n_jobs is None else check_n_jobs(n_jobs)

    def _current_forest(self: Any) -> Forest:
        state = vars(self)
        if "estimators_" not in state:
            check_is_fitted(self, "estimators_")
        trees = [getattr(member, "tree_", None) for member in self.estimators_]
        attributes = list(map(state.get, self._engine_attributes))
        made = _conversions.get(id(self))
        if made is None:
            weakref.finalize(self, _conversions.pop, id(self), None)
        if (
            made is None
            or made.trees != trees
            or not all(map(is_, made.attributes, attributes))
        ):
            forest = Lazy(partial(convert, self._snapshot()))
            made = _conversions[id(self)] = _Conversion(trees, attributes, forest, {})
        return made.forest.get()

    def _snapshot(self) -> Any:
        """Return a shallow copy, from which the engine is made."""
        return _as_namesake(self)

    def _answer(self: Any, method: Callable[[Forest, Any], Any], X: Any) -> Any:
        """Skip scikit-learn's slow checks where they would have nothing to say."""
        plain = _as_plain_numbers(X, vars(self).get("feature_names_in_"))
        if plain is not None:
            model = self._current_forest() if len(plain) <= FEW_ROWS else self.forest_
            try:
                return method(model, plain)
            except ValueError:
                pass  # The checks raise scikit-learn's own error.
        check_is_fitted(self)
        numbers = self._validate_X_predict(X)
        # The engine takes the names of categories, and not their codes.
        has_categories = getattr(self, "is_categorical_", None) is not None
        return method(self.forest_, X if has_categories else numbers)


class _ClassifierMixin(_EngineMixin):
    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        return self._answer(Forest.predict_proba, X)

    def _validate_y_class_weight(self: Any, y: Array, *args: Any, **kwargs: Any) -> Any:
        """Number text labels first, since scikit-learn sorts them all, repeatedly."""
        validate = self._inherited("_validate_y_class_weight")
        if (
            y.dtype != object
            or y.shape[1] != 1
            or isinstance(self.class_weight, dict | list)
            or not self._uses_trainer()
            or set(map(type, y[:, 0])) != {str}
        ):
            return validate(y, *args, **kwargs)
        labels = y[:, 0].tolist()
        number_of = {label: number for number, label in enumerate(sorted(set(labels)))}
        numbers = np.fromiter(map(number_of.get, labels), np.intp, len(labels))
        result = validate(numbers[:, np.newaxis], *args, **kwargs)
        self.classes_ = [np.array(list(number_of), object)]
        return result


class _RegressorMixin(_EngineMixin):
    def predict(self, X: Any) -> Floats:
        return self._answer(Forest.predict, X)


@_with_trainer
class RandomForestClassifier(
    _ClassifierMixin, _sklearn_compat.RandomForestClassifier, _OutOfBagOnEngine
):
    """A faster drop-in replacement for `sklearn.ensemble.RandomForestClassifier`.

    It accepts all the parameters of that class and has all its attributes. By default
    it grows the same trees for the same `random_state`. Only the additions are listed
    here.

    Parameters
    ----------
    trainer : {"auto", "forest", "scikit-learn"}, default="auto"
        The code that grows the trees. "auto" uses forest's trainer when its trees are
        identical to scikit-learn's, and scikit-learn otherwise. "forest" always uses
        forest's trainer, also for fractional targets and weights, and raises an error
        for an option that it does not support.

    Attributes
    ----------
    trainer_ : {"forest", "scikit-learn"}
        The trainer that the last call to `fit` used.
    forest_ : Forest
        The converted model that makes the predictions. Call its `save` method to write
        a file that loads without scikit-learn.

    Examples
    --------
    >>> from forest import RandomForestClassifier
    >>> X, y = [[1], [2], [8], [9]], ["low", "low", "high", "high"]
    >>> model = RandomForestClassifier(random_state=0).fit(X, y)
    >>> model.predict([[0], [10]]).tolist()
    ['low', 'high']
    >>> model.trainer_
    'forest'
    """


@_with_trainer
class RandomForestRegressor(
    _RegressorMixin, _sklearn_compat.RandomForestRegressor, _OutOfBagOnEngine
):
    """A faster drop-in replacement for `sklearn.ensemble.RandomForestRegressor`.

    It accepts all the parameters of that class and has all its attributes. By default
    it grows the same trees for the same `random_state`. Only the additions are listed
    here.

    Parameters
    ----------
    trainer : {"auto", "forest", "scikit-learn"}, default="auto"
        The code that grows the trees. "auto" uses forest's trainer when its trees are
        identical to scikit-learn's, and scikit-learn otherwise. "forest" always uses
        forest's trainer, also for fractional targets and weights, and raises an error
        for an option that it does not support.

    Attributes
    ----------
    trainer_ : {"forest", "scikit-learn"}
        The trainer that the last call to `fit` used.
    forest_ : Forest
        The converted model that makes the predictions. Call its `save` method to write
        a file that loads without scikit-learn.

    Examples
    --------
    >>> from forest import RandomForestRegressor
    >>> X = [[1], [2], [8], [9]]
    >>> RandomForestRegressor().fit(X, [10, 20, 80, 90]).trainer_
    'forest'

    For fractional targets, ask for forest's trainer explicitly.

    >>> y = [0.1, 0.2, 0.8, 0.9]
    >>> RandomForestRegressor().fit(X, y).trainer_
    'scikit-learn'
    >>> RandomForestRegressor(trainer="forest").fit(X, y).trainer_
    'forest'
    """


@_with_trainer
class ExtraTreesClassifier(
    _ClassifierMixin, _sklearn_compat.ExtraTreesClassifier, _OutOfBagOnEngine
):
    """A faster drop-in replacement for `sklearn.ensemble.ExtraTreesClassifier`.

    It accepts all the parameters of that class and has all its attributes. By default
    it grows the same trees for the same `random_state`. Only the additions are listed
    here.

    Parameters
    ----------
    trainer : {"auto", "forest", "scikit-learn"}, default="auto"
        The code that grows the trees. "auto" uses forest's trainer when its trees are
        identical to scikit-learn's, and scikit-learn otherwise. "forest" always uses
        forest's trainer, also for fractional targets and weights, and raises an error
        for an option that it does not support.

    Attributes
    ----------
    trainer_ : {"forest", "scikit-learn"}
        The trainer that the last call to `fit` used.
    forest_ : Forest
        The converted model that makes the predictions. Call its `save` method to write
        a file that loads without scikit-learn.

    Examples
    --------
    >>> from forest import ExtraTreesClassifier
    >>> X, y = [[1], [2], [8], [9]], ["low", "low", "high", "high"]
    >>> model = ExtraTreesClassifier(random_state=0).fit(X, y)
    >>> model.predict([[0], [10]]).tolist()
    ['low', 'high']
    >>> model.trainer_
    'forest'
    """


@_with_trainer
class ExtraTreesRegressor(
    _RegressorMixin, _sklearn_compat.ExtraTreesRegressor, _OutOfBagOnEngine
):
    """A faster drop-in replacement for `sklearn.ensemble.ExtraTreesRegressor`.

    It accepts all the parameters of that class and has all its attributes. By default
    it grows the same trees for the same `random_state`. Only the additions are listed
    here.

    Parameters
    ----------
    trainer : {"auto", "forest", "scikit-learn"}, default="auto"
        The code that grows the trees. "auto" uses forest's trainer when its trees are
        identical to scikit-learn's, and scikit-learn otherwise. "forest" always uses
        forest's trainer, also for fractional targets and weights, and raises an error
        for an option that it does not support.

    Attributes
    ----------
    trainer_ : {"forest", "scikit-learn"}
        The trainer that the last call to `fit` used.
    forest_ : Forest
        The converted model that makes the predictions. Call its `save` method to write
        a file that loads without scikit-learn.

    Examples
    --------
    >>> from forest import ExtraTreesRegressor
    >>> X = [[1], [2], [8], [9]]
    >>> ExtraTreesRegressor().fit(X, [10, 20, 80, 90]).trainer_
    'forest'

    For fractional targets, ask for forest's trainer explicitly.

    >>> y = [0.1, 0.2, 0.8, 0.9]
    >>> ExtraTreesRegressor().fit(X, y).trainer_
    'scikit-learn'
    >>> ExtraTreesRegressor(trainer="forest").fit(X, y).trainer_
    'forest'
    """


def _as_namesake(estimator: Any) -> Any:
    """Drop the overrides of a user's subclass, which `convert` would reject."""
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
