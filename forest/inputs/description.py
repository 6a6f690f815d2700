"""Say what a model expects of each of the user's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forest.core.combinations import KnownHashes
from forest.core.schema import Schema
from forest.inputs.meaning import learned_nulls
from forest.transforms import native
from forest.transforms.expressions import ColumnRead
from forest.transforms.faults import Fault
from forest.transforms.operations import Kind
from forest.transforms.program import general_program
from forest.transforms.values import Unlisted

_MANY = 10_000


@dataclass(frozen=True)
class InputColumn:
    """One raw column.

    Attributes
    ----------
    position : int
    name : str or None
    is_needed : bool
        False if a Pipeline drops it.
    is_text : bool
        Whether it holds text, rather than numbers or booleans.
    categories : tuple or None
        The values that the model knows, apart from missing ones. None for a column
        that is not matched against any.
    refuses_unseen : bool
    allows_missing : bool
        Whether it may hold a null.
    hashed : KnownHashes or None
        Present if it holds categories whose names the model does not keep. It is then
        text, for which integers may stand.
    """

    position: int
    name: str | None
    is_needed: bool = False
    is_text: bool = False
    categories: tuple[Any, ...] | None = None
    refuses_unseen: bool = False
    allows_missing: bool = True
    hashed: KnownHashes | None = None


def describe_columns(schema: Schema) -> Sequence[InputColumn]:
    """Describe the columns of a table, in the order in which the model saw them."""
    if not (schema.preprocessing or schema.members) and schema.n_columns > _MANY:
        return _ManyColumns(schema)
    return _describe_each(schema)


class _ManyColumns(Sequence[InputColumn]):
    """Describes on demand: a model of hashed features may declare millions."""

    def __init__(self, schema: Schema) -> None:
        self._names, self._positions = schema.column_names, range(schema.n_columns)
        # The columns without categories are all alike, so one can stand for them.
        few = replace(
            schema,
            n_features=len(schema.categories) + 1,
            feature_names=None,
            category_lists=(),
            missing_ranges=None,
            categories=dict(enumerate(schema.categories.values())),
        )
        *categorical, self._plain = _describe_each(few)
        self._categorical = {
            position: replace(column, position=position, name=self._name_of(position))
            for position, column in zip(schema.categories, categorical, strict=True)
        }

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(map(self.__getitem__, self._positions[index]))
        position = self._positions[index]
        return self._categorical.get(position) or InputColumn(
            position,
            self._name_of(position),
            is_needed=True,
            allows_missing=self._plain.allows_missing,
        )

    def _name_of(self, position: int) -> str | None:
        return None if self._names is None else self._names[position]


def _describe_each(schema: Schema) -> tuple[InputColumn, ...]:
    reads: list[list[ColumnRead]] = [[] for _ in range(schema.n_columns)]
    takes_none: set[int] = set()
    for member in schema.members or [schema]:
        takes_none |= learned_nulls(member).only_none
        for read in general_program(member).reads:
            reads[read.column].append(read)
    names = schema.column_names or [None] * schema.n_columns
    return tuple(
        _describe(column, name, reads[column], null_is_none=column in takes_none)
        for column, name in enumerate(names)
    )


def _describe(
    position: int, name: str | None, reads: list[ColumnRead], *, null_is_none: bool
) -> InputColumn:
    if not reads:
        return InputColumn(position, name)
    vocabularies = [read.reading for read in reads if read.reading is not None]
    encoded = [read.vocabulary for read in reads if read.categories and read.vocabulary]
    names = dict.fromkeys(name for vocabulary in encoded for name in vocabulary.names)
    is_text = len(vocabularies) == len(reads) and not (
        names and all(isinstance(name, int | float) for name in names)
    )
    is_text &= not all(read.takes_any_type for read in reads)
    unseen = Unlisted.TEXT if is_text else Unlisted.NUMBER
    return InputColumn(
        position,
        name,
        is_needed=True,
        is_text=is_text,
        categories=tuple(names) if encoded else None,
        refuses_unseen=any(
            read.faults[read.vocabulary.unlisted(unseen)] == Fault.UNSEEN
            for read in reads
            if read.vocabulary
        ),
        allows_missing=null_is_none or not any(map(_refuses_nan, reads)),
        hashed=next((read.hashed for read in reads if read.hashed), None),
    )


def _refuses_nan(read: ColumnRead) -> bool:
    if read.vocabulary:
        return bool(read.faults[read.vocabulary.unlisted(Unlisted.NAN)])
    operations = read.all_operations()
    if all(operation.kind == Kind.REFUSE_INFINITY for operation in operations):
        return False  # as for most models, which can have very many columns
    return bool(native.transform.Operations([operations]).run(np.array([[np.nan]])))
