"""`forest.ops.torch` and `AdamW`, against PyTorch and the entmax package.

Only the fixtures import them, because the other jobs collect this file without them.
"""

import doctest
import re
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from forest import ops
from tests.support import ROOT, run_python

pytestmark = pytest.mark.torch

each_map = pytest.mark.parametrize("name", ["sparsemax", "entmax15"])
each_loss = pytest.mark.parametrize("name", ["sparsemax_loss", "entmax15_loss"])
each_dtype = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)]
)


@pytest.fixture
def torch():
    return import_module("torch")


@pytest.fixture
def entmax():
    return import_module("entmax")


@pytest.fixture
def random_logits(torch):
    def make(*shape, dtype="float64"):
        values = np.random.default_rng(0).normal(size=shape).astype(dtype)
        return torch.from_numpy(values).requires_grad_()

    return make


def assert_same_function(torch, ours, theirs, logits, tolerance):
    results = []
    for function in (ours, theirs):
        output = function(logits)
        weights = torch.arange(output.numel()).reshape(output.shape).cos()
        results.append([output, *torch.autograd.grad((output * weights).sum(), logits)])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@each_map
@each_dtype
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_maps_equal_the_entmax_packages(
    torch, entmax, random_logits, name, dtype, tolerance, dim
):
    functions = (partial(getattr(each, name), dim=dim) for each in (ops.torch, entmax))
    logits = random_logits(3, 7, 60, dtype=dtype)
    assert_same_function(torch, *functions, logits, tolerance)


@each_loss
@each_dtype
@pytest.mark.parametrize("one_hot", [False, True])
def test_losses_equal_the_entmax_packages(
    torch, entmax, random_logits, name, dtype, tolerance, one_hot
):
    classes = torch.arange(20) % 9
    labels = torch.nn.functional.one_hot(classes) if one_hot else classes
    assert_same_function(
        torch,
        lambda logits: getattr(ops.torch, name)(logits, labels),
        lambda logits: getattr(entmax, name)(logits, classes),
        random_logits(20, 9, dtype=dtype),
        tolerance,
    )


@each_map
@pytest.mark.parametrize("dim", [0, -1])
def test_maps_pass_gradcheck(torch, random_logits, name, dim):
    function = getattr(ops.torch, name)
    assert torch.autograd.gradcheck(function, (random_logits(4, 6), dim))
    assert torch.autograd.gradcheck(lambda z: function(z.T[::2]), random_logits(4, 6))


@each_loss
def test_losses_pass_gradcheck(torch, random_logits, name):
    logits = random_logits(4, 6)
    for labels in (torch.tensor([0, 5, 2, 2]), logits.detach().flip(0).softmax(1)):
        assert torch.autograd.gradcheck(getattr(ops.torch, name), (logits, labels))


@each_map
def test_the_kernels_work_on_the_tensors_own_memory(
    torch, random_logits, monkeypatch, name
):
    seen, by_rows = [], ops.simplex._by_rows

    def record(kernel, arrays, cost):
        seen.extend(array.ctypes.data for array in arrays)
        by_rows(kernel, arrays, cost)

    monkeypatch.setattr(ops.simplex, "_by_rows", record)
    logits, grad = random_logits(4, 6), random_logits(4, 6).detach()
    output = getattr(ops.torch, name)(logits)
    (result,) = torch.autograd.grad(output, logits, grad)
    assert seen == [each.data_ptr() for each in (logits, output, output, grad, result)]


def test_a_changed_output_and_a_second_derivative_raise_errors(torch, random_logits):
    logits = random_logits(4, 6)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        ops.torch.sparsemax(logits).mul_(2).sum().backward()
    total = ops.torch.entmax15(logits).square().sum()
    (grad,) = torch.autograd.grad(total, logits, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


def test_tensors_that_cannot_be_read_are_refused(torch, random_logits):
    logits = random_logits(2, 3)
    for bad, message in [
        (np.ones(3), "must be a tensor"),
        (logits.to("meta"), "on the CPU"),
        (logits.to_sparse(), "dense tensor"),
        (logits.bfloat16(), "bfloat16"),
        (logits.half(), "float32, float64"),
    ]:
        with pytest.raises(TypeError, match=message):
            ops.torch.sparsemax(bad)
    with pytest.raises(ValueError, match="labels gets no gradient"):
        ops.torch.sparsemax_loss(logits, logits.softmax(1))
    with pytest.raises(ValueError, match=r"labels\[1\] is -100"):
        ops.torch.entmax15_loss(logits, torch.tensor([0, -100]))


@each_dtype
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.3}],
)
def test_adamw_equals_pytorchs(torch, dtype, tolerance, fused, settings):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in [(7, 9), (100,)]]
    tensors = [torch.tensor(array) for array in arrays]
    theirs, ours = (
        torch.optim.AdamW(tensors, fused=fused, **settings),
        ops.AdamW(arrays),
    )
    if settings:
        ours.lr, (ours.beta1, ours.beta2), ours.epsilon, ours.weight_decay = (
            settings.values()
        )
    for _ in range(60):
        # Some are as small as epsilon, so that its place matters.
        grads = [
            rng.normal(size=a.shape) * np.logspace(-9, 0, a.shape[-1]) for a in arrays
        ]
        for tensor, grad in zip(tensors, grads, strict=True):
            tensor.grad = torch.tensor(grad.astype(dtype))
        theirs.step()
        ours.step([grad.astype(dtype) for grad in grads])
        theirs.param_groups[0]["lr"] = ours.lr = 0.99 * ours.lr
    for place, tensor in enumerate(tensors):
        assert_allclose(arrays[place], tensor, tolerance, tolerance / 10)
        assert_allclose(ours.m[place], theirs.state[tensor]["exp_avg"], 0, tolerance)
        assert_allclose(ours.v[place], theirs.state[tensor]["exp_avg_sq"], tolerance)


def test_pytorch_is_imported_only_on_request():
    code = """
        import sys
        from forest.ops import *
        import forest
        AdamW(ones(2)).step(sparsemax(ones(2)))
        print("torch" in sys.modules, forest.ops.torch.__name__, "torch" in sys.modules)
    """
    assert run_python(code) == "False forest.ops.torch True"


def test_the_examples_in_the_docstrings_and_the_manual():
    results = doctest.testmod(ops.torch)
    assert results.attempted
    assert not results.failed
    # The tests of the manual run "python" blocks, and have no PyTorch.
    manual = (ROOT / "docs" / "ops.md").read_text("utf-8")
    (sample,) = re.findall(r"^```py\n(.*?)^```", manual, re.M | re.S)
    exec(sample, {})
