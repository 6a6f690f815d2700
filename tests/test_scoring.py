import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble

import forest
from tests.support import run_python


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.ExtraTreesRegressor(20),
        ensemble.HistGradientBoostingClassifier(max_iter=10),
        ensemble.IsolationForest(n_estimators=20),
    ],
)
def test_bit_identical_for_any_batch_size_and_thread_count(rows, estimator):
    estimator.set_params(random_state=0).fit(rows, np.arange(len(rows)) % 3)
    X = np.random.default_rng(1).normal(size=(20_000, 5))
    methods = ("predict_proba", "score_samples", "predict")
    name = next(name for name in methods if hasattr(estimator, name))
    whole = getattr(forest.convert(estimator, n_jobs=1), name)(X)
    for n_jobs in (None, 2, 7):
        method = getattr(forest.convert(estimator, n_jobs=n_jobs), name)
        for size in (1, 2, 16, 17, 129, 512, 513, 5000, 20_000):
            starts = range(0, min(len(X), 30 * size), size)
            joined = np.concatenate([method(X[at : at + size]) for at in starts])
            assert joined.tobytes() == whole[: len(joined)].tobytes()


def test_many_threads_share_a_model(fitted, rows):
    model, X = forest.convert(fitted, n_jobs=2), np.tile(rows, (40, 1))
    expected = fitted.predict_proba(X)
    sizes = [1, 600, len(X)] * 12
    with ThreadPoolExecutor(8) as pool:
        for answer in pool.map(lambda size: model.predict_proba(X[:size]), sizes):
            assert_array_equal(answer, expected[: len(answer)])


def scratch_megabytes(method, X):
    tracemalloc.start()
    try:
        answer = method(X)
        return (tracemalloc.get_traced_memory()[1] - answer.nbytes) / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:The number of unique")
@pytest.mark.parametrize(
    "form", [np.asarray, lambda X: X.astype(np.int8), pd.DataFrame, sparse.csr_array]
)
def test_scratch_is_bounded(form):
    random = np.random.default_rng(0)
    X = random.integers(-9, 9, size=(200_000, 100)).astype(np.float64)
    fitted = ensemble.ExtraTreesClassifier(10, random_state=0)
    model = forest.convert(fitted.fit(X[:900], np.arange(900) % 200), n_jobs=1)
    assert scratch_megabytes(model.predict, form(X)) < 64
    assert scratch_megabytes(model.predict_per_tree, form(X[:10_000])) < 64


def test_ctrl_c_stops_a_long_call():
    code = """
        import os, signal, threading
        import numpy as np
        from sklearn.tree import DecisionTreeClassifier
        import forest

        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.arange(2000.0)[:, None]
        fitted = DecisionTreeClassifier().fit(X, np.arange(2000) % 2)
        minutes_of_work = np.broadcast_to(X[1000], (400_000_000, 1))
        for n_jobs in (1, 2):
            model = forest.convert(fitted, n_jobs=n_jobs)
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                model.predict(minutes_of_work)
            except KeyboardInterrupt:
                print((model.predict(X) == fitted.predict(X)).all())
    """
    assert run_python(code).split() == ["True", "True"]


@pytest.mark.filterwarnings("ignore:The number of unique")
def test_scratch_is_bounded_for_cheap_rows_with_many_classes():
    X = np.random.default_rng(0).random((20_000, 4))
    fitted = ensemble.RandomForestClassifier(1, max_depth=3, random_state=0)
    model = forest.convert(fitted.fit(X[:2000], np.arange(2000) % 1000), n_jobs=1)
    assert scratch_megabytes(model.predict, X) < 32
