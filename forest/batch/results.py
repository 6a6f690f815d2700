"""The columns that a model's answers become."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from forest._arrays import Array, Floats
from forest.batch.errors import OptionError
from forest.batch.io.arrays import from_numpy, from_texts
from forest.core.tasks import Classification, OutlierDetection
from forest.model import Forest


class Results:
    """Gets all of a model's columns from one pass through its trees.

    Attributes
    ----------
    names : list of str
    """

    def __init__(self, model: Forest) -> None:
        self._scorer = model._scorer
        self._task = task = model._outline.task
        if isinstance(task, Classification):
            self.names = _numbered("prediction", len(task.classes))
            self.names += _probability_names(task)
            self._labels = list(map(_as_arrow, task.classes))
            numbers = tuple(np.arange(len(labels)) for labels in task.classes)
            self._choose = replace(task, classes=numbers, as_indicators=False).labels
        elif isinstance(task, OutlierDetection):
            self.names = ["prediction", "score"]
        else:
            self.names = _numbered("prediction", task.n_margins)

    def names_after(self, keep: tuple[str, ...], *last: str) -> list[str]:
        """Name all the columns of the output."""
        names = [*keep, *self.names, *last]
        for name, count in Counter(names).items():
            if count > 1:
                raise OptionError(f"The output would have two columns named {name!r}.")
        return names

    def margins(self, rows: Any, n_threads: int) -> Floats:
        return self._scorer.get().score(rows, "margins", n_threads)

    def columns(self, blocks: list[Floats]) -> list[pa.Array]:
        """Make the columns from any number of blocks of margins."""
        task = self._task
        margins = np.concatenate([np.empty((0, task.n_margins)), *blocks])
        if isinstance(task, OutlierDetection):
            return [from_numpy(task.labels(margins)), from_numpy(task.scores(margins))]
        responses = self._scorer.get().engine.kernel.responses(margins)
        columns = list(map(from_numpy, responses.T))
        if not isinstance(task, Classification):
            return columns
        chosen = self._choose(margins).reshape(len(margins), len(self._labels)).T
        pairs = zip(self._labels, map(from_numpy, chosen), strict=True)
        return [labels.take(numbers) for labels, numbers in pairs] + columns


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def _probability_names(task: Classification) -> list[str]:
    prefixes = _numbered("probability", len(task.classes))
    # Several targets of one margin each have a column for their second class alone.
    first = int(task.cut is not None and not task.adds_complement)
    return [
        f"{prefix}_{label}"
        for prefix, labels in zip(prefixes, task.classes, strict=True)
        for label in labels[first:].tolist()
    ]


def _as_arrow(labels: Array) -> pa.Array:
    if labels.dtype.kind == "O" and not any(isinstance(each, str) for each in labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "biuf":
        return from_numpy(labels)
    return from_texts(list(map(str, labels.tolist())))
