import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from tests.ops.support import dense_of, random_sparse, random_values

REALS = ["float32", "float64", "int32", "int64"]
# Long enough to cross many blocks of the merge, with either operand running out first
each_pair = pytest.mark.parametrize(
    ("shape", "counts"),
    [
        ((3000,), (2000, 2000)),
        ((50, 60), (1500, 3)),
        ((50, 60), (0, 1500)),
        ((16, 32), (9000, 9000)),
        ((40, 50), (14000, 14000)),  # long runs at the same places
        ((9, 10, 11), (300, 900)),
    ],
)


def pair_of(shape, counts, dtype):
    rng = np.random.default_rng(0)
    return [random_sparse(rng, shape, count, dtype) for count in counts]


def stored(tensor):
    mask = np.zeros(tensor.dense_shape, bool)
    mask[tuple(tensor.indices.T)] = True
    return mask


def assert_entries(tensor, mask, dense):
    assert_array_equal(tensor.indices, np.argwhere(mask), strict=True)
    assert_array_equal(tensor.values, dense[mask], strict=True)


@each_pair
@pytest.mark.parametrize("dtype", [*REALS, "complex64", "complex128"])
@pytest.mark.parametrize("thresh", [0, 3, 1000])
def test_a_sum_and_its_gradient(shape, counts, dtype, thresh):
    a, b = pair_of(shape, counts, dtype)
    total = dense_of(a) + dense_of(b)
    is_dropped = stored(a) & stored(b) & (np.abs(total) < thresh)
    is_kept = (stored(a) | stored(b)) & ~is_dropped
    result = ops.sparse_add(a, b, thresh)
    assert_entries(result, is_kept, total)

    grad = random_values(np.random.default_rng(1), shape, dtype) * is_kept
    grads = ops.sparse_add_grad(grad[is_kept], a.indices, b.indices, result.indices)
    for operand, each in zip((a, b), grads, strict=True):
        assert_array_equal(each, grad[stored(operand)], strict=True)


@each_pair
@pytest.mark.parametrize("dtype", REALS)
def test_minimum_and_maximum(shape, counts, dtype):
    a, b = pair_of(shape, counts, dtype)
    if "float" in dtype:
        a.values[::7] = b.values[::5] = np.nan
    mask, dense = stored(a) | stored(b), (dense_of(a), dense_of(b))
    assert_entries(ops.sparse_sparse_maximum(a, b), mask, np.maximum(*dense))
    assert_entries(ops.sparse_sparse_minimum(a, b), mask, np.minimum(*dense))


def test_shapes_beyond_64_bits():
    small = pair_of((8, 8, 8), (400, 300), "float64")
    a, b = (ops.SparseTensor(x.indices << 59, x.values, [2**62] * 3) for x in small)
    expected, result = ops.sparse_add(*small, 2), ops.sparse_add(a, b, 2)
    assert_array_equal(result.indices, expected.indices << 59)
    assert_array_equal(result.values, expected.values)
    for ours, theirs in zip(
        ops.sparse_add_grad(result.values, a.indices, b.indices, result.indices),
        ops.sparse_add_grad(result.values, *(x.indices for x in (*small, expected))),
        strict=True,
    ):
        assert_array_equal(ours, theirs)
    b.indices[-1] = b.indices[0]
    with pytest.raises(ValueError, match="indices of b must strictly increase"):
        ops.sparse_add(a, b)


@pytest.mark.parametrize("entry", [1, 255, 256, 257, 599])
def test_a_repeat_is_found_wherever_it_is(entry):
    good, bad = (
        ops.SparseTensor(np.arange(600)[:, None], np.ones(600), [600]) for _ in range(2)
    )
    bad.indices[entry] -= 1
    for a, b, name in ((bad, good, "a"), (good, bad, "b")):
        with pytest.raises(ValueError, match=rf"of {name} .* follows \[{entry - 1}\]"):
            ops.sparse_add(a, b)


def test_integers_wrap_as_in_numpy():
    a = ops.SparseTensor([[0]], np.int32([2**30]), [1])
    assert ops.sparse_add(a, a, thresh=5).values.tolist() == [-(2**31)]


def test_a_dense_operand_on_either_side():
    rng = np.random.default_rng(0)
    a, b = random_sparse(rng, (4, 5), 60, canonical=False), rng.normal(size=(5, 4)).T
    assert_allclose(ops.sparse_add(a, b), dense_of(a) + b)
    assert_allclose(ops.sparse_add(b, a), dense_of(a) + b)
    with pytest.raises(ValueError, match="a or b must be a SparseTensor"):
        ops.sparse_add(b, b)


def test_gradients_take_lists_but_no_negative_index():
    a_grad, b_grad = ops.sparse_add_grad([5.0], [[1, 2]], [], [[1, 2]])
    assert (a_grad.tolist(), b_grad.tolist()) == ([5], [])
    with pytest.raises(ValueError, match="outside"):
        ops.sparse_add_grad([5.0], [[-1]], [[0]], [[0]])
    with pytest.raises(ValueError, match="one rank"):
        ops.sparse_add_grad([5.0], [[0, 0]], [[0]], [[0]])
