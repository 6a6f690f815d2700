"""Import Treelite's models."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import treelite

from forest._arrays import Array, Floats, bounds_of, expand_runs
from forest.core.ensemble import LEAF, Ensemble
from forest.core.schema import Schema
from forest.core.tasks import Link, Task
from forest.errors import UnsupportedModelError, require
from forest.importers._common import (
    boosting_task,
    checked_margins,
    leaf_table,
    require_trees,
)
from forest.importers._splits import Test, category_cuts, settle_splits, value_cuts

_LINKS = {
    "identity": Link.IDENTITY,
    "identity_multiclass": Link.IDENTITY,
    "signed_square": Link.SIGNED_SQUARE,
    "hinge": Link.STEP,
    "sigmoid": Link.SIGMOID,
    "multiclass_ova": Link.SIGMOID,
    "exponential": Link.EXP,
    "exponential_standard_ratio": Link.EXP,
    "logarithm_one_plus_exp": Link.SOFTPLUS,
    "softmax": Link.SOFTMAX,
}
# The numbers that Treelite's format gives to its tasks, nodes and operators
_BINARY, _MULTICLASS = 0, 2
_LEAF, _NUMERICAL, _CATEGORICAL = range(3)
_TESTS = {1: Test.IN, 2: Test.BELOW, 3: Test.AT_MOST, 4: Test.ABOVE, 5: Test.AT_LEAST}


class _Fields:
    """The arrays of a model's header, and those of its trees, joined."""

    def __init__(self, model: Any) -> None:
        self.header = model.get_header_accessor().get_field
        self._trees = list(map(model.get_tree_accessor, range(model.num_tree)))
        require_trees(self._trees)
        self.sizes = np.array([len(t.get_field("node_type")) for t in self._trees])

    def of_nodes(self, name: str) -> Array:
        parts = [tree.get_field(name) for tree in self._trees]
        require(list(map(len, parts)) == self.sizes.tolist(), f"{name} does not fit")
        return np.concatenate(parts)

    def lists(self, name: str, nodes: Array) -> tuple[Array, Array]:
        """Return the lists that some nodes hold, joined, and the length of each."""
        parts = [tree.get_field(name) for tree in self._trees]
        lengths = np.array(list(map(len, parts)))
        tree = np.repeat(np.arange(len(parts)), self.sizes)[nodes]
        begin, end = (self.of_nodes(f"{name}_{at}")[nodes] for at in ("begin", "end"))
        require(((begin <= end) & (end <= lengths[tree])).all(), f"{name} is too short")
        size = (end - begin).astype(np.int64)
        require(size.sum() <= lengths.sum(), f"the parts of {name} overlap")
        where, _ = expand_runs(bounds_of(lengths)[tree] + begin.astype(np.int64), size)
        return np.concatenate(parts)[where], size

    def cover(self) -> Array | None:
        for name in ("sum_hess", "data_count"):
            present = [tree.get_field(f"{name}_present") for tree in self._trees]
            if np.count_nonzero(np.concatenate(present)) == self.sizes.sum():
                return self.of_nodes(name)
        return None


def to_ensemble(model: Any) -> Ensemble:
    """Import a `treelite.Model`."""
    if not isinstance(model, treelite.Model):
        raise UnsupportedModelError(
            f"Expected a treelite.Model, got {type(model).__name__}."
        )
    fields = _Fields(model)
    kind = fields.of_nodes("node_type")
    require(np.isin(kind, (_LEAF, _NUMERICAL, _CATEGORICAL)).all(), "a node is unknown")
    task = _task(fields)
    values, first_margin, n_trees = _leaves(fields, np.flatnonzero(kind == _LEAF))
    is_averaged = fields.header("average_tree_output")[0]
    require(not is_averaged or n_trees.all(), "an output is the average of no trees")
    n_classes = fields.header("num_class")
    base_scores = fields.header("base_scores").reshape(len(n_classes), n_classes.max())
    return Ensemble(
        schema=Schema(
            model.num_feature, None, model.input_type, absent_entry="missing"
        ),
        task=task,
        source=f"Treelite {treelite.__version__}",
        tree_bounds=bounds_of(fields.sizes),
        feature=fields.of_nodes("split_index"),
        **_splits(fields, kind),
        values=values,
        first_margin=first_margin,
        divisor=n_trees if is_averaged else 1.0,
        offset=base_scores[_is_output(n_classes)],
        cover=fields.cover(),
    )


def from_file(path: Path) -> Ensemble:
    """Import a checkpoint."""
    # Treelite trusts the count of trees, and reads past the end of a file in silence.
    size = path.stat().st_size
    with path.open("rb") as file:
        n_trees = int.from_bytes(file.read(22)[14:], "little")
    require(size > 22 and n_trees < size, "some of its trees are missing")
    try:
        model = treelite.Model.deserialize(path)
        require(len(model.serialize_bytes()) <= size, "it is cut off")
        return to_ensemble(model)
    except treelite.TreeliteError as error:
        raise ValueError(error) from error


def source_results(model: Any, X: Any) -> dict[str, Any]:
    """Return Treelite's own predictions, in the terms of `forest.verification`."""
    X = X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    header = model.get_header_accessor().get_field
    is_output = _is_output(header("num_class"))
    response = treelite.gtil.predict(model, X)[:, is_output]
    if header("postprocessor") == "softmax":
        response = response.astype(np.float32)
    return {"apply": treelite.gtil.predict_leaf(model, X), "response": response}


def _is_output(n_classes: Array) -> Array:
    """Tell classes from padding in Treelite's table of targets and classes."""
    return np.arange(n_classes.max()) < n_classes[:, np.newaxis]


def _splits(fields: _Fields, kind: Array) -> dict[str, Any]:
    operator, threshold = fields.of_nodes("cmp"), fields.of_nodes("threshold")
    is_numerical = kind == _NUMERICAL
    require(np.isin(operator[is_numerical], list(_TESTS)).all(), "a test is unknown")
    test = np.select([operator == each for each in _TESTS], list(_TESTS.values()))
    equal = np.flatnonzero(is_numerical & (test == Test.IN))

    listing = np.flatnonzero(kind == _CATEGORICAL)
    goes_right = fields.of_nodes("category_list_right_child")[listing]
    test[listing] = np.where(goes_right, Test.NOT_IN, Test.IN)
    codes, sizes = fields.lists("category_list", listing)
    # A code that the model's floats cannot tell from the next one never matches.
    is_exact = codes <= 2.0 ** (np.finfo(threshold.dtype).nmant + 1)
    return settle_splits(
        test,
        threshold.astype(np.float64),
        if_true=np.where(kind == _LEAF, LEAF, fields.of_nodes("cleft")),
        if_false=np.where(kind == _LEAF, LEAF, fields.of_nodes("cright")),
        missing_is_true=fields.of_nodes("default_left"),
        cuts=[
            category_cuts(np.repeat(listing, sizes)[is_exact], codes[is_exact]),
            value_cuts(equal, threshold[equal].astype(np.float64)),
        ],
    )


def _leaves(fields: _Fields, leaves: Array) -> tuple[Floats, Array, Array]:
    """Return the values, each tree's first margin, and each margin's count of trees."""
    is_output = _is_output(fields.header("num_class"))
    n_margins = int(is_output.sum())
    margin_of = np.where(is_output, is_output.cumsum().reshape(is_output.shape) - 1, -1)
    # A target or class of -1 means that the tree serves them all.
    ids = np.column_stack([fields.header("target_id"), fields.header("class_id")])
    kinds, kind = np.unique(ids, axis=0, return_inverse=True)
    require(len(ids) == len(fields.sizes) and ids.min() >= -1, "a tree has no output")
    served = [
        np.ravel(margin_of[tuple(slice(None) if i < 0 else i for i in pair)])
        for pair in kinds
    ]
    n_trees = np.zeros(n_margins)
    for margins, count in zip(served, np.bincount(kind.ravel()), strict=True):
        n_trees[margins[margins >= 0]] += count

    vectors, sizes = fields.lists("leaf_vector", leaves)
    if not len(vectors):
        require(ids.min() >= 0, "a leaf has no vector of values")
        values = fields.of_nodes("leaf_value")[leaves, np.newaxis]
        return values, margin_of[tuple(ids.T)], n_trees
    vectors = vectors.reshape(len(leaves), sizes[0])
    values, kind_of_leaf = (
        leaf_table(len(leaves), n_margins),
        np.repeat(kind, fields.sizes)[leaves],
    )
    for index, margins in enumerate(served):
        rows, is_real = np.flatnonzero(kind_of_leaf == index), margins >= 0
        values[np.ix_(rows, margins[is_real])] = vectors[np.ix_(rows, is_real)]
    return values, np.zeros(len(ids), np.int32), n_trees


def _task(fields: _Fields) -> Task:
    name, n_classes = fields.header("postprocessor"), fields.header("num_class")
    if name not in _LINKS:
        raise UnsupportedModelError(f"Treelite's postprocessor {name!r} is unknown.")
    require(len(n_classes) and n_classes.min() > 0, "a target has no classes")
    checked_margins(len(n_classes) * int(n_classes.max()))
    link, scale = _LINKS[name], 1.0
    if link == Link.SIGMOID:
        scale = float(fields.header("sigmoid_alpha")[0])
    elif name == "exponential_standard_ratio":
        scale = -math.log(2) / float(fields.header("ratio_c")[0])

    classes = None
    is_classifier = fields.header("task_type")[0] in (_BINARY, _MULTICLASS)
    if link == Link.SOFTMAX or (is_classifier and n_classes.max() > 1):
        classes = list(map(np.arange, n_classes))
    elif is_classifier and scale > 0:
        classes = [np.arange(2)] * len(n_classes)
    task = boosting_task(int(n_classes.sum()), link, classes, scale=scale)
    is_forest = fields.header("average_tree_output")[0] and link == Link.IDENTITY
    return replace(task, shows_margin=not is_forest)
