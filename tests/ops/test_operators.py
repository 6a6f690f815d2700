"""The attributes and operators of `SparseTensor`, against those of a dense array."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from forest.ops.tensor import COUNTS_ARE_EXACT, as_compressed
from tests.ops.support import assert_identical, dense_of, random_sparse, random_values

each_order = pytest.mark.parametrize("canonical", [False, True])


@each_order
@pytest.mark.parametrize("shape", [(9,), (4, 6), (2, 3, 5)])
def test_attributes(shape, canonical):
    a = random_sparse(np.random.default_rng(0), shape, 20, "int32", canonical)
    assert (a.shape, a.ndim, a.dtype) == (shape, len(shape), np.int32)
    assert a.nnz == a.T.nnz == len(a.indices)
    assert_array_equal(dense_of(a.T), dense_of(a).T, strict=True)
    assert a.T.indices.tolist() == sorted(a.T.indices.tolist())


@each_order
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("width", [(), (3,)])
def test_a_product_on_either_side(dtype, width, canonical):
    rng = np.random.default_rng(0)
    a = random_sparse(rng, (4, 6), 20, dtype, canonical)
    right, left = (random_values(rng, s, dtype) for s in ((6, *width), (*width, 4)))
    assert_allclose(a @ right, dense_of(a) @ right)
    assert_allclose(left @ a, left @ dense_of(a))
    assert_allclose(left.tolist() @ a, left @ dense_of(a))
    assert_allclose(right.T @ a.T, right.T @ dense_of(a).T)


@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize("adjoint_b", [False, True])
def test_a_vector_is_treated_as_one_column(adjoint_a, adjoint_b):
    rng, flags = np.random.default_rng(0), (adjoint_a, adjoint_b)
    a = random_sparse(rng, (5, 5), 20, "complex128")
    vector, grad = random_values(rng, (2, 5), "complex128")
    b = vector[None] if adjoint_b else vector[:, None]
    result = ops.sparse_tensor_dense_matmul(a, vector, *flags)
    expected = ops.sparse_tensor_dense_matmul(a, b, *flags)
    assert_array_equal(result, expected[:, 0], strict=True)
    grads = ops.sparse_tensor_dense_matmul_grad(a, vector, grad, *flags)
    expected = ops.sparse_tensor_dense_matmul_grad(a, b, grad[:, None], *flags)
    for result, column in zip(grads, expected, strict=True):
        assert_array_equal(result, column.ravel(), strict=True)


@each_order
@pytest.mark.parametrize("dtype", ["int32", "float32", "complex128"])
def test_sums_differences_and_multiples(dtype, canonical):
    rng = np.random.default_rng(0)
    a, b = (random_sparse(rng, (4, 6), 20, dtype, canonical) for _ in range(2))
    x, y = dense_of(a), dense_of(b)
    sparse_results = [a + b, a - b, b.to_scipy() - a, -a, a * 3, np.int64(3) * a]
    results = [*map(dense_of, sparse_results), a + y, y + a, a - y, y - a]
    expected = [x + y, x - y, y - x, -x, 3 * x, 3 * x, x + y, x + y, x - y, y - x]
    for result, dense in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_allclose(result, dense, atol=1e-5)
    for result in sparse_results:
        assert not np.shares_memory(result.indices, a.indices)
    assert_array_equal(dense_of(a), x)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        (lambda a: a * 0.5, TypeError),
        (lambda a: a * "2", TypeError),
        (lambda a: a * a, TypeError),
        (lambda a: a * np.ones((2, 2), "int32"), TypeError),
        (lambda a: a * 2**40, ValueError),
        (lambda a: a @ a, TypeError),
        (lambda a: a + np.int32(1), ValueError),
        (lambda a: a + np.ones((2, 2)), TypeError),
        (lambda a: a - ops.sparse_from_dense(np.ones(2, "int32")), ValueError),
    ],
)
def test_nothing_is_promoted_or_broadcast(expression, error):
    with pytest.raises(error):
        expression(ops.sparse_from_dense(np.eye(2, dtype="int32")))


def _through(make_alias):
    return lambda a: make_alias(a).indices.__setitem__((0, 1), 2)


CHANGES = {
    "an index": _through(lambda a: a),
    "an index of a shallow copy": _through(copy.copy),
    "an index of a fed tensor": _through(ops.sparse_placeholder("float64").feed),
    "an index of a multiple": _through(lambda a: a * 1),
    "all indices": lambda a: setattr(a, "indices", np.array([[2, 0], [0, 0], [1, 2]])),
    "a value": lambda a: a.values.__setitem__(1, 7),
    "all values": lambda a: setattr(a, "values", np.arange(3.0)),
    "the shape": lambda a: setattr(a, "dense_shape", (5, 3)),
}
MAKERS = {
    "from dense": lambda: ops.sparse_from_dense(np.eye(3)),
    "from lists": lambda: ops.SparseTensor([[0, 0], [1, 1], [2, 2]], [1.0] * 3, [3, 3]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("maker", MAKERS)
def test_a_tensor_that_is_used_again_follows_its_parts(maker, change):
    a, vector = MAKERS[maker](), np.array([1.0, 10, 100])
    for _ in range(3):
        assert_array_equal(a @ vector, vector)
    CHANGES[change](a)
    products = [a @ vector for _ in range(3)]
    assert_array_equal(products, [dense_of(a) @ vector] * 3)
    assert_array_equal(pickle.loads(pickle.dumps(a)) @ vector, products[0])


@pytest.mark.parametrize("sharing", ["the array", "its base", "a view"])
@pytest.mark.usefixtures("each_cpu_kernel")
def test_a_tensor_that_is_used_again_follows_the_callers_indices(sharing):
    indices, vector = np.array([[0, 0], [1, 1]]), np.array([1.0, 10])
    a = ops.SparseTensor(
        indices[:] if sharing == "its base" else indices, [1.0, 2.0], [2, 2]
    )
    if sharing == "a view":
        indices = a.indices[:]
    for _ in range(3):
        assert (a @ vector).tolist() == [1, 20]
    indices[1, 0] = 0
    assert (a @ vector).tolist() == [21, 0]
    indices[1, 1] = 0
    assert (a @ vector).tolist() == [3, 0]
    indices[1] = 2
    with pytest.raises(ValueError, match="outside shape"):
        a @ vector


@pytest.mark.parametrize("view", [lambda array: array, lambda array: array[:]])
def test_a_tensor_that_is_used_again_follows_weakly_held_indices(view):
    indices, vector = np.array([[0, 0], [1, 1]]), np.array([1.0, 10])
    a = ops.SparseTensor(view(indices), [1.0, 2.0], [2, 2])
    weak = weakref.ref(indices)
    del indices
    for _ in range(3):
        assert (a @ vector).tolist() == [1, 20]
    weak()[1, 0] = 0
    assert (a @ vector).tolist() == [21, 0]


def test_products_in_other_threads_leave_no_old_indices_behind():
    a, vector = ops.sparse_from_dense(np.eye(50)), np.arange(50.0)
    with ThreadPoolExecutor(3) as pool:
        for column in range(50):
            products = pool.map(a.__matmul__, [vector] * 12)
            a.indices[0, 1] = column
            assert (a @ vector)[0] == column
            assert {each[0] for each in products} <= {column - 1, column}


class NamedTensor(ops.SparseTensor):
    __slots__ = ("__dict__", "unit")


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_subclass_keeps_its_attributes_in_a_copy(duplicate):
    a = NamedTensor([[0, 1]], [2.0], [1, 2])
    a.name, a.unit = "distances", "km"
    twin = duplicate(a)
    assert (twin.name, twin.unit) == ("distances", "km")
    assert dense_of(twin).tolist() == [[0, 2]]


@pytest.mark.usefixtures("each_cpu_kernel")
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("count", [50, 400, 3000])
def test_compressing_changes_no_bit_of_a_product(dtype, count):
    rng = np.random.default_rng(0)
    a, vector = (
        random_sparse(rng, (40, 90), count, dtype),
        random_values(rng, 90, dtype),
    )
    matrix = a.to_scipy().tocsr()
    products = [a @ vector for _ in range(3)]
    assert_identical([*products, ops.sparse_tensor_dense_matmul(matrix, vector)])


@pytest.mark.parametrize("view", [np.copy, lambda array: array.copy()[:]])
def test_indices_are_compressed_once_the_caller_cannot_reach_them(view):
    indices, vector = view(np.array([[0, 0], [1, 1]])), np.ones(2)
    a = ops.SparseTensor(indices, [1.0, 2.0], [2, 2])
    assert [as_compressed(a), as_compressed(a)] == [None, None]
    del indices
    if COUNTS_ARE_EXACT:
        assert as_compressed(a).indices is as_compressed(a).indices
    else:
        assert as_compressed(a) is None
    assert (a @ vector).tolist() == [1, 2]
