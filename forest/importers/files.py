"""Read other libraries' model files, which are told apart by their content."""

import json
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from forest._runtime.loading import import_late
from forest.core.ensemble import Ensemble
from forest.errors import ModelFileError, UnsupportedModelError
from forest.importers import _ubjson
from forest.importers.libraries import importer_named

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


def read_file(path: str | PathLike[str]) -> Ensemble:
    """Read and check the whole of a model file, or of YDF's folder."""
    path = Path(path)
    name, read = _recognise(path)
    try:
        return read(path)
    except (ModelFileError, UnsupportedModelError):
        raise
    except _DAMAGE as error:
        reason = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise ModelFileError(
            f"{path} is damaged or cut off, or is not {name}. {reason}"
        ) from error


def _recognise(path: Path) -> tuple[str, Callable[[Path], Ensemble]]:
    if path.is_dir():
        if not any(path.glob("*header.pb")):
            raise ModelFileError(f"{path} is a folder, but not that of a YDF model.")
        return "a YDF model", _through("ydf")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    for pattern, name, advice in _REFUSED:
        if re.match(pattern, head):
            raise ModelFileError(f"{path} is {name}, which is not read. {advice}")
    for pattern, name, read in _FORMATS:
        if re.match(pattern, head):
            return name, read
    raise ModelFileError(
        "Expected a model file of forest, XGBoost (JSON or UBJSON), LightGBM (text), "
        f"CatBoost, ONNX, Treelite or YDF, got {path}, which "
        + (f"begins with {head[:16]!r}." if head else "is empty.")
    )


def _read_lightgbm(path: Path) -> Ensemble:
    return importer_named("lightgbm").from_text(path.read_text("utf-8-sig"))


def _read_ubjson(path: Path) -> Ensemble:
    document = _ubjson.decode(path.read_bytes())
    return importer_named("xgboost").from_document(document.get("Model", document))


def _read_json(path: Path) -> Ensemble:
    document = json.loads(path.read_bytes())
    library = "catboost" if "features_info" in document else "xgboost"
    return importer_named(library).from_document(document)


def _through(package: str) -> Callable[[Path], Ensemble]:
    """Make the reader of a format that only its own library can open."""

    def read(path: Path) -> Ensemble:
        try:
            import_late(package)
        except ImportError as error:
            raise ImportError(
                f"Reading {path} needs the package {package}. Install it alone, or "
                "with pip install 'forest-inference[formats]'."
            ) from error
        return importer_named(package).from_file(path)

    return read


_FORMATS: list[tuple[bytes, str, Callable[[Path], Ensemble]]] = [
    (rb"\s*tree\s*\n", "a LightGBM model", _read_lightgbm),
    (rb"\{[iUIlL]", "an XGBoost model", _read_ubjson),
    (rb"\s*\{", "an XGBoost or CatBoost model", _read_json),
    (rb"CBM1", "a CatBoost model", _through("catboost")),
    # Three small version numbers
    (rb"(?s)[\x04-\x09]\0\0\0(.\0\0\0){2}", "a Treelite model", _through("treelite")),
    # The field ir_version, and the tag of a later one
    (rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model", _through("onnx")),
]
_REFUSED = [
    (
        rb"\x80[\x02-\x05]",
        "a pickle",
        "Unpickling runs code. If you trust it, unpickle it and call forest.convert.",
    ),
    (
        rb"binf",
        "in XGBoost's old binary format",
        "Load it with XGBoost and save it as .json or .ubj.",
    ),
    (
        rb'booster\[0\]|\[\s*\{\s*"nodeid"|\{\s*"name":\s*"tree"',
        "a dump of trees",
        "A dump leaves out parts of the model: use save_model, not dump_model.",
    ),
]
