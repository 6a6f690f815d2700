"""Each row's strongest SHAP values, with the names and values behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.columns import Rows
from forest.engine import Output
from forest.explain.shapley import Explainer, explained_margins
from forest.tasks import Classification, Task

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
    engine, candidates = explainer.engine, explainer.columns
    task, schema = engine.layout.task, engine.layout.schema
    if not _is_integer(top) or top < 1:
        raise ValueError(f"Expected top to be a positive integer, got {top!r}.")
    choose = _output_chooser(task, output)
    shape = rows.n_rows, min(top, len(candidates))
    columns, cells = np.empty(shape, object), np.empty(shape, object)
    contributions, outputs = np.empty(shape), np.empty(rows.n_rows, np.intp)
    labels = np.array(list(map(schema.label, candidates.tolist())), object)

    def rank(at: slice, block: Block) -> None:
        values = np.zeros(explainer.shape(at.stop - at.start))
        explainer.fill(values, block)
        outputs[at] = choose(engine.score(block, Output.MARGINS))
        chosen = values[np.arange(len(values)), outputs[at]][:, candidates]
        order = np.argsort(-abs(chosen), kind="stable")[:, : shape[1]]
        contributions[at] = np.take_along_axis(chosen, order, axis=1)
        columns[at], cells[at] = labels[order], rows.cells(at, candidates[order])

    explainer.each_block(rows, n_jobs, rank)
    classes = _classes_of_outputs(task)
    return Reasons(
        columns, cells, contributions, None if classes is None else classes[outputs]
    )


def needs_output(task: Task) -> bool:
    """Tell whether a model has several outputs, and no predicted class among them."""
    has_one_target = isinstance(task, Classification) and len(task.classes) == 1
    return task.n_margins > 1 and not has_one_target


def _output_chooser(task: Task, output: int | None) -> Callable[[Floats], Any]:
    """Return the way from a block's margins to the output to explain in each row."""
    n_outputs = len(explained_margins(task))
    if output is None and not needs_output(task):
        return lambda margins: margins.argmax(axis=1) if n_outputs > 1 else 0
    if output is None or not _is_integer(output) or not 0 <= output < n_outputs:
        raise ValueError(
            f"Expected output, the one to explain, to be from 0 to {n_outputs - 1}, "
            f"got {output!r}."
        )
    return lambda margins: output


def _classes_of_outputs(task: Task) -> Array | None:
    if not isinstance(task, Classification):
        return None
    first = 0 if task.cut is None else 1
    by_margin = np.concatenate([labels[first:] for labels in task.classes])
    return by_margin[explained_margins(task)]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _show(value: Any) -> str:
    if isinstance(value, float):
        return "missing" if value != value else f"{value:.7g}"
    return "missing" if value is None else str(value)
