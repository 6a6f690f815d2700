import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from forest import ops
from tests.ops.support import LAYOUTS, assert_identical

pytestmark = pytest.mark.filterwarnings("error")

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_alpha = pytest.mark.parametrize("alpha", [1, 1.2, 1.5, 1.9, 2, 3])
# On both sides of a vector, a tile, and the point where peaks give a first bound
WIDTHS = [1, 2, 7, 10, 48, 49, 100, 1001]
TOLERANCE = {"float32": 2e-6, "float64": 1e-12}


def logits_of(dtype, width, scale=1.0, n_rows=35):
    rng = np.random.default_rng(width)
    return (scale * rng.normal(size=(n_rows, width))).astype(dtype)


def by_bisection(logits, alpha):
    z = logits.astype(float)
    if alpha == 1:
        return softmax(z, axis=-1)
    scores = (alpha - 1) * (z - z.max(axis=-1, keepdims=True))
    low, high = np.full((len(z), 1), -1.0), np.zeros((len(z), 1))
    for _ in range(80):
        middle = (low + high) / 2
        p = np.maximum(scores - middle, 0) ** (1 / (alpha - 1))
        is_low = p.sum(axis=-1, keepdims=True) >= 1
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return p / p.sum(axis=-1, keepdims=True)


@each_dtype
@each_alpha
@pytest.mark.parametrize("scale", [1e-3, 0.1, 3])
def test_the_output_is_the_defined_point_of_the_simplex(dtype, alpha, scale):
    for width in WIDTHS:
        z = logits_of(dtype, width, scale, n_rows=35 if width < 100 else 5)
        p, expected = ops.entmax(z, alpha), by_bisection(z, alpha)
        assert p.dtype == dtype
        assert p.min() >= 0
        assert_allclose(p.sum(axis=1, dtype=float), 1, TOLERANCE[dtype])
        assert_allclose(p, expected, rtol=0, atol=TOLERANCE[dtype])
        assert not p[expected == 0].any()


@each_dtype
@each_alpha
@pytest.mark.parametrize("width", [10, 300])
def test_shifts_and_permutations(dtype, alpha, width):
    # On a grid, so that the shift rounds nothing away.
    z = np.round(64 * logits_of(dtype, width)) / 64
    p = ops.entmax(z, alpha)
    assert_array_equal(ops.entmax(z + 4096, alpha), p)
    order = np.random.default_rng(0).permutation(width)
    assert_allclose(ops.entmax(z[:, order], alpha), p[:, order], atol=TOLERANCE[dtype])


@each_dtype
@each_alpha
@pytest.mark.parametrize("width", [10, 300])
def test_limits_of_scale(dtype, alpha, width):
    z = logits_of(dtype, width)
    assert_allclose(ops.entmax(1e-20 * z, alpha), 1 / width, 1e-6)
    winners = ops.one_hot(z.argmax(axis=1), width, dtype=dtype)
    largest = z / np.abs(z).max() * np.finfo(dtype).max
    for huge in (1e9 * z, largest):
        assert_array_equal(ops.entmax(huge, alpha), winners)
    for extreme in (np.finfo(dtype).min, np.finfo(dtype).max):
        assert_allclose(ops.entmax(np.full(width, extreme), alpha), 1 / width, 1e-6)


def test_limits_of_alpha():
    z = logits_of("float64", 20)
    assert_allclose(ops.entmax(z, 1 + 1e-12), softmax(z, axis=1), 1e-9)
    for alpha in (1.5, 2):
        for near in (alpha - 1e-12, alpha + 1e-12):
            assert_allclose(ops.entmax(z, near), ops.entmax(z, alpha), atol=1e-10)
    for alpha in (500, 1e300):
        assert_array_equal(ops.entmax(np.float32([0, -1, 0]), alpha), [0.5, 0, 0.5])


@pytest.mark.parametrize("alpha", [3, 10, 40])
@pytest.mark.parametrize("share", [0.3, 0.01, 1e-3])
def test_a_small_share_at_a_large_alpha(alpha, share):
    # These logits give the two shares, though one gap is below the threshold's ulp.
    p = np.array([1 - share, share])
    assert_allclose(ops.entmax(p ** (alpha - 1) / (alpha - 1), alpha), p, atol=1e-12)
    slope = 1 / (p ** (alpha - 2)).sum()
    assert_allclose(ops.entmax_grad(p, [0.7, 0.2], alpha), [slope / 2, -slope / 2])


@each_dtype
@pytest.mark.parametrize("padding", [0, 60])
def test_an_entry_on_the_threshold_gets_exactly_zero(dtype, padding):
    def padded(values, fill):
        return np.array(values + [fill] * padding, dtype)

    p = ops.sparsemax(padded([1, 1, 0.5], -9))
    assert_array_equal(p, padded([0.5, 0.5, 0], 0))
    p = ops.entmax15(padded([1, 1, 1, 1, 0], -9))
    assert_array_equal(p, padded([0.25] * 4 + [0], 0))


@each_dtype
@each_alpha
@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.usefixtures("each_cpu_kernel")
def test_masks_and_slices_without_an_answer(dtype, alpha, width):
    z = logits_of(dtype, width, 0.01, n_rows=6)
    clean = ops.entmax(z, alpha)
    z[0, 1], z[1, -1], z[2, 0], z[3], z[4, 2:] = (
        np.nan,
        np.nan,
        np.inf,
        -np.inf,
        -np.inf,
    )
    p = ops.entmax(z, alpha)
    assert np.isnan(p[:4]).all()
    assert_allclose(p[4], np.pad(ops.entmax(z[4, :2], alpha), (0, width - 2)), 1e-6)
    assert_array_equal(p[5], clean[5])

    grad = ops.entmax_grad(p, np.where(p == 0, np.inf, p), alpha)
    assert np.isnan(grad[:4]).all()
    assert np.isfinite(grad[4:]).all()
    assert not grad[4, 2:].any()


@each_dtype
@each_alpha
@pytest.mark.parametrize("width", [6, 70])
def test_gradients_match_finite_differences(dtype, alpha, width):
    z = logits_of(dtype, width, 0.5, n_rows=3)
    grad = np.random.default_rng(1).normal(size=z.shape).astype(dtype)
    steps = 1e-7 * np.eye(width)[:, None]
    slopes = (ops.entmax(z + steps, alpha) - ops.entmax(z - steps, alpha)) / 2e-7
    result = ops.entmax_grad(ops.entmax(z, alpha), grad, alpha)
    assert result.dtype == dtype
    assert_allclose(result, (slopes * grad).sum(axis=-1).T, atol=1e-5)


def test_a_gradient_needs_only_the_saved_output(monkeypatch):
    monkeypatch.delattr("forest.ops._simplex.forward")
    p, grad = [0.36, 0.64, 0], [1.0, 8.0, 5.0]
    assert_allclose(ops.sparsemax_grad(p, grad), [-3.5, 3.5, 0])
    assert_allclose(ops.entmax15_grad(p, grad), [-2.4, 2.4, 0])


@each_dtype
@pytest.mark.parametrize("width", [3, 21])
def test_the_loss_and_its_gradient(dtype, width):
    def loss(z, q):
        return ops.sparsemax_loss(z, ops.sparsemax(z), q.astype(z.dtype))

    z = logits_of(dtype, width)
    p, q = ops.sparsemax(z), ops.sparsemax(z[::-1])
    expected = (p * (z - p / 2) + q * (q / 2 - z)).sum(axis=1)
    assert_allclose(loss(z, q), expected, atol=2 * TOLERANCE[dtype])
    assert loss(z, q).min() >= 0
    assert not loss(z, p).any()

    weights = np.arange(len(z), dtype=dtype)
    slopes = [(loss(z + h, q) - loss(z - h, q)) / 2e-6 for h in 1e-6 * np.eye(width)]
    result = ops.sparsemax_loss_grad(p, q, weights)
    assert_allclose(result, (weights * slopes).T, atol=1e-4)


def loss_of(name, logits, labels):
    return getattr(ops, f"{name}_loss")(logits, getattr(ops, name)(logits), labels)


def test_the_entmax_loss_is_zero_at_its_labels_and_has_its_gradient():
    z, weights = logits_of("float64", 9), np.arange(35.0)
    p, q = ops.entmax15(z), ops.entmax15(z[::-1])
    assert not loss_of("entmax15", z, p).any()
    slopes = [
        (loss_of("entmax15", z + h, q) - loss_of("entmax15", z - h, q)) / 2e-6
        for h in 1e-6 * np.eye(9)
    ]
    result = ops.entmax15_loss_grad(p, q, weights)
    assert_allclose(result, (weights * slopes).T, atol=1e-6)


@each_dtype
@pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
def test_class_numbers_stand_for_one_hot_rows(dtype, name):
    z, classes = logits_of(dtype, 7), np.arange(35, dtype="uint8") % 7
    p, loss_grad = getattr(ops, name)(z), getattr(ops, f"{name}_loss_grad")
    forms = [ops.one_hot(classes, 7, dtype=dtype), classes, classes.tolist()]
    assert_identical([loss_of(name, z, labels) for labels in forms])
    assert_identical([loss_grad(p, labels, z[:, 0]) for labels in forms])
    assert_array_equal(loss_of(name, z[:0], []), np.empty(0, dtype), strict=True)


@each_dtype
@pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
def test_the_loss_of_masked_and_invalid_rows(dtype, name):
    z = np.array([[1, -np.inf], [1, -np.inf], [np.nan, 0], [1e30, 0]], dtype)
    expected = np.array([0, np.inf, np.nan, 0], dtype)
    assert_array_equal(loss_of(name, z, [0, 1, 0, 0]), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_of_any_layout(layout, axis):
    z = logits_of("float32", 60, n_rows=12).reshape(3, 4, 60)
    p = ops.entmax15(LAYOUTS[layout](z), axis)
    assert_array_equal(p, np.apply_along_axis(ops.entmax15, axis, z))
    assert_array_equal(ops.entmax15(z.astype(">f4"), axis), p)
    grad = ops.entmax15_grad(p, LAYOUTS[layout](z), axis)
    last = ops.entmax15_grad(*(np.moveaxis(each, axis, -1) for each in (p, z)))
    assert_array_equal(np.moveaxis(grad, axis, -1), last)


@each_dtype
@pytest.mark.parametrize("width", [10, 500])
@pytest.mark.parametrize("alpha", [1.3, 1.5, 2])
def test_threads_and_cpu_kernels_give_the_same_bits(run_every_way, dtype, width, alpha):
    z = logits_of(dtype, width, 0.2, n_rows=100)
    p = ops.entmax(z, alpha)
    assert_identical(run_every_way(lambda: ops.entmax(z, alpha)))
    assert_identical(run_every_way(lambda: ops.entmax_grad(p, z, alpha)))
    assert_identical(run_every_way(lambda: ops.sparsemax_loss(z, p, p[::-1])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.sparsemax([1, 2]), "must be one of float32, float64, got int"),
        (lambda: ops.sparsemax(1.0), "out of bounds"),
        (lambda: ops.sparsemax([1.0], axis=None), "axis must be an integer"),
        (lambda: ops.entmax([1.0], np.nan), "alpha must be finite"),
        (lambda: ops.entmax([1.0], [1.5]), "alpha must have rank 0"),
        (lambda: ops.sparsemax_loss([1.0], [1.0], [1.0]), "must have rank 2"),
        (lambda: ops.sparsemax_loss_grad([[1.0]], [[1.0]], 1.0), "must be equal"),
        (lambda: loss_of("sparsemax", [[1.0]], [1]), r"is 1, outside \[0, 1\)"),
        (lambda: loss_of("entmax15", [[1.0]], [-1]), r"labels\[0\] is -1"),
        (lambda: loss_of("entmax15", [[1.0]], [0, 0]), "must be equal"),
        (lambda: loss_of("entmax15", [[1.0]], [0.5]), "must hold 64-bit integers"),
        (lambda: ops.sparsemax(np.broadcast_to(0.0, 2**31)), "A slice may have"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
