"""Import scikit-learn's linear models, which may stand beside trees in an ensemble.

Each margin becomes a tree of one linear leaf, so the engine needs nothing new for them.
"""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from forest._arrays import Floats, bounds_of
from forest.core.composition import OneVsRest
from forest.core.ensemble import LEAF, Ensemble, LinearLeaves
from forest.core.schema import Schema
from forest.core.tasks import Classification, Link, Regression, Task
from forest.errors import UnsupportedModelError
from forest.importers._overrides import library_class
from forest.importers.composite import Composite, wrap
from forest.importers.scikit_learn.trees import SOURCE, columns_of

# The base classes whose predictions come from ``X @ coef_.T + intercept_``
LINEAR_MODELS = (
    "LinearModel",
    "LinearClassifierMixin",
    "BaseSGDRegressor",
    "_GeneralizedLinearRegressor",
)
_LINKS = {"IdentityLink": Link.IDENTITY, "LogLink": Link.EXP}


def from_linear(model: Any) -> Composite:
    weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    weights = np.atleast_2d(weights).astype(np.float64)
    intercepts = np.broadcast_to(model.intercept_, len(weights))
    if not is_classifier(model):
        loss = getattr(model, "_base_loss", None)
        link = Link.IDENTITY if loss is None else _LINKS[type(loss.link).__name__]
        task = Regression(n_margins=len(weights), link=link)
        return _linear(model, task, weights, intercepts)

    _refuse_unusual_classifier(model)
    classes = np.array(model.classes_)
    has_probabilities = hasattr(model, "predict_proba")
    common: dict[str, Any] = {
        "n_margins": len(weights),
        "classes": (classes,),
        "shows_margin": True,
        "has_probabilities": has_probabilities,
    }
    if len(weights) == 1:
        # Release 1.6 can take the softmax of the margin and its negative.
        scale = 2.0 if getattr(model, "multi_class", None) == "multinomial" else 1.0
        binary = Classification(**common, link=Link.SIGMOID, scale=scale, cut=0.0)
        return _linear(model, binary, weights, intercepts)
    if _is_multinomial(model) or not has_probabilities:
        softmax = Classification(**common, link=Link.SOFTMAX)
        return _linear(model, softmax, weights, intercepts)
    against_rest = _binary_task(Link.SIGMOID, 0.0)
    return wrap(
        OneVsRest,
        [
            _linear(model, against_rest, weights[[index]], intercepts[[index]])
            for index in range(len(weights))
        ],
        task=Classification(**common),
        name=type(model).__name__,
        reads=("margins",) * len(weights),
        cut=0.0,
    )


def from_constant(model: Any) -> Composite:
    """Import the stand-in for a label that never changed in training."""
    schema = Schema(**columns_of(model), precision="float64")
    no_weights = np.zeros((1, schema.n_features))
    task = _binary_task(Link.IDENTITY, 0.5)
    return _linear(model, task, no_weights, np.ravel(model.y_), schema)


def _binary_task(link: Link, cut: float) -> Task:
    return Classification(
        n_margins=1, classes=(np.arange(2),), link=link, cut=cut, shows_margin=True
    )


def _is_multinomial(model: Any) -> bool:
    return (
        library_class(
            model, "sklearn", ["LogisticRegression", "LinearDiscriminantAnalysis"]
        )
        is not None
        and getattr(model, "multi_class", None) != "ovr"
        and model.solver != "liblinear"
    )


def _refuse_unusual_classifier(model: Any) -> None:
    if getattr(model, "loss", None) == "modified_huber":
        raise UnsupportedModelError("The loss 'modified_huber' is not supported.")
    binarizer = getattr(model, "_label_binarizer", None)
    if binarizer is not None and binarizer.y_type_.startswith("multilabel"):
        raise UnsupportedModelError("Multilabel targets are not supported.")


def _linear(
    model: Any,
    task: Task,
    weights: Floats,
    intercepts: Floats,
    schema: Schema | None = None,
) -> Composite:
    n_margins = len(weights)
    margins, features = np.nonzero(weights)
    ensemble = Ensemble(
        schema=schema
        or Schema(
            **columns_of(model),
            precision="float64",
            allows_nan=False,
            allows_infinity=False,
            stored_nan="refused",
        ),
        task=task,
        source=SOURCE,
        tree_bounds=np.arange(n_margins + 1, dtype=np.int32),
        left=np.full(n_margins, LEAF),
        right=np.full(n_margins, LEAF),
        feature=np.zeros(n_margins, np.int32),
        threshold=np.zeros(n_margins),
        missing_left=np.zeros(n_margins, bool),
        values=np.zeros((n_margins, 1)),
        first_margin=np.arange(n_margins, dtype=np.int32),
        linear=LinearLeaves(
            constants=intercepts,
            bounds=bounds_of(np.count_nonzero(weights, axis=1)),
            features=features.astype(np.int32),
            weights=weights[margins, features],
        ),
    )
    return Composite.of(ensemble, type(model).__name__, is_linear=True)
