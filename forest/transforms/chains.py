"""Run wide stages on whole matrices, where each feeds only the next.

A `Runner` keeps every value in a column of its own, so it transposes what goes in and
out of a stage, and makes a sparse result dense. That is wasted where all columns are
treated alike, as they are around a PCA or a Normalizer that takes all the features.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from forest._arrays import Block
from forest.transforms import native
from forest.transforms.credit import main_column
from forest.transforms.expressions import Computed, Expression
from forest.transforms.faults import RefusedReadError
from forest.transforms.operations import Operation
from forest.transforms.outlets import Outlets, are_same, operations_of, read_of
from forest.transforms.stages import Stage

_WIDE = 32  # the inputs of a stage from which a chain is quicker for dense rows
_TILE_BYTES = 256 << 10


class Chain:
    """Stages in a row, with a link before, between and after them.

    Attributes
    ----------
    takes_csr : bool
        Whether `run` must be given a CSR block, with a column for each read.
    is_sparse : bool
        Whether the result is CSR.
    is_quicker : bool
        Than a `Runner`, which suits narrow stages.
    """

    def __init__(
        self,
        stages: list[Stage],
        features: Sequence[Expression],
        *,
        sparse_input: bool,
        may_be_sparse: bool,
        absent: float,
    ) -> None:
        self._stages = stages
        self._links = [_link(features, stages[-1], may_be_sparse, absent)]
        # Whether a stage may be given CSR depends on all that follows it.
        for stage, source in zip(stages[::-1], [*stages[-2::-1], None], strict=True):
            keeps_csr = stage.sparse_mixer is not None and self._links[0].takes_csr
            takes_csr = keeps_csr or stage.mixer.takes_sparse
            self._links.insert(0, _link(stage.inputs, source, takes_csr, -0.0))
        self.takes_csr = sparse_input and self._links[0].takes_csr
        self._n_reads = len(self._links[0].columns)
        sizes = self._sizes(self._n_reads)
        self.is_sparse = sizes[-1].is_sparse
        self.is_quicker = any(size.is_sparse for size in sizes) or any(
            len(stage.inputs) >= _WIDE for stage in stages
        )
        self._tile_rows = None
        if not any(size.is_sparse for size in sizes):
            self._tile_rows = _TILE_BYTES // (8 * max(n for n, _ in sizes)) + 8

    def row_bytes(self, n_entries: int | None = None) -> int:
        """Return the memory for a row, which has at most `n_entries` if it is CSR."""
        sizes = self._sizes(self._n_reads if n_entries is None else n_entries)
        if self._tile_rows is not None:
            return 8 * (sizes[0].n_values + sizes[-1].n_values)
        return 12 * sum(size.n_values for size in sizes)

    def run(self, block: Block) -> Block:
        """Return the features for a column of each read. Only CSR may be changed."""
        if isinstance(block, tuple) or self._tile_rows is None:
            return self._run(block, 0)
        result = np.empty((len(block), self._links[-1].width))
        for start in range(0, len(block), self._tile_rows):
            rows = slice(start, start + self._tile_rows)
            result[rows] = self._run(block[rows], start)
        return result

    def _run(self, block: Block, first_row: int) -> Block:
        source = None
        try:
            block = self._links[0].run(block)
            for source, link in zip(self._stages, self._links[1:], strict=True):
                block = link.run(_mixer_for(source, block)(block))
        except RefusedReadError as refused:
            refused.row += first_row
            if source is not None:
                column = main_column(source, link.columns[refused.read])
                refused.read = self._links[0].columns.index(column)
            raise
        return block

    def _sizes(self, n_entries: int) -> "list[_Size]":
        """List the size of a row after each link and each stage."""
        sizes = [_Size(n_entries if self.takes_csr else self._n_reads, self.takes_csr)]
        sizes.append(self._links[0].size_after(sizes[-1]))
        for stage, link in zip(self._stages, self._links[1:], strict=True):
            size = _Size(stage.mixer.n_outputs, is_sparse=False)
            if sizes[-1].is_sparse and stage.sparse_mixer is not None:
                n_stored = stage.sparse_mixer.most_entries(sizes[-1].n_values)
                size = _Size(n_stored, is_sparse=True)
            sizes += [size, link.size_after(size)]
        return sizes


def is_chain(stages: list[Stage], features: Sequence[Expression]) -> bool:
    """Tell whether each stage, and then the trees, read only from the one before."""
    if not stages or any(stage.takes_columns for stage in stages):
        return False
    readers = [*(stage.inputs for stage in stages), features]
    return all(
        value.stage is source
        for source, values in zip([None, *stages], readers, strict=True)
        for value in values
    )


class _Size(NamedTuple):
    n_values: int
    is_sparse: bool


class _Alike:
    """A link that does the same to every column, and leaves each in its place."""

    def __init__(
        self, values: Sequence[Expression], may_be_sparse: bool, absent: float
    ) -> None:
        self.columns = [value.column for value in values]
        self.width = len(values)
        self._copies = (
            values[0].stage is None
        )  # The caller's own array must not change.
        self._operations = operations_of([read_of(values[0])])
        zero = np.array([[-0.0]])
        is_refused = self._operations.run(zero) is not None
        keeps_absent = are_same(zero.item(), absent) and (
            math.copysign(1, absent) > 0 or bool(np.signbit(zero))
        )
        self.takes_csr = may_be_sparse and keeps_absent and not is_refused

    def size_after(self, size: _Size) -> _Size:
        return size

    def run(self, block: Block) -> Block:
        if isinstance(block, tuple):
            entries, columns, bounds = block
            if refusal := self._operations.run(entries[np.newaxis]):
                fault, _, entry = refusal
                row = int(np.searchsorted(bounds, entry, "right")) - 1
                raise RefusedReadError(fault, int(columns[entry]), row)
            return block
        matrix = block.astype(np.float64, order="C", copy=self._copies)
        if refusal := self._operations.run(matrix.reshape(1, -1)):
            row, column = divmod(refusal[2], self.width)
            raise RefusedReadError(refusal[0], column, row)
        return matrix


class _ByColumn:
    """A link that treats each column of a dense matrix by itself."""

    takes_csr = False

    def __init__(
        self, values: Sequence[Expression], may_be_sparse: bool, absent: float
    ) -> None:
        self._outlets = Outlets(values, may_be_sparse=may_be_sparse, absent=absent)
        reads = list(dict.fromkeys(self._outlets.reads))
        self.columns = [read.column for read in reads]
        self.width = len(values)
        # The first link is given a column for each read.
        self._taken = slice(None) if values[0].stage is None else np.array(self.columns)
        assembly = self._outlets.assembly({read: at for at, read in enumerate(reads)})
        self._runner = native.transform.Runner(operations_of(reads), (), assembly, 0)

    def size_after(self, size: _Size) -> _Size:
        if self._outlets.is_sparse:
            return _Size(self._outlets.max_entries, is_sparse=True)
        return _Size(self.width, is_sparse=False)

    def run(self, block: Block) -> Block:
        assert not isinstance(block, tuple)
        return self._runner.run(np.array(block.T[self._taken], np.float64, order="C"))


def _link(
    values: Sequence[Expression],
    source: Stage | None,
    may_be_sparse: bool,
    absent: float,
) -> _Alike | _ByColumn:
    """`absent` is what an entry means that CSR leaves out, to whatever reads it."""
    keeps_places = source is None or (
        [value.column for value in values] == list(range(source.mixer.n_outputs))
    )
    if keeps_places and _are_alike(values):
        return _Alike(values, may_be_sparse, absent)
    return _ByColumn(values, may_be_sparse, absent)


def _are_alike(values: Sequence[Expression]) -> bool:
    first = values[0]
    if not isinstance(first, Computed) or _use_a_table(first.operations):
        return False
    return all(
        isinstance(value, Computed) and value.operations == first.operations
        for value in values
    )


def _use_a_table(operations: Sequence[Operation]) -> bool:
    """A table belongs to one column, and cannot be compared with ==."""
    return any(
        each.table is not None or any(map(_use_a_table, each.branches))
        for each in operations
    )


def _mixer_for(stage: Stage, block: Block) -> Callable[[Block], Block]:
    if isinstance(block, tuple) and stage.sparse_mixer is not None:
        return stage.sparse_mixer.of_csr
    return stage.mixer
