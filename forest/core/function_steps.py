"""The stored steps that apply a function to each column, or mix several columns."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from forest._arrays import Array, Floats, Ints
from forest.core._fields import freeze_bounds, freeze_floats, freeze_indices
from forest.core.steps import (
    Gaps,
    Step,
    _fits_a_float,
    freeze_cells,
)
from forest.errors import require

MAX_DECIMALS = 15

# Each is NumPy's function of that name.
Function = Literal[
    "absolute",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "cbrt",
    "ceil",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "floor",
    "log",
    "log10",
    "log1p",
    "log2",
    "negative",
    "rad2deg",
    "radians",
    "reciprocal",
    "rint",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]
# Releases of scikit-learn compute Yeo-Johnson with either expm1 or power.
PowerFormula = Literal["box-cox", "yeo-johnson", "yeo-johnson by power"]
Norm = Literal["l1", "l2", "max"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Cast(Step):
    """Put the inputs in a container, perhaps as one dtype, and check their values."""

    dtype: Literal["float32", "float64"] | None = None
    refuses_nan: bool = False
    refuses_infinity: bool = False

    def _check(self, n_inputs: int) -> None:
        require(self.dtype in ("float32", "float64", None), "a dtype is unknown")


@dataclass(frozen=True, eq=False, kw_only=True)
class Apply(Step):
    """Apply one of NumPy's ufuncs. A pandas frame stays one, as in the next steps."""

    function: Function

    def _check(self, n_inputs: int) -> None:
        require(self.function in get_args(Function), "a function is unknown")


@dataclass(frozen=True, eq=False, kw_only=True)
class Round(Step):
    """Round as ``np.round`` does."""

    decimals: int

    def _check(self, n_inputs: int) -> None:
        require(abs(self.decimals) <= MAX_DECIMALS, "there are too many decimals")


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Step):
    """Keep each input between its own limits, which may be infinite.

    With `flags`, give in its place whether it lies below, or above, them.
    """

    low: Floats
    high: Floats
    limits_are_float64: bool = False
    flags: Literal["below", "above"] | None = None

    def _check(self, n_inputs: int) -> None:
        low = freeze_floats(self, "low", n_inputs)
        high = freeze_floats(self, "high", n_inputs)
        require((low <= high).all(), "the limits of a clip are not in order")
        require(
            self.flags in ("below", "above", None),
            "a clipping step has an unknown flags value",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Fill(Step):
    """Replace missing values by each input's fill value, and keep its dtype.

    Attributes
    ----------
    fills : array of shape (n_inputs,)
    widened : array
        The inputs whose fill makes a narrower float a float64.
    infinities : float64 array of shape (2,) or None
        What replaces minus infinity and infinity. NaN stands for the dtype's limit.
    """

    fills: Array
    widened: Array
    infinities: Floats | None = None

    def _check(self, n_inputs: int) -> None:
        require(
            len(freeze_cells(self, "fills")) == n_inputs,
            "each input needs a fill value",
        )
        freeze_indices(self, "widened", n_inputs)
        if self.infinities is not None:
            freeze_floats(self, "infinities", 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Flag(Step):
    """Flag missing values. If `is_sparse` is None, only sparse input stays sparse.

    A missing value in one of the `refused` inputs raises an error, even if nothing
    reads its output.
    """

    gaps: Gaps
    marker: int | float | str = 0
    marker_is_float64: bool = False
    dtype: Literal["bool", "int8"] = "bool"
    is_sparse: bool | None = None
    refused: Array | None = None

    def _check(self, n_inputs: int) -> None:
        if self.refused is not None:
            freeze_indices(self, "refused", n_inputs)
        require(
            self.gaps in get_args(Gaps),
            "a missing-value indicator has unknown settings",
        )
        require(self.dtype in ("bool", "int8"), "a dtype is unknown")
        require(_fits_a_float(self.marker), "a missing-value marker is too large")


@dataclass(frozen=True, eq=False, kw_only=True)
class Power(Step):
    """Apply a power transform. With `rounds_constants`, in the dtype of the input."""

    formula: PowerFormula
    lambdas: Array
    rounds_constants: bool = False

    def _check(self, n_inputs: int) -> None:
        require(self.formula in get_args(PowerFormula), "a power transform is unknown")
        freeze_floats(self, "lambdas", n_inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rank(Step):
    """Interpolate each value's rank among the quantiles of its input.

    Attributes
    ----------
    quantiles : float64 array of shape (n_inputs * n_ranks,)
    ranks : float64 array of shape (n_ranks,)
    normal_limits : float64 array of shape (2,) or None
        If given, ranks become normal quantiles, which are clipped to these.
    refuses_negative_entries : bool
        Of a sparse matrix.
    """

    quantiles: Floats
    ranks: Floats
    normal_limits: Floats | None = None
    refuses_negative_entries: bool = True

    def _check(self, n_inputs: int) -> None:
        n_ranks = len(freeze_floats(self, "ranks", np.size(self.ranks)))
        require(n_ranks, "there are no quantiles")
        freeze_floats(self, "quantiles", n_inputs * n_ranks)
        if self.normal_limits is not None:
            freeze_floats(self, "normal_limits", 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Step):
    """Give products of inputs. The `factors` of output ``i`` begin at ``bounds[i]``."""

    factors: Ints
    bounds: Ints

    def _check(self, n_inputs: int) -> None:
        n_factors = len(freeze_indices(self, "factors", n_inputs))
        freeze_bounds(self, "bounds", n_factors, max(np.size(self.bounds) - 1, 1))

    @property
    def n_outputs(self) -> int:
        return len(self.bounds) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Project(Step):
    """Give `width` weighted sums of the inputs. `weights` has a run for each input."""

    weights: Array
    width: int

    def _check(self, n_inputs: int) -> None:
        require(self.width > 0, "a projection has no components")
        weights = freeze_floats(self, "weights", n_inputs * self.width)
        require(np.isfinite(weights).all(), "a weight is not finite")

    @property
    def n_outputs(self) -> int:
        return self.width


@dataclass(frozen=True, eq=False, kw_only=True)
class Normalize(Step):
    """Divide each row by its norm."""

    norm: Norm

    def _check(self, n_inputs: int) -> None:
        require(self.norm in get_args(Norm), "a norm is unknown")
