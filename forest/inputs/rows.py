"""What every kind of input offers to the code that scores it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from forest._arrays import Array, Block
from forest.core.schema import Schema
from forest.errors import BadValueError, RefusedValueError
from forest.inputs.names import check_width
from forest.transforms.faults import Fault, bad_value


class Rows(ABC):
    """A user's input, which is read block by block and never changed.

    Attributes
    ----------
    n_rows : int
    is_sparse : bool
        Whether blocks are CSR.
    row_bytes : int
        The memory that a block takes for each row. It is 0 if blocks are views.
    read_bytes : int or None
        The memory that `parts` holds for each row, if that is far less.
    """

    is_sparse = False
    row_bytes = 0
    read_bytes: int | None = None

    def __init__(self, n_rows: int, schema: Schema) -> None:
        self.n_rows = n_rows
        self.schema = schema

    @abstractmethod
    def block(self, start: int, stop: int) -> Block:
        """Return the trees' features for the rows from `start` up to `stop`."""

    def parts(self, start: int, stop: int, size: int) -> Iterator[tuple[slice, Block]]:
        """Give the place and features of each run of `size` rows of a block."""
        for first in range(start, stop, size):
            last = min(first + size, stop)
            yield slice(first, last), self.block(first, last)

    @abstractmethod
    def cells(self, rows: slice, columns: Array) -> Array:
        """Return the user's own values as objects, from each row's own `columns`."""

    def refine(self, bounds: list[int]) -> list[int]:
        """Add to the bounds of the blocks wherever one would be too large."""
        return bounds

    def bad_cells(self, start: int, stop: int) -> Iterator[BadValueError]:
        """Give an error for every cell of a block that the model does not take."""
        schema, block = self.schema, self.block(start, stop)
        values = block[0] if isinstance(block, tuple) else block
        with np.errstate(over="ignore", under="ignore"):
            is_bad = np.isinf(values.astype(schema.precision)) & (
                not schema.allows_infinity
            )
        if not schema.allows_nan or (self.is_sparse and schema.stored_nan == "refused"):
            is_bad |= np.isnan(values)
        if isinstance(block, tuple):
            rows = np.searchsorted(block[2], np.flatnonzero(is_bad), "right") - 1
            features = block[1][is_bad]
        else:
            rows, features = np.nonzero(is_bad)
        for cell in zip(
            rows.tolist(), features.tolist(), values[is_bad].tolist(), strict=True
        ):
            yield self.explain(RefusedValueError(*cell), start)

    def explain(self, refused: RefusedValueError, start: int) -> BadValueError:
        """Build the error for a bad value in the block that begins at `start`."""
        schema, fault = self.schema, Fault.TOO_LARGE
        if refused.value != refused.value:
            only_here = self.is_sparse and schema.allows_nan
            fault = Fault.MISSING_IN_SPARSE if only_here else Fault.MISSING
        row, column = start + refused.row, schema.label(refused.feature)
        return bad_value(fault, refused.value, row, column, precision=schema.precision)


def check_shape(shape: tuple[int, ...], schema: Schema) -> None:
    """Make sure that a matrix has the model's columns."""
    if len(shape) != 2:
        row = (
            "a dict, or [row] in the model's order" if schema.column_names else "[row]"
        )
        hint = f" For a single row, pass {row}." if len(shape) == 1 else ""
        raise ValueError(
            f"Expected X with 2 dimensions, (rows, {schema.n_columns}), "
            f"got {len(shape)}: shape {shape}.{hint}"
        )
    check_width(shape[1], schema)
