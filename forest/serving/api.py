"""`create_app`. Importing this module needs none of the packages for serving."""

import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from forest._runtime.files import StrPath
from forest._runtime.loading import import_late
from forest.batch.errors import OptionError

if TYPE_CHECKING:
    from starlette.applications import Starlette


def create_app(
    models: Mapping[str, StrPath] | Iterable[StrPath] | StrPath,
) -> "Starlette":
    """Return the ASGI application that ``forest serve`` runs.

    Run it with any ASGI server, or mount it in your own FastAPI or Starlette
    application. Every model is loaded and verified before this function returns. When
    a model's file is replaced, the new one is verified and then swapped in.

    Parameters
    ----------
    models : dict from name to path, or one or more paths
        The model files, in any format that `forest.load` opens. A path without a name
        is served under its stem, so ``models/churn.forest`` becomes ``churn``.

    Returns
    -------
    starlette.applications.Starlette
        It answers at ``/models/NAME/predict``, ``/v2`` (the Open Inference Protocol),
        ``/openapi.json`` and ``/metrics``.

    Raises
    ------
    ModelFileError
        If a file is damaged, or is not a model file. Pickles are never opened.
    ValueError
        If there is no model, or a name is used twice or cannot be part of a URL.
    ImportError
        If the packages of the extra ``serve`` are not installed.

    Examples
    --------
    >>> import tempfile
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from starlette.testclient import TestClient
    >>> model = forest.convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30]))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/price.forest")
    ...     client = TestClient(forest.create_app({"price": f"{folder}/price.forest"}))
    ...     client.post("/models/price/predict", json={"rows": [[1]]}).json()
    {'prediction': [30.0]}
    """
    paths = name_models(models)
    require_packages("starlette", "orjson", "prometheus_client")
    app = import_late("forest.serving.app")
    return app.build_app(app.Service(paths))


def name_models(
    models: Mapping[str, StrPath] | Iterable[StrPath] | StrPath,
) -> dict[str, Path]:
    if isinstance(models, str | os.PathLike):
        models = [models]
    given = list(models.values() if isinstance(models, Mapping) else models)
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                f"Expected the path of a model file, got {type(path).__name__}. Save "
                "the model with Forest.save first."
            )
    if not given:
        raise OptionError("Expected at least one model to serve.")
    names = (
        list(models) if isinstance(models, Mapping) else [Path(p).stem for p in given]
    )
    paths: dict[str, Path] = {}
    for name, path in zip(names, given, strict=True):
        is_text = isinstance(name, str) and name.isprintable()
        if not is_text or name in ("", ".", "..") or "/" in name:
            raise OptionError(f"The name {name!r} cannot be one part of a URL's path.")
        if name in paths:
            raise OptionError(f"Two models would be named {name!r}. Rename one file.")
        paths[name] = Path(path).absolute()
    return paths


def require_packages(*names: str) -> None:
    if absent := [name for name in names if find_spec(name) is None]:
        raise ImportError(
            f"Serving needs {', '.join(absent)}. In a clone of forest, run "
            'pip install ".[serve]".',
            name=absent[0],
        )
