"""Take a regressor's predictions back to the scale of its target."""

from collections.abc import Callable
from functools import partial

import numpy as np

from forest._arrays import Floats
from forest.core.targets import (
    InverseFunction,
    InversePower,
    InverseQuantiles,
    InverseScale,
    InverseStep,
)
from forest.predict import native

# scikit-learn gives the ends of a normal QuantileTransformer this much room.
_END_OF_DISTRIBUTION = 1e-7
_BEYOND_NUMPY: dict[str, Callable[[Floats], Floats]] = {
    "exp10": lambda values: 10.0**values,
    "expit": lambda values: 1 / (1 + np.exp(-values)),
}


def inverse_of(step: InverseStep) -> Callable[[Floats], Floats]:
    """Return a function of predictions that have a column for each target."""
    if isinstance(step, InverseFunction):
        return _BEYOND_NUMPY.get(step.function) or getattr(np, step.function)
    if isinstance(step, InverseScale):
        return lambda values: values * step.multiply + step.add
    if isinstance(step, InversePower):
        undo = _undo_box_cox if step.method == "box-cox" else _undo_yeo_johnson
        return _by_target([partial(undo, power) for power in step.lambdas.tolist()])
    assert isinstance(step, InverseQuantiles)
    tables = step.quantiles.reshape(-1, len(step.levels))
    return _by_target([partial(_undo_quantiles, step, table) for table in tables])


def _by_target(
    functions: list[Callable[[Floats], Floats]],
) -> Callable[[Floats], Floats]:
    if len(functions) == 1:
        return functions[0]
    return lambda values: np.hstack(
        [function(values[:, [target]]) for target, function in enumerate(functions)]
    )


def _undo_box_cox(power: float, values: Floats) -> Floats:
    return np.exp(np.log1p(power * values) / power if power else values)


def _undo_yeo_johnson(power: float, values: Floats) -> Floats:
    is_negative = values < 0
    if not is_negative.any():
        return _undo_shifted_box_cox(power, values)
    result = np.empty_like(values)
    result[is_negative] = -_undo_shifted_box_cox(2 - power, -values[is_negative])
    result[~is_negative] = _undo_shifted_box_cox(power, values[~is_negative])
    return result


def _undo_shifted_box_cox(power: float, values: Floats) -> Floats:
    if abs(power) < 2**-52:
        return np.exp(values) - 1
    return (values * power + 1) ** (1 / power) - 1


def _undo_quantiles(
    step: InverseQuantiles, quantiles: Floats, values: Floats
) -> Floats:
    if not step.is_normal:
        return np.interp(values, step.levels, quantiles)
    levels = native.combine.normal_cdf(values)
    result = np.interp(levels, step.levels, quantiles)
    result[levels + _END_OF_DISTRIBUTION > 1] = quantiles[-1]
    result[levels - _END_OF_DISTRIBUTION < 0] = quantiles[0]
    return result
