"""Tell what a Python object in a table is: a number, a category, or neither."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from enum import IntEnum
from numbers import Real
from typing import Any

import numpy as np

REAL_KINDS = "biuf"


class Unlisted(IntEnum):
    """The codes of what is not in a vocabulary, counted from the end of its names."""

    NAN = 0
    NONE = 1
    TEXT = 2  # or any other object that could be a name
    NUMBER = 3
    INFINITY = 4
    UNHASHABLE = 5


class Vocabulary:
    """Distinct names, each of which has its place for a code."""

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = [name for name in dict.fromkeys(names) if name is not None]
        self.code_of = {name: code for code, name in enumerate(self.names)}
        self.n_codes = len(self.names) + len(Unlisted)
        self.has_floats = any(type(name) is float for name in self.names)

    def unlisted(self, kind: Unlisted) -> int:
        return len(self.names) + kind

    def code_of_rare(self, cell: Any) -> int:
        """Find the code of a cell whose type the compiled loop does not know."""
        number = as_number(cell)
        if number is not None and number != number:
            return self.unlisted(Unlisted.NAN)
        try:
            code = self.code_of.get(cell)
        except TypeError:
            return self.unlisted(Unlisted.UNHASHABLE)
        if code is None and isinstance(cell, bytes):
            code = self.code_of.get(cell.decode(errors="surrogateescape"))
        if code is None and number is not None and self.has_floats:
            code = self.code_of.get(number)
        if code is not None:
            return code
        if number is None:
            return self.unlisted(Unlisted.TEXT)
        return self.unlisted(Unlisted.INFINITY if np.isinf(number) else Unlisted.NUMBER)


def as_number(cell: Any) -> float | None:
    """Return a real number as a float, pandas' NA as NaN, and None for the rest."""
    if isinstance(cell, np.timedelta64):  # which calls itself an integer
        return None
    if isinstance(cell, Real | Decimal | np.bool_):
        try:
            return float(cell)
        except (OverflowError, ValueError):
            return None
    return np.nan if cell is getattr(sys.modules.get("pandas"), "NA", ()) else None


def as_hashed_text(cell: Any) -> bytes | None:
    """Return the text whose hash stands for a category, if it has any.

    Floats have none, because 1.0 may have been "1.0" or "1" in training.
    """
    if isinstance(cell, bytes):
        return bytes(cell)
    if isinstance(cell, str):
        with suppress(UnicodeEncodeError):
            return cell.encode()
    number = None if isinstance(cell, float | np.floating) else as_number(cell)
    if number is None or not abs(number) <= 2**64:
        return None
    whole = int(cell)
    return b"%d" % whole if whole == cell and -(2**63) <= whole < 2**64 else None
