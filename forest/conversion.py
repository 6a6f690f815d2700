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
    """Convert a fitted model to a `Forest`, which gives the same predictions faster.

    Parameters
    ----------
    fitted : model
        A fitted tree model of scikit-learn, XGBoost, LightGBM, CatBoost, ONNX, Spark
        ML, Treelite or YDF, or a Pipeline, wrapper or ensemble around such models. It
        is not modified, and later changes to it do not affect the result. A `Forest` is
        returned as it is, unless you pass other settings.
    check : rows, optional
        Compare the predictions with those of `fitted` on these rows, and on copies of
        them whose values are moved onto the thresholds of the trees' splits.
    none_is_missing : bool, default=False
        Treat None in a dict, a list or a column of objects as a missing value, as a
        null in a file is treated. Use it for rows that come from JSON. By default None
        means what it does in `fitted`, whose encoders and imputers may distinguish it
        from NaN. A pickle keeps this setting, but `Forest.save` does not.
    n_jobs : int or None, default=-1
        The maximum number of threads for one call. -1 means all usable cores, -2 all
        but one, and None one. It never changes a prediction.
    device : str, default="cpu"
        Pass "cuda", or "cuda:N" for GPU number N, to predict on an NVIDIA GPU. This is
        experimental, and needs CuPy.

    Returns
    -------
    Forest

    Raises
    ------
    UnsupportedModelError
        If a part of the model cannot be reproduced exactly, or if `check` finds a
        difference. The message names that part, or the first row that differs.
    ValueError
        If the model is not fitted.
    ImportError, RuntimeError
        If you ask for a GPU, and CuPy or that GPU is missing.

    Examples
    --------
    >>> import forest
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> fitted = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> model = forest.convert(fitted, check=X)
    >>> model.predict(X[::50]).tolist()
    [0, 1, 2]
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
    """Load a model that `Forest.save` wrote, or another library's model file.

    For the path of a .forest file, this reads only the header. The first prediction
    maps the trees into memory and checks them, even if the file has been replaced or
    deleted since. Every other source is read and checked at once.

    Parameters
    ----------
    path : str, path-like, bytes or binary file
        The format is detected from the contents. It may be .forest, XGBoost's JSON or
        UBJSON, LightGBM's text, CatBoost's JSON or .cbm, ONNX, a Treelite checkpoint,
        or the folder of a Spark ML or YDF model. An open file is read from its current
        position to its end.
    verify : bool, default=False
        Check the whole model and prepare its trees now, instead of in the first
        prediction. Use it in a service, so that a damaged file fails at startup.
    rounds : int or "best", optional
        For a file of XGBoost, LightGBM or CatBoost, use only this many boosting rounds,
        or those up to the best one that early stopping found. By default the model uses
        the same rounds as the object that saved it.
    none_is_missing : bool, default=False
        Treat None in the rows as a missing value. See `convert`.
    n_jobs : int or None, default=-1
        The maximum number of threads for one call. See `convert`.
    device : str, default="cpu"
        Pass "cuda" to predict on a GPU. See `convert`.

    Returns
    -------
    Forest

    Raises
    ------
    ModelFileError
        If the file is cut off, damaged, in an unknown format or from a newer release.
        Without `verify`, damage to the trees of a .forest file raises this error in the
        first prediction.
    UnsupportedModelError
        If a part of the model cannot be reproduced exactly.
    ValueError
        If the file does not have the `rounds` that you ask for.
    ImportError
        If the format needs a package that is not installed. The message names it.
    RuntimeError
        If the GPU that you ask for is missing.

    Examples
    --------
    >>> import tempfile
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> fitted = DecisionTreeRegressor().fit([[0], [1]], [10, 30])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forest.convert(fitted).save(f"{folder}/price.forest")
    ...     forest.load(f"{folder}/price.forest", verify=True).predict([[1]]).tolist()
    [30.0]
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
