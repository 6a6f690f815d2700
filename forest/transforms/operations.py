"""What can be done to a column of numbers. `_transform.pyx` does it."""

from enum import IntEnum
from typing import Any, NamedTuple

from forest._arrays import Array
from forest.transforms.faults import Fault


class Kind(IntEnum):
    """What an operation makes of x. The order is that of `_transform.pyx`.

    An entry that a sparse matrix would not store is written as -0.0, and a stored zero
    as 0.0, because XGBoost takes only the first for missing.
    """

    ADD = 0  # x + a
    MULTIPLY = 1  # x * a
    DIVIDE = 2  # x / a
    CLIP = 3  # x, from a up to b
    ROUND = 4  # x as a float of `detail` bytes
    EXCEED = 5  # x > a
    FILL = 6  # b if x is the gap that `detail` names, else x
    FLAG = 7  # whether x is that gap
    COUNT = 8  # how many in the sorted table are at most x
    FIND = 9  # x's place in the sorted table, or its `Unlisted` code
    MARK_ABSENT = 10  # -0.0 for either zero
    MULTIPLY_STORED = 11  # x * a as a float of `detail` bytes, unless x is absent
    ABSENT_AS_NAN = 12
    WRAP = 13  # x, as one of the b integers from a on that an integer type can hold
    REFUSE_NAN = 14  # with the fault a
    REFUSE_INFINITY = 15  # with the fault a, if it is one as a float of `detail` bytes
    REFUSE_CODES = 16  # with the fault table[x], unless that is 0


class Gap(IntEnum):
    """The values that FILL and FLAG look for. None is read as a NaN of its own."""

    MARKER = 0  # those equal to a
    NAN = 1
    NONE = 2
    ANY = 3


class Operation(NamedTuple):
    """While a column is still as it was given, FILL and FLAG can hold text too."""

    kind: Kind
    a: Any = 0.0
    b: Any = 0.0
    detail: int = 0
    table: Array | None = None


NO_NAN = Operation(Kind.REFUSE_NAN, Fault.MISSING)


def no_infinity(size: int) -> Operation:
    return Operation(Kind.REFUSE_INFINITY, Fault.TOO_LARGE, detail=size)
