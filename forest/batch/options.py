"""What the user asks of a run, beyond the model and the paths."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from forest.batch.errors import OptionError
from forest.batch.io.formats import parse_format
from forest.core.quantiles import check_coverage, check_quantiles
from forest.explain.groups import Groups
from forest.explain.ranking import Direction

# Each adds three columns to every piece in memory.
MAX_REASONS = 25


@dataclass(frozen=True)
class Background:
    """The rows that reasons compare with. The digest stands for them in receipts."""

    rows: Any = field(repr=False, compare=False)
    is_from_file: bool
    digest: str

    @classmethod
    def of(cls, rows: Any, *, is_from_file: bool) -> "Background":
        try:
            return cls(
                rows, is_from_file, hashlib.sha256(pickle.dumps(rows)).hexdigest()
            )
        except (TypeError, pickle.PicklingError):
            raise OptionError(
                "Expected the background to be a path or rows in memory, got "
                f"{type(rows).__name__}."
            ) from None


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `score_file`.

    Attributes
    ----------
    all_columns : tuple of str
        For `keep_all`, the columns of the inputs, once they have been looked up.
    background : object
        What the user gave, until `with_background_read` makes it a `Background`.
    """

    keep: tuple[str, ...] = ()
    keep_all: bool = False
    all_columns: tuple[str, ...] = ()
    reasons: int = 0
    direction: Direction = "both"
    background: Any = None
    groups: Groups | None = None
    quantiles: tuple[float, ...] = ()
    interval: float | None = None
    base_margin: tuple[str, ...] = ()
    input_format: str | None = None
    output_format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    score_empty_rows: bool = False
    excel: bool = False

    @property
    def kept(self) -> tuple[str, ...]:
        """The columns with which the output begins."""
        return tuple(dict.fromkeys([*self.all_columns, *self.keep]))

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
            for ending in filter(None, (self.input_format, self.output_format)):
                parse_format(ending)
            if self.quantiles:
                check_quantiles(self.quantiles)
            if self.interval is not None:
                check_coverage(self.interval)
        except LookupError:
            raise OptionError(f"There is no encoding {self.encoding!r}.") from None
        except ValueError as error:
            raise OptionError(str(error)) from None
        if (
            not isinstance(self.reasons, Integral)
            or not 0 <= self.reasons <= MAX_REASONS
        ):
            raise OptionError(
                f"Expected from 0 to {MAX_REASONS} reasons, got {self.reasons!r}."
            )
        has_rows_or_groups = self.background is not None or self.groups is not None
        if not self.reasons and (has_rows_or_groups or self.direction != "both"):
            raise OptionError(
                "A background, a direction and groups apply to reasons. Say how many "
                "to give, as in --reasons 3."
            )
        if self.decimal not in (None, ".", ","):
            raise OptionError(
                f"Expected '.' or ',' as the decimal mark, got {self.decimal!r}."
            )
        if (self.keep or self.keep_all) and self.header is False:
            raise OptionError("--keep needs column names, but there is no header.")
        if self.base_margin and self.header is False:
            raise OptionError(
                "--base-margin needs column names, but there is no header."
            )
        mark = self.separator
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n\0'):
            raise OptionError(
                f"Expected one ASCII character as the separator, got {mark!r}."
            )


def names_to_keep(keep: str | Iterable[str] | None) -> tuple[str, ...]:
    names = (keep,) if isinstance(keep, str) else tuple(() if keep is None else keep)
    for name, count in Counter(names).items():
        if not isinstance(name, str):
            raise OptionError(f"Expected the name of a column to keep, got {name!r}.")
        if count > 1:
            raise OptionError(f"The column {name!r} is listed twice to keep.")
    return names


def levels_of(quantiles: float | Sequence[float] | None) -> tuple[float, ...]:
    if quantiles is None or (isinstance(quantiles, list | tuple) and not quantiles):
        return ()
    return check_quantiles(quantiles)


def names_of_offsets(base_margin: str | Iterable[str] | None) -> tuple[str, ...]:
    if base_margin is None:
        return ()
    is_list = isinstance(base_margin, Iterable) and not isinstance(base_margin, str)
    names = tuple(base_margin) if is_list else (base_margin,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError("Expected base_margin to name a column for each margin.")
    return tuple(map(str, names))
