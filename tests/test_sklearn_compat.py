import ast
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import IsolationForest, RandomForestRegressor

import forest
from forest import _sklearn_compat


@pytest.mark.parametrize("name", _sklearn_compat._MODULE_OF)
def test_every_name_exists(name):
    assert getattr(_sklearn_compat, name).__name__ == name


def test_a_lost_name_breaks_only_what_needs_it(monkeypatch):
    X = np.arange(20.0).reshape(10, 2)
    outliers = IsolationForest(n_estimators=2).fit(X)
    monkeypatch.delattr(_sklearn_compat, "_average_path_length")
    monkeypatch.delattr("sklearn.ensemble._iforest._average_path_length")
    with pytest.raises(ImportError, match=r"_average_path_length, which scikit-learn"):
        forest.convert(outliers)
    assert forest.convert(RandomForestRegressor(2).fit(X, X[:, 0])).n_trees == 2


def test_no_other_module_imports_a_private_name():
    found = [
        f"{path.name}: {name}"
        for path in Path(forest.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        for name in [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")]
        if name.startswith("sklearn.") and "._" in name and "__version__" not in name
    ]
    assert not found
