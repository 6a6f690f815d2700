import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from tests.ops.support import (
    LAYOUTS,
    assert_identical,
    dense_of,
    random_sparse,
    random_values,
)

each_dtype = pytest.mark.parametrize(
    "dtype", ["float32", "float64", "complex64", "complex128"]
)


def adjoint_if(flag, matrix):
    return matrix.conj().T if flag else matrix


def assert_close(result, expected):
    tolerance = 1e4 * np.finfo(expected.dtype).eps
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, tolerance, tolerance)


@each_dtype
@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize("adjoint_b", [False, True])
@pytest.mark.parametrize("layout", ["c", "strided", "unaligned"])
def test_the_product_and_its_gradient(dtype, adjoint_a, adjoint_b, layout):
    rng = np.random.default_rng(0)
    a = random_sparse(rng, (9, 13), 400, dtype, canonical=False)
    left = adjoint_if(adjoint_a, dense_of(a))
    right = random_values(rng, (left.shape[1], 16), dtype)
    b, flags = LAYOUTS[layout](adjoint_if(adjoint_b, right)), (adjoint_a, adjoint_b)
    assert_close(ops.sparse_tensor_dense_matmul(a, b, *flags), left @ right)

    grad = LAYOUTS[layout](random_values(rng, (len(left), 16), dtype))
    a_grad, b_grad = ops.sparse_tensor_dense_matmul_grad(a, b, grad, *flags)
    assert_close(a_grad, adjoint_if(adjoint_a, grad @ right.conj().T)[*a.indices.T])
    assert_close(b_grad, adjoint_if(adjoint_b, left.conj().T @ grad))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_width_of_a_strip(dtype):
    rng = np.random.default_rng(0)
    a = random_sparse(rng, (6, 20), 70, dtype)
    dense = dense_of(a)
    for width in range(140):
        b, grad = (random_values(rng, (rows, width), dtype) for rows in (20, 6))
        assert_close(ops.sparse_tensor_dense_matmul(a, b), dense @ b)
        a_grad, _ = ops.sparse_tensor_dense_matmul_grad(a, b, grad)
        assert_close(a_grad, (grad @ b.T)[*a.indices.T])


@each_dtype
@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize("width", [1, 3, 77])
def test_threads_and_cpu_kernels_give_the_same_bits(
    run_every_way, dtype, canonical, width
):
    rng = np.random.default_rng(0)
    a = random_sparse(rng, (30, 30), 1500, dtype, canonical)
    b = random_values(rng, (30, width), dtype)
    assert_identical(run_every_way(lambda: ops.sparse_tensor_dense_matmul(a, b)))
    grads = run_every_way(lambda: ops.sparse_tensor_dense_matmul_grad(a, b, b))
    for results in zip(*grads, strict=True):
        assert_identical(results)


@pytest.mark.usefixtures("each_cpu_kernel")
def test_only_stored_entries_take_part():
    a = ops.SparseTensor([[0, 0], [1, 1]], [2.0, 0.0], [3, 2])
    product = ops.sparse_tensor_dense_matmul(a, np.repeat([[1], [np.inf]], 11, axis=1))
    assert_array_equal(product, np.repeat([[2], [np.nan], [0]], 11, axis=1))
