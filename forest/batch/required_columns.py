"""The columns that a run needs, and where they stand among those of a file."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from forest._runtime.loading import cached_property
from forest.batch.errors import InputError
from forest.batch.options import Options
from forest.batch.pieces import PIECE_CELLS, PIECE_RESULTS, PIECE_ROWS, show
from forest.core.schema import Schema
from forest.inputs.description import InputColumn, describe_columns
from forest.inputs.names import NameMatcher, nearest_name, needed_columns, spare_names

# How pandas names an index that it saves to Parquet or Arrow unasked
_PANDAS_INDEX = "__index_level_"


class Positions(NamedTuple):
    """Where the model's columns and the kept ones stand among those of a file."""

    features: list[int]
    kept: list[int]

    @property
    def all(self) -> list[int]:
        return sorted({*self.features, *self.kept})


@dataclass(frozen=True)
class RequiredColumns:
    """What a reader must deliver.

    Attributes
    ----------
    columns : sequence of InputColumn
        Those that the model reads. If it has no names for them, that is all of them.
        Those of `offsets` follow.
    offsets : tuple of str
        The columns that are read only for ``base_margin``.
    keep : tuple of str
    named : tuple of str
        Those of `keep` that the user has named. A model without names may skip them.
    n_columns : int
        The number that the model was trained on.
    by_name : bool
    spaces_as_underscores : bool
    piece_rows : int
        The most rows in a piece.
    """

    columns: Sequence[InputColumn]
    offsets: tuple[str, ...]
    keep: tuple[str, ...]
    named: tuple[str, ...]
    n_columns: int
    by_name: bool
    spaces_as_underscores: bool
    piece_rows: int

    @classmethod
    def of(cls, schema: Schema, options: Options, n_results: int) -> "RequiredColumns":
        by_name, keep = schema.column_names is not None, options.kept
        columns, needed = describe_columns(schema), needed_columns(schema)
        if by_name and len(needed) < len(columns):
            columns = tuple(each for each in columns if each.is_needed)
        offsets: tuple[str, ...] = ()
        if options.base_margin:
            own = {each.name for each in columns}
            offsets = tuple(
                dict.fromkeys(n for n in options.base_margin if n not in own)
            )
            extra = enumerate(offsets, schema.n_columns)
            columns = (
                *columns,
                *(InputColumn(*each, is_needed=True) for each in extra),
            )
        n_cells = max(len(columns) + len(keep), 1)
        piece_rows = min(PIECE_RESULTS // n_results, PIECE_CELLS // n_cells, PIECE_ROWS)
        return cls(
            columns,
            offsets,
            keep,
            options.keep,
            schema.n_columns,
            by_name,
            schema.spaces_as_underscores,
            max(piece_rows, 1),
        )

    @cached_property
    def names(self) -> list[str]:
        """The model's names for its columns, or else their numbers from 1."""
        return [
            str(each.position + 1) if each.name is None else each.name
            for each in self.columns
        ]

    @cached_property
    def wanted(self) -> list[str]:
        """All that is looked for by name."""
        read = self.names if self.by_name else self.offsets
        return list(dict.fromkeys([*read, *self.keep]))

    @property
    def n_features(self) -> int:
        """How many of `columns` are the model's own."""
        return len(self.columns) - len(self.offsets)

    def without(self, names: Container[str]) -> "RequiredColumns":
        """Leave out columns that come from elsewhere."""
        return replace(
            self,
            columns=tuple(each for each in self.columns if each.name not in names),
            offsets=tuple(name for name in self.offsets if name not in names),
            keep=tuple(name for name in self.keep if name not in names),
            named=tuple(name for name in self.named if name not in names),
        )

    def find(self, header: Sequence[str], *, lenient: bool) -> dict[str, list[int]]:
        """List the places that match each wanted name best, if any do."""
        return self._matcher.find(header, lenient=lenient)

    @cached_property
    def _matcher(self) -> NameMatcher:
        return NameMatcher(
            self.names if self.by_name else self.offsets,
            self.keep,
            spaces_as_underscores=self.spaces_as_underscores,
        )

    def locate(self, header: Sequence[str], where: str, *, lenient: bool) -> Positions:
        """Find every column, or raise an error that begins with `where`."""
        found = self.find(header, lenient=lenient)
        absent = [name for name in self.wanted if name not in found]
        if absent:
            spare = spare_names(header, found)
            raise InputError(f"{where}: {describe_absent(absent, spare)}")
        for name, places in found.items():
            if len(places) > 1:
                raise InputError(
                    f"{where}: columns {places[0] + 1} and {places[1] + 1} both match "
                    f"{name!r}; rename one"
                )
        kept = [found[name][0] for name in self.keep]
        if not self.by_name:
            named = [found[name][0] for name in self.named]
            offsets = [found[name][0] for name in self.offsets]
            features = self._by_position(header, named, offsets, where)
            return Positions(features + offsets, kept)
        features = [found[name][0] for name in self.names]
        for place, count in Counter(features).most_common(1):
            if count > 1:
                raise InputError(
                    f"{where}: {header[place]!r} matches {count} of the model's "
                    "columns; spell it exactly as the model does"
                )
        return Positions(features, kept)

    def loose_matches(self, header: Sequence[str]) -> Counter[str]:
        """Count the names that only leniency finds."""
        exact = self.find(header, lenient=False)
        found = self.find(header, lenient=True)
        return Counter(name for name in found if name not in exact)

    def _by_position(
        self, header: Sequence[str], kept: list[int], offsets: list[int], where: str
    ) -> list[int]:
        own = [
            at
            for at, name in enumerate(header)
            if not name.startswith(_PANDAS_INDEX) and at not in offsets
        ]
        for places in (own, sorted(set(own) - set(kept))):
            if len(places) == self.n_columns:
                return places
        raise InputError(
            f"{where}: the model has no column names, so it takes {self.n_columns:,} "
            f"columns in order, but there are {len(own):,}; name any others with --keep"
        )


def describe_absent(absent: list[str], spare: Sequence[str], most: int = 5) -> str:
    message = f"there is no column {', '.join(map(repr, absent[:most]))}"
    if len(absent) > most:
        message += f" or {len(absent) - most:,} more"
    if any(set(name.split(",")) & set(spare) for name in absent if "," in name):
        return f"{message}; give --keep once for each column"
    for name in absent[:most]:
        if near := nearest_name(name, spare):
            return f"{message}; is {show(near)} meant to be {name!r}?"
    return message
