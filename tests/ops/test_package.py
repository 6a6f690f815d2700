import doctest
import re
import sys

from forest import ops
from tests.support import ROOT, run_python

MANUAL = ROOT / "docs" / "ops.md"


def test_importing_needs_numpy_alone_and_each_family_loads_on_first_use():
    code = """
        import sys

        def compiled():
            return {
                name.rpartition(".")[2] for name, module in sys.modules.items()
                if name.startswith("forest") and not module.__file__.endswith(".py")
            }

        sys.modules.update(dict.fromkeys(["scipy", "sklearn", "pandas", "joblib"]))
        import forest
        forest.ops.one_hot([1], 2)
        assert not compiled()
        forest.ops.sparsemax([1.0])
        assert compiled() == {"_cpu", "_cython_utilities", "_simplex"}
        print(forest.ops.tree_predictions([[0]], [[-1, 0]], [0], [[2, 1]]))
    """
    assert run_python(code) == "[[0.5]]"


def test_the_example_learns_a_sparse_model():
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    output = run_python(code, ROOT / "examples" / "sparse_linear_model.py")
    accuracy, zeros, holds_truth = map(float, re.findall(r"([\d.]+)%", output))
    assert accuracy > 85
    assert zeros > 50
    assert holds_truth > accuracy


def test_the_manual_names_everything():
    text = MANUAL.read_text(encoding="utf-8")
    assert [name for name in ops.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_the_examples_in_the_docstrings():
    modules = {sys.modules[getattr(ops, name).__module__] for name in ops.__all__}
    failed, attempted = map(sum, zip(*map(doctest.testmod, modules), strict=True))
    assert attempted
    assert not failed


def test_pytorch_is_needed_only_by_its_own_module():
    code = """
        import sys
        sys.modules["torch"] = None
        import forest
        from forest.ops import *
        AdamW([ones(2)]).step([entmax15(ones(2))])
        try:
            forest.ops.torch
        except ImportError as error:
            print(error.name, hasattr(forest.ops, "jax"))
    """
    assert run_python(code) == "torch False"
