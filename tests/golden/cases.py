"""The golden files, and how their answers are asked for and written down."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from forest.storage.registry import FIELDS

FOLDER = Path(__file__).parent / "files"
METHODS = (
    *("predict", "predict_proba", "decision_function", "score_samples"),
    *("apply", "predict_per_tree", "shap_values"),
    *("predict_quantiles", "predict_interval"),
)
ARGUMENTS = {"predict_quantiles": [[0, 0.1, 0.5, 0.75, 1]], "predict_interval": [0.8]}
ATTRIBUTES = (
    *("classes_", "feature_names_in_", "n_features_in_", "n_trees", "n_nodes"),
    "compression_report_",
)


def read_case(path):
    return json.loads(path.with_suffix(".json").read_text("utf-8"))


def as_input(rows):
    if isinstance(rows, dict):
        return pd.DataFrame(rows).astype({"city": "category"})
    return np.array(rows)


def answer(model, name, rows):
    """Give the value of a method or attribute as plain data."""
    value = getattr(model, name)
    if name in METHODS:
        value = value(as_input(rows), *ARGUMENTS.get(name, []))
    return _plain(value)


def _plain(value):
    if hasattr(value, "__dataclass_fields__"):
        # As in a file, a field that came later is left out where it has its default.
        return {
            name: _plain(each)
            for name, each in vars(value).items()
            if FIELDS[type(value)][name] == 1 or each != getattr(type(value), name)
        }
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    return value if isinstance(value, str | int | float | None) else str(value)
