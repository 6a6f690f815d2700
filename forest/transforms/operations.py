"""What can be done to a column of numbers. `operations.pxi` does it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forest._arrays import Array
from forest.transforms.faults import Fault


class Kind(IntEnum):
    """What an operation makes of x. The order is that of `operations.pxi`.

    An entry that a sparse matrix would not store is written as -0.0, and a stored zero
    as 0.0, because XGBoost takes only the first for missing.
    """

    ADD = 0  # x + constant
    MULTIPLY = 1  # x * constant
    DIVIDE = 2  # x / constant
    CLIP = 3  # x, from low up to high
    ROUND = 4  # x as a float of this size
    EXCEED = 5  # x > constant
    FILL = 6  # fill if x is a gap, else x
    FLAG = 7  # whether x is a gap
    COUNT = 8  # how many in the sorted table are at most x
    FIND = 9  # x's place in the sorted table, or its `Unlisted` code
    MARK_ABSENT = 10  # -0.0 for either zero
    MULTIPLY_STORED = 11  # x * constant as a float of this size, unless x is absent
    ABSENT_AS_NAN = 12
    WRAP = 13  # x, after overflowing an integer type that runs from low to high
    REPLACE_INFINITY = 14  # low for minus infinity, high for infinity
    CALL = 15  # function(x) or function(x, constant), in floats of this size
    BOX_COX = 16  # with the power constant
    RANK = 17  # among the table's quantiles; within constant of an end, 0 or 1
    NORMAL_QUANTILE = 18
    BY_SIGN = 19  # the first branch if x >= 0, else the second
    IF_STORED = 20  # the first branch, unless x is absent
    HASH = 21  # the hash of an integer's digits, and NaN for any other number
    REFUSE_NAN = 22
    REFUSE_INFINITY = 23  # if it is one as a float of this size
    REFUSE_OUTSIDE = 24  # below low or above high
    REFUSE_CODES = 25  # with the fault table[x], unless that is 0


class Gap(IntEnum):
    """The values that FILL and FLAG look for. None is read as a NaN of its own."""

    MARKER = 0  # those equal to the marker
    NAN = 1
    NONE = 2
    ANY = 3


class Operation(NamedTuple):
    """One operation. `Kind` says which of the other fields it reads.

    While a column is still as it was given, `marker` and `fill` can be text too.
    """

    kind: Kind
    constant: float = 0.0
    low: float = 0.0
    high: float = 0.0
    size: int = 8  # of a float, in bytes
    gap: Gap = Gap.MARKER
    marker: float | str = 0.0
    fill: float | str | None = 0.0
    fault: int = 0  # the `Fault` that it reports for a bad value
    table: Array | None = None
    function: np.ufunc | None = None
    # The operations in a branch never report a fault.
    branches: tuple[Sequence["Operation"], Sequence["Operation"]] = ((), ())


GAPS = {"nan": Gap.NAN, "none": Gap.NONE, "any": Gap.ANY, "marker": Gap.MARKER}
NO_NAN = Operation(Kind.REFUSE_NAN, fault=Fault.MISSING)
MARK_ABSENT = Operation(Kind.MARK_ABSENT)


def no_infinity(size: int = 8) -> Operation:
    return Operation(Kind.REFUSE_INFINITY, size=size, fault=Fault.TOO_LARGE)


def call(function: np.ufunc, size: int, constant: float = 0.0) -> Operation:
    return Operation(Kind.CALL, constant, size=size, function=function)


def if_stored(*operations: Operation) -> Operation:
    """Apply operations to the entries that a sparse matrix stores, and keep them so."""
    # Adding zero turns -0.0 into 0.0.
    return Operation(Kind.IF_STORED, branches=([*operations, Operation(Kind.ADD)], ()))


def refuse_outside(low: float, high: float) -> Operation:
    return Operation(Kind.REFUSE_OUTSIDE, low=low, high=high, fault=Fault.UNDEFINED)


def roundings(*sizes: int) -> list[Operation]:
    """Round to floats of each of these sizes in turn."""
    narrow = [size for size in dict.fromkeys(sizes) if size < 8]
    return [Operation(Kind.ROUND, size=size) for size in narrow]


def overflow(dtype: str) -> list[Operation]:
    """Wrap around as a narrow integer type does. Other types need no operation."""
    if np.dtype(dtype).kind not in "iu" or np.dtype(dtype).itemsize == 8:
        return []
    limits = np.iinfo(dtype)
    return [Operation(Kind.WRAP, low=limits.min, high=limits.max)]


def round_to(value: float, size: int) -> float:
    """Round a number to a float of this many bytes."""
    if size == 8:
        return value
    with np.errstate(over="ignore", under="ignore"):
        return float(np.dtype(f"f{size}").type(value))
