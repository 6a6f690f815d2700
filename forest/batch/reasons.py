"""The columns that give each row's strongest reasons."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest.batch.errors import OptionError
from forest.batch.io.arrays import from_numpy, from_texts
from forest.explain.ranking import ReasonFinder, needs_output
from forest.inputs.rows import Rows
from forest.model import Forest, predictor_of


class ReasonColumns:
    """Any number of threads may share it.

    Attributes
    ----------
    names : list of str
    abandoned : threading.Event
        Setting it stops the work on every piece, which can otherwise take minutes.
    """

    def __init__(self, model: Forest, top: int) -> None:
        explainer = predictor_of(model).explainer.get()
        if needs_output(explainer):
            raise OptionError(
                "--reasons takes a model with one target. For one with several, call "
                "explain(X, output=...) in Python."
            )
        self._finder = ReasonFinder(explainer, top=top)
        self._top = self._finder.top
        self.names = [
            f"reason_{rank + 1}{part}"
            for rank in range(self._top)
            for part in ("", "_value", "_contribution")
        ]
        self.abandoned = threading.Event()

    def columns(
        self, indices: Array, read: Callable[[Array], Rows], n_threads: int
    ) -> list[pa.Array]:
        """Explain rows that the model is known to take."""
        parts = [[from_texts([]), from_texts([]), from_numpy(np.empty(0))] * self._top]
        step = self._finder.block_rows * n_threads
        for start in range(0, len(indices), step):
            if self.abandoned.is_set():
                raise CancelledError
            rows = read(indices[start : start + step])
            reasons = self._finder.find(rows, n_threads)
            parts.append([])
            for rank in range(self._top):
                parts[-1] += [
                    from_texts(list(map(str, reasons.columns[:, rank]))),
                    from_texts(list(map(_as_text, reasons.values[:, rank]))),
                    from_numpy(reasons.contributions[:, rank]),
                ]
        return [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def _as_text(cell: Any) -> str | None:
    """One column holds the values of many, so it is text. Numbers read back exactly."""
    if cell is None or cell != cell:
        return None
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
