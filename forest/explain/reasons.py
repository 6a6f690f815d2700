"""Each row's strongest SHAP values, with the names and values behind them."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from forest._arrays import Array, Floats

_PRINTED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Reasons:
    """The result of `Forest.explain`: each row's reasons, the strongest first.

    With a direction, a row may have fewer than `top` reasons. The remaining places
    then hold None in `columns` and `values`, and NaN in `contributions`.

    Attributes
    ----------
    columns : object array of shape (n_rows, top)
        The name of each reason's column or group. Without names, the column's position.
    values : object array of shape (n_rows, top)
        The row's value in that column, or a dict of values for a group of columns.
    contributions : float64 array of shape (n_rows, top)
        The reason's SHAP value.
    classes : array of shape (n_rows,) or None
        The class that a classifier's contributions count toward.
    description : str or None
        What the contributions add up to, if a wrapper such as a calibrator comes
        between that and the model's prediction.

    Examples
    --------
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> model = forest.convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30]))
    >>> reasons = model.explain([[0], [1]])
    >>> reasons.contributions.tolist()
    [[-10.0], [10.0]]
    """

    columns: Array
    values: Array
    contributions: Floats
    classes: Array | None
    # Older pickles lack the fields from here on, and so find the class's defaults.
    description: str | None = None

    def __len__(self) -> int:
        return len(self.contributions)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a line for each reason of each row."""
        import pandas as pd

        row, rank = np.nonzero(np.not_equal(self.columns, np.array(None)))
        fields: dict[str, Array] = {"row": row, "rank": rank + 1}
        if self.classes is not None:
            fields["class"] = self.classes[row]
        fields["column"] = self.columns[row, rank]
        fields["value"] = self.values[row, rank]
        fields["contribution"] = self.contributions[row, rank]
        frame = pd.DataFrame(fields)
        if self.description is not None:
            frame.attrs["description"] = self.description
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Return the reasons as plain data that is ready for JSON.

        A missing value becomes None. A value that JSON cannot hold, such as a date or
        infinity, becomes a string.

        Returns
        -------
        dict
            It has the ``description`` and a list of ``rows``. Each of those has a
            classifier's ``class`` and a list of ``reasons``, each with its ``column``,
            ``value`` and ``contribution``.

        Examples
        --------
        >>> import forest
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> model = forest.convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30]))
        >>> model.explain([[1.0]]).to_dict()["rows"]
        [{'reasons': [{'column': 0, 'value': 1.0, 'contribution': 10.0}]}]
        """
        rows = []
        for row in range(len(self)):
            label = (
                {} if self.classes is None else {"class": as_json(self.classes[row])}
            )
            reasons = [
                {"column": name, "value": as_json(value), "contribution": contribution}
                for name, value, contribution in self._of_row(row)
            ]
            rows.append({**label, "reasons": reasons})
        return {"description": self.description, "rows": rows}

    def _of_row(self, row: int) -> list[tuple[str | int, Any, float]]:
        fields = self.columns[row], self.values[row], self.contributions[row].tolist()
        return [each for each in zip(*fields, strict=True) if each[0] is not None]

    def __repr__(self) -> str:
        lines = []
        if self.description is not None:
            lines.append(f"These reasons explain {self.description}.")
        for row in range(min(len(self), _PRINTED_ROWS)):
            label = "" if self.classes is None else f", effect on {self.classes[row]}"
            lines.append(f"row {row}{label}:")
            lines += [
                f"  {contribution:+10.4g}  {_show(name, value)}"
                for name, value, contribution in self._of_row(row)
            ] or ["  no reasons in this direction"]
        if len(self) > _PRINTED_ROWS:
            lines.append(f"... and {len(self) - _PRINTED_ROWS:,} more rows")
        return "\n".join(lines) or "no rows"


def as_json(value: Any) -> Any:
    """Return a cell, a label or a group's dict of cells in the types that JSON has."""
    if isinstance(value, dict):
        return {str(column): as_json(cell) for column, cell in value.items()}
    if isinstance(value, Decimal | np.floating):
        value = float(value)
    elif isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    # NaN and NaT differ from themselves, and pandas' NA is neither equal nor unequal.
    is_itself = value == value
    if value is None or not (is_itself is True or is_itself is np.True_):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, str | int) else str(value)


def _show(column: str | int, value: Any) -> str:
    name = column if isinstance(column, str) else f"column {column}"
    if isinstance(value, dict):
        return f"{name}: {', '.join(map(_show, value, value.values()))}"
    if isinstance(value, float | np.floating):
        # Seven digits hide a float32's noise, but must not cut a large amount short.
        form = ".0f" if 1e6 <= abs(float(value)) < 1e16 else ".7g"
        value = None if np.isnan(value) else format(value, form)
    return f"{name} = {'missing' if value is None else value}"
