"""`Forest`, the one object that users predict with."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from forest._arrays import Array, Floats
from forest.engine import Engine, Output
from forest.engine.layout import Layout
from forest.scoring import Answer, score
from forest.tasks import Classification, OutlierDetection, Task

Method = TypeVar("Method", bound=Callable[..., Any])


class _OptionalMethod:
    """A method that only some models have, so that `hasattr` tells."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = function.__name__

    def __get__(self, model: "Forest | None", owner: type) -> Any:
        if model is not None and self._name not in model._answers:
            raise AttributeError(f"{model!r} has no {self._name}.")
        return self._function.__get__(model, owner)


def _optional(method: Method) -> Method:
    return cast(Method, _OptionalMethod(method))


class Forest:
    """A trained tree ensemble on the fast engine. `forest.convert` makes one.

    It never changes, and any number of threads may use it at once. Every method takes
    X as an array of any layout and real dtype, a list of rows, a pandas DataFrame or
    a SciPy sparse matrix, and leaves it unchanged. A method or attribute that does not
    apply to the model is absent.
    """

    _engine: Engine
    _task: Task
    _answers: dict[str, Answer]
    _n_jobs: int | None

    def __init__(self) -> None:
        raise TypeError("A Forest is made by forest.convert.")

    @classmethod
    def _of(cls, layout: Layout, n_jobs: int | None) -> "Forest":
        model = cls.__new__(cls)
        model._engine = Engine(layout)
        model._task = layout.task
        model._answers = _answers_of(layout)
        model._n_jobs = n_jobs
        return model

    @property
    def classes_(self) -> Array | list[Array]:
        """The labels of a classifier; a list of them for several outputs."""
        if not isinstance(self._task, Classification):
            raise AttributeError(f"{self!r} has no classes_.")
        classes = self._task.classes
        return classes[0] if len(classes) == 1 else list(classes)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns, if the model was trained with any."""
        names = self._engine.layout.schema.feature_names
        if names is None:
            raise AttributeError(f"{self!r} was trained without feature names.")
        return np.array(names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        return self._engine.layout.schema.n_features

    @property
    def n_trees(self) -> int:
        """The number of trees. A boosted model may have several in each round."""
        return self._engine.layout.n_trees

    @property
    def n_nodes(self) -> int:
        """The number of splits and leaves in all trees."""
        return self._engine.layout.n_nodes

    def predict(self, X: Any) -> Array:
        """Predict labels or values. An outlier is -1 and any other row 1.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs) for several outputs
        """
        return score(self._engine, X, self._answers["predict"], self._n_jobs)

    @_optional
    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Predict the probability of each class, in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list of them for several outputs
        """
        joined = score(self._engine, X, self._answers["predict_proba"], self._n_jobs)
        return self._task.by_target(joined)  # type: ignore[attr-defined]

    @_optional
    def decision_function(self, X: Any) -> Floats:
        """Return a boosted model's margin, or an outlier detector's shifted score.

        The shifted score is negative for outliers.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_margins) for several margins
        """
        return score(self._engine, X, self._answers["decision_function"], self._n_jobs)

    @_optional
    def score_samples(self, X: Any) -> Floats:
        """Score each row for an outlier detector: the lower, the more abnormal.

        Returns
        -------
        array of shape (n_rows,)
        """
        return score(self._engine, X, self._answers["score_samples"], self._n_jobs)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches, numbered as the source numbers it.

        Returns
        -------
        integer array of shape (n_rows, n_trees)
        """
        return score(self._engine, X, self._answers["apply"], self._n_jobs)

    def predict_per_tree(self, X: Any) -> Floats:
        """Return what each tree gives each row, before they are summed or averaged.

        That is a prediction or class probabilities in a forest, a term of the margin
        in a boosted model, and a path length in an outlier detector.

        Returns
        -------
        array of shape (n_rows, n_trees), or (n_rows, n_trees, n_values) if each leaf
        holds several values
        """
        return score(self._engine, X, self._answers["predict_per_tree"], self._n_jobs)

    def __repr__(self) -> str:
        return (
            f"<Forest for {type(self._task).__name__}: {self.n_trees:,} trees, "
            f"{self.n_nodes:,} nodes, {self.n_features_in_:,} features>"
        )


def _answers_of(layout: Layout) -> dict[str, Answer]:
    """Say how each method that applies to a model is answered."""
    task = layout.task
    n_values = layout.n_trees * layout.values.shape[1]
    answers = {
        "apply": Answer(Output.LEAVES, partial(_leaf_ids, layout), 20 * layout.n_trees),
        "predict_per_tree": Answer(
            Output.LEAVES, partial(_leaf_values, layout), 20 * n_values
        ),
        "predict": Answer(Output.RESPONSES, _drop_single_column),
    }
    if task.shows_margin:
        answers["decision_function"] = Answer(Output.MARGINS, _drop_single_column)
    if isinstance(task, Classification):
        label_bytes = sum(16 + labels.itemsize for labels in task.classes)
        answers["predict"] = Answer(Output.MARGINS, task.labels, label_bytes)
        answers["predict_proba"] = Answer(Output.RESPONSES)
    if isinstance(task, OutlierDetection):
        answers["predict"] = Answer(Output.MARGINS, task.labels, 32)
        answers["decision_function"] = Answer(Output.MARGINS, task.decisions, 32)
        answers["score_samples"] = Answer(Output.MARGINS, task.scores, 32)
    return answers


def _drop_single_column(values: Array) -> Array:
    return values.squeeze(-1) if values.shape[-1] == 1 else values


def _leaf_ids(layout: Layout, leaves: Array) -> Array:
    return layout.leaf_id[leaves].astype(np.intp, order="C")


def _leaf_values(layout: Layout, leaves: Array) -> Floats:
    return _drop_single_column(layout.values_at(np.ascontiguousarray(leaves)))
