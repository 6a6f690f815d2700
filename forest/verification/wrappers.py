"""Compare a wrapper or an ensemble of models with its source, and then each member."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.core import composition as records
from forest.core.ensemble import Ensemble
from forest.engine.layout import Layout
from forest.errors import UnsupportedModelError
from forest.importers.composite import Composite, Imported, to_stored
from forest.importers.libraries import to_model
from forest.importers.scikit_learn.pipelines import (
    is_container,
    last_step_and_its_input,
)
from forest.importers.scikit_learn.wrappers import is_wrapper, members_of
from forest.model import Forest, forest_of
from forest.predictor import Predictor
from forest.verification.trees import (
    as_source_takes,
    as_table,
    check_results,
    show_cells,
)

_METHODS = ("predict_proba", "decision_function", "predict")
# The libraries that add their trees in float32
_ROUGH_SOURCES = ("XGBoost", "ONNX", "Treelite", "YDF")


def check_model(model: Forest, imported: Imported, fitted: Any, X: Any) -> None:
    """Raise an error for the first row whose prediction differs."""
    if isinstance(imported, Ensemble):
        check_results(model, imported, fitted, X)
    else:
        _check_composite(model, imported, fitted, X)
    if not (is_container(fitted) or is_wrapper(fitted)):
        return
    for member, rows in _inner_models(fitted, _for_source(X, imported)):
        inner = to_model(member)
        if isinstance(inner, Ensemble) or inner.has_trees:
            ours = forest_of(Predictor.of(to_stored(inner), 1))
            check_model(ours, inner, member, rows)


def _for_source(X: Any, imported: Imported) -> Any:
    if hasattr(X, "columns") and not hasattr(X, "column_names"):  # pandas or Polars
        return X
    return as_source_takes(X, imported.schema, keeps_columns=True)


def _check_composite(model: Forest, imported: Composite, fitted: Any, X: Any) -> None:
    if not len(model.predict(X)):
        raise ValueError("Expected at least one row to check, got none.")
    for method in _METHODS:
        if hasattr(fitted, method) and hasattr(model, method):
            expected = getattr(fitted, method)(_for_source(X, imported))
            _compare(model, imported, method, X, expected)


def _inner_models(fitted: Any, X: Any) -> Iterator[tuple[Any, Any]]:
    """Give the models one level down, each with the rows that it is given."""
    if is_container(fitted):
        yield last_step_and_its_input(fitted, X)
    else:
        yield from ((member.fitted, X) for member in members_of(fitted))
        if hasattr(fitted, "final_estimator_"):
            yield fitted.final_estimator_, fitted.transform(X)


def _compare(
    model: Forest, imported: Composite, method: str, X: Any, expected: Any
) -> None:
    ours, theirs = as_table(getattr(model, method)(X)), as_table(expected)
    tolerance = _tolerance(imported, theirs)
    differs: Any
    if ours.shape != theirs.shape:
        differs = np.ones(len(ours), bool)
    elif method == "predict" and hasattr(model, "classes_"):
        differs = (ours != theirs).any(axis=1)
        if hasattr(model, "predict_proba") and tolerance > 1e-9:
            probabilities = as_table(model.predict_proba(X))
            differs &= ~_is_near_a_cut(imported.root, probabilities, tolerance)
    else:
        size = np.abs(ours[np.isfinite(ours)]).max(initial=0)
        is_close = np.isclose(ours, theirs, tolerance, tolerance * size, equal_nan=True)
        differs = ~is_close.all(axis=1)
    if differs.any():
        row = int(differs.argmax())
        raise UnsupportedModelError(
            f"The check failed at row {row}: {method} gives {show_cells(ours[row])}, "
            f"but the {imported.root.name} gives {show_cells(theirs[row])}."
        )


def _tolerance(imported: Composite, expected: Array) -> float:
    components = list(imported.root.walk())
    leaves = [leaf for leaf, _ in imported.root.leaves(imported.schema)]
    if expected.dtype != np.float32 and not any(
        map(_adds_in_float32, leaves, imported.trees)
    ):
        return 1e-9
    # A steep step of an isotonic curve magnifies rounding, and so does a logit.
    is_steep = any(
        isinstance(each, records.IsotonicCalibration) or each.logits_in is not None
        for each in components
        if isinstance(each, records.Calibration)
    )
    return 1e-3 if is_steep else 1e-5


def _adds_in_float32(leaf: records.Trees, trees: Ensemble | Layout) -> bool:
    if leaf.leaf_width or trees.linear is None:
        return leaf.source.startswith(_ROUGH_SOURCES)
    # A linear model that was fitted on float32 has weights of that type.
    weights = trees.linear.weights
    with np.errstate(over="ignore"):
        return bool(weights.any() and (weights.astype(np.float32) == weights).all())


def _is_near_a_cut(root: records.Component, probabilities: Array, gap: float) -> Array:
    cut = root.threshold if isinstance(root, records.Threshold) else 0.5
    is_tie = np.ptp(np.sort(probabilities)[:, -2:], axis=1) <= gap
    return is_tie | (abs(probabilities - cut) <= gap).any(axis=1)
