"""Optimizers of several arrays, and their saved state."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from forest import ops
from forest.ops import _groups
from tests.ops.support import LAYOUTS

SHAPES = [(5, 3), (70,), (0, 2), (2, 3, 4)]
each_class = pytest.mark.parametrize(
    "kind", [getattr(ops, n) for n in ops.__all__ if hasattr(getattr(ops, n), "step")]
)
each_group = pytest.mark.parametrize(
    "group", [list, tuple, lambda arrays: dict(zip("dcba", arrays, strict=True))]
)


def random_arrays(seed, dtypes="ffff"):
    rng = np.random.default_rng(seed)
    pairs = zip(SHAPES, dtypes, strict=True)
    return [rng.normal(size=shape).astype(dtype) for shape, dtype in pairs]


@each_class
@each_group
@pytest.mark.parametrize(
    ("dtypes", "layout"), [("ffff", "c"), ("fdfd", "c"), ("dddd", "strided")]
)
def test_arrays_step_together_as_they_do_alone(
    monkeypatch, kind, group, dtypes, layout
):
    monkeypatch.setattr(_groups, "TASK_COST", 50)  # so that one array counts as large
    alone = [kind(var) for var in random_arrays(0, dtypes)]
    arrays = list(map(LAYOUTS[layout], random_arrays(0, dtypes)))
    var = group(arrays)
    optimizer = kind(var)
    for seed in (1, 2):
        grads = random_arrays(seed, dtypes)
        assert optimizer.step(group(grads)) is var
        for each, grad, array in zip(alone, grads, arrays, strict=True):
            assert_array_equal(each.step(grad), array, strict=True)
    assert optimizer.step_count == 2


def test_gradients_are_matched_by_key_and_may_be_sparse():
    var = {"table": np.zeros((3, 2)), "scale": np.zeros(())}
    optimizer = ops.Momentum(var, lr=1, momentum=0)
    optimizer.step({"scale": 2.0, "table": np.ones((3, 2))})
    optimizer.step({"scale": 1.0, "table": [[1.0, 2.0]]}, {"table": [2], "scale": None})
    assert_equal(var, {"table": [[-1, -1], [-1, -1], [-2, -3]], "scale": -3})
    assert_equal(optimizer.accum, {"table": [[1, 1], [1, 1], [1, 2]], "scale": 1})


def _last_gradient(value):
    return lambda optimizer, grads: grads.__setitem__(-1, value)


FAULTS = {
    r"var\[3\]: Dimension 2": _last_gradient(np.ones((2, 3, 5), "f")),
    r"var\[3\]: var is float32 but grad is float64": _last_gradient(np.ones((2, 3, 4))),
    r"var\[3\]: Expected a dense array": _last_gradient(None),
    "grad must be a list of 4 arrays": lambda _, grads: grads.pop(),
    r"var\[3\]: v is updated in place": lambda o, _: o.v[3].setflags(write=False),
    r"var\[3\]: Shapes must be equal": lambda o, _: o.m.__setitem__(3, np.ones(1, "f")),
    "m must be a list of 4 arrays": lambda o, _: o.m.pop(),
    "1 and 3 of var, or their state, must not share": lambda o, _: o.v.__setitem__(
        3, o.m[1][10:34].reshape(2, 3, 4)
    ),
    "beta2 must be at least 0": lambda o, _: setattr(o, "beta2", 1),
}


@pytest.mark.parametrize("kind", [ops.Adam, ops.AdamW])
@pytest.mark.parametrize("message", FAULTS)
def test_a_failed_step_changes_no_array(kind, message):
    optimizer, grads = kind(random_arrays(0)), random_arrays(1)
    optimizer.step(grads)
    FAULTS[message](optimizer, grads)
    before = pickle.loads(pickle.dumps(vars(optimizer)))
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step(grads)
    assert_equal(vars(optimizer), before)


def test_a_bad_index_or_key_changes_no_array():
    var, grads = ({name: np.ones(2) for name in "ab"} for _ in range(2))
    optimizer = ops.GradientDescent(var)
    with pytest.raises(ValueError, match=r"var\['b'\]: indices\[1\] is 2"):
        optimizer.step(grads, {"a": None, "b": [0, 2]})
    with pytest.raises(ValueError, match="grad must be a dict with the keys"):
        optimizer.step(grads | {"c": np.ones(2)})
    assert_equal(var, grads)
    assert optimizer.step_count == 0


def test_views_may_interleave_and_gradients_are_read_as_they_were():
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]])
    columns = list(matrix.T)
    ops.GradientDescent(columns, lr=1).step(columns[::-1])
    assert matrix.tolist() == [[-1, 1], [-1, 1]]
    rows = [np.ones(2), np.full(2, 3.0)]
    assert_equal(ops.GradientDescent(rows, lr=1).step(rows[::-1]), [[-2, -2], [2, 2]])


@pytest.mark.parametrize(
    ("var", "message"),
    [
        ([], "at least one array"),
        ([np.ones(2)] * 2, "must not share memory"),
        ([np.ones(2), [1.0]], "must be a NumPy array"),
        ({"w": np.ones(2, int)}, "must be one of float32, float64"),
    ],
)
def test_bad_groups_are_refused_at_once(var, message):
    with pytest.raises(ValueError, match=message):
        ops.Adam(var)


@each_class
@each_group
def test_saved_state_resumes_exactly(kind, group):
    first, grads = kind(group(random_arrays(0)), lr=0.3), group(random_arrays(1))
    first.step(grads)
    state, var = first.state_dict(), pickle.loads(pickle.dumps(first.var))
    before = pickle.dumps(state)
    first.step(grads)
    second = kind(var)
    second.load_state_dict(state)
    assert second.step(grads) is var
    assert_equal(vars(second), vars(first))
    assert_equal(state, pickle.loads(before))


def test_the_state_of_one_array_goes_through_an_npz_file(tmp_path):
    first, grad = ops.Adam(np.zeros(3), lr=0.5, use_nesterov=True), np.arange(3.0)
    first.step(grad)
    np.savez(tmp_path / "adam.npz", **first.state_dict())
    second = ops.Adam(first.var.copy())
    with np.load(tmp_path / "adam.npz") as state:
        second.load_state_dict(state)
    assert_array_equal(second.step(grad), first.step(grad))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"momentum": 0.9}, "must have the keys"),
        ({"step_count": -1}, "not 0 or more"),
        ({"step_count": 1.5}, "must be an integer"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"v": random_arrays(2)[::-1]}, "Shapes must be equal"),
        ({"v": random_arrays(2, "fffd")}, "Nothing is promoted"),
        ({"v": np.ones(4)}, "v must be a list"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(changes, message):
    source, optimizer = ops.AdamW(random_arrays(0), lr=1), ops.AdamW(random_arrays(0))
    source.step(random_arrays(1))
    before = optimizer.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.load_state_dict(source.state_dict() | changes)
    assert_equal(optimizer.state_dict(), before)
