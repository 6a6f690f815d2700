"""What every kind of input offers to the code that scores it."""

from abc import ABC, abstractmethod

from forest._arrays import Block
from forest.errors import RefusedValueError
from forest.schema import Schema


class Rows(ABC):
    """A user's input, which is read block by block and never changed.

    Attributes
    ----------
    n_rows : int
    row_bytes : int
        The memory that a block takes for each row. It is 0 if blocks are views.
    """

    is_sparse = False
    row_bytes = 0

    def __init__(self, shape: tuple[int, ...], schema: Schema) -> None:
        if len(shape) != 2:
            hint = " For a single row, pass [row]." if len(shape) == 1 else ""
            raise ValueError(
                f"Expected X with 2 dimensions, (rows, {schema.n_features}), "
                f"got {len(shape)}: shape {shape}.{hint}"
            )
        if shape[1] != schema.n_features:
            raise ValueError(
                f"Expected X with {schema.n_features} features (columns), "
                f"got {shape[1]}."
            )
        self.n_rows = shape[0]
        self.schema = schema

    @abstractmethod
    def block(self, start: int, stop: int) -> Block:
        """Return the rows from `start` up to `stop` as numbers."""

    def refine(self, bounds: list[int]) -> list[int]:
        """Add to the bounds of the blocks wherever one would be too large."""
        return bounds

    def explain(self, refused: RefusedValueError, start: int) -> ValueError:
        """Word a kernel's refusal of a value in the block that begins at `start`."""
        where = f"row {start + refused.row}, {self.schema.describe(refused.feature)}"
        if refused.value == refused.value:
            return ValueError(
                f"Expected finite numbers that fit {self.schema.precision}, got "
                f"{refused.value} in {where}: the model takes no infinity."
            )
        only_here = self.is_sparse and self.schema.allows_nan
        return ValueError(
            f"Expected a number, got NaN in {where}: the model takes no missing values"
            + (" in a sparse matrix." if only_here else ".")
        )
