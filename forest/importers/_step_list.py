"""Collect the preprocessing steps of a model whose source is not scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forest._arrays import Array, Floats, bounds_of
from forest.core.steps import Encode, Impute, Preprocessing, Select, Step
from forest.importers._common import as_names

NO_OUTPUT = -1


class StepList:
    """The steps so far. Each method adds one, and returns the slots of its outputs."""

    def __init__(self, n_columns: int) -> None:
        self.steps: list[Step] = []
        self.n_columns = self.n_slots = n_columns

    def add(self, step: Step) -> Array:
        self.steps.append(step)
        self.n_slots += step.n_outputs
        return np.arange(self.n_slots - step.n_outputs, self.n_slots)

    def require_finite(self, slots: Array) -> Array:
        """Make a missing or infinite value an error."""
        # An encoder further on would otherwise take None for a category.
        slots, kept = self.fill(slots, np.nan, gaps="none"), np.arange(len(slots))
        return self.add(Select(inputs=slots, kept=kept, needs_finite=True))

    def fill(self, slots: Array, value: str | float, **gaps: Any) -> Array:
        """Put a value, as it is, in the gaps that these fields of `Impute` describe."""
        step = Impute(
            inputs=slots,
            reading="objects",
            kept=np.arange(len(slots)),
            fills=np.full(len(slots), value, object),
            flagged=slots[:0],
            **gaps,
        )
        return self.add(step)

    def encode(
        self,
        slot: int,
        names: Sequence[Any],
        values: Floats,
        outputs: Array | None = None,
        *,
        width: int = 1,
        **rules: Any,
    ) -> Array:
        """Give one output a value, chosen by the category, and the others zero.

        `values` and `outputs` have an entry for each name, then one for NaN and one
        for any other category. `rules` are further fields of `Encode`.
        """
        outputs = np.zeros(len(values), int) if outputs is None else outputs
        is_listed = outputs != NO_OUTPUT
        step = Encode(
            inputs=np.array([slot]),
            names=np.array(names, object) if None in names else as_names(names),
            width=width,
            bounds=bounds_of(is_listed),
            columns=outputs[is_listed],
            values=np.asarray(values, np.float64)[is_listed],
            **rules,
        )
        return self.add(step)

    def finish(self, outputs: Array, names: tuple[str, ...] | None) -> Preprocessing:
        return Preprocessing(
            n_columns=self.n_columns,
            column_names=names,
            steps=tuple(self.steps),
            outputs=outputs,
            absent_entry="refused",
        )
