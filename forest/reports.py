"""What `forest.compress` did to a model. The report is stored in its file."""

import math
from dataclasses import dataclass

_LINES = {
    "trees": ("trees", ","),
    "nodes": ("nodes", ","),
    "bytes": ("bytes", ","),
    "accuracy": ("accuracy", ".4f"),
    "auc": ("AUC", ".4f"),
    "brier": ("Brier score", ".4f"),
    "rmse": ("RMSE", ".6g"),
}


@dataclass(frozen=True, kw_only=True)
class Figures:
    """A model's size and quality. A measure that does not apply is None.

    Several outputs count equally in each measure.

    Attributes
    ----------
    trees, nodes : int
    bytes : int
        The length of its `.forest` file.
    accuracy : float or None
    auc : float or None
        The area under the ROC curve: the mean over the classes that occur, each
        against the rest. None if only one occurs.
    brier : float or None
        The squared error of a row's probabilities, summed over the classes.
    rmse : float or None
    """

    trees: int
    nodes: int
    bytes: int
    accuracy: float | None = None
    auc: float | None = None
    brier: float | None = None
    rmse: float | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.trees <= self.nodes <= self.bytes:
            raise ValueError(
                f"A model cannot have {self.trees} trees of {self.nodes} nodes in "
                f"{self.bytes} bytes."
            )
        for measure in (self.accuracy, self.auc, self.brier, self.rmse):
            if measure is not None and not 0 <= measure < math.inf:
                raise ValueError(f"A model's quality cannot be {measure}.")


@dataclass(frozen=True, kw_only=True)
class CompressionReport:
    """A model before and after compression. Printing it gives a table.

    Attributes
    ----------
    before, after : Figures
    n_rows : int
        The number of rows on which quality was measured.
    on_validation : bool
        Whether those were the validation rows. If not, the model may have seen them.
    drops_monotonic_constraints : bool
        Whether the source had monotonic constraints, which the result need not obey.
    """

    before: Figures
    after: Figures
    n_rows: int
    on_validation: bool
    drops_monotonic_constraints: bool = False

    def __post_init__(self) -> None:
        if self.n_rows < 1:
            raise ValueError(f"Quality cannot be measured on {self.n_rows} rows.")

    def __str__(self) -> str:
        lines = [f"{'':11}{'before':>14}{'after':>14}"]
        for name, (title, style) in _LINES.items():
            old, new = getattr(self.before, name), getattr(self.after, name)
            if old is not None and new is not None:
                lines.append(f"{title:11}{old:>14{style}}{new:>14{style}}")
        rows = (
            "validation rows."
            if self.on_validation
            else "rows that the model may have seen.\n"
            "Pass validation=(X, y) to learn how it does on new rows."
        )
        lines.append(f"Quality was measured on {self.n_rows:,} {rows}")
        if self.drops_monotonic_constraints:
            lines.append("The source's monotonic constraints may no longer hold.")
        return "\n".join(lines)
