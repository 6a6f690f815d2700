"""What may be given as a reason: a column, or a named group of columns."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from forest._arrays import Array, Floats
from forest.core.schema import Schema
from forest.explain.shapley import Explainer
from forest.inputs.names import NameMatcher, nearest_name
from forest.inputs.rows import Rows

Groups = Mapping[Any, str | None]


class Candidates:
    """The columns that stand alone, then the groups, then some that have no effect.

    Those last only make up the number of reasons.
    """

    def __init__(self, explainer: Explainer, groups: Groups | None, top: int) -> None:
        self._schema, tested = explainer.outline.schema, explainer.tested
        self._alone: Array | slice = slice(None)
        self._names: list[str] = []
        self._members: list[Array] = []
        idle = explainer.idle[:top]
        if groups is not None:
            name_of = _name_columns(groups, self._schema)
            named = np.fromiter(name_of, np.intp, len(name_of))
            self._alone = np.flatnonzero(~np.isin(tested, named))
            idle = np.setdiff1d(explainer.idle[: top + len(named)], named)[:top]
            members: dict[str, list[int]] = {}
            for column in np.intersect1d(named, explainer.columns).tolist():
                if (name := name_of[column]) is not None:
                    members.setdefault(name, []).append(column)
            self._names = list(members)
            self._members = list(map(np.array, members.values()))
        self._places = [np.flatnonzero(np.isin(tested, each)) for each in self._members]
        self._is_plain = groups is None and top <= len(tested)
        self._columns, self._first_group = tested, len(tested)
        if not self._is_plain:
            alone, leaders = tested[self._alone], [each[0] for each in self._members]
            self._columns = np.concatenate([alone, np.array(leaders, np.intp), idle])
            self._first_group = len(alone)
        if not len(self._columns):
            raise ValueError("The groups leave out every column of the model.")

    def __len__(self) -> int:
        return len(self._columns)

    def contributions(self, by_tested_column: Floats) -> Floats:
        """Return an array of shape (rows, candidates)."""
        if self._is_plain:
            return by_tested_column
        values = np.zeros((len(by_tested_column), len(self)))
        values[:, : self._first_group] = by_tested_column[:, self._alone]
        for candidate, places in enumerate(self._places, self._first_group):
            for place in places.tolist():
                values[:, candidate] += by_tested_column[:, place]
        return values

    def describe(self, rows: Rows, at: slice, chosen: Array) -> tuple[Array, Array]:
        """Return the names of each row's chosen candidates, and its values in them."""
        columns = self._columns[chosen]
        names = np.asarray(np.frompyfunc(self._schema.label, 1, 1)(columns))
        cells = rows.cells(at, columns)
        for group, members in enumerate(self._members):
            row, rank = np.nonzero(chosen == self._first_group + group)
            names[row, rank] = self._names[group]
            if len(members) > 1 and len(row):
                labels = list(map(self._schema.label, members.tolist()))
                own = rows.cells(at, np.tile(members, (len(chosen), 1)))[row]
                cells[row, rank] = [dict(zip(labels, v, strict=True)) for v in own]
        return names, cells


def _name_columns(groups: Groups, schema: Schema) -> dict[int, str | None]:
    """Return the name of the reason for each column that is not its own."""
    if not isinstance(groups, Mapping):
        raise ValueError(
            "Expected groups to be a dict from columns to the names of reasons, got "
            f"{type(groups).__name__}."
        )
    name_of, position_of = {}, _find_by_name(list(groups), schema)
    for column, name in groups.items():
        if name is not None and not isinstance(name, str):
            raise ValueError(
                "Expected groups to map each column to the name of a reason, or to "
                f"None to leave it out, got {column!r}: {name!r}."
            )
        if column in position_of:
            name_of[position_of[column]] = name
        elif is_integer(column) and 0 <= column < schema.n_columns:
            name_of[int(column)] = name
        else:
            raise _unknown_column(column, schema)
    # A column that lends its name to a group belongs to it.
    names = list(dict.fromkeys(filter(None, name_of.values())))
    lenders = {at: name for name, at in _find_by_name(names, schema).items()}
    return lenders | name_of


def _find_by_name(given: list[Any], schema: Schema) -> dict[Any, int]:
    """Return the positions of the columns that these name, as a table would."""
    names = schema.column_names or ()
    position_of = {name: position for position, name in enumerate(names)}
    if all(each in position_of for each in given):
        return {each: position_of[each] for each in given}
    matcher = NameMatcher(names, spaces_as_underscores=schema.spaces_as_underscores)
    found = matcher.find(given).items()
    return {given[at]: position_of[name] for name, places in found for at in places}


def _unknown_column(column: Any, schema: Schema) -> ValueError:
    message = f"groups refers to the column {column!r}, which the model lacks."
    if schema.column_names is None:
        message += " The model has no column names, so give positions."
    elif near := nearest_name(str(column), schema.column_names):
        message += f" Did you mean {near!r}?"
    return ValueError(message)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
