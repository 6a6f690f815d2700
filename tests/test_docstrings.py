"""The examples in the package's docstrings run, and the API reference is whole."""

import doctest
import re
from importlib import import_module

import pytest

import forest
from tests.support import ROOT

# The job `torch` runs the examples that need PyTorch. Spark's need a session.
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in ROOT.glob("forest/**/*.py")
    if ">>> " in path.read_text("utf-8") and path.stem not in ("torch", "spark")
)
NEEDS_NO_EXAMPLE = {"ModelFileError", "UnsupportedModelError", "mlflow", "ops"}


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(
        import_module(name), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("name", sorted(set(forest.__all__) - NEEDS_NO_EXAMPLE))
def test_a_public_name_has_an_example(name):
    assert ">>> " in getattr(forest, name).__doc__


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(forest.__all__) <= set(re.findall(r"^::: forest\.(\w+)$", page, re.M))
