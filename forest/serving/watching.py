"""Keep models up to date with their files."""

import gc
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from forest.conversion import load
from forest.model import Forest

T = TypeVar("T")

logger = logging.getLogger("forest.serving")

_SECONDS_BETWEEN_LOOKS = 0.2


def read_model(path: Path) -> Forest:
    """Load a model into memory, where overwriting its file cannot harm it."""
    if path.is_dir():
        return map_model(path)
    with path.open("rb") as file:
        return load(file, verify=True, none_is_missing=True)


def map_model(path: Path) -> Forest:
    """Load a model whose file is only ever replaced whole, and share its memory."""
    return load(path, verify=True, none_is_missing=True)


class Watcher(Generic[T]):
    """Opens some files now, and again whenever they change, until it is dropped.

    Parameters
    ----------
    paths : mapping from name to Path
    open_file : callable
        Takes a name and a path. If it raises for a changed file, the old result stays.
    report : callable
        Takes the name of each changed file, and whether it could be opened.

    Attributes
    ----------
    current : dict
        The latest result for each name.
    """

    def __init__(
        self,
        paths: Mapping[str, Path],
        open_file: Callable[[str, Path], T],
        report: Callable[[str, bool], None],
    ) -> None:
        self._paths, self._open, self._report = paths, open_file, report
        self._versions = {name: _version_of(path) for name, path in paths.items()}
        self.current = {name: open_file(name, path) for name, path in paths.items()}
        self._process: int | None = None
        self.keep_watching()

    def keep_watching(self) -> None:
        """Start the thread, unless this process has it. A fork leaves it behind."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self._stopped = threading.Event()
            self._thread = threading.Thread(
                target=_watch,
                args=(weakref.WeakMethod(self._look), self._stopped),
                name="forest-watcher",
                daemon=True,
            )
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _look(self) -> None:
        for name, path in self._paths.items():
            version = _version_of(path)
            if version != self._versions[name]:
                self._versions[name] = version
                self._report(name, self._reopen(name, path))
                gc.collect()  # A model has cycles, which would keep it in memory.

    def _reopen(self, name: str, path: Path) -> bool:
        try:
            self.current[name] = self._open(name, path)
        except Exception as error:
            logger.error("Still serving the previous model %r: %r", name, str(error))
            return False
        return True


def _watch(
    find_look: Callable[[], Callable[[], None] | None], stopped: threading.Event
) -> None:
    while not stopped.wait(_SECONDS_BETWEEN_LOOKS) and (look := find_look()):
        look()
        del look  # or the watcher would never be dropped


def _version_of(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
