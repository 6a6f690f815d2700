"""Import CatBoost's models from their JSON, which needs no CatBoost."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forest._arrays import Array, Floats, bounds_of
from forest.core.ensemble import LEAF, Ensemble
from forest.core.schema import Schema
from forest.core.tasks import Classification, Link, Task
from forest.errors import UnsupportedModelError, require
from forest.importers._common import (
    as_names,
    boosting_task,
    checked_margins,
    leaf_table,
    require_trees,
)
from forest.importers._overrides import refuse_overrides

Document: TypeAlias = dict[str, Any]

_CLASSIFYING = {
    *("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll"),
    *("MultiLogloss", "MultiCrossEntropy"),
}
_PLAIN = (
    *("RMSE", "MAE", "MAPE", "Quantile", "MultiQuantile", "Expectile", "Huber", "Lq"),
    *("LogLinQuantile", "LogCosh", "Cox", "SurvivalAft", "RMSPE", "MultiRMSE"),
    *("MultiRMSEWithMissingValues", "PairLogit", "PairLogitPairwise", "YetiRank"),
    *("YetiRankPairwise", "QueryRMSE", "QuerySoftMax", "QueryCrossEntropy"),
    *("GroupQuantile", "LambdaMart", "StochasticFilter", "StochasticRank"),
    *("PythonUserDefinedPerObject", "PythonUserDefinedMultiTarget"),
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


class _Nodes(NamedTuple):
    """The trees' nodes. `split` is a place in `splits`, and 0 for a leaf."""

    bounds: Array
    left: Array
    right: Array
    split: Array
    cover: Floats | None
    leaf_id: Array
    splits: list[Document]
    values: Floats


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
    document = _document_of(model)
    link: Link | None = Link.IDENTITY
    if isinstance(model, catboost.CatBoostRegressor):
        link = _LINK_OF_PREDICTION[model._get_default_prediction_type()]
    elif isinstance(model, catboost.CatBoostClassifier) or (
        _loss(document) in _CLASSIFYING
        and not isinstance(model, catboost.CatBoostRanker)
    ):
        link = None
    return _ensemble_of(document, link, f"CatBoost {catboost.__version__}")


def from_file(path: Path) -> Ensemble:
    """Import a .cbm file."""
    import catboost

    try:
        return from_document(_document_of(catboost.CatBoost().load_model(str(path))))
    except catboost.CatBoostError as error:
        raise ValueError(error) from error


def from_document(document: Document) -> Ensemble:
    """Import what `save_model` wrote as JSON."""
    loss = _loss(document)
    if loss in _CLASSIFYING or (loss is None and _class_params(document)):
        return _ensemble_of(document, None, "CatBoost")
    if loss is not None and loss not in _LINKS:
        raise UnsupportedModelError(f"CatBoost's objective {loss!r} is not supported.")
    # A sum of models has a loss but no parameters, and CatBoost gives its margin.
    link = (
        _LINKS[loss] if loss and "params" in document["model_info"] else Link.IDENTITY
    )
    return _ensemble_of(document, link, "CatBoost")


def source_answers(model: Any, X: Any) -> dict[str, Any]:
    """Return CatBoost's own answers, in the terms of `forest.verification`."""
    from catboost import CatBoost

    answers = {
        "apply": model.calc_leaf_indexes(X),
        "decision_function": CatBoost.predict(model, X, "RawFormulaVal"),
    }
    if hasattr(model, "predict_proba"):
        return answers | {
            "response": model.predict_proba(X),
            "predict": model.predict(X),
        }
    return (
        answers if type(model) is CatBoost else answers | {"predict": model.predict(X)}
    )


def _document_of(model: Any) -> Document:
    # CatBoost cannot write some of these as JSON.
    _refuse_features(
        categorical=model.get_cat_feature_indices(),
        text=model.get_text_feature_indices(),
        embedding=model.get_embedding_feature_indices(),
    )
    if not (
        model._object._is_oblivious() or model._object._has_leaf_weights_in_model()
    ):
        # CatBoost would crash the interpreter.
        raise UnsupportedModelError(
            "This CatBoost model lacks its leaf weights, as after loading from ONNX. "
            "Pass the ONNX file to forest.load instead."
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        document: Document = json.loads(path.read_bytes())
    return document


def _refuse_features(**columns_of: Sequence[int]) -> None:
    for kind, columns in columns_of.items():
        if columns:
            raise UnsupportedModelError(
                f"CatBoost's {kind} features are not supported, and column "
                f"{columns[0]} is one. Train on numbers alone."
            )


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


def _ensemble_of(document: Document, link: Link | None, source: str) -> Ensemble:
    """Import a regressor with this link or, given None, a classifier."""
    described = document["features_info"]
    _refuse_features(
        **{
            kind: [
                f["flat_feature_index"] for f in described.get(f"{kind}_features", ())
            ]
            for kind in ("categorical", "text", "embedding")
        }
    )
    features = described["float_features"]
    # After drop_unused_features, some columns are not listed.
    columns = [int(each["flat_feature_index"]) for each in features]
    require(
        all(a < b for a, b in pairwise([-1, *columns])), "its features are out of order"
    )
    is_symmetric = "oblivious_trees" in document
    trees = document["oblivious_trees" if is_symmetric else "trees"]
    require_trees(trees)
    nodes = _symmetric_nodes(trees) if is_symmetric else _nested_nodes(trees)
    require(
        all(split["split_type"] == "FloatFeature" for split in nodes.splits),
        "a split is of an unknown type",
    )
    place = {column: index for index, column in enumerate(columns)}
    feature = np.array([0] + [place[s["float_feature_index"]] for s in nodes.splits])
    border = np.array([0] + [split["border"] for split in nodes.splits], np.float32)
    nan_is_low = np.array(
        [each["nan_value_treatment"] != "AsTrue" for each in features]
    )

    scale, bias = document.get("scale_and_bias", (1, 0))
    values = float(scale) * nodes.values
    offset = np.zeros(values.shape[1]) + np.array(bias or 0, np.float64)
    if link is None:
        task, values, offset = _as_classifier(document, values, offset)
    else:
        task = boosting_task(values.shape[1], link)
    names = tuple(str(each.get("feature_id", "")) for each in features)
    missing_left = nan_is_low[feature]
    if all(names):
        schema = Schema(len(names), names)
    else:
        schema, feature = Schema(columns[-1] + 1), np.take(columns, feature)
    return Ensemble(
        schema=schema,
        task=task,
        source=source,
        tree_bounds=nodes.bounds,
        left=nodes.left,
        right=nodes.right,
        feature=feature[nodes.split],
        threshold=border.astype(np.float64)[nodes.split],
        missing_left=missing_left[nodes.split],
        values=values,
        offset=offset,
        cover=nodes.cover,
        leaf_id=nodes.leaf_id,
    )


def _symmetric_nodes(trees: Sequence[Document]) -> _Nodes:
    """Lay each tree out level by level. Its last split is its root."""
    splits = [split for tree in trees for split in tree["splits"] or ()]
    depths = [len(tree["splits"] or ()) for tree in trees]
    width = len(trees[0]["leaf_values"]) >> depths[0]
    require(
        [len(tree["leaf_values"]) for tree in trees] == [width << d for d in depths]
        and width,
        "a tree has the wrong number of leaves",
    )
    n_leaves = 1 << np.array(depths)
    bounds = bounds_of(2 * n_leaves - 1)
    tree = np.repeat(np.arange(len(trees)), np.diff(bounds))
    # Counted from 1, node n has the children 2n and 2n + 1.
    number = np.arange(bounds[-1]) - bounds[tree] + 1
    height = np.take(depths, tree) + 1 - np.frexp(number)[1]
    first_leaf = (number << height) - n_leaves[tree]

    cover = None
    if all(
        len(t.get("leaf_weights", ())) == n
        for t, n in zip(trees, n_leaves, strict=True)
    ):
        weights = np.concatenate([each["leaf_weights"] for each in trees], dtype=float)
        cover = np.zeros(bounds[-1])
        cover[height == 0] = weights
        for level in range(1, max(depths) + 1):
            here = np.flatnonzero(height == level)
            cover[here] = cover[here + number[here]] + cover[here + number[here] + 1]
    values = np.concatenate([each["leaf_values"] for each in trees], dtype=float)
    return _Nodes(
        bounds,
        left=np.where(height, 2 * number - 1, LEAF),
        right=np.where(height, 2 * number, LEAF),
        split=np.where(height, bounds_of(depths)[tree] + height, 0),
        cover=cover,
        leaf_id=first_leaf,
        splits=splits,
        values=values.reshape(-1, width),
    )


def _nested_nodes(trees: Sequence[Document]) -> _Nodes:
    """Lay out the trees that Depthwise and Lossguide grow, depth first."""
    rows: list[list[Any]] = []
    splits: list[Document] = []
    values: list[Any] = []

    def add(node: Document, root: int, first_leaf: int) -> list[Any]:
        row = [LEAF, LEAF, 0, node.get("weight", 0), len(values) - first_leaf]
        rows.append(row)
        if "split" not in node:
            values.append(node["value"])
            return row
        splits.append(node["split"])
        row[2:4] = len(splits), 0
        children = node["left"], node["right"]
        # CatBoost numbers a node's own leaves before those further down.
        for side in sorted((0, 1), key=lambda side: "split" in children[side]):
            row[side] = len(rows) - root
            row[3] += add(children[side], root, first_leaf)[3]
        return row

    bounds = [0]
    for tree in trees:
        add(tree, len(rows), len(values))
        bounds.append(len(rows))
    left, right, split, cover, leaf_id = map(np.array, zip(*rows, strict=True))
    table = np.array(values, np.float64).reshape(len(values), -1)
    known_cover = cover if cover.any() else None
    return _Nodes(
        np.array(bounds), left, right, split, known_cover, leaf_id, splits, table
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
