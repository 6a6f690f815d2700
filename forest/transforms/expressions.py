"""Expressions that give a value from one column, built up step by step.

The column is a raw one, or an output of a `Stage` that mixes other expressions. A value
is either `Computed` from it by a chain of operations or, once an encoder has seen it, a
`Lookup`: one of finitely many, which later steps work out in advance.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np

from forest._arrays import Array, expand_runs
from forest.core.combinations import KnownHashes
from forest.core.steps import Encode
from forest.transforms import native
from forest.transforms.faults import Fault
from forest.transforms.operations import NO_NAN, Gap, Kind, Operation, round_to
from forest.transforms.stages import Mixer, SparseMixer, Stage
from forest.transforms.values import Unlisted, Vocabulary

_LEAVE_CELLS_AS_GIVEN = {Kind.FILL, Kind.REFUSE_NAN, Kind.REFUSE_INFINITY}
_CAN_LEAVE_THE_REALS = {Kind.CALL, Kind.BOX_COX, Kind.BY_SIGN, Kind.IF_STORED}
# A cell for each `Unlisted` code. All but the first two equal no name.
_TEXT, _NUMBER, _UNHASHABLE = object(), object(), object()
_STAND_INS = [math.nan, None, _TEXT, _NUMBER, math.inf, _UNHASHABLE]


@dataclass(eq=False)
class ColumnRead:
    """One reading of a column: as numbers, as codes of a vocabulary, or as hashes.

    Attributes
    ----------
    column : int
    operations : tuple of Operation
    vocabulary : Vocabulary or None
    faults : array
        The `Fault` of each of its codes, or 0. A read that ends in numbers has none.
    categories : list
        The names that its encoder knows.
    stage : Stage or None
        The one among whose outputs `column` counts, if it is not a raw column.
    takes_any_type : bool
        Whether it only looks for missing values, in a column of unknown type.
    hashed : KnownHashes or None
        Present if its cells are categories that are read as their hashes.
    """

    column: int
    operations: tuple[Operation, ...] = ()
    vocabulary: Vocabulary | None = None
    faults: Array = field(default_factory=partial(np.zeros, 0))
    categories: list[object] = field(default_factory=list)
    stage: Stage | None = None
    takes_any_type: bool = False
    hashed: KnownHashes | None = None

    @property
    def reading(self) -> Vocabulary | KnownHashes | None:
        """What its cells are matched against, unless they are numbers."""
        return self.hashed or self.vocabulary

    @property
    def n_codes(self) -> int:
        return len(self.faults)

    def all_operations(self) -> list[Operation]:
        operations = []
        is_derived = self.stage is not None
        for operation in _for_numbers(self.operations):
            is_derived |= operation.kind in _CAN_LEAVE_THE_REALS
            if is_derived and operation.fault:
                # The logarithm of -1 is NaN, though its cell is not missing.
                operation = operation._replace(fault=Fault.UNDEFINED)
            operations.append(operation)
        if self.faults.any():
            operations.append(Operation(Kind.REFUSE_CODES, table=self.faults))
        return operations


class Computed(NamedTuple):
    """A column after some operations."""

    column: int
    operations: tuple[Operation, ...] = ()
    may_hold_none: bool = False
    stage: Stage | None = None
    hashed: KnownHashes | None = None

    @property
    def is_as_given(self) -> bool:
        """Whether it holds the user's own cells, some of them perhaps filled in."""
        return self.stage is None and _as_given(self.operations)

    def then(self, *operations: Operation) -> "Computed":
        # Arithmetic would pass on the NaN that stands for None.
        start = self if _as_given(operations) else self.as_floats()
        return start._replace(operations=(*start.operations, *operations))

    def as_floats(self) -> "Computed":
        """Turn None into NaN."""
        if not self.may_hold_none:
            return self
        fill = Operation(Kind.FILL, gap=Gap.NONE, fill=math.nan)
        return Computed(self.column, (*self.operations, fill))

    def flag_objects(self, flag: Operation) -> "Expression":
        """Flag the missing values of a column that may hold text."""
        if not self.is_as_given:
            return self.then(flag)
        markers = [flag.marker] if flag.gap == Gap.MARKER else []
        read, cells = self._read_as_names(markers)
        return _flags_of(read, cells, flag)

    def encode(self, step: Encode) -> list["Lookup"]:
        names = step.names.tolist()
        if self.is_as_given:
            start = self
            if None in names:  # So nothing made NaN of it, as pandas does in text only.
                kept = (
                    each for each in self.operations if not _makes_nan_of_none(each)
                )
                start = self._replace(operations=tuple(kept))
            read, cells = start._read_as_names(names)
            read.categories = [name for name in names if name is not None]
        else:
            numbers = sorted({name for name in names if isinstance(name, int | float)})
            find = Operation(Kind.FIND, table=np.array(numbers, dtype=np.float64))
            cells = [*numbers, math.nan, math.nan, _NUMBER, _NUMBER, math.inf]
            read = ColumnRead(self.column, (*self.operations, find), stage=self.stage)
            read.faults = np.zeros(len(cells))
        return _look_up(read, cells, step)

    def _read_as_names(
        self, names: Sequence[object]
    ) -> tuple[ColumnRead, list[object]]:
        """Return a read of codes, and what the operations make of each code's cell."""
        fills = [each for each in self.operations if each.kind == Kind.FILL]
        markers = [fill.marker for fill in fills if fill.gap == Gap.MARKER]
        vocabulary = Vocabulary([*names, *markers])
        cells: list[object] = [*vocabulary.names, *_STAND_INS]
        faults = np.zeros(len(cells))
        cells = _apply_to_cells(self.operations, cells, faults)
        return ColumnRead(self.column, (), vocabulary, faults), cells


class Lookup(NamedTuple):
    """A value for each of a read's codes: `default`, unless it is in `listed`.

    `texts` has the codes whose value is text, which only an encoder can take.
    """

    read: ColumnRead
    default: float
    listed: dict[int, float]
    texts: Mapping[int, str] = MappingProxyType({})

    @property
    def column(self) -> int:
        return self.read.column

    @property
    def stage(self) -> Stage | None:
        return self.read.stage

    def then(self, *operations: Operation) -> "Lookup":
        fills_text = any(isinstance(each.fill, str) for each in operations)
        if (self.texts or fills_text) and _as_given(operations):
            cells = _apply_to_cells(operations, self._cells(), self.read.faults)
            return _lookup_of(self.read, cells)
        self.as_floats()  # for the errors that it raises
        values = [*self.listed.values(), self.default]
        for operation in _for_numbers(operations):
            if operation.kind < Kind.REFUSE_NAN:
                row = np.array([values])
                native.transform.Operations([[operation]]).run(row)
                values = row[0].tolist()
            else:
                is_refused = [_is_refused(value, operation) for value in values]
                self._refuse(is_refused, operation.fault)
        return Lookup(
            self.read, values.pop(), dict(zip(self.listed, values, strict=True))
        )

    def as_floats(self) -> "Lookup":
        """Mark the cells that have become text as errors."""
        if not self.texts:
            return self
        for code in self.texts:
            self.read.faults[code] = self.read.faults[code] or Fault.NOT_A_NUMBER
        return Lookup(self.read, self.default, self.listed)

    def flag_objects(self, flag: Operation) -> "Lookup":
        return _flags_of(self.read, self._cells(), flag)

    def encode(self, step: Encode) -> list["Lookup"]:
        return _look_up(self.read, self._cells(), step)

    def _cells(self) -> list[object]:
        values = self.listed | dict(self.texts)
        return [values.get(code, self.default) for code in range(self.read.n_codes)]

    def _refuse(self, is_refused: list[bool], fault: int) -> None:
        if any(is_refused):
            faults = self.read.faults
            refused = np.full(len(faults), is_refused.pop())
            refused[list(self.listed)] = is_refused
            vocabulary = self.read.vocabulary
            if vocabulary is not None and fault != Fault.TOO_LARGE:
                # The cell is not missing itself: its encoder has made NaN of it.
                for code in map(vocabulary.unlisted, (Unlisted.TEXT, Unlisted.NUMBER)):
                    if refused[code] and not faults[code]:
                        faults[code] = Fault.UNSEEN
            faults[(faults == 0) & refused] = fault


Expression: TypeAlias = Computed | Lookup


def mix(
    mixer: Mixer,
    inputs: Sequence[Expression],
    players: Sequence[int] | None = None,
    *,
    takes_columns: bool = False,
    sparse_mixer: SparseMixer | None = None,
) -> list[Computed]:
    """Return the outputs of a stage that gives these values to a mixer."""
    depth = max((each.stage.depth for each in inputs if each.stage), default=0)
    stage = Stage(mixer, inputs, depth + 1, players, takes_columns, sparse_mixer)
    return [Computed(output, stage=stage) for output in range(mixer.n_outputs)]


def _makes_nan_of_none(operation: Operation) -> bool:
    is_fill = operation.kind == Kind.FILL and operation.gap == Gap.NONE
    return is_fill and operation.fill != operation.fill


def _as_given(operations: Sequence[Operation]) -> bool:
    return all(operation.kind in _LEAVE_CELLS_AS_GIVEN for operation in operations)


def _apply_to_cells(
    operations: Sequence[Operation], cells: list[object], faults: Array
) -> list[object]:
    """Fill the cell of each code, and note in `faults` the codes that are errors."""
    for operation in operations:
        if operation.kind == Kind.FILL:
            cells = [operation.fill if _is_gap(c, operation) else c for c in cells]
        else:
            refused = [_is_refused(cell, operation) for cell in cells]
            faults[(faults == 0) & refused] = operation.fault
    return cells


def _lookup_of(read: ColumnRead, cells: Sequence[object]) -> Lookup:
    numbers, texts = {}, {}
    for code, cell in enumerate(cells):
        if isinstance(cell, str):
            texts[code] = cell
        elif isinstance(cell, int | float):
            numbers[code] = float(cell)
    return Lookup(read, math.nan, numbers, texts)


def _flags_of(read: ColumnRead, cells: Sequence[object], flag: Operation) -> Lookup:
    gaps = {code: 1.0 for code, cell in enumerate(cells) if _is_gap(cell, flag)}
    return Lookup(read, 0.0, gaps)


def _is_gap(cell: object, operation: Operation) -> bool:
    if operation.gap == Gap.MARKER:
        return bool(cell == operation.marker)
    if cell is None:
        return operation.gap != Gap.NAN
    return cell != cell and operation.gap != Gap.NONE


def _is_refused(cell: object, operation: Operation) -> bool:
    if not isinstance(cell, float):
        return False
    if operation.kind == Kind.REFUSE_NAN:
        return cell != cell
    if operation.kind == Kind.REFUSE_OUTSIDE:
        return cell < operation.low or cell > operation.high
    return abs(cell) > 1e4 and math.isinf(round_to(cell, operation.size))


def _for_numbers(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Restate operations that may speak of text for a read that holds none."""
    for operation in operations:
        if isinstance(operation.marker, str):
            operation = operation._replace(marker=math.nan)
        if isinstance(operation.fill, int | float):
            yield operation
            continue
        yield operation._replace(fill=math.nan)
        if operation.fill is not None:
            yield NO_NAN


def _look_up(read: ColumnRead, cells: Sequence[object], step: Encode) -> list[Lookup]:
    """Give the encoder's outputs for the cell that each code has become."""
    names = step.names.tolist()
    row_of = {name: row for row, name in enumerate(names)}
    nan_row, unseen_row = len(names), len(names) + 1
    tells_none = step.tells_none and not step.none_as_nan
    row_of.setdefault(None, unseen_row if tells_none else nan_row)
    rows = np.array([row_of.get(c, unseen_row) if c == c else nan_row for c in cells])

    faults = read.faults
    is_text = {isinstance(name, str) for name in names if name is not None}
    are_numbers = all(isinstance(name, int | float | None) for name in names)
    for code in np.flatnonzero((rows >= nan_row) & (faults == 0)).tolist():
        cell = cells[code]
        if rows[code] == nan_row:
            if step.refuses_missing or (step.refuses_unseen and not step.knows_nan):
                faults[code] = Fault.MISSING
        elif cell is _UNHASHABLE:
            faults[code] = Fault.NOT_A_CATEGORY
        elif cell is _TEXT and is_text and are_numbers:
            faults[code] = Fault.NOT_A_NUMBER
        elif cell is _NUMBER and is_text == {True}:
            # Most likely a code, which would pass silently for an unseen name.
            faults[code] = Fault.NOT_A_NAME
        elif cell == math.inf and not step.allows_infinity:
            faults[code] = Fault.TOO_LARGE
        elif step.refuses_unseen:
            faults[code] = Fault.NONE_IS_UNSEEN if cell is None else Fault.UNSEEN

    lengths = np.diff(step.bounds)[rows]
    entries, _ = expand_runs(step.bounds[rows], lengths)
    default = -0.0 if step.is_sparse else 0.0
    outputs = [Lookup(read, default, {}) for _ in range(step.width)]
    for code, output, value in zip(
        np.repeat(np.arange(len(cells)), lengths).tolist(),
        step.columns[entries].tolist(),
        step.values[entries].tolist(),
        strict=True,
    ):
        outputs[output].listed[code] = value
    if step.labels is None:
        return outputs
    labelled = []
    for output in outputs:
        labels = np.full(len(cells), math.nan, object)
        places = np.array(list(output.listed.values()), np.intp)
        labels[list(output.listed)] = step.labels[places]
        labelled.append(_lookup_of(read, labels.tolist()))
    return labelled
