"""The inputs of each optimizer step, from which its checks and shapes follow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import numpy as np

from forest.ops._arguments import as_integer

# None is an unknown size or, as the whole shape, an unknown rank.
PartialShape: TypeAlias = tuple[int | None, ...] | None


class Role(Enum):
    STATE = auto()
    SCALAR = auto()
    GRADIENT = auto()
    SPARSE_GRADIENT = auto()
    INDICES = auto()


@dataclass(frozen=True)
class Signature:
    """The inputs of one op, in order and without its flags."""

    rule: str
    names: tuple[str, ...]
    roles: tuple[Role, ...]
    positive: tuple[str, ...] = ()
    not_negative: tuple[str, ...] = ()

    def infer_shape(self, shapes: Sequence[PartialShape]) -> PartialShape:
        """Return the shape of `var`, or raise the first fault from left to right."""
        result = shapes[0]
        for place, role in enumerate(self.roles):
            shape = shapes[place]
            try:
                if role is Role.SCALAR:
                    _with_rank(shape, 0)
                elif role is Role.SPARSE_GRADIENT:
                    result = _merge(result, _rows_of(shape, shapes[place + 1]))
                elif role is not Role.INDICES:
                    result = _merge(result, shape)
            except ValueError as fault:
                where = f"input {self.names[place]}, with shape {shape}"
                raise ValueError(f"{fault} ({where}).") from None
        return result


def _describe(
    rule: str, state: str, others: str, **limits: tuple[str, ...]
) -> dict[bool, Signature]:
    """Return a rule's signatures, by whether they take indices."""
    dense = dict.fromkeys(state.split(), Role.STATE)
    sparse = dense.copy()
    for name in others.split():
        if name in ("grad", "delta"):
            dense[name] = Role.GRADIENT
            sparse |= {"grad": Role.SPARSE_GRADIENT, "indices": Role.INDICES}
        else:
            dense[name] = sparse[name] = Role.SCALAR
    return {
        is_sparse: Signature(rule, tuple(inputs), tuple(inputs.values()), **limits)
        for is_sparse, inputs in ((False, dense), (True, sparse))
    }


SIGNATURES = {
    each[False].rule: each
    for each in (
        _describe("gradient_descent", "var", "alpha delta"),
        _describe("proximal_gradient_descent", "var", "alpha l1 l2 delta"),
        _describe("adadelta", "var accum accum_update", "lr rho epsilon grad"),
        _describe("adagrad", "var accum", "lr grad"),
        _describe(
            "proximal_adagrad",
            "var accum",
            "lr l1 l2 grad",
            positive=("lr",),
            not_negative=("l1", "l2"),
        ),
        _describe("ftrl", "var accum linear", "grad lr l1 l2 lr_power"),
        _describe("momentum", "var accum", "lr grad momentum"),
        _describe(
            "adam", "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad"
        ),
        _describe("adam_w", "var m v", "kept rate gain1 beta2 gain2 floor grad"),
        _describe("rms_prop", "var ms mom", "lr rho momentum epsilon grad"),
        _describe("add_sign", "var m", "lr alpha sign_decay beta grad"),
        _describe("power_sign", "var m", "lr logbase sign_decay beta grad"),
    )
}
# These take indices only through their optimizer class. AdamW has no op at all.
_WITHOUT_SPARSE_OP = ("gradient_descent", "adam", "add_sign", "power_sign")

_SIGNATURE_OF_OP = {
    spelling: signature
    for rule, signatures in SIGNATURES.items()
    for is_sparse, signature in signatures.items()
    if rule != "adam_w" and not (is_sparse and rule in _WITHOUT_SPARSE_OP)
    for name in [f"sparse_apply_{rule}" if is_sparse else f"apply_{rule}"]
    for spelling in (name, name.title().replace("_", "").replace("Rms", "RMS"))
}


def infer_shape(
    op_name: str, *partial_shapes: Iterable[int | None] | None
) -> PartialShape:
    """Return the shape of `var` from what is known of the shape of each input.

    `op_name` is spelled as ``"sparse_apply_rms_prop"`` or ``"SparseApplyRMSProp"``.
    Flags have no shape. None is an unknown size or, as a whole shape, an unknown rank.
    """
    if not isinstance(op_name, str) or op_name not in _SIGNATURE_OF_OP:
        raise ValueError(f"{op_name!r} is not the name of an optimizer step.")
    signature = _SIGNATURE_OF_OP[op_name]
    if len(partial_shapes) != len(signature.names):
        raise ValueError(
            f"{op_name} takes {len(signature.names)} shapes "
            f"({', '.join(signature.names)}), got {len(partial_shapes)}."
        )
    return signature.infer_shape([as_partial_shape(each) for each in partial_shapes])


def as_partial_shape(shape: Iterable[int | None] | None) -> PartialShape:
    if shape is None:
        return None
    if not np.iterable(shape):
        raise ValueError(f"A shape must be a list of sizes or None, got {shape!r}.")
    sizes = tuple(
        size if size is None else as_integer("A size", size) for size in shape
    )
    if any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"A size must be None or at least 0, got the shape {sizes}.")
    return sizes


def _with_rank(shape: PartialShape, rank: int) -> tuple[int | None, ...]:
    if shape is None:
        return (None,) * rank
    if len(shape) != rank:
        raise ValueError(f"Shape must be rank {rank} but is rank {len(shape)}")
    return shape


def _merge(known: PartialShape, other: PartialShape) -> PartialShape:
    if other is None or known == other:
        return known
    if known is None:
        return other
    if len(known) != len(other):
        raise ValueError(
            f"Shapes must be equal rank, but are {len(known)} and {len(other)}"
        )
    pairs = list(zip(known, other, strict=True))
    for axis, (size, second) in enumerate(pairs):
        if _differ(size, second):
            raise ValueError(
                f"Dimension {axis} in both shapes must be equal, "
                f"but are {size} and {second}"
            )
    return tuple(second if size is None else size for size, second in pairs)


def _rows_of(grad: PartialShape, indices: PartialShape) -> PartialShape:
    """Return what a sparse gradient says about the shape of `var`."""
    try:
        (count,) = _with_rank(indices, 1)
    except ValueError as fault:
        raise ValueError(f"{fault} for the indices") from None
    if grad is None:
        return None
    if not grad:
        raise ValueError("grad must not be a scalar")
    if _differ(count, grad[0]):
        raise ValueError(
            f"Dimensions must be equal, but are {count} and {grad[0]}: "
            "each index needs one row"
        )
    return (None, *grad[1:])


def _differ(size: int | None, other: int | None) -> bool:
    return size is not None and other is not None and size != other
