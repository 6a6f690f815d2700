"""Optimizers: each holds a variable, and the state and step count of its rule."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest.ops._arguments import FLOATS, as_scalar, shared_dtype
from forest.ops._stepping import apply_dense, apply_sparse, check_state, check_step
from forest.ops.rules import SIGNATURES, Role

T = TypeVar("T")


@dataclass(eq=False)
class Optimizer:
    """The base of the optimizers.

    Settings are attributes, and may be changed between steps. State arrays are
    attributes too, named as in the rule's `apply_*` op.

    Attributes
    ----------
    var : float32 or float64 array
        The caller's own array, which each step updates in place.
    step_count : int
    """

    _rule: ClassVar[str]

    var: Array = field(repr=False)
    step_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        dtype = shared_dtype(FLOATS, var=check_state("var", self.var))
        signature = SIGNATURES[self._rule][False]
        for name in signature.names[1 : signature.roles.count(Role.STATE)]:
            start = as_scalar("initial_accumulator_value", self._start_of(name), dtype)
            if not start >= 0:
                raise ValueError(
                    f"initial_accumulator_value is {start}, not 0 or more."
                )
            setattr(self, name, np.full_like(self.var, start, dtype, subok=False))
        # Bad settings are reported here, not at the first step.
        check_step(
            signature, self._inputs(np.broadcast_to(dtype.type(0), self.var.shape))
        )

    def step(self, grad: ArrayLike, indices: ArrayLike | None = None) -> Array:
        """Update `var` in place and return it.

        With `indices`, `grad` has a row for each index, and only those rows of `var`
        and of the state are stepped, in turn. The call still counts as one step.
        """
        apply = apply_dense if indices is None else apply_sparse
        apply(self._rule, *self._inputs(grad, indices))
        self.step_count += 1
        return self.var

    def _inputs(self, grad: ArrayLike, indices: ArrayLike | None = None) -> list[Any]:
        given = {"grad": grad, "delta": grad, "indices": indices}
        names = SIGNATURES[self._rule][indices is not None].names
        inputs = [given[name] if name in given else self._input(name) for name in names]
        return [*inputs, getattr(self, "use_nesterov", False)]

    def _input(self, name: str) -> Any:
        return getattr(self, name)

    def _start_of(self, name: str) -> float:
        return getattr(self, "initial_accumulator_value", 0) if name == "accum" else 0


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def _settings(cls: type[T]) -> type[T]:
    return dataclass(eq=False, kw_only=True)(cls)


@_settings
class GradientDescent(Optimizer):
    """Steps by `apply_gradient_descent`, whose `alpha` is `lr`."""

    _rule = "gradient_descent"
    lr: float = 0.01

    def _input(self, name: str) -> Any:
        return getattr(self, "lr" if name == "alpha" else name)


@_settings
class ProximalGradientDescent(GradientDescent):
    """Steps by `apply_proximal_gradient_descent`, whose `alpha` is `lr`."""

    _rule = "proximal_gradient_descent"
    l1: float = 0.0
    l2: float = 0.0


@_settings
class Adadelta(Optimizer):
    """Steps by `apply_adadelta`."""

    _rule = "adadelta"
    lr: float = 1.0
    rho: float = 0.95
    epsilon: float = 1e-6
    accum: Array = field(init=False, repr=False)
    accum_update: Array = field(init=False, repr=False)


@_settings
class Adagrad(Optimizer):
    """Steps by `apply_adagrad`. The initial accumulator stands in for an epsilon."""

    _rule = "adagrad"
    lr: float = 0.1
    initial_accumulator_value: float = 0.1
    accum: Array = field(init=False, repr=False)


@_settings
class ProximalAdagrad(Adagrad):
    """Steps by `apply_proximal_adagrad`."""

    _rule = "proximal_adagrad"
    l1: float = 0.0
    l2: float = 0.0


@_settings
class Ftrl(Optimizer):
    """Steps by `apply_ftrl`, which works `var` out anew from its state."""

    _rule = "ftrl"
    lr: float = 0.1
    l1: float = 0.0
    l2: float = 0.0
    lr_power: float = -0.5
    initial_accumulator_value: float = 0.1
    accum: Array = field(init=False, repr=False)
    linear: Array = field(init=False, repr=False)


@_settings
class Momentum(Optimizer):
    """Steps by `apply_momentum`."""

    _rule = "momentum"
    lr: float = 0.01
    momentum: float = 0.9
    use_nesterov: bool = False
    accum: Array = field(init=False, repr=False)


@_settings
class Adam(Optimizer):
    """Steps by `apply_adam`. All rows share the step count in the bias correction."""

    _rule = "adam"
    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    use_nesterov: bool = False
    m: Array = field(init=False, repr=False)
    v: Array = field(init=False, repr=False)

    def _input(self, name: str) -> Any:
        if not name.endswith("_power"):
            return getattr(self, name)
        name = name.removesuffix("_power")
        beta = float(as_scalar(name, getattr(self, name), self.var.dtype))
        if not 0 <= beta < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {beta}.")
        return beta ** (self.step_count + 1)


@_settings
class RMSProp(Optimizer):
    """Steps by `apply_rms_prop`."""

    _rule = "rms_prop"
    lr: float = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-10
    ms: Array = field(init=False, repr=False)
    mom: Array = field(init=False, repr=False)


@_settings
class AddSign(Optimizer):
    """Steps by `apply_add_sign`."""

    _rule = "add_sign"
    lr: float = 0.01
    alpha: float = 1.0
    sign_decay: float = 1.0
    beta: float = 0.9
    m: Array = field(init=False, repr=False)


@_settings
class PowerSign(Optimizer):
    """Steps by `apply_power_sign`."""

    _rule = "power_sign"
    lr: float = 0.01
    logbase: float = 1.0
    sign_decay: float = 1.0
    beta: float = 0.9
    m: Array = field(init=False, repr=False)
