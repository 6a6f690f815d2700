"""Read the rows that a run's reasons compare with."""

import os
import warnings
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from forest.batch.errors import InputError
from forest.batch.io.finding import find_inputs
from forest.batch.io.formats import format_in
from forest.batch.io.reading import read_all
from forest.batch.options import Background, Options
from forest.batch.scoring import PieceScorer
from forest.batch.summary import by_column
from forest.model import Forest

# It is held in memory, and sent to each worker of a cluster.
MAX_BACKGROUND_ROWS = 1_000_000


def with_background_read(model: Forest, options: Options) -> Options:
    """Replace the path or the rows that the user gave with a `Background`."""
    given = options.background
    if given is None or isinstance(given, Background):
        return options
    if not isinstance(given, str | os.PathLike):
        return replace(options, background=Background.of(given, is_from_file=False))
    try:
        table = _read_table(model, os.fspath(given), options)
    except InputError as error:
        raise InputError(f"The background cannot be used. {error}") from None
    return replace(options, background=Background.of(table, is_from_file=True))


def _read_table(model: Forest, path: str, options: Options) -> pa.Table:
    """Read the model's columns just as those of an input are read."""
    reading = Options(
        input_format=None if format_in(path) else options.input_format,
        encoding=options.encoding,
        separator=options.separator,
        decimal=options.decimal,
        header=options.header,
        sheet=options.sheet,
    )
    scorer, files = PieceScorer(model, reading), find_inputs(path, reading.input_format)
    tables, n_rows = [], 0
    unseen: Counter[str] = Counter()
    with closing(read_all(files, scorer.needs, reading)) as pieces:
        for load in pieces:
            piece = load()
            scorer.score(piece, 1, sets_aside=False)  # This reports any bad row.
            n_rows += len(piece.places)
            unseen += piece.counts.unseen
            if n_rows > MAX_BACKGROUND_ROWS:
                raise InputError(
                    f"{path} has over {MAX_BACKGROUND_ROWS:,} rows. A random sample of "
                    "a few thousand gives nearly the same reasons."
                )
            if len(piece.places):
                columns = list(map(_with_plain_text, piece.features))
                tables.append(pa.Table.from_arrays(columns, scorer.needs.names))
    if not n_rows:
        raise InputError(f"{path} has no rows.")
    if unseen:  # The summary counts only those of the inputs.
        warnings.warn(
            f"The background {path} has categories that the model has not seen: "
            f"{by_column(unseen)}.",
            stacklevel=2,
        )
    try:
        return pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files of {path} differ in a type: {error}") from None


def _with_plain_text(cells: pa.Array) -> pa.Array:
    """Readers choose for each piece whether its text gets a dictionary."""
    kind = cells.type
    is_text = pa.types.is_dictionary(kind) and not pa.types.is_primitive(
        kind.value_type
    )
    return cells.dictionary_decode() if is_text else cells
