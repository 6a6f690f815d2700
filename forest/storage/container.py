"""The preamble, header and tables of a `.forest` file, and their checksums."""

import json
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from forest.core.outline import Outline
from forest.engine.layout import Layout
from forest.errors import ModelFileError, UnsupportedModelError
from forest.storage.codec import ALIGNMENT, Decoder, Encoder, UnknownContentError
from forest.storage.registry import VERSION

# The high bit and the line ends show when a transfer has treated a file as text.
MAGIC = b"\x89FOREST\r\n\x1a\n\x00"
MAX_JSON_BYTES = 1 << 26
MAX_HEADER_BYTES = 1 << 30

_PREAMBLE = struct.Struct("<12sIQQQII12x")
_PREAMBLE_BYTES = _PREAMBLE.size + 4  # with its own checksum
_IN_OUTLINE = ("schema", "task", "source", "n_nodes", "compression")


class StoredModel(NamedTuple):
    """All that a file holds."""

    outline: Outline
    layouts: tuple[Layout, ...]

    @classmethod
    def of(cls, layout: Layout) -> "StoredModel":
        return cls(layout.outline, (layout,))


class _Preamble(NamedTuple):
    magic: bytes
    version: int
    json_bytes: int
    header_bytes: int  # the JSON and the outline's arrays
    table_bytes: int
    header_checksum: int
    table_checksum: int

    @property
    def file_bytes(self) -> int:
        return _PREAMBLE_BYTES + self.header_bytes + self.table_bytes


def encode(model: StoredModel) -> list[Any]:
    """Return the contents of a model's file, as chunks of bytes."""
    small, tables = Encoder(), Encoder()
    layouts = [tables.encode_fields(layout) for layout in model.layouts]
    description = {
        "outline": small.encode_fields(model.outline),
        "tables": layouts if model.outline.composition else layouts[0],
    }
    text = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    if len(text) > MAX_JSON_BYTES or len(text) + small.size > MAX_HEADER_BYTES:
        raise UnsupportedModelError(
            f"A file has room for {MAX_JSON_BYTES:,} bytes of names and labels in a "
            f"header of {MAX_HEADER_BYTES:,}; this model needs {len(text):,} in "
            f"{len(text) + small.size:,}."
        )
    header = [text, *small.chunks]
    preamble = _Preamble(
        magic=MAGIC,
        version=max(small.version, tables.version),
        json_bytes=len(text),
        header_bytes=len(text) + small.size,
        table_bytes=tables.size,
        header_checksum=_checksum(header),
        table_checksum=_checksum(tables.chunks),
    )
    try:
        with _errors_naming("Its file"):
            _Header.read(preamble, memoryview(b"".join(header)))
    except ModelFileError as error:
        raise UnsupportedModelError(f"The model cannot be saved. {error}") from error
    packed = _PREAMBLE.pack(*preamble)
    own_checksum = zlib.crc32(packed).to_bytes(4, "little")
    return [packed, own_checksum, *header, *tables.chunks]


def count_bytes(model: StoredModel) -> int:
    """Return the length of a model's file."""
    return sum(memoryview(chunk).nbytes for chunk in encode(model))


def decode(contents: bytes, name: str) -> StoredModel:
    """Check and read a whole model that is held in memory."""
    view = memoryview(contents)
    with _errors_naming(name):
        preamble = _read_preamble(contents[:_PREAMBLE_BYTES], len(contents))
        header = _Header.read(preamble, view[_PREAMBLE_BYTES:][: preamble.header_bytes])
        return header.read_model(view)


class ModelFile:
    """An open file whose header has been checked. It closes when it is dropped."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._name = os.fsdecode(file.name)
        weakref.finalize(self, file.close)
        with _errors_naming(self._name):
            preamble = _read_preamble(file.read(_PREAMBLE_BYTES), self._size())
            header = memoryview(file.read(preamble.header_bytes))
            self._header = _Header.read(preamble, header)

    @property
    def outline(self) -> Outline:
        return self._header.outline

    def read_model(self) -> StoredModel:
        """Map the tables, which processes then share, and verify them."""
        with _errors_naming(self._name):
            _check_length(self._header.preamble, self._size())
            mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            return self._header.read_model(memoryview(mapped))

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


class _Header(NamedTuple):
    preamble: _Preamble
    outline: Outline
    tables: list[dict[str, Any]]

    @classmethod
    def read(cls, preamble: _Preamble, header: memoryview) -> "_Header":
        if zlib.crc32(header) != preamble.header_checksum:
            raise ModelFileError("is damaged: its header fails its checksum")
        description = json.loads(str(header[: preamble.json_bytes], "utf-8"))
        if description.keys() != {"outline", "tables"}:
            raise ValueError("its header must hold an outline and tables")
        decoder = Decoder(header[preamble.json_bytes :])
        outline = decoder.decode_fields(description["outline"], Outline)
        tables = (
            description["tables"] if outline.composition else [description["tables"]]
        )
        if len(tables) != len(outline.layouts):
            raise ValueError("its header has the wrong number of members")
        return cls(preamble, outline, tables)

    def read_model(self, contents: memoryview) -> StoredModel:
        section = contents[_PREAMBLE_BYTES + self.preamble.header_bytes :]
        if zlib.crc32(section) != self.preamble.table_checksum:
            raise ModelFileError("is damaged: its trees fail their checksum")
        decoder, layouts = Decoder(section), []
        for outline, tables in zip(self.outline.layouts, self.tables, strict=True):
            known = {name: getattr(outline, name) for name in _IN_OUTLINE}
            layouts.append(decoder.decode_fields(tables, Layout, **known))
            if layouts[-1].n_trees != outline.n_trees:
                raise ValueError("its header has the wrong number of trees")
        if root := self.outline.composition:
            leaves = root.leaves(self.outline.schema)
            for (leaf, _), layout in zip(leaves, layouts, strict=True):
                leaf.check_width(layout.values.shape[1], layout.linear is not None)
        return StoredModel(self.outline, tuple(layouts))


def _read_preamble(start: bytes, file_bytes: int) -> _Preamble:
    if not start:
        raise ModelFileError("is empty")
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise ModelFileError(
            "is not a .forest file: it does not start with the magic number"
        )
    if len(start) < _PREAMBLE_BYTES:
        raise ModelFileError(f"is cut off after {len(start)} bytes")
    preamble = _Preamble(*_PREAMBLE.unpack_from(start))
    is_intact = zlib.crc32(start[:-4]) == int.from_bytes(start[-4:], "little")
    if preamble.version > VERSION:
        raise ModelFileError(
            ("" if is_intact else "is damaged, or ")
            + f"comes from a newer release: its format version is {preamble.version}, "
            f"and this one reads up to version {VERSION}. Upgrade forest"
        )
    if not is_intact:
        raise ModelFileError("is damaged: its preamble fails its checksum")
    _check_length(preamble, file_bytes)
    if not (
        preamble.version > 0
        and preamble.json_bytes <= min(preamble.header_bytes, MAX_JSON_BYTES)
        and preamble.header_bytes <= MAX_HEADER_BYTES
        and preamble.json_bytes % ALIGNMENT == preamble.header_bytes % ALIGNMENT == 0
    ):
        raise ValueError("its version or the size of its header is out of bounds")
    return preamble


def _check_length(preamble: _Preamble, file_bytes: int) -> None:
    if file_bytes != preamble.file_bytes:
        problem = "cut off" if file_bytes < preamble.file_bytes else "too long"
        raise ModelFileError(
            f"is {problem}: it has {file_bytes:,} bytes, not {preamble.file_bytes:,}"
        )


def _checksum(chunks: list[Any]) -> int:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


@contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Name the file in whatever error its contents cause."""
    try:
        yield
    except ModelFileError as error:
        raise ModelFileError(f"{name} {error}.") from None
    except UnknownContentError as error:
        raise ModelFileError(
            f"{name} holds {error}, which this release does not know. It comes from a "
            "newer release: upgrade forest."
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{name} holds no valid model: {cause}") from error
