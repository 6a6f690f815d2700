"""Between Arrow and NumPy, by way of their buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas wherever it is
installed, which takes longer than scoring a million rows. So does a Python value given
to a compute function.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from forest._arrays import Array


def from_numpy(values: Array, present: Array | None = None) -> pa.Array:
    """Wrap numbers or booleans, with nulls where `present` is false."""
    values = np.ascontiguousarray(values)
    data = _bits(values) if values.dtype == bool else pa.py_buffer(values)
    validity = None if present is None else _bits(present)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode(errors="backslashreplace") for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    present = np.array([text is not None for text in texts], bool)
    buffers = [_bits(present), pa.py_buffer(bounds), pa.py_buffer(b"".join(encoded))]
    array = pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
    return array.cast(pa.string())


@lru_cache(maxsize=1024)
def text_scalar(text: str | None) -> pa.Scalar:
    return from_texts([text])[0]


def to_numpy(array: pa.Array, null: float = 0) -> Array:
    """Return numbers or booleans, with `null` for nulls. It may be a read-only view."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null).view(bool)
    dtype = np.dtype(str(array.type).replace("float", "single"))
    data = array.buffers()[1] or b""
    values = np.frombuffer(data, dtype, array.offset + len(array))[array.offset :]
    if array.null_count:
        return np.where(to_numpy(array.is_valid()), values, dtype.type(null))
    return values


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


def whole(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
