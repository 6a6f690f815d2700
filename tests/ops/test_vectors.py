"""Reference cases for every op.

Each case in vectors.json names the `source` of its answer: tensorflow-cpu 2.22.0
(`tf`), the TreePredictions kernel of TensorFlow 0.12.1 (`tf-0.12`), entmax 1.3
(`entmax`), tensorflow-addons 0.23.0 (`addons`), or a choice of this project (`rule`).
"""

import builtins
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forest import ops
from tests.ops.support import LAYOUTS

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())


def decode(item):
    if isinstance(item, list):
        return [decode(each) for each in item]
    if not isinstance(item, dict):
        return item
    if "sparse" in item:
        return ops.SparseTensor(*decode(item["sparse"]))
    dtype, layout = np.dtype(item["dtype"]), item.get("layout", "c")
    if dtype.kind == "c":
        array = np.array(item["array"], float).reshape(-1).view(complex).astype(dtype)
    else:
        array = np.array(item["array"], dtype)
    array = array.reshape(item["shape"])
    if layout == "readonly":
        array.flags.writeable = False
        return array
    return LAYOUTS[layout](array) if array.ndim else array


def assert_matches(got, want, tol=0, exact_zeros=False):
    if isinstance(want, list):
        assert isinstance(got, list | tuple)
        for each, wanted in zip(got, want, strict=True):
            assert_matches(each, wanted, tol, exact_zeros)
    elif isinstance(want, ops.SparseTensor):
        assert got.dense_shape == want.dense_shape
        assert_matches(got.indices, want.indices)
        assert_matches(got.values, want.values, tol, exact_zeros)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if tol:
            assert_allclose(got, want, rtol=tol, atol=tol)
        else:
            assert_array_equal(got, want)
        assert not (exact_zeros and got[want == 0].any())
    else:
        assert got == want


def call(case, args):
    args.extend(decode(case["args"]))
    kwargs = {name: decode(value) for name, value in case.get("kwargs", {}).items()}
    op = getattr(ops, case["op"])
    result = op(*args, **kwargs)
    for changes in case.get("repeat", []):
        later = [
            decode(changes.get(str(place))) if str(place) in changes else value
            for place, value in enumerate(args)
        ]
        result = op(*later, **kwargs)
    return result.feed(decode(case["feed"])) if "feed" in case else result


def check(case):
    args, n_changed = [], 0
    accuracy = case.get("tol", 0), case.get("exact_zeros", False)
    if "raises" in case:
        with pytest.raises(getattr(builtins, case["raises"])) as raised:
            call(case, args)
        assert case.get("match", "") in str(raised.value)
    elif isinstance(case["expect"], dict) and "inplace" in case["expect"]:
        assert call(case, args) is args[0]
        state = decode(case["expect"]["inplace"])
        n_changed = len(state)
        assert_matches(args[:n_changed], state, *accuracy)
    else:
        assert_matches(call(case, args), decode(case["expect"]), *accuracy)
    assert_matches(args[n_changed:], decode(case["args"][n_changed : len(args)]))


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("each_cpu_kernel")
@pytest.mark.parametrize("op", sorted({case["op"] for case in CASES}))
def test_reference_cases(op):
    for number, case in enumerate(CASES):
        if case["op"] == op:
            try:
                check(case)
            except BaseException as error:
                error.add_note(f"In case {number}: {case}")
                raise


def test_every_function_has_cases():
    functions = {name for name in ops.__all__ if name.islower()}
    assert functions <= {case["op"] for case in CASES}
