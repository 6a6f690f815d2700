"""An MLflow flavor, which stores a `.forest` file and a signature, and no pickle."""

import json
import platform
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions, version
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

import forest
from forest._arrays import Array
from forest._runtime.files import StrPath
from forest._runtime.loading import import_late
from forest.conversion import convert, load
from forest.core.schema import Schema
from forest.errors import ModelFileError
from forest.inputs.names import NameMatcher, needed_columns
from forest.model import Forest, predictor_of

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "forest"
_MODEL_FILE = "model.forest"
_METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "score_samples",
    "predict_interval",
)


def save_model(
    model: Any,
    path: StrPath,
    *,
    signature: Any = None,
    input_example: Any = None,
    pyfunc_predict_fn: str = "predict",
    pip_requirements: Sequence[str] | None = None,
    metadata: dict[str, Any] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Save a model in a folder, as an MLflow model.

    Parameters
    ----------
    model : Forest, or a fitted model that `forest.convert` takes
    path : str or path-like
        A folder that is empty or does not exist yet.
    signature : mlflow.models.ModelSignature or False, optional
        By default it is made from the model's columns, with the types of
        `input_example` if there is one. False stores no signature.
    input_example : pandas.DataFrame, array or dict, optional
        A few rows, which are stored with the model.
    pyfunc_predict_fn : str, default="predict"
        The method that the pyfunc form calls: "predict", "predict_proba",
        "decision_function", "score_samples" or "predict_interval", whose coverage is
        then 0.9.
    pip_requirements : list of str, optional
        What MLflow installs to serve the model in a new environment. The default is
        forest-inference, from where this copy was installed, with MLflow and pandas.
    metadata : dict, optional
        Your own notes, which MLflow keeps in its MLmodel file.
    mlflow_model : mlflow.models.Model, optional
        The configuration to add the flavor to. `log_model` passes it.

    Raises
    ------
    FileExistsError
        If `path` is a file, or a folder that is not empty.
    ValueError
        If the model lacks `pyfunc_predict_fn`, or cannot predict for `input_example`.

    Examples
    --------
    >>> import tempfile
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> fitted = DecisionTreeRegressor().fit([[0], [1]], [10, 30])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forest.mlflow.save_model(fitted, folder)
    ...     forest.mlflow.load_model(folder).predict([[1]]).tolist()
    [30.0]
    """
    mlflow, folder = _import_mlflow(), Path(path)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists, and is not an empty folder.")
    if isinstance(pip_requirements, str):
        raise TypeError("Expected pip_requirements to be a list, got one string.")
    converted = convert(model, none_is_missing=True)
    pyfunc = _Pyfunc(converted, pyfunc_predict_fn)
    if signature is None:
        signature = _signature_of(pyfunc, input_example)

    folder.mkdir(parents=True, exist_ok=True)
    converted.save(folder / _MODEL_FILE)
    described = mlflow.models.Model() if mlflow_model is None else mlflow_model
    described.signature = signature or None
    if metadata is not None:
        described.metadata = metadata
    # MLflow's guide to custom flavors uses this function too.
    mlflow.models.utils._save_example(described, input_example, str(folder))
    described.add_flavor(
        FLAVOR_NAME, data=_MODEL_FILE, forest_version=forest.__version__
    )
    mlflow.pyfunc.add_to_model(
        described,
        loader_module=__name__,
        conda_env="conda.yaml",
        python_env="python_env.yaml",
        method=pyfunc_predict_fn,
    )
    if pip_requirements is None:
        pip_requirements = [
            _own_requirement(),
            f"mlflow=={mlflow.__version__}",
            f"pandas=={version('pandas')}",
        ]
    _write_environment(folder, list(pip_requirements))
    described.save(str(folder / "MLmodel"))


def log_model(model: Any, name: str | None = None, **options: Any) -> Any:
    """Log a model to MLflow's tracking store, in the active run if there is one.

    Parameters
    ----------
    model : Forest, or a fitted model that `forest.convert` takes
    name : str, optional
        By default MLflow calls it "model".
    **options
        Those of `save_model`, and those that MLflow's own ``log_model`` functions
        share, such as ``registered_model_name``, ``params``, ``tags`` and ``step``.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its ``model_uri`` is what `load_model` and ``mlflow.pyfunc.load_model`` take.
    """
    return _import_mlflow().models.Model.log(
        options.pop("artifact_path", None),
        flavor=sys.modules[__name__],
        name=name,
        model=model,
        **options,
    )


def load_model(
    model_uri: StrPath, dst_path: StrPath | None = None, **options: Any
) -> Forest:
    """Load a model that `save_model` or `log_model` stored.

    Parameters
    ----------
    model_uri : str or path-like
        A folder, or any URI that MLflow knows, such as ``"models:/churn/1"``.
    dst_path : str or path-like, optional
        The folder to download to. By default MLflow chooses one.
    **options
        Those of `forest.load`, such as ``verify`` and ``none_is_missing``.

    Raises
    ------
    ModelFileError
        If the MLflow model has another flavor, or its file is damaged.
    """
    mlflow = _import_mlflow()
    folder = mlflow.artifacts.download_artifacts(
        str(model_uri), dst_path=dst_path and str(dst_path)
    )
    flavors = mlflow.models.Model.load(folder).flavors
    if FLAVOR_NAME not in flavors:
        raise ModelFileError(
            f"{model_uri} has no flavor {FLAVOR_NAME!r}, only {', '.join(flavors)}. "
            "Load it with its own flavor, and pass that model to forest.convert."
        )
    return load(Path(folder, _MODEL_FILE), **options)


class _Pyfunc:
    """What ``mlflow.pyfunc.load_model`` wraps."""

    def __init__(self, model: Forest, method: str) -> None:
        methods = [name for name in _METHODS if hasattr(model, name)]
        if method not in methods:
            raise ValueError(
                f"Expected pyfunc_predict_fn to be one of this model's methods "
                f"({', '.join(methods)}), got {method!r}."
            )
        self._model, self._method = model, method

    def predict(self, model_input: Any, params: Any = None) -> Array:
        result = getattr(self._model, self._method)(model_input)
        # Each of several targets has probabilities of its own.
        return np.hstack(result) if isinstance(result, list) else result

    def get_raw_model(self) -> Forest:
        return self._model


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by its name."""
    flavors = _import_mlflow().models.Model.load(path).flavors
    # Its rows often come from JSON, in which a missing value is None.
    model = load(Path(path, _MODEL_FILE), verify=True, none_is_missing=True)
    return _Pyfunc(model, flavors["python_function"]["method"])


def _import_mlflow() -> ModuleType:
    try:
        for name in ("pandas", "mlflow.artifacts", "mlflow.pyfunc"):
            import_late(name)
    except ImportError as error:
        raise ImportError(
            f"forest.mlflow needs MLflow and pandas ({error}). In a clone of forest, "
            'run pip install ".[mlflow]".',
            name=error.name,
        ) from error
    return import_late("mlflow")


def _signature_of(pyfunc: _Pyfunc, example: Any) -> Any:
    models, types = import_late("mlflow.models"), import_late("mlflow.types.schema")
    schema = predictor_of(pyfunc.get_raw_model()).outline.schema
    results = pyfunc.predict([] if example is None else example)
    dtype = np.dtype(str) if results.dtype.kind in "OU" else results.dtype
    outputs = [types.TensorSpec(dtype, (-1, *results.shape[1:]))]
    if schema.column_names is None and example is not None:
        inputs = models.infer_signature(example).inputs.inputs
    elif schema.column_names is None:
        inputs = [types.TensorSpec(np.dtype(np.float64), (-1, schema.n_columns))]
    else:
        dtypes = dict(example.dtypes) if hasattr(example, "iloc") else {}
        inputs = [
            types.ColSpec(_type_of(dtypes.get(name)) or types.AnyType(), name)
            for name in _names_as_in(example, schema)
        ]
    return models.ModelSignature(types.Schema(inputs), types.Schema(outputs))


def _names_as_in(example: Any, schema: Schema) -> list[str]:
    """MLflow matches names exactly, but LightGBM stores "a b" as "a_b"."""
    names = [str(schema.label(column)) for column in needed_columns(schema)]
    row = example[0] if isinstance(example, list) and example else example
    keys = row if isinstance(row, Mapping) else getattr(row, "columns", ())
    given = [key for key in keys if isinstance(key, str)]
    matcher = NameMatcher(names, spaces_as_underscores=schema.spaces_as_underscores)
    found = matcher.find(given)
    return [given[found[name][0]] if name in found else name for name in names]


def _type_of(dtype: Any) -> Literal["float", "double", "string"] | None:
    """Name a column's type, unless MLflow would then refuse rows that the model takes.

    It refuses a category column as "string", and a missing value as "long".
    """
    if dtype == np.float32:
        return "float"
    if dtype is not None and dtype == np.float64:
        return "double"
    return "string" if str(dtype) in ("str", "string") else None


def _own_requirement() -> str:
    """Say where this copy came from. By its name alone, pip would look on PyPI."""
    # A build leaves metadata in the clone too, which has no record of an installation.
    found = distributions(name="forest-inference")
    installed = next((each for each in found if each.read_text("INSTALLER")), None)
    if installed is None:
        return f"forest-inference @ {Path(__file__).resolve().parents[1].as_uri()}"
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if "url" not in origin:  # It came from an index.
        return f"forest-inference=={forest.__version__}"
    if vcs := origin.get("vcs_info"):
        return f"forest-inference @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"forest-inference @ {origin['url']}"


def _write_environment(folder: Path, requirements: list[str]) -> None:
    yaml, python = import_late("yaml"), platform.python_version()
    files = {
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
    }
    for name, contents in files.items():
        (folder / name).write_text(yaml.safe_dump(contents), "utf-8")
    (folder / "requirements.txt").write_text("\n".join(requirements), "utf-8")
