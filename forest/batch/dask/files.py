"""Score many files on a Dask cluster, with a part for each."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

import forest
from forest.batch.api import make_scorer
from forest.batch.dask.shipping import import_dask, pickled_for_workers
from forest.batch.errors import ClusterError, OptionError
from forest.batch.io.input_files import Input
from forest.batch.job import Job
from forest.batch.parts import PartFolders, PartJob
from forest.batch.passthrough import choose_types
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary
from forest.model import Forest


def score_parts(
    model: Forest, whole: Job, address: str, advance: Callable[[int], None]
) -> Summary:
    """Score each input to a part of its own, on the cluster at `address`."""
    distributed = import_dask("distributed")
    for source in whole.files:
        if source.size is None:
            raise OptionError(f"A cluster reads only files, not {source.name}.")
    scorer = make_scorer(model, whole.inputs, whole.options)
    whole = replace(whole, options=scorer.options)
    folders = PartFolders(whole)
    pickled = pickled_for_workers(model)
    digest = hashlib.sha256(pickled).hexdigest()
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No Dask scheduler answers at {address}: {error}") from None

    def on_workers(work: Callable[[Input], Any], inputs: Sequence[Input]) -> Any:
        return client.gather([client.submit(work, each, pure=False) for each in inputs])

    with client:
        _check_workers(client)
        try:
            kept_types = None
            if whole.needs_kept_types:
                kept_types = choose_types(
                    whole.files, scorer.needs, whole.options, on_workers
                )
            folders.begin()
            # Unlike scattered data, a task's output is made again if its workers die.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                shipped = client.submit(pickle.loads, pickled, key=f"forest-{digest}")
            sizes = {
                client.submit(
                    _score_part, shipped, part, kept_types, pure=False
                ): part.job.files[0].size
                for part in folders.jobs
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


def _score_part(
    model: Forest, part: PartJob, kept_types: list[pa.DataType] | None
) -> Summary:
    # Dask runs a task on each of a worker's threads.
    return part.run(PieceScorer(model, part.job.options), kept_types, n_threads=1)


def _check_workers(client: Any) -> None:
    """Dask never reports a task that its worker cannot import."""
    found = client.run(resolve_name, "forest:__version__", on_error="return")
    for address, version in found.items():
        # A worker that is dying answers with another error, and will be replaced.
        if isinstance(version, str | ImportError) and version != forest.__version__:
            has = "no forest" if isinstance(version, ImportError) else version
            raise ClusterError(
                f"The worker at {address} has {has}. Install forest "
                f"{forest.__version__} there."
            )
