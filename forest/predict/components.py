"""Run each kind of `Component` on one block of rows.

A runner's `run` passes through the trees once and returns a state. Its responses,
margins and choices all come from that state, each as a matrix of float64.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from forest._arrays import Block, Floats
from forest.core import composition as records
from forest.core.composition import Component, Reads
from forest.core.quantiles import QuantileRegression
from forest.core.schema import Schema
from forest.engine.engine import Engine, Output
from forest.errors import BadValueError, RefusedValueError
from forest.inputs.reading import read_rows
from forest.predict import native
from forest.predict.methods import methods_of
from forest.predict.pooling import TargetPool
from forest.predict.targets import inverse_of

# A block for each of the members of a schema
Blocks: TypeAlias = list[Block]
Reader: TypeAlias = Callable[[Blocks], Floats]
Record = TypeVar("Record", bound=Component)


class Runner(Generic[Record]):
    """By default the state is the responses, and the largest of them is chosen."""

    def __init__(
        self, record: Record, schema: Schema, engines: Iterator[Engine]
    ) -> None:
        self.record = record
        self.members = [runner_of(each, schema, engines) for each in record.members]
        self._prepare(schema, engines)

    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        pass

    def run(self, blocks: Blocks) -> Any:
        raise NotImplementedError

    def responses(self, state: Any) -> Floats:
        return state

    def margins(self, state: Any) -> Floats:
        raise NotImplementedError

    def choices(self, state: Any) -> Floats:
        return native.combine.first_largest(state)

    def reader(self, reads: Reads) -> Reader:
        """Return a function that gives one kind of result alone."""
        run, finish = self.run, getattr(self, reads)
        if reads == "responses" and type(self).responses is Runner.responses:
            return run
        return lambda blocks: finish(run(blocks))

    def engine_blocks(self, blocks: Blocks) -> Iterator[tuple[Engine, Block]]:
        """Give each engine, in order, with the block that it reads."""
        for member in self.members:
            yield from member.engine_blocks(blocks)


class _Trees(Runner[records.Trees]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self.engine = next(engines)
        self._read_margins = self._reader_of(Output.MARGINS)

    def run(self, blocks: Blocks) -> Floats:
        return self._read_margins(blocks)

    def responses(self, state: Floats) -> Floats:
        return self.engine.kernel.responses(state)

    def margins(self, state: Floats) -> Floats:
        return state

    def choices(self, state: Floats) -> Floats:
        cut = self.record.task.decision_cut
        if cut is None:
            return native.combine.first_largest(state)
        return native.combine.are_above(state, cut)

    def reader(self, reads: Reads) -> Reader:
        if reads == "choices":
            return super().reader(reads)
        return self._reader_of(Output[reads.upper()])

    def engine_blocks(self, blocks: Blocks) -> Iterator[tuple[Engine, Block]]:
        yield self.engine, blocks[self.record.input]

    def _reader_of(self, output: Output) -> Reader:
        engine, place = self.engine, self.record.input
        score_few = engine.kernel.score_few

        def read(blocks: Blocks) -> Floats:
            result = score_few(blocks[place], output, False)
            return engine.score(blocks[place], output) if result is None else result

        return read


class _QuantileTrees(Runner[records.Trees]):
    """A quantile forest, whose responses are its default quantile."""

    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self._engine = next(engines)
        self._pool = TargetPool.of(self._engine.layout)
        self._request = self._pool.default_of(self.record.task)

    def run(self, blocks: Blocks) -> Floats:
        leaves = self._engine.score(blocks[self.record.input], Output.LEAVES)
        return self._pool.summarize(self._request, leaves)[:, :, 0]

    def engine_blocks(self, blocks: Blocks) -> Iterator[tuple[Engine, Block]]:
        yield self._engine, blocks[self.record.input]


class _Average(Runner[records.Average]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self._readers = [member.reader("responses") for member in self.members]
        self._weights = tuple(self.record.weights.tolist())
        self._total = float(self.record.weights.sum())

    def run(self, blocks: Blocks) -> Floats:
        terms = [read(blocks) for read in self._readers]
        return native.combine.weighted_mean(terms, self._weights, self._total)


class _Vote(Runner[records.Vote]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self._readers = [member.reader("choices") for member in self.members]
        self._weights = tuple(self.record.weights.tolist())
        self._n_classes = self.record.n_classes

    def run(self, blocks: Blocks) -> Floats:
        choices = [read(blocks) for read in self._readers]
        return native.combine.tally(choices, self._weights, self._n_classes)


class _WeightedMedian(Runner[records.WeightedMedian]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        trees = self.members[0]
        assert isinstance(trees, _Trees)
        self._engine, self._place = trees.engine, trees.record.input
        self._per_tree = methods_of(trees.engine.layout)["predict_per_tree"]
        self._weights = self.record.weights[np.newaxis]

    def run(self, blocks: Blocks) -> Floats:
        values = self._per_tree.run(self._engine, blocks[self._place])
        return native.combine.weighted_median(values, self._weights)


class _Calibration(Runner[records.Calibration]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        record = self.record
        self._read = self.members[0].reader(record.reads)
        if record.logits_in is not None:
            self._read = _logit_reader(self._read, record)
        self._calibrate: Callable[[Floats], Floats]
        if isinstance(record, records.SigmoidCalibration):
            self._calibrate = native.combine.SigmoidCurves(record)
        elif isinstance(record, records.IsotonicCalibration):
            self._calibrate = native.combine.IsotonicCurves(record)
        else:
            assert isinstance(record, records.TemperatureCalibration)
            self._calibrate = partial(
                native.combine.tempered_softmax,
                inverse_temperature=record.inverse_temperature,
                takes_logarithms=record.takes_logarithms,
            )

    def run(self, blocks: Blocks) -> Floats:
        return self._calibrate(self._read(blocks))

    def reader(self, reads: Reads) -> Reader:
        if reads != "choices":
            return super().reader(reads)
        read, calibrate = self._read, self._calibrate
        choose = native.combine.first_largest
        return lambda blocks: choose(calibrate(read(blocks)))


def _logit_reader(read: Reader, record: records.Calibration) -> Reader:
    dtype = np.dtype(record.logits_in)
    least = float(np.finfo(dtype).eps)
    is_softmax = isinstance(record, records.TemperatureCalibration)

    def read_logits(blocks: Blocks) -> Floats:
        given = read(blocks).astype(dtype, copy=False)
        kept = np.minimum(np.maximum(given, least, dtype=np.float64), 1 - least)
        return np.log(kept if is_softmax else kept / (1 - kept))

    return read_logits


class _Delegate(Runner[Record]):
    """A runner whose state is that of `inner`."""

    inner: Runner[Any]

    def responses(self, state: Any) -> Floats:
        return self.inner.responses(state)

    def margins(self, state: Any) -> Floats:
        return self.inner.margins(state)

    def choices(self, state: Any) -> Floats:
        return self.inner.choices(state)


class _Threshold(_Delegate[records.Threshold]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self.inner = self.members[0]
        self._scores = getattr(self.inner, self.record.reads)

    def run(self, blocks: Blocks) -> Any:
        return self.inner.run(blocks)

    def choices(self, state: Any) -> Floats:
        record, scores = self.record, self._scores(state)
        return native.combine.apply_threshold(scores, record.positive, record.threshold)

    def reader(self, reads: Reads) -> Reader:
        if reads != "choices":
            return self.inner.reader(reads)
        read = self.inner.reader(self.record.reads)
        apply = native.combine.apply_threshold
        positive, threshold = self.record.positive, self.record.threshold
        return lambda blocks: apply(read(blocks), positive, threshold)


class _TargetTransform(Runner[records.TargetTransform]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        self._read = self.members[0].reader("responses")
        self._inverses = list(map(inverse_of, self.record.steps))

    def run(self, blocks: Blocks) -> Floats:
        values = self._read(blocks)
        for inverse in self._inverses:
            values = inverse(values)
        return values


class _SideBySide(Runner[Record]):
    """A runner whose state is a list of those of its members."""

    def run(self, blocks: Blocks) -> list[Any]:
        return [member.run(blocks) for member in self.members]

    def _join(self, reads: Reads, states: list[Any], skipped: int = 0) -> Floats:
        parts = [
            getattr(member, reads)(state)
            for member, state in zip(self.members, states, strict=True)
        ]
        return native.combine.side_by_side(parts, (skipped,) * len(parts))


class _MultiOutput(_SideBySide[records.MultiOutput]):
    def responses(self, state: list[Any]) -> Floats:
        return self._join("responses", state)

    def choices(self, state: list[Any]) -> Floats:
        return self._join("choices", state)

    def reader(self, reads: Reads) -> Reader:
        readers = [member.reader(reads) for member in self.members]
        join, skipped = native.combine.side_by_side, (0,) * len(readers)
        return lambda blocks: join([read(blocks) for read in readers], skipped)


class _OneVsRest(_SideBySide[records.OneVsRest]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        record = self.record
        self._scorers = list(map(getattr, self.members, record.reads))
        widths = map(Component.width, record.members, record.reads)
        self._skipped = tuple(width - 1 for width in widths)
        self._has_one_target = record.n_classes > 0

    def responses(self, state: list[Any]) -> Floats:
        second = self._join("responses", state, skipped=1)
        if self._has_one_target:
            return native.combine.as_distribution(second)
        return second

    def margins(self, state: list[Any]) -> Floats:
        return self._join("margins", state)

    def choices(self, state: list[Any]) -> Floats:
        parts = [score(each) for score, each in zip(self._scorers, state, strict=True)]
        scores = native.combine.side_by_side(parts, self._skipped)
        if self._has_one_target and len(parts) > 1:
            return native.combine.first_largest(scores)
        return native.combine.are_above(scores, self.record.cut)


class _Stack(_Delegate[records.Stack]):
    def _prepare(self, schema: Schema, engines: Iterator[Engine]) -> None:
        record = self.record
        self.inner = runner_of(record.final, record.final_schema, engines)
        self._readers = [
            member.reader(reads)
            for member, reads in zip(self.members, record.reads, strict=True)
        ]
        self._skipped = tuple(record.skipped)
        if (place := record.passthrough) is not None:
            n_features = schema.members[place].n_features
            self._readers.append(lambda blocks: _as_dense(blocks[place], n_features))
            self._skipped += (0,)

    def run(self, blocks: Blocks) -> Any:
        parts = [read(blocks) for read in self._readers]
        try:
            return self.inner.run(self._final_blocks(parts))
        except (RefusedValueError, BadValueError) as error:
            raise self._blame_input(error) from None

    def engine_blocks(self, blocks: Blocks) -> Iterator[tuple[Engine, Block]]:
        # This raises the error for a value that the final model does not take.
        self.run(blocks)
        yield from super().engine_blocks(blocks)
        parts = [read(blocks) for read in self._readers]
        yield from self.inner.engine_blocks(self._final_blocks(parts))

    def _final_blocks(self, parts: list[Floats]) -> Blocks:
        stacked = native.combine.side_by_side(parts, self._skipped)
        schema = self.record.final_schema
        if schema.reads_arrays_as_given:
            return [stacked] * len(schema.members)
        return list(read_rows(stacked, schema).block(0, len(stacked)))

    def _blame_input(self, error: RefusedValueError | BadValueError) -> ValueError:
        column = error.feature if isinstance(error, RefusedValueError) else error.column
        if isinstance(column, int) and isinstance(error.value, float):
            feature = column - self.record.n_stacked
            if feature >= 0 and not abs(error.value) < np.finfo(np.float32).max:
                return RefusedValueError(error.row, feature, error.value)
        return ValueError(
            f"The final estimator of this {self.record.name} does not take the value "
            f"{error.value!r}, which it was given in its column {column!r}."
        )


def _as_dense(block: Block, n_features: int) -> Floats:
    if not isinstance(block, tuple):
        return np.ascontiguousarray(block, np.float64)
    values, features, bounds = block
    dense = np.zeros((len(bounds) - 1, n_features))
    dense[np.repeat(np.arange(len(dense)), np.diff(bounds)), features] = values
    return dense


_RUNNERS: dict[type[Component], type[Runner[Any]]] = {
    records.Trees: _Trees,
    records.Average: _Average,
    records.Vote: _Vote,
    records.WeightedMedian: _WeightedMedian,
    records.SigmoidCalibration: _Calibration,
    records.IsotonicCalibration: _Calibration,
    records.TemperatureCalibration: _Calibration,
    records.Threshold: _Threshold,
    records.TargetTransform: _TargetTransform,
    records.MultiOutput: _MultiOutput,
    records.OneVsRest: _OneVsRest,
    records.Stack: _Stack,
}


def runner_of(
    record: Component, schema: Schema, engines: Iterator[Engine]
) -> Runner[Any]:
    """Make a component ready to run, taking the engines of its leaves in order."""
    if type(record) is records.Trees and isinstance(record.task, QuantileRegression):
        return _QuantileTrees(record, schema, engines)
    return _RUNNERS[type(record)](record, schema, engines)
