"""Compile a schema, for one kind of input, into tables for `_transform.pyx`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from weakref import WeakKeyDictionary, proxy

import numpy as np

from forest._arrays import Array, Block
from forest._runtime.loading import cached_property
from forest.core.schema import Schema
from forest.transforms import native
from forest.transforms.chains import Chain, is_chain
from forest.transforms.credit import FeatureSources, find_sources, main_column
from forest.transforms.expressions import ColumnRead, Computed, Expression
from forest.transforms.faults import RefusedReadError
from forest.transforms.features import find_features
from forest.transforms.outlets import Outlets, operations_of, read_of
from forest.transforms.stages import Stage, stages_behind
from forest.transforms.tracing import Signature
from forest.transforms.whole_numbers import Widener

_PROGRAMS_PER_MODEL = 16
# What the stages hold at a time, so that it stays in the second cache
_TILE_BYTES = 384 << 10


class Program:
    """How to get a block of features from raw columns. Threads may share it.

    Attributes
    ----------
    reads : list of ColumnRead
        What to read from the raw columns.
    runner : Runner
        What to do with it.
    chain : Chain or None
        A quicker way than `runner` for blocks of many rows, which `run` takes.
    is_sparse : bool
        Whether blocks are CSR.
    needs_sparse : bool
        Whether they must be, because NaN has a meaning of its own there.
    row_bytes : int
    has_spare_lists : bool
        Whether the model has lists of categories that fit none of the columns.
    """

    def __init__(self, schema: Schema, signature: Signature) -> None:
        slots, guards, self.has_spare_lists = find_features(schema, signature)
        self.needs_sparse = schema.stored_nan == "highest" and slots[0].form == "sparse"
        self._features = features = [slot.expression for slot in slots]
        stages = stages_behind([*features, *guards])
        blocks = [
            Outlets(stage.inputs, may_be_sparse=stage.mixer.takes_sparse)
            for stage in stages
        ]
        absent = math.nan if schema.absent_entry == "missing" else 0.0
        may_be_sparse = (
            schema.stored_nan == "missing" and schema.absent_entry != "refused"
        )
        is_plain = not (self.needs_sparse or guards)
        last = None
        if not (is_plain and _are_all_outputs_of_a_stage(features)):
            last = Outlets(
                features,
                absent=absent,
                may_be_sparse=may_be_sparse,
                must_be_sparse=self.needs_sparse,
            )
        self.is_sparse = last is not None and last.is_sparse
        self._link(stages, blocks, last, list(map(read_of, guards)))
        self.chain = None
        if is_plain and is_chain(stages, features):
            whole = Chain(
                stages,
                features,
                sparse_input=signature.form == "sparse",
                may_be_sparse=may_be_sparse,
                absent=absent,
            )
            if whole.is_quicker:
                self.chain = whole
                self.is_sparse, self.row_bytes = whole.is_sparse, whole.row_bytes()
        # The mixer whose inputs are the reads themselves, which then need no layout
        self._only_mixer = None
        if last is None and len(stages) == 1 and stages[0].takes_columns:
            are_reads = all(isinstance(each, Computed) for each in stages[0].inputs)
            self._only_mixer = stages[0].mixer if are_reads else None

    def _link(
        self,
        stages: list[Stage],
        blocks: list[Outlets],
        last: Outlets | None,
        guards: list[ColumnRead],
    ) -> None:
        """Number the reads, those of raw columns first, and build the runner."""
        every_block = blocks if last is None else [*blocks, last]
        reads_of: dict[Stage | None, list[ColumnRead]] = {
            stage: [] for stage in (None, *stages)
        }
        for read in dict.fromkeys(chain(*(each.reads for each in every_block), guards)):
            reads_of[read.stage].append(read)
        self.reads = reads_of[None]
        self._all_reads = list(chain.from_iterable(reads_of.values()))
        numbers = {read: number for number, read in enumerate(self._all_reads)}
        mixings = tuple(
            native.transform.Mixing(
                block.assembly(numbers),
                stage.mixer,
                [read.column for read in reads_of[stage]],
                operations_of(reads_of[stage]),
            )
            for stage, block in zip(stages, blocks, strict=True)
        )
        n_values = len(numbers) + sum(stage.mixer.n_outputs for stage in stages)
        self.row_bytes = 8 * n_values + sum(block.row_bytes for block in every_block)
        tile_rows = 0
        if stages and last is not None and not last.is_sparse:
            # An odd number of cache lines for each read spreads them over the cache.
            tile_rows = 8 * (_TILE_BYTES // (8 * self.row_bytes) | 1)
            self.row_bytes = 8 * len(self.reads) + last.row_bytes
        self._operations = operations_of(self.reads)
        self.runner = native.transform.Runner(
            self._operations,
            mixings,
            None if last is None else last.assembly(numbers),
            tile_rows,
        )

    def run(self, values: Array) -> Block:
        """Return the block for a row of values for each read.

        They may be changed, unless they are a view. A `RefusedReadError` always names
        one of `reads`.
        """
        if self.chain is not None:
            return self.chain.run(values.T)
        values = np.require(values, np.float64, ["C", "A", "W", "O"])
        if self._only_mixer is not None:
            if refusal := self._operations.run(values):
                raise RefusedReadError(*refusal)
            return self._only_mixer(values.T)
        try:
            return self.runner.run(values)
        except RefusedReadError as refused:
            read = self._all_reads[refused.read]
            if read.stage is not None:
                column = main_column(read.stage, read.column)
                refused.read = [each.column for each in self.reads].index(column)
            raise

    @cached_property
    def sources(self) -> FeatureSources:
        """The raw columns behind each feature."""
        return find_sources(self._features)


def _are_all_outputs_of_a_stage(features: list[Expression]) -> bool:
    """Tell whether a mixer's result can go to the trees as it is."""
    stage = features[0].stage
    if stage is None or stage.mixer.n_outputs != len(features):
        return False
    return all(f == Computed(output, stage=stage) for output, f in enumerate(features))


_compilers: WeakKeyDictionary[Schema, Callable[[Signature], Program]] = (
    WeakKeyDictionary()
)


def program_for(schema: Schema, signature: Signature) -> Program:
    """Compile a program, or fetch the one made for the same kind of input."""
    compiler = _compilers.get(schema)
    if compiler is None:
        compiler = _compilers[schema] = _new_compiler(proxy(schema))
    return compiler(signature)


def _new_compiler(schema: Schema) -> Callable[[Signature], Program]:
    remember = lru_cache(_PROGRAMS_PER_MODEL)
    compile_, widener = remember(partial(Program, schema)), Widener(schema)
    return remember(lambda signature: compile_(widener.widen(signature)))


def general_program(schema: Schema) -> Program:
    """Return the program for columns that may hold anything, as those of dicts do."""
    return program_for(schema, Signature.untyped(schema.n_columns))


def feature_sources(schema: Schema) -> FeatureSources:
    """Return the raw columns behind each of the trees' features, with their shares."""
    if schema.preprocessing is not None:
        return general_program(schema).sources
    bounds = np.arange(schema.n_features + 1)
    return FeatureSources(
        bounds, bounds[:-1], np.ones(schema.n_features), bounds[:-1], {}
    )
