"""Score on Dask: a lazy frame, or many files with a part for each."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterable
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

import forest
from forest.batch.errors import ClusterError
from forest.batch.files import as_forest
from forest.batch.kept import common_types, survey_types
from forest.batch.needs import Needs, Positions
from forest.batch.options import names_to_keep
from forest.batch.parts import PartFolders, score_part
from forest.batch.results import Results
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary
from forest.errors import BadValueError
from forest.model import Forest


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
    if not isinstance(frame, _import("dask.dataframe").DataFrame):
        raise ValueError(f"Expected a Dask DataFrame, got {type(frame).__name__}.")
    model, kept = as_forest(model), names_to_keep(keep)
    names = Results(model).names_after(kept)
    needs = Needs.of(model._outline.schema, kept, len(names) - len(kept))
    positions = needs.locate(list(map(str, frame.columns)), "The frame", lenient=False)
    # Chosen here, so that Dask reads no other columns from the frame's source.
    frame = frame[[frame.columns[place] for place in positions.all]]
    positions = Positions(
        *([positions.all.index(at) for at in each] for each in positions)
    )
    meta = _score_partition(frame._meta, model, positions)
    # As the output of a task, it goes to each worker once, and is remade if lost.
    shipped = _import("dask").delayed(pickle.loads, pure=True)(_pickled(model))
    return frame.map_partitions(
        _score_partition, shipped, positions, meta=meta, enforce_metadata=False
    )


def _score_partition(part: Any, model: Forest, positions: Positions) -> Any:
    results = Results(model)
    blocks = []
    if len(part):
        features = part.iloc[:, positions.features]
        try:
            blocks.append(results.margins(features, 1))
        except BadValueError as error:
            raise ValueError(
                f"The frame, index {part.index[error.row]}, column {error.column!r}: "
                f"{error.value!r} {error.reason}"
            ) from None
    answers = pa.table(results.columns(blocks), results.names).to_pandas()
    # By position, for an index may repeat its labels.
    columns = {name: column.array for name, column in answers.items()}
    return part.iloc[:, positions.kept].assign(**columns)


def score_parts(
    model: Forest,
    folders: PartFolders,
    address: str,
    advance: Callable[[int], None],
) -> Summary:
    """Score each input to a part of its own, on the cluster at `address`."""
    distributed = _import("distributed")
    whole = folders.whole
    needs = PieceScorer(model, whole.options.keep, whole.options.reasons).needs
    pickled = _pickled(model)
    digest = hashlib.sha256(pickled).hexdigest()
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        _check_workers(client)
        try:
            kept_types = None
            if whole.needs_kept_types:
                surveys = [
                    client.submit(
                        survey_types, [job.inputs[0]], needs, job.options, pure=False
                    )
                    for job in folders.jobs
                ]
                kept_types = common_types(
                    types for found in client.gather(surveys) for types in found
                )
            folders.begin()
            # Unlike scattered data, a task's output is made again if its workers die.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                shipped = client.submit(pickle.loads, pickled, key=f"forest-{digest}")
            sizes = {
                client.submit(
                    score_part, shipped, digest, job, kept_types, pure=False
                ): job.inputs[0].size
                for job in folders.jobs
            }
            for future in distributed.as_completed(sizes, loop=client.loop):
                future.result()
                advance(sizes[future] or 0)
            total = sum(client.gather(list(sizes)), Summary())
        # A RuntimeError is how Dask says that the scheduler lacks forest.
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            RuntimeError,
        ) as error:
            reason = " ".join(str(error).split())
            raise ClusterError(f"The cluster could not finish: {reason}") from None
    folders.finish()
    return total


def _check_workers(client: Any) -> None:
    """Dask never reports a task that its worker cannot import."""
    found = client.run(resolve_name, "forest:__version__", on_error="return")
    for address, version in found.items():
        # A worker that is dying answers with another error, and will be replaced.
        if isinstance(version, str | ImportError) and version != forest.__version__:
            has = "no forest" if isinstance(version, ImportError) else version
            raise ClusterError(
                f"The worker at {address} has {has}. Install forest-inference "
                f"{forest.__version__} there."
            )


def _pickled(model: Forest) -> bytes:
    return pickle.dumps(Forest._of(model._layout, n_jobs=1, gpu=model._gpu))


def _import(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs Dask ({error}). Install forest-inference[dask].", name=name
        ) from error
