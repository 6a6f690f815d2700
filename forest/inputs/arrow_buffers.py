"""Between Arrow and NumPy, by way of their buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas wherever it is
installed, which takes longer than scoring a million rows. So does a Python value given
to a compute function.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from forest._arrays import Array


def from_numpy(values: Array, present: Array | None = None) -> pa.Array:
    """Wrap numbers or booleans, with nulls where `present` is false."""
    values = np.ascontiguousarray(values)
    data = bits(values) if values.dtype == bool else pa.py_buffer(values)
    validity = None if present is None else bits(present)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def to_numpy(array: pa.Array, null: float = 0) -> Array:
    """Return numbers or booleans, with `null` for nulls. It may be a read-only view."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), int(null)).view(bool)
    validity, data = array.buffers()
    start, stop = array.offset, array.offset + len(array)
    values = np.frombuffer(data or b"", dtype_of(array.type), stop)[start:]
    if not array.null_count:
        return values
    packed = np.frombuffer(validity, np.uint8)[start // 8 : (stop + 7) // 8]
    present = np.unpackbits(packed, bitorder="little")[start % 8 :][: len(array)]
    return np.where(present.view(bool), values, null)


@cache  # Reading a type's name takes longer than the rest of `to_numpy`.
def dtype_of(kind: pa.DataType) -> np.dtype[np.number]:
    return np.dtype(f"f{kind.byte_width}" if pa.types.is_floating(kind) else str(kind))


def whole(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
