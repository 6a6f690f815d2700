"""What is known of a column, apart from its values, as it passes through steps."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from forest.core.steps import Container
from forest.transforms.expressions import Computed, Expression
from forest.transforms.operations import Operation

Form = Container | Literal["sparse"]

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
    declared: tuple[tuple[int, tuple[Any, ...]], ...] = ()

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
            Computed(column, may_hold_none=dtype in ("O", UNTYPED)),
            "d" if dtype == UNTYPED else dtype,
            signature.form,
        )
        for column, dtype in enumerate(signature.dtypes)
    ]


def common_dtype(slots: Iterable[TracedColumn]) -> str:
    dtypes = {"d" if s.dtype in NULLABLE else s.dtype for s in slots} - {ABSENT}
    return np.result_type(*dtypes).char if dtypes else "d"


def require_dense(holds: bool, culprit: str) -> None:
    if not holds:
        raise ValueError(
            f"Expected dense input, got a sparse matrix: this Pipeline has {culprit} "
            "that takes none. Convert it with toarray()."
        )
