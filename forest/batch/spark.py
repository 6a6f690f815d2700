"""Score a lazy Spark frame."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from forest._runtime.files import StrPath, replacing
from forest.batch.api import as_forest
from forest.batch.background import with_background_read
from forest.batch.io.streams import ArrowStream
from forest.batch.io.writers import make_writer
from forest.batch.job import Destination
from forest.batch.options import Options, levels_of, names_of_offsets, names_to_keep
from forest.batch.parts import clear_for_bad_rows, part_in
from forest.batch.provenance import checksum_of
from forest.batch.scoring import PieceScorer
from forest.conversion import load
from forest.explain.groups import Groups
from forest.explain.ranking import Direction
from forest.model import Forest

_NAME = "The frame"
# The models that one of Spark's Python workers keeps open between its tasks
_MAX_OPEN_MODELS = 8

_shipped: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def score_spark(
    model: Any,
    frame: Any,
    *,
    keep: str | Iterable[str] | None = None,
    keep_all: bool = False,
    reasons: int = 0,
    direction: Direction = "both",
    background: Any = None,
    groups: Groups | None = None,
    base_margin: str | Iterable[str] | None = None,
    quantiles: float | Sequence[float] | None = None,
    interval: float | None = None,
    bad_rows: StrPath | None = None,
) -> Any:
    """Score a Spark data frame lazily, with a thread for each of a task's cores.

    The executors need this package, but not the library that trained the model.

    Parameters
    ----------
    model : Forest, path or fitted model
        As in `score_file`. Each executor receives it once, as a file that all of its
        Python workers map and share.
    frame : pyspark.sql.DataFrame
        Only the model's columns and the kept ones are read.
    keep, keep_all, reasons, direction, background, groups
        As in `score_file`.
    base_margin, quantiles, interval
        As in `score_file`.
    bad_rows : path, optional
        Set bad rows aside in this folder, and score the rest. Each partition writes its
        part when it is computed, so the executors must see the folder at the same path.
        The parts of an earlier run are removed by this call.

    Returns
    -------
    pyspark.sql.DataFrame
        With the columns that `score_file` writes.

    Raises
    ------
    ValueError
        If a column is absent. A bad value fails the task that reads it.

    Examples
    --------
    >>> frame = spark.read.parquet("customers")  # doctest: +SKIP
    >>> scores = forest.score_spark("churn.forest", frame, keep="id")  # doctest: +SKIP
    >>> scores.write.parquet("scores")  # doctest: +SKIP
    """
    if not hasattr(type(frame), "mapInArrow"):
        raise ValueError(f"Expected a Spark DataFrame, got {type(frame).__name__}.")
    if bad_rows is not None and frame.isStreaming:
        raise ValueError(
            "bad_rows cannot be used with a streaming DataFrame, because each "
            "micro-batch would replace the bad rows of the last. Call score_spark in "
            "foreachBatch, with a folder for each micro-batch."
        )
    from pyspark.sql.functions import spark_partition_id
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    model, header = as_forest(model), frame.columns
    options = Options(
        keep=names_to_keep(keep),
        all_columns=tuple(header) if keep_all else (),
        reasons=reasons,
        direction=direction,
        background=background,
        groups=groups,
        base_margin=names_of_offsets(base_margin),
        quantiles=levels_of(quantiles),
        interval=interval,
    )
    options = with_background_read(model, options)
    scorer = PieceScorer(model, options)
    positions = scorer.needs.locate(header, _NAME, lenient=False)
    fields = frame.schema.fields
    # The types of the columns that are added do not depend on those of the input.
    given = pa.schema((header[place], pa.null()) for place in positions.all)
    stream = ArrowStream.of_batches(given, [], _NAME)
    [empty], _ = scorer.score_stream(stream, 1, sets_aside=False)
    added = _signed(empty).drop_columns(options.kept).schema
    schema = StructType(
        [*(fields[place] for place in positions.kept), *from_arrow_schema(added)]
    )

    task = _Task(_ship(model, frame.sparkSession), options, given.names)
    if bad_rows is not None:
        destination = clear_for_bad_rows(bad_rows)
        task = replace(task, bad_rows=destination)
    # By position, because Spark reads the dots and backticks in a name as syntax.
    numbered = frame.toDF(*(f"c{place}" for place in range(len(header))))
    # A task can take several partitions, as after `coalesce`, so its own number would
    # not tell them apart.
    chosen = numbered.select(*(f"c{at}" for at in positions.all), spark_partition_id())
    return chosen.mapInArrow(task.score, schema)


@dataclass(frozen=True)
class _Task:
    """What Spark sends with each task. The model is only named."""

    file_name: str
    options: Options
    columns: list[str]
    bad_rows: Destination | None = None

    def score(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import SparkFiles, TaskContext

        batches = (batch for batch in batches if batch.num_rows)
        first = next(batches, None)
        if first is None:
            return
        number = first.columns[-1][0].as_py()
        names = self.columns
        named = (
            pa.record_batch(b.columns[:-1], names) for b in chain([first], batches)
        )
        schema = pa.schema(zip(names, first.schema.types, strict=False))
        stream = ArrowStream.of_batches(schema, named, f"Partition {number}")
        scorer = PieceScorer(_open(SparkFiles.get(self.file_name)), self.options)
        _, results = scorer.score_stream(
            stream, TaskContext.get().cpus(), sets_aside=self.bad_rows is not None
        )
        with closing(results), ExitStack() as stack:
            if self.bad_rows is None:
                yield from (_signed(scored) for [scored] in results)
                return
            # The part appears whole, so a task that runs twice repeats no row.
            part = part_in(self.bad_rows.path, number, number + 1, self.bad_rows.format)
            file = stack.enter_context(replacing(part.path))
            writer = make_writer(file, part.format, scorer.bad_names, excel=False)
            for scored, bad in results:
                writer.write(writer.encode(bad))
                yield _signed(scored)
            writer.finish()


def _signed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Spark has no unsigned integers, which a classifier's labels can be."""
    columns = [
        each.cast(pa.int64()) if pa.types.is_unsigned_integer(each.type) else each
        for each in batch.columns
    ]
    return pa.record_batch(columns, batch.schema.names)


def _ship(model: Forest, session: Any) -> str:
    """Have each executor fetch the model's file, and return its name there."""
    name = f"forest-{checksum_of(model)}.forest"
    names = _shipped.setdefault(session, set())
    if name not in names:
        path = Path(_outbox().name, name)
        if not path.exists():
            model.save(path)
        session.addArtifacts(str(path), file=True)
        names.add(name)
    return name


@cache
def _outbox() -> TemporaryDirectory[str]:
    """This lasts as long as the process, because an executor may join at any time."""
    return TemporaryDirectory(prefix="forest-")


@lru_cache(_MAX_OPEN_MODELS)
def _open(path: str) -> Forest:
    return load(path)
