"""Find the files that the user means, and open them."""

import codecs
import errno
import glob
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import pyarrow as pa

from forest._runtime.files import StrPath
from forest.batch.errors import InputError, OptionError
from forest.batch.io.formats import Format, format_in, parse_format
from forest.batch.pieces import PIECE_BYTES

STANDARD_STREAM = "-"
# What `read_text` raises for damaged compression
TEXT_DAMAGE_ERRORS = (
    *(pa.ArrowException, OSError, EOFError, lzma.LZMAError),
    *(zipfile.BadZipFile, zlib.error),
)


class Input(NamedTuple):
    path: str
    format: Format

    @property
    def name(self) -> str:
        return "standard input" if self.path == STANDARD_STREAM else self.path

    @property
    def size(self) -> int | None:
        """The number of bytes, or None for a pipe, which can be read only once."""
        is_file = self.path != STANDARD_STREAM and os.path.isfile(self.path)
        return os.path.getsize(self.path) if is_file else None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with ExitStack() as stack:
            if self.path == STANDARD_STREAM:
                file = sys.stdin.buffer
            else:
                file = stack.enter_context(open(self.path, "rb"))
            if self.size is None and self.format.is_read_from_its_end:
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            yield file


def find_inputs(given: StrPath | Iterable[StrPath], ending: str | None) -> list[Input]:
    """Expand folders and globs. `ending` is the format, if the user states one."""
    names = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not names:
        raise OptionError("Expected at least one input, got none.")
    stated = parse_format(ending) if ending else None
    return [
        Input(path, stated or _format_of(path))
        for name in names
        for path in _expand(os.fspath(name), any_ending=stated is not None)
    ]


def refuse_overwriting(outputs: Iterable[str], sources: Iterable[str]) -> None:
    """Refuse outputs that are, by any name or link, each other or one of `sources`."""
    taken = {_identify(path, 0): "an input" for path in sources}
    for path in outputs:
        identity = _identify(path, 1)
        if path != STANDARD_STREAM and identity == _identify(STANDARD_STREAM, 2):
            raise OptionError(f"{path} is also where messages go. Write elsewhere.")
        if identity is not None and identity in taken:
            name = "Standard output" if path == STANDARD_STREAM else path
            raise OptionError(f"{name} is also {taken[identity]}. Write elsewhere.")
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


def _expand(name: str, *, any_ending: bool) -> list[str]:
    if os.path.isdir(name):
        found = _walk(name, any_ending)
    elif name == STANDARD_STREAM or os.path.exists(name):
        return [name]
    else:
        found = [
            path
            for match in glob.glob(name, recursive=True)
            for path in (_walk(match, any_ending) if os.path.isdir(match) else [match])
        ]
    if not found:
        is_plain = glob.escape(name) == name and not os.path.isdir(name)
        reason = os.strerror(errno.ENOENT) if is_plain else "No files to score"
        raise FileNotFoundError(errno.ENOENT, reason, name)
    # A link such as `latest` must not bring a file in twice.
    by_target: dict[str, str] = {}
    for path in sorted(found, key=_natural_order):
        by_target.setdefault(os.path.realpath(path), path)
    return list(by_target.values())


def _walk(folder: str, any_ending: bool) -> list[str]:
    found = []
    for path in Path(folder).iterdir():
        # Hidden files, markers such as _SUCCESS, and Excel's locks
        if path.name.startswith((".", "_", "~$")):
            continue
        if path.is_dir():
            found += _walk(str(path), any_ending)
        elif any_ending or format_in(path.name):
            found.append(str(path))
    return found


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """Put part-2 before part-10."""
    runs = re.split(r"([0-9]+)", path)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], path


def _format_of(path: str) -> Format:
    found = format_in(re.sub(r"(?i)\.txt(\.\w+)?$", r".csv\1", path))
    if found is None and path != STANDARD_STREAM and os.path.isfile(path):
        raise OptionError(
            f"The name {path} does not tell its format. Expected CSV, TSV, Parquet, "
            "Arrow, JSON Lines or .xlsx; say which, as in --input-format jsonl or "
            "--input-format csv.zip."
        )
    return found or Format("csv")


def _identify(path: str, descriptor: int) -> object:
    """Return what all names of a file share. A pipe has nothing to overwrite."""
    target = descriptor if path == STANDARD_STREAM else path
    if os.path.isfile(target):
        status = os.stat(target)
        return status.st_dev, status.st_ino
    if path == STANDARD_STREAM:
        return descriptor
    return None if os.path.exists(path) else os.path.realpath(path)
