"""Out-of-bag predictions, for which the engine finds the leaves."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forest._arrays import Array, Floats

# The leaves of so many rows and trees are held at once.
_MAX_LEAVES = 2**22


def predict_out_of_bag(
    estimator: Any, X: Any, find_leaves: Callable[[Sequence[Any]], Array]
) -> Floats | None:
    """Average each row's values over the trees whose sample left it out.

    The result has the shape (rows, classes, outputs), and is added up in the order of
    the trees. It is None if some row is in every sample, or if the trees do not all
    fit the data, as after a warm start on other columns or classes.
    """
    trees, (n_rows, n_columns) = estimator.estimators_, X.shape
    n_classes = set(getattr(estimator, "n_classes_", [1]))
    shape = (estimator.n_outputs_, max(n_classes))
    if len(n_classes) > 1 or any(
        (tree.tree_.value.shape[1:], tree.n_features_in_) != (shape, n_columns)
        for tree in trees
    ):
        return None
    samples = estimator._get_estimators_indices()
    sums = np.zeros((n_rows, *shape))
    counts = np.zeros(n_rows, np.int64)
    step = max(_MAX_LEAVES // n_rows, 1)
    for start in range(0, len(trees), step):
        group = trees[start : start + step]
        for tree, leaves in zip(group, find_leaves(group).T, strict=True):
            is_left_out = np.ones(n_rows, bool)
            is_left_out[next(samples)] = False
            rows = np.flatnonzero(is_left_out)
            values = tree.tree_.value.take(leaves.take(rows), axis=0)
            values += sums.take(rows, axis=0)
            sums[rows] = values
            counts += is_left_out
    if not counts.all():
        return None
    sums /= counts[:, np.newaxis, np.newaxis]
    return np.ascontiguousarray(sums.transpose(0, 2, 1))
