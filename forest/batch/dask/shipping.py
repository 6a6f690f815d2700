"""Import Dask, and prepare a model for its workers."""

import pickle
from importlib import import_module
from typing import Any

from forest.model import Forest, forest_of, predictor_of


def pickled_for_workers(model: Forest) -> bytes:
    return pickle.dumps(forest_of(predictor_of(model).with_n_jobs(1)))


def import_dask(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs Dask ({error}). Run "
            'pip install "dask[dataframe,distributed]".',
            name=name,
        ) from error
