"""The steps that take a regressor's predictions back to the scale of its target."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from forest._arrays import Floats
from forest.core._fields import freeze_finite
from forest.errors import require

# NumPy's functions, and SciPy's expit and exp10
FunctionName = Literal[
    "absolute", "arcsin", "arcsinh", "arctan", "arctanh", "cbrt", "exp", "exp10",
    "exp2", "expit", "expm1", "log", "log10", "log1p", "log2", "negative", "reciprocal",
    "sin", "sinh", "sqrt", "square", "tan", "tanh",
]  # fmt: skip


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseStep:
    """A transformation of each prediction, with constants for each target."""

    def fits(self, n_targets: int) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseFunction(InverseStep):
    function: FunctionName

    def fits(self, n_targets: int) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseScale(InverseStep):
    """Multiply, and then add."""

    multiply: Floats
    add: Floats

    def __post_init__(self) -> None:
        for name in ("multiply", "add"):
            freeze_finite(self, name, np.size(self.add))

    def fits(self, n_targets: int) -> bool:
        return len(self.add) == n_targets


@dataclass(frozen=True, eq=False, kw_only=True)
class InversePower(InverseStep):
    """Undo a Box-Cox or Yeo-Johnson transform."""

    method: Literal["box-cox", "yeo-johnson"]
    lambdas: Floats

    def __post_init__(self) -> None:
        freeze_finite(self, "lambdas", np.size(self.lambdas))

    def fits(self, n_targets: int) -> bool:
        return len(self.lambdas) == n_targets


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseQuantiles(InverseStep):
    """Interpolate between the `quantiles` of each target, which lie at `levels`.

    With `is_normal`, a prediction first goes through the normal distribution function.
    """

    levels: Floats
    quantiles: Floats  # those of one target after those of another
    is_normal: bool

    def __post_init__(self) -> None:
        levels = freeze_finite(self, "levels", np.size(self.levels))
        freeze_finite(self, "quantiles", np.size(self.quantiles))
        require(len(levels) and (np.diff(levels) > 0).all(), "levels must ascend")

    def fits(self, n_targets: int) -> bool:
        return len(self.quantiles) == n_targets * len(self.levels)
