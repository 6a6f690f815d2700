"""Follow a Pipeline's steps for one kind of input, to a formula for each feature.

Exact answers hang on the dtype in which each step computes, so the slots carry the
dtypes that scikit-learn's arrays would have.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from forest.columns.faults import Fault
from forest.columns.formulas import Computed, Formula, round_to
from forest.columns.operations import Gap, Kind, Operation
from forest.preprocessing import (
    Bin,
    Binarize,
    Container,
    Encode,
    Impute,
    Join,
    Preprocessing,
    Scale,
    Select,
    Step,
    Weigh,
)
from forest.schema import Categories, Schema

Form = Container | Literal["sparse"]
# In place of a dtype's character: a column that is not there takes no part.
ABSENT = "-"

_NO_NAN = Operation(Kind.REFUSE_NAN, Fault.MISSING)
_MARK_ABSENT = Operation(Kind.MARK_ABSENT)
_GAPS = {"nan": Gap.NAN, "none": Gap.NONE, "any": Gap.ANY, "marker": Gap.MARKER}


class Signature(NamedTuple):
    """All that steps can tell of an input apart from its values."""

    form: Form
    dtypes: str  # NumPy's character for each column
    # pandas' category columns with their categories, for the models that ask
    declared: tuple[tuple[int, tuple[Any, ...]], ...] = ()


class Slot(NamedTuple):
    formula: Formula
    dtype: str
    form: Form

    def then(self, *operations: Operation) -> "Slot":
        return Slot(self.formula.then(*operations), self.dtype, self.form)


def follow(preprocessing: Preprocessing, signature: Signature) -> list[Slot]:
    """Return what the last estimator would be given."""
    slots = _raw_slots(signature)
    for step in preprocessing.steps:
        inputs = [slots[index] for index in step.inputs.tolist()]
        slots += _FOLDERS[type(step)](step, inputs)
    return [slots[index] for index in preprocessing.outputs.tolist()]


def fold(schema: Schema, signature: Signature) -> tuple[list[Slot], bool]:
    """Return the trees' features, after the last estimator's own checks and codes.

    Also tell whether the model has lists of categories that fit no columns.
    """
    source = schema.preprocessing
    slots = follow(source, signature) if source else _raw_slots(signature)
    is_array = slots[0].form in ("array", "sparse")
    checks = [] if schema.allows_nan else [_NO_NAN]
    if not schema.allows_infinity:
        checks.append(_no_infinity(np.dtype(schema.precision).itemsize))
    is_integer = np.dtype(_common_dtype(slots)).kind in "iu"
    if schema.integer_arrays_as_float32 and is_array and is_integer:
        checks.append(Operation(Kind.ROUND, detail=4))
    if source and slots[0].form == "sparse":
        _require_dense(source.absent_entry != "refused", "a last step")
        if source.stored_nan not in ("missing", schema.stored_nan):
            checks.append(Operation(Kind.REFUSE_NAN, Fault.MISSING_IN_SPARSE))
        if source.absent_entry == "missing":
            checks.append(Operation(Kind.ABSENT_AS_NAN))
    placed = _place_categories(schema, slots, dict(signature.declared))
    for feature, categories in placed.items():
        if not (is_array and categories.arrays_hold_codes):
            [slots[feature]] = _encode(_as_step(categories), [slots[feature]])
    has_spare_lists = len(placed) < len(schema.category_lists) and not is_array
    return [slot.then(*checks) for slot in slots] if checks else slots, has_spare_lists


def _place_categories(
    schema: Schema, slots: list[Slot], declared: dict[int, tuple[Any, ...]]
) -> dict[int, Categories]:
    """Complete what the source did not record from a frame's category columns."""
    given = {
        feature: declared[formula.column]
        for feature, (formula, _, form) in enumerate(slots if declared else ())
        if form == "pandas" and formula.column in declared
        if isinstance(formula, Computed) and not formula.operations
    }
    if given and len(given) == len(schema.category_lists):
        return dict(zip(given, schema.category_lists, strict=True))
    placed = {}
    for feature, categories in schema.categories.items():
        known, names = tuple(categories.names.tolist()), given.get(feature)
        if categories.is_partial and names and names[: len(known)] == known:
            codes = np.arange(float(len(names)))
            placed[feature] = Categories(np.array(names, dtype=object), codes)
        elif known or not categories.is_partial:
            placed[feature] = categories
    return placed


def _raw_slots(signature: Signature) -> list[Slot]:
    return [
        Slot(Computed(column, (), dtype == "O"), dtype, signature.form)
        for column, dtype in enumerate(signature.dtypes)
    ]


def _as_step(categories: Categories) -> Encode:
    unseen = np.nan if categories.unseen is None else categories.unseen
    values = np.append(categories.codes, [np.nan, unseen])
    return Encode(
        inputs=np.zeros(1, np.int32),
        names=categories.names,
        width=1,
        bounds=np.arange(len(values) + 1, dtype=np.int32),
        columns=np.zeros(len(values), np.int32),
        values=values,
        refuses_unseen=categories.unseen is None,
        allows_infinity=categories.allows_infinity,
    )


def _join(step: Join, slots: list[Slot]) -> list[Slot]:
    if step.container == "pandas" and not step.is_sparse:
        return [Slot(slot.formula, slot.dtype, "pandas") for slot in slots]
    dtype = _common_dtype(slots)
    if step.is_sparse:
        dtype = "d" if dtype == "O" else dtype
        return [Slot(_as_sparse(slot), dtype, "sparse") for slot in slots]
    for start, stop in pairwise([0, *step.ends.tolist()]):
        # As an array, a pandas frame of booleans and numbers holds objects.
        kinds = {slot.dtype for slot in slots[start:stop]} - {ABSENT}
        if slots[start].form == "pandas" and kinds > {"?"}:
            dtype = "O"
    return [Slot(slot.formula, dtype, step.container) for slot in slots]


def _select(step: Select, slots: list[Slot]) -> list[Slot]:
    kept = [slots[index] for index in step.kept.tolist()]
    if step.container == slots[0].form == "pandas":
        return kept
    dtype, form = _common_dtype(slots), _form(step, slots)
    checks = [_NO_NAN, _no_infinity(8)] if step.needs_finite else []
    return [Slot(slot.formula.then(*checks), dtype, form) for slot in kept]


def _impute(step: Impute, slots: list[Slot]) -> list[Slot]:
    dtypes = {"floats": _float_dtype(slots), "given": _common_dtype(slots)}
    dtype, form = dtypes.get(step.reading, "O"), _form(step, slots)
    gap, size = _GAPS[step.gaps], _float_size(dtype)
    formulas = [slot.formula for slot in slots]
    if step.reading != "objects":
        checks = [_no_infinity(8), *[_NO_NAN] * (gap in (Gap.MARKER, Gap.NONE))]
        formulas = [formula.as_floats().then(*checks) for formula in formulas]
        gap = Gap.ANY if gap == Gap.NAN else gap
    marker = step.marker
    if not (isinstance(marker, str) or step.marker_is_float64):
        marker = round_to(marker, size)

    outputs = []
    for index, fill in zip(step.kept.tolist(), step.fills.tolist(), strict=True):
        if isinstance(fill, float):
            is_integer = np.dtype(dtype).kind in "iu"
            fill = (float(np.trunc(fill)) if is_integer else round_to(fill, size)) + 0.0
        outputs.append(formulas[index].then(Operation(Kind.FILL, marker, fill, gap)))
    flag = Operation(Kind.FLAG, marker, detail=gap)
    for formula in (formulas[index] for index in step.flagged.tolist()):
        if step.reading == "objects":
            outputs.append(formula.flag_objects(flag))
        else:
            outputs.append(formula.then(flag, *[_MARK_ABSENT] * (form == "sparse")))
    return [Slot(formula, dtype, form) for formula in outputs]


def _scale(step: Scale, slots: list[Slot]) -> list[Slot]:
    dtype, form = _float_dtype(slots), _form(step, slots)
    size = _float_size(dtype)
    stages = [
        (Kind.ADD, None if step.subtract is None else -step.subtract),
        (Kind.DIVIDE, step.divide),
        (Kind.MULTIPLY, step.multiply),
        (Kind.ADD, step.add),
    ]
    if form == "sparse":
        _require_dense(step.subtract is None and step.add is None, "a scaler")
        stages = [
            (Kind.MULTIPLY_STORED, None if step.divide is None else 1 / step.divide)
        ]
    chains = [[_no_infinity(8)] for _ in slots]
    for kind, constants in stages:
        if constants is None:
            continue
        if step.rounds_constants and form != "sparse":
            with np.errstate(over="ignore", under="ignore"):
                constants = constants.astype(dtype)
        roundings = _roundings(max(size, constants.itemsize), size)
        for chain, constant in zip(chains, constants.tolist(), strict=True):
            chain += [Operation(kind, constant, detail=size), *roundings]
    if step.clip is not None:
        low, high = (round_to(end, size) for end in step.clip.tolist())
        chains = [[*chain, Operation(Kind.CLIP, low, high)] for chain in chains]
    return [
        Slot(slot.formula.then(*chain), dtype, form)
        for slot, chain in zip(slots, chains, strict=True)
    ]


def _weigh(step: Weigh, slots: list[Slot]) -> list[Slot]:
    outputs = []
    for formula, dtype, form in slots:
        stays_whole = isinstance(step.weight, int) and dtype in "bBhHiIlLqQ"
        # Data frames take any float as they would a Python one.
        widens = step.weight_is_float64 and form in ("array", "sparse")
        if widens or not (stays_whole or dtype in "efO"):
            dtype = "O" if dtype == "O" else "d"
        size = _float_size(dtype)
        kind = Kind.MULTIPLY_STORED if form == "sparse" else Kind.MULTIPLY
        product = Operation(kind, round_to(step.weight, size), detail=size)
        outputs.append(Slot(formula.then(product, *_roundings(size)), dtype, form))
    return outputs


def _binarize(step: Binarize, slots: list[Slot]) -> list[Slot]:
    dtype, form = _common_dtype(slots), _form(step, slots)
    dtype = "d" if dtype == "O" else dtype
    size = 8 if step.threshold_is_float64 else _float_size(dtype)
    chain = [_NO_NAN, _no_infinity(8)]
    chain.append(Operation(Kind.EXCEED, round_to(step.threshold, size)))
    if form == "sparse":
        _require_dense(step.threshold >= 0, "a Binarizer with a negative threshold")
        chain.append(_MARK_ABSENT)
    return [Slot(slot.formula.then(*chain), dtype, form) for slot in slots]


def _bin(step: Bin, slots: list[Slot]) -> list[Slot]:
    _require_dense(slots[0].form != "sparse", "a KBinsDiscretizer")
    dtype = np.dtype(step.dtype or _float_dtype(slots).replace("e", "d")).char
    size = _float_size(dtype)
    chain = [_NO_NAN, _no_infinity(size), *_roundings(size)]
    counts = [
        Operation(Kind.COUNT, table=step.edges[start:stop])
        for start, stop in pairwise(step.bounds.tolist())
    ]
    return [
        Slot(slot.formula.then(*chain, count), dtype, step.container)
        for slot, count in zip(slots, counts, strict=True)
    ]


def _encode(step: Encode, slots: list[Slot]) -> list[Slot]:
    [slot] = slots
    _require_dense(slot.form != "sparse", "an encoder")
    dtype = slot.dtype if step.dtype is None else np.dtype(step.dtype).char
    form: Form = "sparse" if step.is_sparse else step.container
    return [Slot(formula, dtype, form) for formula in slot.formula.encode(step)]


def _as_sparse(slot: Slot) -> Formula:
    return slot.formula if slot.form == "sparse" else slot.formula.then(_MARK_ABSENT)


def _form(step: Step, slots: list[Slot]) -> Form:
    return "sparse" if slots[0].form == "sparse" else step.container


def _common_dtype(slots: Iterable[Slot]) -> str:
    dtypes = {slot.dtype for slot in slots} - {ABSENT}
    return np.result_type(*dtypes).char if dtypes else "d"


def _float_dtype(slots: list[Slot]) -> str:
    """The dtype that scikit-learn converts to where it needs floats."""
    dtype = _common_dtype(slots)
    # It does not look at the dtypes of a Polars frame.
    return dtype if dtype in "ef" and slots[0].form != "polars" else "d"


def _float_size(dtype: str) -> int:
    return {"e": 2, "f": 4}.get(dtype, 8)


def _roundings(*sizes: int) -> list[Operation]:
    narrow = [size for size in dict.fromkeys(sizes) if size < 8]
    return [Operation(Kind.ROUND, detail=size) for size in narrow]


def _no_infinity(size: int) -> Operation:
    return Operation(Kind.REFUSE_INFINITY, Fault.TOO_LARGE, detail=size)


def _require_dense(holds: bool, culprit: str) -> None:
    if not holds:
        raise ValueError(
            f"Expected dense input, got a sparse matrix: this Pipeline has {culprit} "
            "that takes none. Convert it with toarray()."
        )


_FOLDERS: dict[type[Step], Callable[[Any, list[Slot]], list[Slot]]] = {
    Join: _join,
    Select: _select,
    Impute: _impute,
    Scale: _scale,
    Weigh: _weigh,
    Binarize: _binarize,
    Bin: _bin,
    Encode: _encode,
}
