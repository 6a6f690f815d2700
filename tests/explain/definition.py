"""Shapley values and interactions, worked out from every subset of the players."""

import math
import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np

from forest.core import reference
from forest.core.ensemble import LEAF
from forest.core.schema import Schema
from forest.core.tasks import Regression
from forest.engine.layout import lay_out
from tests.engine.random_models import grow
from tests.support import forest_from, stump


def forest_of(ensemble, n_jobs=1):
    return forest_from(lay_out(ensemble), n_jobs)


def expected_margins(ensemble, X, known):
    """Follow each row where a split's feature is known, and the covers elsewhere."""
    values, missing = reference._read(ensemble.schema, X)
    leaf_number = np.cumsum(ensemble.is_leaf) - 1
    sums = np.tile(ensemble.start, (len(values), 1))
    for root, first in zip(ensemble.tree_bounds, ensemble.first_margin, strict=False):
        waiting = [(root, np.ones(len(values)))]
        while waiting:
            node, weight = waiting.pop()
            if ensemble.is_leaf[node]:
                given = ensemble.values[leaf_number[node]]
                sums[:, first : first + len(given)] += np.outer(weight, given)
                continue
            left, right = root + ensemble.left[node], root + ensemble.right[node]
            total = ensemble.cover[left] + ensemble.cover[right]
            share = ensemble.cover[right] / total if total else 0.5
            if (feature := ensemble.feature[node]) in known:
                nodes = np.full(len(values), node)
                share = np.where(
                    missing[:, feature],
                    ~ensemble.missing_left[node],
                    reference._goes_right(ensemble, nodes, values[:, feature]),
                )
            waiting += [(left, weight * (1 - share)), (right, weight * share)]
    return sums / ensemble.divisor + ensemble.offset


def worth_of_subsets(worth, n):
    subsets = [frozenset(s) for k in range(n + 1) for s in combinations(range(n), k)]
    return {known: worth(known) for known in subsets}


def shapley_values(worth, n):
    """Return each player's value along a new last axis, and then the bias."""
    worths = worth_of_subsets(worth, n)
    values = [
        sum(
            (worths[known | {i}] - worths[known]) / n / math.comb(n - 1, len(known))
            for known in worths
            if i not in known
        )
        for i in range(n)
    ]
    return np.stack([*values, worths[frozenset()]], axis=-1)


def shapley_interactions(worth, n):
    """Give each of a pair half its interaction index, and the diagonal the rest."""
    worths, values = worth_of_subsets(worth, n), shapley_values(worth, n)
    pairs = np.zeros((*values.shape, n + 1))
    for i, j in combinations(range(n), 2):
        pairs[..., i, j] = pairs[..., j, i] = sum(
            (worths[s | {i, j}] - worths[s | {i}] - worths[s | {j}] + worths[s])
            / (2 * (n - 1) * math.comb(n - 2, len(s)))
            for s in worths
            if not s & {i, j}
        )
    pairs[..., range(n + 1), range(n + 1)] = values - pairs.sum(axis=-1)
    return pairs


def mean_of_hybrids(predict, X, background, known):
    """Predict with the known columns from each row and the rest from the background."""
    is_known = np.isin(np.arange(X.shape[1]), list(known))
    hybrids = np.where(is_known, X[:, np.newaxis], background).reshape(-1, X.shape[1])
    return predict(hybrids).reshape(len(X), len(background), -1).mean(axis=1)


def explainable(ensemble):
    random = np.random.default_rng(ensemble.n_nodes)
    cover = random.choice(
        [0, 1, 2.5, 70, 0.1][: random.integers(4, 6)], ensemble.n_nodes
    )
    cover[ensemble.tree_bounds[:-1]] = 1
    task = Regression(n_margins=ensemble.task.n_margins)
    return replace(ensemble, linear=None, cover=cover, task=task)


def narrowed(ensemble, X):
    """Fold a random model onto so few features that every subset can be tried."""
    n_features = min(ensemble.schema.n_features, 2 if ensemble.n_nodes > 400 else 5)
    ranges = ensemble.schema.missing_ranges
    schema = replace(
        ensemble.schema,
        n_features=n_features,
        missing_ranges=None if ranges is None else ranges[:n_features],
    )
    feature = ensemble.feature % n_features
    return replace(ensemble, schema=schema, feature=feature), X[:, :n_features]


def random_tree(n_splits, bushiness, n_features, width=1):
    """A tree that tests each feature once, as far as they go round."""
    random = np.random.default_rng(0)
    left, right = grow(random, n_splits, bushiness)
    feature = np.zeros(len(left), int)
    feature[left != LEAF] = np.arange(n_splits) % n_features
    return stump(
        schema=Schema(n_features),
        task=Regression(n_margins=width),
        tree_bounds=[0, len(left)],
        left=left,
        right=right,
        feature=feature,
        threshold=random.normal(size=len(left)),
        values=random.normal(size=(np.sum(left == LEAF), width)),
        cover=random.random(len(left)),
    )


def peak_bytes(call, X):
    tracemalloc.start()
    try:
        call(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
