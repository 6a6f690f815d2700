import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forest._runtime.loading import Lazy, cached_property
from tests.support import run_python


def test_compiled_modules_load_on_first_use_by_any_number_of_threads():
    code = """
        import sys
        from concurrent.futures import ThreadPoolExecutor

        def compiled():
            return sorted(
                name for name, module in sys.modules.copy().items()
                if name.startswith("forest") and not module.__file__.endswith(".py")
            )

        import forest
        assert "numpy" not in sys.modules
        forest.convert, forest.Forest
        assert not compiled() and "sklearn" not in sys.modules

        from sklearn.tree import DecisionTreeRegressor
        fitted = DecisionTreeRegressor().fit([[0], [1]], [3, 4])
        with ThreadPoolExecutor(8) as pool:
            models = list(pool.map(forest.convert, [fitted] * 8))
        assert "forest._inference" in compiled()
        print({model.predict([[1]]).item() for model in models})
    """
    assert run_python(code) == "{4.0}"


def test_a_missing_extension_says_how_to_build_it():
    code = """
        import sys
        from sklearn.tree import DecisionTreeRegressor
        sys.modules["forest._inference"] = None
        import forest
        try:
            forest.convert(DecisionTreeRegressor().fit([[0]], [0]))
        except ImportError as error:
            print(error)
    """
    assert "pip install -e ." in run_python(code)


def test_a_lazy_value_is_made_once():
    made, together = [], threading.Barrier(8)

    def make():
        time.sleep(0.05)
        made.append(object())
        return made[-1]

    def ask(_):
        together.wait()
        return lazy.get()

    lazy = Lazy(make)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == made * 8


def test_a_failure_is_not_kept():
    divisors = [2, 0]
    lazy = Lazy(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        lazy.get()
    assert lazy.get() == 0.5


def test_a_cached_property_is_kept_and_holds_no_lock_that_a_fork_could_break():
    together = threading.Barrier(2, timeout=30)

    class Record:
        @cached_property
        def place(self):
            return together.wait()

    records = [Record(), Record()]
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda record: record.place, records))
    assert [record.place for record in records] == places


def test_a_fork_while_a_value_is_being_made():
    code = """
        import os, signal, threading
        from forest._runtime.loading import Lazy

        parent, started, finish = os.getpid(), threading.Event(), threading.Event()

        def make():
            if os.getpid() == parent:
                started.set()
                finish.wait()
            return 7

        lazy = Lazy(make)
        threading.Thread(target=lazy.get).start()
        started.wait()
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(lazy.get())
        finish.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]), lazy.get())
    """
    assert run_python(code) == "7 7"
