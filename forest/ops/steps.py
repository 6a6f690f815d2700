"""The optimizer steps. docs/ops.md gives the equation of each.

A step updates `var` and the state arrays after it in place, and returns `var`. All are
float32 or float64 and have one shape. A call that raises changes nothing.

A sparse step applies the dense one to row ``indices[k]`` with ``grad[k]``, for each k
in turn. So a repeated index is stepped twice, and other rows do not change.
"""

from numpy.typing import ArrayLike

from forest._arrays import Array
from forest.ops._stepping import apply_dense, apply_sparse


def apply_gradient_descent(var: Array, alpha: float, delta: ArrayLike) -> Array:
    """Take a gradient descent step in place: ``var -= alpha * delta``."""
    return apply_dense("gradient_descent", var, alpha, delta)


def apply_proximal_gradient_descent(
    var: Array, alpha: float, l1: float, l2: float, delta: ArrayLike
) -> Array:
    """Take a gradient step, then shrink `var` by the L1 and L2 penalties."""
    return apply_dense("proximal_gradient_descent", var, alpha, l1, l2, delta)


def sparse_apply_proximal_gradient_descent(
    var: Array, alpha: float, l1: float, l2: float, grad: ArrayLike, indices: ArrayLike
) -> Array:
    """Run `apply_proximal_gradient_descent` on each row in `indices`, in turn."""
    return apply_sparse("proximal_gradient_descent", var, alpha, l1, l2, grad, indices)


def apply_adadelta(
    var: Array,
    accum: Array,
    accum_update: Array,
    lr: float,
    rho: float,
    epsilon: float,
    grad: ArrayLike,
) -> Array:
    """Take an Adadelta step (Zeiler, 2012)."""
    return apply_dense("adadelta", var, accum, accum_update, lr, rho, epsilon, grad)


def sparse_apply_adadelta(
    var: Array,
    accum: Array,
    accum_update: Array,
    lr: float,
    rho: float,
    epsilon: float,
    grad: ArrayLike,
    indices: ArrayLike,
) -> Array:
    """Run `apply_adadelta` on each row in `indices`, in turn."""
    return apply_sparse(
        "adadelta", var, accum, accum_update, lr, rho, epsilon, grad, indices
    )


def apply_adagrad(var: Array, accum: Array, lr: float, grad: ArrayLike) -> Array:
    """Take an Adagrad step: ``accum += grad**2; var -= lr * grad / sqrt(accum)``."""
    return apply_dense("adagrad", var, accum, lr, grad)


def sparse_apply_adagrad(
    var: Array, accum: Array, lr: float, grad: ArrayLike, indices: ArrayLike
) -> Array:
    """Run `apply_adagrad` on each row in `indices`, in turn."""
    return apply_sparse("adagrad", var, accum, lr, grad, indices)


def apply_proximal_adagrad(
    var: Array, accum: Array, lr: float, l1: float, l2: float, grad: ArrayLike
) -> Array:
    """Take an Adagrad step, then shrink `var` by the L1 and L2 penalties."""
    return apply_dense("proximal_adagrad", var, accum, lr, l1, l2, grad)


def sparse_apply_proximal_adagrad(
    var: Array,
    accum: Array,
    lr: float,
    l1: float,
    l2: float,
    grad: ArrayLike,
    indices: ArrayLike,
) -> Array:
    """Run `apply_proximal_adagrad` on each row in `indices`, in turn."""
    return apply_sparse("proximal_adagrad", var, accum, lr, l1, l2, grad, indices)


def apply_ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    grad: ArrayLike,
    lr: float,
    l1: float,
    l2: float,
    lr_power: float,
) -> Array:
    """Take an FTRL-Proximal step (McMahan and others, 2013)."""
    return apply_dense("ftrl", var, accum, linear, grad, lr, l1, l2, lr_power)


def sparse_apply_ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    grad: ArrayLike,
    indices: ArrayLike,
    lr: float,
    l1: float,
    l2: float,
    lr_power: float,
) -> Array:
    """Run `apply_ftrl` on each row in `indices`, in turn."""
    return apply_sparse("ftrl", var, accum, linear, grad, indices, lr, l1, l2, lr_power)


def apply_momentum(
    var: Array,
    accum: Array,
    lr: float,
    grad: ArrayLike,
    momentum: float,
    use_nesterov: bool = False,
) -> Array:
    """Take a step with momentum, in the classical form or in Nesterov's."""
    return apply_dense("momentum", var, accum, lr, grad, momentum, use_nesterov)


def sparse_apply_momentum(
    var: Array,
    accum: Array,
    lr: float,
    grad: ArrayLike,
    indices: ArrayLike,
    momentum: float,
    use_nesterov: bool = False,
) -> Array:
    """Run `apply_momentum` on each row in `indices`, in turn."""
    return apply_sparse(
        "momentum", var, accum, lr, grad, indices, momentum, use_nesterov
    )


def apply_adam(
    var: Array,
    m: Array,
    v: Array,
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: ArrayLike,
    use_nesterov: bool = False,
) -> Array:
    """Take an Adam step (Kingma and Ba, 2015). At step t the powers are ``beta**t``."""
    scalars = beta1_power, beta2_power, lr, beta1, beta2, epsilon
    return apply_dense("adam", var, m, v, *scalars, grad, use_nesterov)


def apply_rms_prop(
    var: Array,
    ms: Array,
    mom: Array,
    lr: float,
    rho: float,
    momentum: float,
    epsilon: float,
    grad: ArrayLike,
) -> Array:
    """Take an RMSProp step with momentum. Epsilon is inside the square root."""
    return apply_dense("rms_prop", var, ms, mom, lr, rho, momentum, epsilon, grad)


def sparse_apply_rms_prop(
    var: Array,
    ms: Array,
    mom: Array,
    lr: float,
    rho: float,
    momentum: float,
    epsilon: float,
    grad: ArrayLike,
    indices: ArrayLike,
) -> Array:
    """Run `apply_rms_prop` on each row in `indices`, in turn."""
    return apply_sparse(
        "rms_prop", var, ms, mom, lr, rho, momentum, epsilon, grad, indices
    )


def apply_add_sign(
    var: Array,
    m: Array,
    lr: float,
    alpha: float,
    sign_decay: float,
    beta: float,
    grad: ArrayLike,
) -> Array:
    """Take an AddSign step (Bello and others, 2017)."""
    return apply_dense("add_sign", var, m, lr, alpha, sign_decay, beta, grad)


def apply_power_sign(
    var: Array,
    m: Array,
    lr: float,
    logbase: float,
    sign_decay: float,
    beta: float,
    grad: ArrayLike,
) -> Array:
    """Take a PowerSign step (Bello and others, 2017)."""
    return apply_dense("power_sign", var, m, lr, logbase, sign_decay, beta, grad)
