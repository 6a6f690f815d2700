"""Score a lazy Dask frame."""

import pickle
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from forest.batch.api import as_forest
from forest.batch.dask.shipping import import_dask, pickled_for_workers
from forest.batch.options import names_to_keep
from forest.batch.required_columns import Positions, RequiredColumns
from forest.batch.results import Results
from forest.errors import BadValueError
from forest.model import Forest, predictor_of


def score_dask(
    model: Any, frame: Any, *, keep: str | Iterable[str] | None = None
) -> Any:
    """Score a Dask data frame lazily, with one thread for each partition at work.

    Parameters
    ----------
    model : Forest, path or fitted model
        As in `score_file`. Each worker receives it once.
    frame : dask.dataframe.DataFrame
        Its partitions are read as `Forest.predict` reads a pandas frame.
    keep : str or iterable of str, optional
        The columns to pass through untouched.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index and partitions of `frame`, and the columns that `score_file`
        writes.

    Raises
    ------
    ValueError
        At once if a column is absent. A bad value raises when it is computed.
    """
    if not isinstance(frame, import_dask("dask.dataframe").DataFrame):
        raise ValueError(f"Expected a Dask DataFrame, got {type(frame).__name__}.")
    model, kept = as_forest(model), names_to_keep(keep)
    names = Results(model).names_after(kept)
    needs = RequiredColumns.of(
        predictor_of(model).outline.schema, kept, len(names) - len(kept)
    )
    positions = needs.locate(list(map(str, frame.columns)), "The frame", lenient=False)
    # Chosen here, so that Dask reads no other columns from the frame's source.
    frame = frame[[frame.columns[place] for place in positions.all]]
    positions = Positions(
        *([positions.all.index(at) for at in each] for each in positions)
    )
    meta = _score_partition(frame._meta, model, positions)
    # As the output of a task, it goes to each worker once, and is remade if lost.
    shipped = import_dask("dask").delayed(pickle.loads, pure=True)(
        pickled_for_workers(model)
    )
    return frame.map_partitions(
        _score_partition, shipped, positions, meta=meta, enforce_metadata=False
    )


def _score_partition(part: Any, model: Forest, positions: Positions) -> Any:
    results = Results(model)
    blocks = []
    if len(part):
        features = part.iloc[:, positions.features]
        try:
            blocks.append(results.outputs(features, 1))
        except BadValueError as error:
            raise ValueError(
                f"The frame, index {part.index[error.row]}, column {error.column!r}: "
                f"{error.value!r} {error.reason}"
            ) from None
    answers = pa.table(results.columns(blocks), results.names).to_pandas()
    # By position, for an index may repeat its labels.
    columns = {name: column.array for name, column in answers.items()}
    return part.iloc[:, positions.kept].assign(**columns)
