"""The columns that a model's predictions become."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from forest._arrays import Array, Floats
from forest.batch.errors import OptionError
from forest.batch.io.arrays import from_numpy, from_texts
from forest.batch.options import Options
from forest.core.tasks import OutputColumn
from forest.model import Forest, predictor_of
from forest.predict.quantiles import QuantileColumns


class Results:
    """Gets all of a model's columns from one pass through its trees.

    Attributes
    ----------
    names : list of str
    labels : list of Arrow arrays or None
        For each column whose outputs are places among labels, those labels.
    """

    def __init__(self, model: Forest, options: Options) -> None:
        self._predictor = predictor_of(model)
        task = self._predictor.outline.task
        columns, self._empty = task.output_columns, task.empty_outputs
        self._outputs = self._predictor.outputs
        if options.quantiles or options.interval is not None:
            scorer = self._predictor.scorer.get()
            try:
                added = QuantileColumns(scorer, options.quantiles, options.interval)
            except ValueError as error:
                raise OptionError(str(error)) from None
            self._outputs = added.outputs
            columns += map(OutputColumn, added.names)
            self._empty += [np.empty(0)] * len(added.names)
        self.names = [column.name for column in columns]
        self.labels = [
            None if column.labels is None else _as_arrow(column.labels)
            for column in columns
        ]

    def names_after(self, keep: tuple[str, ...], *last: str) -> list[str]:
        """Name all the columns of the output."""
        names = [*keep, *self.names, *last]
        for name, count in Counter(names).items():
            if count > 1:
                raise OptionError(f"The output would have two columns named {name!r}.")
        return names

    def outputs(self, rows: Any, offsets: Floats | None, n_threads: int) -> list[Array]:
        if offsets is None:
            return self._outputs(rows, n_threads)
        scorer = self._predictor.base_margin_scorer.get()
        return scorer.outputs(rows, offsets, n_threads)

    def columns(self, blocks: list[list[Array]]) -> list[pa.Array]:
        """Make the columns from the `outputs` of any number of blocks."""
        parts = zip(*blocks or [self._empty], strict=True)
        columns = [from_numpy(np.concatenate(each)) for each in parts]
        return [
            column if labels is None else labels.take(column)
            for column, labels in zip(columns, self.labels, strict=True)
        ]


def _as_arrow(labels: Array) -> pa.Array:
    if labels.dtype.kind == "O" and not any(isinstance(each, str) for each in labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "biuf":
        return from_numpy(labels)
    return from_texts(list(map(str, labels.tolist())))
