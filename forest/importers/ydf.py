"""Import YDF's boosted trees, random forests and CART trees."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import ydf
from yggdrasil_decision_forests.model.gradient_boosted_trees import (
    gradient_boosted_trees_pb2,
)

from forest._arrays import Array, Floats, bounds_of
from forest.core.ensemble import LEAF, Ensemble
from forest.core.schema import Categories, Schema
from forest.core.tasks import Classification, Link, Regression, Task
from forest.errors import UnsupportedModelError, require
from forest.importers._common import as_names, require_trees
from forest.importers._overrides import refuse_overrides
from forest.importers._splits import Test, category_cuts, settle_splits

_SEMANTICS = ("NUMERICAL", "DISCRETIZED_NUMERICAL", "BOOLEAN", "CATEGORICAL")
_TASKS = ("CLASSIFICATION", "REGRESSION", "RANKING", "SURVIVAL_ANALYSIS")
# By the numbers of YDF's enum Loss. Its activation() is wrong for Poisson's, 7.
_LINKS = {
    **dict.fromkeys([2, 4, 5, 8, 9, 10], Link.IDENTITY),
    **dict.fromkeys([1, 6], Link.SIGMOID),
    3: Link.SOFTMAX,
    7: Link.CAPPED_EXP,
}
_MAX_INTEGERIZED = 1 << 24
_SPELLED = "true|false|0|-?[1-9][0-9]{0,17}"


def to_ensemble(model: Any) -> Ensemble:
    """Import a trained model."""
    if not isinstance(model, ydf.GradientBoostedTreesModel | ydf.RandomForestModel):
        raise UnsupportedModelError(
            "Expected a trained YDF model of boosted trees, a random forest or CART, "
            f"got {type(model).__name__}."
        )
    refuse_overrides(model, "ydf")
    if model.task().name not in _TASKS:
        raise UnsupportedModelError(f"YDF's task {model.task().name} is not supported.")
    schema = _schema(model)
    # The public get_tree recurses, and leaves out the counts of inner nodes.
    trees = [model._model.GetTree(index) for index in range(model.num_trees())]
    require_trees(trees)
    nodes = [node for tree in trees for node in tree]
    is_split = np.array([node.HasField("condition") for node in nodes])
    leaves = [node for node, split in zip(nodes, is_split, strict=True) if not split]
    bounds = bounds_of(list(map(len, trees)))
    root = np.repeat(bounds[:-1], np.diff(bounds))
    leaves_before = bounds_of(~is_split)
    is_boosted = isinstance(model, ydf.GradientBoostedTreesModel)
    return Ensemble(
        schema=schema,
        source=f"YDF {ydf.__version__}",
        tree_bounds=bounds,
        **_splits(model, nodes, is_split, root),
        **(_boosted_sums if is_boosted else _forest_sums)(model, leaves),
        leaf_id=leaves_before[:-1] - leaves_before[root],
    )


def from_file(path: Path) -> Ensemble:
    """Import the folder that `save` wrote."""
    # YDF would announce it on standard output.
    level = ydf.verbose(0)
    try:
        return to_ensemble(ydf.load_model(str(path)))
    finally:
        ydf.verbose(level)


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return YDF's own predictions, in the terms of `forest.verification`."""
    if not hasattr(X, "columns"):
        rows = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
        X = dict(zip(model.input_feature_names(), rows.T, strict=True))
        for group in model.data_spec().unstackeds:
            columns = model.data_spec().columns[group.begin_column_idx :][: group.size]
            X[group.original_name] = np.column_stack([X.pop(c.name) for c in columns])
    engine = {"use_slow_engine": not model.list_compatible_engines()}
    results = {"response": model.predict(X, **engine)}
    if _classifies(model):
        results["predict"] = model.predict_class(X, **engine)
    return results


def _classifies(model: Any) -> bool:
    return model.task() == ydf.Task.CLASSIFICATION and not _skips_link(model)


def _skips_link(model: Any) -> bool:
    if not isinstance(model, ydf.GradientBoostedTreesModel):
        return False
    if model.task() == ydf.Task.CLASSIFICATION:
        return bool(model.output_logits())
    if _LINKS.get(model._model.loss()) == Link.IDENTITY:
        return False
    # For a regressor, only the saved header tells.
    with TemporaryDirectory() as folder:
        model.save(folder)
        header = Path(folder, "gradient_boosted_trees_header.pb").read_bytes()
    return bool(gradient_boosted_trees_pb2.Header.FromString(header).output_logits)


def _schema(model: Any) -> Schema:
    columns, categories = model.data_spec().columns, {}
    for index, feature in enumerate(model.input_features()):
        if feature.semantic.name not in _SEMANTICS:
            raise UnsupportedModelError(
                f"YDF's {feature.semantic.name} features are not supported, and "
                f"{feature.name!r} is one."
            )
        if feature.semantic.name == "CATEGORICAL":
            categories[index] = _categories(columns[feature.column_idx])
    names = tuple(model.input_feature_names())
    return Schema(len(names), names, absent_entry="refused", categories=categories)


def _categories(column: Any) -> Categories:
    """Return a column's dictionary, in the type that training gave it."""
    code_of: dict[Any, float]
    if column.categorical.is_already_integerized:
        count = column.categorical.number_of_unique_values
        require(count <= _MAX_INTEGERIZED, "a column has too many categories")
        code_of = {-1: np.nan} | {code: code for code in range(count)}
        return Categories(as_names(list(code_of)), np.array([*code_of.values()]), None)
    items = column.categorical.items.items()
    code_of = dict(
        sorted((_as_text(key), item.index) for key, item in items if item.index)
    )
    dtype = column.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
    if "INT" in dtype[column.dtype].name:
        code_of = {int(name): code for name, code in code_of.items()}
    elif "BOOL" in dtype[column.dtype].name:
        code_of = {name == "true": code for name, code in code_of.items()}
    else:
        # In a column of objects, YDF takes integers and booleans for their spelling.
        spelled = {name for name in code_of if re.fullmatch(_SPELLED, name)}
        code_of |= {json.loads(name): code_of[name] for name in sorted(spelled)}
        code_of[""] = np.nan
    return Categories(as_names(list(code_of)), np.array([*code_of.values()]), 0.0)


def _as_text(key: str | bytes) -> str:
    return key if isinstance(key, str) else key.decode(errors="surrogateescape")


def _splits(
    model: Any, nodes: Sequence[Any], is_split: Array, root: Array
) -> dict[str, Any]:
    """Read nodes that are listed depth first, with the negative child first."""
    columns = model.data_spec().columns
    feature_of = {c: i for i, c in enumerate(model.input_features_col_idxs())}
    feature, test = np.zeros((2, len(nodes)), np.int32)
    threshold, missing_is_true = np.zeros(len(nodes)), np.zeros(len(nodes), bool)
    listing: list[int] = []
    codes: list[int] = []
    for index in np.flatnonzero(is_split).tolist():
        condition = nodes[index].condition
        kind = condition.condition.WhichOneof("type")
        details = getattr(condition.condition, kind)
        missing_is_true[index], test[index] = condition.na_value, Test.AT_LEAST
        if kind == "higher_condition":
            threshold[index] = details.threshold
        elif kind == "discretized_higher_condition":
            edges = columns[condition.attribute].discretized_numerical.boundaries
            require(details.threshold > 0, "a split lies before the first bin")
            threshold[index] = edges[details.threshold - 1]
        elif kind == "true_value_condition":
            threshold[index] = 0.5
        elif kind == "na_condition":
            test[index], threshold[index] = Test.ABOVE, np.inf
            missing_is_true[index] = True
        elif kind in ("contains_condition", "contains_bitmap_condition"):
            test[index], listed = Test.IN, _listed(details)
            listing += [index] * len(listed)
            codes += listed
        else:
            raise UnsupportedModelError(
                f"YDF's {kind.removesuffix('_condition')} splits are not supported."
            )
        feature[index] = feature_of[condition.attribute]

    # A positive child is the next node before which as many branches are open.
    order = np.argsort(bounds_of(np.where(is_split, 1, -1))[:-1], kind="stable")
    positive = np.zeros(len(nodes), np.int64)
    positive[order[:-1]] = order[1:]
    cover = _covers(nodes, np.flatnonzero(is_split), positive)
    return {"feature": feature, "cover": cover} | settle_splits(
        test,
        threshold,
        if_true=np.where(is_split, positive - root, LEAF),
        if_false=np.where(is_split, np.arange(len(nodes)) + 1 - root, LEAF),
        missing_is_true=missing_is_true,
        cuts=[category_cuts(np.array(listing), np.array(codes))],
    )


def _covers(nodes: Sequence[Any], splits: Array, positive: Array) -> Array:
    """A node's own count leaves out the rows' weights, but a condition has them."""
    cover = np.array([n.num_pos_training_examples_without_weight for n in nodes], float)
    conditions = [nodes[index].condition for index in splits.tolist()]
    total = np.array([each.num_training_examples_with_weight for each in conditions])
    passed = [each.num_pos_training_examples_with_weight for each in conditions]
    cover[splits] = total
    cover[positive[splits]], cover[splits + 1] = passed, np.maximum(total - passed, 0)
    return cover


def _listed(details: Any) -> list[int]:
    if hasattr(details, "elements"):
        return list(details.elements)
    bitmap = np.frombuffer(details.elements_bitmap, np.uint8)
    return np.flatnonzero(np.unpackbits(bitmap, bitorder="little")).tolist()


def _regression_values(leaves: Sequence[Any]) -> Floats:
    return np.array([[leaf.regressor.top_value] for leaf in leaves])


def _boosted_sums(model: Any, leaves: Sequence[Any]) -> dict[str, Any]:
    loss, start = model._model.loss(), model.initial_predictions()
    if loss not in _LINKS:
        raise UnsupportedModelError(f"YDF's loss number {loss} is not supported.")
    common: dict[str, Any] = {
        "n_margins": len(start),
        "link": Link.IDENTITY if _skips_link(model) else _LINKS[loss],
        "shows_margin": True,
    }
    task: Task = Regression(**common)
    if _classifies(model):
        # The second class wins from one half up, to which float32 rounds this close.
        cut = -0.75 * float(np.finfo(np.float32).eps) if len(start) == 1 else None
        task = Classification(**common, classes=_classes(model), cut=cut)
    return {
        "task": task,
        "values": _regression_values(leaves),
        "first_margin": np.arange(model.num_trees()) % len(start),
        "start": start,
    }


def _forest_sums(model: Any, leaves: Sequence[Any]) -> dict[str, Any]:
    n_trees = model.num_trees()
    if not _classifies(model):
        values = _regression_values(leaves)
        return {"task": Regression(n_margins=1), "values": values, "divisor": n_trees}
    classes = _classes(model)
    # Class 0 stands for unknown labels.
    if model.winner_takes_all():
        winners = np.array([[leaf.classifier.top_value - 1] for leaf in leaves])
        values = (winners == np.arange(len(classes[0]))).astype(np.float64)
    else:
        counts = np.array([leaf.classifier.distribution.counts[1:] for leaf in leaves])
        values = counts / [[leaf.classifier.distribution.sum] for leaf in leaves]
    cut = None
    if len(classes[0]) == 2:
        values, cut = values[:, 1:], _binary_cut(n_trees, model.winner_takes_all())
    task = Classification(n_margins=values.shape[1], classes=classes, cut=cut)
    return {"task": task, "values": values, "divisor": n_trees}


def _binary_cut(n_trees: int, is_vote: bool) -> float:
    if not is_vote:
        return float(np.nextafter(0.5, 0))
    # Equal shares, added up in float32, decide whether a tied vote reaches one half.
    sums = np.cumsum(np.full(n_trees, np.float32(1) / np.float32(n_trees)))
    return (int(np.searchsorted(sums, 0.5)) + 0.5) / n_trees


def _classes(model: Any) -> tuple[Array]:
    return (np.array(model.label_classes()),)
