"""The fast path for ordinary rows, which skips the costs of making Arrow arrays.

It takes only the values that `Forest.predict` and a file read alike. For anything else,
bad rows included, it returns None, and the general path answers.
"""

from collections.abc import Callable, Container, Mapping
from operator import contains, itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forest._arrays import Array
from forest.batch.categories import categories_by_text
from forest.batch.hashed import HashedCategories
from forest.batch.scoring import PieceScorer
from forest.inputs.description import InputColumn
from forest.model import predictor_of

# The values of each output column
Answer: TypeAlias = dict[str, list[Any]]

# More would keep the event loop from other requests.
MAX_QUICK_ROWS = 32

_NUMBER: frozenset[type] = frozenset({float, int, bool, np.float32, type(None)})
_TEXT: frozenset[type] = frozenset({str, type(None)})
_TEXT_OR_INTEGER = _TEXT | {int}


class _Categorical(NamedTuple):
    name: str
    known: Container[Any]
    # Whether a value that is not known may still be a file's spelling of a category
    has_spellings: bool


class QuickScorer:
    """Any number of threads may share it.

    Attributes
    ----------
    takes_matrices : bool
        Whether an array of numbers means what its columns would in a file.
    """

    def __init__(
        self, scorer: PieceScorer, count_unseen: Callable[[Mapping[str, int]], None]
    ) -> None:
        needs, options = scorer.needs, scorer.options
        schema = predictor_of(scorer.model).outline.schema
        self._applies = not (options.reasons or options.base_margin)
        self._needs, self._count_unseen = needs, count_unseen
        self._outputs = scorer.results.outputs
        self._names = scorer.results.names
        self._labels = [
            (name, labels.to_pylist())
            for name, labels in zip(self._names, scorer.results.labels, strict=True)
            if labels is not None
        ]
        self._cells_of = _getter(needs.names)
        self._types = list(map(_types_of, needs.columns))
        self._categorical = [
            found
            for name, column in zip(needs.names, needs.columns, strict=True)
            if (found := _as_categorical(name, column))
        ]
        self._categories_of = _getter([each.name for each in self._categorical])
        self._known = [each.known for each in self._categorical]
        self.takes_matrices = (
            self._applies
            and schema.reads_arrays_as_given
            and not any(each.categories for each in (schema, *schema.members))
        )

    def records(self, rows: list[Any]) -> Answer | None:
        """Score a few dicts that have the needed columns' names, and hold no NaN."""
        if not (self._applies and 0 < len(rows) <= MAX_QUICK_ROWS):
            return None
        if self._needs.spaces_as_underscores:
            rows = list(map(_with_underscores, rows))
        unseen: dict[str, int] = {}
        try:
            for row in rows:
                if not all(map(contains, self._types, map(type, self._cells_of(row)))):
                    return None
                is_known = all(map(contains, self._known, self._categories_of(row)))
                if not (is_known or self._find_unseen(row, unseen)):
                    return None
            answer = self._answer(self._outputs(rows, None, 1))
        except (KeyError, ValueError):
            return None
        if unseen:
            self._count_unseen(unseen)
        return answer

    def lists(self, rows: list[list[Any]]) -> Answer | None:
        """Score a few rows that have a value for every column, in order."""
        if len(rows) > MAX_QUICK_ROWS:
            return None
        named = list(zip(self._needs.names, self._needs.columns, strict=True))
        return self.records(
            [{name: row[column.position] for name, column in named} for row in rows]
        )

    def matrix(self, X: Array, n_threads: int) -> Answer | None:
        """Score any number of rows of floats, if the model `takes_matrices`."""
        try:
            return self._answer(self._outputs(X, None, n_threads))
        except ValueError:
            return None

    def _find_unseen(self, row: dict[str, Any], unseen: dict[str, int]) -> bool:
        """Count a row's unseen categories, and tell whether they surely are that."""
        for name, known, has_spellings in self._categorical:
            if row[name] is not None and row[name] not in known:
                if has_spellings:
                    return False
                unseen[name] = unseen.get(name, 0) + 1
        return True

    def _answer(self, outputs: list[Array]) -> Answer:
        answer = dict(zip(self._names, map(np.ndarray.tolist, outputs), strict=True))
        for name, labels in self._labels:
            answer[name] = [labels[place] for place in answer[name]]
        return answer


def _with_underscores(row: dict[str, Any]) -> dict[str, Any]:
    renamed = {key.replace(" ", "_"): value for key, value in row.items()}
    return renamed if len(renamed) == len(row) else row


def _getter(names: list[str]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    if len(names) > 1:
        return itemgetter(*names)
    return lambda row: tuple(row[name] for name in names)


def _types_of(column: InputColumn) -> frozenset[type]:
    if column.hashed:
        return _TEXT_OR_INTEGER
    return _TEXT if column.is_text else _NUMBER


def _as_categorical(name: str, column: InputColumn) -> _Categorical | None:
    if column.hashed and column.hashed.is_complete:
        return _Categorical(name, HashedCategories(column.hashed), False)
    if column.categories is None:
        return None
    # A file rounds numbers to meet categories that are float32, or to be floats.
    is_exact = all(
        isinstance(each, str) or (isinstance(each, int) and abs(each) < 1 << 53)
        for each in column.categories
    )
    has_spellings = not is_exact or bool(categories_by_text(column))
    return _Categorical(name, frozenset([*column.categories, None]), has_spellings)
