"""What the importers of several libraries share, apart from their splits."""

import math
from collections.abc import Sequence, Sized
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from forest._arrays import Array, Floats
from forest.core.ensemble import Ensemble
from forest.core.tasks import Classification, Link, Regression, Task
from forest.errors import UnsupportedModelError, require

# How many rounds of boosting to keep. None keeps those that the source predicts with.
Rounds: TypeAlias = int | Literal["best"] | None

MAX_MARGINS = 1 << 20
MAX_LEAF_VALUES = 1 << 30

# The scaled margin at which each link gives one half
_HALFWAY = {
    Link.IDENTITY: 0.5,
    Link.SIGMOID: 0.0,
    Link.EXP: math.log(0.5),
    Link.SOFTPLUS: math.log(math.expm1(0.5)),
    Link.SIGNED_SQUARE: math.sqrt(0.5),
    Link.STEP: 0.0,
}


class RoundsError(ValueError):
    """A sound file does not have the rounds that were asked for."""


def check_rounds(rounds: object) -> None:
    is_count = rounds is not True and isinstance(rounds, Integral) and int(rounds) > 0
    if not (is_count or rounds is None or str(rounds) == "best"):
        raise RoundsError(
            f"Expected a positive integer or 'best' as rounds, got {rounds!r}."
        )


def refuse_rounds(rounds: Rounds) -> None:
    """Raise an error if rounds are asked of a kind of file that does not mark them."""
    if rounds is not None:
        raise RoundsError(
            "Rounds can be chosen only in a file of XGBoost, LightGBM or CatBoost."
        )


def count_rounds(rounds: Rounds, n_saved: int, n_best: int | None) -> int:
    """Say how many of a booster's saved rounds to keep."""
    if rounds is None:
        return n_saved
    if rounds == "best":
        if n_best is None:
            raise RoundsError(
                "The model records no best round, as early stopping would. Give a "
                f"number of rounds up to {n_saved}, or leave rounds out."
            )
        return n_best
    if rounds > n_saved:
        raise RoundsError(f"Expected at most {n_saved} rounds, got {rounds}.")
    return int(rounds)


def boosting_task(
    n_margins: int,
    link: Link,
    classes: Sequence[Array] | None = None,
    *,
    scale: float = 1.0,
    precision: type[np.floating[Any]] = np.float64,
) -> Task:
    """Describe a regressor or, given the classes of each target, a classifier.

    If each target has one margin, its second class wins where the response, computed
    in `precision`, is above one half.
    """
    common: dict[str, Any] = {
        "n_margins": n_margins,
        "link": link,
        "scale": scale,
        "shows_margin": True,
    }
    if classes is None:
        return Regression(**common)
    cut = None
    if len(classes) == n_margins and len(classes[0]) == 2:
        # The sigmoid of a margin this close to zero is rounded to one half.
        rounding = 0.75 * float(np.finfo(precision).eps) * (link == Link.SIGMOID)
        cut = (_HALFWAY[link] + rounding) / scale
    return Classification(**common, classes=tuple(classes), cut=cut)


def has_constraint(directions: Any) -> bool:
    """Tell whether a setting of monotonic constraints has any direction but 0."""
    if isinstance(directions, dict):
        directions = list(directions.values())
    return (
        "1" in directions if isinstance(directions, str) else bool(np.any(directions))
    )


def marked_monotonic(ensemble: Ensemble) -> Ensemble:
    return replace(ensemble, task=replace(ensemble.task, is_monotonic=True))


def checked_margins(count: int) -> int:
    """Check the number of outputs before anything of that size is allocated."""
    require(count >= 1, "it has no outputs")
    if count > MAX_MARGINS:
        raise UnsupportedModelError(
            f"A model may have {MAX_MARGINS:,} outputs, this one has {count:,}."
        )
    return count


def leaf_table(n_leaves: int, width: int) -> Floats:
    """Make the zeros into which a source's sparser leaves are spread."""
    if n_leaves * width > MAX_LEAF_VALUES:
        raise UnsupportedModelError(
            f"The leaves may hold {MAX_LEAF_VALUES:,} values in all, "
            f"these hold {n_leaves * width:,}."
        )
    return np.zeros((n_leaves, width))


def as_names(names: Sequence[Any]) -> Array:
    """Make an array of labels or categories that keeps the type of each."""
    if {type(name) for name in names} in ({int}, {float}, {bool}):
        return np.array(names)
    require(
        all(isinstance(name, str | int | float) for name in names),
        "a name is neither text nor a number",
    )
    return np.array(names, dtype=object)


def require_trees(trees: Sized) -> None:
    if not len(trees):
        raise UnsupportedModelError("Expected a model with trees, got one with none.")
