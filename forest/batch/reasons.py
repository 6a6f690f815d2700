"""The columns that give each row's strongest reasons."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import pyarrow as pa

from forest._arrays import Array, Floats
from forest.batch.categories import categories_by_text, rows_of
from forest.batch.errors import OptionError
from forest.batch.io.arrays import from_numpy, from_texts
from forest.batch.options import Background, Options
from forest.batch.required_columns import RequiredColumns
from forest.core.schema import Schema
from forest.errors import UnsupportedModelError
from forest.explain.groups import Groups
from forest.explain.ranking import ReasonFinder, needs_output
from forest.explain.reasons import as_json
from forest.inputs.arrow_buffers import bits
from forest.inputs.rows import Rows
from forest.model import Forest, predictor_of


class ReasonColumns:
    """Any number of threads may share it.

    Attributes
    ----------
    names : list of str
    abandoned : threading.Event
        Setting it stops the work on every piece, which can otherwise take minutes.
    """

    def __init__(self, model: Forest, options: Options) -> None:
        explainer = predictor_of(model).explainer.get()
        if needs_output(explainer):
            raise OptionError(
                "--reasons takes a model with one target. For one with several, call "
                "explain(X, output=...) in Python."
            )
        schema = explainer.outline.schema
        try:
            self._finder = ReasonFinder(
                explainer,
                top=options.reasons,
                direction=options.direction,
                background=_rows_in(options.background, schema),
                groups=_with_positions(options.groups, schema),
            )
        except UnsupportedModelError:
            raise
        except ValueError as error:
            raise OptionError(str(error)) from None
        self._top = self._finder.top
        self.names = [
            f"reason_{rank + 1}{part}"
            for rank in range(self._top)
            for part in ("", "_value", "_contribution")
        ]
        self.abandoned = threading.Event()

    def columns(
        self, indices: Array, read: Callable[[Array], Rows], n_threads: int
    ) -> list[pa.Array]:
        """Explain rows that the model is known to take."""
        parts = [[from_texts([]), from_texts([]), from_numpy(np.empty(0))] * self._top]
        step = self._finder.block_rows * n_threads
        for start in range(0, len(indices), step):
            if self.abandoned.is_set():
                raise CancelledError
            rows = read(indices[start : start + step])
            reasons = self._finder.find(rows, n_threads)
            parts.append([])
            for rank in range(self._top):
                parts[-1] += [
                    from_texts(list(map(_as_text, reasons.columns[:, rank]))),
                    from_texts(list(map(_as_text, reasons.values[:, rank]))),
                    _with_nulls(reasons.contributions[:, rank]),
                ]
        return [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def _rows_in(background: Background | None, schema: Schema) -> Any:
    if background is None:
        return None
    if not background.is_from_file:
        return background.rows
    columns = RequiredColumns.of(schema, Options(), 1).columns
    return rows_of(background.rows, list(map(categories_by_text, columns)), schema)


def _with_positions(groups: Groups | None, schema: Schema) -> Groups | None:
    """On a command line, the positions of nameless columns are text."""
    if schema.column_names is not None or not isinstance(groups, Mapping):
        return groups
    return {int(c) if str(c).isdecimal() else c: name for c, name in groups.items()}


def _with_nulls(numbers: Floats) -> pa.Array:
    buffers = [bits(~np.isnan(numbers)), pa.py_buffer(numbers.copy())]
    return pa.Array.from_buffers(pa.float64(), len(numbers), buffers)


def _as_text(cell: Any) -> str | None:
    """One column holds the values of many, so it is text. Numbers read back exactly."""
    if isinstance(cell, dict):
        return json.dumps(as_json(cell), ensure_ascii=False)
    if cell is None or cell != cell:
        return None
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
