"""Read the trees of the three ensemble operators."""

from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Floats, bounds_of, expand_runs
from forest.core.ensemble import LEAF
from forest.errors import UnsupportedModelError, require
from forest.importers._common import checked_margins, leaf_table, require_trees
from forest.importers._splits import Test, settle_splits, value_cuts
from forest.importers.onnx.graph import Node

# In the order of TreeEnsemble's numbers, which have none for a leaf
_TESTS = {
    b"BRANCH_LEQ": Test.AT_MOST,
    b"BRANCH_LT": Test.BELOW,
    b"BRANCH_GTE": Test.AT_LEAST,
    b"BRANCH_GT": Test.ABOVE,
    b"BRANCH_EQ": Test.IN,
    b"BRANCH_NEQ": Test.NOT_IN,
    b"BRANCH_MEMBER": Test.IN,
    b"LEAF": Test.AT_MOST,
}
_MODES = {name: number for number, name in enumerate(_TESTS)}
_EQUAL, _NOT_EQUAL, _MEMBER, _LEAF = range(4, 8)
# Nodes that several branches share are copied, up to this many copies in all.
MAX_COPIED_NODES = 1 << 22
MAX_DEPTH = 1 << 16


class _Table(NamedTuple):
    """The nodes of all trees, with children that are places in the table."""

    roots: Array
    mode: Array
    feature: Array
    threshold: Floats
    if_true: Array
    if_false: Array
    tracks_true: Array
    leaf_id: Array
    # An entry for each weight
    weighted_node: Array
    target: Array
    weight: Floats


def read_trees(nodes: list[Node]) -> dict[str, Any]:
    """Return the fields of an `Ensemble` that describe trees, and `is_weighted`.

    That tells for each score whether every row is sure to reach a weight for it.
    """
    node, table = nodes[0], _joined([_read_table(each) for each in nodes])
    require_trees(table.roots)
    origin, bounds, if_true, if_false = _unfold(table)
    mode = table.mode[origin]
    n_scores = checked_margins(node.get("n_targets") or len(node.classes) or 1)
    values, first_margin, is_weighted = _leaves(table, origin, bounds, n_scores)
    return {
        "tree_bounds": bounds,
        "feature": np.where(mode == _LEAF, 0, table.feature[origin]),
        **settle_splits(
            np.array(list(_TESTS.values()))[mode],
            table.threshold[origin],
            if_true=if_true,
            if_false=if_false,
            # NaN is compared as usual, so it is unequal to everything.
            missing_is_true=(table.tracks_true[origin] != 0) | (mode == _NOT_EQUAL),
            cuts=[value_cuts(*_members(node, table, origin))],
        ),
        "values": values,
        "first_margin": first_margin,
        "leaf_id": table.leaf_id[origin],
        "is_weighted": is_weighted,
    }


def _read_table(node: Node) -> _Table:
    table = _indexed_table(node) if node.op == "TreeEnsemble" else _listed_table(node)
    require(
        all(len(column) == len(table.mode) for column in table[2:8])
        and len(table.weighted_node) == len(table.target) == len(table.weight),
        "the lists of its trees differ in length",
    )
    return table


def _joined(tables: list[_Table]) -> _Table:
    """Put the nodes of several tables one after another."""
    start, moved = 0, []
    for table in tables:
        places = {}
        for name in ("roots", "if_true", "if_false", "weighted_node"):
            own = getattr(table, name)
            places[name] = np.where(own < 0, -1, own + start)
        moved.append(table._replace(**places))
        start += len(table.mode)
    return _Table(*map(np.concatenate, zip(*moved, strict=True)))


def _listed_table(node: Node) -> _Table:
    """Read the older operators, whose nodes are known by a tree's id and their own."""
    names = node.get("nodes_modes", ())
    if unknown := set(names) - (_MODES.keys() - {b"BRANCH_MEMBER"}):
        raise UnsupportedModelError(
            f"The ONNX branch mode {min(unknown)!r} is unknown."
        )
    mode = np.array([_MODES[name] for name in names], np.int64)
    tree, own_id = node.array("nodes_treeids"), node.array("nodes_nodeids")
    require(len(mode) == len(tree) == len(own_id) > 0, "it lists no whole trees")
    keys, places = np.unique(_key(tree, own_id), return_index=True)
    require(len(keys) == len(tree), "two nodes have one id")

    def find(trees: Array, ids: Array) -> Array:
        wanted = _key(trees, ids)
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[at] == wanted, places[at], -1)

    prefix = "class" if node.op == "TreeEnsembleClassifier" else "target"
    return _Table(
        roots=np.sort(np.unique(tree, return_index=True)[1]),
        mode=mode,
        feature=node.array("nodes_featureids"),
        threshold=node.array("nodes_values", np.float64),
        if_true=find(tree, node.array("nodes_truenodeids")),
        if_false=find(tree, node.array("nodes_falsenodeids")),
        tracks_true=_tracks_true(node, len(mode)),
        leaf_id=own_id,
        weighted_node=find(
            node.array(f"{prefix}_treeids"), node.array(f"{prefix}_nodeids")
        ),
        target=node.array(f"{prefix}_ids"),
        weight=node.array(f"{prefix}_weights", np.float64),
    )


def _key(tree: Array, node: Array) -> Array:
    require(
        len(tree) == len(node) and (np.abs([tree, node]) < 1 << 31).all(),
        "the ids of its nodes are out of range",
    )
    return (tree << 32) + node


def _indexed_table(node: Node) -> _Table:
    """Read TreeEnsemble, whose leaves are listed apart. They follow the splits."""
    mode, target = node.array("nodes_modes"), node.array("leaf_targetids")
    require(((mode >= 0) & (mode < _LEAF)).all(), "a branch mode is unknown")
    n_splits, n_leaves = len(mode), len(target)

    def padded(column: Array, at_leaves: int = 0) -> Array:
        return np.append(column, np.full(n_leaves, at_leaves))

    def children(side: str) -> Array:
        child = node.array(f"nodes_{side}nodeids")
        is_leaf = node.array(f"nodes_{side}leafs") != 0
        exists = (child >= 0) & (child < np.where(is_leaf, n_leaves, n_splits))
        return padded(np.where(exists, child + n_splits * is_leaf, -1))

    return _Table(
        roots=node.array("tree_roots"),
        mode=padded(mode, _LEAF),
        feature=padded(node.array("nodes_featureids")),
        threshold=padded(node.array("nodes_splits", np.float64)),
        if_true=children("true"),
        if_false=children("false"),
        tracks_true=padded(_tracks_true(node, n_splits)),
        leaf_id=np.arange(-n_splits, n_leaves),
        weighted_node=n_splits + np.arange(n_leaves),
        target=target,
        weight=node.array("leaf_weights", np.float64),
    )


def _tracks_true(node: Node, count: int) -> Array:
    flags = node.array("nodes_missing_value_tracks_true")
    return flags if len(flags) else np.zeros(count, np.int64)


def _unfold(table: _Table) -> tuple[Array, Array, Array, Array]:
    """Follow the roots down, level by level.

    Return each node's place in the table, the bounds of the trees, and the children.
    """
    level, tree = table.roots, np.arange(len(table.roots))
    levels: list[tuple[Array, Array]] = []
    count = 0
    while len(level):
        require(0 <= level.min() <= level.max() < len(table.mode), "a node is missing")
        require(len(levels) < len(table.mode), "a branch leads back to itself")
        count += len(level)
        if count > len(table.mode) + MAX_COPIED_NODES or len(levels) > MAX_DEPTH:
            raise UnsupportedModelError(
                f"ONNX trees may be {MAX_DEPTH:,} levels deep, and their shared "
                f"branches may add {MAX_COPIED_NODES:,} nodes. These go beyond that."
            )
        levels.append((level, tree))
        is_split = table.mode[level] != _LEAF
        splits, tree = level[is_split], np.repeat(tree[is_split], 2)
        level = np.column_stack([table.if_true[splits], table.if_false[splits]]).ravel()

    origin, tree = map(np.concatenate, zip(*levels, strict=True))
    origin, bounds = (
        origin[np.argsort(tree, kind="stable")],
        bounds_of(np.bincount(tree)),
    )
    # Within a tree, the children of its kth split are now its nodes 2k + 1 and 2k + 2.
    is_split = table.mode[origin] != _LEAF
    before = bounds_of(is_split)
    k = before[:-1] - np.repeat(before[bounds[:-1]], np.diff(bounds))
    if_true, if_false = (np.where(is_split, 2 * k + side, LEAF) for side in (1, 2))
    return origin, bounds, if_true, if_false


def _entries(owner: Array, wanted: Array) -> tuple[Array, Array]:
    """Pair each place in `wanted` with the entries whose owner stands there."""
    order = np.argsort(owner, kind="stable")
    start, stop = (
        np.searchsorted(owner[order], wanted, side) for side in ("left", "right")
    )
    require(
        (stop - start).sum() <= len(owner) + 16 * MAX_COPIED_NODES,
        "its shared branches hold too much",
    )
    where, _ = expand_runs(start, stop - start)
    return np.repeat(np.arange(len(wanted)), stop - start), order[where]


def _members(node: Node, table: _Table, origin: Array) -> tuple[Array, Floats]:
    """List the values that the nodes test for equality."""
    equal = np.flatnonzero((table.mode == _EQUAL) | (table.mode == _NOT_EQUAL))
    listing = np.flatnonzero(table.mode == _MEMBER)
    listed = node.array("membership_values", np.float64)
    # A NaN ends each node's list.
    is_end = np.isnan(listed)
    number = np.cumsum(is_end)[~is_end]
    require((number < len(listing)).all(), "it has more lists than nodes to hold them")
    nodes, entries = _entries(np.append(equal, listing[number]), origin)
    return nodes, np.append(table.threshold[equal], listed[~is_end])[entries]


def _leaves(
    table: _Table, origin: Array, bounds: Array, n_scores: int
) -> tuple[Floats, Array, Array]:
    """Return the values, each tree's first score, and the scores that a tree fills.

    A leaf has one value if each tree serves one score.
    """
    require(
        ((table.target >= 0) & (table.target < n_scores)).all()
        and (table.weighted_node >= 0).all(),
        "a weight belongs to no score or no node",
    )
    leaves = np.flatnonzero(table.mode[origin] == _LEAF)
    leaf, entry = _entries(table.weighted_node, origin[leaves])
    target, tree = (
        table.target[entry],
        np.searchsorted(bounds, leaves, "right")[leaf] - 1,
    )
    first_margin = np.zeros(len(bounds) - 1, np.int64)
    first_margin[tree] = target
    is_narrow = (first_margin[tree] == target).all()
    if not is_narrow:
        first_margin[:] = 0
    values = leaf_table(len(leaves), 1 if is_narrow else n_scores)
    cells, is_given = (leaf, target - first_margin[tree]), np.zeros_like(values, bool)
    np.add.at(values, cells, table.weight[entry])
    is_given[cells] = True
    first_leaf = np.searchsorted(leaves, bounds[:-1])
    full_tree, column = np.nonzero(np.logical_and.reduceat(is_given, first_leaf))
    is_weighted = np.isin(np.arange(n_scores), first_margin[full_tree] + column)
    return values, first_margin, is_weighted
