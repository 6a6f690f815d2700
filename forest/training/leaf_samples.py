"""Find the training rows that each leaf of a fitted forest keeps."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Floats, Ints, bounds_of
from forest._runtime.threads import run_tasks

_LEAF = -1


class LeafSamples(NamedTuple):
    """Nodes are numbered through all trees, one tree after another.

    Attributes
    ----------
    rows : int32 array
        The rows that are kept, node by node. One that was drawn twice appears twice.
    sizes : int32 array of shape (n_nodes,)
    unseen_leaves : int32 array of shape (n_rows, n_trees)
        Each row's leaf, or -1 if the tree was trained on the row.
    """

    rows: Ints
    sizes: Ints
    unseen_leaves: Ints


def sample_leaves(
    trees: Sequence[Any],
    bags: Iterable[Array],
    X: Any,
    has_weight: Array,
    limit: int | None,
    n_threads: int,
) -> LeafSamples:
    """Keep at most `limit` of the rows of a tree's bag in each leaf, at random."""
    roots, drawn = first_nodes(trees), [bag.astype(np.int32) for bag in bags]
    unseen_leaves = np.empty((len(trees), X.shape[0]), np.int32)
    sizes = np.empty(roots[-1], np.int32)
    # Rows walk several times faster after similar ones, which took the same branches.
    order = trees[0].tree_.apply(X).argsort()
    ordered = X[order]

    def sample(index: int) -> None:
        tree, bag = trees[index], drawn[index]
        leaves = np.empty(len(order), np.int32)
        leaves[order] = tree.tree_.apply(ordered)
        unseen_leaves[index] = leaves + roots[index]
        unseen_leaves[index, bag] = -1
        bag = np.random.default_rng(tree.random_state).permutation(bag[has_weight[bag]])
        # Sorting one key is several times faster than a stable argsort.
        keys = np.sort(leaves[bag].astype(np.int64) << 32 | np.arange(len(bag)))
        owners, rows = keys >> 32, bag[keys & 0xFFFFFFFF]
        counts = np.bincount(owners, minlength=tree.tree_.node_count)
        if limit is not None:
            rows = rows[np.arange(len(rows)) - bounds_of(counts)[owners] < limit]
            counts = np.minimum(counts, min(limit, len(bag)))
        drawn[index], sizes[roots[index] : roots[index + 1]] = rows, counts

    run_tasks(sample, len(trees), n_threads)
    return LeafSamples(np.concatenate(drawn), sizes, unseen_leaves.T)


def first_nodes(trees: Sequence[Any]) -> Array:
    """Return the number of each tree's root, and then the number of all nodes."""
    return bounds_of([tree.tree_.node_count for tree in trees])


def count_leaves(trees: Sequence[Any]) -> int:
    return sum(tree.tree_.node_count + 1 for tree in trees) // 2


def monotonic_limits(tree: Any, constraints: Array) -> Floats:
    """Return a range for each node, within which any values keep the constraints."""
    left, right, means = tree.children_left, tree.children_right, tree.value[:, 0, 0]
    limits = np.tile([-np.inf, np.inf], (tree.node_count, 1))
    nodes = np.zeros(1, np.intp)
    while len(nodes := nodes[left[nodes] != _LEAF]):
        limits[left[nodes]] = limits[right[nodes]] = limits[nodes]
        signs = constraints[tree.feature[nodes]]
        held, rises = nodes[signs != 0], signs[signs != 0] > 0
        middle = np.clip((means[left[held]] + means[right[held]]) / 2, *limits[held].T)
        limits[np.where(rises, left[held], right[held]), 1] = middle
        limits[np.where(rises, right[held], left[held]), 0] = middle
        nodes = np.concatenate([left[nodes], right[nodes]])
    return limits
