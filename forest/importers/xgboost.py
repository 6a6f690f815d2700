"""Import XGBoost's models from their JSON or UBJSON, which needs no XGBoost."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np
import ubjson
from numpy.typing import DTypeLike

from forest._arrays import Array, Floats, expand_runs
from forest.ensemble import LEAF, Ensemble
from forest.errors import UnsupportedModelError
from forest.importers._common import (
    as_names,
    boosting_task,
    bounds_of,
    checked_margins,
    refuse_overrides,
    require,
    require_trees,
)
from forest.importers._splits import Cuts, Test, category_cuts, settle_splits
from forest.schema import Categories, Schema
from forest.tasks import Classification, Link, Task

Document: TypeAlias = dict[str, Any]

_LINKS = {
    **dict.fromkeys(
        ["reg:squarederror", "reg:linear", "reg:squaredlogerror", "binary:logitraw"],
        Link.IDENTITY,
    ),
    **dict.fromkeys(
        ["reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"],
        Link.IDENTITY,
    ),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], Link.IDENTITY),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Link.SIGMOID),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], Link.EXP),
    **dict.fromkeys(["survival:cox", "survival:aft"], Link.EXP),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Link.SOFTMAX),
    "binary:hinge": Link.STEP,
}
# Without its C extension, ubjson reads past the end of an empty counted list.
_EMPTY_LIST = re.compile(rb"(feature_names|feature_types|\x03enc)\[#L\x00{8}")
# The start of a list: the type of its items if they share one, and that of its length
_COUNTED_LIST = re.compile(rb"(?s)\[(?:\$(.))?#([iUIlL])")
_WIDTHS = {b"i": 1, b"U": 1, b"I": 2, b"l": 4, b"L": 8, b"d": 4, b"D": 8}


def to_ensemble(model: Any) -> Ensemble:
    """Import a `Booster` or a fitted wrapper."""
    import xgboost

    if not isinstance(model, xgboost.Booster | xgboost.XGBModel):
        raise UnsupportedModelError(
            "Expected an XGBoost Booster or one of its scikit-learn wrappers, "
            f"got {type(model).__name__}."
        )
    refuse_overrides(model, "xgboost")
    if isinstance(model, xgboost.Booster):
        document = decode_ubjson(bytes(model.save_raw("ubj")))
        return _ensemble_of(document, _task(document), stops_at_best=False)
    document = decode_ubjson(bytes(model.get_booster().save_raw("ubj")))
    task = _wrapper_task(document, is_classifier=hasattr(model, "predict_proba"))
    missing = np.nan if model.missing is None else model.missing
    return _ensemble_of(document, task, stops_at_best=True, missing=missing)


def from_document(document: Document) -> Ensemble:
    """Import what `save_model` wrote, with the trees that its writer predicts with."""
    by_wrapper = "scikit_learn" in document["learner"]["attributes"]
    return _ensemble_of(document, _task(document), stops_at_best=by_wrapper)


def decode_ubjson(content: bytes) -> Document:
    if not ubjson.EXTENSION_ENABLED:
        content = _EMPTY_LIST.sub(rb"\1[]", content)
    document: Document = ubjson.loadb(content)
    return document


def check_list_lengths(content: bytes) -> None:
    """ubjson makes room for a list before it reads one, whatever length is claimed."""
    at, unclaimed = 0, len(content)
    while found := _COUNTED_LIST.search(content, at):
        at = found.end() + _WIDTHS[found[2]]
        length = int.from_bytes(content[found.end() : at])
        unclaimed -= length
        require(unclaimed >= 0, "its lists are longer than the file")
        at += length * _WIDTHS.get(found[1], 0)  # Numbers may look like anything.


def source_answers(model: Any, X: Any) -> dict[str, Any]:
    """Return XGBoost's own answers, in the terms of `forest.checking`."""
    if hasattr(model, "get_booster"):
        return {
            "decision_function": model.predict(X, output_margin=True),
            "response": getattr(model, "predict_proba", model.predict)(X),
            "predict": model.predict(X),
        }
    objective = json.loads(model.save_config())["learner"]["objective"]["name"]
    return {
        "decision_function": model.inplace_predict(X, predict_type="margin"),
        "predict" if objective == "multi:softmax" else "response": (
            model.inplace_predict(X)
        ),
    }


def _objective(document: Document) -> tuple[str, Link, int]:
    """Return the objective's name, its link, and the number of margins."""
    learner = document["learner"]
    name, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if name not in _LINKS:
        raise UnsupportedModelError(f"XGBoost's objective {name!r} is not supported.")
    n_margins = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    return name, _LINKS[name], checked_margins(n_margins)


def _task(document: Document, *, is_classifier: bool | None = None) -> Task:
    name, link, n_margins = _objective(document)
    if is_classifier is None:
        is_classifier = name.startswith(("binary:", "multi:"))
    classes: list[Array] | None
    if not is_classifier:
        classes = None
    elif link == Link.SOFTMAX:
        classes = [np.arange(n_margins)]
    else:
        classes = [np.arange(2, dtype=int if n_margins == 1 else float)] * n_margins
    return boosting_task(n_margins, link, classes, precision=np.float32)


def _wrapper_task(document: Document, *, is_classifier: bool) -> Task:
    name, _, n_margins = _objective(document)
    task = _task(document, is_classifier=is_classifier or name == "multi:softmax")
    if isinstance(task, Classification) and (name, n_margins) == ("multi:softprob", 2):
        # The wrapper takes two columns of probabilities for two labels.
        return replace(task, as_indicators=True)
    return task


def _ensemble_of(
    document: Document, task: Task, *, stops_at_best: bool, missing: float = np.nan
) -> Ensemble:
    learner = document["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedModelError(
            f"Expected a booster of trees, got the linear booster {booster['name']!r}."
        )
    model = booster.get("gbtree", booster)["model"]
    trees, first_margin = model["trees"], model["tree_info"]
    weights = booster.get("weight_drop", [1] * len(trees))
    require(
        int(model["gbtree_model_param"]["num_trees"]) == len(trees)
        and len(trees) == len(first_margin) == len(weights),
        "it lacks some of its trees",
    )
    require(all(tree["id"] == i for i, tree in enumerate(trees)), "a tree is misplaced")
    best = learner["attributes"].get("best_iteration")
    if stops_at_best and best is not None:
        trees = trees[: _count_trees(model, int(best) + 1, task.n_margins)]
    require_trees(trees)

    sizes = np.array([int(tree["tree_param"]["num_nodes"]) for tree in trees])
    left = _joined(trees, "left_children", sizes, np.int64)
    right = _joined(trees, "right_children", sizes, np.int64)
    condition = _joined(trees, "split_conditions", sizes, np.float32).astype(np.float64)
    is_categorical = _joined(trees, "split_type", sizes, bool)
    is_leaf, bounds = left == LEAF, bounds_of(sizes)
    values = _leaf_vectors(trees)
    if values is None:
        values = condition[is_leaf, np.newaxis]
    weight = np.repeat(np.array(weights[: len(trees)], np.float32), sizes)
    has_cover = all("sum_hessian" in tree for tree in trees)
    return Ensemble(
        schema=_schema(document, model, missing),
        task=task,
        source="XGBoost " + ".".join(map(str, document["version"])),
        tree_bounds=bounds,
        feature=np.where(is_leaf, 0, _joined(trees, "split_indices", sizes, np.int64)),
        **settle_splits(
            np.where(is_categorical, Test.NOT_IN, Test.BELOW),
            condition,
            if_true=left,
            if_false=np.where(is_leaf, LEAF, right),
            missing_is_true=_joined(trees, "default_left", sizes, bool),
            cuts=[_listed_categories(trees, bounds)],
        ),
        values=values * weight[is_leaf, np.newaxis],
        first_margin=np.array(first_margin[: len(trees)]),
        start=_start(learner["learner_model_param"]["base_score"], task),
        cover=_joined(trees, "sum_hessian", sizes, np.float32) if has_cover else None,
    )


def _count_trees(model: Document, n_rounds: int, n_margins: int) -> int:
    require(n_rounds > 0, "its best iteration is negative")
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][: n_rounds + 1][-1])
    return n_rounds * n_margins * int(model["gbtree_model_param"]["num_parallel_tree"])


def _joined(
    trees: Sequence[Document], key: str, counts: Array | None, dtype: DTypeLike
) -> Array:
    """Join one list of every tree, each of which must have its count of entries."""
    lists = [tree[key] for tree in trees]
    require(
        counts is None or list(map(len, lists)) == counts.tolist(),
        f"{key} does not fit its tree",
    )
    return np.fromiter(chain.from_iterable(lists), dtype)


def _leaf_vectors(trees: Sequence[Document]) -> Floats | None:
    widths = {max(1, int(tree["tree_param"]["size_leaf_vector"])) for tree in trees}
    if widths == {1}:
        return None
    if len(widths) > 1:
        raise UnsupportedModelError(
            "A model that mixes the two settings of multi_strategy is not supported."
        )
    (width,), vectors = widths, []
    for tree in trees:
        rows = np.flatnonzero(np.equal(tree["left_children"], LEAF))
        table = tree["base_weights"]
        # Since XGBoost 3.2 leaves have a table of their own.
        if "leaf_weights" in tree:
            table, rows = tree["leaf_weights"], np.take(tree["right_children"], rows)
            require((rows >= 0).all(), "a leaf has no values")
        vectors.append(np.array(table, np.float32).reshape(-1, width)[rows])
    return np.concatenate(vectors, dtype=np.float64)


def _listed_categories(trees: Sequence[Document], bounds: Array) -> Cuts:
    n_sets = np.array([len(tree["categories_nodes"]) for tree in trees])
    n_codes = np.array([len(tree["categories"]) for tree in trees])
    node, start, size = (
        _joined(trees, f"categories_{key}", n_sets, np.int64)
        for key in ("nodes", "segments", "sizes")
    )
    tree = np.repeat(np.arange(len(trees)), n_sets)
    require(
        ((node >= 0) & (node < np.diff(bounds)[tree])).all()
        and ((start >= 0) & (size >= 0) & (size <= n_codes[tree] - start)).all()
        and size.sum() <= n_codes.sum(),
        "a list of categories lies outside its tree",
    )
    where, _ = expand_runs(bounds_of(n_codes)[tree] + start, size)
    codes = _joined(trees, "categories", None, np.int64)[where]
    return category_cuts(np.repeat(bounds[tree] + node, size), codes)


def _start(base_score: str, task: Task) -> Floats:
    """Take the stored start back through the link, in XGBoost's own precision."""
    score = np.array(base_score.strip("[]").split(","), np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        if task.link == Link.SIGMOID:
            score = -np.log(1 / np.clip(score, 1e-6, 1 - 1e-6) - 1)
        elif task.link == Link.EXP:
            score = np.log(score)
    return np.broadcast_to(score, task.n_margins).astype(np.float64)


def _schema(document: Document, model: Document, missing: float) -> Schema:
    learner = document["learner"]
    schema = Schema(
        int(learner["learner_model_param"]["num_feature"]),
        tuple(map(str, learner.get("feature_names", ()))) or None,
        absent_entry="missing",
        categories=_categories(document, model),
    )
    if np.isnan(missing):
        return schema
    with np.errstate(over="ignore"):
        ranges = np.full((schema.n_features, 2), np.float32(missing), np.float64)
    return replace(schema, missing_ranges=ranges)


def _categories(document: Document, model: Document) -> dict[int, Categories]:
    # Up to 3.2, XGBoost counts pandas' names in characters, and keeps that many bytes.
    is_whole = document["version"][:2] > [3, 2]
    stored = dict(enumerate(model.get("cats", {}).get("enc", ())))
    categories = {}
    for feature, kind in enumerate(document["learner"].get("feature_types", ())):
        if kind == "c":
            names, is_partial = _category_names(stored.get(feature), is_whole=is_whole)
            categories[feature] = Categories(
                as_names(names),
                np.arange(float(len(names))),
                unseen=None,
                arrays_hold_codes=True,
                is_partial=is_partial,
            )
    return categories


def _category_names(
    stored: Document | None, *, is_whole: bool
) -> tuple[list[Any], bool]:
    """Return the names of a feature's categories, and whether later ones are lost."""
    if stored is None or not len(stored["values"]):
        return [], True
    if "offsets" not in stored:
        return list(stored["values"]), False
    content = bytes(byte & 0xFF for byte in stored["values"])
    spans = list(pairwise(stored["offsets"]))
    if content.isascii() or is_whole:
        return [content[start:stop].decode() for start, stop in spans], False
    text = content.decode(errors="ignore")
    return [text[start:stop] for start, stop in spans if stop <= len(text)], True
