"""Find the score inside a model's wrappers that is a weighted sum of trees."""

from collections.abc import Iterator

import numpy as np

from forest._arrays import Floats
from forest.core import composition as records
from forest.core.composition import Component, Reads
from forest.core.quantiles import QuantileRegression
from forest.core.tasks import Link
from forest.engine.engine import Engine
from forest.predict.explained import ExplainedScore, Term

_BEFORE = {
    records.SigmoidCalibration: "calibration",
    records.IsotonicCalibration: "calibration",
    records.TemperatureCalibration: "calibration",
    records.Threshold: "the threshold",
    records.TargetTransform: "the inverse transform of the target",
}


def is_explainable(record: Component) -> bool:
    """Tell whether a component has SHAP values."""
    members = record.members
    if isinstance(record, records.Trees):
        return record.leaf_width > 0 and not isinstance(record.task, QuantileRegression)
    if isinstance(record, records.Vote | records.WeightedMedian):
        return False
    if not all(map(is_explainable, members)):
        return False
    if isinstance(record, records.Stack):
        return (
            isinstance(record.final, records.Trees)
            and record.final.leaf_width == 0
            and record.passthrough is None
            and record.final_schema.reads_arrays_as_given
            and all(map(_is_sum_of_trees, members, record.reads))
            and record.n_stacked == sum(map(_count_outputs, members))
        )
    if isinstance(record, records.MultiOutput | records.OneVsRest):
        return True
    return {_count_outputs(member) for member in members} == {_count_outputs(record)}


def explained_score(record: Component, engines: Iterator[Engine]) -> ExplainedScore:
    """Return the score of an explainable component, taking its engines in order."""
    if isinstance(record, records.Trees):
        return ExplainedScore.of(next(engines), record.input)
    inner = [explained_score(member, engines) for member in record.members]
    task, sizes = record.task, [len(score.offset) for score in inner]
    classes, offset = task.explained_classes, np.zeros(_count_outputs(record))
    description = inner[0].description
    if type(record) in _BEFORE:
        joined = np.eye(sizes[0])
        before = _BEFORE[type(record)]
        if description is None:
            description = f"the {_name_score(record.members[0])} before {before}"
        elif not isinstance(record, records.Threshold):
            description += f", before {before}"
    elif isinstance(record, records.Average):
        shares = record.weights[:, np.newaxis] / record.weights.sum()
        joined = np.kron(shares, np.eye(sizes[0]))
        if not _is_sum_of_trees(record, "responses"):
            description = f"the weighted mean of {_name_scores(record, inner)}"
    elif isinstance(record, records.Stack):
        joined, offset = _linear_model(next(engines))
        description = None
    else:
        joined, offset = np.eye(sum(sizes)), np.zeros(sum(sizes))
        if isinstance(record, records.MultiOutput) and task.class_labels:
            classes = np.concatenate([score.classes for score in inner])
        if record.n_classes > 2:
            description = f"{_name_scores(record, inner)} against the other classes"

    terms: list[Term] = []
    for score, weights in zip(inner, np.split(joined, np.cumsum(sizes)), strict=False):
        offset = offset + score.offset @ weights
        terms += [
            term._replace(
                weights=weights if term.weights is None else term.weights @ weights
            )
            for term in score.terms
        ]
    return ExplainedScore(
        tuple(terms), offset, classes, record.n_classes > 0, description
    )


def _count_outputs(record: Component) -> int:
    return len(record.task.explained_margins)


def _is_sum_of_trees(record: Component, reads: Reads) -> bool:
    """Tell whether the explained score is the very result that a wrapper reads."""
    if isinstance(record, records.Trees):
        is_identity = record.task.link == Link.IDENTITY and record.task.scale == 1
        return reads == "margins" or (reads == "responses" and is_identity)
    if isinstance(record, records.Stack):
        return _is_sum_of_trees(record.final, reads)
    passes_on = records.Average | records.Threshold | records.MultiOutput
    return isinstance(record, passes_on) and all(
        _is_sum_of_trees(member, reads) for member in record.members
    )


def _name_score(record: Component) -> str:
    if not _is_sum_of_trees(record, "responses"):
        return "margin"
    return "probability" if record.task.class_labels else "prediction"


def _name_scores(record: Component, scores: list[ExplainedScore]) -> str:
    names = dict.fromkeys(
        (score.description or _name_score(member)).removeprefix("the ")
        for member, score in zip(record.members, scores, strict=True)
    )
    return f"each member's {' or '.join(names)}"


def _linear_model(engine: Engine) -> tuple[Floats, Floats]:
    """Return the weights and intercepts of a linear layout's explained margins."""
    layout = engine.layout
    assert layout.linear is not None
    linear, margins = layout.linear, layout.task.explained_margins
    weights = np.zeros((layout.schema.n_features, layout.task.n_margins))
    owners = np.repeat(np.arange(len(linear.constants)), np.diff(linear.bounds))
    weights[linear.features, owners] = linear.weights
    return weights[:, margins], linear.constants[margins]
