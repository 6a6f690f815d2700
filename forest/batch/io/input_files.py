"""Open an input, and guard it against being overwritten."""

import codecs
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, BinaryIO, NamedTuple, TypeAlias

import pyarrow as pa

from forest.batch.errors import InputError, OptionError
from forest.batch.io.formats import Format
from forest.batch.pieces import PIECE_BYTES

STANDARD_STREAM = "-"
# What `read_text` raises for damaged compression
TEXT_DAMAGE_ERRORS = (
    pa.ArrowException,
    OSError,
    EOFError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


# A file's size, and the time of its last change in nanoseconds
Version: TypeAlias = tuple[int, int]


class Input(NamedTuple):
    """A file or a pipe.

    Attributes
    ----------
    path : str
    format : Format
    partitions : tuple of str
        The folders named ``key=value`` in the path that the user gave.
    version : Version or None
        See `pinned`.
    label : str or None
        Its name in messages, if `path` is that of a copy.
    """

    path: str
    format: Format
    partitions: tuple[str, ...] = ()
    version: Version | None = None
    label: str | None = None

    @property
    def name(self) -> str:
        name = "standard input" if self.path == STANDARD_STREAM else self.path
        return self.label or name

    @property
    def size(self) -> int | None:
        """The number of bytes, or None for a pipe, which can be read only once."""
        is_file = self.path != STANDARD_STREAM and os.path.isfile(self.path)
        return os.path.getsize(self.path) if is_file else None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield the file. If it is pinned, raise an error for any change to it."""
        with ExitStack() as stack:
            if self.path == STANDARD_STREAM:
                file = sys.stdin.buffer
            else:
                file = stack.enter_context(open(self.path, "rb"))
            if self.version is not None:
                # A reader may close the file, and its name may pass to another.
                descriptor = os.dup(file.fileno())
                stack.callback(os.close, descriptor)
                self.check_unchanged(descriptor)
            if self.size is None and self.format.is_read_from_its_end:
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            yield file
            if self.version is not None:
                self.check_unchanged(descriptor)

    @contextmanager
    def rereadable(self) -> Iterator["Input"]:
        """Yield the input, or a temporary copy of it if it is a pipe."""
        if self.size is not None:
            yield self
            return
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "input")
            with self.open() as pipe, open(path, "wb") as copy:
                shutil.copyfileobj(pipe, copy)
            yield Input(path, self.format, label=self.name)

    def pinned(self) -> "Input":
        """Return an input that must stay as it is now until it has been read."""
        if self.path != STANDARD_STREAM:
            return self._replace(version=_version(self.path))
        with suppress(io.UnsupportedOperation):  # It may be no file at all.
            return self._replace(version=_version(sys.stdin.fileno()))
        return self

    def check_unchanged(self, descriptor: int | None = None) -> None:
        """Compare a pinned input with the file at its path, or with an open one."""
        if self.version is None:
            return
        if descriptor is None and self.path == STANDARD_STREAM:
            descriptor = sys.stdin.fileno()
        with suppress(FileNotFoundError):
            if (
                _version(self.path if descriptor is None else descriptor)
                != self.version
            ):
                raise InputError(
                    f"{self.name}: the file changed while it was being scored; run "
                    "again when it is complete"
                )


@contextmanager
def blaming_changes(inputs: Iterable[Input]) -> Iterator[None]:
    """Name the cause of what looks like damage or a bad row in a rewritten file."""
    try:
        yield
    except InputError:
        for source in inputs:
            source.check_unchanged()
        raise


def is_pipe(path: str) -> bool:
    """Tell whether a path is a pipe or a device, such as a terminal."""
    return path == STANDARD_STREAM or (
        os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    )


def refuse_url(path: str) -> None:
    """Otherwise s3://bucket/scores/ would become a local folder named s3:."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", path):
        raise OptionError(
            f"{path} is a URL, but only local paths are read and written. To score "
            "data in an object store, open it with PyArrow, Polars or DuckDB and pass "
            "it to forest.score_batches."
        )


def refuse_overwriting(outputs: Iterable[str], sources: Iterable[str]) -> None:
    """Refuse outputs that are, by any name or link, each other or one of `sources`."""
    taken = {_identify(path, 0): "an input" for path in sources}
    for path in outputs:
        identity = _identify(path, 1)
        if path != STANDARD_STREAM and identity == _identify(STANDARD_STREAM, 2):
            raise OptionError(f"{path} is also where messages go. Choose another path.")
        if identity is not None and identity in taken:
            name = "Standard output" if path == STANDARD_STREAM else path
            raise OptionError(f"{name} is also {taken[identity]}. Choose another path.")
        taken[identity] = "the output"


def read_text(file: BinaryIO, source: Input, encoding: str) -> Iterator[bytes]:
    """Yield a file's text as blocks of UTF-8, none of them empty."""
    stream: Any = file
    if source.format.compression == "xz":
        stream = lzma.open(file)  # noqa: SIM115
    elif source.format.compression == "zip":
        stream = _open_only_member(file, source.name)
    elif source.format.compression:
        stream = pa.CompressedInputStream(file, source.format.compression)
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    blocks = iter(lambda: _read_block(stream), b"")
    try:
        for text in codecs.iterdecode(blocks, "utf-8-sig" if is_utf8 else encoding):
            yield text.encode()
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
        raise InputError(
            f"{source.name}: the text is not {encoding}{near}; name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16, or its --input-format"
        ) from None


def _open_only_member(file: BinaryIO, name: str) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [
        member
        for member in archive.namelist()
        if not member.endswith("/") and not member.startswith("__MACOSX/")
    ]
    if len(members) != 1:
        raise InputError(f"{name}: it holds {len(members):,} files, not one; unpack it")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # A password, or a rare method of compression
        raise InputError(f"{name}: {error}; unpack it") from None


def _read_block(stream: Any) -> bytes:
    # On a slow pipe, `read` would sit on a Ctrl-C until it had the whole block.
    parts, wanted = [], PIECE_BYTES
    while wanted and (part := stream.read1(wanted)):
        parts.append(part)
        wanted -= len(part)
    return b"".join(parts)


def _version(file: str | int) -> Version | None:
    status = os.stat(file)
    is_pipe = not stat.S_ISREG(status.st_mode)
    return None if is_pipe else (status.st_size, status.st_mtime_ns)


def _identify(path: str, descriptor: int) -> object:
    """Return what all names of a file share. A pipe has nothing to overwrite."""
    target = descriptor if path == STANDARD_STREAM else path
    if os.path.isfile(target):
        status = os.stat(target)
        return status.st_dev, status.st_ino
    if path == STANDARD_STREAM:
        return descriptor
    return None if os.path.exists(path) else os.path.realpath(path)
