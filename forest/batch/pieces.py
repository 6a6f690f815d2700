"""What every reader gives: an input's rows, a piece at a time."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest.batch.errors import InputError
from forest.batch.summary import Summary

# A piece has at most this many rows, cells and predictions, and about this many bytes.
PIECE_ROWS = 32_768
PIECE_CELLS = 4_000_000
PIECE_RESULTS = 400_000
PIECE_BYTES = 4 << 20
MAX_ROW_BYTES = 8 << 20


class BadRow(NamedTuple):
    """Why a row is bad. The column is None if the row as a whole is."""

    column: str | None
    reason: str


@dataclass
class Piece:
    """Some consecutive rows of one input.

    Attributes
    ----------
    file : str
    unit : {"line", "row"}
    places : integer array of shape (n_rows,)
        The line or row of the file at which each row stands.
    originals : callable
        Gives the rows with these indices as text, for the file of bad rows.
    features, kept : lists of Arrow arrays
        The columns that the model reads, and those to keep. The cells of a bad row may
        hold anything.
    frame : pandas.DataFrame or None
        In place of `features`, if the rows come from pandas.
    faults : dict
        The first fault of each bad row, by its index.
    counts : Summary
    """

    file: str
    unit: str
    places: Array
    originals: Callable[[list[int]], list[str]]
    features: list[pa.Array] = field(default_factory=list)
    kept: list[pa.Array] = field(default_factory=list)
    frame: Any = None
    faults: dict[int, BadRow] = field(default_factory=dict)
    counts: Summary = field(default_factory=Summary)

    def refuse(self, row: int, column: str | None, reason: str) -> None:
        self.faults.setdefault(row, BadRow(column, reason))

    def good_among(self, rows: Array) -> Array:
        if not self.faults:
            return rows
        # Either may be far the shorter, in a search among many bad rows.
        if len(rows) < len(self.faults):
            return rows[
                np.array([row not in self.faults for row in rows.tolist()], bool)
            ]
        return rows[~np.isin(rows, list(self.faults))]

    def first_error(self) -> InputError:
        row = min(self.faults)
        column, reason = self.faults[row]
        where = f"{self.file}, {self.unit} {self.places[row]}"
        if column is not None:
            where += f", column {column!r}"
        return InputError(f"{where}: {reason}")


# A reader only cuts its input up; the calls that it yields parse, on any thread. It
# yields at least one, so that an input without rows still has its columns checked.
Pieces: TypeAlias = Generator[Callable[[], Piece], None, None]


def show(value: object) -> str:
    """Quote a cell for a message of one line."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def row_too_long(file: str, line: int) -> InputError:
    return InputError(
        f"{file}, line {line}: the row is longer than the limit of "
        f"{MAX_ROW_BYTES >> 20} MiB"
    )
