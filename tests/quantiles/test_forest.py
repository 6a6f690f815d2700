"""A `Forest` that holds leaf targets: its methods, its file and its memory."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

import forest
from forest.model import predictor_of
from tests.quantiles.support import LEVELS, fit, make_rows, plain_quantiles
from tests.storage.forging import Parts
from tests.support import run_python

X, Y = make_rows(500)
NEW, _ = make_rows(3000, seed=1)


@pytest.fixture(scope="module", params=[1, None], ids=["one target", "all targets"])
def model(request):
    return forest.convert(fit(X, Y, min_samples_leaf=3, max_samples_leaf=request.param))


def contents_of(model):
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()


def test_quantiles_never_cross_and_keep_their_order_and_axis(model):
    levels = np.linspace(0, 1, 441)
    found = model.predict_quantiles(NEW, levels)
    assert (np.diff(found) >= 0).all()
    assert_array_equal(model.predict_quantiles(NEW, levels[::-1]), found[:, ::-1])
    assert_array_equal(model.predict_quantiles(NEW, 0.5), model.predict(NEW)[:, None])
    assert model.predict_quantiles(NEW[:0], LEVELS).shape == (0, len(LEVELS))


def test_batches_and_threads_change_nothing(model):
    many = np.tile(NEW, (10, 1))
    expected = forest.convert(model, n_jobs=1).predict_quantiles(many, LEVELS)
    threaded = forest.convert(model, n_jobs=2)
    for n_rows in (1, 17, 700, len(many)):
        found = threaded.predict_quantiles(many[:n_rows], LEVELS)
        assert_array_equal(found, expected[:n_rows])


@pytest.mark.parametrize("limit", [1, None])
def test_more_targets_than_16_bits_can_number(limit):
    X, y = make_rows(70_000)
    y = y + np.random.default_rng(0).uniform(0, 0.01, len(y))
    depth = None if limit else 6
    fitted = fit(
        X, y, n_estimators=2, bootstrap=False, max_samples_leaf=limit, max_depth=depth
    )
    rows = X[np.argsort(y)[::-7000]]
    found = forest.load(contents_of(fitted.forest_)).predict_quantiles(rows, LEVELS)
    assert_allclose(found, plain_quantiles(fitted, X, y, rows, LEVELS), 1e-12, 1e-12)


def test_memory_does_not_grow_with_the_rows(model):
    model, peaks = forest.convert(model, n_jobs=1), []
    for rows in (np.tile(NEW, (60, 1)), np.tile(NEW, (240, 1))):
        tracemalloc.start()
        n_bytes = model.predict_interval(rows).nbytes
        peaks.append(tracemalloc.get_traced_memory()[1] - n_bytes)
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_file_maps_the_targets_and_needs_numpy_alone(model, tmp_path):
    model.save(path := tmp_path / "model.forest")
    loaded = forest.load(path)
    for each in (loaded, pickle.loads(pickle.dumps(model))):
        for method, argument in [
            ("predict_quantiles", LEVELS),
            ("predict_interval", 0.8),
        ]:
            found, expected = (getattr(m, method)(NEW, argument) for m in (each, model))
            assert_array_equal(found, expected)
    owner = predictor_of(loaded).stored.layouts[0].leaf_targets.ranks
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert type(owner.obj).__name__ == "mmap"
    assert Parts(path.read_bytes()).version == 2
    code = (
        "import sys, forest; forest.load(sys.argv[1]).predict_interval([[0, 0, 0]]); "
        "print(sys.modules.keys() & {'sklearn', 'scipy', 'quantile_forest'})"
    )
    assert run_python(code, str(path)) == "set()"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("ranks", 60_000, "target that does not exist"),
        ("targets", np.nan, "finite and ascending"),
        ("targets", 1e9, "finite and ascending"),
        ("bounds", 1 << 30, "bounds must"),
    ],
)
def test_forged_targets_are_refused(name, value, words):
    parts = Parts(contents_of(fit(X, Y, max_samples_leaf=None).forest_))
    parts.array(parts.json["tables"]["leaf_targets"][name], parts.tables).flat[1] = (
        value
    )
    with pytest.raises(forest.ModelFileError, match=words):
        forest.load(parts.join())


def test_a_file_without_its_targets_is_refused(model):
    parts = Parts(contents_of(model))
    del parts.json["tables"]["leaf_targets"]
    with pytest.raises(forest.ModelFileError, match="leaf targets do not fit"):
        forest.load(parts.join())


def test_what_does_not_apply_is_absent_or_refused(model):
    plain = forest.convert(RandomForestRegressor(2).fit(X, Y))
    assert not hasattr(plain, "predict_quantiles")
    assert not hasattr(plain, "predict_interval")
    assert not hasattr(model, "shap_values")
    assert model.describe()["task"] == "quantile regression"
    for call in (
        lambda: forest.compress(model, X, Y),
        lambda: model.predict(X, base_margin=Y),
        lambda: predictor_of(model).on_gpu(0),
    ):
        with pytest.raises(forest.UnsupportedModelError, match="quantile forests"):
            call()
