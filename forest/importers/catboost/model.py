"""Import a CatBoost model as a whole, and settle what it predicts."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from forest._arrays import Floats
from forest.core.ensemble import Ensemble
from forest.core.tasks import Classification, Link, Task
from forest.errors import UnsupportedModelError, require
from forest.importers._common import (
    Rounds,
    as_names,
    boosting_task,
    checked_margins,
    count_rounds,
    has_constraint,
    leaf_table,
)
from forest.importers._overrides import refuse_overrides
from forest.importers.catboost.cbm import read_cbm
from forest.importers.catboost.features import read_features
from forest.importers.catboost.statistics import Counts, Document, counts_in_json
from forest.importers.catboost.trees import read_trees

_CLASSIFYING = {
    "Logloss",
    "CrossEntropy",
    "Focal",
    "MultiClass",
    "MultiClassOneVsAll",
    "MultiLogloss",
    "MultiCrossEntropy",
}
_PLAIN = (
    "RMSE",
    "MAE",
    "MAPE",
    "Quantile",
    "MultiQuantile",
    "Expectile",
    "Huber",
    "Lq",
    "LogLinQuantile",
    "LogCosh",
    "Cox",
    "SurvivalAft",
    "RMSPE",
    "MultiRMSE",
    "MultiRMSEWithMissingValues",
    "PairLogit",
    "PairLogitPairwise",
    "YetiRank",
    "YetiRankPairwise",
    "QueryRMSE",
    "QuerySoftMax",
    "QueryCrossEntropy",
    "GroupQuantile",
    "LambdaMart",
    "StochasticFilter",
    "StochasticRank",
    "PythonUserDefinedPerObject",
    "PythonUserDefinedMultiTarget",
)
_LINKS = {
    **dict.fromkeys(_PLAIN, Link.IDENTITY),
    **dict.fromkeys(["Poisson", "Tweedie"], Link.EXP),
    "RMSEWithUncertainty": Link.MEAN_AND_VARIANCE,
}
_LINK_OF_PREDICTION = {
    "RawFormulaVal": Link.IDENTITY,
    "Exponent": Link.EXP,
    "RMSEWithUncertainty": Link.MEAN_AND_VARIANCE,
}


def to_ensemble(model: Any) -> Ensemble:
    """Import a fitted regressor, classifier or ranker, or a bare `CatBoost`."""
    import catboost

    if not isinstance(model, catboost.CatBoost):
        raise UnsupportedModelError(
            "Expected a CatBoostRegressor, CatBoostClassifier or CatBoostRanker, "
            f"got {type(model).__name__}."
        )
    refuse_overrides(model, "catboost")
    if not model.is_fitted():
        raise ValueError(f"This {type(model).__name__} is not fitted. Call fit first.")
    document, tables = _read_fitted(model)
    link: Link | None = Link.IDENTITY
    if isinstance(model, catboost.CatBoostRegressor):
        link = _LINK_OF_PREDICTION[model._get_default_prediction_type()]
    elif isinstance(model, catboost.CatBoostClassifier) or (
        _loss(document) in _CLASSIFYING
        and not isinstance(model, catboost.CatBoostRanker)
    ):
        link = None
    return _ensemble_of(document, tables, link, f"CatBoost {catboost.__version__}")


def from_cbm(content: bytes, rounds: Rounds = None) -> Ensemble:
    """Import what `save_model` wrote in its binary format."""
    return _from_file(*read_cbm(content), rounds)


def from_document(document: Document, rounds: Rounds = None) -> Ensemble:
    """Import what `save_model` wrote as JSON."""
    return _from_file(document, counts_in_json(document, _loss(document)), rounds)


def _from_file(
    document: Document, tables: Mapping[str, Counts], rounds: Rounds
) -> Ensemble:
    if rounds is not None:
        key = "oblivious_trees" if "oblivious_trees" in document else "trees"
        n_saved = len(document[key])
        n_trees = count_rounds(rounds, n_saved, _count_best_rounds(document, n_saved))
        document = document | {key: document[key][:n_trees]}
    loss = _loss(document)
    if loss in _CLASSIFYING or (loss is None and _class_params(document)):
        return _ensemble_of(document, tables, None, "CatBoost")
    if loss is not None and loss not in _LINKS:
        raise UnsupportedModelError(f"CatBoost's objective {loss!r} is not supported.")
    # A sum of models has a loss but no parameters, and CatBoost gives its margin.
    link = (
        _LINKS[loss] if loss and "params" in document["model_info"] else Link.IDENTITY
    )
    return _ensemble_of(document, tables, link, "CatBoost")


def _count_best_rounds(document: Document, n_saved: int) -> int | None:
    info = document.get("model_info", {})
    metrics = json.loads(info.get("training", "{}")).get("metrics", {})
    if metrics.get("best_iteration") is None:
        return None
    if json.loads(info.get("output_options", "{}")).get("use_best_model"):
        return n_saved
    # The history does not number the trees of a model that was continued or shrunk.
    if len(metrics["learn_metrics_history"]) != n_saved:
        return None
    require(0 <= metrics["best_iteration"] < n_saved, "its best round does not exist")
    return int(metrics["best_iteration"]) + 1


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return CatBoost's own predictions, in the terms of `forest.verification`."""
    from catboost import CatBoost

    results = {
        "apply": model.calc_leaf_indexes(X),
        "decision_function": CatBoost.predict(model, X, "RawFormulaVal"),
    }
    if hasattr(model, "predict_proba"):
        results["response"] = model.predict_proba(X)
    if type(model) is not CatBoost:
        results["predict"] = model.predict(X)
    return results


def _read_fitted(model: Any) -> tuple[Document, dict[str, Counts]]:
    from catboost import CatBoostError

    if not (
        model._object._is_oblivious() or model._object._has_leaf_weights_in_model()
    ):
        raise UnsupportedModelError(
            "This CatBoost model has no leaf weights, as after loading from ONNX. "
            "Pass the ONNX file to forest.load instead."
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.cbm")
        try:
            model.save_model(str(path))
        except CatBoostError as error:  # as for a sum of models with KeepAllTables
            raise UnsupportedModelError(
                f"CatBoost cannot save this model, so it cannot be read: {error}"
            ) from error
        return read_cbm(path.read_bytes())


def _loss(document: Document) -> str | None:
    info = document.get("model_info", {})
    loss = info.get("params", {}).get("loss_function") or info.get("loss_function")
    # A sum of models has it as text.
    loss = json.loads(loss) if isinstance(loss, str) else loss
    return str(loss["type"]) if loss else None


def _class_params(document: Document) -> Document:
    info = document.get("model_info", {})
    if params := info.get("class_params") or info.get("multiclass_params"):
        return dict(params)
    # Old binary classifiers, and sums of them, name their classes only here.
    names = info.get("params", {}).get("data_processing_options", {}).get("class_names")
    return {"class_names": names} if names else {}


def _ensemble_of(
    document: Document, tables: Mapping[str, Counts], link: Link | None, source: str
) -> Ensemble:
    """Import a regressor with this link or, given None, a classifier."""
    schema, tests = read_features(document["features_info"], tables)
    nodes = read_trees(document)
    chosen = [int(split["split_index"]) for split in nodes.splits]
    require(
        all(0 <= index < len(tests.feature) for index in chosen),
        "a split is of an unknown feature",
    )
    feature, threshold, missing_left = (
        np.insert(each[chosen], 0, 0)[nodes.split] for each in tests
    )

    scale, bias = document.get("scale_and_bias", (1, 0))
    values = float(scale) * nodes.values
    offset = np.zeros(values.shape[1]) + np.array(bias or 0, np.float64)
    if link is None:
        task, values, offset = _as_classifier(document, values, offset)
    else:
        task = boosting_task(values.shape[1], link)
    params = document.get("model_info", {}).get("params", {})
    constraints = params.get("tree_learner_options", {}).get("monotone_constraints")
    return Ensemble(
        schema=schema,
        task=replace(task, is_monotonic=has_constraint(constraints)),
        source=source,
        tree_bounds=nodes.bounds,
        left=nodes.left,
        right=nodes.right,
        feature=feature,
        threshold=threshold,
        missing_left=missing_left,
        values=values,
        offset=offset,
        cover=nodes.cover,
        leaf_id=nodes.leaf_id,
    )


def _as_classifier(
    document: Document, values: Floats, offset: Floats
) -> tuple[Task, Floats, Floats]:
    loss, params, width = _loss(document), _class_params(document), values.shape[1]
    names = params.get("class_names") or []
    if params.get("class_label_type") == "Float":
        names = list(map(float, names))
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        classes = [np.arange(2)] * width
    elif width == 1:
        # With allow_const_label there can be one name alone.
        classes = [as_names(names * 2 if len(names) == 1 else names or [0, 1])]
    else:
        # A class that training never met has no margin of its own, and never wins.
        seen = np.array(params.get("class_to_label") or range(width), np.intp)
        count = checked_margins(len(names) or params.get("classes_count") or width)
        require(len(set(seen)) == width and seen.min() >= 0, "its classes do not fit")
        all_values, all_offsets = (
            leaf_table(len(values), count),
            np.full(count, -np.inf),
        )
        all_values[:, seen], all_offsets[seen] = values, offset
        link = Link.SIGMOID if loss == "MultiClassOneVsAll" else Link.SOFTMAX
        labels = as_names(names) if names else np.arange(count)
        return boosting_task(count, link, [labels]), all_values, all_offsets

    task = boosting_task(width, Link.SIGMOID, classes)
    require(isinstance(task, Classification) and task.cut, "its classes do not fit")
    info = document.get("model_info", {})
    cut = _logit(float(info.get("binclass_probability_threshold", 0.5)))
    return replace(task, cut=cut), values, offset  # type: ignore[call-arg]


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.copysign(math.inf, probability - 0.5)
    return -math.log(1 / probability - 1)
