"""Restate the transformers that apply a function to each column, or mix columns."""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from itertools import chain, combinations, combinations_with_replacement
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from scipy import special
from sklearn.preprocessing import PowerTransformer

from forest._arrays import Array
from forest.core.function_steps import (
    MAX_DECIMALS,
    Apply,
    Cast,
    Clip,
    Fill,
    Flag,
    Function,
    Multiply,
    Normalize,
    Power,
    PowerFormula,
    Project,
    Rank,
    Round,
)
from forest.core.steps import Scale
from forest.errors import UnsupportedModelError
from forest.importers.scikit_learn.slots import (
    Folder,
    Slots,
    container_of,
    keeps_precision,
)
from forest.importers.scikit_learn.transformers import describe_gaps, standard_scaling

MAX_PRODUCTS = 1 << 20
# scikit-learn keeps the ranks that become normal quantiles this far from 0 and 1.
_LEAST_RANK = 1e-7 - np.spacing(1)


def _function_transformer(step: Any, inputs: Array, slots: Slots) -> Array:
    function, options = step.func, dict(step.kw_args or {})
    if type(step.func) is partial and not step.func.args:
        function, options = step.func.func, step.func.keywords | options
    if step.validate:
        inputs = slots.add(Cast(inputs=inputs, refuses_nan=True, refuses_infinity=True))
    if function is not None:
        inputs = _numpy_function(function, options, inputs, slots)
    # Without names for its output, it cannot make a frame of an array.
    if step.feature_names_out is not None and container_of(step) != "array":
        inputs = slots.add(Cast(inputs=inputs, container=container_of(step)))
    return inputs


def _numpy_function(
    function: Any, options: dict[str, Any], inputs: Array, slots: Slots
) -> Array:
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(np, name, None) is not function:
        raise UnsupportedModelError(
            f"Its function, {name}, is not one of NumPy's, and Python code is never "
            "stored in a model."
        )
    if name in get_args(Function):
        outputs = slots.add(Apply(inputs=inputs, function=name))  # type: ignore[arg-type]
    elif name in _OTHER_FUNCTIONS:
        outputs = _OTHER_FUNCTIONS[name](options, inputs, slots)
    else:
        raise UnsupportedModelError(f"Its function, np.{name}, is not supported.")
    if options:
        raise UnsupportedModelError(
            f"The argument {min(options)!r} of np.{name} is not supported."
        )
    return outputs


def _clip(options: dict[str, Any], inputs: Array, slots: Slots) -> Array:
    given = [options.pop(f"a_{end}", options.pop(end, None)) for end in ("min", "max")]
    limits = []
    for limit, infinity in zip(given, (-np.inf, np.inf), strict=True):
        values = np.asarray(infinity if limit is None else limit)
        if (
            values.dtype.kind not in "iuf"
            or values.shape not in ((), inputs.shape)
            or np.isnan(values).any()
            or hasattr(limit, "iloc")  # which pandas would match by name
        ):
            raise UnsupportedModelError(
                "Each limit of np.clip must be a number, or a list with a number for "
                "each column."
            )
        limits.append(np.full(len(inputs), values, np.float64))
    if (limits[0] > limits[1]).any():
        raise UnsupportedModelError("The limits of np.clip are not in order.")
    are_float64 = any(
        (np.ndim(limit) or keeps_precision(limit))
        and np.result_type(np.asarray(limit).dtype, np.float32) == np.float64
        for limit in given
    )
    return slots.add(
        Clip(
            inputs=inputs, low=limits[0], high=limits[1], limits_are_float64=are_float64
        )
    )


def _nan_to_num(options: dict[str, Any], inputs: Array, slots: Slots) -> Array:
    options.pop("copy", None)
    fill = options.pop("nan", 0.0)
    ends = [options.pop(name, None) for name in ("neginf", "posinf")]
    if not isinstance(fill, Real) or not all(
        end is None or (isinstance(end, Real) and end == end) for end in ends
    ):
        raise UnsupportedModelError("The arguments of np.nan_to_num must be numbers.")
    filling = Fill(
        inputs=slots.add(Cast(inputs=inputs)),
        fills=np.full(len(inputs), float(fill), object),
        widened=inputs[:0],
        infinities=np.array(ends, np.float64),
    )
    return slots.add(filling)


def _round(options: dict[str, Any], inputs: Array, slots: Slots) -> Array:
    decimals = options.pop("decimals", 0)
    if not isinstance(decimals, Integral) or abs(int(decimals)) > MAX_DECIMALS:
        raise UnsupportedModelError(
            f"It may round to at most {MAX_DECIMALS} decimals, not {decimals!r}."
        )
    return slots.add(Round(inputs=inputs, decimals=int(decimals)))


def _as_array(options: dict[str, Any], inputs: Array, slots: Slots) -> Array:
    dtype = options.pop("dtype", None)
    name: Any = None if dtype is None else np.dtype(dtype).name
    if name not in (None, "float32", "float64"):
        raise UnsupportedModelError(f"It converts to {name}, not float32 or float64.")
    return slots.add(Cast(inputs=inputs, dtype=name))


_OTHER_FUNCTIONS: dict[str, Callable[[dict[str, Any], Array, Slots], Array]] = {
    "around": _round,
    "array": _as_array,
    "asarray": _as_array,
    "clip": _clip,
    "float32": lambda _, inputs, slots: _as_array({"dtype": "f4"}, inputs, slots),
    "float64": lambda _, inputs, slots: _as_array({"dtype": "f8"}, inputs, slots),
    "nan_to_num": _nan_to_num,
    "round": _round,
}


def _missing_indicator(step: Any, inputs: Array, slots: Slots) -> Array:
    refused = None
    if step.error_on_new and len(step.features_) < len(inputs):
        refused = np.setdiff1d(np.arange(len(inputs)), step.features_)
    flag = Flag(
        inputs=inputs,
        refused=refused,
        container=container_of(step),
        is_sparse=None if step.sparse == "auto" else bool(step.sparse),
        **describe_gaps(step.missing_values),
    )
    return slots.add(flag)[step.features_]


def _power(step: Any, inputs: Array, slots: Slots) -> Array:
    power = Power(
        inputs=inputs,
        container="array" if step.standardize else container_of(step),
        formula="box-cox" if step.method == "box-cox" else _yeo_johnson_formula(),
        lambdas=step.lambdas_.copy(),
        rounds_constants=not keeps_precision(step.lambdas_[0]),
    )
    outputs = slots.add(power)
    if not step.standardize:
        return outputs
    constants = copy.deepcopy(standard_scaling(step._scaler))
    return slots.add(Scale(inputs=outputs, container=container_of(step), **constants))


@cache
def _yeo_johnson_formula() -> PowerFormula:
    """Tell the formulas apart by a tiny power, at which the older one loses digits."""
    step = PowerTransformer(standardize=False).set_output(transform="default")
    step.fit([[0.0], [1.0], [3.0]]).lambdas_ = np.array([1e-15])
    is_accurate = math.isclose(step.transform([[1.0]])[0, 0], math.log(2))
    return "yeo-johnson" if is_accurate else "yeo-johnson by power"


def _quantile(step: Any, inputs: Array, slots: Slots) -> Array:
    limits = None
    if step.output_distribution == "normal":
        limits = special.ndtri([_LEAST_RANK, 1 - _LEAST_RANK])
    rank = Rank(
        inputs=inputs,
        container=container_of(step),
        quantiles=step.quantiles_.T.astype(np.float64).ravel(),
        ranks=step.references_.astype(np.float64),
        normal_limits=limits,
        refuses_negative_entries=not step.ignore_implicit_zeros,
    )
    return slots.add(rank)


def _polynomial(step: Any, inputs: Array, slots: Slots) -> Array:
    if step.n_output_features_ > MAX_PRODUCTS:
        raise UnsupportedModelError(
            f"It may give {MAX_PRODUCTS:,} features, but gives "
            f"{step.n_output_features_:,}."
        )
    low, high = (0, step.degree) if np.ndim(step.degree) == 0 else step.degree
    choose = combinations if step.interaction_only else combinations_with_replacement
    runs: list[tuple[int, ...]] = []
    if step.include_bias:
        runs.append(())  # The bias is the product of no factors.
    for degree in range(max(low, 1), high + 1):
        runs += choose(range(len(inputs)), degree)
    multiply = Multiply(
        inputs=inputs,
        container=container_of(step),
        factors=np.fromiter(chain.from_iterable(runs), np.int32),
        bounds=np.cumsum([0, *map(len, runs)]),
    )
    return slots.add(multiply)


def _truncated_svd(step: Any, inputs: Array, slots: Slots) -> Array:
    return slots.add(_projection(step, inputs, container=container_of(step)))


def _pca(step: Any, inputs: Array, slots: Slots) -> Array:
    spread = None
    if step.whiten:
        spread = np.sqrt(step.explained_variance_)
        spread = np.maximum(spread, np.finfo(spread.dtype).eps)
    scale = Scale(
        inputs=slots.add(_projection(step, inputs)),
        container=container_of(step),
        subtract=(step.mean_.reshape(1, -1) @ step.components_.T)[0],
        divide=spread,
    )
    return slots.add(scale)


def _projection(step: Any, inputs: Array, **options: Any) -> Project:
    components = step.components_
    if not len(components) or not np.isfinite(components).all():
        raise UnsupportedModelError("It has no components, or some are not finite.")
    return Project(
        inputs=inputs, weights=components.T.flatten(), width=len(components), **options
    )


def _normalizer(step: Any, inputs: Array, slots: Slots) -> Array:
    return slots.add(
        Normalize(inputs=inputs, container=container_of(step), norm=step.norm)
    )


FOLDERS: dict[str, Folder] = {
    "FunctionTransformer": _function_transformer,
    "IncrementalPCA": _pca,
    "MissingIndicator": _missing_indicator,
    "Normalizer": _normalizer,
    "PCA": _pca,
    "PolynomialFeatures": _polynomial,
    "PowerTransformer": _power,
    "QuantileTransformer": _quantile,
    "TruncatedSVD": _truncated_svd,
}
