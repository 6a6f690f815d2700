"""Tabulate a transformer of pandas frames by calling it on every value that matters."""

import copy
import math
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forest._arrays import Array
from forest.core.function_steps import Cast
from forest.core.steps import Encode
from forest.errors import UnsupportedModelError
from forest.importers.scikit_learn.slots import Slots, plain_cells


class Probes(NamedTuple):
    """Cells for one column: those that must pass, and those that may raise an error.

    Every column of a transformer has the same number of `doubtful` ones.
    """

    sure: list[object]
    doubtful: list[object]


class Responses(NamedTuple):
    """A column's outputs: their places in the result, and their row for each probe.

    The row of a cell that raises an error is None.
    """

    places: Array
    sure: Array
    doubtful: list[Array | None]


def frame_columns(step: Any, inputs: Array, slots: Slots) -> dict[Hashable, int]:
    """Make a frame of a transformer's input, and return the slot of each column."""
    columns = slots.add(Cast(inputs=inputs, container="pandas"))
    return dict(zip(step.feature_names_in_, columns.tolist(), strict=True))


def fold_encoder(
    step: Any,
    known: Mapping[Hashable, Iterable[object]],
    inputs: Array,
    slots: Slots,
) -> Array:
    """Fold an encoder that gives one response to all but the `known` categories."""
    columns, probes = frame_columns(step, inputs, slots), {}
    names_of = {column: _names(categories) for column, categories in known.items()}
    for column, names in names_of.items():
        unseen = _unseen(names)
        probes[column] = Probes(names or [unseen], [math.nan, None, unseen])
    responses, outputs = probe(step, probes, columns, dtype=object)
    for column, (places, rows, (nan, none, unseen)) in responses.items():
        names = names_of[column]
        none_as_nan = _are_alike(none, nan)
        table = list(rows[: len(names)])
        if none is not None and not none_as_nan:
            names, table = [*names, None], [*table, none]
        encode = as_encoder(
            columns[column],
            names,
            [*table, nan, unseen],
            len(places),
            refuses_unseen=unseen is None,
            refuses_missing=nan is None,
            none_as_nan=none_as_nan,
            tells_none=True,
            allows_infinity=True,
        )
        outputs[places] = slots.add(encode)
    return outputs


def probe(
    step: Any,
    probes: Mapping[Hashable, Probes],
    columns: Mapping[Hashable, int],
    dtype: type,
) -> tuple[dict[Hashable, Responses], Array]:
    """Find what a transformer makes of each column's cells, and in which outputs.

    Also return a slot for each output, which is right for those that are passed on.
    """
    if not probes:
        return {}, np.array(list(columns.values()))
    twin = copy.copy(step)
    twin._sklearn_output_config = {"transform": "default"}
    if hasattr(twin, "return_df"):
        twin.return_df = True

    def ask(cells: Mapping[Hashable, list[object]]) -> dict[Hashable, Any]:
        """Vary one column at a time, each in rows of its own."""
        ends = np.cumsum([0, *map(len, cells.values())]).tolist()
        values = {name: np.zeros(ends[-1]) for name in columns}
        values |= {n: np.full(ends[-1], p.sure[0], dtype) for n, p in probes.items()}
        runs = dict(zip(cells, map(slice, ends, ends[1:]), strict=True))
        for name, run in runs.items():
            values[name][run] = cells[name]
        frame = pd.DataFrame(
            {n: pd.Series(v, dtype=v.dtype) for n, v in values.items()}
        )
        with warnings.catch_warnings(action="ignore"):
            result = twin.transform(frame)
        return {name: result.iloc[run] for name, run in runs.items()}

    def try_each(
        cells: Mapping[Hashable, list[object]],
    ) -> dict[Hashable, Array | None]:
        try:
            return {name: rows.to_numpy()[0] for name, rows in ask(cells).items()}
        except (ValueError, TypeError, KeyError):
            if len(cells) == 1:
                return dict.fromkeys(cells)
        return {name: try_each({name: cells[name]})[name] for name in cells}

    try:
        frames = ask({name: each.sure for name, each in probes.items()})
    except (ValueError, TypeError, KeyError) as error:
        raise UnsupportedModelError(
            f"It raises an error on its own categories or bins: {error}"
        ) from error
    sure = {name: frame.to_numpy() for name, frame in frames.items()}
    doubtful = [
        try_each({name: [cell] for name, cell in zip(probes, cells, strict=True)})
        for cells in zip(*(each.doubtful for each in probes.values()), strict=True)
    ]

    first = next(iter(probes))
    outputs = np.array(
        [-1 if name in probes else columns.get(name, -1) for name in frames[first]]
    )
    is_owned, places = outputs >= 0, {}
    for name, rows in sure.items():
        others = [each[name] for each in doubtful]
        table = np.vstack([rows, *(row for row in others if row is not None)])
        varies = _differ(table, rows[0]).any(axis=0)
        if (varies & is_owned).any():
            raise UnsupportedModelError("One of its outputs reads several columns.")
        is_owned |= varies
        places[name] = np.flatnonzero(varies)
    places[first] = np.append(places[first], np.flatnonzero(~is_owned))  # constants

    responses = {}
    for name, own in places.items():
        if len(own):
            others = [each[name] for each in doubtful]
            others = [None if row is None else row[own] for row in others]
            responses[name] = Responses(own, sure[name][:, own], others)
    return responses, outputs


def as_encoder(
    slot: int, names: list[object], rows: list[Array | None], width: int, **rules: bool
) -> Encode:
    """Build the step with these rows: one for each name, for NaN and for the unseen."""
    table = np.vstack([np.zeros(width) if row is None else row for row in rows])
    labels = None
    if table.dtype == object:
        table = np.where(pd.isna(table), math.nan, table)
        if any(isinstance(cell, str) for cell in table.flat):
            labels = plain_cells(table.flat)
            table = np.arange(table.size).reshape(table.shape)
    table = table.astype(np.float64)
    is_stored = (table != 0) | (labels is not None)
    return Encode(
        inputs=np.array([slot]),
        container="pandas",
        names=plain_cells(names),
        width=width,
        bounds=np.append(0, is_stored.sum(axis=1).cumsum()),
        columns=np.nonzero(is_stored)[1].astype(np.int32),
        values=table[is_stored],
        labels=labels,
        **rules,  # type: ignore[arg-type]
    )


def _names(categories: Iterable[object]) -> list[object]:
    names = [cell for cell in plain_cells(categories) if pd.isna(cell) is not True]
    for name in names:
        if not isinstance(name, str | int | float):
            raise UnsupportedModelError(
                f"It has the category {name!r}, which is not text or a number."
            )
    return list(dict.fromkeys(names))


def _unseen(names: list[object]) -> object:
    numbers = [name for name in names if isinstance(name, int | float)]
    if names and len(numbers) == len(names):
        return min(set(range(len(names) + 1)).difference(numbers))
    return "?" * (1 + max((len(str(name)) for name in names), default=0))


def _differ(one: Array, other: Array) -> Array:
    differs: Array = (one != other) & ~(pd.isna(one) & pd.isna(other))
    return differs


def _are_alike(one: Array | None, other: Array | None) -> bool:
    if one is None or other is None:
        return one is other
    return not _differ(one, other).any()
