"""A linear classifier whose probabilities are exactly zero for implausible classes."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from forest import ops
from forest._arrays import Array, Floats
from forest._sklearn_compat import Interval, StrOptions, _check_sample_weight
from forest.ops.optimizers import Optimizer

_OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(ops.optimizers).items()
    if isinstance(kind, type) and Optimizer in kind.__mro__[1:]
}
_BATCH_ROWS = 256
_PATIENCE = 5  # epochs
# Weights of zero have a loss below this.
_USELESS_LOSS = 0.5
_DIVERGED_LOSS = 1e6
# Gradients are means over a batch, so the usual 0.1 would dwarf their squares.
_INITIAL_ACCUMULATOR = 1e-6
_INPUT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class _State(NamedTuple):
    """What a pass changes: two optimizers, which hold the weights, and the order."""

    coef: Any
    intercept: Any
    random: np.random.RandomState


class SparsemaxClassifier(ClassifierMixin, BaseEstimator):
    """A linear model with the sparsemax loss (Martins and Astudillo, 2016).

    Most of a row's probabilities are exactly zero, so the others form a short list of
    candidates. It is fitted on batches of rows, and does best on standardised features.
    It minimises the weighted mean loss plus
    ``l1 * sum(|coef_|) + l2 / 2 * sum(coef_ ** 2)``.

    Parameters
    ----------
    l1, l2 : float, default=0 and 1e-5
        The penalties. L1 makes weights exactly zero under a proximal optimizer or FTRL.
    optimizer : str or class, default="ProximalAdagrad"
        An optimizer class of `forest.ops`, or its name in any letter case.
    learning_rate : float or None, default=None
        The optimizer's `lr`. None takes its own default.
    optimizer_params : dict or None, default=None
        Its other settings, such as ``{"momentum": 0.5}``.
    batch_size : int or "auto", default="auto"
        "auto" is 256 rows, or as many sparse rows as store one entry for each feature.
    max_iter : int, default=200
        The most passes over the rows in `fit`.
    tol : float or None, default=1e-4
        `fit` stops once five passes in a row fail to lower the loss by this much.
    fit_intercept : bool, default=True
    random_state : int, RandomState or None, default=None
        Decides the order of the rows.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_features)
        Two classes have two rows.
    intercept_ : array of shape (n_classes,)
    n_iter_ : int
        The number of passes in the last call.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        If X had names.

    Examples
    --------
    >>> import forest
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.preprocessing import scale
    >>> X, y = load_iris(return_X_y=True)
    >>> model = forest.SparsemaxClassifier(random_state=0).fit(scale(X), y)
    >>> model.predict_proba(scale(X)[:1])
    array([[1., 0., 0.]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "l1": [Interval(Real, 0, None, closed="left")],
        "l2": [Interval(Real, 0, None, closed="left")],
        "optimizer": [str, type],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), None],
        "optimizer_params": [Mapping, None],
        "batch_size": [
            Interval(Integral, 1, None, closed="left"),
            StrOptions({"auto"}),
        ],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "fit_intercept": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        l1: float = 0.0,
        l2: float = 1e-5,
        optimizer: str | type[Optimizer] = "ProximalAdagrad",
        learning_rate: float | None = None,
        optimizer_params: Mapping[str, Any] | None = None,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        tol: float | None = 1e-4,
        fit_intercept: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.l1 = l1
        self.l2 = l2
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.optimizer_params = optimizer_params
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from weights of zero. A fit that diverges raises a ValueError.

        A call that fails leaves the model as it was.
        """
        with self._restored_on_error():
            X, y, row_weights = self._read(X, y, sample_weight, reset=True)
            classes = unique_labels(y)
            state = self._start(classes, X.shape[1])
            labels = np.searchsorted(classes, y)
            best, n_stalled, n_passes = math.inf, 0, 0
            while n_passes < self.max_iter and n_stalled < _PATIENCE:
                loss = self._run_pass(state, X, labels, row_weights)
                is_stalled = self.tol is not None and loss > best - self.tol
                n_stalled = n_stalled + 1 if is_stalled else 0
                best, n_passes = min(best, loss), n_passes + 1
            self._adopt(state, classes, loss, n_passes)
        if loss > _USELESS_LOSS:
            warnings.warn(
                f"The fit ended with a loss of {loss:.3g}, worse than weights of zero. "
                "Lower learning_rate, or standardise the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        elif self.tol is not None and n_stalled < _PATIENCE:
            warnings.warn(
                f"The loss was still falling after max_iter={self.max_iter} passes. "
                "Raise max_iter or learning_rate, or standardise the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Make one pass over these rows. The first call needs all `classes`.

        A call that fails leaves the weights as they were.
        """
        is_first = not self.__sklearn_is_fitted__()
        if is_first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        classes = self.classes_ if classes is None else unique_labels(classes)
        if not (is_first or np.array_equal(classes, self.classes_)):
            raise ValueError(f"Expected the classes {self.classes_}, got {classes}.")
        X, y, row_weights = self._read(X, y, sample_weight, reset=is_first)
        if unknown := set(y.tolist()) - set(classes.tolist()):
            raise ValueError(
                f"y holds the label {min(unknown)!r}, not one of {classes}."
            )
        state = self._start(classes, X.shape[1]) if is_first else deepcopy(self._state)
        loss = self._run_pass(state, X, np.searchsorted(classes, y), row_weights)
        self._adopt(state, classes, loss, 1)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return each class's score or, for two classes, the second's lead."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities. A row's candidates are those above zero."""
        return ops.sparsemax(self._scores(X))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _restored_on_error(self) -> Iterator[None]:
        """Undo `validate_data`, which records the new columns before any fitting."""
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = attributes
            raise

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_INPUT)
        return X @ self.coef_.T + self.intercept_

    def _read(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool
    ) -> tuple[Any, Array, Floats]:
        self._validate_params()
        X, y = validate_data(self, X, y, reset=reset, **_INPUT)
        check_classification_targets(y)
        weights = _check_sample_weight(
            sample_weight, X, dtype=np.float64, ensure_non_negative=True
        )
        if not weights.any():
            raise ValueError(
                "Sample weights must contain at least one non-zero number."
            )
        return X, y, weights / weights.max()  # so that their sum is finite

    def _start(self, classes: Array, n_features: int) -> _State:
        if len(classes) < 2:
            raise ValueError("Expected at least 2 classes, got 1 class.")
        kind: Any = self.optimizer
        if isinstance(kind, str):
            kind = _OPTIMIZERS.get(kind.lower().replace("_", ""))
        if kind is None or Optimizer not in kind.__mro__[1:]:
            names = ", ".join(each.__name__ for each in _OPTIMIZERS.values())
            raise ValueError(
                f"Expected an optimizer of {names}; got {self.optimizer!r}."
            )
        settings = dict(self.optimizer_params or {})
        if settings.keys() & {"lr", "l1", "l2"}:
            raise ValueError("Pass learning_rate, l1 and l2 outside optimizer_params.")
        if self.learning_rate is not None:
            settings["lr"] = self.learning_rate
        if hasattr(kind, "initial_accumulator_value"):
            settings.setdefault("initial_accumulator_value", _INITIAL_ACCUMULATOR)
        if hasattr(kind, "weight_decay"):
            settings.setdefault("weight_decay", 0.0)  # l1 and l2 are the penalties.
        return _State(
            kind(np.zeros((n_features, len(classes))), **settings),
            kind(np.zeros(len(classes)), **settings),
            check_random_state(self.random_state),
        )

    def _run_pass(
        self, state: _State, X: Any, labels: Array, row_weights: Floats
    ) -> float:
        """Step through the rows once, and return their mean loss with the penalties."""
        coef, intercept = state.coef.var, state.intercept.var
        if self.learning_rate is not None:
            state.coef.lr = state.intercept.lr = self.learning_rate
        order = state.random.permutation(np.flatnonzero(row_weights))
        n_batches = math.ceil(len(order) / self._batch_rows(X))
        shares, loss = row_weights / row_weights.sum(), 0.0
        with np.errstate(all="ignore"):
            for batch in np.array_split(order, n_batches):
                rows = X[batch]
                truth = ops.one_hot(labels[batch], len(intercept), dtype="float64")
                scores = rows @ coef + intercept
                chances = ops.sparsemax(scores)
                loss += shares[batch] @ ops.sparsemax_loss(scores, chances, truth)
                grad = ops.sparsemax_loss_grad(
                    chances, truth, n_batches * shares[batch]
                )
                _step_with_penalties(state.coef, rows.T @ grad, self.l1, self.l2)
                if self.fit_intercept:
                    state.intercept.step(grad.sum(axis=0))
            loss += self.l1 * np.abs(coef).sum() + self.l2 / 2 * np.vdot(coef, coef)
        # NaN would never count as stalled.
        return loss if np.isfinite(loss) else math.inf

    def _batch_rows(self, X: Any) -> int:
        if not isinstance(self.batch_size, str):
            return self.batch_size
        # Each step visits every weight, which should cost no more than the rows do.
        entries = max(X.nnz, 1) if sparse.issparse(X) else math.inf
        return max(_BATCH_ROWS, int(X.shape[0] * X.shape[1] / entries))

    def _adopt(self, state: _State, classes: Array, loss: float, n_passes: int) -> None:
        if not (loss < _DIVERGED_LOSS and np.isfinite(state.intercept.var).all()):
            raise ValueError(
                f"The fit diverged: its loss reached {loss:.3g}. Lower learning_rate, "
                "or standardise the features."
            )
        self._state, self.classes_, self.n_iter_ = state, classes, n_passes
        self.coef_, self.intercept_ = state.coef.var.T, state.intercept.var


def _step_with_penalties(optimizer: Any, grad: Floats, l1: float, l2: float) -> None:
    if isinstance(optimizer, ops.Ftrl):
        # It weighs its penalties against the sum of all steps, and does not halve L2.
        n_steps = optimizer.step_count + 1
        optimizer.l1, optimizer.l2 = n_steps * l1, n_steps * l2 / 2
    elif hasattr(optimizer, "l1"):
        optimizer.l1, optimizer.l2 = l1, l2
    else:
        grad += l2 * optimizer.var
        if l1:
            grad += l1 * np.sign(optimizer.var)
    optimizer.step(grad)
