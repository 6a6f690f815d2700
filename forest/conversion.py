"""The two ways to get a `Forest`: from a fitted model, and from a file."""

from pathlib import Path
from typing import Any

from forest._runtime.files import StrPath
from forest._runtime.threads import check_n_jobs
from forest.engine.layout import lay_out
from forest.importers import to_ensemble
from forest.model import Forest
from forest.storage import ModelFile


def convert(fitted: Any, *, n_jobs: int | None = -1) -> Forest:
    """Make a `Forest` that gives the same answers as a fitted model, faster.

    Parameters
    ----------
    fitted : estimator
        A fitted scikit-learn tree or tree ensemble. It is not changed, and later
        changes to it do not reach the result.
    n_jobs : int or None, default=-1
        The most threads that one call may use. -1 means every usable core, -2 all but
        one, and None one. It never changes an answer.

    Raises
    ------
    UnsupportedModelError
        If some part of the model cannot be reproduced exactly.
    ValueError
        If the model is not fitted.
    """
    check_n_jobs(n_jobs)
    return Forest._of(lay_out(to_ensemble(fitted)), n_jobs)


def load(path: StrPath, *, n_jobs: int | None = -1) -> Forest:
    """Open a model that `Forest.save` wrote.

    Only the header is read now. The first prediction maps and verifies the trees, from
    the file as it was opened, even if it has since been replaced or deleted.

    Parameters
    ----------
    path : str or path-like
    n_jobs : int or None, default=-1
        As in `convert`.

    Raises
    ------
    ModelFileError
        If the file is cut off, damaged, foreign or from a newer release. Damage to the
        trees is raised by the first prediction.
    """
    check_n_jobs(n_jobs)
    file = ModelFile(Path(path).open("rb"))  # noqa: SIM115
    return Forest._deferred(file.outline, file.read_layout, n_jobs)
