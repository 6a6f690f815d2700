"""Import the inverse of a `TransformedTargetRegressor`'s transformer."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from scipy import special

from forest.core.targets import (
    FunctionName,
    InverseFunction,
    InversePower,
    InverseQuantiles,
    InverseScale,
    InverseStep,
)
from forest.errors import UnsupportedModelError
from forest.importers._overrides import library_class, refuse_overrides
from forest.importers.unsupported import UnsupportedParts

_FUNCTIONS = [
    (getattr(module, name), name)
    for name in get_args(FunctionName)
    for module in (np, special)
    if hasattr(module, name)
]


def inverse_steps(transformer: Any) -> list[InverseStep]:
    """Return the steps that do what a fitted transformer's `inverse_transform` does."""
    if transformer is None or transformer == "passthrough":
        return []
    base = library_class(transformer, "sklearn", _INVERSES)
    if base is None:
        raise UnsupportedModelError(
            f"It cannot transform a target. These can: {', '.join(_INVERSES)}."
        )
    # The inverse is harmless to any other use of a transformer, but not to this one.
    refuse_overrides(transformer, "sklearn", strict=True, also=["inverse_transform"])
    return _INVERSES[base](transformer)


def _of_function(transformer: Any) -> list[InverseStep]:
    function = transformer.inverse_func
    if function is None:
        return []
    name = next((name for known, name in _FUNCTIONS if known is function), None)
    if name is None or transformer.inv_kw_args:
        raise UnsupportedModelError(
            f"Its inverse_func, {getattr(function, '__name__', function)!s}, is not "
            "a supported function, and Python code is never stored in a model. Use "
            "a function such as np.exp, np.expm1, np.square or scipy.special.exp10, "
            "without arguments."
        )
    return [InverseFunction(function=name)]


def _of_pipeline(pipeline: Any) -> list[InverseStep]:
    found, steps = UnsupportedParts(), []
    for name, step in reversed(pipeline.steps):
        with found.checking(name, step):
            steps += inverse_steps(step)
    found.raise_any()
    return steps


def _scaling(scaler: Any, multiply: Any, add: Any) -> list[InverseStep]:
    n_targets = scaler.n_features_in_
    return [
        InverseScale(
            multiply=np.ones(n_targets) if multiply is None else multiply,
            add=np.zeros(n_targets) if add is None else add,
        )
    ]


def _of_standard(scaler: Any) -> list[InverseStep]:
    return _scaling(scaler, scaler.scale_, scaler.mean_ if scaler.with_mean else None)


def _of_min_max(scaler: Any) -> list[InverseStep]:
    return _scaling(scaler, 1 / scaler.scale_, -scaler.min_ / scaler.scale_)


def _of_power(transformer: Any) -> list[InverseStep]:
    steps: list[InverseStep] = []
    if transformer.standardize:
        steps += _of_standard(transformer._scaler)
    steps.append(InversePower(method=transformer.method, lambdas=transformer.lambdas_))
    return steps


def _of_quantiles(transformer: Any) -> list[InverseStep]:
    return [
        InverseQuantiles(
            levels=transformer.references_,
            quantiles=transformer.quantiles_.T.ravel(),
            is_normal=transformer.output_distribution == "normal",
        )
    ]


_INVERSES: dict[str, Callable[[Any], list[InverseStep]]] = {
    "FunctionTransformer": _of_function,
    "StandardScaler": _of_standard,
    "MinMaxScaler": _of_min_max,
    "MaxAbsScaler": lambda scaler: _scaling(scaler, scaler.scale_, None),
    "RobustScaler": lambda scaler: _scaling(scaler, scaler.scale_, scaler.center_),
    "PowerTransformer": _of_power,
    "QuantileTransformer": _of_quantiles,
    "Pipeline": _of_pipeline,
}
