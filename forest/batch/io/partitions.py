"""Columns whose values stand in the names of folders, as in ``month=1/``."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from forest.batch.categories import categories_by_text
from forest.batch.errors import InputError
from forest.batch.io.arrays import from_numpy, from_texts
from forest.batch.io.input_files import Input
from forest.batch.io.text_values import CellReader, Notation
from forest.batch.pieces import Piece
from forest.batch.required_columns import RequiredColumns
from forest.inputs.description import InputColumn

_NULL = "__HIVE_DEFAULT_PARTITION__"
# What DuckDB wrote for a null before it took up Hive's word
_OLD_NULL = "NULL"
# Python writes no fraction of a whole second, but Arrow and Polars do.
_WHOLE_SECOND = re.compile(r"(?<=[0-9]{2}:[0-9]{2}:[0-9]{2})\.0+$")


def partition_folders(path: str) -> tuple[str, ...]:
    """Return the folders named ``key=value`` in a file's path."""
    folders = PurePath(os.path.normpath(path)).parent.parts
    return tuple(folder for folder in folders if "=" in folder[1:])


def partition_keys(source: Input) -> list[str]:
    return [unquote(folder.partition("=")[0]) for folder in source.partitions]


class FolderColumns:
    """Completes the pieces of one file with the columns that its folders give.

    Attributes
    ----------
    from_file : RequiredColumns
        What is left to read from the file itself.
    kept : dict
        By its index among the kept columns, the value of each that a folder gives.
    """

    def __init__(
        self, source: Input, folders: dict[str, str], needs: RequiredColumns
    ) -> None:
        """`folders` maps the name of each column to the folder that gives its value."""
        self.from_file = needs.without(folders)
        texts = {name: _value_in(each, source.name) for name, each in folders.items()}
        self._features = {
            index: _Feature(texts[column.name], column, needs, source.name)
            for index, column in enumerate(needs.columns)
            if column.name in texts
        }
        numeric = {each.name for each in self._features.values() if each.is_number}
        self.kept = {
            index: _as_number(texts[name])
            if name in numeric
            else from_texts([texts[name]])
            for index, name in enumerate(needs.keep)
            if name in texts
        }

    def complete(self, load: Callable[[], Piece]) -> Piece:
        piece = load()
        n_rows = len(piece.places)
        first = from_numpy(np.zeros(n_rows, np.int32))
        for index, feature in self._features.items():
            piece.features.insert(index, feature.cell.take(first))
            if feature.fault:
                for row in range(n_rows):
                    piece.refuse(row, feature.name, feature.fault)
            if feature.is_missing_word:
                piece.counts.matched_missing[feature.name] += n_rows
        for index, cell in self.kept.items():
            piece.kept.insert(index, cell.take(first))
        return piece


class _Feature:
    """The value of a folder, in the type that the model reads."""

    def __init__(
        self, text: str | None, column: InputColumn, needs: RequiredColumns, path: str
    ) -> None:
        self.name, self.is_number = str(column.name), not column.is_text
        self.fault, self.is_missing_word = "", False
        if column.is_text:
            # A program wrote it, so NA is a name, and letter case counts.
            if text == _OLD_NULL and text not in (column.categories or ()):
                text, self.is_missing_word = None, True
            elif text and _WHOLE_SECOND.sub("", text) in categories_by_text(column):
                text = _WHOLE_SECOND.sub("", text)
            self.cell = from_texts([text]).dictionary_encode()
            return
        piece = Piece(path, "row", np.zeros(1, np.int64), lambda rows: [])
        reader = CellReader(replace(needs, columns=(column,)))
        reader.read([from_texts([text or ""])], Notation("."), piece)
        self.cell = piece.features[0]
        self.is_missing_word = bool(+piece.counts.matched_missing)
        if piece.faults:
            self.fault = f"{piece.faults[0].reason}, in the name of a folder"


def _as_number(text: str | None) -> pa.Array:
    """Give a kept value the first type that it can be read as."""
    if text is None or text == _OLD_NULL:
        return pa.nulls(1)
    texts = from_texts([text])
    is_whole = text.lstrip("-").isdecimal()
    for kind in [pa.int64()] if is_whole else [pa.float64(), pa.bool_()]:
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    return texts


def _value_in(folder: str, path: str) -> str | None:
    escaped = folder.partition("=")[2]
    try:
        escaped.encode()
        return None if escaped == _NULL else unquote(escaped, errors="strict")
    except UnicodeError:
        raise InputError(f"{path}: the name of a folder is not UTF-8") from None
