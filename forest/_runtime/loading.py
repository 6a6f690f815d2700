"""Do costly set-up on first use: once, whatever threads and forks are about."""

import os
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_extensions: dict[str, ModuleType] = {}
_import_lock = threading.RLock()
_fork_count = 0


def import_late(name: str) -> ModuleType:
    """Import a module from within a call, where another thread may be forking."""
    with _import_lock:
        return import_module(name)


def load_extension(name: str) -> ModuleType:
    """Import a compiled module, or say how to build it."""
    if name not in _extensions:
        try:
            _extensions[name] = import_late(name)
        except ImportError as error:
            raise ImportError(
                f"The compiled module {name} could not be loaded ({error}). Build it "
                "by running `python -m pip install -e .` in the source folder, which "
                "needs a C compiler, or reinstall forest.",
                name=name,
            ) from error
    return _extensions[name]


def extension_getter(
    namespace: dict[str, Any], **paths: str
) -> Callable[[str], ModuleType]:
    """Make a module's ``__getattr__``, which loads each extension on first use."""

    def get(name: str) -> ModuleType:
        if name not in paths:
            module = namespace["__name__"]
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        extension = namespace[name] = load_extension(paths[name])
        return extension

    return get


def submodule_getter(package: str, *names: str) -> Callable[[str], ModuleType]:
    """Make a package's ``__getattr__``, for modules that need an optional library."""

    def get(name: str) -> ModuleType:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_late(f"{package}.{name}")

    return get


class Lazy(Generic[T]):
    """A value that is made by the first thread to ask for it.

    The others wait for that one, and later calls take no lock. If making it fails,
    nothing is kept, so each caller tries in turn and gets its own error.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self.value: T | None = None
        self._make = make
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> T:
        if self.value is None:
            # A lock that was held at a fork stays held in the child, which
            # therefore uses a new one.
            with self._locks.setdefault(_fork_count, threading.Lock()):
                if self.value is None:
                    self.value = self._make()
                    del self._make  # It may hold a file open, or much memory.
        return self.value


class cached_property(Generic[T]):
    """As in functools from Python 3.12. Before that it has a lock that forks break."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self.__doc__ = make.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._make.__name__, self._make(instance))


def _resume_in_child() -> None:
    global _fork_count
    _fork_count += 1
    _import_lock.release()


if hasattr(os, "register_at_fork"):
    # A fork waits for an import in progress, which the child could never finish.
    os.register_at_fork(
        before=_import_lock.acquire,
        after_in_parent=_import_lock.release,
        after_in_child=_resume_in_child,
    )
