"""Wrappers and ensembles of models, as a tree of plain records above the layouts.

Each leaf of that tree is a `Trees`, and stands for one layout. The layouts are kept in
the order in which `Component.leaves` lists them. `forest.predict.components` gives the
records their meaning.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from forest._arrays import Array, Floats
from forest._runtime.loading import cached_property
from forest.core._fields import freeze_bounds, freeze_finite, freeze_indices
from forest.core.quantiles import QuantileRegression
from forest.core.schema import Schema
from forest.core.targets import InverseStep
from forest.core.tasks import Task
from forest.errors import UnsupportedModelError, require

MAX_NESTING = 32
MAX_MEMBERS = 10_000

# What a wrapper takes from a member. Its responses are a classifier's probabilities or
# a regressor's predictions, and its choices the places of its labels among its classes.
Reads = Literal["responses", "margins", "choices"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Component:
    """A model within a model.

    Attributes
    ----------
    task : Task
        What it predicts. Its margins, if it shows any, are a `decision_function`.
    name : str
        The class of the source's object, for messages.
    members : tuple of Component
    """

    # Whether its margins are those of its only member
    passes_margins: ClassVar[bool] = False

    task: Task
    name: str
    members: "tuple[Component, ...]" = ()

    def __post_init__(self) -> None:
        if self.depth > MAX_NESTING or self.n_leaves > MAX_MEMBERS:
            raise UnsupportedModelError(
                f"Wrappers may be nested {MAX_NESTING} deep and hold {MAX_MEMBERS:,} "
                f"models in all. These are {self.depth} deep and hold "
                f"{self.n_leaves:,}."
            )
        require(self.task.kind != "outlier detection", "it wraps an outlier detector")
        self._check()

    def _check(self) -> None:
        require(False, "a wrapper has an unknown type")

    @property
    def children(self) -> "tuple[Component, ...]":
        return self.members

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=-1)

    @cached_property
    def n_leaves(self) -> int:
        return sum(child.n_leaves for child in self.children) or 1

    @property
    def n_classes(self) -> int:
        """The number of classes if it is a classifier of one target, and else 0."""
        labels = self.task.class_labels
        return len(labels[0]) if len(labels) == 1 else 0

    @property
    def n_decisions(self) -> int:
        """The width of its `decision_function`."""
        return (
            self.members[0].n_decisions if self.passes_margins else self.task.n_margins
        )

    @property
    def keeps_axis(self) -> bool:
        """Whether a regressor of a single target predicts a column."""
        return False

    def width(self, reads: Reads) -> int:
        """Count the columns that it gives a wrapper, or return 0 if it gives none."""
        if self.task.class_labels and not self.n_classes:
            return 0
        if reads == "margins":
            return self.n_decisions if self.task.shows_margin else 0
        if reads == "choices":
            return 1 if self.n_classes else 0
        return self.task.n_responses

    def walk(self) -> "Iterator[Component]":
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self, schema: Schema) -> "Iterator[tuple[Trees, Schema]]":
        """List each layout's record with its schema, given that of the whole."""
        for member in self.members:
            yield from member.leaves(schema)

    def renumbered(self, new_input: list[int]) -> Self:
        """Return a copy that reads ``new_input[i]`` wherever this reads input ``i``."""
        members = tuple(member.renumbered(new_input) for member in self.members)
        return replace(self, members=members)

    def _require_one_member(self) -> "Component":
        require(len(self.members) == 1, f"a {type(self).__name__} needs one member")
        return self.members[0]

    def _require_plain_task(self) -> None:
        """Require a task that gives responses and nothing else."""
        task = self.task
        require(
            not task.shows_margin and task.n_responses == task.n_margins,
            f"the task of a {type(self).__name__} does not fit it",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(Component):
    """One layout, which reads one of the schema's `members`.

    A linear model is a layout too, with one linear leaf for each margin. It counts as
    no trees, and so has a `leaf_width` of 0.
    """

    input: int = 0
    source: str
    n_trees: int
    n_nodes: int
    leaf_width: int

    def _check(self) -> None:
        require(
            not self.members and self.input >= 0,
            "a plain tree model lists member models",
        )
        if isinstance(self.task, QuantileRegression):
            require(
                len(self.task.default_quantiles) <= 1,
                "a wrapped model has several default quantiles",
            )

    def check_width(self, width: int, has_linear_leaves: bool) -> None:
        """Check the record against the leaves of its layout."""
        is_linear_model = has_linear_leaves and self.leaf_width == 0
        require(
            is_linear_model or self.leaf_width == width,
            "its leaves have the wrong number of values",
        )

    def leaves(self, schema: Schema) -> "Iterator[tuple[Trees, Schema]]":
        require(self.input < len(schema.members), "a member's input does not exist")
        yield self, schema.members[self.input]

    def renumbered(self, new_input: list[int]) -> Self:
        return replace(self, input=new_input[self.input])


@dataclass(frozen=True, eq=False, kw_only=True)
class Average(Component):
    """The weighted mean of the members' responses."""

    weights: Floats

    def _check(self) -> None:
        self._require_plain_task()
        require(freeze_finite(self, "weights", len(self.members)).sum(), "no weights")
        require(
            {member.width("responses") for member in self.members}
            == {self.width("responses")}
            and self.width("responses"),
            "the members of an average do not fit it",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Vote(Component):
    """The first class with the largest sum of weights among the members' labels."""

    weights: Floats

    def _check(self) -> None:
        freeze_finite(self, "weights", len(self.members))
        require(
            self.n_classes
            and not (self.task.shows_margin or self.task.n_responses)
            and {member.n_classes for member in self.members} == {self.n_classes},
            "the members of a vote do not fit it",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedMedian(Component):
    """The weighted median of the values that the member's trees give."""

    weights: Floats

    def _check(self) -> None:
        member = self._require_one_member()
        self._require_plain_task()
        require(
            isinstance(member, Trees)
            and member.leaf_width == self.task.n_margins == 1
            and not self.task.class_labels
            and len(freeze_finite(self, "weights", member.n_trees)),
            "the member of a median does not fit it",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration(Component):
    """Probabilities from the member's scores. Of two columns, it takes the second.

    With `logits_in`, the member's probabilities are rounded to that dtype, kept its
    epsilon away from 0 and 1, and made logits.
    """

    reads: Literal["responses", "margins"]
    logits_in: Literal["float32", "float64"] | None = None

    def _count_scores(self) -> int:
        require(self.logits_in in ("float32", "float64", None), "a dtype is unknown")
        member = self._require_one_member()
        self._require_plain_task()
        width = member.width(self.reads)
        require(width and self.n_classes > 1, "a calibrator does not fit its member")
        return 1 if self.reads == "responses" and width == 2 else width


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveCalibration(Calibration):
    """A curve for each score, which gives the probability of the class in `targets`.

    Of two classes, the first has the rest. More are scaled to a sum of 1.
    """

    targets: Array

    def _count_curves(self) -> int:
        n_curves = len(freeze_indices(self, "targets", self.n_classes))
        require(n_curves == self._count_scores(), "each score needs one curve")
        return n_curves


@dataclass(frozen=True, eq=False, kw_only=True)
class SigmoidCalibration(CurveCalibration):
    """Platt's curve, ``1 / (1 + exp(slope * score + intercept))``."""

    slopes: Floats
    intercepts: Floats

    def _check(self) -> None:
        for name in ("slopes", "intercepts"):
            freeze_finite(self, name, self._count_curves())


@dataclass(frozen=True, eq=False, kw_only=True)
class IsotonicCalibration(CurveCalibration):
    """Straight lines between knots, and level beyond them.

    Curve ``i`` has the knots from ``bounds[i]`` up to ``bounds[i + 1]``.
    """

    bounds: Array
    scores: Floats
    probabilities: Floats
    rounds_to_float32: bool = False

    def _check(self) -> None:
        scores = freeze_finite(self, "scores", np.size(self.scores))
        freeze_finite(self, "probabilities", len(scores))
        bounds = freeze_bounds(
            self, "bounds", len(scores), self._count_curves(), least=1
        )
        ascends = scores[1:] > scores[:-1]
        ascends[bounds[1:-1] - 1] = True
        require(ascends.all(), "the knots of a curve must ascend")


@dataclass(frozen=True, eq=False, kw_only=True)
class TemperatureCalibration(Calibration):
    """The softmax of `inverse_temperature` times the scores, or their logarithms."""

    inverse_temperature: float
    takes_logarithms: bool

    def _check(self) -> None:
        require(
            max(self._count_scores(), 2) == self.n_classes
            and np.isfinite(self.inverse_temperature),
            "a calibrator does not fit its member",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Threshold(Component):
    """Class number `positive` where its score is at least `threshold`, else the other.

    Its probabilities and margins are those of its member.
    """

    passes_margins: ClassVar[bool] = True

    reads: Literal["responses", "margins"]
    positive: int
    threshold: float

    def _check(self) -> None:
        member = self._require_one_member()
        require(
            member.n_classes == self.n_classes == 2
            and self.positive in (0, 1)
            and member.width(self.reads) == (2 if self.reads == "responses" else 1)
            and self.task.n_responses == member.task.n_responses
            and self.task.shows_margin <= member.task.shows_margin,
            "a threshold does not fit its member",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetTransform(Component):
    """A regressor's predictions, put through `steps`.

    With `is_column`, a single target is predicted as a column.
    """

    steps: tuple[InverseStep, ...]
    is_column: bool = False

    @property
    def keeps_axis(self) -> bool:
        return self.is_column

    def _check(self) -> None:
        member = self._require_one_member()
        self._require_plain_task()
        require(
            not (self.task.class_labels or member.task.class_labels)
            and member.width("responses") == self.task.n_margins
            and all(step.fits(self.task.n_margins) for step in self.steps),
            "a transform of the target does not fit its member",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiOutput(Component):
    """One member for each target."""

    @property
    def keeps_axis(self) -> bool:
        return True

    def _check(self) -> None:
        sizes = list(map(len, self.task.class_labels)) or [0] * self.task.n_margins
        widths = [member.width("responses") for member in self.members]
        require(
            [member.n_classes for member in self.members] == sizes
            and not self.task.shows_margin
            and (widths == [n or 1 for n in sizes] or not self.task.n_responses)
            and self.task.n_responses in (0, sum(widths)),
            "the members do not fit the targets",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class OneVsRest(Component):
    """One binary member for each class, or for each of several labels.

    The score of a member, which it `reads`, is that of its second class. A lone member,
    and that of a label, says yes where its score is above `cut`. Otherwise the first
    of the highest scores wins, and the probabilities are scaled to a sum of 1.
    """

    reads: tuple[Literal["responses", "margins"], ...]
    cut: float

    @property
    def n_decisions(self) -> int:
        return len(self.members)

    def _check(self) -> None:
        task, n_members = self.task, len(self.members)
        sizes = list(map(len, task.class_labels))
        is_multilabel = n_members > 1 and sizes == [2] * n_members
        require(
            (is_multilabel or sizes == [max(n_members, 2)])
            and len(self.reads) == n_members > 0
            and task.n_responses in (0, max(n_members, 2)),
            "the members do not fit the classes",
        )
        for member, reads in zip(self.members, self.reads, strict=True):
            require(
                member.width(reads) in ((1, 2) if reads == "responses" else (1,))
                and (member.width("responses") == 2 or not task.n_responses)
                and (member.width("margins") == 1 or not task.shows_margin),
                "a member is not a binary model",
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Stack(Component):
    """A `final` model, whose input is what it `reads` of each member, side by side.

    A classifier of two classes leaves out the first probability of each member. The
    features of input number `passthrough`, if there is one, come last.
    """

    reads: tuple[Reads, ...]
    passthrough: int | None = None
    final: Component
    final_schema: Schema

    @property
    def children(self) -> tuple[Component, ...]:
        return (*self.members, self.final)

    @property
    def n_decisions(self) -> int:
        return self.final.n_decisions

    @property
    def skipped(self) -> list[int]:
        """How many of its first columns each member leaves out."""
        return [int(each == "responses" and self.n_classes == 2) for each in self.reads]

    @property
    def n_stacked(self) -> int:
        return sum(map(Component.width, self.members, self.reads)) - sum(self.skipped)

    def _check(self) -> None:
        task, final = self.task, self.final
        require(
            len(self.reads) == len(self.members) > 0
            and all(map(Component.width, self.members, self.reads))
            and len(task.class_labels) == len(final.task.class_labels) <= 1
            and self.n_classes == final.n_classes
            and task.n_responses == final.task.n_responses
            and task.shows_margin <= final.task.shows_margin,
            "the members of a stack do not fit it",
        )

    def leaves(self, schema: Schema) -> Iterator[tuple[Trees, Schema]]:
        n_columns = self.n_stacked
        if self.passthrough is not None:
            require(
                0 <= self.passthrough < len(schema.members),
                "a passthrough input does not exist",
            )
            n_columns += schema.members[self.passthrough].n_features
        require(
            n_columns == self.final_schema.n_columns,
            "a stack's final model has the wrong number of features",
        )
        yield from super().leaves(schema)
        yield from self.final.leaves(self.final_schema)

    def renumbered(self, new_input: list[int]) -> Self:
        passthrough = None if self.passthrough is None else new_input[self.passthrough]
        return replace(super().renumbered(new_input), passthrough=passthrough)
