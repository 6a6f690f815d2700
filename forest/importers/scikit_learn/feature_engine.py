"""Restate feature-engine's imputers, encoders, cappers and discretisers.

Each takes a pandas frame, changes or adds to its `variables_`, and passes on the rest.
"""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forest._arrays import Array, Floats
from forest.core.function_steps import Cast, Clip, Fill, Flag
from forest.core.steps import Bin
from forest.errors import UnsupportedModelError
from forest.importers.scikit_learn.probing import (
    Probes,
    as_encoder,
    fold_encoder,
    frame_columns,
    probe,
)
from forest.importers.scikit_learn.slots import Folder, Slots, container_of, plain_cells


def _imputer(step: Any, inputs: Array, slots: Slots) -> Array:
    columns, fills = frame_columns(step, inputs, slots), step.imputer_dict_
    cells = plain_cells(fills.values())
    for fill in cells:
        if not isinstance(fill, str | int | float):
            raise UnsupportedModelError(f"It fills in {fill!r}, not text or a number.")
    if fills:
        filling = Fill(
            inputs=_slots_of(fills, columns),
            container="pandas",
            fills=cells,
            widened=np.flatnonzero([_widens_float32(fill) for fill in fills.values()]),
        )
        columns.update(zip(fills, slots.add(filling).tolist(), strict=True))
    return _slots_of(columns, columns)


def _widens_float32(fill: object) -> bool:
    """Whether it does so hangs on the type of the fill and the release of pandas."""
    if not isinstance(fill, float):
        return False
    with warnings.catch_warnings(action="ignore"):
        filled = pd.Series([np.nan], dtype=np.float32).fillna(fill)
    return bool(filled.dtype == np.float64)


def _missing_indicator(step: Any, inputs: Array, slots: Slots) -> Array:
    columns = frame_columns(step, inputs, slots)
    outputs = _slots_of(columns, columns)
    if not step.variables_:
        return outputs
    flagged = _slots_of(step.variables_, columns)
    flag = Flag(inputs=flagged, container="pandas", gaps="any", dtype="int8")
    return np.append(outputs, slots.add(flag))


def _encoder(step: Any, inputs: Array, slots: Slots) -> Array:
    return fold_encoder(step, step.encoder_dict_, inputs, slots)


def _capper(step: Any, inputs: Array, slots: Slots) -> Array:
    columns, names = frame_columns(step, inputs, slots), step.variables_
    given = _slots_of(names, columns)
    if step.missing_values == "raise":
        given = slots.add(
            Cast(
                inputs=given,
                container="pandas",
                refuses_nan=True,
                refuses_infinity=True,
            )
        )
    low = np.array([step.left_tail_caps_.get(name, -np.inf) for name in names], float)
    high = np.array([step.right_tail_caps_.get(name, np.inf) for name in names], float)
    if not (low <= high).all():
        raise UnsupportedModelError("Its lower and upper caps are not in order.")
    clip = Clip(inputs=given, container="pandas", low=low, high=high)
    columns.update(zip(names, slots.add(clip).tolist(), strict=True))
    outputs = _slots_of(columns, columns)
    if not getattr(step, "add_indicators", False):
        return outputs
    flags = []
    if step.tail != "right":
        flags.append(slots.add(replace(clip, flags="below")))
    if step.tail != "left":
        flags.append(slots.add(replace(clip, flags="above")))
    return np.append(outputs, np.column_stack(flags))


def _discretiser(step: Any, inputs: Array, slots: Slots) -> Array:
    """Find each value's bin, and ask the transformer what it gives in each bin."""
    columns = frame_columns(step, inputs, slots)
    by_trees = getattr(step, "bin_output", None) == "prediction"
    dtype = np.float32 if by_trees else np.float64
    starts_of, probes = {}, {}
    for name, binner in step.binner_dict_.items():
        starts = _leaf_starts(binner) if by_trees else _bin_starts(binner)
        starts_of[name] = starts
        lowest = np.nextafter(dtype(starts[0]), dtype(-np.inf))
        # The first and last bins may lie outside the range that it takes.
        inside = starts[:-1] if len(starts) > 1 else starts
        probes[name] = Probes(inside.tolist(), [float(lowest), float(starts[-1])])
    responses, outputs = probe(step, probes, columns, dtype=float)

    for name, (places, inside, (lowest, highest)) in responses.items():
        starts = starts_of[name]
        binning = Bin(
            inputs=_slots_of([name], columns),
            container="pandas",
            edges=starts,
            bounds=np.array([0, len(starts)]),
            dtype="float32" if by_trees else "float64",
        )
        by_bin = enumerate([lowest, *inside[: len(starts) - 1], highest])
        rows = {number: row for number, row in by_bin if row is not None}
        encode = as_encoder(
            int(slots.add(binning)[0]),
            list(rows),
            [*rows.values(), None, None],
            len(places),
            refuses_unseen=True,
        )
        outputs[places] = slots.add(encode)
    return outputs


def _bin_starts(edges: Iterable[float]) -> Floats:
    """Return the least value of each bin of ``pandas.cut``, which includes its end."""
    given = np.array(edges, np.float64)
    starts = np.append(given[0], np.nextafter(given[1:], np.inf))
    starts = starts[np.isfinite(starts)]
    return starts if len(starts) else np.zeros(1)


def _leaf_starts(search: Any) -> Floats:
    """Return the least float32 that goes right at each split of a tree."""
    tree = search.best_estimator_.tree_
    thresholds = tree.threshold[tree.feature == 0]
    nearest = thresholds.astype(np.float32)
    above = np.nextafter(nearest, np.float32(np.inf))
    starts = np.unique(np.where(nearest > thresholds, nearest, above))
    return starts.astype(np.float64) if len(starts) else np.zeros(1)


def _slots_of(names: Iterable[Hashable], columns: dict[Hashable, int]) -> Array:
    return np.array([columns[name] for name in names], np.intp)


def _in_its_container(fold: Folder) -> Folder:
    def fold_and_wrap(step: Any, inputs: Array, slots: Slots) -> Array:
        outputs = fold(step, inputs, slots)
        if container_of(step) == "polars":
            return slots.add(Cast(inputs=outputs, container="polars"))
        return outputs

    return fold_and_wrap


_FOLDERS: dict[str, Folder] = {
    "AddMissingIndicator": _missing_indicator,
    "ArbitraryNumberImputer": _imputer,
    "CategoricalImputer": _imputer,
    "EndTailImputer": _imputer,
    "MeanMedianImputer": _imputer,
    "CountFrequencyEncoder": _encoder,
    "DecisionTreeEncoder": _encoder,
    "MeanEncoder": _encoder,
    "OneHotEncoder": _encoder,
    "OrdinalEncoder": _encoder,
    "RareLabelEncoder": _encoder,
    "WoEEncoder": _encoder,
    "ArbitraryOutlierCapper": _capper,
    "Winsorizer": _capper,
    "ArbitraryDiscretiser": _discretiser,
    "DecisionTreeDiscretiser": _discretiser,
    "EqualFrequencyDiscretiser": _discretiser,
    "EqualWidthDiscretiser": _discretiser,
    "GeometricWidthDiscretiser": _discretiser,
}
FOLDERS = {name: _in_its_container(fold) for name, fold in _FOLDERS.items()}
