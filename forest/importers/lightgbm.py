"""Import LightGBM's models from their text, which needs no LightGBM."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from forest._arrays import Array, Floats, bounds_of, expand_runs
from forest.core import sources
from forest.core.ensemble import LEAF, Ensemble, LinearLeaves
from forest.core.schema import Categories, Schema
from forest.core.tasks import Link, Task
from forest.errors import UnsupportedModelError, require
from forest.importers._common import (
    Rounds,
    as_names,
    boosting_task,
    checked_margins,
    count_rounds,
    require_trees,
)
from forest.importers._lightgbm_text import (
    ModelText,
    parse,
    predicts_leaves_as_they_are,
)
from forest.importers._overrides import refuse_overrides
from forest.importers._splits import (
    Cuts,
    Test,
    category_cuts,
    just_below,
    settle_splits,
)

# What a split takes for missing: bits 2 and 3 of its decision_type
_NOTHING, _ZERO_AND_NAN, _NAN = range(3)

_LINKS = {
    **dict.fromkeys(
        ["custom", "regression", "regression_l1", "huber", "fair", "quantile", "mape"],
        Link.IDENTITY,
    ),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], Link.IDENTITY),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], Link.EXP),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], Link.SIGMOID),
    "multiclass": Link.SOFTMAX,
    "cross_entropy_lambda": Link.SOFTPLUS,
}
_CLASSIFYING = ("binary", "multiclass", "multiclassova")


def to_ensemble(model: Any) -> Ensemble:
    """Import a `Booster` or a fitted wrapper."""
    import lightgbm

    if not isinstance(model, lightgbm.Booster | lightgbm.LGBMModel):
        raise UnsupportedModelError(
            "Expected a LightGBM Booster, LGBMClassifier, LGBMRegressor or LGBMRanker, "
            f"got {type(model).__name__}."
        )
    refuse_overrides(model, "lightgbm")
    text = parse(_booster_of(model).model_to_string())
    if isinstance(model, lightgbm.Booster):
        classes = _numbered_classes(text.header)
    elif str(model.get_params().get("pred_early_stop")).lower() in ("true", "+"):
        raise UnsupportedModelError(
            "pred_early_stop skips trees for some rows, and is not supported."
        )
    elif isinstance(model, lightgbm.LGBMClassifier) and not callable(model.objective_):
        classes = np.array(model.classes_)
    else:
        classes = None
    source = f"LightGBM {lightgbm.__version__}"
    if isinstance(model, lightgbm.Booster):
        source = sources.with_note(source, sources.BOOSTER)
    return _ensemble_of(text, classes, source)


def from_text(content: str, rounds: Rounds = None) -> Ensemble:
    """Import what `save_model` wrote."""
    text = parse(content)
    width = checked_margins(int(text.header["num_tree_per_iteration"]))
    # Before 2.0.7, the starting value is a tree that no round counts.
    n_extra = int("boost_from_average" in text.header)
    n_saved = (len(text.trees) - n_extra) // width
    # LightGBM leaves the rounds after the best out of the file.
    n_rounds = count_rounds(rounds, n_saved, n_best=n_saved)
    if n_rounds < n_saved:
        text = text._replace(trees=text.trees[: n_extra + n_rounds * width])
    source = f"LightGBM, text {text.header.get('version', 'v1')}"
    return _ensemble_of(text, _numbered_classes(text.header), source)


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return LightGBM's own predictions, in the terms of `forest.verification`."""
    is_classifier = hasattr(model, "classes_") and not callable(model.objective_)
    results = {
        "apply": model.predict(X, pred_leaf=True),
        "decision_function": model.predict(X, raw_score=True),
        "response": (model.predict_proba if is_classifier else model.predict)(X),
    }
    if is_classifier:
        results["predict"] = model.predict(X)
    return results


def _booster_of(model: Any) -> Any:
    return model if hasattr(model, "model_to_string") else model.booster_


def _numbered_classes(header: dict[str, str]) -> Array | None:
    if header.get("objective", "").partition(" ")[0] not in _CLASSIFYING:
        return None
    return np.arange(max(2, checked_margins(int(header["num_tree_per_iteration"]))))


def _ensemble_of(text: ModelText, classes: Array | None, source: str) -> Ensemble:
    trees = text.trees
    require_trees(trees)
    n_leaves = np.array([int(tree["num_leaves"]) for tree in trees])
    values = _numbers(trees, "leaf_value", n_leaves, np.float64)
    n_splits = n_leaves - 1
    # Each tree has its splits first, and then its leaves.
    bounds = bounds_of(n_splits + n_leaves)
    splits, _ = expand_runs(bounds[:-1], n_splits)
    leaves, _ = expand_runs(bounds[:-1] + n_splits, n_leaves)

    def of_nodes(key: str, dtype: DTypeLike = np.int64, at_leaves: int = 0) -> Array:
        nodes = np.full(bounds[-1], at_leaves, dtype)
        nodes[splits] = _numbers(trees, key, n_splits, dtype)
        return nodes

    first_leaf = np.repeat(n_splits, n_splits + n_leaves)
    left, right = of_nodes("left_child"), of_nodes("right_child")
    for child in (left, right):
        require((child < first_leaf)[splits].all(), "a child does not exist")
        child[:] = np.where(child < 0, first_leaf + ~child, child)
        child[leaves] = LEAF
    feature, cover = of_nodes("split_feature"), of_nodes("internal_count", np.float64)
    counts = [tree.get("leaf_count") or "1" for tree in trees]
    cover[leaves] = _split_numbers(counts, "leaf_count", n_leaves, np.float64)
    leaf_id = np.zeros(bounds[-1], np.int32)
    leaf_id[leaves] = expand_runs(np.zeros_like(n_leaves), n_leaves)[0]

    tests, zero_is_missing = _tests(
        text,
        bounds,
        feature,
        of_nodes("threshold", np.float64),
        of_nodes("decision_type"),
    )
    task = _task(text, classes)
    if "average_output" in text.header:
        source = sources.with_note(source, sources.RANDOM_FOREST)
    # A Booster makes float32 of an array of objects, and a wrapper float64.
    schema = replace(
        _schema(text, zero_is_missing),
        object_arrays_as_float32=sources.is_lightgbm_booster(source),
    )
    return Ensemble(
        schema=schema,
        task=task,
        source=source,
        tree_bounds=bounds,
        feature=feature,
        **settle_splits(**tests, if_true=left, if_false=right),
        values=values[:, np.newaxis],
        first_margin=np.arange(len(trees), dtype=np.int32) % task.n_margins,
        linear=_linear_leaves(trees, n_leaves),
        cover=cover,
        leaf_id=leaf_id,
    )


def _numbers(
    trees: Sequence[dict[str, str]], key: str, counts: Array, dtype: DTypeLike
) -> Array:
    """Join one line of every tree, each of which must have its count of numbers."""
    return _split_numbers([tree.get(key, "") for tree in trees], key, counts, dtype)


def _split_numbers(
    lines: Sequence[str], key: str, counts: Array, dtype: DTypeLike
) -> Array:
    words = list(map(str.split, lines))
    require(list(map(len, words)) == counts.tolist(), f"{key} does not fit its tree")
    return np.array(list(chain.from_iterable(words)), dtype)


def _tests(
    text: ModelText,
    bounds: Array,
    feature: Array,
    threshold: Floats,
    decision: Array,
) -> tuple[dict[str, Any], Array]:
    """Return the test of each node, and the features on which zero is missing."""
    is_categorical, default_left, mode = (
        decision & 1 > 0,
        decision & 2 > 0,
        decision >> 2,
    )
    require(np.isin(mode, (_NOTHING, _ZERO_AND_NAN, _NAN)).all(), "a split is unknown")
    nodes = np.flatnonzero(is_categorical)
    if text.lists_categories:
        listed = _listed_categories(text.trees, bounds, nodes, threshold)
        lists_missing = np.zeros_like(is_categorical)
    else:
        listed = category_cuts(nodes, threshold[nodes], toward_zero=True)
        lists_missing = threshold == 0
    zero, under_zero = text.zero, float(just_below(-text.zero))
    zero_left = threshold >= 0
    # Everything that is read as zero has to go the way of zero.
    near_zero = np.abs(threshold) <= zero
    threshold = np.where(near_zero, np.where(zero_left, zero, under_zero), threshold)

    # Where another split of the feature tells zero from NaN, zero cannot be missing
    # for the feature as a whole. A set then moves it to the default side.
    takes_zero = (mode == _ZERO_AND_NAN) & ~is_categorical
    is_mixed = np.isin(feature, feature[is_categorical | (mode == _NAN)])
    moved = np.flatnonzero(takes_zero & is_mixed & (zero_left != default_left))
    edges = np.broadcast_arrays(threshold[moved], under_zero, zero)
    around_zero = Cuts(np.repeat(moved, 3), np.sort(np.column_stack(edges)).ravel())

    test = np.where(is_categorical, Test.IN, Test.AT_MOST)
    test[moved] = Test.NOT_IN
    missing_left = np.where(mode == _NOTHING, zero_left, default_left)
    return {
        "test": test,
        "threshold": threshold,
        "missing_is_true": np.where(is_categorical, lists_missing, missing_left),
        "cuts": [listed, around_zero],
    }, feature[takes_zero & ~is_mixed]


def _listed_categories(
    trees: Sequence[dict[str, str]], bounds: Array, nodes: Array, threshold: Floats
) -> Cuts:
    """Read the bitsets. A categorical split's threshold numbers one in its tree."""
    n_sets = np.array([int(tree["num_cat"]) for tree in trees])
    n_ends = n_sets + (n_sets > 0)
    ends = _numbers(trees, "cat_boundaries", n_ends, np.int64)
    first_end = bounds_of(n_ends)
    n_words = np.where(n_sets > 0, np.append(0, ends)[first_end[1:]], 0)
    words = _numbers(trees, "cat_threshold", n_words, np.int64)

    tree = np.searchsorted(bounds, nodes, side="right") - 1
    number = threshold[nodes]
    require(((number >= 0) & (number < n_sets[tree])).all(), "a bitset does not exist")
    at = first_end[tree] + number.astype(np.int64)
    start, size = ends[at], ends[at + 1] - ends[at]
    require(
        ((start >= 0) & (size >= 0) & (start + size <= n_words[tree])).all()
        and size.sum() <= len(words),
        "a bitset lies outside its tree",
    )
    where, first_word = expand_runs(bounds_of(n_words)[tree] + start, size)
    # Large codes make long bitsets that are nearly empty.
    filled = np.flatnonzero(words[where])
    bits = words[where[filled]].astype("<u4").view(np.uint8)
    word, bit = np.divmod(np.flatnonzero(np.unpackbits(bits, bitorder="little")), 32)
    owner = (np.searchsorted(first_word, filled, side="right") - 1)[word]
    code = 32 * (filled[word] - first_word[owner]) + bit
    return category_cuts(nodes[owner], code, toward_zero=True)


def _linear_leaves(
    trees: Sequence[dict[str, str]], n_leaves: Array
) -> LinearLeaves | None:
    is_linear = np.array([tree.get("is_linear") == "1" for tree in trees])
    if not is_linear.any():
        return None
    of_linear_tree = np.repeat(is_linear, n_leaves)
    constants = _numbers(trees, "leaf_value", n_leaves, np.float64)
    n_terms = np.zeros(len(constants), np.int64)
    for leaves, key in ((constants, "leaf_const"), (n_terms, "num_features")):
        leaves[of_linear_tree] = _numbers(
            trees, key, n_leaves * is_linear, leaves.dtype
        )
    bounds = bounds_of(n_terms)
    by_tree = np.diff(bounds[bounds_of(n_leaves)])
    return LinearLeaves(
        constants,
        bounds,
        _numbers(trees, "leaf_features", by_tree, np.int64),
        _numbers(trees, "leaf_coeff", by_tree, np.float64),
    )


def _task(text: ModelText, classes: Array | None) -> Task:
    name, *words = text.header.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    if name not in _LINKS or options.keys() - {"sigmoid", "num_class", "sqrt"}:
        raise UnsupportedModelError(
            f"LightGBM's objective {text.header['objective']!r} is not supported."
        )
    link, scale = _LINKS[name], float(options.get("sigmoid", 1))
    require(0 < scale < np.inf, "its sigmoid is not positive")
    if "sqrt" in options and link == Link.IDENTITY:
        link = Link.SIGNED_SQUARE
    most = 1 if link in (Link.SIGMOID, Link.SOFTMAX) else np.inf
    if link != Link.IDENTITY and predicts_leaves_as_they_are(text, most=most):
        link, scale = Link.IDENTITY, 1.0
    n_margins = checked_margins(int(text.header["num_tree_per_iteration"]))
    n_rounds, spare = divmod(len(text.trees), n_margins)
    require(not spare, "its last round has too few trees")
    # A forest's raw score is the undivided sum.
    if "average_output" in text.header:
        scale /= n_rounds
    if classes is not None and len(classes) == 1 and n_margins == 1:
        classes = np.repeat(classes, 2)
    targets = None if classes is None else [classes]
    task = boosting_task(n_margins, link, targets, scale=scale)
    return replace(task, is_monotonic=text.is_monotonic)


def _schema(text: ModelText, zero_is_missing: Array) -> Schema:
    names = tuple(text.header["feature_names"].split(" "))
    require(
        len(names) == int(text.header["max_feature_idx"]) + 1,
        "it does not name each feature",
    )
    ranges = None
    if len(zero_is_missing):
        ranges = np.full((len(names), 2), np.nan)
        ranges[zero_is_missing] = -text.zero, text.zero
    is_unnamed = all(name == f"Column_{i}" for i, name in enumerate(names))
    lists = [
        Categories(as_names(each), np.arange(float(len(each))), arrays_hold_codes=True)
        for each in text.category_lists
    ]
    return Schema(
        len(names),
        None if is_unnamed else names,
        precision="float64",
        missing_ranges=ranges,
        categories=dict(zip(_category_columns(text), lists, strict=False)),
        integer_arrays_as_float32=True,
        category_lists=tuple(lists),
        spaces_as_underscores=True,
    )


def _category_columns(text: ModelText) -> list[int]:
    """Work out which columns the lists of names belong to, if only one way fits.

    The text has a list for each category column of the training frame, in order, but
    does not say which columns those were. Most often they are the categorical
    features. An ordered one, though, is split as a number.
    """
    seen = text.header["feature_infos"].split(" ")
    sizes = list(map(len, text.category_lists))
    needed = list(map(_least_categories, seen))
    categorical = sorted(
        {i for i, each in enumerate(seen) if each[:1] not in "[n"}
        | set(text.declared_categorical)
    )
    if len(categorical) == len(sizes) and all(
        needed[column] <= size for column, size in zip(categorical, sizes, strict=True)
    ):
        return [] if _has_rival(text, categorical, needed) else categorical
    earliest = _fit_in_order(sizes, needed)
    latest = [len(seen) - 1 - i for i in _fit_in_order(sizes[::-1], needed[::-1])]
    return earliest if earliest == latest[::-1] else []


def _has_rival(text: ModelText, categorical: list[int], needed: list[float]) -> bool:
    """Tell whether a list of numbers may as well belong to an ordered category column.

    The categorical feature would then be a column of integers that the user declared.
    A misplaced list of texts needs no such care, since its column is then an error.
    """
    lists = text.category_lists
    sizes = list(map(len, lists))
    numbers = [i for i, each in enumerate(lists) if not set(map(type, each)) <= {str}]
    if all(lists[i] == list(range(sizes[i])) for i in numbers):
        return False
    first = _fit_in_order(sizes, needed)
    last = [len(needed) - 1 - i for i in _fit_in_order(sizes[::-1], needed[::-1])][::-1]
    for i in numbers:
        # A column that uses under half of the names, such as a flag, is no rival.
        least = min(needed[categorical[i]], max(3, sizes[i] // 2 + 1))
        others = set(range(first[i], last[i] + 1)).difference(categorical)
        if any(max(least, 2) <= needed[column] <= sizes[i] for column in others):
            return True
    return False


def _least_categories(seen: str) -> float:
    """Count the names that a column needs for its training values to be codes."""
    if seen == "none":
        return 0
    values = [float(value) for value in seen.strip("[]").split(":")]
    is_range = seen.startswith("[")
    if is_range and not all(value >= 0 and value.is_integer() for value in values):
        return np.inf
    return max(values) + 1


def _fit_in_order(sizes: list[int], needed: list[float]) -> list[int]:
    columns = iter(range(len(needed)))
    found = [next((i for i in columns if needed[i] <= size), -1) for size in sizes]
    return [] if -1 in found else found
