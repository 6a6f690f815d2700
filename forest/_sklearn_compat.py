"""The only module that imports scikit-learn's private names.

Each name is imported when it is first asked for, so that a name which scikit-learn has
moved breaks only the feature that needs it. Inside a function, write
``_sklearn_compat.name``. At the top of a module, import only a name without which the
whole module is useless.
"""

from typing import Any

from forest._runtime.loading import import_late

_MODULE_OF = {
    "BaseForest": "sklearn.ensemble._forest",
    "Interval": "sklearn.utils._param_validation",
    "StrOptions": "sklearn.utils._param_validation",
    "_average_path_length": "sklearn.ensemble._iforest",
    "_check_sample_weight": "sklearn.utils.validation",
    "_fit_context": "sklearn.base",
    "_get_output_config": "sklearn.utils._set_output",
    # Intel's patch_sklearn() binds the public names of these to classes of its own.
    "ExtraTreesClassifier": "sklearn.ensemble._forest",
    "ExtraTreesRegressor": "sklearn.ensemble._forest",
    "RandomForestClassifier": "sklearn.ensemble._forest",
    "RandomForestRegressor": "sklearn.ensemble._forest",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        value = getattr(import_late(_MODULE_OF[name]), name)
    except (ImportError, AttributeError) as error:
        version = import_late("sklearn").__version__
        raise ImportError(
            f"This feature needs {_MODULE_OF[name]}.{name}, which scikit-learn "
            f"{version} does not have. Upgrade forest, or install an earlier "
            "scikit-learn."
        ) from error
    globals()[name] = value
    return value


def calibrates_logits() -> bool:
    """From release 1.10 on, calibration takes the logits of `predict_proba`."""
    from sklearn import calibration

    return hasattr(calibration, "_ensure_logits")
