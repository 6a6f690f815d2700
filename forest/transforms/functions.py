"""Fold the steps that apply a function to each column by itself."""

import math
from collections.abc import Iterator

import numpy as np

from forest.core.function_steps import Apply, Cast, Clip, Fill, Flag, Power, Rank, Round
from forest.transforms.expressions import Computed, Expression, Lookup
from forest.transforms.faults import Fault
from forest.transforms.operations import (
    GAPS,
    MARK_ABSENT,
    NO_NAN,
    Gap,
    Kind,
    Operation,
    call,
    if_stored,
    no_infinity,
    overflow,
    refuse_outside,
    round_to,
    roundings,
)
from forest.transforms.tracing import (
    ABSENT,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    NULLABLE_FLOAT32,
    NULLABLE_INTEGER,
    OBJECT,
    Form,
    TracedColumn,
    array_dtype,
    common_dtype,
    float_dtype,
    float_size,
    is_whole,
    output_form,
    require_dense,
)

# scikit-learn's QuantileTransformer takes a value this near an end for the end itself.
_NEAR_AN_END = 1e-7
_LARGEST_INT64_TO_SQUARE = math.isqrt(2**63 - 1)
_NEGATE = Operation(Kind.MULTIPLY, -1.0)


def fold_cast(step: Cast, slots: list[TracedColumn]) -> list[TracedColumn]:
    form, dtypes = output_form(step, slots), [slot.dtype for slot in slots]
    chain = []
    if step.dtype is not None:
        dtypes = [np.dtype(step.dtype).char] * len(slots)
        chain += roundings(np.dtype(step.dtype).itemsize)
    elif step.refuses_nan and step.container == "array":
        dtypes = [common_dtype(slots)] * len(slots)
    elif step.container == "array":
        dtypes = [array_dtype(slots)] * len(slots)
    checks = []
    if step.refuses_nan:
        checks.append(NO_NAN)
    if step.refuses_infinity:
        checks.append(no_infinity())
    expressions = [slot.expression for slot in slots]
    if checks:
        expressions = [expression.as_floats() for expression in expressions]
        dtypes = [FLOAT64 if dtype == OBJECT else dtype for dtype in dtypes]
    return [
        TracedColumn(expression.then(*chain, *checks), dtype, form)
        for expression, dtype in zip(expressions, dtypes, strict=True)
    ]


def fold_apply(step: Apply, slots: list[TracedColumn]) -> list[TracedColumn]:
    function: np.ufunc = getattr(np, step.function)
    outputs = []
    for slot in _as_numpy_sees(slots):
        try:
            dtype = function.resolve_dtypes((np.dtype(slot.dtype), None))[-1].char
        except TypeError:
            raise ValueError(
                f"Expected numbers for this Pipeline's np.{step.function}, got a "
                f"column of {np.dtype(slot.dtype)}."
            ) from None
        before, chain, after = [], [call(function, float_size(dtype))], []
        if is_whole(dtype) and function is np.reciprocal:
            chain.append(call(np.trunc, 8))
            after.append(no_infinity())
        elif is_whole(dtype) and function is np.square and not overflow(dtype):
            # A double cannot follow a 64-bit integer as it wraps around.
            limit = _LARGEST_INT64_TO_SQUARE
            before.append(refuse_outside(-limit, limit))
        chain += overflow(dtype)
        if slot.form == "sparse":
            with np.errstate(all="ignore"):
                require_dense(function(0.0) == 0, f"an np.{step.function} step")
            chain = [if_stored(*chain)]
        outputs.append(slot.then(*before, *chain, *after)._replace(dtype=dtype))
    return outputs


def fold_round(step: Round, slots: list[TracedColumn]) -> list[TracedColumn]:
    there, back = Kind.MULTIPLY, Kind.DIVIDE
    if step.decimals < 0:
        there, back = back, there
    outputs = []
    for slot in _as_numpy_sees(slots):
        size = float_size(slot.dtype)
        unit = round_to(10.0 ** abs(step.decimals), size)
        chain = [Operation(there, unit), *roundings(size), call(np.rint, size)]
        chain += [Operation(back, unit), *roundings(size), *overflow(slot.dtype)]
        if slot.form == "sparse":
            chain = [if_stored(*chain)]
        is_exact = slot.dtype == BOOL or (is_whole(slot.dtype) and step.decimals >= 0)
        outputs.append(slot if is_exact else slot.then(*chain))
    return outputs


def fold_clip(step: Clip, slots: list[TracedColumn]) -> list[TracedColumn]:
    require_dense(slots[0].form != "sparse", "a clipping step")
    outputs = []
    for (expression, dtype, form), low, high in zip(
        _as_numpy_sees(slots), step.low.tolist(), step.high.tolist(), strict=True
    ):
        fits = _holds(dtype, low) and _holds(dtype, high)
        # pandas widens a column that cannot hold a limit; NumPy rounds a Python float.
        widens = not fits if form == "pandas" else step.limits_are_float64
        if widens or not (fits or dtype in FLOATS):
            dtype = FLOAT64
        low, high = round_to(low, float_size(dtype)), round_to(high, float_size(dtype))
        chain = [Operation(Kind.CLIP, low=low, high=high)]
        if step.flags == "above":
            chain, dtype = [Operation(Kind.EXCEED, high)], FLOAT64
        elif step.flags == "below":
            chain, dtype = [_NEGATE, Operation(Kind.EXCEED, -low)], FLOAT64
        outputs.append(TracedColumn(expression.then(*chain), dtype, form))
    return outputs


def fold_fill(step: Fill, slots: list[TracedColumn]) -> list[TracedColumn]:
    require_dense(slots[0].form != "sparse", "a filling step")
    widened, outputs = set(step.widened.tolist()), []
    for index, (expression, dtype, form) in enumerate(slots):
        fill = step.fills[index]
        if isinstance(fill, str):
            dtype = OBJECT
        elif index in widened and dtype in FLOATS:
            dtype = FLOAT64
        size = float_size(FLOAT32 if dtype == NULLABLE_FLOAT32 else dtype)
        if isinstance(fill, float):
            fill = round_to(fill, size)
        chain = [Operation(Kind.FILL, gap=Gap.ANY, fill=fill)]
        if step.infinities is not None:
            if dtype == OBJECT:
                raise ValueError(
                    "Expected only numbers for this Pipeline's np.nan_to_num, got "
                    "objects or booleans among them, which it would leave as they are."
                )
            largest = float(np.finfo(f"f{size}").max)
            ends = np.where(
                np.isnan(step.infinities), [-largest, largest], step.infinities
            )
            low, high = (round_to(end, size) for end in ends.tolist())
            chain.insert(0, Operation(Kind.REPLACE_INFINITY, low=low, high=high))
        outputs.append(TracedColumn(expression.then(*chain), dtype, form))
    return outputs


def fold_flag(step: Flag, slots: list[TracedColumn]) -> list[TracedColumn]:
    form: Form = output_form(step, slots)
    if step.is_sparse is not None:
        form = "sparse" if step.is_sparse else step.container
    marker = step.marker
    if not (isinstance(marker, str) or step.marker_is_float64):
        marker = round_to(marker, float_size(array_dtype(slots)))
    looks_for_number = step.gaps == "marker" and not isinstance(marker, str)
    outputs = []
    for expression, dtype, _ in slots:
        gap = GAPS[step.gaps]
        if gap == Gap.NAN and dtype != OBJECT:
            gap = Gap.ANY
        flag = Operation(Kind.FLAG, gap=gap, marker=marker)
        is_untyped = isinstance(expression, Computed) and expression.may_hold_none
        if dtype == OBJECT or (is_untyped and not looks_for_number):
            flags = expression.flag_objects(flag)
            if is_untyped and dtype != OBJECT and isinstance(flags, Lookup):
                flags.read.takes_any_type = gap != Gap.MARKER
        else:
            flags = expression.then(flag)
        if form == "sparse":
            flags = flags.then(MARK_ABSENT)
        outputs.append(TracedColumn(flags, np.dtype(step.dtype).char, form))
    return outputs


def guards_of(step: Flag, flags: list[TracedColumn]) -> list[Expression]:
    """Return values that raise an error if one of the `refused` inputs is missing."""
    if step.refused is None:
        return []
    is_zero = Operation(Kind.REFUSE_OUTSIDE, low=0.0, high=0.0, fault=Fault.MISSING)
    return [flags[index].expression.then(is_zero) for index in step.refused.tolist()]


def fold_power(step: Power, slots: list[TracedColumn]) -> list[TracedColumn]:
    require_dense(slots[0].form != "sparse", "a PowerTransformer")
    dtype = float_dtype(slots)
    size = float_size(dtype)
    wide = size if step.rounds_constants else max(size, step.lambdas.itemsize)
    outputs = []
    for slot, power in zip(slots, step.lambdas.tolist(), strict=True):
        if step.formula == "box-cox":
            chain = [
                refuse_outside(math.ulp(0), math.inf),
                Operation(Kind.BOX_COX, round_to(power, max(wide, 4))),
                *roundings(max(wide, 4)),
            ]
        else:
            other = round_to(2 - power, step.lambdas.itemsize)
            by_power = step.formula == "yeo-johnson by power"
            above = _yeo_johnson(round_to(power, wide), size, wide, by_power=by_power)
            below = _yeo_johnson(round_to(other, wide), size, wide, by_power=by_power)
            branches = above, [_NEGATE, *below, _NEGATE]
            chain = [Operation(Kind.BY_SIGN, branches=branches)]
        expression = slot.expression.then(no_infinity(), *chain, *roundings(size))
        outputs.append(TracedColumn(expression, dtype, step.container))
    return outputs


def _yeo_johnson(
    power: float, size: int, wide: int, *, by_power: bool
) -> list[Operation]:
    """Transform values of at least 0, which are of `size` until they meet the power."""
    logarithm = call(np.log1p, size)
    if abs(power) < np.finfo(f"f{8 if by_power else wide}").eps:
        return [logarithm]
    if by_power:
        chain = [
            Operation(Kind.ADD, 1.0),
            *roundings(size),
            call(np.power, wide, power),
        ]
        chain += [Operation(Kind.ADD, -1.0), *roundings(wide)]
    else:
        chain = [logarithm, Operation(Kind.MULTIPLY, power), call(np.expm1, wide)]
    return [*chain, Operation(Kind.DIVIDE, power), *roundings(wide)]


def fold_rank(step: Rank, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = float_dtype(slots), output_form(step, slots)
    size = float_size(dtype)
    slack, finish, checks = 0.0, roundings(size), [no_infinity()]
    if step.normal_limits is not None:
        slack = round_to(_NEAR_AN_END, size)
        low, high = step.normal_limits.tolist()
        finish += [Operation(Kind.NORMAL_QUANTILE), *roundings(max(size, 4))]
        finish += [Operation(Kind.CLIP, low=low, high=high), *roundings(size)]
    if form == "sparse" and step.refuses_negative_entries:
        checks.append(refuse_outside(0.0, math.inf))
    outputs = []
    for slot, quantiles in zip(
        slots, step.quantiles.reshape(len(slots), -1), strict=True
    ):
        # A column that was always missing has no quantiles, and gives NaN.
        table = None if np.isnan(quantiles).any() else np.append(quantiles, step.ranks)
        chain = [Operation(Kind.RANK, slack, size=size, table=table), *finish]
        if form == "sparse":
            chain = [if_stored(*chain)]
        outputs.append(TracedColumn(slot.expression.then(*checks, *chain), dtype, form))
    return outputs


def _as_numpy_sees(slots: list[TracedColumn]) -> Iterator[TracedColumn]:
    """Give columns as a NumPy function meets them: only pandas keeps their dtypes."""
    as_floats = {
        ABSENT: FLOAT64,
        NULLABLE_FLOAT32: FLOAT32,
        NULLABLE_INTEGER: FLOAT64,
        OBJECT: FLOAT64,
    }
    common = array_dtype(slots)
    for expression, dtype, form in slots:
        if form == "polars":
            dtype, form = common, "array"
        yield TracedColumn(expression, as_floats.get(dtype, dtype), form)


def _holds(dtype: str, limit: float) -> bool:
    if dtype in FLOATS:
        return round_to(limit, float_size(dtype)) == limit
    return dtype != BOOL and (math.isinf(limit) or limit.is_integer())
