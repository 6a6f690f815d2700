"""The two ways to get a `Forest`: from a fitted model, and from a file."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from forest._runtime.cuda import find_device
from forest._runtime.files import StrPath
from forest._runtime.loading import import_late
from forest._runtime.threads import check_n_jobs
from forest.core.sources import is_lightgbm_booster
from forest.engine.layout import lay_out
from forest.errors import ModelFileError
from forest.importers._common import Rounds, check_rounds, refuse_rounds
from forest.importers.composite import to_stored
from forest.importers.files import read_file
from forest.importers.libraries import to_model
from forest.model import Forest, forest_of, predictor_of
from forest.predictor import Predictor
from forest.storage.container import MAGIC, ModelFile, StoredModel, decode


def convert(
    fitted: Any,
    *,
    check: Any = None,
    none_is_missing: bool = False,
    n_jobs: int | None = -1,
    device: str = "cpu",
) -> Forest:
    """Make a `Forest` that gives the same answers as a fitted model, faster.

    Parameters
    ----------
    fitted : model
        A fitted tree model of scikit-learn, XGBoost, LightGBM, CatBoost, ONNX, Spark
        ML, Treelite or YDF, or a Pipeline, wrapper or ensemble around such models. It
        is not changed, and later changes to it do not reach the result. A `Forest` is
        returned as it is, unless other settings are given.
    check : rows, optional
        Compare the answers with those of `fitted` on these rows, and on copies of them
        that are moved to the thresholds of the splits that they pass through.
    none_is_missing : bool, default=False
        Treat None in a dict, a list or a column of objects as a file's null is treated,
        which suits rows that come from JSON. By default None means what it does to the
        source, whose encoders and imputers may tell it from NaN. Pickles keep this
        setting, but `Forest.save` does not.
    n_jobs : int or None, default=-1
        The most threads that one call may use. -1 means every usable core, -2 all but
        one, and None one. It never changes an answer.
    device : str, default="cpu"
        "cuda", or "cuda:N" for GPU number N, scores on an NVIDIA GPU. That is
        experimental, and needs CuPy.

    Raises
    ------
    UnsupportedModelError
        If some part of the model cannot be reproduced exactly, or if `check` finds a
        difference. The message then names the first row that differs.
    ValueError
        If the model is not fitted.
    ImportError, RuntimeError
        If a GPU is asked for, and CuPy or that GPU is missing.
    """
    check_n_jobs(n_jobs)
    gpu = find_device(device)
    if isinstance(fitted, Forest):
        if (none_is_missing, n_jobs, gpu) == (False, -1, None):
            return fitted
        model = forest_of(predictor_of(fitted).with_n_jobs(n_jobs).on_gpu(gpu))
    else:
        imported = to_model(fitted)
        model = forest_of(Predictor.of(to_stored(imported), n_jobs, gpu))
        if check is not None:
            verification = import_late("forest.verification.wrappers")
            verification.check_model(model, imported, fitted, check)
    return forest_of(predictor_of(model).with_rules(none_is_missing=none_is_missing))


def load(
    path: StrPath | bytes | BinaryIO,
    *,
    verify: bool = False,
    rounds: Rounds = None,
    none_is_missing: bool = False,
    n_jobs: int | None = -1,
    device: str = "cpu",
) -> Forest:
    """Open a model that `Forest.save` wrote, or another library's model file.

    Of a .forest file only the header is read now. The first prediction maps and
    verifies the trees, from the file as it was opened, even if it has since been
    replaced or deleted. Any other file is read and checked whole.

    Parameters
    ----------
    path : str, path-like, bytes or binary file
        Its content tells the format: .forest, XGBoost's JSON or UBJSON, LightGBM's
        text, CatBoost's JSON or .cbm, ONNX, a Treelite checkpoint, or the folder of a
        Spark ML or YDF model.
        Bytes, and the rest of an open file, are read and checked at once.
    verify : bool, default=False
        Check and prepare the whole model now, so that the first prediction neither
        finds damage nor takes longer than the next.
    rounds : int or "best", optional
        Use only the first so many rounds of a file of XGBoost, LightGBM or CatBoost, or
        those up to the best that early stopping found. By default the model uses the
        rounds that the object which saved it did.
    none_is_missing : bool, default=False
    n_jobs : int or None, default=-1
    device : str, default="cpu"
        All three as in `convert`.

    Raises
    ------
    ModelFileError
        If the file is cut off, damaged, foreign or from a newer release. Damage to the
        trees of a .forest file is raised by the first prediction, unless `verify`.
    UnsupportedModelError
        If some part of the model cannot be reproduced exactly.
    ValueError
        If the file does not have the `rounds` that are asked for.
    ImportError
        If the format needs a package that is not installed. The message names it.
    RuntimeError
        If the GPU that is asked for is missing.
    """
    check_n_jobs(n_jobs)
    gpu = find_device(device)
    check_rounds(rounds)
    if not isinstance(path, str | os.PathLike):
        predictor = Predictor.of(_read_contents(path, rounds), n_jobs, gpu)
    elif _is_forest_file(Path(path)):
        refuse_rounds(rounds)
        file = ModelFile(Path(path).open("rb"))  # noqa: SIM115
        predictor = Predictor(file.outline, file.read_model, n_jobs, gpu)
    else:
        predictor = Predictor.of(lay_out(read_file(path, rounds)), n_jobs, gpu)
    outline = predictor.outline
    if outline.composition is None and is_lightgbm_booster(outline.source):
        predictor = predictor.with_rules(object_arrays_as_float32=True)
    predictor = predictor.with_rules(none_is_missing=none_is_missing)
    if verify:
        predictor.prepare()
    return forest_of(predictor)


def _read_contents(source: bytes | BinaryIO, rounds: Rounds) -> StoredModel:
    contents = source.read() if hasattr(source, "read") else source
    if not isinstance(contents, bytes | bytearray | memoryview):
        raise TypeError(
            "Expected a path, bytes or a file opened with mode 'rb', got "
            f"{type(source).__name__}."
        )
    contents, name = bytes(contents), str(getattr(source, "name", "The given model"))
    if MAGIC.startswith(contents[: len(MAGIC)]):
        refuse_rounds(rounds)
        return decode(contents, name)
    # Some libraries read their own formats only from a path.
    with import_late("tempfile").TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(contents)
        try:
            return StoredModel.of(lay_out(read_file(path, rounds)))
        except ModelFileError as error:
            raise ModelFileError(str(error).replace(str(path), name)) from error


def _is_forest_file(path: Path) -> bool:
    """Tell by the magic number, or by as much of it as a cut-off file has."""
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))
