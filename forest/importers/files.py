"""Read other libraries' model files, which are told apart by their content."""

import json
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from forest._runtime.loading import import_late
from forest.core.ensemble import Ensemble
from forest.errors import ModelFileError, UnsupportedModelError
from forest.importers import _ubjson
from forest.importers._common import Rounds, RoundsError, refuse_rounds
from forest.importers.libraries import importer_named

MAX_FILE_BYTES = 1 << 34

_Reader: TypeAlias = Callable[[Path, Rounds], Ensemble]

# What parsing raises when a part is absent, or is not of the type or size expected
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)
_HEAD_BYTES = 4096


def read_file(path: str | PathLike[str], rounds: Rounds = None) -> Ensemble:
    """Read and check the whole of a model file, or of a model's folder."""
    path = Path(path)
    name, read = _recognise(path)
    try:
        return read(path, rounds)
    except (ModelFileError, RoundsError, UnsupportedModelError):
        raise
    except _DAMAGE as error:
        reason = (
            f"The field {error} is missing." if isinstance(error, KeyError) else error
        )
        raise ModelFileError(
            f"{path} is damaged or cut off, or is not {name}. {reason}"
        ) from error


def _recognise(path: Path) -> tuple[str, _Reader]:
    if path.is_dir():
        if (path / "metadata").is_dir():
            return "a Spark ML model", _read_spark
        if not any(path.glob("*header.pb")):
            raise ModelFileError(
                f"{path} is a folder, but not that of a Spark ML or YDF model."
            )
        return "a YDF model", _through("ydf")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    for pattern, name, advice in _UNSUPPORTED:
        if re.match(pattern, head):
            raise ModelFileError(f"{path} is {name}, which is not read. {advice}")
    for pattern, name, read in _FORMATS:
        if re.match(pattern, head):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ModelFileError(
                    f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for "
                    "another library's model file."
                )
            return name, read
    raise ModelFileError(
        "Expected a model file of forest, XGBoost (JSON or UBJSON), LightGBM (text), "
        f"CatBoost, ONNX, Spark ML, Treelite or YDF, got {path}, which "
        + (f"begins with {head[:16]!r}." if head else "is empty.")
    )


def _read_lightgbm(path: Path, rounds: Rounds) -> Ensemble:
    return importer_named("lightgbm").from_text(path.read_text("utf-8-sig"), rounds)


def _read_ubjson(path: Path, rounds: Rounds) -> Ensemble:
    return _from_document(_ubjson.decode(path.read_bytes()), path, rounds)


def _read_json(path: Path, rounds: Rounds) -> Ensemble:
    return _from_document(json.loads(path.read_bytes()), path, rounds)


def _from_document(document: dict[str, Any], path: Path, rounds: Rounds) -> Ensemble:
    # XGBoost's snapshots of memory hold the model beside its configuration.
    document = document.get("Model", document)
    if "features_info" in document:
        return importer_named("catboost").from_document(document, rounds)
    if "boosters" in document:
        raise ModelFileError(
            f"{path} is a LightGBM CVBooster, which holds a model for each fold. Save "
            "one of them, as with lightgbm.CVBooster(path).boosters[0].save_model(...)."
        )
    if "learner" not in document:
        raise ModelFileError(f"{path} is JSON, but not an XGBoost or CatBoost model.")
    if "learner_train_param" in document["learner"]:
        raise ModelFileError(
            f"{path} is XGBoost's configuration, which has no trees. Use save_model, "
            "not save_config."
        )
    return importer_named("xgboost").from_document(document, rounds)


def _read_spark(path: Path, rounds: Rounds) -> Ensemble:
    refuse_rounds(rounds)
    return importer_named("pyspark").from_file(path)


def _read_cbm(path: Path, rounds: Rounds) -> Ensemble:
    return importer_named("catboost").from_cbm(path.read_bytes(), rounds)


def _through(package: str) -> _Reader:
    """Make the reader of a format that only its own library can open."""

    def read(path: Path, rounds: Rounds) -> Ensemble:
        refuse_rounds(rounds)
        try:
            import_late(package)
        except ImportError as error:
            raise ImportError(
                f"Reading {path} needs the package {package}. Run pip install "
                f"{package}."
            ) from error
        return importer_named(package).from_file(path)

    return read


_FORMATS: list[tuple[bytes, str, _Reader]] = [
    (rb"\s*tree\s*\n", "a LightGBM model", _read_lightgbm),
    (rb"\{[iUIlL]", "an XGBoost model", _read_ubjson),
    (rb"\s*\{", "an XGBoost or CatBoost model", _read_json),
    (rb"CBM1", "a CatBoost model", _read_cbm),
    # Three small version numbers
    (rb"(?s)[\x04-\x09]\0\0\0(.\0\0\0){2}", "a Treelite model", _through("treelite")),
    # The field ir_version, and the tag of a later one
    (rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model", _through("onnx")),
]
_UNSUPPORTED = [
    (
        # A mark or, without one, the objective's name after 136 bytes of parameters
        rb"(?s)binf|bs64|CONFIG-offset:|.{136}(.{4})?[\x01-\x40]\0{7}[a-z]+:[a-z]",
        "in XGBoost's old binary format",
        "Load it with XGBoost 3.0 or an earlier release, as later ones cannot, and "
        "save it as .json.",
    ),
    (
        rb"\x80[\x02-\x05]",
        "a pickle",
        "Unpickling runs code. If you trust it, unpickle it and call forest.convert.",
    ),
    (
        rb'booster\[0\]|\[\s*\{\s*"nodeid"|\{\s*"name":\s*"tree"',
        "a dump of trees",
        "A dump leaves out parts of the model: use save_model, not dump_model.",
    ),
]
