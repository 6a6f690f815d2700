"""Give meaning to the nodes of Spark's trees, forests and boosted trees."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array, bounds_of
from forest.core.ensemble import LEAF
from forest.core.tasks import Classification, Link, Regression
from forest.errors import UnsupportedModelError, require
from forest.importers._common import checked_margins, require_trees
from forest.importers._splits import Test, settle_splits, value_cuts
from forest.importers.spark.stages import Stage, Trees

# A split's numCategories where it has a threshold
_CONTINUOUS = -1


def read_trees(stage: Stage, trees: Trees, labels: Array | None) -> dict[str, Any]:
    """Return the fields of an `Ensemble`, apart from its schema and its source."""
    require_trees(trees.weights)
    nodes = trees.nodes.sort_by([("treeID", "ascending"), ("id", "ascending")])
    tree, own_id = _numbers(nodes["treeID"], int), _numbers(nodes["id"], int)
    bounds = np.searchsorted(tree, np.arange(len(trees.weights) + 1))
    require(
        (bounds[0], bounds[-1]) == (0, len(tree))
        and np.diff(bounds).all()
        and np.array_equal(own_id, np.arange(len(tree)) - bounds[tree]),
        "some of its trees or nodes are missing",
    )
    left, right = _numbers(nodes["leftChild"], int), _numbers(nodes["rightChild"], int)
    is_leaf = left == LEAF
    statistics, sizes = _lists(nodes["impurityStats"])
    require(
        sizes[0] and (sizes == sizes[0]).all(), "its nodes' statistics differ in size"
    )
    statistics = statistics.reshape(len(tree), -1)
    has_counts = trees.n_classes is not None and not stage.kind.startswith("GBT")
    # The others hold the weight of their rows, the sum and the sum of squares.
    cover = statistics.sum(axis=1) if has_counts else statistics[:, 0]

    if has_counts:
        require(sizes[0] == trees.n_classes, "a node has no count for one class")
        require((cover[is_leaf] > 0).all(), "a leaf has no rows")
        values = statistics[is_leaf] / cover[is_leaf, np.newaxis]
    else:
        values = _numbers(nodes["prediction"], float)[is_leaf, np.newaxis]
    if stage.kind.startswith("GBT"):
        values = values * np.array(trees.weights, float)[tree[is_leaf], np.newaxis]
    leaves_before = bounds_of(is_leaf)
    return {
        "tree_bounds": bounds,
        **_splits(nodes["split"], left, right),
        "values": values,
        "cover": cover,
        "leaf_id": leaves_before[:-1] - leaves_before[bounds[tree]],
        **_output(stage, trees, labels),
    }


def _output(stage: Stage, trees: Trees, labels: Array | None) -> dict[str, Any]:
    is_boosted, n_trees = stage.kind.startswith("GBT"), len(trees.weights)
    if trees.n_classes is None:
        task = Regression(n_margins=1, shows_margin=is_boosted)
        return {"task": task, "divisor": 1.0 if is_boosted else float(n_trees)}
    if len(set(stage.params.get("thresholds", ()))) > 1:
        raise UnsupportedModelError(
            f"The thresholds of a {stage.kind} are not supported. Clear them, and "
            "apply them to the result of predict_proba."
        )
    n_classes = checked_margins(trees.n_classes)
    if labels is None:
        labels = np.arange(n_classes, dtype=np.float64)
    require(len(labels) >= n_classes, "its IndexToString has no label for one class")
    classes = (labels[:n_classes],)
    if is_boosted:
        boosted = Classification(
            n_margins=1,
            classes=classes,
            link=Link.SIGMOID,
            scale=2.0,
            cut=0.0,
            shows_margin=True,
        )
        return {"task": boosted}
    # Spark picks the class by the sums of the votes. A divisor would round some
    # unequal sums to a tie, but the scale is applied only to the probabilities.
    return {
        "task": Classification(n_margins=n_classes, classes=classes, scale=1 / n_trees)
    }


def _splits(column: pa.ChunkedArray, left: Array, right: Array) -> dict[str, Any]:
    splits = np.flatnonzero(left != LEAF)
    column = column.take(splits)
    listed, sizes = _lists(pc.struct_field(column, "leftCategoriesOrThreshold"))
    n_categories = _numbers(pc.struct_field(column, "numCategories"), int)
    has_threshold = n_categories == _CONTINUOUS
    require((sizes[has_threshold] == 1).all(), "a split needs one threshold")
    feature, threshold = np.zeros(len(left), np.int64), np.zeros(len(left))
    feature[splits] = _numbers(pc.struct_field(column, "featureIndex"), int)
    threshold[splits[has_threshold]] = listed[bounds_of(sizes)[:-1][has_threshold]]

    # Spark keeps the smaller side's categories, and all other values take the larger.
    lists_right = ~has_threshold & (sizes > n_categories // 2)
    test = np.full(len(left), Test.AT_MOST)
    test[splits[~has_threshold]] = Test.IN
    test[splits[lists_right]] = Test.NOT_IN
    owner = np.repeat(np.arange(len(splits)), sizes)
    is_code = ~has_threshold[owner]
    owner, codes = _smaller_sides(
        owner[is_code], listed[is_code], n_categories, lists_right
    )
    return {
        "feature": feature,
        **settle_splits(
            test,
            threshold,
            if_true=left,
            if_false=right,
            missing_is_true=test == Test.NOT_IN,
            cuts=[value_cuts(splits[owner], codes)],
        ),
    }


def _smaller_sides(
    owner: Array, codes: Array, n_categories: Array, lists_right: Array
) -> tuple[Array, Array]:
    """Replace the categories that go left by the others, for the marked splits."""
    require(
        ((codes >= 0) & (codes < n_categories[owner]) & (codes == codes.round())).all()
        and (n_categories >= _CONTINUOUS).all(),
        "a split lists a category that does not exist",
    )
    # These are at most twice as many as are listed.
    starts = bounds_of(np.where(lists_right, n_categories, 0))
    goes_right, is_marked = np.ones(starts[-1], bool), lists_right[owner]
    goes_right[starts[owner[is_marked]] + codes[is_marked].astype(int)] = False
    places = np.flatnonzero(goes_right)
    others = np.searchsorted(starts, places, "right") - 1
    return (
        np.append(owner[~is_marked], others),
        np.append(codes[~is_marked], places - starts[others]),
    )


def _numbers(column: pa.ChunkedArray, kind: type[int] | type[float]) -> Array:
    require(not column.null_count, "a node has a null")
    return column.cast(pa.int64() if kind is int else pa.float64()).to_numpy()


def _lists(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Return all numbers in a column of lists, and the size of each list."""
    sizes = _numbers(pc.list_value_length(column), int)
    return _numbers(pc.list_flatten(column), float), sizes
