"""Optimizers: each holds one or more arrays, with their state and a step count."""

from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from forest._arrays import Array
from forest.ops._arguments import FLOATS, as_integer, as_scalar, shared_dtype
from forest.ops._groups import (
    are_plain,
    grouped_like,
    kept_apart,
    keys_of,
    members_of,
    run_plain,
)
from forest.ops._stepping import Step, check_state, check_step, run_step
from forest.ops.rules import SIGNATURES, Role

T = TypeVar("T")


@dataclass(eq=False)
class Optimizer:
    """The base class of the optimizers.

    Settings are attributes, and may be changed between steps. State arrays are
    attributes too, named as in the rule's `apply_*` op.

    Attributes
    ----------
    var : float32 or float64 array, or a list or dict of them
        The caller's own arrays, which each step updates in place. Each state attribute
        has the same form.
    step_count : int

    Examples
    --------
    >>> import numpy as np
    >>> from forest import ops
    >>> weights = {"w": np.ones(2), "b": np.zeros(1)}
    >>> optimizer = ops.GradientDescent(weights, lr=0.5)
    >>> optimizer.step({"w": np.ones(2), "b": np.ones(1)})
    {'w': array([0.5, 0.5]), 'b': array([-0.5])}
    """

    _rule: ClassVar[str]

    var: Any = field(repr=False)
    step_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        variables = members_of("var", self.var, self.var)
        if not variables:
            raise ValueError("var must hold at least one array.")
        for var in variables:
            shared_dtype(FLOATS, var=check_state("var", var))
        for name in self._state_names[1:]:
            state = [self._new_state(name, var) for var in variables]
            setattr(self, name, grouped_like(self.var, state))
        self._check_settings()

    def step(self, grad: Any, indices: Any = None) -> Any:
        """Update `var` in place and return it. `grad` has the same form.

        With `indices`, `grad` has a row for each index, and only those rows of `var`
        and of the state are stepped, in turn. The call still counts as one step. For
        several arrays, `indices` has their form too, with None for a dense gradient.
        If this raises an error about any array, it has changed none of them.
        """
        state, grads = self._state(), members_of("grad", grad, self.var)
        if indices is None and len(grads) > 1 and are_plain(state, grads):
            first = self._check([each[0] for each in state], grads[0], None)
            run_plain(first, state, grads)
        else:
            for step in self._check_all(state, grads, indices):
                run_step(step)
        self.step_count += 1
        return self.var

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the settings, the step count and the state arrays.

        `var` is not included. Save it with the rest of your model.
        """
        names = [each.name for each in fields(self) if each.name != "var"]
        return {name: deepcopy(getattr(self, name)) for name in names}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a copy of what `state_dict` returned, to resume training.

        The state must come from the same class, and from arrays with the shapes and
        dtypes of `var`. Otherwise this raises an error and changes nothing.
        """
        names = {each.name for each in fields(self)} - {"var"}
        if not isinstance(state, Mapping) or state.keys() != names:
            kind = type(self).__name__
            raise ValueError(f"The state of {kind} must have the keys {sorted(names)}.")
        restored = copy(self)
        vars(restored).update(deepcopy(dict(state)))
        restored.step_count = as_integer("step_count", restored.step_count)
        if restored.step_count < 0:
            raise ValueError(f"step_count is {restored.step_count}, not 0 or more.")
        restored._check_settings()
        vars(self).update(vars(restored))

    @property
    def _state_names(self) -> tuple[str, ...]:
        signature = SIGNATURES[self._rule][False]
        return signature.names[: signature.roles.count(Role.STATE)]

    def _state(self) -> list[list[Array]]:
        return [members_of(n, getattr(self, n), self.var) for n in self._state_names]

    def _new_state(self, name: str, var: Array) -> Array:
        dtype = shared_dtype(FLOATS, var=var)
        start = as_scalar("initial_accumulator_value", self._start_of(name), dtype)
        if not start >= 0:
            raise ValueError(f"initial_accumulator_value is {start}, not 0 or more.")
        return np.full_like(var, start, dtype, subok=False)

    def _check_settings(self) -> None:
        """Report bad settings or state now, and not at the first step."""
        variables = members_of("var", self.var, self.var)
        zeros = [np.broadcast_to(var.dtype.type(0), var.shape) for var in variables]
        self._check_all(self._state(), zeros, None)

    def _check_all(
        self, state: list[list[Array]], grads: list[Any], indices: Any
    ) -> list[Step]:
        keys = keys_of(self.var)
        if keys is None:
            return [self._check([each[0] for each in state], grads[0], indices)]
        rows = [None] * len(keys)
        if indices is not None:
            rows = members_of("indices", indices, self.var)
        steps = []
        for key, grad, its_rows, *arrays in zip(keys, grads, rows, *state, strict=True):
            try:
                steps.append(self._check(arrays, grad, its_rows))
            except (TypeError, ValueError) as error:
                raise type(error)(f"For var[{key!r}]: {error}") from None
        return kept_apart(steps, keys)

    def _check(self, state: list[Array], grad: Any, indices: Any) -> Step:
        signature = SIGNATURES[self._rule][indices is not None]
        given = {"grad": grad, "delta": grad, "indices": indices}
        given |= self._derived(check_state("var", state[0]).dtype)
        inputs = [
            given[name] if name in given else self._input(name)
            for name in signature.names[len(state) :]
        ]
        flag = getattr(self, "use_nesterov", False)
        return check_step(signature, [*state, *inputs, flag])

    def _derived(self, dtype: np.dtype[Any]) -> dict[str, float]:
        """Return the rule's inputs that are worked out from the settings."""
        return {}

    def _beta(self, name: str, dtype: np.dtype[Any]) -> float:
        beta = float(as_scalar(name, getattr(self, name), dtype))
        if not 0 <= beta < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {beta}.")
        return beta

    def _input(self, name: str) -> Any:
        return getattr(self, name)

    def _start_of(self, name: str) -> float:
        return getattr(self, "initial_accumulator_value", 0) if name == "accum" else 0


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def _settings(cls: type[T]) -> type[T]:
    return dataclass(eq=False, kw_only=True)(cls)


@_settings
class GradientDescent(Optimizer):
    """Plain gradient descent (SGD). See `apply_gradient_descent`."""

    _rule = "gradient_descent"
    lr: float = 0.01

    def _input(self, name: str) -> Any:
        return getattr(self, "lr" if name == "alpha" else name)


@_settings
class ProximalGradientDescent(GradientDescent):
    """SGD with L1 and L2 penalties. See `apply_proximal_gradient_descent`."""

    _rule = "proximal_gradient_descent"
    l1: float = 0.0
    l2: float = 0.0


@_settings
class Adadelta(Optimizer):
    """The Adadelta optimizer. See `apply_adadelta`."""

    _rule = "adadelta"
    lr: float = 1.0
    rho: float = 0.95
    epsilon: float = 1e-6
    accum: Any = field(init=False, repr=False)
    accum_update: Any = field(init=False, repr=False)


@_settings
class Adagrad(Optimizer):
    """The Adagrad optimizer. See `apply_adagrad`.

    It has no epsilon: `initial_accumulator_value` prevents a division by zero.
    """

    _rule = "adagrad"
    lr: float = 0.1
    initial_accumulator_value: float = 0.1
    accum: Any = field(init=False, repr=False)


@_settings
class ProximalAdagrad(Adagrad):
    """Adagrad with L1 and L2 penalties. See `apply_proximal_adagrad`."""

    _rule = "proximal_adagrad"
    l1: float = 0.0
    l2: float = 0.0


@_settings
class Ftrl(Optimizer):
    """The FTRL optimizer, which recomputes `var` from its state. See `apply_ftrl`."""

    _rule = "ftrl"
    lr: float = 0.1
    l1: float = 0.0
    l2: float = 0.0
    lr_power: float = -0.5
    initial_accumulator_value: float = 0.1
    accum: Any = field(init=False, repr=False)
    linear: Any = field(init=False, repr=False)


@_settings
class Momentum(Optimizer):
    """Gradient descent with momentum. See `apply_momentum`."""

    _rule = "momentum"
    lr: float = 0.01
    momentum: float = 0.9
    use_nesterov: bool = False
    accum: Any = field(init=False, repr=False)


@_settings
class Adam(Optimizer):
    """The Adam optimizer, as TensorFlow computes it. See `apply_adam`.

    All rows and arrays share the step count in the bias correction.

    Examples
    --------
    >>> import numpy as np
    >>> from forest import ops
    >>> optimizer = ops.Adam(np.zeros(2), lr=0.1)
    >>> optimizer.step(np.array([4.0, -2.0])).round(3)
    array([-0.1,  0.1])
    """

    _rule = "adam"
    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    use_nesterov: bool = False
    m: Any = field(init=False, repr=False)
    v: Any = field(init=False, repr=False)

    def _derived(self, dtype: np.dtype[Any]) -> dict[str, float]:
        return {
            f"{name}_power": self._beta(name, dtype) ** (self.step_count + 1)
            for name in ("beta1", "beta2")
        }


@_settings
class AdamW(Optimizer):
    """Adam with decoupled weight decay, as `torch.optim.AdamW` computes it.

    Unlike in `Adam`, `epsilon` is added after the bias correction of `v`.

    Examples
    --------
    >>> import numpy as np
    >>> from forest import ops
    >>> optimizer = ops.AdamW([np.ones(2), np.ones(1)], lr=0.1, weight_decay=0.5)
    >>> optimizer.step([np.zeros(2), np.ones(1)])
    [array([0.95, 0.95]), array([0.85])]
    """

    _rule = "adam_w"
    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    m: Any = field(init=False, repr=False)
    v: Any = field(init=False, repr=False)

    def _derived(self, dtype: np.dtype[Any]) -> dict[str, float]:
        # PyTorch works these out in float64, whatever the arrays hold.
        double, count = np.dtype(float), self.step_count + 1
        beta1, beta2 = self._beta("beta1", double), self._beta("beta2", double)
        lr, epsilon, decay = (
            float(as_scalar(name, getattr(self, name), double))
            for name in ("lr", "epsilon", "weight_decay")
        )
        correction = (1 - beta2**count) ** 0.5
        return {
            "kept": 1 - lr * decay,
            "rate": lr * correction / (1 - beta1**count),
            "gain1": 1 - beta1,
            "gain2": 1 - beta2,
            "floor": epsilon * correction,
        }


@_settings
class RMSProp(Optimizer):
    """The RMSProp optimizer, as TensorFlow computes it. See `apply_rms_prop`."""

    _rule = "rms_prop"
    lr: float = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-10
    ms: Any = field(init=False, repr=False)
    mom: Any = field(init=False, repr=False)


@_settings
class AddSign(Optimizer):
    """The AddSign optimizer. See `apply_add_sign`."""

    _rule = "add_sign"
    lr: float = 0.01
    alpha: float = 1.0
    sign_decay: float = 1.0
    beta: float = 0.9
    m: Any = field(init=False, repr=False)


@_settings
class PowerSign(Optimizer):
    """The PowerSign optimizer. See `apply_power_sign`."""

    _rule = "power_sign"
    lr: float = 0.01
    logbase: float = 1.0
    sign_decay: float = 1.0
    beta: float = 0.9
    m: Any = field(init=False, repr=False)
