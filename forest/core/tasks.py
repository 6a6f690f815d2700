"""What a model's summed leaves, its margins, stand for."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple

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


class OutputColumn(NamedTuple):
    """A column of scores. One with `labels` holds each row's place among those."""

    name: str
    labels: Array | None = None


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
    is_monotonic : bool
        Whether the model is known to have been trained with monotonic constraints.
    """

    kind: ClassVar[str] = "regression"
    estimator_type: ClassVar[str] = "regressor"  # as in scikit-learn's tags
    # Whether SHAP values add up to the mean of a row's leaves, and not to its margin
    explains_mean_leaf: ClassVar[bool] = False

    n_margins: int
    link: Link = Link.IDENTITY
    scale: float = 1.0
    shows_margin: bool = False
    is_monotonic: bool = False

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

    @property
    def sums_votes(self) -> bool:
        """Whether the margins are sums of votes, which `scale` makes probabilities."""
        is_scaled = self.link == Link.IDENTITY and self.scale != 1
        return is_scaled and bool(self.class_labels) and not self.shows_margin

    @property
    def n_responses(self) -> int:
        """The number of predicted values, or of probabilities."""
        return self.n_margins + self.adds_complement

    @property
    def decision_cut(self) -> float | None:
        """The margin above which a target's second class wins, if one decides."""
        return None

    @property
    def class_labels(self) -> tuple[Array, ...]:
        """The labels of each target. Only a classifier has any."""
        return ()

    @property
    def n_outputs(self) -> int:
        return len(self.class_labels) or self.n_margins

    @property
    def optional_methods(self) -> frozenset[str]:
        """Those that apply, of the methods that not every model has."""
        return frozenset(
            {"score", "decision_function"} if self.shows_margin else {"score"}
        )

    @property
    def margin_methods(self) -> dict[str, Callable[[Floats], Array]]:
        """The methods whose results are neither margins nor responses."""
        return {}

    @property
    def output_columns(self) -> list[OutputColumn]:
        """The columns that a scored file has."""
        return list(map(OutputColumn, _numbered("prediction", self.n_margins)))

    def output_values(self, margins: Floats, responses: Floats) -> list[Array]:
        """Return the values of each of `output_columns`."""
        return list(responses.T)

    @property
    def empty_outputs(self) -> list[Array]:
        """The values of `output_columns` for no rows, which have the right dtypes."""
        margins = np.empty((0, self.n_margins))
        responses = np.empty((0, self.n_responses))
        return self.output_values(margins, responses)

    @property
    def explained_margins(self) -> Array:
        """The margins that SHAP values explain."""
        return np.arange(self.n_margins)

    @property
    def explained_classes(self) -> Array | None:
        """The class that each of `explained_margins` counts toward."""
        return None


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
    has_probabilities : bool
        False for a model that gives only labels, or labels and margins.
    """

    kind: ClassVar[str] = "classification"
    estimator_type: ClassVar[str] = "classifier"

    classes: tuple[Array, ...]
    cut: float | None = None
    as_indicators: bool = False
    has_probabilities: bool = True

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

    @property
    def class_labels(self) -> tuple[Array, ...]:
        return self.classes

    @property
    def optional_methods(self) -> frozenset[str]:
        methods = super().optional_methods
        return methods | {"predict_proba"} if self.has_probabilities else methods

    @property
    def n_responses(self) -> int:
        return super().n_responses if self.has_probabilities else 0

    @property
    def decision_cut(self) -> float | None:
        return self.cut

    @property
    def margin_methods(self) -> dict[str, Callable[[Floats], Array]]:
        return {"predict": self.labels}

    @property
    def output_columns(self) -> list[OutputColumn]:
        names = _numbered("prediction", len(self.classes))
        if not self.has_probabilities:
            return list(map(OutputColumn, names, self.classes))
        prefixes = _numbered("probability", len(self.classes))
        # Several targets of one margin each have a column for their second class alone.
        first = 1 if self.cut is not None and not self.adds_complement else 0
        return list(map(OutputColumn, names, self.classes)) + [
            OutputColumn(f"{prefix}_{label}")
            for prefix, labels in zip(prefixes, self.classes, strict=True)
            for label in labels[first:].tolist()
        ]

    def output_values(self, margins: Floats, responses: Floats) -> list[Array]:
        return [*self.choices(margins), *responses.T[: self.n_responses]]

    @property
    def explained_margins(self) -> Array:
        """A binary model has one output, its second class."""
        margins = np.arange(self.n_margins)
        return margins[-1:] if list(map(len, self.classes)) == [2] else margins

    @property
    def explained_classes(self) -> Array:
        first = 0 if self.cut is None else 1
        by_margin = np.concatenate([labels[first:] for labels in self.classes])
        return by_margin[self.explained_margins]

    def choices(self, margins: Any) -> list[Array]:
        """Return for each target the place of each row's label among its classes.

        The margins may be on a GPU.
        """
        if self.cut is not None:
            return list((margins > self.cut).T.astype(np.intp))
        return [margins[:, a:b].argmax(axis=1) for a, b in pairwise(self.target_bounds)]

    @cached_property
    def _label_pairs(self) -> Array:
        return np.array(self.classes, self.classes[0].dtype)

    def labels(self, margins: Floats) -> Array:
        """Return labels of shape (rows,), or (rows, targets) for several targets."""
        if self.as_indicators:
            return (margins > margins[:, ::-1]).astype(np.float64)
        if len(self.classes) == 1:
            if self.cut is None:
                return self.classes[0].take(margins.argmax(axis=1))
            return self.classes[0].take(margins[:, 0] > self.cut)
        if self.cut is not None:
            first, second = self._label_pairs.T
            return np.where(margins > self.cut, second, first)
        labels = np.empty((len(margins), len(self.classes)), self.classes[0].dtype)
        for target, chosen in enumerate(self.choices(margins)):
            labels[:, target] = self.classes[target].take(chosen)
        return labels

    def by_target(self, probabilities: Floats) -> Floats | list[Floats]:
        """Split the probabilities into a list if several targets have their own."""
        if len(self.classes) == 1 or self.cut is not None:
            return probabilities
        return [probabilities[:, a:b] for a, b in pairwise(self.target_bounds)]


@dataclass(frozen=True, eq=False, kw_only=True)
class OutlierDetection(Task):
    """The margin is a row's mean path length over that of a typical row.

    Attributes
    ----------
    offset : float
        Rows that score below it are outliers.
    """

    kind: ClassVar[str] = "outlier detection"
    estimator_type: ClassVar[str] = "outlier_detector"
    explains_mean_leaf: ClassVar[bool] = True  # which is the mean path length

    offset: float
    n_margins: int = 1
    shows_margin: bool = True

    @property
    def optional_methods(self) -> frozenset[str]:
        return super().optional_methods - {"score"} | {"score_samples"}

    @property
    def margin_methods(self) -> dict[str, Callable[[Floats], Array]]:
        return {
            "predict": self.labels,
            "decision_function": self.decisions,
            "score_samples": self.scores,
        }

    @property
    def output_columns(self) -> list[OutputColumn]:
        return [OutputColumn("prediction"), OutputColumn("score")]

    def output_values(self, margins: Floats, responses: Floats) -> list[Array]:
        return [self.labels(margins), self.scores(margins)]

    def scores(self, margins: Floats) -> Floats:
        # The offset is often the very score of a training row, so its label hangs
        # on the last bit. NumPy's power gives scikit-learn's bit; libm's may not.
        return -(2.0 ** -margins[:, 0])

    def decisions(self, margins: Floats) -> Floats:
        return self.scores(margins) - self.offset

    def labels(self, margins: Floats) -> Array:
        return np.where(self.decisions(margins) < 0, -1, 1)


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]
