"""What the importers of transformers share: the steps so far, and a few rules."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from forest import _sklearn_compat
from forest._arrays import Array
from forest.core.steps import Container, Step


class Slots:
    """The steps so far, and the slots that they fill."""

    def __init__(self, n_columns: int) -> None:
        self.n_columns = n_columns
        self.steps: list[Step] = []
        self.name_of: dict[int, Hashable] = {}  # for the columns of frames
        self.count = n_columns
        self.nesting = 0  # of the transformer that is being folded

    def add(self, step: Step) -> Array:
        """Add a step, and return the slots of its outputs."""
        self.steps.append(step)
        self.count += step.n_outputs
        return np.arange(self.count - step.n_outputs, self.count)


# Adds the steps of a fitted transformer that reads these slots, and returns its own.
Folder: TypeAlias = Callable[[Any, Array, Slots], Array]


def container_of(step: object) -> Container:
    """Say what `set_output`, or the global setting, makes a transformer return."""
    name: Any = _sklearn_compat._get_output_config("transform", step)["dense"]
    is_set = hasattr(step, "set_output") and name != "default"
    return name if is_set else "array"


def keeps_precision(constant: object) -> bool:
    """Tell whether a constant escapes rounding to the dtype of an array it meets."""
    widens = np.result_type(np.ones(1, np.float32), np.float64(1)) == np.float64
    return bool(widens) and isinstance(constant, np.number)  # since NumPy 2


def plain_cells(values: Iterable[object]) -> Array:
    """Copy values into an array of Python's own scalars."""
    items = (each.item() if isinstance(each, np.generic) else each for each in values)
    return np.fromiter(items, object)
