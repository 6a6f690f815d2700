"""Import scikit-learn's Pipelines, and the searches and freezers around models."""

from dataclasses import replace
from inspect import isroutine
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from forest._arrays import Array
from forest.core.ensemble import Ensemble
from forest.core.schema import Schema
from forest.core.steps import Container, Join, Preprocessing, Weigh
from forest.errors import UnsupportedModelError
from forest.importers import libraries
from forest.importers.scikit_learn.transformers import (
    TRANSFORMERS,
    Slots,
    container_of,
    keeps_precision,
)
from forest.transforms.folding import follow
from forest.transforms.tracing import Signature

WRAPPERS = (Pipeline, BaseSearchCV, FrozenEstimator)

# What a subclass may replace without changing the answers of a fitted object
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


class _StepRefusedError(UnsupportedModelError):
    """A step that cannot be folded, with the names that lead to it."""

    def __init__(self, problem: str, path: tuple[str, ...]) -> None:
        super().__init__(problem, path)
        self.problem, self.path = problem, path


def to_ensemble(model: Any) -> Ensemble:
    """Fold the steps of one of the `WRAPPERS` into the model at its end."""
    steps: list[tuple[str, Any, str]] = []
    outer = model = _unwrap(model)
    while isinstance(model, Pipeline):
        _refuse_overrides(model, Pipeline)
        for index, (name, step) in enumerate(model.steps[:-1], start=1):
            advice = _advice(index if model is outer else -1)
            steps += [] if _is_passthrough(step) else [(name, step, advice)]
        model = _unwrap(model.steps[-1][1])
    ensemble = libraries.to_ensemble(model)

    first = next((f for _, step, _ in steps if (f := _first_fitted(step))), model)
    n_columns = int(getattr(first, "n_features_in_", ensemble.schema.n_features))
    names = getattr(first, "feature_names_in_", None)
    slots = Slots(n_columns)
    outputs = np.arange(n_columns)
    for name, step, advice in steps:
        try:
            outputs = _fold(step, outputs, slots, (name,))
        except _StepRefusedError as refused:
            raise UnsupportedModelError(
                f"The Pipeline's step {'__'.join(refused.path)!r} cannot be converted. "
                f"{refused.problem} {advice}"
            ) from None
    if not slots.steps:
        return ensemble
    _check_width(model, len(outputs), ensemble.schema.n_features)
    _check_order(model, ensemble.schema.feature_names, outputs, slots)
    preprocessing = Preprocessing(
        n_columns=n_columns,
        column_names=None if names is None else tuple(map(str, names)),
        steps=tuple(slots.steps),
        outputs=outputs,
        absent_entry=ensemble.schema.absent_entry,
        stored_nan=ensemble.schema.stored_nan,
    )
    return replace(ensemble, schema=_behind(preprocessing, ensemble.schema))


def _behind(preprocessing: Preprocessing, schema: Schema) -> Schema:
    """Give the trees rules under which a wide block can always be sparse."""
    dense_input = Signature.untyped(preprocessing.n_columns)
    is_sparse = follow(preprocessing, dense_input)[0].form == "sparse"
    skips_absent = is_sparse and schema.absent_entry == "missing"
    ranks_nan = is_sparse and schema.stored_nan == "highest"
    return replace(
        schema,
        preprocessing=preprocessing,
        absent_entry="missing" if skips_absent else "zero",
        stored_nan="highest" if ranks_nan else "missing",
    )


def _fold(step: Any, inputs: Array, slots: Slots, path: tuple[str, ...]) -> Array:
    """Add a transformer's steps to `slots`, and return the slots of its output."""
    try:
        step = _unwrap(step)
        if _is_passthrough(step) or not len(inputs):
            return inputs
        if isinstance(step, Pipeline):
            _refuse_overrides(step, Pipeline)
            for name, inner in step.steps:
                inputs = _fold(inner, inputs, slots, (*path, name))
            return inputs
        bases = (ColumnTransformer, *TRANSFORMERS)
        base = next((base for base in bases if isinstance(step, base)), None)
        if base is None:
            raise UnsupportedModelError(f"{type(step).__name__} is not supported.")
        _refuse_overrides(step, base)
        check_is_fitted(step)
        _check_width(step, len(inputs), getattr(step, "n_features_in_", len(inputs)))
        _check_order(step, getattr(step, "feature_names_in_", None), inputs, slots)
        if base is ColumnTransformer:
            outputs = _fold_columns(step, inputs, slots, path)
        else:
            outputs = TRANSFORMERS[base](step, inputs, slots)
        if container_of(step) != "array" and hasattr(step, "feature_names_in_"):
            names = step.get_feature_names_out()
            slots.name_of.update(zip(outputs.tolist(), names, strict=False))
        return outputs
    except _StepRefusedError:
        raise
    except UnsupportedModelError as error:
        raise _StepRefusedError(str(error), path) from None


def _fold_columns(
    step: Any, inputs: Array, slots: Slots, path: tuple[str, ...]
) -> Array:
    parts = []
    for name, transformer, _ in step.transformers_:
        if isinstance(transformer, str) and transformer == "drop":
            continue
        chosen = inputs[step._transformer_to_input_indices[name]]
        part = _fold(transformer, chosen, slots, (*path, name))
        weight = (step.transformer_weights or {}).get(name)
        if weight is not None and len(part):
            part = slots.add(_weighing(part, weight, container_of(step)))
        parts += [part] if len(part) else []
    if not parts:
        return inputs[:0]
    join = Join(
        inputs=np.concatenate(parts),
        ends=np.cumsum(list(map(len, parts))),
        is_sparse=bool(step.sparse_output_),
        container=container_of(step),
    )
    return slots.add(join)


def _weighing(part: Array, weight: Any, container: Container) -> Weigh:
    if container == "polars":
        raise UnsupportedModelError("Weights are not supported with Polars output.")
    if not isinstance(weight, int | float):
        raise UnsupportedModelError(f"Its weight {weight!r} is not an int or a float.")
    return Weigh(
        inputs=part,
        weight=float(weight) if isinstance(weight, float) else int(weight),
        weight_is_float64=keeps_precision(weight),
    )


def _unwrap(model: Any) -> Any:
    while isinstance(model, BaseSearchCV | FrozenEstimator):
        if isinstance(model, FrozenEstimator):
            _refuse_overrides(model, FrozenEstimator)
            model = model.estimator
            continue
        _refuse_overrides(model, BaseSearchCV)
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise UnsupportedModelError(
                f"This {type(model).__name__} kept no model, because refit=False."
            )
        model = model.best_estimator_
    return model


def _is_passthrough(step: Any) -> bool:
    if type(step) is FunctionTransformer:
        # A fitted ColumnTransformer holds one of these for "passthrough".
        return step.func is None and not step.validate
    return step is None or (isinstance(step, str) and step == "passthrough")


def _first_fitted(step: Any) -> Any:
    """Return the transformer that saw the raw columns, if there is one."""
    step = _unwrap(step)
    if isinstance(step, Pipeline):
        return next(filter(None, (_first_fitted(s) for _, s in step.steps)), None)
    return None if _is_passthrough(step) else step


def _refuse_overrides(model: Any, base: type) -> None:
    """Refuse a class from elsewhere that replaces any of scikit-learn's methods."""
    classes = type(model).__mro__
    own = [cls for cls in classes if cls.__module__.partition(".")[0] == "sklearn"]
    for name in sorted({name for cls in own for name in vars(cls)} - _HARMLESS):
        owner = next(cls for cls in classes if name in vars(cls))
        if name.startswith("__") or name.endswith("_request"):
            continue
        is_replaced = owner not in own and hasattr(vars(owner)[name], "__get__")
        if is_replaced or isroutine(vars(model).get(name)):
            raise UnsupportedModelError(
                f"This {type(model).__name__} replaces {base.__name__}.{name}, so "
                "its answers may differ."
            )


def _check_width(step: Any, n_given: int, n_wanted: int) -> None:
    if n_given != n_wanted:
        raise UnsupportedModelError(
            f"This {type(step).__name__} was fitted on {n_wanted} columns, but the "
            f"steps before it give {n_given}."
        )


def _check_order(step: Any, wanted: Any, inputs: Array, slots: Slots) -> None:
    """Steps that were fitted apart may go by names, whereas slots go by position."""
    given = [slots.name_of.get(slot) for slot in inputs.tolist()]
    if wanted is not None and list(wanted) != given and set(wanted) == set(given):
        raise UnsupportedModelError(
            f"This {type(step).__name__} was fitted on its columns in another order "
            "than the steps before it give."
        )


def _advice(cut: int) -> str:
    rest = "pipeline[-1]" if cut < 0 else f"pipeline[{cut}:]"
    return (
        f"Keep it in scikit-learn and convert the rest: rest = forest.convert({rest}), "
        f"then rest.predict(pipeline[:{cut}].transform(X))."
    )
