"""Score a lazy Dask frame."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from forest._runtime.files import StrPath, replacing
from forest.batch.api import as_forest
from forest.batch.background import with_background_read
from forest.batch.dask.shipping import import_dask, pickled_for_workers
from forest.batch.errors import InputError
from forest.batch.io.arrays import from_texts
from forest.batch.io.streams import piece_of_frame
from forest.batch.io.writers import make_writer
from forest.batch.job import Destination
from forest.batch.options import Options, levels_of, names_of_offsets, names_to_keep
from forest.batch.parts import clear_for_bad_rows, part_in
from forest.batch.pieces import Piece
from forest.batch.required_columns import Positions
from forest.batch.scoring import PieceScorer
from forest.explain.groups import Groups
from forest.explain.ranking import Direction
from forest.model import Forest


def score_dask(
    model: Any,
    frame: Any,
    *,
    keep: str | Iterable[str] | None = None,
    keep_all: bool = False,
    reasons: int = 0,
    direction: Direction = "both",
    background: Any = None,
    groups: Groups | None = None,
    quantiles: float | Sequence[float] | None = None,
    interval: float | None = None,
    base_margin: str | Iterable[str] | None = None,
    bad_rows: StrPath | None = None,
) -> Any:
    """Score a Dask data frame lazily, using one thread for each partition.

    Parameters
    ----------
    model : Forest, path or fitted model
        As in `score_file`. Each worker receives it once.
    frame : dask.dataframe.DataFrame
        Its partitions are read as `Forest.predict` reads a pandas frame.
    keep, keep_all, reasons, direction, background, groups, base_margin
        As in `score_file`.
    quantiles, interval
        As in `score_file`.
    bad_rows : path, optional
        Set bad rows aside in this folder, and score the rest. Each partition writes its
        part when it is computed, so the workers must see the folder at the same path.
        The parts of an earlier run are removed by this call.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index and partitions of `frame`, and the columns that `score_file`
        writes.

    Raises
    ------
    ValueError
        If a column is absent. A bad value raises this error when it is computed.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> fitted = DecisionTreeRegressor().fit([[0], [1]], [10, 20])
    >>> frame = dd.from_dict({"x": [1, 0]}, npartitions=1)
    >>> forest.score_dask(fitted, frame).compute()["prediction"].tolist()
    [20.0, 10.0]
    """
    if not isinstance(frame, import_dask("dask.dataframe").DataFrame):
        raise ValueError(f"Expected a Dask DataFrame, got {type(frame).__name__}.")
    model, header = as_forest(model), list(map(str, frame.columns))
    options = Options(
        keep=names_to_keep(keep),
        all_columns=tuple(header) if keep_all else (),
        reasons=reasons,
        direction=direction,
        background=background,
        groups=groups,
        quantiles=levels_of(quantiles),
        interval=interval,
        base_margin=names_of_offsets(base_margin),
    )
    options = with_background_read(model, options)
    needs = PieceScorer(model, options, from_pandas=True).needs
    positions = needs.locate(header, "The frame", lenient=False)
    # Chosen here, so that Dask reads no other columns from the frame's source.
    frame = frame[[frame.columns[place] for place in positions.all]]
    new_place = {place: index for index, place in enumerate(positions.all)}
    task = _Task(options, Positions(*([new_place[at] for at in x] for x in positions)))
    meta = _score_partition(frame._meta, model, task)
    if bad_rows is not None:
        destination = clear_for_bad_rows(bad_rows)
        task = replace(task, bad_rows=destination, n_parts=frame.npartitions)
    # As the output of a task, it goes to each worker once, and is remade if lost.
    delayed = import_dask("dask").delayed(pickle.loads, pure=True)
    return frame.map_partitions(
        _score_partition,
        delayed(pickled_for_workers(model)),
        task,
        meta=meta,
        enforce_metadata=False,
    )


@dataclass(frozen=True)
class _Task:
    options: Options
    positions: Positions
    bad_rows: Destination | None = None
    n_parts: int = 0


def _score_partition(
    part: Any, model: Forest, task: _Task, partition_info: dict[str, Any] | None = None
) -> Any:
    scorer = PieceScorer(model, task.options, from_pandas=True)
    number = partition_info["number"] if partition_info else 0
    features, kept = (part.iloc[:, places] for places in task.positions)
    piece = piece_of_frame(features, f"partition {number}", 1)
    # The kept columns stay in pandas, whatever their types.
    piece.kept = [pa.nulls(len(part))] * kept.shape[1]
    try:
        scored = scorer.score(piece, 1, sets_aside=bool(task.bad_rows))
    except InputError:
        row = min(piece.faults)
        column, reason = piece.faults[row]
        raise ValueError(
            f"The frame, index {part.index[row]}, column {column!r}: {reason}"
        ) from None
    if task.bad_rows:
        file = part_in(task.bad_rows.path, number, task.n_parts, task.bad_rows.format)
        _write_bad_rows(file, scorer, piece, kept)
        kept = kept.iloc[piece.good_among(np.arange(len(part)))]
    results = scored.drop_columns(task.options.kept).to_pandas()
    # By position, for an index may repeat its labels.
    return kept.assign(**{name: column.array for name, column in results.items()})


def _write_bad_rows(
    part: Destination, scorer: PieceScorer, piece: Piece, kept: Any
) -> None:
    """Write the part whole, so that a task which runs twice repeats no row."""
    table, bad = scorer.bad_rows(piece), kept.iloc[sorted(piece.faults)]
    texts = [
        from_texts(
            [
                None if gap else str(x)
                for x, gap in zip(cells, cells.isna(), strict=True)
            ]
        )
        for _, cells in bad.items()
    ]
    table = pa.record_batch([*texts, *table.columns[len(texts) :]], scorer.bad_names)
    with replacing(part.path) as file:
        writer = make_writer(file, part.format, scorer.bad_names, excel=False)
        writer.write(writer.encode(table))
        writer.finish()
