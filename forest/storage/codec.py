"""Turn the model's records into JSON values and raw arrays, and back.

A field's annotation decides what a file may hold there, so no file can make the reader
build anything but the package's own records.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import IntEnum
from functools import cache
from numbers import Integral
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from forest._arrays import Array, read_only
from forest._runtime.loading import import_late
from forest.errors import UnsupportedModelError
from forest.storage.registry import FIELDS, LATER_CHOICES, RECORDS

ALIGNMENT = 64

_RAW_DTYPE = re.compile(r"\|([biu]1|S\d+)|<([iuf][248]|U\d+|[mM]8\[\w+\])")


class UnknownContentError(ValueError):
    """A file holds a record, field or choice that a newer release may have written."""


class _Spelling(NamedTuple):
    """How to convert a scalar that JSON has no type for to text, and back."""

    module: str
    type_name: str
    to_text: Callable[[Any], str]
    from_text: Callable[[str], Any]

    def fits(self, value: Any) -> bool:
        return isinstance(
            value, getattr(sys.modules.get(self.module), self.type_name, ())
        )


def _interval_text(interval: Any) -> str:
    # Whole ends stay whole, because a file holds the category as pandas prints it.
    ends = (interval.left, interval.right)
    left, right = (end if isinstance(end, Integral) else float(end) for end in ends)
    return f"{left} {right} {interval.closed}"


def _read_interval(text: str) -> Any:
    *ends, closed = text.split()
    left, right = (
        int(end) if end.lstrip("-").isdigit() else float(end) for end in ends
    )
    return import_late("pandas").Interval(left, right, closed)


_TAGGED = {
    "float": _Spelling("builtins", "float", str, float),
    "bytes": _Spelling("builtins", "bytes", bytes.hex, bytes.fromhex),
    "decimal": _Spelling("decimal", "Decimal", str, Decimal),
    # A datetime is also a date, so it comes first.
    "datetime": _Spelling(
        "datetime", "datetime", datetime.isoformat, datetime.fromisoformat
    ),
    "date": _Spelling("datetime", "date", date.isoformat, date.fromisoformat),
    # The bins of pandas.cut. Only a model that takes them needs pandas to load.
    "interval": _Spelling("pandas", "Interval", _interval_text, _read_interval),
}


class Encoder:
    """Produces JSON values, and collects in `chunks` the bytes that they point into.

    `version` is the lowest format version that holds all that it has encoded.
    """

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.size = 0
        self.version = 1

    def encode(self, value: Any) -> Any:
        if is_dataclass(value):
            return {"type": type(value).__name__, **self.encode_fields(value)}
        if isinstance(value, np.ndarray):
            return self._encode_array(value)
        if isinstance(value, Mapping):
            return [[int(key), self.encode(value[key])] for key in sorted(value)]
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        return _encode_scalar(value)

    def encode_fields(self, record: Any) -> dict[str, Any]:
        kind: Any = type(record)
        versions = FIELDS.get(kind)
        if versions is None:
            raise UnsupportedModelError(f"A {kind.__name__} cannot be stored.")
        first_version = min(versions.values())
        encoded = {}
        for name, version in versions.items():
            value, annotation = getattr(record, name), annotations_of(kind)[name]
            if version > first_version and _is_default(value, kind, name):
                continue
            if annotation in (float, float | None, bool) and value is not None:
                # 1, 1.0 and True are equal, but are not the same bytes.
                value = bool(value) if annotation is bool else float(value)
            if isinstance(value, str | IntEnum):
                version = LATER_CHOICES.get((kind, name, value), version)
            self.version = max(self.version, version)
            encoded[name] = self.encode(value)
        return encoded

    def _encode_array(self, array: Array) -> dict[str, Any]:
        if array.dtype == object:
            items = list(map(_encode_scalar, array.flat))
            return {"dtype": "object", "shape": array.shape, "items": items}
        dtype = array.dtype.newbyteorder("<")
        if not _RAW_DTYPE.fullmatch(dtype.str):
            raise UnsupportedModelError(f"An array of {dtype} cannot be stored.")
        described = {"dtype": dtype.str, "shape": array.shape, "offset": self.size}
        padding = bytes(-array.nbytes % ALIGNMENT)
        self.chunks += [array.astype(dtype, copy=False).ravel().view("u1"), padding]
        self.size += array.nbytes + len(padding)
        return described


class Decoder:
    """Builds records whose arrays are views of `section`, or raises ValueError."""

    def __init__(self, section: memoryview) -> None:
        self._section = section
        self._unclaimed = len(section)

    def decode(self, value: Any, annotation: Any) -> Any:
        is_union = get_origin(annotation) in (Union, UnionType)
        for option in get_args(annotation) if is_union else [annotation]:
            kind, inner = get_origin(option) or option, get_args(option)
            if isinstance(value, dict) and "type" in value:
                if record := _find_record(kind, value["type"]):
                    given = {name: value[name] for name in value if name != "type"}
                    return self.decode_fields(given, record)
            elif isinstance(value, dict) and "dtype" in value:
                if kind in (np.ndarray, NDArray):  # The second, from NumPy 2.5
                    return self._decode_array(value)
            elif isinstance(value, list):
                if kind is tuple:
                    return self._decode_tuple(value, inner)
                if kind is Mapping:
                    return dict(self._decode_tuple(pair, inner) for pair in value)
            elif _is_scalar_of(scalar := _decode_scalar(value), kind, inner):
                return scalar if kind in (Literal, NoneType, Any) else kind(scalar)
        raise ValueError(f"expected {annotation}, got {value!r:.60}")

    def decode_fields(self, values: dict[str, Any], record: Any, **known: Any) -> Any:
        """Build a record. A field that the file lacks takes its default."""
        annotations, decoded = annotations_of(record), {}
        if unknown := values.keys() - FIELDS[record].keys():
            raise UnknownContentError(f"the field {record.__name__}.{min(unknown):.60}")
        for name, value in values.items():
            choices = choices_of(annotations[name])
            if type(value) in map(type, choices) and value not in choices:
                raise UnknownContentError(f"the {name} {value!r:.60}")
            decoded[name] = self.decode(value, annotations[name])
        return record(**decoded, **known)

    def _decode_tuple(self, items: list[Any], annotations: tuple[Any, ...]) -> Any:
        if annotations[-1] is ...:
            if annotations[0] is str and set(map(type, items)) <= {str}:
                return tuple(items)  # There may be millions of names.
            annotations = annotations[:1] * len(items)
        pairs = zip(items, annotations, strict=True)
        return tuple(self.decode(item, annotation) for item, annotation in pairs)

    def _decode_array(self, described: dict[str, Any]) -> Array:
        shape = self.decode(described["shape"], tuple[int, ...])
        if not 1 <= len(shape) <= 4 or min(shape) < 0:
            raise ValueError(f"an array has the shape {shape!r:.60}")
        if described["dtype"] == "object":
            items = map(_decode_scalar, described["items"])
            return read_only(np.fromiter(items, object).reshape(shape))
        if not _RAW_DTYPE.fullmatch(described["dtype"]):
            raise ValueError(f"an array has the type {described['dtype']!r:.60}")

        dtype, start = np.dtype(described["dtype"]), described["offset"]
        size = math.prod(shape) * dtype.itemsize
        # Were arrays to share bytes, a small file could describe a huge model.
        self._unclaimed -= size
        fits = 0 <= start <= len(self._section) - size and self._unclaimed >= 0
        if not fits or start % ALIGNMENT:
            raise ValueError("an array lies outside its section, or overlaps another")
        raw = self._section[start : start + size]
        highest = {"U": ("<u4", sys.maxunicode), "b": ("u1", 1)}.get(dtype.kind)
        if highest and np.frombuffer(raw, highest[0]).max(initial=0) > highest[1]:
            raise ValueError(f"an array holds a value that is not a valid {dtype}")
        array = np.frombuffer(raw, dtype).reshape(shape)
        return read_only(array, dtype.newbyteorder("="))


@cache
def annotations_of(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in fields(record) if field.init}


@cache
def choices_of(annotation: Any) -> tuple[Any, ...]:
    """List the values of a Literal or an enum, which may be part of a union."""
    if get_origin(annotation) in (Union, UnionType):
        return sum(map(choices_of, get_args(annotation)), ())
    if isinstance(annotation, type) and issubclass(annotation, IntEnum):
        return tuple(map(int, annotation))
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _is_default(value: Any, record: Any, name: str) -> bool:
    field = record.__dataclass_fields__[name]
    default = field.default_factory() if field.default is MISSING else field.default
    return not isinstance(value, np.ndarray) and bool(value == default)


def _find_record(base: Any, name: str) -> Any:
    """Return the record of this name, if it is a `base`."""
    if name not in RECORDS:
        raise UnknownContentError(f"the record {name!r:.60}")
    is_class = is_dataclass(base) and isinstance(base, type)
    return RECORDS[name] if is_class and issubclass(RECORDS[name], base) else None


def _is_scalar_of(value: Any, kind: Any, choices: tuple[Any, ...]) -> bool:
    if kind is Literal:
        return value in choices
    if kind is float:
        return type(value) in (int, float)
    if isinstance(kind, type) and issubclass(kind, IntEnum):
        return type(value) is int
    return kind is Any or type(value) is kind


def _encode_scalar(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.character):
        value = value.item()
    is_finite = isinstance(value, float) and math.isfinite(value)
    if value is None or is_finite or isinstance(value, int | str):
        return value
    for tag, spelling in _TAGGED.items():
        with suppress(TypeError):  # such as for an interval of dates
            if spelling.fits(value):
                text = spelling.to_text(value)
                if tag == "float" or spelling.from_text(text) == value:
                    return {tag: text}
    raise UnsupportedModelError(
        f"The label or category {value!r:.80}, a {type(value).__name__}, cannot be "
        "stored. Use text, numbers or dates."
    )


def _decode_scalar(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _TAGGED.keys():
        ((tag, text),) = value.items()
        if isinstance(text, str):
            scalar = _TAGGED[tag].from_text(text)
            hash(scalar)  # Names are looked up, which a signalling NaN cannot be.
            return scalar
    raise ValueError(f"expected a single value, got {value!r:.60}")
