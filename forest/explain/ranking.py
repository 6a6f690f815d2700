"""Choose each row's strongest reasons from its SHAP values."""

from typing import Any, Literal

import numpy as np

from forest._arrays import Array, Floats
from forest.explain.groups import Candidates, Groups, is_integer
from forest.explain.reasons import Reasons
from forest.explain.shapley import Explainer, ReadBlock, each_block
from forest.inputs.rows import Rows

Direction = Literal["both", "up", "down"]
DIRECTIONS = ("both", "up", "down")

# Relative to a row's largest value. Effects that cancel leave no more than this.
_ROUNDING = 1e-12


class ReasonFinder:
    """The checked options of `Forest.explain`. Any number of threads may share it.

    Attributes
    ----------
    top : int
        The number of places for reasons that each row gets.
    block_rows : int
        The rows that one thread explains in a short time.
    """

    def __init__(
        self,
        explainer: Explainer,
        *,
        top: int,
        output: int | None = None,
        label: Any = None,
        direction: Direction = "both",
        background: Any = None,
        groups: Groups | None = None,
    ) -> None:
        if not is_integer(top) or top < 1:
            raise ValueError(f"Expected top to be a positive integer, got {top!r}.")
        if not isinstance(direction, str) or direction not in DIRECTIONS:
            raise ValueError(
                f"Expected direction to be 'both', 'up' or 'down', got {direction!r}."
            )
        self._explainer, self._direction = explainer, direction
        self._classes, self._is_reversed = explainer.score.classes, False
        if label is None:
            _check_output(explainer, output)
        else:
            output = _place_of_label(explainer, label, output)
            if explainer.n_outputs == 1:
                # What counts toward a binary model's first class is against its second.
                labels = explainer.outline.task.class_labels[0]
                self._classes = labels[output : output + 1]
                self._is_reversed, output = output < len(labels) - 1, 0
        self._output = 0 if explainer.n_outputs == 1 else output
        self._candidates = Candidates(explainer, groups, top)
        self._shapley = explainer.against(background)
        self.top = min(top, len(self._candidates))
        self.block_rows = self._shapley.for_one_output.block_rows

    def find(self, rows: Rows, n_jobs: int | None) -> Reasons:
        """Rank each block's values as they come, so that all are never held at once."""
        shape = rows.n_rows, self.top
        names, cells = np.empty(shape, object), np.empty(shape, object)
        contributions = np.empty(shape)
        outputs = np.full(rows.n_rows, self._output or 0, np.intp)
        predict = None
        if self._output is None:
            predict = self._explainer.predicted_outputs(rows, n_jobs)

        def rank(block: ReadBlock) -> None:
            at = block.at
            if predict is not None:
                outputs[at] = predict(block)
            values = self._shapley.values_for(block, outputs[at])
            chosen, contributions[at] = self._choose(values)
            names[at], cells[at] = self._candidates.describe(rows, at, chosen)

        each_block(rows, self._shapley.for_one_output, n_jobs, rank)
        if self._direction != "both":
            is_empty = np.isnan(contributions)
            names[is_empty] = cells[is_empty] = None
        classes = None if self._classes is None else self._classes[outputs]
        description = self._explainer.score.description
        return Reasons(names, cells, contributions, classes, description)

    def _choose(self, by_column: Floats) -> tuple[Array, Floats]:
        """Return each row's strongest candidates, and their contributions or NaN."""
        values = self._candidates.contributions(by_column)
        if self._is_reversed:
            values = 0 - values  # which, unlike negation, makes no -0.0
        strength = abs(values)
        if self._direction != "both":
            noise = _ROUNDING * abs(by_column).max(axis=1, keepdims=True, initial=0)
            strength = values if self._direction == "up" else -values
            values = np.where(strength > noise, values, np.nan)
        chosen = (-strength).argsort(kind="stable")[:, : self.top]
        return chosen, values[np.arange(len(values))[:, np.newaxis], chosen]


def needs_output(explainer: Explainer) -> bool:
    """Tell whether a model has several outputs, and no predicted class among them."""
    return explainer.n_outputs > 1 and not explainer.score.has_one_target


def _check_output(explainer: Explainer, output: int | None) -> None:
    n_outputs, classes = explainer.n_outputs, explainer.score.classes
    if output is None and not needs_output(explainer):
        return
    if output is not None and is_integer(output) and 0 <= output < n_outputs:
        return
    allowed = f"from 0 to {n_outputs - 1}" if n_outputs > 1 else "0"
    message = f"Expected output, the one to explain, to be {allowed}, got {output!r}."
    if classes is not None and explainer.score.has_one_target:
        example = classes.tolist()[-1]
        if n_outputs == 1:
            message += (
                f" A binary model's only output is its second class, {example!r}."
            )
        message += f" To choose a class by its label, pass label={example!r} instead."
    raise ValueError(message)


def _place_of_label(explainer: Explainer, label: Any, output: int | None) -> int:
    if output is not None:
        raise ValueError("Expected either output or label, got both.")
    by_target = explainer.outline.task.class_labels
    if len(by_target) != 1:
        raise ValueError(
            "label works only for a classifier with one target. To choose among "
            "several outputs, pass output instead."
        )
    labels: list[Any] = by_target[0].tolist()
    if np.ndim(label) or label not in labels:
        shown = ", ".join(map(repr, labels[:10])) + (", ..." if labels[10:] else "")
        raise ValueError(f"Expected label to be a class ({shown}), got {label!r}.")
    return labels.index(label)
