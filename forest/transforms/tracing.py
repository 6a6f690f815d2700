"""What is known of a column, apart from its values, as it passes through steps."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from forest.core.steps import Container, Step
from forest.transforms.expressions import Computed, Expression
from forest.transforms.operations import Operation

Form = Container | Literal["sparse"]

# A dtype is NumPy's character for it, so that a `Signature` is quick to make and hash.
BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, OBJECT = "?", "e", "f", "d", "q", "O"
FLOATS = FLOAT16, FLOAT32, FLOAT64
# These stand in place of a dtype's character.
ABSENT = "-"  # A column that is not there takes no part.
UNTYPED = "*"  # A dict's values, which would be float64 in a frame of numbers
# pandas' narrow nullable numbers, which scikit-learn's checks make float64
NULLABLE_FLOAT32, NULLABLE_INTEGER = NULLABLE = "~", "#"


class Signature(NamedTuple):
    """All that steps can tell of an input apart from its values."""

    form: Form
    dtypes: str  # NumPy's character for each column
    # pandas' category columns with their categories, for the models that ask
    declared: tuple[tuple[int, tuple[object, ...]], ...] = ()
    # pandas' sparse columns that leave out zeros, with the dtypes of their values
    sparse: tuple[tuple[int, str], ...] = ()

    @classmethod
    def untyped(cls, n_columns: int) -> "Signature":
        """Describe columns that may hold anything."""
        return cls("pandas", UNTYPED * n_columns)


class TracedColumn(NamedTuple):
    """A column, with the dtype and the form that it would have in scikit-learn."""

    expression: Expression
    dtype: str
    form: Form

    def then(self, *operations: Operation) -> "TracedColumn":
        return TracedColumn(self.expression.then(*operations), self.dtype, self.form)


def raw_slots(signature: Signature) -> list[TracedColumn]:
    return [
        TracedColumn(
            Computed(column, may_hold_none=dtype in (OBJECT, UNTYPED)),
            FLOAT64 if dtype == UNTYPED else dtype,
            signature.form,
        )
        for column, dtype in enumerate(signature.dtypes)
    ]


def common_dtype(slots: Iterable[TracedColumn]) -> str:
    dtypes = {FLOAT64 if s.dtype in NULLABLE else s.dtype for s in slots} - {ABSENT}
    return np.result_type(*dtypes).char if dtypes else FLOAT64


def float_dtype(slots: list[TracedColumn]) -> str:
    """Return the dtype that scikit-learn converts to where it needs floats."""
    dtype = common_dtype(slots)
    # It does not look at the dtypes of a Polars frame.
    return dtype if dtype in FLOATS and slots[0].form != "polars" else FLOAT64


def float_size(dtype: str) -> int:
    """Return the bytes of the float in which values of this dtype are computed."""
    return {FLOAT16: 2, FLOAT32: 4}.get(dtype, 8)


def is_whole(dtype: str) -> bool:
    return dtype in np.typecodes["AllInteger"]


def array_dtype(slots: list[TracedColumn]) -> str:
    """Return the dtype that ``np.asarray`` gives a table of these columns."""
    dtypes = {slot.dtype for slot in slots} - {ABSENT}
    if len(slots) == 1:
        return FLOAT32 if slots[0].dtype == NULLABLE_FLOAT32 else slots[0].dtype
    if slots[0].form == "pandas" and dtypes > {BOOL}:  # booleans beside numbers
        return OBJECT
    return common_dtype(slots) if dtypes else ABSENT


def output_form(step: Step, slots: list[TracedColumn]) -> Form:
    """Return the form of the result of a step that keeps sparse input sparse."""
    return "sparse" if slots[0].form == "sparse" else step.container


def require_dense(holds: bool, culprit: str) -> None:
    if not holds:
        raise ValueError(
            f"Expected dense input, got a sparse matrix: this Pipeline has {culprit} "
            "that does not accept sparse input. Convert it with toarray()."
        )
