"""What a model's summed leaves, its margins, stand for."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise

import numpy as np

from forest._arrays import Array, Floats, read_only
from forest._runtime.loading import cached_property


class Link(IntEnum):
    """The function from scaled margins to responses; see `reference.responses`."""

    IDENTITY = 0
    SIGMOID = 1
    SOFTMAX = 2
    EXP = 3
    SOFTPLUS = 4
    SIGNED_SQUARE = 5
    STEP = 6
    MEAN_AND_VARIANCE = 7
    SORTED = 8
    SOFTPLUS_GAPS = 9
    CAPPED_EXP = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """What all tasks share. The response is ``link(scale * margin)``.

    Attributes
    ----------
    n_margins : int
    link : Link
    scale : float
    shows_margin : bool
        Whether the model has a ``decision_function``.
    """

    n_margins: int
    link: Link = Link.IDENTITY
    scale: float = 1.0
    shows_margin: bool = False

    def __post_init__(self) -> None:
        if self.n_margins < 1:
            raise ValueError(f"Expected at least one margin, got {self.n_margins}.")

    @property
    def target_bounds(self) -> tuple[int, ...]:
        """Where each run of margins that softmax takes together starts and ends."""
        return (0, self.n_margins)

    @property
    def adds_complement(self) -> bool:
        """Whether the one response p is given as the two columns 1 - p and p."""
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Task):
    """The responses are the predictions."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Task):
    """The responses are probabilities, and the margins decide the labels.

    Attributes
    ----------
    classes : tuple of arrays
        The labels of each target.
    cut : float or None
        If None, each class of each target has a margin, and the first of the largest
        wins. Otherwise each target has two classes and one margin, and the second
        class wins where that is above `cut`.
    as_indicators : bool
        Whether the label of a target with two margins is given as two columns, with
        1 for the larger margin and 0 for the other.
    """

    classes: tuple[Array, ...]
    cut: float | None = None
    as_indicators: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "classes", tuple(map(read_only, self.classes)))
        if any(labels.ndim != 1 or not len(labels) for labels in self.classes):
            raise ValueError("Each target needs a flat array of classes.")
        if len({labels.dtype.kind for labels in self.classes}) > 1:
            raise ValueError("The classes of every target must be of one type.")
        if self.cut is not None and any(len(labels) != 2 for labels in self.classes):
            raise ValueError("A cut can only decide between two classes.")
        if self.as_indicators and self.target_bounds != (0, 2):
            raise ValueError("Indicators need one target with two margins.")
        if self.target_bounds[-1] != self.n_margins:
            raise ValueError(
                f"The classes need {self.target_bounds[-1]} margins, "
                f"got {self.n_margins}."
            )

    @cached_property
    def target_bounds(self) -> tuple[int, ...]:
        if self.cut is not None:
            return tuple(range(len(self.classes) + 1))
        return tuple(accumulate(map(len, self.classes), initial=0))

    @property
    def adds_complement(self) -> bool:
        return self.cut is not None and self.n_margins == 1

    @cached_property
    def _label_pairs(self) -> Array:
        return np.array(self.classes, self.classes[0].dtype)

    def labels(self, margins: Floats) -> Array:
        """Return labels of shape (rows,), or (rows, targets) for several targets."""
        if self.as_indicators:
            return (margins > margins[:, ::-1]).astype(np.float64)
        if len(self.classes) == 1:
            return self._choose(self.classes[0], margins)
        if self.cut is not None:
            first, second = self._label_pairs.T
            return np.where(margins > self.cut, second, first)
        labels = np.empty((len(margins), len(self.classes)), self.classes[0].dtype)
        for target, (start, stop) in enumerate(pairwise(self.target_bounds)):
            chosen = self._choose(self.classes[target], margins[:, start:stop])
            labels[:, target] = chosen
        return labels

    def by_target(self, probabilities: Floats) -> Floats | list[Floats]:
        """Split the probabilities into a list if several targets have their own."""
        if len(self.classes) == 1 or self.cut is not None:
            return probabilities
        return [probabilities[:, a:b] for a, b in pairwise(self.target_bounds)]

    def _choose(self, classes: Array, margins: Floats) -> Array:
        if self.cut is None:
            return classes.take(margins.argmax(axis=1))
        return classes.take(margins[:, 0] > self.cut)


@dataclass(frozen=True, eq=False, kw_only=True)
class OutlierDetection(Task):
    """The margin is a row's mean path length over that of a typical row.

    Attributes
    ----------
    offset : float
        Rows that score below it are outliers.
    """

    offset: float
    n_margins: int = 1
    shows_margin: bool = True

    def scores(self, margins: Floats) -> Floats:
        # The offset is often the very score of a training row, so its label hangs
        # on the last bit. NumPy's power gives scikit-learn's bit; libm's may not.
        return -(2.0 ** -margins[:, 0])

    def decisions(self, margins: Floats) -> Floats:
        return self.scores(margins) - self.offset

    def labels(self, margins: Floats) -> Array:
        return np.where(self.decisions(margins) < 0, -1, 1)
