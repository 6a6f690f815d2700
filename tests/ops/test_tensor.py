import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from forest import ops
from tests.ops.support import dense_of, random_sparse


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_from_scipy_is_canonical(form):
    tensor = random_sparse(
        np.random.default_rng(0), (7, 5), 30, "int32", canonical=False
    )
    matrix = tensor.to_scipy().asformat(form)
    for source in (matrix, sparse.coo_matrix(matrix)):
        converted = ops.SparseTensor.from_scipy(source)
        assert_array_equal(
            ops.sparse_to_dense(converted), dense_of(tensor), strict=True
        )


def test_from_scipy_sorts_entries_that_were_assigned_out_of_order():
    matrix = sparse.dok_array((2, 2))
    matrix[1, 0], matrix[0, 1] = 1, 2
    assert ops.SparseTensor.from_scipy(matrix).indices.tolist() == [[0, 1], [1, 0]]


def test_scipy_conversions_leave_their_source_alone():
    matrix = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    tensor = ops.SparseTensor.from_scipy(matrix)
    assert (tensor.indices.tolist(), tensor.values.tolist()) == (
        [[0, 0], [0, 2]],
        [2, 5],
    )
    assert matrix.indices.tolist() == [2, 0, 2]
    tensor.to_scipy().data[:] = 0
    assert tensor.values.all()


def test_a_tensor_shares_its_values_and_pickles():
    values = np.array([1.0, 2.0])
    tensor = ops.SparseTensor([[1], [0]], values, np.array([2]))
    ops.GradientDescent(values, lr=1).step([1.0, 1.0])
    copy = pickle.loads(pickle.dumps(tensor))
    assert (copy.dense_shape, dense_of(copy).tolist()) == ((2,), [1, 0])
    assert repr(copy) == "<SparseTensor of shape (2,) with 2 stored float64 values>"
    assert ops.SparseTensor([], [], [2, 0]).indices.shape == (0, 2)


@pytest.mark.parametrize("size", [4, 2**30, 2**62])
def test_reorder_is_a_stable_sort_for_any_size(size):
    indices = np.random.default_rng(0).integers(0, 4, (200, 2)) * (size // 4)
    result = ops.sparse_reorder(ops.SparseTensor(indices, np.arange(200), [size, size]))
    order = sorted(range(200), key=lambda entry: indices[entry].tolist())
    assert result.values.tolist() == order
    assert_array_equal(result.indices, indices[order])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.5]], [1.0], [2]), "indices must hold 64-bit integers"),
        ((np.uint64([[2**63]]), [1.0], [2]), "beyond int64"),
        (([[0]], ["a"], [2]), "values must be one of"),
        (([[0]], [1.0], [2**63]), "dense_shape must hold"),
        (([[0]], [1.0], 2), "dense_shape must be a list"),
        ((np.empty((1, 0), int), [1.0], []), "dense_shape must hold"),
        (([[0, 0], [1, 2]], [1.0, 1.0], [2, 2]), r"\[1, 2\], entry 1, is outside"),
    ],
)
def test_bad_parts(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.SparseTensor(*arguments)


def _set_index(entry, axis, index):
    return lambda tensor: tensor.indices.__setitem__((entry, axis), index)


ALTERATIONS = {
    "row too large": _set_index(-1, 0, 40),
    "column too large": _set_index(-1, 1, 2**62),
    "negative row": _set_index(0, 0, -1),
    "negative column": _set_index(300, 1, -(2**63)),
    "fewer values": lambda tensor: setattr(tensor, "values", tensor.values[:5]),
    "another rank": lambda tensor: setattr(tensor, "indices", tensor.indices[:, :1]),
    "smaller shape": lambda tensor: setattr(tensor, "dense_shape", (40, 3)),
}


@pytest.mark.usefixtures("each_cpu_kernel")
@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_every_op_notices_a_tensor_that_was_altered(alteration):
    a, good = (random_sparse(np.random.default_rng(0), (40, 40), 900) for _ in range(2))
    words = ops.SparseTensor(a.indices, a.values.astype(int), a.dense_shape)
    for tensor in (a, words):
        ALTERATIONS[alteration](tensor)
    dense = np.ones((40, 40))
    calls = [
        (ops.sparse_add, a, good),
        (ops.sparse_sparse_maximum, good, a),
        (ops.sparse_tensor_dense_add, a, dense),
        (ops.sparse_tensor_dense_add_grad, a, dense),
        (ops.sparse_tensor_dense_matmul, a, dense),
        *[(ops.sparse_tensor_dense_matmul, a, dense[0])] * 3,
        (ops.sparse_tensor_dense_matmul, a, dense[:, :0], True),
        (ops.sparse_tensor_dense_matmul, a, dense[:, :1], True),
        (ops.sparse_tensor_dense_matmul_grad, a, dense, dense),
        (ops.sparse_reorder, a),
        (ops.sparse_to_dense, a),
        (ops.edit_distance, words, words),
        (ops.tree_predictions, a, [[-1, 0]], [0], [[1, 1]]),
        (ops.sparse_placeholder("float64").feed, a),
    ]
    for op, *arguments in calls:
        with pytest.raises(ValueError, match=r"(?i)shape"):
            op(*arguments)
