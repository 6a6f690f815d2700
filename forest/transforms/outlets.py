"""Work out where each read puts its values in a block."""

from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from typing import TYPE_CHECKING

from forest.transforms import native
from forest.transforms.expressions import ColumnRead, Computed, Expression, Lookup

if TYPE_CHECKING:
    from forest.transforms._transform import Assembly, Operations

# CSR blocks are quicker when at most this share of the features is stored.
_SPARSE_SHARE = 0.25


class Outlets:
    """The runs of adjacent features that come from one read, for one block.

    `absent` is the value of an entry that a CSR block does not store.

    Attributes
    ----------
    reads : list of ColumnRead
        The one behind each outlet.
    is_sparse : bool
    max_entries : int
        The most that a row of a CSR block stores.
    row_bytes : int
    """

    def __init__(
        self,
        features: Sequence[Expression],
        *,
        may_be_sparse: bool,
        must_be_sparse: bool = False,
        absent: float = 0.0,
    ) -> None:
        features = [
            _relative_to(absent, each.as_floats(), always=must_be_sparse)
            if isinstance(each, Lookup)
            else each
            for each in features
        ]
        self.reads: list[ColumnRead] = []
        self._outlets: list[tuple[int, int, int]] = []
        # The entries that each code of each outlet puts in a row, as CSR
        self._row_bounds = [0]
        self._features: list[int] = []
        self._values: list[float] = []
        self.max_entries = 0
        for read, run in groupby(enumerate(features), lambda item: read_of(item[1])):
            self._add(read, list(run))

        self._background = [
            each.default if isinstance(each, Lookup) else absent for each in features
        ]
        self.is_sparse = must_be_sparse or (
            may_be_sparse
            and self.max_entries <= _SPARSE_SHARE * len(features)
            and all(are_same(value, absent) for value in self._background)
        )
        self.row_bytes = 12 * self.max_entries if self.is_sparse else 8 * len(features)

    def assembly(self, numbers: Mapping[ColumnRead, int]) -> "Assembly":
        """Compile the outlets, once every read of the program has its number."""
        outlets = zip(self.reads, self._outlets, strict=True)
        return native.transform.Assembly(
            [(numbers[read], *outlet) for read, outlet in outlets],
            self._row_bounds,
            self._features,
            self._values,
            self._background,
            self.max_entries,
            self.is_sparse,
        )

    def _add(self, read: ColumnRead, run: list[tuple[int, Expression]]) -> None:
        self.reads.append(read)
        self._outlets.append((run[0][0], len(self._row_bounds) - 1, read.n_codes))
        rows: list[list[tuple[int, float]]] = [[] for _ in range(read.n_codes)]
        for feature, expression in run:
            if isinstance(expression, Lookup):
                for code, value in expression.listed.items():
                    rows[code].append((feature, value))
        for row in rows:
            self._row_bounds.append(self._row_bounds[-1] + len(row))
        for feature, value in chain.from_iterable(rows):
            self._features.append(feature)
            self._values.append(value)
        self.max_entries += max(map(len, rows), default=1)


def operations_of(reads: list[ColumnRead]) -> "Operations":
    """Compile what is done to each of these reads."""
    return native.transform.Operations(read.all_operations() for read in reads)


def read_of(expression: Expression) -> ColumnRead:
    if isinstance(expression, Computed):
        return ColumnRead(
            expression.column,
            expression.operations,
            stage=expression.stage,
            hashed=expression.hashed,
        )
    return expression.read


def _relative_to(absent: float, expression: Lookup, *, always: bool) -> Lookup:
    """Make `absent` a table's default. Unless `always`, only if it stays small."""
    if are_same(expression.default, absent):
        return expression
    codes = range(expression.read.n_codes)
    if len(codes) > 4 * len(expression.listed) + 8 and not always:
        return expression
    listed = {code: expression.listed.get(code, expression.default) for code in codes}
    return Lookup(expression.read, absent, listed)


def are_same(one: float, other: float) -> bool:
    return one == other or (one != one and other != other)
