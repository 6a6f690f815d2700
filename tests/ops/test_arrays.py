"""The array ops, beyond the reference cases."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

from forest import ops

X = np.arange(24).reshape(2, 3, 4)


@settings(max_examples=150)
@given(basic_indices(X.shape, allow_newaxis=True))
def test_strided_slice_is_basic_indexing(index):
    items = index if isinstance(index, tuple) else (index,)
    parts = [item if isinstance(item, slice) else slice(item, 0) for item in items]

    def mask(test):
        return sum(test(item) << place for place, item in enumerate(items))

    result = ops.strided_slice(
        X,
        [part.start if isinstance(part.start, int) else 0 for part in parts],
        [part.stop or 0 for part in parts],
        [part.step or 1 for part in parts],
        begin_mask=mask(lambda item: getattr(item, "start", 0) is None),
        end_mask=mask(lambda item: getattr(item, "stop", 0) is None),
        ellipsis_mask=mask(lambda item: item is ...),
        new_axis_mask=mask(lambda item: item is None),
        shrink_axis_mask=mask(lambda item: isinstance(item, int)),
    )
    assert isinstance(result, np.ndarray)
    assert_array_equal(result, X[index], strict=True)


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("dtype", ["int8", "uint64"])
@pytest.mark.parametrize("depth", [5, 300])
def test_one_hot_compares_with_each_position(axis, dtype, depth):
    indices = (X - 3).astype(dtype)
    expected = np.moveaxis((X - 3)[..., None] == np.arange(depth), -1, axis)
    result = ops.one_hot(indices, depth, True, axis=axis)
    assert_array_equal(result, expected, strict=True)


def test_scalars_and_empty_arguments():
    assert ops.pad(3.0, []) == 3
    assert ops.pad(np.ones((0, 2)), [[0, 0], [1, 1]], "reflect").shape == (0, 4)
    assert ops.slice(3.0, [], []).shape == ()
    assert ops.zeros([]).shape == ()
    assert ops.where(True).shape == (1, 0)
    assert ops.one_hot([], 3).shape == (0, 3)
    assert ops.one_hot([1], 2, "long", "-").tolist() == [["-", "long"]]
    assert ops.meshgrid() == []
    assert ops.unstack(np.ones((0, 2))) == []
    assert ops.squeeze(np.ones((1, 2, 1)), [0, -3]).shape == (2, 1)
    assert ops.placeholder("int32", [None]).feed([]).dtype == "int32"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.concat([X], None), "axis must be an integer"),
        (lambda: ops.stack([]), "at least one array"),
        (lambda: ops.split(X, 0), "no 0 equal parts"),
        (lambda: ops.split(X, [1.0, 1.0]), "must be a list of integers"),
        (lambda: ops.slice(X, 0, 1), "must be a list of integers"),
        (
            lambda: ops.strided_slice(X, [2**70], [0], shrink_axis_mask=1),
            "does not fit",
        ),
        (lambda: ops.transpose(X, [0, 1, 2**70]), "out of bounds"),
        (lambda: ops.zeros([2], "real"), "not a dtype"),
        (lambda: ops.shape(X, "float32"), "must be an integer type"),
        (lambda: ops.pad(X, [[1, 1]] * 3, constant_values=np.nan), "does not fit"),
        (lambda: ops.one_hot([0], 2, 2**40), "does not fit int32"),
        (lambda: ops.where([1, 0], [1, 2], [3, 4]), "condition must be one of bool"),
        (lambda: ops.placeholder("int32").feed([2**40]), "do not fit int32"),
        (lambda: ops.placeholder("int32", 3), "must be a list of sizes"),
        (lambda: ops.placeholder("int32", np.array(3)), "must be a list of sizes"),
        (lambda: ops.transpose(ops.sparse_from_dense(X)), "Expected a dense array"),
        (lambda: ops.zeros_like(ops.sparse_from_dense(X)), "Expected a dense array"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
