"""Tell the header of a text file or sheet from the titles above it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from forest.batch.errors import InputError
from forest.batch.io.text_values import could_be_number
from forest.batch.required_columns import Positions, RequiredColumns

# The header must be among this many first rows, blank ones not counted.
MAX_TITLE_ROWS = 100


class Candidate(NamedTuple):
    """One of a file's first rows, as one separator splits it."""

    place: int
    cells: list[str]
    separator: str = ""


class Header(NamedTuple):
    """The row that shows a file's columns, and the place at which its data begins."""

    row: Candidate
    first_place: int
    positions: Positions
    loose_matches: Counter[str]

    def names(self, file: str) -> list[str]:
        """Return the names of the columns, without the empty cells that end the row."""
        if self.first_place <= self.row.place:
            raise InputError(f"{file}: there is no header to name the columns to keep")
        names = list(self.row.cells)
        while names and not names[-1].strip():
            names.pop()
        return names


def find_header(
    candidates: Iterable[Candidate],
    needs: RequiredColumns,
    stated: bool | None,
    prefix: str,
) -> Header:
    """Choose the first of the rows that fit the model best.

    `stated` is whether the user says that there is a header. `prefix` and a row's place
    begin an error message.
    """
    by_name = needs.by_name and stated is not False
    perfect = (len(needs.wanted), True)
    best, best_fit = None, (-1, False, 0)
    for row in candidates:
        spare = len(_without_padding(row.cells, needs)) - needs.n_columns
        spare -= len(needs.offsets)
        fit = (
            len(needs.find(row.cells, lenient=True)),
            by_name or (0 <= spare <= len(needs.keep) and not _is_title(row.cells)),
            len(row.cells),
        )
        if fit > best_fit:
            best, best_fit = row, fit
        if fit[:2] == perfect:
            break
    if best is None:
        raise InputError(f"{prefix.rpartition(',')[0]}: there is no header and no row")

    where = f"{prefix} {best.place}"
    cells = best.cells if stated is False else _without_padding(best.cells, needs)
    if stated is False or (
        stated is None and not needs.wanted and _is_data(cells, needs, where)
    ):
        if len(best.cells) != needs.n_columns:
            raise InputError(
                f"{where}: expected the model's {needs.n_columns:,} columns in order, "
                f"got {len(best.cells):,}"
            )
        positions = Positions([column.position for column in needs.columns], [])
        # Without a header, nothing shows that an earlier row is only a title.
        return Header(best, 1, positions, Counter())
    if by_name and needs.columns and best_fit[0] == 0:
        raise InputError(
            f"{where}: no header here or below names the model's columns, such as "
            f"{needs.names[0]!r}; see --separator, --encoding, --no-header and "
            "--input-format"
        )
    positions = needs.locate(cells, where, lenient=True)
    return Header(best, best.place + 1, positions, needs.loose_matches(best.cells))


def _without_padding(cells: list[str], needs: RequiredColumns) -> list[str]:
    """Drop the empty cells that end a row of names, which would count as columns."""
    width = len(cells)
    while width > needs.n_columns and not cells[width - 1].strip():
        width -= 1
    if width < len(cells) and any(map(could_be_number, filter(None, cells[:width]))):
        return cells  # In a row of data, they may be missing values.
    return cells[:width]


def _is_title(cells: list[str]) -> bool:
    """Recognise a title that a spreadsheet has padded with empty cells."""
    return len(cells) > 1 and not any(cells[1:]) and not could_be_number(cells[0])


def _is_data(cells: list[str], needs: RequiredColumns, where: str) -> bool:
    """Without names to look for, only words where numbers belong show a header."""
    if len(cells) != needs.n_columns:
        return False
    numeric = {
        could_be_number(cell)
        for cell, column in zip(cells, needs.columns, strict=True)
        if cell and not column.is_text
    }
    counts_up = len(cells) > 1 and cells == list(map(str, range(len(cells))))
    if len(numeric) != 1 or counts_up:
        raise InputError(
            f"{where}: this could be a header or a row, and the model has no column "
            "names to tell by; give --header or --no-header"
        )
    return numeric.pop()
