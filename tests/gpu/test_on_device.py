"""These need a GPU, CuPy and PyTorch: `python run.py gpu` runs them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import forest
from forest import ops
from forest._runtime import cuda
from forest.cli import main
from forest.engine.layout import lay_out
from forest.gpu import scorer
from forest.inputs.reading import read_rows
from tests.engine.random_models import models_and_rows
from tests.gpu.support import (
    METHODS,
    RECIPES,
    X,
    assert_matches_reference,
    assert_same_answer,
    one_tree_over,
    trained,
)
from tests.ops.support import random_sparse, random_values
from tests.support import run_python

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def cupy():
    return import_module("cupy")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(scorer, "_MAX_BLOCK_ROWS", 17)


@pytest.fixture
def model(fitted):
    return forest.convert(fitted, device="cuda", n_jobs=3)


def check(ensemble, rows):
    block = read_rows(rows, ensemble.schema).block(0, rows.shape[0])
    with cuda.using(0):
        engine = import_module("forest.gpu.device").DeviceEngine(lay_out(ensemble))
        with engine.borrow_stream() as stream:
            assert_matches_reference(
                lambda kernel: engine.start(block, kernel, stream)(), ensemble, rows
            )


@settings(max_examples=6 * settings().max_examples)
@given(models_and_rows())
def test_every_kernel_matches_the_plain_predictor(case):
    check(*case)


@pytest.mark.parametrize("n_features", [32, 128, 129, 70_000])
def test_wide_models(n_features):
    check(*one_tree_over(n_features, "float32"))


@pytest.mark.parametrize("n_rows", [0, 1, len(X)])
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.usefixtures("small_blocks")
def test_every_method_from_the_host_and_the_device(cupy, name, n_rows):
    on_cpu = forest.convert(trained(name))
    on_gpu = forest.convert(trained(name), device="cuda:0", n_jobs=3)
    rows = X[:n_rows]
    for method in (method for method in METHODS if hasattr(on_cpu, method)):
        expected, call = getattr(on_cpu, method)(rows), getattr(on_gpu, method)
        assert_same_answer(call(rows), expected)
        answer = call(cupy.asarray(rows))
        if isinstance(expected, list):
            answer = [each.get() for each in answer]
        elif expected.dtype.kind != "U":
            answer = answer.get()
        assert_same_answer(answer, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "int64", "bool"])
def test_device_arrays_of_any_type_and_strides(cupy, model, fitted, rows, dtype):
    given = (3 * rows).astype(dtype, order="F")
    answer = model.apply(cupy.asarray(given)[::-2, ::-1])
    assert_array_equal(answer.get(), fitted.apply(given[::-2, ::-1]))


@pytest.mark.parametrize(
    "form", [np.asfortranarray, sparse.csc_array, pd.DataFrame, np.ndarray.tolist]
)
@pytest.mark.usefixtures("small_blocks")
def test_other_input_from_the_host(model, fitted, rows, form):
    assert_array_equal(model.apply(form(rows)), fitted.apply(rows))


def test_a_pipeline_takes_a_device_array(cupy, rows):
    pipeline = make_pipeline(StandardScaler(), DecisionTreeClassifier(random_state=0))
    pipeline.fit(rows, rows[:, 0] > rows[:, 1])
    model = forest.convert(pipeline, check=rows, device="cuda")
    assert_array_equal(model.predict(cupy.asarray(rows)).get(), pipeline.predict(rows))


def test_a_tensor_that_another_stream_is_still_making(model, fitted, rows):
    import torch

    source = torch.tensor(rows, device="cuda")
    tensor = torch.zeros_like(source)
    model.apply(tensor)  # The upload would hide a missing wait.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        tensor.copy_(source)
        answer = model.apply(tensor)
    assert_array_equal(answer.get(), fitted.apply(rows))


def test_the_current_stream_is_used_and_left_idle(cupy, model, fitted, rows):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        answer = model.apply(-cupy.asarray(-rows))
        assert stream.done
    assert_array_equal(answer.get(), fitted.apply(rows))


def test_the_current_stream_stays_current(cupy, model, rows):
    previous, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    try:
        model.apply(rows)
        assert cupy.cuda.get_current_stream() is stream
    finally:
        previous.use()


@pytest.mark.usefixtures("small_blocks")
def test_bad_input_is_worded_as_on_the_cpu(cupy, model, fitted, rows):
    spoilt = rows.copy()
    spoilt[[333, 590], 2] = np.inf
    for bad in (spoilt, rows[:, :4], rows[0], rows.astype(complex)):
        with pytest.raises(ValueError, match=r".") as on_cpu:
            forest.convert(fitted).predict(bad)
        for given_rows in (bad, cupy.asarray(bad)):
            with pytest.raises(ValueError, match=r".") as on_gpu:
                model.predict(given_rows)
            assert str(on_gpu.value) == str(on_cpu.value)
    assert_array_equal(model.predict(rows), fitted.predict(rows))


def test_threads_share_one_upload(monkeypatch, fitted, rows, tmp_path):
    uploads, upload, start = [], scorer._upload, Barrier(6)
    monkeypatch.setattr(scorer, "_upload", lambda x: uploads.append(x) or upload(x))
    forest.convert(fitted, device="cuda").save(tmp_path / "model.forest")
    model = forest.load(tmp_path / "model.forest", device="cuda")
    assert not uploads

    def apply(first):
        start.wait()
        return model.apply(rows[first : first + 100])

    with ThreadPoolExecutor(6) as pool:
        parts = list(pool.map(apply, range(0, 600, 100)))
    assert_array_equal(np.vstack(parts), fitted.apply(rows))
    assert len(uploads) == 1


def test_running_out_of_memory_leaves_the_model_usable(cupy, model, fitted, rows):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=512)
    for _ in ("while uploading", "while scoring"):
        with (
            cupy.cuda.using_allocator(pool.malloc),
            pytest.raises(MemoryError, match="too little free memory for cuda:0"),
        ):
            model.apply(rows)
        assert_array_equal(model.apply(rows), fitted.apply(rows))


def test_a_gpu_that_is_not_there(fitted, monkeypatch):
    with pytest.raises(RuntimeError, match="There is no GPU cuda:999"):
        forest.convert(fitted, device="cuda:999")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
        import forest
        try:
            forest.load("unread.forest", device="cuda")
        except RuntimeError as error:
            print(error)
    """
    assert run_python(code).startswith("No NVIDIA GPU can be used")


def test_a_forked_process_is_told_what_to_do(model, tmp_path):
    model.save(tmp_path / "model.forest")
    code = """
        import os, sys, forest
        model = forest.load(sys.argv[1], device="cuda")
        rows = [[0.0] * model.n_features_in_]
        model.predict(rows)
        if os.fork() == 0:
            try:
                model.predict(rows)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        model.predict(rows)
    """
    assert "Load the model after the fork" in run_python(
        code, tmp_path / "model.forest"
    )


def test_a_pickle_stays_on_the_gpu(cupy, model, rows):
    answer = pickle.loads(pickle.dumps(model)).apply(cupy.asarray(rows))
    assert_array_equal(answer.get(), model.apply(rows))


def test_the_command_writes_what_it_does_on_the_cpu(model, rows, tmp_path):
    model.save(tmp_path / "model.forest")
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",")
    files = [str(tmp_path / name) for name in ("model.forest", "rows.csv")]
    on_cpu, on_gpu = (
        CliRunner().invoke(main, ["predict", *files, "--no-header", "--device", device])
        for device in ("cpu", "cuda")
    )
    assert (on_gpu.exit_code, on_gpu.stdout) == (0, on_cpu.stdout)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize("adjoint_b", [False, True])
@pytest.mark.parametrize(("n_entries", "width"), [(400, 5), (9, 1), (0, 5), (9, 0)])
def test_the_sparse_product(cupy, dtype, adjoint_a, adjoint_b, n_entries, width):
    rng = np.random.default_rng(0)
    a = random_sparse(rng, (9, 13), n_entries, dtype, canonical=False)
    b = random_values(rng, (9 if adjoint_a else 13, width), dtype)
    b, flags = b.T if adjoint_b else b, (adjoint_a, adjoint_b)
    expected = ops.sparse_tensor_dense_matmul(a, b, *flags)
    product = ops.sparse_tensor_dense_matmul(a, cupy.asarray(b), *flags).get()
    tolerance = 1e4 * np.finfo(dtype).eps
    assert (product.shape, product.dtype) == (expected.shape, expected.dtype)
    assert_allclose(product, expected, tolerance, tolerance)


def test_the_sparse_product_checks_its_operands(cupy):
    a, b = ops.SparseTensor([[0, 1]], [1.0], (2, 2)), cupy.asarray(np.eye(2))
    with pytest.raises(ValueError, match="Cannot multiply"):
        ops.sparse_tensor_dense_matmul(a, b[:1])
    a.indices[0, 0] = 2**32
    with pytest.raises(ValueError, match="outside shape"):
        ops.sparse_tensor_dense_matmul(a, b)
    a.dense_shape = (2**33, 2)
    with pytest.raises(ValueError, match="On a GPU, a may have"):
        ops.sparse_tensor_dense_matmul(a, b)
