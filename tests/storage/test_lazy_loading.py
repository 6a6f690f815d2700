import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.storage.container import ModelFile
from tests.support import assert_same_answers, run_python


def all_at_once(call, n_threads=8):
    gate = threading.Barrier(n_threads)
    with ThreadPoolExecutor(n_threads) as pool:
        return [pool.submit(lambda: (gate.wait(), call())[1]) for _ in range(n_threads)]


def test_the_header_answers_before_the_trees_are_read(path, fitted, rows):
    model = forest.load(path)
    assert_array_equal(model.classes_, fitted.classes_)
    assert (model.n_trees, model.n_features_in_) == (20, 5)
    assert model.n_nodes == sum(tree.tree_.node_count for tree in fitted)
    assert hasattr(model, "predict_proba")
    assert not hasattr(model, "score_samples")
    assert "20 trees" in repr(model)
    assert not model.is_loaded
    assert_same_answers(model, fitted, rows)
    assert model.is_loaded


def test_a_model_answers_from_the_file_that_it_was_loaded_from(path, fitted, rows):
    replaced, deleted = forest.load(path), forest.load(path)
    forest.convert(DecisionTreeRegressor().fit(rows, rows[:, 0])).save(path)
    assert_same_answers(replaced, fitted, rows)
    path.unlink()
    assert_same_answers(deleted, fitted, rows)


def test_threads_that_arrive_together_load_once(path, fitted, rows, monkeypatch):
    reads, read_model = [], ModelFile.read_model

    def read_slowly(file):
        reads.append(file)
        time.sleep(0.1)
        return read_model(file)

    monkeypatch.setattr(ModelFile, "read_model", read_slowly)
    model = forest.load(path)
    for answer in all_at_once(lambda: model.predict_proba(rows)):
        assert_allclose(answer.result(), fitted.predict_proba(rows), 1e-9)
    assert len(reads) == 1


def test_every_caller_gets_the_error_of_a_failed_load(path, rows):
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    model = forest.load(path)
    for answer in all_at_once(lambda: model.predict(rows)):
        with pytest.raises(forest.ModelFileError, match="checksum"):
            answer.result()
    assert not model.is_loaded


def test_a_dropped_model_closes_its_file(path, rows):
    before = len(os.listdir("/dev/fd"))
    waiting, used = forest.load(path), forest.load(path)
    used.predict(rows)
    assert len(os.listdir("/dev/fd")) == before + 2
    del waiting, used
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_both_processes_work_after_a_fork(path, moment):
    code = """
        import os, signal, sys, threading
        import numpy as np
        import forest
        from forest.storage.container import ModelFile

        path, moment = sys.argv[1:]
        began, forked = threading.Event(), threading.Event()
        read_model = ModelFile.read_model

        def read_across_the_fork(file):
            began.set()
            if moment == "during":
                forked.wait()
            return read_model(file)

        ModelFile.read_model = read_across_the_fork
        X = np.random.default_rng(0).normal(size=(30_000, 5))
        model = forest.load(path, n_jobs=2)
        if moment == "during":
            threading.Thread(target=model.predict, args=[X]).start()
            began.wait()
        if moment == "after":
            model.predict(X)
        child = os.fork()
        signal.alarm(60)
        forked.set()
        os.write(1, f"{model.predict_proba(X)[:, 0].sum()} ".encode())
        if child:
            sys.exit(os.wait()[1])
        os._exit(0)
    """
    first, second = run_python(code, path, moment).split()
    assert first == second


def test_serving_needs_numpy_alone(path):
    code = """
        import sys, forest
        model = forest.load(sys.argv[1])
        print("forest._inference" in sys.modules)
        model.predict([[0.0] * 5]), model.predict_proba([[0.0] * 5] * 5000)
        print({"sklearn", "scipy", "pandas", "pyarrow", "joblib"} & set(sys.modules))
    """
    assert run_python(code, path).split() == ["False", "set()"]


def test_a_fork_while_another_thread_imports_load(path):
    code = """
        import os, signal, sys, threading, time
        import forest

        def answer():
            return forest.load(sys.argv[1]).predict([[0.0] * 5])

        threading.Thread(target=answer).start()
        while "numpy" not in sys.modules:
            time.sleep(0.001)
        child = os.fork()
        signal.alarm(60)
        os.write(1, f"{answer()} ".encode())
        if child:
            sys.exit(os.wait()[1])
        os._exit(0)
    """
    first, second = run_python(code, path).split()
    assert first == second
