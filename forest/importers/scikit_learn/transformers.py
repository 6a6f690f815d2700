"""Restate scikit-learn's fitted transformers as the steps of `forest.core.steps`."""

import copy
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.impute import SimpleImputer
from sklearn.utils import get_tags

from forest._arrays import Array
from forest.core.steps import (
    Bin,
    Binarize,
    Encode,
    Impute,
    Reading,
    Scale,
    Select,
)
from forest.errors import UnsupportedModelError
from forest.importers.scikit_learn.slots import (
    Folder,
    Slots,
    container_of,
    keeps_precision,
    plain_cells,
)


def _imputer(step: Any, inputs: Array, slots: Slots) -> Array:
    reading: Reading = "floats"
    if step._fit_dtype.kind == "O":
        reading = "objects"
    elif step.strategy in ("most_frequent", "constant"):
        reading = "given"

    statistics = step.statistics_
    keeps_all = step.keep_empty_features or (
        step.strategy == "constant" and _constant_imputer_keeps_all()
    )
    kept = np.flatnonzero((statistics == statistics) | keeps_all)
    fills = plain_cells(statistics[kept].astype(getattr(step, "_fill_dtype", object)))
    for fill in fills:
        if not isinstance(fill, str | int | float | None):
            raise UnsupportedModelError(f"It fills in {fill!r}, not text or a number.")
    impute = Impute(
        inputs=inputs,
        container=container_of(step),
        reading=reading,
        kept=kept,
        fills=fills,
        flagged=step.indicator_.features_.copy() if step.add_indicator else kept[:0],
        **describe_gaps(step.missing_values),
    )
    outputs = slots.add(impute)
    text = np.flatnonzero([isinstance(fill, str | None) for fill in fills])
    if impute.container == "pandas" and len(text) and _pandas_makes_nan_of_none():
        none_as_nan = Impute(
            inputs=outputs[text],
            container="pandas",
            reading="objects",
            gaps="none",
            kept=np.arange(len(text)),
            fills=np.full(len(text), np.nan),
            flagged=kept[:0],
        )
        outputs[text] = slots.add(none_as_nan)
    return outputs


def describe_gaps(missing_values: object) -> dict[str, Any]:
    """Return the fields with which a step looks for scikit-learn's `missing_values`."""
    if missing_values is None:
        return {"gaps": "none"}
    if missing_values is getattr(sys.modules.get("pandas"), "NA", None):
        return {"gaps": "any"}
    rules = {"marker_is_float64": keeps_precision(missing_values)}
    if missing_values != missing_values:
        return rules | {"gaps": "nan"}
    [marker] = plain_cells([missing_values])
    if not isinstance(marker, str | int | float):
        raise UnsupportedModelError(f"It looks for {marker!r}, not text or a number.")
    marker = int(marker) if isinstance(marker, bool) else marker
    return rules | {"gaps": "marker", "marker": marker}


@cache
def _constant_imputer_keeps_all() -> bool:
    """Releases differ in whether they drop a column that they would fill with NaN."""
    imputer = SimpleImputer(strategy="constant", fill_value=np.nan)
    imputer.set_output(transform="default")
    with warnings.catch_warnings(action="ignore"):
        return bool(imputer.fit_transform([[0.0]]).size)


def _pandas_makes_nan_of_none() -> bool:
    """From release 3 on it does so in text, whenever it makes a frame of an array."""
    import pandas as pd

    return pd.DataFrame(np.array([["text"], [None]])).iloc[1, 0] is not None


def _scaler(
    constants_of: Callable[[Any], dict[str, Any]],
) -> Folder:
    def fold(step: Any, inputs: Array, slots: Slots) -> Array:
        constants = copy.deepcopy(constants_of(step))
        return slots.add(
            Scale(inputs=inputs, container=container_of(step), **constants)
        )

    return fold


def standard_scaling(step: Any) -> dict[str, Any]:
    return {
        "subtract": step.mean_ if step.with_mean else None,
        "divide": step.scale_ if step.with_std else None,
        "rounds_constants": _standard_scaler_rounds_constants(),
    }


@cache
def _standard_scaler_rounds_constants() -> bool:
    """Releases differ in whether they round the mean for float32 input."""
    scaler = preprocessing.StandardScaler(with_std=False).fit([[1 + 2**-30]])
    return not np.asarray(scaler.transform(np.ones((1, 1), np.float32))).any()


def _robust(step: Any) -> dict[str, Any]:
    return {
        "subtract": step.center_ if step.with_centering else None,
        "divide": step.scale_ if step.with_scaling else None,
    }


def _min_max(step: Any) -> dict[str, Any]:
    clip = np.array(step.feature_range, float) if step.clip else None
    return {"multiply": step.scale_, "add": step.min_, "clip": clip}


def _max_abs(step: Any) -> dict[str, Any]:
    clip = np.array([-1.0, 1.0]) if getattr(step, "clip", False) else None
    return {"divide": step.scale_, "clip": clip}


def _binarizer(step: Any, inputs: Array, slots: Slots) -> Array:
    binarize = Binarize(
        inputs=inputs,
        container=container_of(step),
        threshold=float(step.threshold),
        threshold_is_float64=keeps_precision(step.threshold),
    )
    return slots.add(binarize)


def _selector(step: Any, inputs: Array, slots: Slots) -> Array:
    select = Select(
        inputs=inputs,
        container=container_of(step),
        kept=np.flatnonzero(step.get_support()),
        needs_finite=not get_tags(step).input_tags.allow_nan,
    )
    return slots.add(select)


def _discretizer(step: Any, inputs: Array, slots: Slots) -> Array:
    edges = [each[1:-1] for each in step.bin_edges_]
    binning = Bin(
        inputs=inputs,
        container=container_of(step),
        edges=np.concatenate(edges, dtype=np.float64),
        bounds=np.cumsum([0, *map(len, edges)]),
        dtype=None if step.dtype is None else np.dtype(step.dtype).name,
    )
    bins = slots.add(binning)
    if step.encode == "ordinal":
        return bins
    # Whatever dtype it was fitted with, the encoder's output takes that of the bins.
    encoder = copy.copy(step._encoder).set_params(dtype=np.float64)
    return _encoder(encoder, bins, slots, dtype=None, container=binning.container)


def _encoder(step: Any, inputs: Array, slots: Slots, **overrides: Any) -> Array:
    """Tabulate an encoder by asking it, which covers every mix of its options."""
    for names in step.categories_:
        if names.dtype.kind not in "biufUO":
            raise UnsupportedModelError(f"It has categories of type {names.dtype}.")
    refuses_unseen = getattr(step, "handle_unknown", None) == "error"
    table = _encode_every_category(step, with_unseen=not refuses_unseen)
    is_one_hot = isinstance(step, preprocessing.OneHotEncoder)
    widths = (
        step._n_features_outs
        if is_one_hot
        else [table.shape[1] // len(inputs)] * len(inputs)
    )
    common = {
        "container": container_of(step),
        "dtype": table.dtype.name,
        "is_sparse": is_one_hot and bool(step.sparse_output),
        "refuses_unseen": refuses_unseen,
    }

    outputs = []
    for column, (names, stop) in enumerate(
        zip(step.categories_, np.cumsum(widths).tolist(), strict=True)
    ):
        is_nan, unseen_row = names != names, table.shape[0] - 1
        nan_row = is_nan.argmax() if is_nan.any() else unseen_row
        rows = np.append(np.flatnonzero(~is_nan), [nan_row, unseen_row])
        part = table[:, stop - widths[column] : stop].tocsr()[rows]
        encode = Encode(
            inputs=inputs[column : column + 1],
            names=plain_cells(names[~is_nan]),
            width=int(widths[column]),
            bounds=part.indptr,
            columns=part.indices,
            values=part.data.astype(np.float64),
            knows_nan=bool(is_nan.any()),
            tells_none=names.dtype.kind in "UO",
            **common | overrides,
        )
        outputs.append(slots.add(encode))
    return np.concatenate(outputs)


def _encode_every_category(step: Any, *, with_unseen: bool) -> Any:
    """Row ``i`` encodes each column's category ``i``, and the last an unseen one."""
    n_rows = max(map(len, step.categories_)) + with_unseen
    cells = np.empty((n_rows, len(step.categories_)), dtype=object)
    for column, names in zip(cells.T, step.categories_, strict=True):
        column[:] = object() if with_unseen else names[0]
        column[: len(names)] = names
    twin = copy.copy(step)
    vars(twin).pop("feature_names_in_", None)
    twin._sklearn_output_config = {"transform": "default"}
    twin.sparse_output = True
    # Categories of fixed-width text would make it convert our cells to text.
    twin.categories_ = [names.astype(object) for names in step.categories_]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = twin.transform(cells)
    if table.dtype.char not in "?bBhHiIlLqQfd":
        raise UnsupportedModelError(f"It gives values of type {table.dtype}.")
    return sparse.csc_array(table)


FOLDERS: dict[str, Folder] = {
    "Binarizer": _binarizer,
    "KBinsDiscretizer": _discretizer,
    "MaxAbsScaler": _scaler(_max_abs),
    "MinMaxScaler": _scaler(_min_max),
    "OneHotEncoder": _encoder,
    "OrdinalEncoder": _encoder,
    "RobustScaler": _scaler(_robust),
    "SelectorMixin": _selector,
    "SimpleImputer": _imputer,
    "StandardScaler": _scaler(standard_scaling),
    "TargetEncoder": _encoder,
}
