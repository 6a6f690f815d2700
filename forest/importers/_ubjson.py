"""Decode the part of Universal Binary JSON (ubjson.org) that XGBoost writes.

A value is a one-byte marker and then its big-endian content. Every item takes at least
one byte, so time and memory are bounded by the length of the input. Each reader below
takes a position, and returns what it has read with the position after that.
"""

import struct
from typing import Any

import numpy as np

from forest._arrays import Array

MAX_DEPTH = 32  # XGBoost needs 9.

_FORMATS = dict(
    zip(b"iUIlLdD", (">b", ">B", ">h", ">i", ">q", ">f", ">d"), strict=True)
)
_NUMBERS = {marker: struct.Struct(code) for marker, code in _FORMATS.items()}
_DTYPES = {marker: np.dtype(code) for marker, code in _FORMATS.items()}
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_TEXT, _LIST, _LIST_END, _OBJECT, _OBJECT_END, _TYPE, _COUNT = b"S[]{}$#"


def decode(content: bytes) -> Any:
    """Return what `json.loads` would, but with typed lists as views of `content`."""
    try:
        return _value(content, 0, depth=0)[0]
    except (IndexError, struct.error):
        raise ValueError("It ends within a value.") from None


def _value(content: bytes, at: int, depth: int) -> tuple[Any, int]:
    marker, at = content[at], at + 1
    if marker in (_LIST, _OBJECT):
        if depth == MAX_DEPTH:
            raise ValueError(f"Its values are nested more than {MAX_DEPTH} deep.")
        return (_items if marker == _LIST else _fields)(content, at, depth + 1)
    if marker == _TEXT:
        return _text(content, at)
    if marker in _NUMBERS:
        number = _NUMBERS[marker]
        return number.unpack_from(content, at)[0], at + number.size
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at
    raise ValueError("A value is of an unknown type.")


def _fields(content: bytes, at: int, depth: int) -> tuple[dict[str, Any], int]:
    fields = {}
    while content[at] != _OBJECT_END:
        name, at = _text(content, at)
        fields[name], at = _value(content, at, depth)
    return fields, at + 1


def _items(content: bytes, at: int, depth: int) -> tuple[list[Any] | Array, int]:
    if content[at] == _TYPE:
        dtype = _DTYPES.get(content[at + 1])
        if dtype is None or content[at + 2] != _COUNT:
            raise ValueError("A typed list is of an unknown type.")
        count, at = _length(content, at + 3, dtype.itemsize)
        return np.frombuffer(content, dtype, count, at), at + count * dtype.itemsize
    items = []
    if content[at] == _COUNT:
        count, at = _length(content, at + 1)
        for _ in range(count):
            item, at = _value(content, at, depth)
            items.append(item)
        return items, at
    while content[at] != _LIST_END:
        item, at = _value(content, at, depth)
        items.append(item)
    return items, at + 1


def _text(content: bytes, at: int) -> tuple[str, int]:
    length, at = _length(content, at)
    return content[at : at + length].decode(), at + length


def _length(content: bytes, at: int, item_bytes: int = 1) -> tuple[int, int]:
    """Read how many items follow, which the rest of the input must have room for."""
    if content[at] not in b"iUIlL":
        raise ValueError("A length is not an integer.")
    number = _NUMBERS[content[at]]
    (length,), at = number.unpack_from(content, at + 1), at + 1 + number.size
    if not 0 <= length * item_bytes <= len(content) - at:
        raise ValueError("A length does not fit the file.")
    return length, at
