"""Import XGBoost's models from their JSON or UBJSON, which needs no XGBoost."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from forest._arrays import Array, Floats, bounds_of, expand_runs
from forest.core.ensemble import LEAF, Ensemble
from forest.core.schema import Categories, Schema
from forest.core.tasks import Classification, Link, Task
from forest.errors import UnsupportedModelError, require
from forest.importers import _xgboost_saved as saved
from forest.importers._common import (
    Rounds,
    as_names,
    boosting_task,
    checked_margins,
    has_constraint,
    marked_monotonic,
    require_trees,
)
from forest.importers._overrides import refuse_overrides
from forest.importers._splits import (
    Cuts,
    Test,
    category_cuts,
    just_below,
    settle_splits,
)
from forest.importers._xgboost_saved import Document

_LINKS = {
    **dict.fromkeys(
        ["reg:squarederror", "reg:linear", "reg:squaredlogerror", "binary:logitraw"],
        Link.IDENTITY,
    ),
    **dict.fromkeys(
        ["reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"],
        Link.IDENTITY,
    ),
    "reg:expectileerror": Link.SOFTPLUS_GAPS,
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], Link.IDENTITY),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Link.SIGMOID),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], Link.EXP),
    **dict.fromkeys(["survival:cox", "survival:aft"], Link.EXP),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Link.SOFTMAX),
    "binary:hinge": Link.STEP,
}
# Nearly every field that XGBoost has added to these has changed the predictions.
_BOOSTER_FIELDS = {"name", "gbtree", "model", "weight_drop"}
_MODEL_FIELDS = {
    "gbtree_model_param",
    "trees",
    "tree_info",
    "iteration_indptr",
    "weight_drop",
    "cats",
}
_TREE_FIELDS = {
    "id",
    "tree_param",
    "parents",
    "left_children",
    "right_children",
    "split_indices",
    "split_conditions",
    "split_type",
    "default_left",
    "categories",
    "categories_nodes",
    "categories_segments",
    "categories_sizes",
    "base_weights",
    "leaf_weights",
    "loss_changes",
    "sum_hessian",
    "leaf_child_counts",
}
# UBJSON holds these types of category as signed numbers of so many bits.
_UNSIGNED_BITS = {12: 16, 14: 32}
_EPSILON = np.float32(1e-6)


def to_ensemble(model: Any) -> Ensemble:
    """Import a `Booster` or a fitted wrapper."""
    import xgboost

    if not isinstance(model, xgboost.Booster | xgboost.XGBModel):
        raise UnsupportedModelError(
            "Expected an XGBoost Booster or one of its scikit-learn wrappers, "
            f"got {type(model).__name__}."
        )
    refuse_overrides(model, "xgboost")
    is_bare = isinstance(model, xgboost.Booster)
    booster = model if is_bare else model.get_booster()
    settings = None if is_bare else saved.settings_of(model)
    ensemble = _ensemble_of(saved.document_of(booster), settings)
    return marked_monotonic(ensemble) if saved.is_monotonic(booster) else ensemble


def from_document(document: Document, rounds: Rounds = None) -> Ensemble:
    """Import what `save_model` wrote, with the trees that its writer predicts with."""
    document = document | {"version": list(map(int, document["version"]))}
    settings = saved.saved_settings(document)
    ensemble = _ensemble_of(document, settings, rounds)
    # Only wrappers before 2.0 save their parameters.
    is_monotonic = has_constraint((settings or {}).get("monotone_constraints"))
    return marked_monotonic(ensemble) if is_monotonic else ensemble


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return XGBoost's own predictions, in the terms of `forest.verification`."""
    if hasattr(model, "get_booster"):
        return {
            "decision_function": model.predict(X, output_margin=True),
            "response": getattr(model, "predict_proba", model.predict)(X),
            "predict": model.predict(X),
        }
    objective = json.loads(model.save_config())["learner"]["objective"]["name"]
    if saved.installed_release() >= [1, 6]:
        margins = model.inplace_predict(X, predict_type="margin")
        results = model.inplace_predict(X)
    else:
        from xgboost import DMatrix

        rows = DMatrix(X, feature_names=model.feature_names)
        margins, results = model.predict(rows, output_margin=True), model.predict(rows)
    name = "predict" if objective == "multi:softmax" else "response"
    return {"decision_function": margins, name: results}


def _source(document: Document) -> str:
    return "XGBoost " + ".".join(map(str, document["version"]))


def _objective(document: Document) -> tuple[str, Link, int]:
    """Return the objective's name, its link, and the number of margins."""
    learner = document["learner"]
    name, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if name not in _LINKS:
        raise UnsupportedModelError(f"XGBoost's objective {name!r} is not supported.")
    n_margins = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    link = _LINKS[name]
    if name == "reg:quantileerror" and document["version"] >= [3, 4]:
        link = Link.SORTED
    if n_margins == 1 and link in (Link.SORTED, Link.SOFTPLUS_GAPS):
        link = Link.IDENTITY
    return name, link, checked_margins(n_margins)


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


def _wrapper_task(document: Document, settings: Document) -> Task:
    name, _, n_margins = _objective(document)
    is_classifier = name == "multi:softmax" or saved.is_classifier(settings)
    task = _task(document, is_classifier=is_classifier)
    if not isinstance(task, Classification):
        return task
    if (labels := saved.labels_of(settings)) is not None and len(task.classes) == 1:
        # A classifier that has met one label still has two classes.
        labels = np.repeat(labels, 2) if len(labels) == 1 else labels
        require(len(labels) == len(task.classes[0]), "its labels do not fit")
        task = replace(task, classes=(labels,))
    if (name, n_margins) == ("multi:softprob", 2) and document["version"] >= [1, 6]:
        # The wrapper takes two columns of probabilities for two labels.
        return replace(task, as_indicators=True)
    return task


def _ensemble_of(
    document: Document, settings: Document | None, rounds: Rounds = None
) -> Ensemble:
    """Import a wrapper's model with its settings or, given None, a Booster's."""
    task = _task(document) if settings is None else _wrapper_task(document, settings)
    learner = document["learner"]
    booster = learner["gradient_booster"]
    model = _model_of(booster)
    trees, first_margin = model["trees"], model["tree_info"]
    # XGBoost 3.4 moved DART's weights. Trees added without dropout have none.
    weights = [*booster.get("weight_drop", model.get("weight_drop", ()))]
    if booster["name"] != "dart":
        weights += [1] * (len(trees) - len(weights))
    require(
        int(model["gbtree_model_param"]["num_trees"]) == len(trees)
        and len(trees) == len(first_margin) == len(weights),
        "some of its trees are missing",
    )
    require(all(tree["id"] == i for i, tree in enumerate(trees)), "a tree is misplaced")
    trees = trees[
        : saved.count_trees(document, model, settings, rounds, task.n_margins)
    ]
    require_trees(trees)
    if document["version"] < [1, 6]:
        trees = list(map(_without_categories, trees))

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
    default_left = _joined(trees, "default_left", sizes, bool)
    test = np.where(is_categorical, Test.NOT_IN, Test.BELOW)
    cuts = _listed_categories(trees, bounds)
    if document["version"] < [1, 7, 3]:
        # Back then, a code outside a split's bitset went the way of a missing value.
        turned = is_categorical & ~default_left
        test[turned], cuts = Test.IN, _rest_of_bitsets(cuts, turned)
    has_cover = all("sum_hessian" in tree for tree in trees)
    return Ensemble(
        schema=_schema(document, model, (settings or {}).get("missing")),
        task=task,
        source=_source(document),
        tree_bounds=bounds,
        feature=np.where(is_leaf, 0, _joined(trees, "split_indices", sizes, np.int64)),
        **settle_splits(
            test,
            condition,
            if_true=left,
            if_false=np.where(is_leaf, LEAF, right),
            missing_is_true=default_left,
            cuts=[cuts],
        ),
        values=values * weight[is_leaf, np.newaxis],
        first_margin=np.array(first_margin[: len(trees)]),
        start=_start(document, task),
        cover=_joined(trees, "sum_hessian", sizes, np.float32) if has_cover else None,
    )


def _model_of(booster: Document) -> Document:
    """Return the part that holds the trees, if all of its fields are known."""
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedModelError(
            f"Expected a booster of trees, got the booster {booster['name']!r}."
        )
    model: Document = booster.get("gbtree", booster)["model"]
    unknown = booster.keys() - _BOOSTER_FIELDS | model.keys() - _MODEL_FIELDS
    unknown |= set().union(*model["trees"]) - _TREE_FIELDS
    if unknown:
        raise UnsupportedModelError(
            f"XGBoost's field {min(unknown)!r} is unknown, and may change the "
            "predictions. It may come from a newer release of XGBoost."
        )
    return model


def _without_categories(tree: Document) -> Document:
    """Give a tree from before 1.6 the fields that the earliest releases lack."""
    if any(tree.get("split_type", ())):
        raise UnsupportedModelError(
            "The experimental categorical splits of XGBoost 1.3 to 1.5 are not "
            "supported. Load the model with a later release and save it again."
        )
    lists = (
        "categories",
        "categories_nodes",
        "categories_segments",
        "categories_sizes",
    )
    split_type = [0] * len(tree["left_children"])
    return tree | dict.fromkeys(lists, ()) | {"split_type": split_type}


def _joined(
    trees: Sequence[Document], key: str, counts: Array | None, dtype: DTypeLike
) -> Array:
    """Join one list of every tree, each of which must have its count of entries."""
    lists = [tree[key] for tree in trees]
    require(
        counts is None or list(map(len, lists)) == counts.tolist(),
        f"{key} does not fit its tree",
    )
    with np.errstate(over="raise", invalid="raise"):
        if all(isinstance(each, np.ndarray) for each in lists):
            return np.concatenate(lists, dtype=dtype, casting="unsafe")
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


def _rest_of_bitsets(listed: Cuts, is_chosen: Array) -> Cuts:
    """Give the chosen nodes the codes that fit their 32-bit words, and are not set."""
    last = np.flatnonzero(np.diff(listed.node, append=-1))
    last = last[is_chosen[listed.node[last]]]
    ends = 32 * np.ceil(listed.value[last] / 32)
    node = np.concatenate([listed.node[last], listed.node, listed.node[last]])
    value = np.concatenate([just_below(0 * ends), listed.value, just_below(ends)])
    order = np.argsort(node, kind="stable")
    return Cuts(node[order], value[order])


def _start(document: Document, task: Task) -> Floats:
    """Take the stored start back through the link, in XGBoost's own precision."""
    base_score = document["learner"]["learner_model_param"]["base_score"]
    score = np.array(base_score.strip("[]").split(","), np.float32)
    is_logit = task.link == Link.SIGMOID or (
        document["version"] < [1, 3, 1] and _objective(document)[0] == "binary:logitraw"
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        if is_logit:
            if document["version"] >= [3, 2]:
                score = np.clip(score, _EPSILON, 1 - _EPSILON)
            score = -np.log(1 / score - 1)
        elif task.link == Link.EXP:
            score = np.log(score)
        elif task.link == Link.SOFTPLUS_GAPS:
            score = np.broadcast_to(score, task.n_margins)
            gaps = np.maximum(np.diff(score) - _EPSILON, _EPSILON)
            score = np.append(score[0], gaps + np.log(-np.expm1(-gaps)))
    if document["version"] < [1, 2] and not np.isfinite(score).all():
        raise UnsupportedModelError(
            "XGBoost before 1.2 writes six decimals of base_score, and this model's "
            "was rounded away. Convert the fitted model in place of its file."
        )
    return np.broadcast_to(score, task.n_margins).astype(np.float64)


def _schema(document: Document, model: Document, missing: float | None) -> Schema:
    learner = document["learner"]
    schema = Schema(
        int(learner["learner_model_param"]["num_feature"]),
        tuple(map(str, learner.get("feature_names", ()))) or None,
        absent_entry="missing",
        categories=_categories(document, model),
    )
    if missing is None or np.isnan(missing):
        return schema
    with np.errstate(over="ignore"):
        ranges = np.full((schema.n_features, 2), np.float32(missing), np.float64)
    return replace(schema, missing_ranges=ranges)


def _categories(document: Document, model: Document) -> dict[int, Categories]:
    # Up to 3.3, XGBoost counts pandas' names in characters, and keeps that many bytes.
    is_whole = document["version"] >= [3, 4]
    stored = dict(enumerate(model.get("cats", {}).get("enc", ())))
    categories = {}
    for feature, kind in enumerate(document["learner"].get("feature_types", ())):
        if kind == "c":
            codes, is_partial = _category_codes(stored.get(feature), is_whole=is_whole)
            categories[feature] = Categories(
                as_names(list(codes)),
                np.array(list(codes.values()), np.float64),
                unseen=None,
                arrays_hold_codes=True,
                is_partial=is_partial,
            )
    return categories


def _category_codes(
    stored: Document | None, *, is_whole: bool
) -> tuple[dict[Any, int], bool]:
    """Return the code of each name of a feature, and whether some may be lost."""
    if stored is None or not len(stored["values"]):
        return {}, True
    values = np.asarray(stored["values"], object).tolist()
    if "offsets" not in stored:
        bits = _UNSIGNED_BITS.get(stored["type"])
        return _numbered(name % 2**bits if bits else name for name in values), False
    content = bytes(byte & 0xFF for byte in values)
    spans = list(pairwise(stored["offsets"]))
    in_bytes = (content[start:stop].decode() for start, stop in spans)
    if content.isascii() or is_whole:
        return _numbered(in_bytes), False
    text = content.decode(errors="ignore")
    of_pandas = _numbered(text[a:b] for a, b in spans if b <= len(text))
    # It counts Arrow's names in bytes, and does not say where these came from. So both
    # readings are names, unless they give one name two codes.
    of_arrow = {}
    with suppress(UnicodeDecodeError):
        of_arrow = _numbered(in_bytes)
    doubted = [
        min(code, of_arrow[name])
        for name, code in of_pandas.items()
        if of_arrow.get(name, code) != code
    ]
    end = min(doubted, default=len(spans))
    both = chain(of_pandas.items(), of_arrow.items())
    return {name: code for name, code in both if code < end}, True


def _numbered(names: Iterable[Any]) -> dict[Any, int]:
    return {name: code for code, name in enumerate(names)}
