"""Read cells as people type them: numbers in any notation, categories in any case."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array
from forest.batch.categories import categories_by_text, once_per_column, restore_float32
from forest.batch.hashed import HashedCategories
from forest.batch.io.arrays import (
    from_numpy,
    from_texts,
    text_buffer,
    text_scalar,
    to_numpy,
)
from forest.batch.pieces import Piece, show
from forest.batch.required_columns import RequiredColumns
from forest.core.combinations import KnownHashes
from forest.inputs.description import InputColumn
from forest.inputs.names import fold

MISSING_WORDS = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "\\n"}
    | {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)
_NUMBER_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word)
    for sign in ("", "+", "-")
    for word in ("inf", "infinity")
}
_OTHER_MARK = {".": ",", ",": "."}
# A fraction or some thousands, depending on who wrote it
_TWO_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)


class Notation(NamedTuple):
    """A file's decimal mark, if it is known, and whether the user has stated it."""

    mark: str | None
    is_stated: bool = False


class BadCellError(Exception):
    """The argument completes a sentence that begins with the cell."""


class CellReader:
    """Makes the features of pieces from text. Any number of threads may share it."""

    def __init__(self, needs: RequiredColumns) -> None:
        self._columns = list(zip(needs.names, needs.columns, strict=True))
        self._spellings = {
            name: _spellings_of(column)
            for name, column in self._columns
            if column.is_text
        }

    def read(self, cells: list[pa.Array], notation: Notation, piece: Piece) -> None:
        """Set the features of a piece. Columns of numbers may be parsed already."""
        for (name, column), array in zip(self._columns, cells, strict=True):
            if column.is_text:
                array = _read_categories(array, self._spellings[name], name, piece)
            elif array.type == pa.string():
                texts, array = array, _read_numbers(array, notation, name, piece)
                if has_long_codes(column):
                    array = _as_integers(texts, array)
            elif n_words := pc.is_nan(array).true_count:
                piece.counts.matched_missing[name] += n_words
            piece.features.append(restore_float32(array, column))


@once_per_column
def has_long_codes(column: InputColumn) -> bool:
    """Tell whether some category is an integer that a float would round."""
    names = column.categories or ()
    return any(isinstance(name, int) and abs(name) > 1 << 53 for name in names)


def find_decimal_mark(texts: pa.Array) -> str | None:
    """Return the mark that most of the numbers which can be read only one way use."""
    texts = pc.utf8_trim_whitespace(texts)
    two_way = pc.match_substring_regex(texts, f"^{_TWO_WAY}$")
    votes = {}
    for mark in ".,":
        is_number = pc.match_substring_regex(texts, f"^{_grouped(mark).pattern}$")
        shows_mark = pc.and_(is_number, pc.match_substring(texts, mark))
        votes[mark] = pc.and_not(shows_mark, two_way).true_count
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def could_be_number(text: str) -> bool:
    for mark in ".,":
        with suppress(BadCellError):
            _parse_number(text, Notation(mark, is_stated=True))
            return True
    return False


def _read_numbers(
    texts: pa.Array, notation: Notation, name: str, piece: Piece
) -> pa.Array:
    """Let Arrow parse the plain numbers, and look at each other spelling once."""
    mark = notation.mark
    if mark == "." or b"." not in text_buffer(texts).to_pybytes():
        with suppress(pa.ArrowInvalid):
            numbers = _parse_plain(texts, pc.not_equal(texts, text_scalar("")), mark)
            if not pc.is_nan(numbers).true_count:
                return numbers

    texts = pc.utf8_trim_whitespace(texts)
    plain = "[+-]?[0-9]+" + (rf"(\{mark}[0-9]*)?" if mark else "")
    is_plain = pc.match_substring_regex(texts, f"^{plain}([eE][+-]?[0-9]+)?$")
    values = to_numpy(_parse_plain(texts, is_plain, mark), np.nan).copy()
    rows = np.flatnonzero(to_numpy(pc.invert(is_plain)))
    others = texts.take(from_numpy(rows)).dictionary_encode()
    found, is_word = [], []
    reasons = {}
    for index, text in enumerate(others.dictionary.to_pylist()):
        try:
            found.append(_parse_number(text, notation))
        except BadCellError as error:
            found.append(0.0)
            reasons[index] = f"{show(text)} {error}"
        is_word.append(bool(text) and math.isnan(found[-1]))
    indices = to_numpy(others.indices)
    values[rows] = np.array(found)[indices]
    _refuse(piece, name, rows, indices, reasons)
    piece.counts.matched_missing[name] += int(np.array(is_word, bool)[indices].sum())
    return from_numpy(values)


def _parse_plain(texts: pa.Array, where: pa.Array, mark: str | None) -> pa.Array:
    if where.false_count:
        texts = pc.if_else(where, texts, text_scalar(None))
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    return texts.cast(pa.float64())


def _parse_number(text: str, notation: Notation) -> float:
    text = fold(text).replace("\N{MINUS SIGN}", "-")
    if not text or text in MISSING_WORDS:
        return math.nan
    if text in _NUMBER_WORDS:
        return _NUMBER_WORDS[text]
    marks = [mark for mark in ".," if _grouped(mark).fullmatch(text)]
    if not marks:
        raise BadCellError("is not a number")
    if re.fullmatch(_TWO_WAY, text) and not (
        notation.is_stated or notation.mark == text[-4]
    ):
        raise BadCellError(
            "could be a fraction or thousands; give --decimal '.' or --decimal ','"
        )
    if notation.mark not in (*marks, None):
        raise BadCellError(
            f"is not a number with the decimal mark {notation.mark!r}; see --decimal"
        )
    mark = notation.mark or marks[0]
    return float(re.sub(rf"[\{_OTHER_MARK[mark]} '\u2019]", "", text).replace(",", "."))


@cache
def _grouped(mark: str) -> re.Pattern[str]:
    """Match a number with this decimal mark, its digits grouped or not."""
    gap = f"[{_OTHER_MARK[mark]} '\u2019\xa0\u202f]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+"
    return re.compile(
        rf"[+-]?(({whole})(\{mark}[0-9]*)?|\{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    )


def _as_integers(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """Read a column of long codes exactly, where Arrow can."""
    present = pc.invert(pc.is_null(numbers, nan_is_null=True))
    digits = pc.if_else(present, pc.utf8_trim_whitespace(texts), text_scalar(None))
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return digits.cast(kind)
    return numbers


class _Spellings:
    """Finds the category that a text stands for."""

    def __init__(self, column: InputColumn) -> None:
        texts = (name for name in column.categories or () if isinstance(name, str))
        self._names = {*texts, *categories_by_text(column)}
        self._near: list[tuple[Callable[[str], str], dict[str, list[str]]]] = []
        for spell in (str.strip, fold):
            names_of = defaultdict(list)
            for name in sorted(self._names):
                names_of[spell(name)].append(name)
            self._near.append((spell, names_of))
        self._date_shapes: set[str] = set()
        if all(map(_ISO_DATE.match, self._names)):
            self._date_shapes = set(map(_shape_of, self._names))

    def is_exact(self, text: str) -> bool:
        """Tell whether a text that stands for another is still its usual spelling."""
        return False

    def match(self, text: str) -> str | None:
        """Return the category, None if it is missing, or else the text itself."""
        if text in self._names:
            return text
        if not text:
            return None
        for spell, names_of in self._near:
            names = names_of.get(spell(text), [])
            if names:
                return _only(names)
        # Spreadsheets respell dates, and 01/02/2024 could be either of two.
        shape = _shape_of(text) if self._date_shapes else ""
        if "0" in shape and shape not in self._date_shapes:
            raise BadCellError(
                "is not written like the dates that the model knows, such as "
                f"{min(self._names)!r}"
            )
        return None if fold(text) in MISSING_WORDS or text.isspace() else text


class _HashedSpellings(_Spellings):
    """The same for categories that the model knows only by their hashes."""

    def __init__(self, column: InputColumn, known: KnownHashes) -> None:
        super().__init__(column)
        self._known = HashedCategories(known)
        # A word such as "NA" may be a category that is not among the known ones.
        self._keeps_words = not (known.is_complete or column.allows_missing)

    def is_exact(self, text: str) -> bool:
        return text.lower() in ("true", "false")

    def match(self, text: str) -> str | None:
        if text in self._known:
            return text
        if names := self._known.near(text):
            return _only(names)
        return text if self._keeps_words and text.strip() else super().match(text)


def _shape_of(text: str) -> str:
    return text.strip().translate(_DIGITS_AS_ZEROS)


def _only(names: list[str]) -> str:
    if len(names) > 1:
        raise BadCellError(
            f"could be {show(names[0])} or {show(names[1])}; spell it exactly"
        )
    return names[0]


@once_per_column
def _spellings_of(column: InputColumn) -> _Spellings:
    return (
        _HashedSpellings(column, column.hashed) if column.hashed else _Spellings(column)
    )


def _read_categories(
    cells: pa.Array, spellings: _Spellings, name: str, piece: Piece
) -> pa.Array:
    cells = cells.dictionary_encode()
    texts = cells.dictionary.to_pylist()
    matches: list[Any] = []
    reasons = {}
    for index, text in enumerate(texts):
        try:
            matches.append(spellings.match(text))
        except BadCellError as error:
            matches.append(text)
            reasons[index] = f"{show(text)} {error}"
    if matches == texts and not reasons:
        return cells

    indices = to_numpy(cells.indices, null=len(texts))
    _refuse(piece, name, np.arange(len(cells)), indices, reasons)
    counts = np.bincount(indices, minlength=len(texts)).tolist()
    for text, match, count in zip(texts, matches, counts, strict=False):
        if match is None and text.strip():
            piece.counts.matched_missing[name] += count
        elif match not in (text, None) and not spellings.is_exact(text):
            piece.counts.matched_categories[name] += count
    names = from_texts(matches).dictionary_encode()
    return names.take(cells.indices)


def _refuse(
    piece: Piece, name: str, rows: Array, indices: Array, reasons: dict[int, str]
) -> None:
    is_bad = np.isin(indices, list(reasons))
    for row, index in zip(rows[is_bad].tolist(), indices[is_bad].tolist(), strict=True):
        piece.refuse(row, name, reasons[index])
