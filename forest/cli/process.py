"""The command as a process: its signals, standard streams and exit codes."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NoReturn

import click

from forest.batch.errors import ClusterError, InputError, OptionError
from forest.errors import DeviceError, ModelFileError, UnsupportedModelError


class Exit(IntEnum):
    USAGE = 2
    INPUT = 3
    MODEL = 4
    SYSTEM = 5
    CLUSTER = 6
    # As a shell reports death by SIGINT and SIGPIPE
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class Commands(click.Group):
    """Ends on a user's mistake with one line and an exit code."""

    def invoke(self, ctx: click.Context) -> None:
        _stand_in_for_closed_streams()
        try:
            with _exiting_on_signals():
                super().invoke(ctx)
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            sys.exit(Exit.CLOSED_PIPE)
        except KeyboardInterrupt:
            _discard_output()
            _fail("Interrupted.", Exit.INTERRUPTED)
        except OptionError as error:
            _fail(error, Exit.USAGE)
        except InputError as error:
            _fail(error, Exit.INPUT)
        except (ModelFileError, UnsupportedModelError) as error:
            _fail(error, Exit.MODEL)
        except ClusterError as error:
            _fail(error, Exit.CLUSTER)
        except (ImportError, MemoryError, DeviceError) as error:
            _fail(str(error) or "Out of memory.", Exit.SYSTEM)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            _fail(f"{place}{error.strerror or error}", Exit.SYSTEM)


def _stand_in_for_closed_streams() -> None:
    """A daemon may close them. Messages then go nowhere, but writing scores fails."""
    for name, access, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn `kill` and a hang-up into exceptions, so that unfinished files go."""
    numbers = [
        number
        for number in signal.Signals
        # What is ignored, as under nohup, stays so.
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, _exit_on_signal)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _exit_on_signal(number: int, frame: object) -> NoReturn:
    _discard_output()
    sys.exit(128 + number)


def say(message: object) -> None:
    """Print one line, in which no name or value can steer the terminal."""
    shown = (c if c.isprintable() else repr(c)[1:-1] for c in str(message))
    click.echo("".join(shown), err=True)


def _fail(message: object, code: Exit) -> NoReturn:
    say(message)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    sys.exit(code)


def _discard_output() -> None:
    """Keep Python from trying again as it exits, or waiting for a stalled pipe."""
    with suppress(io.UnsupportedOperation):  # It may be no file at all.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
