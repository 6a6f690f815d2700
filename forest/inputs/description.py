"""Say what a model expects of each of the user's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.core.schema import Schema
from forest.inputs.meaning import learned_nulls
from forest.transforms import native
from forest.transforms.expressions import ColumnRead
from forest.transforms.faults import Fault
from forest.transforms.operations import Kind
from forest.transforms.program import general_program
from forest.transforms.values import Unlisted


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
    """

    position: int
    name: str | None
    is_needed: bool = False
    is_text: bool = False
    categories: tuple[Any, ...] | None = None
    refuses_unseen: bool = False
    allows_missing: bool = True


def describe_columns(schema: Schema) -> tuple[InputColumn, ...]:
    """Describe the columns of a table, in the order in which the model saw them."""
    reads: list[list[ColumnRead]] = [[] for _ in range(schema.n_columns)]
    for read in general_program(schema).reads:
        reads[read.column].append(read)
    names = schema.column_names or [None] * schema.n_columns
    takes_none = learned_nulls(schema).only_none
    return tuple(
        _describe(column, name, reads[column], null_is_none=column in takes_none)
        for column, name in enumerate(names)
    )


def column_of_feature(schema: Schema) -> Array:
    """Return the position of the raw column behind each of the trees' features."""
    if schema.preprocessing is None:
        return np.arange(schema.n_features)
    return general_program(schema).column_of_feature


def _describe(
    position: int, name: str | None, reads: list[ColumnRead], *, null_is_none: bool
) -> InputColumn:
    if not reads:
        return InputColumn(position, name)
    vocabularies = [read.vocabulary for read in reads if read.vocabulary is not None]
    encoded = [read.vocabulary for read in reads if read.categories and read.vocabulary]
    names = dict.fromkeys(name for vocabulary in encoded for name in vocabulary.names)
    is_text = len(vocabularies) == len(reads) and not (
        names and all(isinstance(name, int | float) for name in names)
    )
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
    )


def _refuses_nan(read: ColumnRead) -> bool:
    if read.vocabulary:
        return bool(read.faults[read.vocabulary.unlisted(Unlisted.NAN)])
    operations = read.all_operations()
    if all(operation.kind == Kind.REFUSE_INFINITY for operation in operations):
        return False  # as for most models, which can have very many columns
    return bool(native.transform.Operations([operations]).run(np.array([[np.nan]])))
