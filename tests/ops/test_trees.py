import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from tests.ops.support import LAYOUTS, assert_identical

N_FEATURES = 6


def random_tree(rng, n_splits):
    tree = np.array([[-1, 99]] * (2 * n_splits + 1) + [[-2, -5], [10**9, 0]], np.int32)
    leaves = [0]
    for left in range(1, 2 * n_splits, 2):
        tree[leaves.pop(rng.integers(len(leaves)))] = left, rng.integers(N_FEATURES)
        leaves += [left, left + 1]
    return tree, rng.integers(-1, 2, len(tree)), rng.integers(0, 8, (len(tree), 4))


def predict_row(row, tree, thresholds, weights, enough, flags):
    node, parent = 0, None
    while tree[node, 0] != -1:
        left, feature = tree[node]
        x, t = row[feature], thresholds[node]
        node, parent = left + (x != t if flags[feature] else x > t), node
    total = weights[node].astype(float)
    if parent is not None and total[0] < enough:
        total += min(1, (enough - total[0]) / weights[parent, 0]) * weights[parent]
    return total[1:] / total[0]


@pytest.mark.parametrize("n_splits", [0, 1, 60])
@pytest.mark.parametrize("enough", [0, 4.5])
def test_dense_and_sparse_rows_follow_the_definition(run_every_way, n_splits, enough):
    rng = np.random.default_rng(n_splits)
    model = *random_tree(rng, n_splits), enough, [0, 1, 0, 0, 1, 0]
    X = rng.choice([-1, 0, 0, 0, 0.5, 1, np.nan], (203, N_FEATURES))
    X[::9] = 0
    with np.errstate(all="ignore"):
        expected = [predict_row(row, *model) for row in X]
    result = ops.tree_predictions(X, *model)
    assert_allclose(result, expected, 1e-6)
    for rows in (ops.sparse_from_dense(X), *(lay(X) for lay in LAYOUTS.values())):
        results = run_every_way(lambda rows=rows: ops.tree_predictions(rows, *model))
        assert_identical([result, *results])


def test_a_deep_tree_whose_nodes_have_two_parents():
    # It has 2**100000 paths, so neither recursion nor a visit of each would end.
    tree = np.zeros((200_001, 2), int)
    tree[:, 0] = (np.arange(len(tree)) + 1) // 2 * 2 + 1
    tree[-2:, 0] = -1
    weights = np.column_stack([np.ones(len(tree)), np.arange(len(tree))])
    result = ops.tree_predictions([[0], [1]], tree, np.zeros(len(tree)), weights)
    assert_array_equal(result, [[199_999], [200_000]])


def test_sparse_rows_may_be_very_wide():
    rows = ops.SparseTensor([[1, 2**31 - 1], [2, 2**62 - 1]], [1.0, 1.0], [3, 2**62])
    tree = [[1, 2**31 - 1], [-1, 0], [-1, 0]]
    result = ops.tree_predictions(rows, tree, [0, 0, 0], [[2, 0], [1, 3], [1, 4]])
    assert result.tolist() == [[3], [4], [3]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ([0, 0], "part of a cycle"),
        ([2, 0], "part of a cycle"),
        ([4, 0], "child outside the table"),
        ([2**63 - 1, 0], "child outside the table"),
        ([-2, 0], "neither a leaf nor a split"),
        ([3, 1], "beyond the input's 1 features"),
        ([3, -1], "beyond the input's 1 features"),
    ],
)
def test_a_fault_is_refused_even_if_no_row_meets_it(node, message):
    tree = [[1, 0], [-1, 0], node, [-1, 0], [-1, 0]]
    with pytest.raises(ValueError, match=f"Node 2 .*{message}"):
        ops.tree_predictions([[-1]], tree, np.zeros(5), np.ones((5, 2)))
