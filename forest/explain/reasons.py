"""Each row's strongest SHAP values, with the names and values behind them."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.core.tasks import Classification, Task
from forest.engine.engine import Output
from forest.explain.shapley import Explainer, each_block, explained_margins
from forest.inputs.rows import Rows

_PRINTED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Reasons:
    """What `Forest.explain` returns. Each row's reasons start with the strongest.

    Attributes
    ----------
    columns : object array of shape (n_rows, top)
        The name of each reason's column, or its position if it has none.
    values : object array of shape (n_rows, top)
        The row's own value in that column.
    contributions : float64 array of shape (n_rows, top)
        Its SHAP value.
    classes : array of shape (n_rows,) or None
        The class that a classifier's contributions count toward.
    """

    columns: Array
    values: Array
    contributions: Floats
    classes: Array | None

    def __len__(self) -> int:
        return len(self.contributions)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a line for each reason of each row."""
        import pandas as pd

        row, rank = np.indices(self.contributions.shape).reshape(2, -1)
        fields: dict[str, Array] = {"row": row, "rank": rank + 1}
        if self.classes is not None:
            fields["class"] = self.classes[row]
        fields["column"] = self.columns.ravel()
        fields["value"] = self.values.ravel()
        fields["contribution"] = self.contributions.ravel()
        return pd.DataFrame(fields)

    def __repr__(self) -> str:
        lines = []
        for row in range(min(len(self), _PRINTED_ROWS)):
            label = "" if self.classes is None else f", effect on {self.classes[row]}"
            lines.append(f"row {row}{label}:")
            for column, value, contribution in zip(
                self.columns[row],
                self.values[row],
                self.contributions[row],
                strict=True,
            ):
                name = column if isinstance(column, str) else f"column {column}"
                lines.append(f"  {contribution:+10.4g}  {name} = {_show(value)}")
        if len(self) > _PRINTED_ROWS:
            lines.append(f"... and {len(self) - _PRINTED_ROWS:,} more rows")
        return "\n".join(lines) or "no rows"


def find_reasons(
    explainer: Explainer, rows: Rows, top: int, output: int | None, n_jobs: int | None
) -> Reasons:
    """Rank each block's values as they come, so that all are never held at once."""
    engine, task = explainer.engine, explainer.engine.layout.task
    if not _is_integer(top) or top < 1:
        raise ValueError(f"Expected top to be a positive integer, got {top!r}.")
    _check_output(task, output)
    follows_prediction = output is None and len(explainer.margins) > 1
    shape = rows.n_rows, min(top, len(explainer.columns))
    # Columns that no split reads only make up the number.
    idle = np.setdiff1d(explainer.columns[: shape[1]], explainer.tested, True)
    candidates = np.append(explainer.tested, idle)
    columns, cells = np.empty(shape, object), np.empty(shape, object)
    contributions, outputs = np.empty(shape), np.full(rows.n_rows, output or 0, np.intp)
    label = np.frompyfunc(rows.schema.label, 1, 1)

    def rank(at: slice, block: Block) -> None:
        if follows_prediction:
            outputs[at] = engine.score(block, Output.MARGINS).argmax(axis=1)
        values = explainer.values_for(block, outputs[at])
        values = np.hstack([values, np.zeros((len(values), len(idle)))])
        order = np.argsort(-abs(values), kind="stable")[:, : shape[1]]
        contributions[at] = np.take_along_axis(values, order, axis=1)
        strongest = candidates[order]
        columns[at], cells[at] = label(strongest), rows.cells(at, strongest)

    each_block(rows, explainer.for_one_output, n_jobs, rank)
    classes = _classes_of_outputs(task)
    return Reasons(
        columns, cells, contributions, None if classes is None else classes[outputs]
    )


def needs_output(task: Task) -> bool:
    """Tell whether a model has several outputs, and no predicted class among them."""
    has_one_target = isinstance(task, Classification) and len(task.classes) == 1
    return task.n_margins > 1 and not has_one_target


def _check_output(task: Task, output: int | None) -> None:
    if output is None and not needs_output(task):
        return
    n_outputs = len(explained_margins(task))
    if output is None or not _is_integer(output) or not 0 <= output < n_outputs:
        raise ValueError(
            f"Expected output, the one to explain, to be from 0 to {n_outputs - 1}, "
            f"got {output!r}."
        )


def _classes_of_outputs(task: Task) -> Array | None:
    if not isinstance(task, Classification):
        return None
    first = 0 if task.cut is None else 1
    by_margin = np.concatenate([labels[first:] for labels in task.classes])
    return by_margin[explained_margins(task)]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _show(value: Any) -> str:
    if isinstance(value, float | np.floating):
        # Seven digits hide a float32's noise, but must not cut a large amount short.
        form = ".0f" if 1e6 <= abs(float(value)) < 1e16 else ".7g"
        return "missing" if np.isnan(value) else format(value, form)
    return "missing" if value is None else str(value)
