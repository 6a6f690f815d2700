"""Apply the last estimator's own checks and categories to what it is given."""

from typing import NamedTuple

import numpy as np

from forest.core.schema import Categories, Schema
from forest.core.steps import Encode
from forest.transforms.expressions import Computed, Expression
from forest.transforms.faults import Fault
from forest.transforms.folding import follow
from forest.transforms.operations import NO_NAN, Kind, Operation, no_infinity
from forest.transforms.tracing import (
    Signature,
    TracedColumn,
    common_dtype,
    is_whole,
    raw_slots,
    require_dense,
)


class Features(NamedTuple):
    """What the trees are given for one kind of input.

    Attributes
    ----------
    slots : list of TracedColumn
    guards : list of Expression
        Values that the trees do not read, but whose operations can raise an error.
    has_spare_lists : bool
        Whether the model has lists of categories that fit no columns.
    """

    slots: list[TracedColumn]
    guards: list[Expression]
    has_spare_lists: bool


def find_features(schema: Schema, signature: Signature) -> Features:
    source = schema.preprocessing
    slots, guards = follow(source, signature) if source else (raw_slots(signature), [])
    is_array = slots[0].form in ("array", "sparse")
    checks = []
    if not schema.allows_nan:
        checks.append(NO_NAN)
    if not schema.allows_infinity:
        checks.append(no_infinity(np.dtype(schema.precision).itemsize))
    if schema.integer_arrays_as_float32 and is_array and is_whole(common_dtype(slots)):
        checks.append(Operation(Kind.ROUND, size=4))
    if source and slots[0].form == "sparse":
        require_dense(source.absent_entry != "refused", "a final estimator")
        if source.stored_nan not in ("missing", schema.stored_nan):
            checks.append(Operation(Kind.REFUSE_NAN, fault=Fault.MISSING_IN_SPARSE))
        if source.absent_entry == "missing":
            checks.append(Operation(Kind.ABSENT_AS_NAN))
    placed = _place_categories(schema, slots, dict(signature.declared))
    for feature, categories in placed.items():
        if not (is_array and categories.arrays_hold_codes):
            slot = slots[feature]
            require_dense(slot.form != "sparse", "a final estimator")
            [codes] = slot.expression.encode(_as_step(categories))
            slots[feature] = slot._replace(expression=codes)
    has_spare_lists = len(placed) < len(schema.category_lists) and not is_array
    if checks:
        slots = [slot.then(*checks) for slot in slots]
    return Features(slots, guards, has_spare_lists)


def _place_categories(
    schema: Schema, slots: list[TracedColumn], declared: dict[int, tuple[object, ...]]
) -> dict[int, Categories]:
    """Complete what the source did not record from a frame's category columns."""
    given = {
        feature: declared[slot.expression.column]
        for feature, slot in enumerate(slots)
        if slot.expression.column in declared and _is_raw_pandas_column(slot)
    }
    if given and len(given) == len(schema.category_lists):
        return dict(zip(given, schema.category_lists, strict=True))
    placed = {}
    for feature, categories in schema.categories.items():
        names = given.get(feature)
        if categories.is_partial and names and categories.agrees_with(names):
            codes = np.arange(float(len(names)))
            placed[feature] = Categories(np.array(names, dtype=object), codes)
        elif len(categories.names) or not categories.is_partial:
            placed[feature] = categories
    return placed


def _is_raw_pandas_column(slot: TracedColumn) -> bool:
    expression = slot.expression
    if slot.form != "pandas" or not isinstance(expression, Computed):
        return False
    return expression.stage is None and not expression.operations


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
