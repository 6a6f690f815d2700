"""Progress, Ctrl-C and running out of memory."""

import _thread
import sys
import threading

import pytest

import forest
from forest.training import growing
from forest.training.recipe import Recipe
from tests.support import run_python
from tests.training.support import make_data


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_shows_a_progress_bar(verbose, capsys):
    forest.ExtraTreesClassifier(7, verbose=verbose).fit(*make_data())
    shown = capsys.readouterr()
    assert shown.out == ""
    assert "7/7" in shown.err if verbose else shown.err == ""


@pytest.mark.usefixtures("_hears_ctrl_c")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_all_threads_in_the_middle_of_their_trees(n_jobs, monkeypatch):
    X, y = make_data(100_000, 20, n_classes=1000)
    started, finished = threading.Barrier(n_jobs), []
    make_grower = growing.Grower

    def interrupting_grower(columns, recipe, memory, check, uses_avx2):
        is_first_check = True

        def interrupt_and_check():
            nonlocal is_first_check
            if is_first_check:
                is_first_check = False
                started.wait(60)
                if threading.current_thread() is threading.main_thread():
                    _thread.interrupt_main()
            check()

        return make_grower(columns, recipe, memory, interrupt_and_check, uses_avx2)

    model = forest.RandomForestRegressor(4, n_jobs=n_jobs)
    with monkeypatch.context() as patch:
        patch.setattr(growing, "Grower", interrupting_grower)
        patch.setattr(Recipe, "finish", lambda *arguments: finished.append(True))
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    assert not finished
    assert len(model.fit(X[:50], y[:50])) == 4


OUT_OF_MEMORY = """
import resource
import numpy as np, psutil, forest

X = np.random.default_rng(0).random((12_000, 2))
model = forest.ExtraTreesClassifier(2, n_jobs=2).fit(X[:40], np.arange(40) % 2)
limit = psutil.Process().memory_info().vms + 2**27
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    model.fit(X, np.arange(len(X)) % 5000)  # Each tree's values would take 1 GB.
except MemoryError:
    print(model.fit(X[:40], np.arange(40) % 2).trainer_)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_running_out_of_memory_raises_memory_error():
    assert run_python(OUT_OF_MEMORY).split() == ["forest"]
