"""Decode the part of Universal Binary JSON (ubjson.org) that XGBoost writes.

A value is a one-byte marker and then its big-endian content. Every item takes at least
one byte, so time and memory are bounded by the length of the input.
"""

from struct import Struct
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.errors import require

MAX_DEPTH = 32  # XGBoost needs 9.

_INTEGERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q"}
_FORMATS = _INTEGERS | {b"d": ">f", b"D": ">d"}
_NUMBERS = {marker: Struct(code) for marker, code in _FORMATS.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def decode(content: bytes) -> Any:
    """Return what `json.loads` would, but with typed lists as views of `content`."""
    return _Reader(content).value(depth=0)


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.position = 0

    def value(self, depth: int) -> Any:
        marker = self.take(1)
        if marker in _NUMBERS:
            return self.number(marker)
        if marker == b"S":
            return self.text()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        require(marker in b"[{", "a value is of an unknown type")
        if depth == MAX_DEPTH:
            raise ValueError(f"Its values are nested more than {MAX_DEPTH} deep.")
        return self.items(depth + 1) if marker == b"[" else self.fields(depth + 1)

    def fields(self, depth: int) -> dict[str, Any]:
        fields = {}
        while not self.accept(b"}"):
            name = self.text()
            fields[name] = self.value(depth)
        return fields

    def items(self, depth: int) -> list[Any] | Array:
        if self.accept(b"$"):
            return self.typed_items()
        if self.accept(b"#"):
            return [self.value(depth) for _ in range(self.length())]
        items = []
        while not self.accept(b"]"):
            items.append(self.value(depth))
        return items

    def typed_items(self) -> Array:
        marker = self.take(1)
        require(marker in _FORMATS and self.accept(b"#"), "a typed list is unknown")
        count = self.length()
        start = self.advance(count * _NUMBERS[marker].size)
        return np.frombuffer(self.content, _FORMATS[marker], count, start)

    def text(self) -> str:
        return self.take(self.length()).decode()

    def length(self) -> int:
        marker = self.take(1)
        require(marker in _INTEGERS, "a length is not an integer")
        length = int(self.number(marker))
        require(0 <= length <= len(self.content), "a length does not fit the file")
        return length

    def number(self, marker: bytes) -> float:
        number = _NUMBERS[marker]
        return number.unpack_from(self.content, self.advance(number.size))[0]

    def accept(self, marker: bytes) -> bool:
        """Move past `marker` if it comes next."""
        is_next = self.content.startswith(marker, self.position)
        self.position += is_next
        return is_next

    def take(self, n_bytes: int) -> bytes:
        start = self.advance(n_bytes)
        return self.content[start : self.position]

    def advance(self, n_bytes: int) -> int:
        """Move past so many bytes, and return where they start."""
        self.position += n_bytes
        require(self.position <= len(self.content), "it ends within a value")
        return self.position - n_bytes
