"""What a null and a category column mean, which depends on what the model learned.

scikit-learn is handed a missing text as NaN by pandas, but as None by Polars and Arrow,
and its encoders take the two for different categories. XGBoost and LightGBM read a
category column by its codes unless they have stored names for it.
"""

import math
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from forest.core.schema import Schema
from forest.core.steps import Encode, Impute, Join, Preprocessing, Select
from forest.transforms.program import general_program


class LearnedNulls(NamedTuple):
    """The columns for which the model learned None, and those for which it learned NaN.

    A null is None in the first unless it is also in the second, and otherwise NaN.
    """

    none: frozenset[int]
    nan: frozenset[int]

    @property
    def only_none(self) -> frozenset[int]:
        return self.none - self.nan


class _Gaps(NamedTuple):
    """What the steps so far have made of a None, and of a NaN, in one raw column."""

    column: int
    none: Any = None
    nan: Any = math.nan


_learned: WeakKeyDictionary[Schema, LearnedNulls] = WeakKeyDictionary()


def learned_nulls(schema: Schema) -> LearnedNulls:
    """Find how the missing values of each column were spelled in training."""
    if schema not in _learned:
        found = list(_evidence(schema))
        _learned[schema] = LearnedNulls(
            none=frozenset(column for column, is_none in found if is_none),
            nan=frozenset(column for column, is_none in found if not is_none),
        )
    return _learned[schema]


def columns_of_codes(schema: Schema) -> frozenset[int]:
    """Return the columns that may have been trained on codes, or else on values."""
    # A model with names for some columns was given plain numbers in the others.
    has_names = any(len(each.names) for each in schema.categories.values())
    if not schema.reads_codes or schema.category_lists or has_names:
        return frozenset()
    # Those that the source marked as categorical certainly hold codes.
    if schema.preprocessing is None:
        return frozenset(range(schema.n_features)).difference(schema.categories)
    if schema.categories or schema.preprocessing.steps[-1].container == "array":
        return frozenset()
    reads = general_program(schema).reads
    return frozenset(
        read.column for read in reads if not (read.vocabulary or read.operations)
    )


def refuse_unnamed_categories(names: tuple[Any, ...], label: str | int) -> None:
    """Raise an error if a category column's values and codes disagree."""
    if names != tuple(range(len(names))):
        raise ValueError(
            f"Expected numbers in column {label!r}, got a category column. The model "
            "stores no categories for it, so it is not known whether it was trained on "
            "the values or on their codes. Pass the numbers that it was trained on, "
            "such as column.cat.codes or column.astype(float)."
        )


def _evidence(schema: Schema) -> Iterator[tuple[int, bool]]:
    """Give the column of each learned missing value, and whether it was None."""
    features = {feature: _Gaps(feature) for feature in schema.categories}
    if schema.preprocessing is not None:
        slots = yield from _follow(schema.preprocessing)
        outputs = enumerate(schema.preprocessing.outputs.tolist())
        features = {feature: slots[slot] for feature, slot in outputs if slot in slots}
    for feature, categories in schema.categories.items():
        if feature in features:
            names, knows_nan = categories.names.tolist(), categories.knows_nan_and_none
            yield from _known_to(names, knows_nan, features[feature])


def _follow(
    preprocessing: Preprocessing,
) -> Generator[tuple[int, bool], None, dict[int, _Gaps]]:
    """Trace both kinds of missing value for as long as steps pass cells on."""
    slots = {column: _Gaps(column) for column in range(preprocessing.n_columns)}
    start = preprocessing.n_columns
    for step in preprocessing.steps:
        inputs = [slots.get(slot) for slot in step.inputs.tolist()]
        outputs = []
        if isinstance(step, Join):
            outputs = inputs
        elif isinstance(step, Select):
            outputs = [inputs[index] for index in step.kept.tolist()]
        elif isinstance(step, Impute):
            for index, fill in zip(step.kept.tolist(), step.fills, strict=True):
                gaps = inputs[index]
                if gaps and gaps.none is None and step.gaps == "none" and fill == fill:
                    yield gaps.column, True
                outputs.append(gaps and _filled(gaps, step, fill))
        elif isinstance(step, Encode) and inputs[0]:
            yield from _known_to(step.names.tolist(), step.knows_nan, inputs[0])
        slots.update((at, gaps) for at, gaps in enumerate(outputs, start) if gaps)
        start += step.n_outputs
    return slots


def _filled(gaps: _Gaps, step: Impute, fill: Any) -> _Gaps:
    def after(cell: Any) -> Any:
        if cell is None and step.reading != "objects":
            cell = math.nan
        kind = "none" if cell is None else "nan" if cell != cell else None
        return fill if kind and step.gaps in (kind, "any") else cell

    return _Gaps(gaps.column, after(gaps.none), after(gaps.nan))


def _known_to(
    names: list[Any], knows_nan: bool, gaps: _Gaps
) -> Iterator[tuple[int, bool]]:
    """Find which kind of missing value an encoder saw in training, if any."""
    if None in names or (knows_nan and gaps.none != gaps.none):
        yield gaps.column, True
    if knows_nan and gaps.nan != gaps.nan:
        yield gaps.column, False
