"""The two ways to get a `Forest`: from a fitted model, and from a file."""

from pathlib import Path
from typing import Any

from forest._runtime.cuda import find_device
from forest._runtime.files import StrPath
from forest._runtime.threads import check_n_jobs
from forest.engine.layout import lay_out
from forest.importers.files import read_file
from forest.importers.libraries import to_ensemble
from forest.model import Forest, forest_of
from forest.predictor import Predictor
from forest.storage.container import MAGIC, ModelFile
from forest.verification import check_answers


def convert(
    fitted: Any, *, check: Any = None, n_jobs: int | None = -1, device: str = "cpu"
) -> Forest:
    """Make a `Forest` that gives the same answers as a fitted model, faster.

    Parameters
    ----------
    fitted : model
        A fitted tree model of scikit-learn, XGBoost, LightGBM, CatBoost, ONNX, Treelite
        or YDF, or a Pipeline that ends in one. It is not changed, and later changes to
        it do not reach the result.
    check : rows, optional
        Compare the answers with those of `fitted` on these rows, and on copies of them
        that are moved to the thresholds of the splits that they pass through.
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
    ensemble = to_ensemble(fitted)
    model = forest_of(Predictor.of(lay_out(ensemble), n_jobs, gpu))
    if check is not None:
        check_answers(model, ensemble, fitted, check)
    return model


def load(path: StrPath, *, n_jobs: int | None = -1, device: str = "cpu") -> Forest:
    """Open a model that `Forest.save` wrote, or another library's model file.

    Of a .forest file only the header is read now. The first prediction maps and
    verifies the trees, from the file as it was opened, even if it has since been
    replaced or deleted. Any other file is read and checked whole.

    Parameters
    ----------
    path : str or path-like
        Its content tells the format: .forest, XGBoost's JSON or UBJSON, LightGBM's
        text, CatBoost's JSON or .cbm, ONNX, a Treelite checkpoint or YDF's folder.
    n_jobs : int or None, default=-1
    device : str, default="cpu"
        Both as in `convert`.

    Raises
    ------
    ModelFileError
        If the file is cut off, damaged, foreign or from a newer release. Damage to the
        trees of a .forest file is raised by the first prediction.
    UnsupportedModelError
        If some part of the model cannot be reproduced exactly.
    ImportError
        If the format needs a package that is not installed. The message names it.
    RuntimeError
        If the GPU that is asked for is missing.
    """
    check_n_jobs(n_jobs)
    gpu = find_device(device)
    if not _is_forest_file(Path(path)):
        return forest_of(Predictor.of(lay_out(read_file(path)), n_jobs, gpu))
    file = ModelFile(Path(path).open("rb"))  # noqa: SIM115
    return forest_of(Predictor(file.outline, file.read_model, n_jobs, gpu))


def _is_forest_file(path: Path) -> bool:
    """Tell by the magic number, or by as much of it as a cut-off file has."""
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))
