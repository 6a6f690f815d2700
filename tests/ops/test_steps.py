"""The steps and the optimizer classes, against their equations in NumPy."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from forest.ops._stepping import BUFFER_SIZE
from forest.ops.rules import SIGNATURES
from tests.ops.support import LAYOUTS, assert_identical


def prox(o, u, rate):
    return np.sign(u) * np.maximum(abs(u) - rate * o.l1, 0) / (1 + rate * o.l2)


# Each takes an optimizer, for its settings, and returns the state after the gradient.
def gradient_descent(o, g, var):
    return [var - o.lr * g]


def proximal_gradient_descent(o, g, var):
    return [prox(o, var - o.lr * g, o.lr)]


def adadelta(o, g, var, accum, accum_update):
    accum = o.rho * accum + (1 - o.rho) * g**2
    u = g * np.sqrt((accum_update + o.epsilon) / (accum + o.epsilon))
    return var - o.lr * u, accum, o.rho * accum_update + (1 - o.rho) * u**2


def adagrad(o, g, var, accum):
    return var - o.lr * g / np.sqrt(accum + g**2), accum + g**2


def proximal_adagrad(o, g, var, accum):
    rate = o.lr / np.sqrt(accum + g**2)
    return prox(o, var - rate * g, rate), accum + g**2


def ftrl(o, g, var, accum, linear):
    n, p = accum + g**2, -o.lr_power
    linear = linear + g - var * (n**p - accum**p) / o.lr
    weight = (np.sign(linear) * o.l1 - linear) / (n**p / o.lr + 2 * o.l2)
    return np.where(abs(linear) > o.l1, weight, 0), n, linear


def momentum(o, g, var, accum):
    accum = o.momentum * accum + g
    return var - o.lr * (g + o.momentum * accum if o.use_nesterov else accum), accum


def adam(o, g, var, m, v):
    m, v = m + (1 - o.beta1) * (g - m), v + (1 - o.beta2) * (g**2 - v)
    rate = o.lr * np.sqrt(1 - o.beta2**o.step_count) / (1 - o.beta1**o.step_count)
    mean = o.beta1 * m + (1 - o.beta1) * g if o.use_nesterov else m
    return var - rate * mean / (np.sqrt(v) + o.epsilon), m, v


def adam_w(o, g, var, m, v):
    m, v = o.beta1 * m + (1 - o.beta1) * g, o.beta2 * v + (1 - o.beta2) * g**2
    mean, square = m / (1 - o.beta1**o.step_count), v / (1 - o.beta2**o.step_count)
    change = o.weight_decay * var + mean / (np.sqrt(square) + o.epsilon)
    return var - o.lr * change, m, v


def rms_prop(o, g, var, ms, mom):
    ms = o.rho * ms + (1 - o.rho) * g**2
    mom = o.momentum * mom + o.lr * g / np.sqrt(ms + o.epsilon)
    return var - mom, ms, mom


def add_sign(o, g, var, m):
    m = o.beta * m + (1 - o.beta) * g
    return var - o.lr * g * (o.alpha + o.sign_decay * np.sign(g * m)), m


def power_sign(o, g, var, m):
    m = o.beta * m + (1 - o.beta) * g
    return var - o.lr * g * np.exp(o.logbase * o.sign_decay * np.sign(g * m)), m


PENALTIES = {"l1": 0.3, "l2": 0.2}
RULES = [
    (gradient_descent, ops.GradientDescent, {}),
    (proximal_gradient_descent, ops.ProximalGradientDescent, PENALTIES),
    (adadelta, ops.Adadelta, {"epsilon": 0.1}),
    (adagrad, ops.Adagrad, {}),
    (proximal_adagrad, ops.ProximalAdagrad, PENALTIES),
    (ftrl, ops.Ftrl, PENALTIES),
    (ftrl, ops.Ftrl, {"lr_power": -0.3, "initial_accumulator_value": 0}),
    (momentum, ops.Momentum, {}),
    (momentum, ops.Momentum, {"use_nesterov": True}),
    (adam, ops.Adam, {"epsilon": 0.1}),
    (adam, ops.Adam, {"use_nesterov": True}),
    (adam_w, ops.AdamW, {"epsilon": 0.1, "weight_decay": 0.3}),
    (rms_prop, ops.RMSProp, {"momentum": 0.5}),
    (add_sign, ops.AddSign, {"alpha": 0.8, "sign_decay": 0.6}),
    (power_sign, ops.PowerSign, {"logbase": 0.7, "sign_decay": 0.6}),
]
each_rule = pytest.mark.parametrize(("rule", "kind", "settings"), RULES)
each_class = pytest.mark.parametrize("kind", list(dict.fromkeys(r[1] for r in RULES)))


def state_of(optimizer, rule):
    names = list(inspect.signature(rule).parameters)[2:]
    return [getattr(optimizer, name) for name in names]


@each_rule
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)]
)
def test_dense_and_sparse_steps_follow_the_equations(
    rule, kind, settings, dtype, tolerance
):
    rng = np.random.default_rng(0)
    var = rng.normal(size=(12, 37)).astype(dtype)
    optimizer = kind(var, lr=0.2, **settings)
    expected = np.array(state_of(optimizer, rule), float)
    for count, indices in enumerate([None, rng.integers(0, 9, 20), [], None], 1):
        rows = range(len(var)) if indices is None else indices
        grad = rng.normal(size=(len(rows), 37)).astype(dtype)
        grad[:, 5] *= count % 2
        assert optimizer.step(grad, indices) is var
        assert optimizer.step_count == count
        for row, g in zip(rows, grad.astype(float), strict=True):
            expected[:, row] = rule(optimizer, g, *expected[:, row])
        assert_allclose(state_of(optimizer, rule), expected, tolerance, tolerance)


@each_rule
def test_threads_and_cpu_kernels_give_the_same_bits(
    run_every_way, rule, kind, settings
):
    var, grad = np.random.default_rng(0).normal(size=(2, 2003)).astype("float32")
    grad[:3] = np.nan, np.inf, 0

    def two_steps():
        optimizer = kind(var.copy(), **settings)
        optimizer.step(grad)
        optimizer.step(grad[::-1].copy())
        return np.array(state_of(optimizer, rule))

    assert_identical(run_every_way(two_steps))


@each_class
def test_defaults_converge_and_a_pickle_resumes(kind):
    target = np.array([0.5, -0.3])
    optimizer = kind(np.zeros(2))
    for _ in range(1500):
        optimizer.step(optimizer.var - target)
    assert_allclose(optimizer.var, target, atol=0.01)
    restored = pickle.loads(pickle.dumps(optimizer))
    assert repr(restored) == repr(optimizer)
    assert_array_equal(restored.step(target), optimizer.step(target))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3000,), (700, 4, 5), (3, BUFFER_SIZE + 1)])
@pytest.mark.parametrize("moved", [{0}, {1}, {2}, {0, 1, 2}])
def test_any_layout_is_stepped_in_place(layout, shape, moved):
    rng = np.random.default_rng(0)
    plain = list(rng.random((3, *shape)))
    laid_out = [LAYOUTS[layout if i in moved else "c"](x) for i, x in enumerate(plain)]
    indices = rng.integers(0, shape[0], shape[0])
    for var, accum, grad in (plain, laid_out):
        ops.apply_adagrad(var, accum, 0.1, grad)
        ops.sparse_apply_adagrad(var, accum, 0.1, grad, indices)
    assert_array_equal(laid_out, plain)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_step_allocates_a_copy_of_the_parameters(layout):
    var, grad = (LAYOUTS[layout](np.ones((4000, 100))) for _ in range(2))
    optimizer, indices = ops.Adam(var), np.arange(4000)
    tracemalloc.start()
    optimizer.step(grad)
    optimizer.step(grad, indices)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < var.nbytes / 4


@pytest.mark.parametrize("indices", [None, [2, 0, 2]])
def test_either_byte_order(indices):
    grad, expected = np.arange(6.0).reshape(3, 2), ops.Adam(np.ones((3, 2)))
    swapped = ops.Adam(np.ones((3, 2), grad.dtype.newbyteorder()))
    for each in (grad, grad.astype(swapped.var.dtype)):
        assert_array_equal(swapped.step(each, indices), expected.step(grad, indices))


def test_a_broadcast_gradient():
    optimizer = ops.GradientDescent(np.zeros((3, 9000)), lr=1)
    optimizer.step(np.broadcast_to(1.0, (3, 9000)))
    optimizer.step(np.broadcast_to([[1.0], [2.0], [3.0]], (3, 9000)))
    optimizer.step(np.broadcast_to(1.0, (2, 9000)), [0, 0])
    assert_array_equal(optimizer.var.T, [[-4, -3, -4]] * 9000)


def test_scalars_and_empty_arrays():
    assert ops.Momentum(np.array(1.0), lr=0.5).step(1.0) == 0.5
    assert ops.Adam(np.ones((3, 0))).step(np.ones((1, 0)), [2]).shape == (3, 0)
    assert ops.Adam(np.ones((0, 4))[:, ::2]).step(np.ones((0, 2))).shape == (0, 2)


def test_a_gradient_that_overlaps_the_state_is_read_as_it_was():
    memory = np.arange(100.0)
    ops.apply_gradient_descent(memory[1:], 1, memory[:-1])
    assert memory.tolist() == [0] + [1] * 99


def test_indices_that_overlap_the_state_are_read_as_they_were():
    var = np.zeros(2)
    ops.GradientDescent(var, lr=1).step([1.0, 1.0], var.view(np.int64)[::-1])
    assert var.tolist() == [-2, 0]


def test_state_may_interleave_but_not_overlap():
    memory = np.ones((5, 2))
    ops.apply_momentum(memory[:, 0], memory[:, 1], 1, np.ones(5), 1)
    assert memory.tolist() == [[-1, 2]] * 5
    with pytest.raises(ValueError, match="var and accum must not share memory"):
        ops.apply_momentum(memory[1:], memory[:-1], 1, np.ones((4, 2)), 1)
    with pytest.raises(ValueError, match="elements of var must not share memory"):
        ops.apply_gradient_descent(
            as_strided(memory, (2, 2), (8, 8)), 1, np.ones((2, 2))
        )
    assert memory.tolist() == [[-1, 2]] * 5


@pytest.mark.parametrize(
    ("grad", "indices", "message"),
    [
        (np.ones((3, 2)), [0, 1, 3], r"indices\[2\] is 3, outside \[0, 3\)"),
        (np.ones((1, 2)), [0.0], "indices must hold 64-bit integers"),
        (np.ones((1, 2)), [[0]], "Shape must be rank 1 but is rank 2 for the indices"),
        (np.ones((3, 1)), None, "Dimension 1 in both shapes .* 2 and 1 .input grad"),
    ],
)
def test_a_refused_step_changes_nothing(grad, indices, message):
    optimizer = ops.Adam(np.ones((3, 2)))
    before = pickle.dumps(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.step(grad, indices)
    assert pickle.dumps(optimizer) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Adam([1.0]), "must be a NumPy array"),
        (lambda: ops.Adam(np.ones(1, int)), "var must be one of float32, float64"),
        (lambda: ops.Adam(np.ones(1), beta1=1), "beta1 must be at least 0 and below 1"),
        (lambda: ops.Adam(np.ones(1), lr="0.1"), "lr must be a number"),
        (lambda: ops.Adam(np.ones(1), lr=[0.1]), "Shape must be rank 0 but is rank 1"),
        (lambda: ops.ProximalAdagrad(np.ones(1), lr=np.nan), "lr must be positive"),
        (lambda: ops.Ftrl(np.ones(1), initial_accumulator_value=-1), "not 0 or more"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", [name for name in ops.__all__ if "apply_" in name])
def test_each_function_takes_the_inputs_that_are_described(name):
    prefix, _, rule = name.partition("apply_")
    parameters = inspect.signature(getattr(ops, name)).parameters
    names = tuple(each for each in parameters if each != "use_nesterov")
    assert names == SIGNATURES[rule][bool(prefix)].names
    assert ops.infer_shape(name, *[None] * len(names)) is None


def test_shapes_are_inferred_only_for_ops_that_exist():
    with pytest.raises(ValueError, match="not the name of an optimizer step"):
        ops.infer_shape("sparse_apply_adam", *[None] * 11)
    with pytest.raises(ValueError, match="at least 0"):
        ops.infer_shape("ApplyGradientDescent", [-1], [], None)
