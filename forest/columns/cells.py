"""Turn one column's cells into numbers, or say which of them is not one."""

import sys
from collections.abc import Callable
from decimal import Decimal
from itertools import repeat
from numbers import Complex, Real
from typing import Any, TypeAlias

import numpy as np

from forest._arrays import Array, Floats
from forest.schema import Categories

REAL_KINDS = "biuf"

# Words the place of the cell with this index, for an error message.
Locate: TypeAlias = Callable[[int], str]


def as_numbers(cells: Array, precision: str, locate: Locate) -> Array:
    """Convert a flat array to floats. None and pandas' NA become NaN."""
    if cells.dtype.kind in REAL_KINDS:
        with np.errstate(over="ignore", under="ignore"):
            return cells.astype(precision)
    kinds = set(map(type, cells))
    if not all(map(_is_number, kinds - _null_types())):
        index = next(
            index
            for index, kind in enumerate(map(type, cells))
            if not (_is_number(kind) or kind in _null_types())
        )
        raise _bad_cell("a real number", cells, index, locate)
    if kinds & _null_types():
        cells = np.where(_find_nulls(cells), np.nan, cells)
    try:
        return as_numbers(cells.astype(np.float64), precision, locate)
    except OverflowError:
        index = next(i for i, n in enumerate(cells) if abs(n) > sys.float_info.max)
        raise ValueError(
            f"Expected a number that fits float64, got a larger one in {locate(index)}."
        ) from None


def as_codes(cells: Array, categories: Categories, locate: Locate) -> Floats:
    """Look a flat array of names up among a column's categories."""
    if categories.names.dtype.kind in REAL_KINDS and cells.dtype.kind not in REAL_KINDS:
        as_numbers(cells, "float64", locate)  # raises for text
    if cells.dtype.kind in REAL_KINDS:
        _refuse_numbers_for_text(cells, categories, locate)
        if not categories.allows_infinity and np.isinf(cells).any():
            index = int(np.isinf(cells).argmax())
            raise _bad_cell("a category other than infinity", cells, index, locate)
        names, position = np.unique(cells, return_inverse=True)
    else:
        names, position = cells, np.arange(len(cells))

    unseen = -np.inf
    try:
        found = map(categories.code_of.get, names.tolist(), repeat(unseen))
        codes = np.fromiter(found, np.float64, len(names))
    except TypeError:
        index = next(i for i, cell in enumerate(cells) if cell.__hash__ is None)
        raise _bad_cell("a category", cells, index, locate) from None
    absent = np.flatnonzero(codes == unseen)
    codes[absent[_find_nulls(names[absent])]] = np.nan
    codes = codes[position]
    if categories.unseen is not None:
        codes[codes == unseen] = categories.unseen
    elif (codes == unseen).any():
        raise _bad_cell("a known category", cells, int(np.nanargmin(codes)), locate)
    return codes


def _refuse_numbers_for_text(
    cells: Array, categories: Categories, locate: Locate
) -> None:
    # They are most likely codes, which would all pass silently for unseen names.
    names = categories.code_of
    if len(names) and all(isinstance(name, str) for name in names):
        present = np.flatnonzero(cells == cells)
        if len(present):
            expected = f"a category's name, such as {next(iter(names))!r}"
            raise _bad_cell(expected, cells, int(present[0]), locate)


def _null_types() -> set[type]:
    return {type(None), type(getattr(sys.modules.get("pandas"), "NA", None))}


def _find_nulls(cells: Array) -> Array:
    nulls = _null_types()
    return np.fromiter((type(c) in nulls or c != c for c in cells), bool, len(cells))


def _is_number(kind: type) -> bool:
    return kind is not np.timedelta64 and issubclass(kind, Real | Decimal | np.bool_)


def _bad_cell(expected: str, cells: Array, index: int, locate: Locate) -> ValueError:
    cell: Any = cells[index]
    if isinstance(cell, str | bytes):
        what = "the text "
    elif isinstance(cell, Complex) and not isinstance(cell, Real):
        what = "the complex number "
    else:
        what = ""
    shown = cell.item() if isinstance(cell, np.number | np.character) else cell
    return ValueError(
        f"Expected {expected}, got {what}{shown!r:.80} in {locate(index)}."
    )
