"""Cut trees back to the splits that matter most."""

from dataclasses import replace

import numpy as np

from forest._arrays import Array, Floats
from forest.core.ensemble import LEAF, NO_SET, Ensemble


class Hierarchy:
    """An ensemble's splits, level by level, and the children of every node."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._is_leaf = ensemble.is_leaf
        bounds = ensemble.tree_bounds
        roots = np.repeat(bounds[:-1], np.diff(bounds))
        self.left, self.right = roots + ensemble.left, roots + ensemble.right
        self.levels: list[Array] = []
        nodes = bounds[:-1]
        while len(splits := nodes[~ensemble.is_leaf[nodes]]):
            self.levels.append(splits)
            nodes = np.column_stack([self.left[splits], self.right[splits]]).ravel()

    def totals(self, of_leaves: Array) -> Floats:
        """Give each node the sum over the leaves below it."""
        totals = np.zeros((len(self._is_leaf), *of_leaves.shape[1:]))
        totals[self._is_leaf] = of_leaves
        for splits in reversed(self.levels):
            totals[splits] = totals[self.left[splits]] + totals[self.right[splits]]
        return totals


def prune(ensemble: Ensemble, weights: Floats, max_nodes: int) -> Ensemble:
    """Keep the best splits of all trees, and give each new leaf the mean of its own.

    `weights` holds a positive number of rows for each leaf. A tree that keeps no split
    is left out, and its mean is added to `start`.
    """
    hierarchy = Hierarchy(ensemble)
    cover = hierarchy.totals(weights)
    means = hierarchy.totals(weights[:, None] * ensemble.values) / cover[:, None]

    ranked = _rank_splits(hierarchy, cover, means)
    roots = ensemble.tree_bounds[:-1]
    n_nodes = np.cumsum(2 + np.isin(ranked, roots))
    splits = ranked[: np.searchsorted(n_nodes, max_nodes, side="right")]
    is_split, is_kept = np.zeros((2, ensemble.n_nodes), dtype=bool)
    is_split[splits] = is_kept[splits] = True
    is_kept[hierarchy.left[splits]] = is_kept[hierarchy.right[splits]] = True
    is_kept[0] |= not len(splits)

    start, first_margin = np.array(ensemble.start), np.asarray(ensemble.first_margin)
    is_dropped = ~is_kept[roots]
    margins = first_margin[is_dropped, None] + np.arange(means.shape[1])
    np.add.at(start, margins, means[roots[is_dropped]])
    smaller = _subset(ensemble, is_kept, is_split, means[is_kept & ~is_split])
    return replace(smaller, start=start)


def keep_trees(ensemble: Ensemble, is_chosen: Array) -> Ensemble:
    """Drop the other trees, and change nothing else."""
    is_kept = np.repeat(is_chosen, np.diff(ensemble.tree_bounds))
    values = ensemble.values[is_kept[ensemble.is_leaf]]
    return _subset(ensemble, is_kept, ~ensemble.is_leaf, values)


def _rank_splits(hierarchy: Hierarchy, cover: Floats, means: Floats) -> Array:
    """Sort the splits from best to worst, each after its parent.

    A split gains the squared change that it makes to the predictions of its rows, and
    is worth the largest gain that it leads to.
    """
    worth = np.zeros(len(cover))
    for splits in reversed(hierarchy.levels):
        left, right = hierarchy.left[splits], hierarchy.right[splits]
        distance = np.square(means[left] - means[right]).sum(axis=1)
        gain = distance * cover[left] * cover[right] / cover[splits]
        worth[splits] = np.maximum(gain, np.maximum(worth[left], worth[right]))
    splits = np.concatenate([np.empty(0, np.intp), *hierarchy.levels])
    return splits[np.argsort(-worth[splits], kind="stable")]


def _subset(
    ensemble: Ensemble, is_kept: Array, is_split: Array, values: Floats
) -> Ensemble:
    kept = np.flatnonzero(is_kept)
    is_split, numbers = is_split[kept], np.cumsum(is_kept) - 1
    old_roots = ensemble.tree_bounds[:-1]
    trees = is_kept[old_roots]
    bounds = np.append(numbers[old_roots[trees]], len(kept))
    roots = np.repeat(old_roots[trees], np.diff(bounds))
    left, right = (
        np.where(is_split, numbers[roots + children[kept]] - numbers[roots], LEAF)
        for children in (ensemble.left, ensemble.right)
    )
    sets, cover = ensemble.value_set, ensemble.cover
    return replace(
        ensemble,
        tree_bounds=bounds,
        left=left,
        right=right,
        feature=ensemble.feature[kept],
        threshold=ensemble.threshold[kept],
        missing_left=ensemble.missing_left[kept],
        value_set=None if sets is None else np.where(is_split, sets[kept], NO_SET),
        values=values,
        first_margin=np.asarray(ensemble.first_margin)[trees],
        cover=None if cover is None else cover[kept],
        leaf_id=None,
    )
