"""Write a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends well.

    A link is followed, and an earlier file's permissions are kept. A kill can leave
    the unfinished file behind, hidden and named ``.forest-*.part``.
    """
    given = Path(path)
    if given.exists() and not given.is_file():
        # A pipe or a device has no contents to keep, and must not be renamed over.
        with given.open("wb") as file:
            yield file
        return

    target = given.resolve()
    unfinished = target.with_name(f".forest-{os.urandom(8).hex()}.part")
    try:
        file = unfinished.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(target, unfinished)
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        unfinished.replace(target)
    finally:
        with suppress(OSError):  # On a full disk it would hide the first error.
            file.close()
        unfinished.unlink(missing_ok=True)
