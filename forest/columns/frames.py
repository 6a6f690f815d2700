"""pandas data frames."""

from collections import Counter
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.columns.arrays import locator
from forest.columns.cells import REAL_KINDS, as_codes, as_numbers
from forest.columns.rows import Rows
from forest.schema import Schema


class FrameRows(Rows):
    """Columns are taken by name if both the model and the frame have names."""

    def __init__(self, frame: Any, schema: Schema) -> None:
        self._frame = frame
        self._positions = _match_names(frame.columns.tolist(), schema.feature_names)
        dtypes = frame.dtypes.to_numpy()
        if self._positions is not None:
            dtypes = dtypes[self._positions]
        super().__init__((len(frame), len(dtypes)), schema)
        self._is_plain = not schema.categories and all(
            isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS
            for dtype in set(dtypes)
        )
        self.row_bytes = 8 * schema.n_features * (1 if self._positions is None else 2)

    def block(self, start: int, stop: int) -> Array:
        frame = self._frame
        if stop - start < self.n_rows:
            frame = frame.iloc[start:stop]
        if self._positions is not None:
            frame = frame.iloc[:, self._positions]
        with np.errstate(over="ignore", under="ignore"):
            if self._is_plain:
                return np.require(frame.to_numpy(self.schema.precision), None, "A")
            block = np.empty(frame.shape, self.schema.precision, order="F")
            for feature, (_, column) in enumerate(frame.items()):
                block[:, feature] = self._convert(column, feature, start)
        return block

    def _convert(self, column: Any, feature: int, start: int) -> Any:
        precision = self.schema.precision
        locate = locator(self.schema, feature, start)
        categories = self.schema.categories.get(feature)
        if categories is None:
            if column.dtype.kind in REAL_KINDS:
                return column.to_numpy(precision, na_value=np.nan)
            return as_numbers(np.asarray(column), precision, locate)
        if column.dtype == object:
            # Factorising would take None for NaN, but it can be a category.
            return as_codes(np.asarray(column), categories, locate)
        position, names = column.factorize()
        codes = as_codes(
            np.asarray(names),
            categories,
            lambda name: locate(int(np.argmax(position == name))),
        )
        return np.append(codes, np.nan)[position]


def _match_names(given: list[Any], wanted: tuple[str, ...] | None) -> list[int] | None:
    """Find the wanted columns. None means that they go by position."""
    if wanted is None or tuple(given) == wanted:
        return None
    if not any(isinstance(name, str) for name in given):
        return None
    counts = Counter(given)
    for problem, names in (
        ("lacks", [name for name in wanted if counts[name] == 0]),
        ("repeats", [name for name in wanted if counts[name] > 1]),
    ):
        if names:
            raise ValueError(
                f"Expected the {len(wanted)} columns that the model was trained on, "
                f"got a frame of {len(given)} that {problem} {_list_some(names)}."
            )
    position = {name: index for index, name in enumerate(given)}
    return [position[name] for name in wanted]


def _list_some(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
