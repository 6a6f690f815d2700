"""Import scikit-learn's trees and tree ensembles."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from forest import _sklearn_compat
from forest._arrays import Array, Floats, bounds_of
from forest.core.ensemble import LEAF, NO_SET, Ensemble, ValueSets
from forest.core.schema import Categories, Schema
from forest.core.tasks import Classification, Link, OutlierDetection, Regression, Task
from forest.errors import UnsupportedModelError
from forest.importers._common import has_constraint, marked_monotonic
from forest.importers._overrides import library_class, package_of, refuse_overrides
from forest.importers.scikit_learn import categories as category_sets

SOURCE = f"scikit-learn {sklearn.__version__}"
_TREES = ("DecisionTreeClassifier", "DecisionTreeRegressor")
_LINKS = {
    "IdentityLink": (Link.IDENTITY, 1.0),
    "LogLink": (Link.EXP, 1.0),
    "LogitLink": (Link.SIGMOID, 1.0),
    "HalfLogitLink": (Link.SIGMOID, 2.0),
    "MultinomialLogit": (Link.SOFTMAX, 1.0),
}


def to_ensemble(model: Any) -> Ensemble:
    """Import a fitted estimator, or raise an error that names it."""
    base = library_class(model, "sklearn", _IMPORTERS)
    if base is not None:
        refuse_overrides(model, "sklearn")
        check_is_fitted(model)
        ensemble = _IMPORTERS[base](model)
        return marked_monotonic(ensemble) if _is_monotonic(model) else ensemble
    if "sklearnex" in map(package_of, type(model).__mro__):
        raise UnsupportedModelError(
            f"This {type(model).__name__} is Intel's, from scikit-learn-intelex, and "
            "does not predict as scikit-learn's does. Fit the model without "
            "patch_sklearn(), or with forest's estimator of the same name."
        )
    raise UnsupportedModelError(
        "Expected a DecisionTree, ExtraTree, RandomForest, ExtraTrees, Bagging, "
        "AdaBoost, GradientBoosting, HistGradientBoosting or IsolationForest model, "
        f"alone or in a supported wrapper, got {type(model).__name__}."
    )


def _from_tree(model: Any) -> Ensemble:
    return _from_averaged_trees(model, [model])


def from_forest(model: Any) -> Ensemble:
    return _from_averaged_trees(model, model.estimators_)


def _from_averaged_trees(model: Any, members: Sequence[Any]) -> Ensemble:
    trees = _trees_of(model, members)
    values = _leaf_values(trees)
    task: Task
    if not is_classifier(model):
        task, values = Regression(n_margins=model.n_outputs_), values[:, :, 0]
    else:
        classes = model.classes_ if model.n_outputs_ > 1 else [model.classes_]
        task = _voting_task(classes)
        # Every target is padded to the largest number of classes.
        is_class = np.arange(values.shape[2]) < [[len(labels)] for labels in classes]
        values = values.reshape(len(values), -1)
        values = values if is_class.all() else values[:, is_class.ravel()]
    return _ensemble_of(
        trees, _tree_schema(model, members[0]), task, values, divisor=len(trees)
    )


def _from_bagging(model: Any) -> Ensemble:
    members = model.estimators_[: model.n_estimators]
    trees = _trees_of(model, members)
    task: Task
    if is_classifier(model):
        task = _voting_task([model.classes_])
        values = np.concatenate([_votes(m, task.n_margins) for m in members])
    else:
        values = _leaf_values(trees)[:, :, 0]
        task = Regression(n_margins=values.shape[1])
    return _ensemble_of(
        trees,
        _tree_schema(model, members[0]),
        task,
        values,
        subsets=model.estimators_features_,
        divisor=model.n_estimators,
    )


def _votes(member: Any, n_classes: int) -> Floats:
    """Spread a bagged tree's leaves over all classes; it may not have seen each."""
    seen = _leaf_values([member.tree_])[:, 0]
    votes = np.zeros((len(seen), n_classes))
    votes[:, member.classes_.astype(np.intp)] = seen
    return votes


def _from_adaboost_classifier(model: Any) -> Ensemble:
    """Each tree adds its weight to its own class, and takes from the others."""
    members, n_classes = model.estimators_, model.n_classes_
    trees = _trees_of(model, members)
    if n_classes < 2:
        raise UnsupportedModelError("An AdaBoostClassifier needs at least two classes.")
    votes = []
    for member, weight in zip(members, model.estimator_weights_, strict=False):
        labels = member.classes_[_leaf_values([member.tree_])[:, 0].argmax(axis=1)]
        is_chosen = labels[:, np.newaxis] == model.classes_
        votes.append(np.where(is_chosen, weight, -1 / (n_classes - 1) * weight))
    values, is_binary = np.concatenate(votes), n_classes == 2
    task = Classification(
        n_margins=1 if is_binary else n_classes,
        link=Link.SIGMOID if is_binary else Link.SOFTMAX,
        scale=1 / (n_classes - 1),
        shows_margin=True,
        classes=(np.array(model.classes_),),
        cut=0.0 if is_binary else None,
    )
    return _ensemble_of(
        trees,
        _tree_schema(model, None),
        task,
        2 * values[:, 1:] if is_binary else values,
        divisor=model.estimator_weights_.sum(),
    )


def from_adaboost_regressor(model: Any) -> Ensemble:
    """Import the trees whose weighted median is the model's prediction."""
    trees = _trees_of(model, model.estimators_)
    values = _leaf_values(trees)[:, :, 0]
    return _ensemble_of(
        trees, _tree_schema(model, None), Regression(n_margins=1), values
    )


def _from_isolation_forest(model: Any) -> Ensemble:
    trees = _trees_of(model, model.estimators_)
    # These sums are in scikit-learn's own order: labels can hang on the last bit.
    lengths = [
        (depth + remainder - 1.0)[each.children_left == LEAF]
        for each, depth, remainder in zip(
            trees,
            model._decision_path_lengths,
            model._average_path_length_per_tree,
            strict=False,
        )
    ]
    typical = len(trees) * _sklearn_compat._average_path_length([model._max_samples])[0]
    uses_subsets = model._max_features != model.n_features_in_
    # Before 1.10 the walk over sparse rows has no test for NaN, which goes right.
    sees_nan = hasattr(trees[0], "split_kind")
    return _ensemble_of(
        trees,
        Schema(**columns_of(model), stored_nan="missing" if sees_nan else "highest"),
        OutlierDetection(offset=float(model.offset_)),
        np.concatenate(lengths)[:, np.newaxis],
        subsets=model.estimators_features_ if uses_subsets else None,
        # Trees grown on one row have no length to compare with, and give a ratio of 1.
        start=0.0 if typical else 1.0,
        divisor=typical or 1.0,
    )


def _from_gradient_boosting(model: Any) -> Ensemble:
    n_rounds, n_margins = model.estimators_.shape
    trees = _trees_of(model, model.estimators_.ravel())
    return _ensemble_of(
        trees,
        _tree_schema(model, None),
        # A margin of exactly zero is the second class.
        _boosting_task(model, n_margins, cut=float(np.nextafter(0, -1))),
        model.learning_rate * _leaf_values(trees)[:, 0],
        first_margin=np.tile(np.arange(n_margins), n_rounds),
        start=_constant_start(model),
    )


def _constant_start(model: Any) -> Floats:
    init = model.init_
    kind = type(init)
    dummy = kind.__name__ if package_of(kind) in ("sklearn", "sklearnex") else None
    if not (
        isinstance(init, str)
        or dummy == "DummyRegressor"
        or (dummy == "DummyClassifier" and init.strategy != "stratified")
    ):
        raise UnsupportedModelError(
            f"{type(model).__name__} starts from init={init!r}, whose value can differ "
            "from row to row. Only a constant start is supported."
        )
    return np.asarray(model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0])


def _from_hist_gradient_boosting(model: Any) -> Ensemble:
    predictors = list(chain.from_iterable(model._predictors))
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    is_leaf = nodes["is_leaf"].astype(bool)
    left, right = (
        np.where(is_leaf, LEAF, nodes[side].astype(np.intp))
        for side in ("left", "right")
    )
    ways = _ways_with_sets(
        {"left": left, "right": right, "missing_left": nodes["missing_go_to_left"] > 0},
        nodes["is_categorical"].astype(bool) & ~is_leaf,
        category_sets.sets_of_predictors(predictors),
    )
    order, categories = _encoded_columns(model)
    n_margins = model.n_trees_per_iteration_
    return Ensemble(
        schema=Schema(
            **columns_of(model),
            precision="float64",
            absent_entry="refused",
            categories=categories,
        ),
        task=_boosting_task(model, n_margins, cut=0.0),
        source=SOURCE,
        tree_bounds=bounds_of([len(each.nodes) for each in predictors]),
        **ways,
        feature=order[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        values=nodes["value"][is_leaf, np.newaxis],
        first_margin=np.arange(len(predictors), dtype=np.int32) % n_margins,
        start=np.ravel(model._baseline_prediction),
        cover=nodes["count"],
    )


def _encoded_columns(model: Any) -> tuple[Array, dict[int, Categories]]:
    """Return the column behind each of the trees' features, and the categories."""
    if model._preprocessor is None:
        return np.arange(model.n_features_in_), {}
    encoder = model._preprocessor.named_transformers_["encoder"]
    # The encoded columns are moved to the front.
    order = np.argsort(~model.is_categorical_, kind="stable")
    return order, category_sets.encoded_categories(encoder, model.is_categorical_)


def _ways_with_sets(
    ways: dict[str, Any], has_set: Array, sets: ValueSets
) -> dict[str, Any]:
    # A split sends its listed categories left, and a set sends its values right.
    return {
        "left": np.where(has_set, ways["right"], ways["left"]),
        "right": np.where(has_set, ways["left"], ways["right"]),
        "missing_left": ways["missing_left"] ^ has_set,
        "value_set": np.where(has_set, np.cumsum(has_set) - 1, NO_SET),
        "sets": sets,
    }


def _trees_of(model: Any, members: Sequence[Any]) -> list[Any]:
    if not len(members):
        raise ValueError(f"Expected a {type(model).__name__} with trees, got none.")
    for member in {type(member): member for member in members}.values():
        if library_class(member, "sklearn", _TREES) is None:
            raise UnsupportedModelError(
                f"The members of this {type(model).__name__} must be decision trees, "
                f"not {type(member).__name__}."
            )
        refuse_overrides(member, "sklearn")
    if any(map(_has_categories, members)) and not _has_categories(model):
        raise UnsupportedModelError(
            f"Each tree of this {type(model).__name__} encodes its own "
            "categorical_features. Encode the categories ahead of the model."
        )
    return [member.tree_ for member in members]


def _is_monotonic(model: Any) -> bool:
    """A Bagging model leaves the constraints to the tree that it copies."""
    holder = model if hasattr(model, "monotonic_cst") else vars(model).get("estimator_")
    return has_constraint(getattr(holder, "monotonic_cst", None))


def _has_categories(model: Any) -> bool:
    """Trees and forests can have them from scikit-learn 1.10."""
    return getattr(model, "is_categorical_", None) is not None


def _leaf_values(trees: Sequence[Any]) -> Floats:
    """Return an array of shape (n_leaves, n_outputs, max_n_classes)."""
    return np.concatenate(
        [each.value.compress(each.children_left == LEAF, axis=0) for each in trees]
    )


def _ensemble_of(
    trees: Sequence[Any],
    schema: Schema,
    task: Task,
    values: Floats,
    subsets: Sequence[Array] | None = None,
    **sums: Any,
) -> Ensemble:
    """Join `Tree` objects, each of which may number its features within a subset."""
    bounds = bounds_of([each.node_count for each in trees])
    left, right, feature = np.empty((3, bounds[-1]), np.int32)
    threshold, cover = np.empty((2, bounds[-1]))
    missing_left = np.empty(bounds[-1], bool)
    # Tree by tree, so that each one's records are fetched from memory only once.
    for index, each in enumerate(trees):
        here = slice(bounds[index], bounds[index + 1])
        left[here], right[here] = each.children_left, each.children_right
        threshold[here], missing_left[here] = each.threshold, each.missing_go_to_left
        cover[here], feature[here] = each.weighted_n_node_samples, each.feature
        if subsets is not None:
            feature[here] = subsets[index][np.maximum(feature[here], 0)]
    if not schema.allows_infinity:
        # Release 1.6 can leave a threshold of NaN, which sends every number right.
        threshold[np.isnan(threshold)] = -np.inf
    ways = {"left": left, "right": right, "missing_left": missing_left}
    if schema.categories:
        ways = _ways_with_sets(ways, *category_sets.sets_of_trees(trees))
    return Ensemble(
        schema=schema,
        task=task,
        source=SOURCE,
        tree_bounds=bounds,
        **ways,
        feature=feature,
        threshold=threshold,
        cover=cover,
        values=values,
        **sums,
    )


def columns_of(model: Any) -> dict[str, Any]:
    names = getattr(model, "feature_names_in_", None)
    return {
        "n_features": int(model.n_features_in_),
        "feature_names": None if names is None else tuple(map(str, names)),
    }


def _tree_schema(model: Any, member: Any | None) -> Schema:
    """The rules of a model that leaves missing values to `member`, if it has one."""
    categories = {}
    if _has_categories(model):
        encoder, columns = model._categorical_encoder, model.is_categorical_
        categories = category_sets.encoded_categories(encoder, columns)
    return Schema(
        **columns_of(model),
        allows_nan=member is not None and member._support_missing_values(np.empty(0)),
        allows_infinity=False,
        stored_nan="refused",
        absent_entry="refused" if categories else "zero",
        categories=categories,
    )


def _voting_task(classes: Sequence[Array]) -> Task:
    return Classification(
        n_margins=sum(map(len, classes)), classes=tuple(map(np.array, classes))
    )


def _boosting_task(model: Any, n_margins: int, cut: float) -> Task:
    loss = model._loss
    link = type(loss.link)
    is_known = package_of(link) == "sklearn" and link.__name__ in _LINKS
    if not is_known or (is_classifier(model) and package_of(type(loss)) != "sklearn"):
        raise UnsupportedModelError(
            f"The loss {type(loss).__name__} with the link {link.__name__} "
            "is not one of scikit-learn's."
        )
    function, scale = _LINKS[link.__name__]
    common: dict[str, Any] = {
        "n_margins": n_margins,
        "link": function,
        "scale": scale,
        "shows_margin": True,
    }
    if not is_classifier(model):
        return Regression(**common)
    return Classification(
        **common,
        classes=(np.array(model.classes_),),
        cut=cut if n_margins == 1 else None,
    )


# ExtraTreeClassifier and ExtraTreeRegressor are subclasses of the decision trees.
_IMPORTERS: dict[str, Callable[[Any], Ensemble]] = {
    "DecisionTreeClassifier": _from_tree,
    "DecisionTreeRegressor": _from_tree,
    "RandomForestClassifier": from_forest,
    "RandomForestRegressor": from_forest,
    "ExtraTreesClassifier": from_forest,
    "ExtraTreesRegressor": from_forest,
    "BaggingClassifier": _from_bagging,
    "BaggingRegressor": _from_bagging,
    "AdaBoostClassifier": _from_adaboost_classifier,
    "IsolationForest": _from_isolation_forest,
    "GradientBoostingClassifier": _from_gradient_boosting,
    "GradientBoostingRegressor": _from_gradient_boosting,
    "HistGradientBoostingClassifier": _from_hist_gradient_boosting,
    "HistGradientBoostingRegressor": _from_hist_gradient_boosting,
}
