"""Walk through the estimators that hold transformers, and fold each transformer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from forest._arrays import Array
from forest._runtime.loading import import_late
from forest.core.steps import Container, Join, Weigh
from forest.errors import UnsupportedModelError
from forest.importers._overrides import library_class, package_of, refuse_overrides
from forest.importers.scikit_learn import functions, transformers
from forest.importers.scikit_learn.slots import (
    Folder,
    Slots,
    container_of,
    keeps_precision,
)
from forest.importers.unsupported import UnsupportedParts

MAX_NESTING = 64
# Their importers need pandas, so each is imported only for its own library's steps.
_OTHER_LIBRARIES = {
    "category_encoders": "forest.importers.scikit_learn.category_encoders",
    "feature_engine": "forest.importers.scikit_learn.feature_engine",
}


def unwrap(model: Any) -> tuple[Any, str]:
    """Return what searches and freezers hold, and the attributes that lead to it."""
    accessor = ""
    while library_class(model, "sklearn", ("BaseSearchCV", "FrozenEstimator")):
        refuse_overrides(model, "sklearn", strict=True)
        if isinstance(model, FrozenEstimator):
            model, accessor = model.estimator, f"{accessor}.estimator"
            continue
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise UnsupportedModelError(
                f"This {type(model).__name__} kept no model, because refit=False."
            )
        model, accessor = model.best_estimator_, f"{accessor}.best_estimator_"
    return model, accessor


def active_steps(pipeline: Any) -> Iterator[tuple[int, str, Any]]:
    """Give the place, name and object of each step that takes part in prediction."""
    skips_samplers = _is_imbalanced_learns(pipeline)
    for index, (name, step) in enumerate(pipeline.steps):
        is_sampler = skips_samplers and hasattr(step, "fit_resample")
        if not (is_sampler or _is_passthrough(step)):
            yield index, name, step


def refuse_pipeline_overrides(pipeline: Any) -> None:
    package = "imblearn" if _is_imbalanced_learns(pipeline) else "sklearn"
    refuse_overrides(pipeline, package, strict=True)


def first_fitted(step: Any) -> Any:
    """Return a transformer that saw the columns given to this one, if there is any."""
    waiting = [step]
    while waiting:
        step = waiting.pop()
        step = getattr(step, "best_estimator_", step)
        if isinstance(step, FrozenEstimator):
            waiting.append(step.estimator)
        elif isinstance(step, Pipeline):
            waiting += [inner for _, _, inner in active_steps(step)][::-1]
        elif isinstance(step, FeatureUnion):
            waiting += [inner for _, inner in step.transformer_list][::-1]
        elif not (step is None or isinstance(step, str) or _was_never_fitted(step)):
            return step
    return None


def _was_never_fitted(step: object) -> bool:
    """These work without fitting, and keep the number of columns."""
    names = "Binarizer", "FunctionTransformer", "Normalizer"
    needs_no_fitting = library_class(step, "sklearn", names) is not None
    return needs_no_fitting and not hasattr(step, "n_features_in_")


def fold_member(
    name: str, step: Any, inputs: Array | None, slots: Slots, found: UnsupportedParts
) -> Array | None:
    """Add a transformer's steps to `slots`, and return the slots of its output.

    None stands for the unknown output of an unsupported step. The steps after such a
    one are still folded, on stand-ins, so that `found` gets their problems too.
    """
    outputs = None
    slots.nesting += 1
    with found.checking(name, step):
        if slots.nesting > MAX_NESTING:
            raise UnsupportedModelError(
                f"Transformers may be nested {MAX_NESTING} deep, this one is deeper."
            )
        outputs = _fold(unwrap(step)[0], inputs, slots)
    slots.nesting -= 1
    return outputs


def _fold(step: Any, inputs: Array | None, slots: Slots) -> Array | None:
    if _is_passthrough(step) or (inputs is not None and not len(inputs)):
        return inputs
    if isinstance(step, Pipeline):
        refuse_pipeline_overrides(step)
        found = UnsupportedParts()
        for _, name, inner in active_steps(step):
            inputs = fold_member(name, inner, inputs, slots, found)
        found.raise_any()
        return inputs

    package, fold = _find_folder(step)
    refuse_overrides(step, package, strict=True)
    check_is_fitted(step)
    fitted = first_fitted(step)
    if inputs is None:
        inputs = np.zeros(getattr(fitted, "n_features_in_", 1), np.intp)
    check_width(step, len(inputs), getattr(fitted, "n_features_in_", len(inputs)))
    check_order(step, getattr(fitted, "feature_names_in_", None), inputs, slots)
    outputs = fold(step, inputs, slots)
    gives_frame = package != "sklearn" or container_of(step) != "array"
    if gives_frame and _has_names(step):
        names = step.get_feature_names_out()
        slots.name_of.update(zip(outputs.tolist(), names, strict=False))
    return outputs


def _has_names(step: Any) -> bool:
    return hasattr(step, "feature_names_in_") and hasattr(step, "get_feature_names_out")


def _find_folder(step: Any) -> tuple[str, Folder]:
    """Return the package whose class a transformer is, and the way to fold it."""
    packages = set(map(package_of, type(step).__mro__))
    package = min(packages & _OTHER_LIBRARIES.keys(), default="sklearn")
    folders: dict[str, Folder] = _FOLDERS
    if package != "sklearn":
        folders = import_late(_OTHER_LIBRARIES[package]).FOLDERS
    name = library_class(step, package, folders)
    if name is None:
        raise UnsupportedModelError(f"{type(step).__name__} is not supported.")
    return package, folders[name]


def _column_transformer(step: Any, inputs: Array, slots: Slots) -> Array:
    members = [
        (name, transformer, inputs[step._transformer_to_input_indices[name]])
        for name, transformer, _ in step.transformers_
    ]
    return _join(step, members, slots, is_sparse=bool(step.sparse_output_))


def _feature_union(step: Any, inputs: Array, slots: Slots) -> Array:
    members = [(name, member, inputs) for name, member in step.transformer_list]
    return _join(step, members, slots, is_sparse=False, keeps_sparse=True)


def _join(
    step: Any, members: list[tuple[str, Any, Array]], slots: Slots, **rules: bool
) -> Array:
    parts, found = [], UnsupportedParts()
    for name, transformer, inputs in members:
        if isinstance(transformer, str) and transformer == "drop":
            continue
        part = fold_member(name, transformer, inputs, slots, found)
        if part is None or not len(part):
            continue
        weight = (step.transformer_weights or {}).get(name)
        if weight is not None:
            with found.checking(name, transformer):
                part = slots.add(_weighing(part, weight, container_of(step)))
        parts.append(part)
    found.raise_any()
    if not parts:
        return np.zeros(0, np.intp)
    join = Join(
        inputs=np.concatenate(parts),
        ends=np.cumsum(list(map(len, parts))),
        container=container_of(step),
        **rules,
    )
    return slots.add(join)


def _weighing(part: Array, weight: object, container: Container) -> Weigh:
    if container == "polars":
        raise UnsupportedModelError("Weights are not supported with Polars output.")
    if not isinstance(weight, int | float):
        raise UnsupportedModelError(f"Its weight {weight!r} is not an int or a float.")
    return Weigh(
        inputs=part,
        weight=float(weight) if isinstance(weight, float) else int(weight),
        weight_is_float64=keeps_precision(weight),
    )


def check_width(step: object, n_given: int, n_wanted: int) -> None:
    if n_given != n_wanted:
        raise UnsupportedModelError(
            f"This {type(step).__name__} was fitted on {n_wanted} columns, but the "
            f"steps before it give {n_given}."
        )


def check_order(step: object, wanted: Any, inputs: Array, slots: Slots) -> None:
    """Steps that were fitted apart may go by names, whereas slots go by position."""
    given = [slots.name_of.get(slot) for slot in inputs.tolist()]
    if wanted is not None and list(wanted) != given and set(wanted) == set(given):
        raise UnsupportedModelError(
            f"This {type(step).__name__} was fitted on its columns in another order "
            "than the steps before it give."
        )


def _is_imbalanced_learns(pipeline: object) -> bool:
    return library_class(pipeline, "imblearn", ("Pipeline",)) is not None


def _is_passthrough(step: Any) -> bool:
    if type(step) is FunctionTransformer:
        # A fitted ColumnTransformer holds one of these for "passthrough".
        return step.func is None and not step.validate
    return step is None or (isinstance(step, str) and step == "passthrough")


_FOLDERS: dict[str, Folder] = {
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
    **transformers.FOLDERS,
    **functions.FOLDERS,
}
