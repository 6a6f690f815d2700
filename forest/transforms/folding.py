"""Follow a Pipeline's steps for one kind of input, to an expression for each feature.

Exact results depend on the dtype in which each step computes, so the slots carry the
dtypes that scikit-learn's arrays would have.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from forest.core.combinations import Combine
from forest.core.function_steps import (
    Apply,
    Cast,
    Clip,
    Fill,
    Flag,
    Multiply,
    Normalize,
    Power,
    Project,
    Rank,
    Round,
)
from forest.core.steps import (
    Bin,
    Binarize,
    Encode,
    Impute,
    Join,
    Preprocessing,
    Scale,
    Select,
    Step,
    Weigh,
)
from forest.transforms import functions, mixers
from forest.transforms.combining import fold_combine
from forest.transforms.expressions import Expression
from forest.transforms.operations import (
    GAPS,
    MARK_ABSENT,
    NO_NAN,
    Gap,
    Kind,
    Operation,
    no_infinity,
    overflow,
    round_to,
    roundings,
)
from forest.transforms.tracing import (
    ABSENT,
    FLOAT16,
    FLOAT64,
    FLOATS,
    INT64,
    NULLABLE,
    OBJECT,
    Form,
    Signature,
    TracedColumn,
    array_dtype,
    common_dtype,
    float_dtype,
    float_size,
    is_whole,
    output_form,
    raw_slots,
    require_dense,
)


class Trace(NamedTuple):
    """What the last estimator would be given, and values that are only checked."""

    outputs: list[TracedColumn]
    guards: list[Expression]


def follow(preprocessing: Preprocessing, signature: Signature) -> Trace:
    """Take the raw columns through every step."""
    slots, guards = raw_slots(signature), []
    sparse = dict(signature.sparse)
    for step in preprocessing.steps:
        indices = step.inputs.tolist()
        inputs = [slots[index] for index in indices]
        if sparse and not sparse.keys().isdisjoint(indices):
            inputs = _from_sparse_frame(step, inputs, list(map(sparse.get, indices)))
        outputs = _FOLDERS[type(step)](step, inputs)
        if isinstance(step, Flag):
            guards += functions.guards_of(step, outputs)
        slots += outputs
    return Trace([slots[index] for index in preprocessing.outputs.tolist()], guards)


def _from_sparse_frame(
    step: Step, slots: list[TracedColumn], dtypes: list[str | None]
) -> list[TracedColumn]:
    """scikit-learn's checks make a sparse matrix of a frame of only sparse columns."""
    keeps_dtype = isinstance(step, Select | Binarize) or (
        isinstance(step, Impute) and step.reading == "given"
    )
    needs_floats = isinstance(step, Impute | Scale | Multiply | Project | Normalize)
    if keeps_dtype:
        pairs = zip(slots, dtypes, strict=True)
        slots = [slot._replace(dtype=dtype or slot.dtype) for slot, dtype in pairs]
    if step.container == "array" and all(dtypes) and (keeps_dtype or needs_floats):
        return [TracedColumn(_as_sparse(slot), slot.dtype, "sparse") for slot in slots]
    return slots


def _join(step: Join, slots: list[TracedColumn]) -> list[TracedColumn]:
    is_sparse = step.is_sparse or (
        step.keeps_sparse and any(slot.form == "sparse" for slot in slots)
    )
    if step.container == "pandas" and not is_sparse:
        return [TracedColumn(slot.expression, slot.dtype, "pandas") for slot in slots]
    if is_sparse:
        dtype = common_dtype(slots).replace(OBJECT, FLOAT64)
        return [TracedColumn(_as_sparse(slot), dtype, "sparse") for slot in slots]
    parts = (slots[start:stop] for start, stop in pairwise([0, *step.ends.tolist()]))
    dtype = common_dtype(part[0]._replace(dtype=array_dtype(part)) for part in parts)
    return [TracedColumn(slot.expression, dtype, step.container) for slot in slots]


def _select(step: Select, slots: list[TracedColumn]) -> list[TracedColumn]:
    kept = [slots[index] for index in step.kept.tolist()]
    if step.container != "array" and slots[0].form == "pandas":
        return [slot._replace(form=step.container) for slot in kept]
    dtype, form = common_dtype(slots), output_form(step, slots)
    checks = []
    if step.needs_finite:
        checks += [NO_NAN, no_infinity()]
    return [TracedColumn(slot.expression.then(*checks), dtype, form) for slot in kept]


def _impute(step: Impute, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtypes = {"floats": float_dtype(slots), "given": common_dtype(slots)}
    dtype, form = dtypes.get(step.reading, OBJECT), output_form(step, slots)
    gap, size = GAPS[step.gaps], float_size(dtype)
    expressions = [slot.expression for slot in slots]
    if dtype != OBJECT:
        checks = [no_infinity()]
        if gap in (Gap.MARKER, Gap.NONE):
            checks.append(NO_NAN)
        expressions = [
            expression.as_floats().then(*checks) for expression in expressions
        ]
        gap = Gap.ANY if gap == Gap.NAN else gap
    marker = step.marker
    if not (isinstance(marker, str) or step.marker_is_float64):
        marker = round_to(marker, size)

    outputs = []
    for index, fill in zip(step.kept.tolist(), step.fills.tolist(), strict=True):
        if isinstance(fill, float) and is_whole(dtype):
            fill = float(np.trunc(fill)) + 0.0
        elif isinstance(fill, int | float) and dtype in FLOATS:
            fill = round_to(fill, size) + 0.0
        filling = Operation(Kind.FILL, gap=gap, marker=marker, fill=fill)
        outputs.append(expressions[index].then(filling))
    flag = Operation(Kind.FLAG, gap=gap, marker=marker)
    for expression in (expressions[index] for index in step.flagged.tolist()):
        if dtype == OBJECT:
            outputs.append(expression.flag_objects(flag))
        elif form == "sparse":
            outputs.append(expression.then(flag, MARK_ABSENT))
        else:
            outputs.append(expression.then(flag))
    return [TracedColumn(expression, dtype, form) for expression in outputs]


def _scale(step: Scale, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = float_dtype(slots), output_form(step, slots)
    size = float_size(dtype)
    stages = [
        (Kind.ADD, None if step.subtract is None else -step.subtract),
        (Kind.DIVIDE, step.divide),
        (Kind.MULTIPLY, step.multiply),
        (Kind.ADD, step.add),
    ]
    if form == "sparse":
        require_dense(step.subtract is None and step.add is None, "a scaler")
        stages = [
            (Kind.MULTIPLY_STORED, None if step.divide is None else 1 / step.divide)
        ]
    chains = [[no_infinity()] for _ in slots]
    for kind, constants in stages:
        if constants is None:
            continue
        if step.rounds_constants and form != "sparse":
            with np.errstate(over="ignore", under="ignore"):
                constants = constants.astype(dtype)
        rounding = roundings(max(size, constants.itemsize), size)
        for chain, constant in zip(chains, constants.tolist(), strict=True):
            chain += [Operation(kind, constant, size=size), *rounding]
    if step.clip is not None:
        low, high = (round_to(end, size) for end in step.clip.tolist())
        chains = [
            [*chain, Operation(Kind.CLIP, low=low, high=high)] for chain in chains
        ]
    return [
        TracedColumn(slot.expression.then(*chain), dtype, form)
        for slot, chain in zip(slots, chains, strict=True)
    ]


def _weigh(step: Weigh, slots: list[TracedColumn]) -> list[TracedColumn]:
    outputs = []
    for expression, dtype, form in slots:
        if dtype in NULLABLE or (
            form == "polars" and dtype not in (FLOAT64, INT64, ABSENT)
        ):
            # The dtype of the product would hang on the library and its release.
            raise ValueError(
                "Expected 64-bit numbers in the nullable or Polars columns that this "
                "Pipeline passes through with a weight. Cast them first."
            )
        stays_whole = isinstance(step.weight, int) and is_whole(dtype)
        # Data frames take any float as they would a Python one.
        widens = step.weight_is_float64 and form in ("array", "sparse")
        if dtype != OBJECT and (widens or not (stays_whole or dtype in FLOATS)):
            dtype = FLOAT64
        size = float_size(dtype)
        kind = Kind.MULTIPLY_STORED if form == "sparse" else Kind.MULTIPLY
        product = Operation(kind, round_to(step.weight, size), size=size)
        chain = [product, *roundings(size), *overflow(dtype)]
        outputs.append(TracedColumn(expression.then(*chain), dtype, form))
    return outputs


def _binarize(step: Binarize, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = common_dtype(slots), output_form(step, slots)
    dtype = FLOAT64 if dtype == OBJECT else dtype
    size = 8 if step.threshold_is_float64 else float_size(dtype)
    chain = [NO_NAN, no_infinity()]
    chain.append(Operation(Kind.EXCEED, round_to(step.threshold, size)))
    if form == "sparse":
        require_dense(step.threshold >= 0, "a Binarizer with a negative threshold")
        chain.append(MARK_ABSENT)
    return [TracedColumn(slot.expression.then(*chain), dtype, form) for slot in slots]


def _bin(step: Bin, slots: list[TracedColumn]) -> list[TracedColumn]:
    require_dense(slots[0].form != "sparse", "a KBinsDiscretizer")
    dtype = np.dtype(step.dtype or float_dtype(slots).replace(FLOAT16, FLOAT64)).char
    size = float_size(dtype)
    chain = [NO_NAN, no_infinity(size), *roundings(size)]
    counts = [
        Operation(Kind.COUNT, table=step.edges[start:stop])
        for start, stop in pairwise(step.bounds.tolist())
    ]
    return [
        TracedColumn(slot.expression.then(*chain, count), dtype, step.container)
        for slot, count in zip(slots, counts, strict=True)
    ]


def _encode(step: Encode, slots: list[TracedColumn]) -> list[TracedColumn]:
    [slot] = slots
    require_dense(slot.form != "sparse", "an encoder")
    if slot.dtype == OBJECT and not step.tells_none:
        # Among objects None stays None, even for an encoder of numbers.
        step = replace(step, tells_none=True)
    dtype = common_dtype(slots) if step.dtype is None else np.dtype(step.dtype).char
    if step.labels is not None:
        dtype = OBJECT
    form: Form = "sparse" if step.is_sparse else step.container
    return [
        TracedColumn(expression, dtype, form)
        for expression in slot.expression.encode(step)
    ]


def _as_sparse(slot: TracedColumn) -> Expression:
    return (
        slot.expression if slot.form == "sparse" else slot.expression.then(MARK_ABSENT)
    )


_FOLDERS: dict[type[Step], Callable[[Any, list[TracedColumn]], list[TracedColumn]]] = {
    Join: _join,
    Select: _select,
    Impute: _impute,
    Scale: _scale,
    Weigh: _weigh,
    Binarize: _binarize,
    Bin: _bin,
    Encode: _encode,
    Combine: fold_combine,
    Cast: functions.fold_cast,
    Apply: functions.fold_apply,
    Round: functions.fold_round,
    Clip: functions.fold_clip,
    Fill: functions.fold_fill,
    Flag: functions.fold_flag,
    Power: functions.fold_power,
    Rank: functions.fold_rank,
    Multiply: mixers.fold_multiply,
    Project: mixers.fold_project,
    Normalize: mixers.fold_normalize,
}
