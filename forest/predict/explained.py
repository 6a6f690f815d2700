"""The score that a model's SHAP values add up to."""

from typing import NamedTuple

import numpy as np

from forest._arrays import Array, Floats
from forest.engine.engine import Engine


class Term(NamedTuple):
    """One engine's part in an explained score.

    Attributes
    ----------
    engine : Engine
    member : int or None
        Which of the rows' `members` the engine reads, or None for the rows themselves.
    weights : float64 array of shape (n_explained_margins, n_outputs), or None
        What each of the engine's explained margins adds to each output. None stands
        for the identity, which would be large for many classes.
    """

    engine: Engine
    member: int | None = None
    weights: Floats | None = None


class ExplainedScore(NamedTuple):
    """A weighted sum of the margins of one or more engines.

    Attributes
    ----------
    terms : tuple of Term
    offset : float64 array of shape (n_outputs,)
    classes : array of shape (n_outputs,) or None
        The class that each output counts toward.
    has_one_target : bool
        Whether the outputs are the classes of one target.
    description : str or None
        What the score is, if the model's wrappers make it other than the usual one.
    """

    terms: tuple[Term, ...]
    offset: Floats
    classes: Array | None
    has_one_target: bool
    description: str | None = None

    @classmethod
    def of(cls, engine: Engine, member: int | None = None) -> "ExplainedScore":
        task = engine.layout.task
        n_outputs = len(task.explained_margins)
        # A forest that sums its votes is explained by their shares, as others are.
        shares = task.scale * np.eye(n_outputs) if task.sums_votes else None
        return cls(
            (Term(engine, member, shares),),
            np.zeros(n_outputs),
            task.explained_classes,
            len(task.class_labels) == 1,
        )
