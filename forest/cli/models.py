"""Open the model that a command names, which may be a pickle."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import forest
from forest.batch.errors import OptionError
from forest.errors import ModelFileError

# A pickle's first byte, and those of the compressions that joblib offers
_PICKLE_STARTS = (
    b"\x80",  # pickle
    b"x\x01",  # zlib, at each of its four levels
    b"x^",
    b"x\x9c",
    b"x\xda",
    b"\x1f\x8b",  # gzip
    b"BZh",  # bzip2
    b"\xfd7zXZ",  # xz
    b"]\x00\x00",  # LZMA
    b"\x04\x22\x4d\x18",  # LZ4
)
_PICKLE_ENDINGS = (".pkl", ".pickle", ".joblib")


def open_model(
    path: str, allow_pickle: bool, rounds: str | None = None
) -> tuple["forest.Forest", Any]:
    """Return the model, and the fitted original if the file is a pickle of one."""
    from forest.importers._common import RoundsError, refuse_rounds

    count: Any = int(rounds) if rounds and rounds.isdecimal() else rounds
    try:
        if not _is_pickle(path):
            return forest.load(path, rounds=count), None
        refuse_rounds(count)
    except RoundsError as error:
        raise OptionError(f"--rounds: {error}") from None
    if not allow_pickle:
        raise ModelFileError(
            f"{path} looks like a pickle, which runs code when it is opened. If you "
            "trust it, give --allow-pickle."
        )
    import joblib

    with blaming(path, "could not be unpickled"):
        fitted = joblib.load(path)
    if isinstance(fitted, forest.Forest):
        return fitted, None
    with blaming(path, "could not be converted"):
        return forest.convert(fitted), fitted


def open_on(
    gpu: int | None, path: str, allow_pickle: bool, rounds: str | None
) -> "forest.Forest":
    """Open a model for a GPU, which may be on another machine."""
    from forest.model import forest_of, predictor_of

    model, _ = open_model(path, allow_pickle, rounds)
    return forest_of(predictor_of(model).on_gpu(gpu))


def refuse_pickle(path: str) -> None:
    if _is_pickle(path):
        raise ModelFileError(
            f"{path} looks like a pickle, which the server never opens. If you trust "
            "it, save it as a .forest file with forest convert --allow-pickle."
        )


def _is_pickle(path: str) -> bool:
    from forest.storage.container import MAGIC

    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
    return start != MAGIC and (
        start.startswith(_PICKLE_STARTS) or path.lower().endswith(_PICKLE_ENDINGS)
    )


@contextmanager
def blaming(path: str, failure: str) -> Iterator[None]:
    """Another library's code runs here, and may raise anything."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()) or repr(error)
        raise ModelFileError(f"{path} {failure}: {reason}") from error
