"""What can be wrong with a cell, and the error message for each case."""

from enum import IntEnum
from numbers import Complex, Real

import numpy as np

from forest.errors import BadValueError
from forest.transforms.values import as_number


class Fault(IntEnum):
    """Why a cell raises an error. Zero stands for no fault."""

    NOT_A_NUMBER = 1
    TOO_LARGE = 2
    MISSING = 3
    MISSING_IN_SPARSE = 4
    NOT_A_CATEGORY = 5
    NOT_A_NAME = 6
    UNSEEN = 7
    NONE_IS_UNSEEN = 8
    UNDEFINED = 9
    NOT_TEXT_OR_INTEGER = 10


class RefusedReadError(Exception):
    """A program found a bad cell, in this read and row of a block."""

    def __init__(self, fault: int, read: int, row: int) -> None:
        super().__init__(fault, read, row)
        self.fault = Fault(fault)
        self.read = read
        self.row = row


# What was expected, why, and the words that follow the value in a short report
_WORDS = {
    Fault.NOT_A_NUMBER: ("a real number", "", "is not a number"),
    Fault.TOO_LARGE: (
        "finite numbers that fit {precision}",
        ": the model takes no infinity",
        "is infinite or too large",
    ),
    Fault.MISSING: (
        "a value",
        ": the model takes no missing values there",
        "is missing, which the model does not allow",
    ),
    Fault.MISSING_IN_SPARSE: (
        "a value",
        ": the model takes no missing values in a sparse matrix",
        "is missing, which the model does not allow",
    ),
    Fault.NOT_A_CATEGORY: ("a category", "", "is not a category"),
    Fault.NOT_A_NAME: (
        "a category's name, such as {example!r}",
        "",
        "is not the name of a category",
    ),
    Fault.NOT_TEXT_OR_INTEGER: (
        "text or an integer",
        ": the model takes no other kind of category",
        "is neither text nor an integer",
    ),
    Fault.UNSEEN: ("a known category", "", "is not a known category"),
    Fault.NONE_IS_UNSEEN: (
        "a known category",
        ": this Pipeline takes NaN for a missing value, but None for a category",
        "is not a known category",
    ),
    Fault.UNDEFINED: (
        "a number from which the Pipeline's steps get a finite result",
        "",
        "is outside the range that the Pipeline's steps take",
    ),
}


def bad_value(
    fault: Fault, cell: object, row: int, column: str | int, **details: object
) -> BadValueError:
    """Build the error for a bad cell. `details` fill the blanks in its message."""
    if isinstance(cell, np.floating | np.integer | np.complexfloating | np.character):
        cell = cell.item()
    if fault == Fault.UNDEFINED and _is_missing(cell):
        fault = Fault.MISSING
    expected, why, reason = _WORDS[fault]
    if fault == Fault.NOT_A_NUMBER and type(cell) is int:
        expected, reason = "a number that fits float64", "is too large"
    message = (
        f"Expected {expected.format(**details)}, got {_show(cell)} "
        f"in row {row}, column {column!r}{why}."
    )
    return BadValueError(message, row, column, cell, reason)


def _is_missing(cell: object) -> bool:
    number = as_number(cell)
    return cell is None or number != number


def _show(cell: object) -> str:
    if isinstance(cell, str | bytes):
        return f"the text {cell!r:.80}"
    if isinstance(cell, Complex) and not isinstance(cell, Real):
        return f"the complex number {cell!r}"
    if isinstance(cell, int) and cell.bit_length() > 256:
        return f"an integer of {cell.bit_length()} bits"
    return "NaN" if isinstance(cell, float) and cell != cell else f"{cell!r:.80}"
