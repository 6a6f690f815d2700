"""Decide whether an object predicts as its library's own class does.

A class is known by the package that defines it and by its own name. What a library's
module binds to that name proves nothing: Intel's `patch_sklearn()` replaces it.
"""

from collections.abc import Container, Iterable
from inspect import isroutine

from forest.errors import UnsupportedModelError

# What a subclass of a model of trees must leave alone
_PREDICTING = {
    "apply",
    "decision_function",
    "predict",
    "predict_proba",
    "score_samples",
    "_compute_score_samples",
    "_predict_iterations",
    "_preprocess_X",
    "_raw_predict",
    "_raw_predict_init",
    "_score_samples",
    "_validate_X_predict",
}
# All that a subclass of a transformer or of a wrapper may replace
_HARMLESS = {
    "fit",
    "fit_predict",
    "fit_transform",
    "get_feature_names_out",
    "get_params",
    "inverse_transform",
    "partial_fit",
    "score",
    "set_params",
    "_get_support_mask",
    "_run_search",
}


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def library_class(model: object, package: str, names: Container[str]) -> str | None:
    """Name the model's nearest base class that `package` defines and `names` lists."""
    for cls in type(model).__mro__:
        if package_of(cls) == package and cls.__name__ in names:
            return cls.__name__
    return None


def refuse_overrides(
    model: object, package: str, *, strict: bool = False, also: Iterable[str] = ()
) -> None:
    """Raise an error if a subclass, or the object itself, replaces a library's method.

    By default the methods through which trees predict are checked. With `strict`, which
    is for transformers and wrappers, all are checked but those known to be harmless.
    Those in `also` are checked in any case.
    """
    classes = type(model).__mro__
    library = [cls for cls in classes if package_of(cls) == package]
    names = {name for cls in library for name in vars(cls) if not _is_plumbing(name)}
    names = names - _HARMLESS if strict else names & _PREDICTING
    names.update(also)
    if package != "sklearn":
        # A converted booster has these even where the library's class has not.
        names |= {"predict_proba", "decision_function"}
    for name in sorted(names):
        owner = next((cls for cls in classes if name in vars(cls)), None)
        is_foreign = owner is not None and package_of(owner) not in (package, "forest")
        replacement = vars(owner)[name] if is_foreign else None
        own = vars(model).get(name)
        if name in _PREDICTING:
            is_replaced = is_foreign or own is not None
        else:  # A constant, or an attribute that fitting sets, is not a method.
            is_replaced = hasattr(replacement, "__get__") or isroutine(own)
        if is_replaced:
            raise UnsupportedModelError(
                f"This {type(model).__name__} replaces {library[0].__name__}.{name}, "
                f"so its predictions may differ from those of {package}'s own class."
            )


def _is_plumbing(name: str) -> bool:
    """Tell Python's special methods, and those of scikit-learn's metadata routing."""
    return name.startswith("__") or name.endswith("_request")
