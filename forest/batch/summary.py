"""What a run has done."""

from collections import Counter
from dataclasses import dataclass, field, fields

_MOST_COLUMNS = 50


@dataclass
class Summary:
    """The counts of a run. As a string it is the command's closing summary.

    Attributes
    ----------
    rows : int
        The rows that were scored and written.
    bad_rows : int
        The rows that were set aside.
    files : int
        The input files, those in `skipped_files` included.
    skipped_files : int
        The inputs whose parts an earlier run had finished.
    bad_cells, unseen : Counter of str
        By column: the cells for which a row was set aside, and the scored cells that
        hold a category which the model has not seen.
    matched_missing, matched_categories, matched_headers : Counter of str
        By column: the cells such as ``N/A`` that were read as missing, and the
        categories and headers that matched only in other letter case or spacing.
    empty_rows : int
        The rows that were skipped because all their cells are empty.
    """

    rows: int = 0
    bad_rows: int = 0
    files: int = 0
    skipped_files: int = 0
    bad_cells: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    matched_missing: Counter[str] = field(default_factory=Counter)
    matched_categories: Counter[str] = field(default_factory=Counter)
    matched_headers: Counter[str] = field(default_factory=Counter)
    empty_rows: int = 0

    def __add__(self, other: "Summary") -> "Summary":
        names = [each.name for each in fields(self)]
        return Summary(*(getattr(self, name) + getattr(other, name) for name in names))

    def __str__(self) -> str:
        head = f"Scored {count_of(self.rows, 'row')}"
        if self.files:
            head += f" of {count_of(self.files, 'file')}"
        if self.skipped_files:
            head += f" ({self.skipped_files:,} finished earlier)"
        lines = [f"{head}; {count_of(self.bad_rows, 'bad row')}."]
        if self.empty_rows:
            skipped = count_of(self.empty_rows, "empty row")
            lines.append(f"Skipped {skipped}; --score-empty-rows scores them.")
        for title, counts in (
            ("Bad cells", self.bad_cells),
            ("Unseen categories", self.unseen),
            ("Words read as missing", self.matched_missing),
            ("Categories matched despite case or spaces", self.matched_categories),
            ("Headers matched despite case or spaces", self.matched_headers),
        ):
            if counts:
                lines.append(f"{title}: {by_column(counts)}.")
        return "\n".join(lines)


def by_column(counts: Counter[str]) -> str:
    ranked = counts.most_common()
    listed = [f"{count:,} in {name!r}" for name, count in ranked[:_MOST_COLUMNS]]
    if rest := [count for _, count in ranked[_MOST_COLUMNS:]]:
        listed.append(f"{sum(rest):,} in {count_of(len(rest), 'other column')}")
    return ", ".join(listed)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
