"""Arrays of text, made and read without importing pandas as `pyarrow.array` does."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest.inputs.arrow_buffers import bits, from_numpy, to_numpy, whole

__all__ = ["from_numpy", "to_numpy", "whole"]


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode(errors="backslashreplace") for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    present = np.array([text is not None for text in texts], bool)
    buffers = [bits(present), pa.py_buffer(bounds), pa.py_buffer(b"".join(encoded))]
    array = pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
    return array.cast(pa.string())


@lru_cache(maxsize=1024)
def text_scalar(text: str | None) -> pa.Scalar:
    return from_texts([text])[0]


def text_buffer(texts: pa.Array) -> pa.Buffer:
    """Return the bytes of all the strings of an array, end to end."""
    _, bounds, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    start, stop = np.frombuffer(bounds, np.int32)[
        [texts.offset, texts.offset + len(texts)]
    ]
    return data[start:stop]


def value_type(kind: pa.DataType) -> pa.DataType:
    """Look through a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def take_rows(columns: list[pa.Array], rows: Array) -> list[pa.Array]:
    """Take ascending rows, without a copy if they are consecutive."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return [column.slice(int(rows[0]), len(rows)) for column in columns]
    indices = from_numpy(rows)
    return [column.take(indices) for column in columns]
