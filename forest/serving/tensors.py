"""The tensors of the Open Inference Protocol, as JSON and as binary data."""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest.batch.pieces import show
from forest.serving.limits import MAX_CELLS, RequestError, check_size

DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
# By NumPy's kind. A null is a missing value, in a tensor of any type.
_JSON_TYPES: dict[str, set[type]] = {
    "b": {bool, type(None)},
    "u": {int, type(None)},
    "i": {int, type(None)},
    "f": {float, int, type(None)},
    "O": {str, type(None)},
}
_LENGTH_BYTES = 4
_VALUES_AT_ONCE = 1 << 16


class Tensor(NamedTuple):
    """`values` has the shape (n_rows, n_columns). Objects in it are JSON values."""

    name: str
    values: Array


class BinaryData:
    """What follows the JSON in a body. The tensors take their shares in order."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, n_bytes: Any) -> memoryview:
        if type(n_bytes) is not int or not 0 <= n_bytes <= len(self.rest):
            raise RequestError(
                f"its binary_data_size is {show(n_bytes)}, but {len(self.rest):,} "
                "bytes of binary data are left"
            )
        share, self.rest = self.rest[:n_bytes], self.rest[n_bytes:]
        return share


def read_tensor(given: Any, binary: BinaryData) -> Tensor:
    if type(given) is not dict or type(given.get("name")) is not str:
        raise RequestError("Expected each input to be an object with a name.")
    try:
        return Tensor(given["name"], _read_values(given, binary))
    except RequestError as error:
        message = f"Input {show(given['name'])}: {error}"
        raise RequestError(message, error.status) from None


def parameters_of(holder: dict[str, Any]) -> dict[str, Any]:
    parameters = holder.get("parameters")
    if parameters is not None and type(parameters) is not dict:
        raise RequestError(f"expected parameters as an object, got {show(parameters)}")
    return parameters or {}


def to_binary(values: list[Any], datatype: str) -> bytes:
    """Binary data has no null, so that becomes NaN or an empty text."""
    if datatype != "BYTES":
        return np.array(values, DTYPES[datatype]).tobytes()
    texts = [(each or "").encode() for each in values]
    return b"".join([len(t).to_bytes(_LENGTH_BYTES, "little") + t for t in texts])


def _read_values(given: dict[str, Any], binary: BinaryData) -> Array:
    shape, datatype = given.get("shape"), given.get("datatype")
    if not (
        type(shape) is list
        and len(shape) in (1, 2)
        and all(type(size) is int and size >= 0 for size in shape)
        and all(0 < size <= MAX_CELLS for size in shape[1:])
    ):
        raise RequestError(
            f"expected the shape [rows] or [rows, columns], got {show(shape)}"
        )
    n_rows, n_columns = shape[0], math.prod(shape[1:])
    check_size(n_rows, n_columns)
    if type(datatype) is not str or datatype not in DTYPES:
        raise RequestError(
            f"expected one of the datatypes {', '.join(DTYPES)}, got {show(datatype)}"
        )
    n_bytes = parameters_of(given).get("binary_data_size")
    if n_bytes is None:
        values = _from_json(given.get("data"), datatype, n_rows, n_columns)
    elif given.get("data"):
        raise RequestError("expected either data or binary_data_size, got both")
    else:
        values = _from_binary(binary.take(n_bytes), datatype, n_rows * n_columns)
    if values.dtype == np.float16:
        values = values.astype(np.float64)
    return values.reshape(n_rows, n_columns)


def _from_json(data: Any, datatype: str, n_rows: int, n_columns: int) -> Array:
    if type(data) is not list:
        raise RequestError(f"expected its data as an array, got {show(data)}")
    if data and all(type(row) is list and len(row) == n_columns for row in data):
        data = list(chain.from_iterable(data))
    if len(data) != n_rows * n_columns:
        raise RequestError(
            f"its shape has {n_rows * n_columns:,} values, but its data {len(data):,}"
        )
    dtype = DTYPES[datatype]
    allowed = _JSON_TYPES[dtype.kind]
    values = np.empty(len(data), dtype if dtype.kind == "f" else object)
    for start in range(0, len(data), _VALUES_AT_ONCE):
        part = data[start : start + _VALUES_AT_ONCE]
        if not allowed.issuperset(map(type, part)):
            at = start + [type(each) in allowed for each in part].index(False)
            raise RequestError(
                f"{show(data[at])} in row {at // n_columns} is not of type {datatype}"
            )
        try:
            with np.errstate(over="ignore", under="ignore"):
                values[start : start + len(part)] = part
        except OverflowError:
            raise RequestError(f"an integer is too large for {datatype}") from None
    return values


def _from_binary(data: memoryview, datatype: str, count: int) -> Array:
    dtype = DTYPES[datatype]
    if datatype == "BYTES":
        return np.array(_split_texts(data, count), object)
    if len(data) != count * dtype.itemsize:
        raise RequestError(
            f"its shape takes {count * dtype.itemsize:,} bytes, but its "
            f"binary_data_size is {len(data):,}"
        )
    if datatype == "BOOL":
        return np.frombuffer(data, np.uint8) != 0
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))


def _split_texts(data: memoryview, count: int) -> list[str]:
    texts: list[str] = []
    stop = 0
    while len(texts) < count and stop < len(data):
        start = stop + _LENGTH_BYTES
        stop = start + int.from_bytes(data[stop:start], "little")
        try:
            texts.append(str(data[start:stop], "utf-8"))
        except UnicodeDecodeError:
            raise RequestError(f"element {len(texts)} is not UTF-8 text") from None
    if len(texts) < count or stop != len(data):
        raise RequestError(
            f"its binary data is not {count:,} texts, each after a length of 4 bytes"
        )
    return texts
