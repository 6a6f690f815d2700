"""Lay out CatBoost's two kinds of tree as arrays of nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Floats, bounds_of
from forest.core.ensemble import LEAF
from forest.errors import require
from forest.importers._common import require_trees
from forest.importers.catboost.statistics import Document


class Nodes(NamedTuple):
    """The trees' nodes. `split` is a place in `splits` from 1, and 0 for a leaf."""

    bounds: Array
    left: Array
    right: Array
    split: Array
    cover: Floats | None
    leaf_id: Array
    splits: list[Document]
    values: Floats


def read_trees(document: Document) -> Nodes:
    is_symmetric = "oblivious_trees" in document
    trees = document["oblivious_trees" if is_symmetric else "trees"]
    require_trees(trees)
    return _symmetric_nodes(trees) if is_symmetric else _nested_nodes(trees)


def _symmetric_nodes(trees: Sequence[Document]) -> Nodes:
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
    return Nodes(
        bounds,
        left=np.where(height, 2 * number - 1, LEAF),
        right=np.where(height, 2 * number, LEAF),
        split=np.where(height, bounds_of(depths)[tree] + height, 0),
        cover=cover,
        leaf_id=first_leaf,
        splits=splits,
        values=values.reshape(-1, width),
    )


def _nested_nodes(trees: Sequence[Document]) -> Nodes:
    """Lay out the trees that Depthwise and Lossguide grow, depth first."""
    rows: list[list[Any]] = []
    splits: list[Document] = []
    values: list[Any] = []

    def add(node: Document, root: int, first_leaf: int) -> list[Any]:
        leaf_id = node.get("leaf_id", len(values) - first_leaf)
        row = [LEAF, LEAF, 0, node.get("weight", 0), leaf_id]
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
    return Nodes(
        np.array(bounds), left, right, split, known_cover, leaf_id, splits, table
    )
