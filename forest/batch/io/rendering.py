"""Turn tables into CSV and JSON Lines.

PyArrow has no JSON writer, and its CSV writer quotes every string or none. So its
compute functions make the cells here, and join them.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest.batch.io.arrays import from_texts, text_buffer, text_scalar, to_numpy

# What a spreadsheet would run, unless it is just a number
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_SIGNED_NUMBER = r"^[+-]\d*[.,]?\d+([eE][+-]?\d+)?$"
# Set to semicolons, a spreadsheet ignores our quotes and begins a new cell here.
_INNER_FORMULA = r'([;\r\n][\s"]*)([=+@]|-[\d., ]*[^\d.,;"\s])'

# JSON has no words for these, but a number this large reads as infinity.
_JSON_FOR = {"NaN": "null", "Infinity": "1e999"}
_STRING_OR_WORD = re.compile(r'"(?:[^"\\]|\\.)*+"|NaN|Infinity')


def render_csv(columns: list[pa.Array], separator: str, excel: bool) -> pa.Buffer:
    parts: list[pa.Array | str] = []
    for column in columns:
        cells = as_text(column)
        if not _is_number(column.type):
            cells = _quote(_defuse(cells) if excel else cells, separator)
        parts += [cells, separator]
    parts[-1] = "\r\n" if excel else "\n"
    return text_buffer(_join(*parts, null=""))


def render_json_lines(names: list[str], columns: list[pa.Array]) -> pa.Buffer:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [f"{',' if parts else '{'}{to_json(name)}:", _as_json(column)]
    return text_buffer(_join(*parts, "}\n", null="null"))


def as_text(column: pa.Array) -> pa.Array:
    """Spell out each cell. A float gets the fewest digits that give it back."""
    column = _decoded(column)
    if isinstance(column.type, pa.JsonType):
        cells = column.storage.cast(pa.string())
        return _rewrite(cells, pc.starts_with(cells, '"'), json.loads)
    if pa.types.is_nested(column.type):
        return _as_json(column)
    if _needs_python(column.type):
        values = column.to_pylist()
        return from_texts([None if each is None else _spell(each) for each in values])
    cells = column.cast(pa.string())
    if pa.types.is_floating(column.type):
        # Or readers would take a column that begins with 0 and 1 for integers.
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
        if is_whole.true_count:
            return pc.if_else(is_whole, _join(cells, ".0"), cells)
    return cells


def spellable(column: pa.Array) -> pa.Array:
    """Return a column for a report, or stand-ins if its values have no text.

    Examples are a date beyond Python's years, and a time in an unknown zone.
    """
    try:
        _as_json(column)
    except (ValueError, OverflowError, LookupError, pa.ArrowException):
        return from_texts([f"<{column.type}>"] * len(column))
    return column


def to_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_spell)
    if "NaN" in text or "Infinity" in text:
        return _STRING_OR_WORD.sub(lambda at: _JSON_FOR.get(at[0], at[0]), text)
    return text


def _as_json(column: pa.Array) -> pa.Array:
    column = _decoded(column)
    if isinstance(column.type, pa.JsonType):
        return pc.replace_substring_regex(
            column.storage.cast(pa.string()), "[\r\n]", " "
        )
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        return from_texts([None if each is None else to_json(each) for each in values])
    cells = as_text(column)
    if pa.types.is_floating(column.type):
        if not np.isfinite(to_numpy(column.cast(pa.float64()))).all():
            cells = pc.replace_substring_regex(cells, "-?nan", _JSON_FOR["NaN"])
            cells = pc.replace_substring(cells, "inf", _JSON_FOR["Infinity"])
        return cells
    if _is_number(column.type):
        return cells
    is_special = pc.match_substring_regex(cells, r'["\\\x00-\x1f]')
    return _join('"', _rewrite(cells, is_special, lambda s: to_json(s)[1:-1]), '"')


def _quote(cells: pa.Array, separator: str) -> pa.Array:
    marks = f'{separator}"\r\n'
    content = text_buffer(cells).to_pybytes()
    if not any(mark in content for mark in marks.encode()):
        return cells
    quoted = _join('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, f"[{marks}]"), quoted, cells)


def _defuse(cells: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA),
        pc.match_substring_regex(cells, _SIGNED_NUMBER),
    )
    cells = pc.if_else(is_formula, _join("'", cells), cells)
    return pc.replace_substring_regex(cells, _INNER_FORMULA, r"\1'\2")


def _rewrite(cells: pa.Array, where: pa.Array, how: Callable[[str], str]) -> pa.Array:
    if not where.true_count:
        return cells
    rewritten = from_texts([how(cell) for cell in cells.filter(where).to_pylist()])
    return pc.replace_with_mask(cells, where, rewritten)


def _join(*parts: pa.Array | str, null: str | None = None) -> pa.Array:
    return pc.binary_join_element_wise(
        *(text_scalar(part) if isinstance(part, str) else part for part in parts),
        text_scalar(""),
        null_handling="emit_null" if null is None else "replace",
        null_replacement=null or "",
    )


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return pa.types.is_boolean(kind) or any(test(kind) for test in tests)


def _needs_python(kind: pa.DataType) -> bool:
    """Tell whether Arrow's own text for a type would fail, or lose its meaning."""
    return isinstance(kind, pa.BaseExtensionType) or any(
        word in str(kind) for word in ("binary", "duration", "interval")
    )


def _spell(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
