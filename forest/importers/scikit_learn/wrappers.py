"""Import scikit-learn's wrappers and ensembles of models.

A member may come from any library. Which of its methods a wrapper calls depends on
which the member has, so that is asked of the source's own objects.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array, bounds_of
from forest.core import composition as records
from forest.core.composition import Reads
from forest.core.schema import Schema
from forest.core.tasks import Classification, Regression, Task
from forest.errors import UnsupportedModelError
from forest.importers import libraries
from forest.importers._overrides import library_class, refuse_overrides
from forest.importers.composite import Composite, Imported, join, joint_schema, wrap
from forest.importers.scikit_learn import trees
from forest.importers.scikit_learn.targets import inverse_steps
from forest.importers.unsupported import Replacement, UnsupportedParts
from forest.inputs.description import describe_columns

Score = Literal["responses", "margins"]
_SCORE_OF_METHOD: dict[str, Score] = {
    "predict_proba": "responses",
    "decision_function": "margins",
}


class Member(NamedTuple):
    """A fitted model inside a wrapper, its name, and the code that reaches it."""

    name: str
    fitted: Any
    place: str


def is_wrapper(model: Any) -> bool:
    return library_class(model, "sklearn", _WRAPPERS) is not None


def members_of(model: Any) -> list[Member]:
    """List the models of a wrapper that are given its own input."""
    base = library_class(model, "sklearn", _WRAPPERS)
    return _WRAPPERS[base][0](model) if base else []


def from_wrapper(model: Any) -> Imported:
    """Import a wrapper, or raise one error that lists all its unsupported parts."""
    list_members, build = _WRAPPERS[library_class(model, "sklearn", _WRAPPERS) or ""]
    refuse_overrides(model, "sklearn", strict=True)
    if not hasattr(model, "threshold"):  # which may be fixed around a fitted model
        check_is_fitted(model)
    found = UnsupportedParts()
    members = _import_members(list_members(model), found)
    if build in (_from_calibrated, _from_one_vs_rest):
        # These would switch to a decision_function that their member did not have.
        found.replacements = [r for r in found.replacements if not r.adds_margins]
    return build(model, members, found)


def _import_members(members: list[Member], found: UnsupportedParts) -> list[Composite]:
    imported = []
    for name, fitted, place in members:
        with found.checking(name, fitted, place):
            member = Composite.of(libraries.to_model(fitted), type(fitted).__name__)
            found.replacements += Replacement.of(fitted, member, place)
            imported.append(member)
    return imported


def _classification(
    model: Any, classes: Sequence[Array] | None = None, **fields: Any
) -> Task:
    labels = tuple(map(np.array, [model.classes_] if classes is None else classes))
    defaults: dict[str, Any] = {
        "n_margins": sum(map(len, labels)),
        "shows_margin": hasattr(model, "decision_function"),
        "has_probabilities": hasattr(model, "predict_proba"),
    }
    return Classification(classes=labels, **defaults | fields)


def _first_score(fitted: Any, *methods: str) -> Score:
    return next(_SCORE_OF_METHOD[each] for each in methods if hasattr(fitted, each))


def _require_encoded_labels(model: Any, members: Iterable[Composite]) -> None:
    """An ensemble fits its members on class numbers, but a frozen one keeps its own."""
    for member in members:
        (labels,) = member.root.task.class_labels
        if labels.tolist() != list(range(len(model.classes_))):
            raise UnsupportedModelError(
                f"It takes the labels of its {member.root.name} for class numbers, "
                f"but they are {labels.tolist()!r:.80}."
            )


# Calibration


def _calibrated_members(model: Any) -> list[Member]:
    return [
        Member("estimator", each.estimator, f".calibrated_classifiers_[{i}].estimator")
        for i, each in enumerate(model.calibrated_classifiers_)
    ]


def _from_calibrated(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    found.raise_any()
    common = {"task": _classification(model), "name": type(model).__name__}
    calibrated = [
        _calibration(pair, member, common)
        for pair, member in zip(model.calibrated_classifiers_, members, strict=True)
    ]
    if len(calibrated) == 1:
        return calibrated[0]
    return wrap(records.Average, calibrated, weights=np.ones(len(members)), **common)


def _calibration(pair: Any, member: Composite, common: dict[str, Any]) -> Composite:
    curves, inner = pair.calibrators, member.root
    reads = _first_score(pair.estimator, "predict_proba", "decision_function")
    logits_in = None
    if not _sklearn_compat.calibrates_logits():
        reads = _first_score(pair.estimator, "decision_function", "predict_proba")
    elif reads == "responses" and pair.method != "isotonic":
        logits_in = "float32" if _gives_float32(inner) else "float64"
    fields = common | {"reads": reads, "logits_in": logits_in}
    if pair.method == "temperature":
        # scikit-learn takes the logarithms of probabilities only if they add up to 1.
        adds_up = inner.n_classes == 2 or inner.task.link.name != "SIGMOID"
        return wrap(
            records.TemperatureCalibration,
            [member],
            inverse_temperature=float(curves[0].beta_),
            takes_logarithms=reads == "responses" and adds_up and not logits_in,
            **fields,
        )
    # A fold may have lacked a class.
    targets = np.searchsorted(pair.classes, pair.estimator.classes_)[: len(curves)]
    fields["targets"] = targets + 1 if len(pair.classes) == 2 else targets
    if pair.method == "sigmoid":
        return wrap(
            records.SigmoidCalibration,
            [member],
            slopes=np.array([curve.a_ for curve in curves]),
            intercepts=np.array([curve.b_ for curve in curves]),
            **fields,
        )
    if pair.method != "isotonic":
        raise UnsupportedModelError(f"The method {pair.method!r} is not supported.")
    return wrap(
        records.IsotonicCalibration,
        [member],
        bounds=bounds_of([len(curve.X_thresholds_) for curve in curves]),
        scores=np.concatenate([curve.X_thresholds_ for curve in curves]),
        probabilities=np.concatenate([curve.y_thresholds_ for curve in curves]),
        rounds_to_float32=curves[0].X_thresholds_.dtype == np.float32,
        **fields,
    )


def _gives_float32(record: records.Component) -> bool:
    """Tell whether the source's probabilities are float32, as XGBoost's are."""
    if isinstance(record, records.Trees):
        return record.source.startswith("XGBoost") and record.name != "Forest"
    if isinstance(record, records.Stack):
        return _gives_float32(record.final)
    if isinstance(record, records.Average) and (record.weights != 1).any():
        return False
    is_calibrated = isinstance(record, records.Calibration)
    return not is_calibrated and all(map(_gives_float32, record.members))


# Thresholds


def _thresholded_member(model: Any) -> list[Member]:
    attribute = "estimator_" if hasattr(model, "estimator_") else "estimator"
    return [Member("estimator", getattr(model, attribute), f".{attribute}")]


def _from_threshold(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    found.raise_any()
    fitted = _thresholded_member(model)[0].fitted
    if members[0].root.n_classes != 2:
        raise UnsupportedModelError("A threshold needs a classifier of two classes.")
    (classes,) = members[0].root.task.class_labels
    methods = model.response_method
    if methods == "auto":
        methods = ["predict_proba", "decision_function"]
    reads = _first_score(fitted, *np.atleast_1d(methods))
    if hasattr(model, "best_threshold_"):
        threshold, positive = (
            model.best_threshold_,
            model._curve_scorer._get_pos_label(),
        )
    else:
        threshold, positive = model.threshold, model.pos_label
        if threshold == "auto":
            threshold = 0.5 if reads == "responses" else 0.0
    return wrap(
        records.Threshold,
        members,
        task=_classification(model, [classes]),
        name=type(model).__name__,
        reads=reads,
        positive=1 if positive is None else classes.tolist().index(positive),
        threshold=float(threshold),
    )


# Regressors of a transformed target


def _from_transformed_target(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    with found.checking("transformer", model.transformer_):
        steps = inverse_steps(model.transformer_)
    found.raise_any()
    return wrap(
        records.TargetTransform,
        members,
        task=Regression(n_margins=members[0].root.task.n_margins),
        name=type(model).__name__,
        steps=tuple(steps),
        is_column=model._training_dim == 2,
    )


# Voting and stacking


def _named_members(model: Any) -> list[Member]:
    names = [name for name, each in model.estimators if each != "drop"]
    return [
        member._replace(name=name)
        for member, name in zip(_repeated_members(model), names, strict=True)
    ]


def _from_voting(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    found.raise_any()
    given = model._weights_not_none
    fields = {
        "name": type(model).__name__,
        "weights": np.ones(len(members)) if given is None else np.array(given, float),
    }
    if not is_classifier(model):
        return wrap(records.Average, members, task=Regression(n_margins=1), **fields)
    if model.voting == "soft":
        return wrap(records.Average, members, task=_classification(model), **fields)
    _require_encoded_labels(model, members)
    return wrap(records.Vote, members, task=_classification(model), **fields)


def _from_stacking(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    last = Member("final_estimator", model.final_estimator_, ".final_estimator_")
    finals = _import_members([last], found)
    if isinstance(getattr(model, "classes_", None), list):
        found.add(None, model, "Stacking for multilabel targets is not supported.")
    found.raise_any()
    [final] = finals
    methods = [each for each in model.stack_method_ if each != "drop"]
    reads: list[Reads] = [
        _SCORE_OF_METHOD.get(
            method, "choices" if member.root.n_classes else "responses"
        )
        for method, member in zip(methods, members, strict=True)
    ]
    task: Task = Regression(n_margins=final.root.task.n_margins)
    if is_classifier(model):
        task = _classification(model)
        choosers = [
            m for m, each in zip(members, reads, strict=True) if each == "choices"
        ]
        _require_encoded_labels(model, [*choosers, final])
    if model.passthrough:
        roots, schema = join(members, _passthrough(members, final))
    else:
        roots, schema = join(members)
    stack = records.Stack(
        task=task,
        name=type(model).__name__,
        members=roots,
        reads=tuple(reads),
        passthrough=0 if model.passthrough else None,
        final=final.root,
        final_schema=final.schema,
    )
    trees = [each for member in [*members, final] for each in member.trees]
    return Composite(stack, schema, tuple(trees))


def _passthrough(members: list[Composite], final: Composite) -> Schema:
    """Describe the raw columns as a stack's final estimator takes them."""
    raw = joint_schema([each for member in members for each in member.schema.members])
    columns = describe_columns(final.schema)[-raw.n_columns :]
    if any(column.is_text or not column.is_needed for column in columns):
        raise UnsupportedModelError(
            "With passthrough=True, its final estimator must take every column as a "
            "number. Put the preprocessing ahead of the whole stack."
        )
    inputs = final.schema.members
    takes_sparse = all(
        each.preprocessing is None and each.absent_entry == "zero" for each in inputs
    )
    return Schema(
        raw.n_columns,
        raw.column_names,
        spaces_as_underscores=raw.spaces_as_underscores,
        precision="float64",
        allows_nan=any(column.allows_missing for column in columns),
        allows_infinity=all(each.allows_infinity for each in inputs),
        absent_entry="zero" if takes_sparse else "refused",
    )


# One member for each target or class


def _repeated_members(model: Any) -> list[Member]:
    return [
        Member("estimator", each, f".estimators_[{index}]")
        for index, each in enumerate(model.estimators_)
    ]


def _from_multi_output(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    found.raise_any()
    task: Task = Regression(n_margins=len(members))
    if is_classifier(model):
        if len(members) == 1:
            raise UnsupportedModelError(
                "It has only one target. Convert its estimators_[0] instead."
            )
        dtype = np.result_type(*map(np.asarray, model.classes_))
        task = _classification(model, [np.array(c, dtype) for c in model.classes_])
    return wrap(records.MultiOutput, members, task=task, name=type(model).__name__)


def _from_one_vs_rest(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    found.raise_any()
    task = _classification(model)
    if model.multilabel_:
        labels = [np.arange(2)] * len(members)
        task = _classification(model, labels, n_margins=len(members), cut=0.5)
    first = model.estimators_[0]
    return wrap(
        records.OneVsRest,
        members,
        task=task,
        name=type(model).__name__,
        reads=tuple(
            "responses"
            if is_regressor(each)
            else _first_score(each, "decision_function", "predict_proba")
            for each in model.estimators_
        ),
        cut=0.0
        if hasattr(first, "decision_function") and is_classifier(first)
        else 0.5,
    )


def _from_adaboost_regressor(
    model: Any, members: list[Composite], found: UnsupportedParts
) -> Composite:
    name = type(model).__name__
    return wrap(
        records.WeightedMedian,
        [Composite.of(trees.from_adaboost_regressor(model), name)],
        task=Regression(n_margins=1),
        name=name,
        weights=model.estimator_weights_[: len(model.estimators_)],
    )


_Build = Callable[[Any, list[Composite], UnsupportedParts], Composite]
# How to list the members of each, and how to put it together from them
_WRAPPERS: dict[str, tuple[Callable[[Any], list[Member]], _Build]] = {
    "CalibratedClassifierCV": (_calibrated_members, _from_calibrated),
    "FixedThresholdClassifier": (_thresholded_member, _from_threshold),
    "TunedThresholdClassifierCV": (_thresholded_member, _from_threshold),
    "TransformedTargetRegressor": (
        lambda model: [Member("regressor", model.regressor_, ".regressor_")],
        _from_transformed_target,
    ),
    "VotingClassifier": (_named_members, _from_voting),
    "VotingRegressor": (_named_members, _from_voting),
    "StackingClassifier": (_named_members, _from_stacking),
    "StackingRegressor": (_named_members, _from_stacking),
    "MultiOutputClassifier": (_repeated_members, _from_multi_output),
    "MultiOutputRegressor": (_repeated_members, _from_multi_output),
    "OneVsRestClassifier": (_repeated_members, _from_one_vs_rest),
    "AdaBoostRegressor": (lambda model: [], _from_adaboost_regressor),
}
