"""The kinds of file, and how their names tell them apart."""

from pathlib import PurePath
from typing import NamedTuple

from forest.batch.errors import OptionError

_KINDS = {
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "arrows": "arrows",
    "feather": "arrow",
    "ipc": "arrow",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
}
_COMPRESSIONS = {
    "gz": "gzip",
    "bz2": "bz2",
    "xz": "xz",
    "zst": "zstd",
    "lz4": "lz4",
    "zip": "zip",
}


class Format(NamedTuple):
    kind: str
    compression: str | None = None

    @property
    def is_text(self) -> bool:
        return self.kind in ("csv", "tsv", "jsonl")

    @property
    def is_typed_by_hand(self) -> bool:
        """Whether its headers and cells are read leniently, and all kept as text."""
        return self.kind in ("csv", "tsv", "xlsx")

    @property
    def is_read_from_its_end(self) -> bool:
        return self.kind in ("parquet", "arrow", "xlsx") or self.compression == "zip"

    @property
    def ending(self) -> str:
        short = [key for key, name in _COMPRESSIONS.items() if name == self.compression]
        return ".".join([self.kind, *short])


def format_in(name: str) -> Format | None:
    """Read the ending of a file's name, such as ``.csv.gz``."""
    *endings, last = PurePath(name).name.lower().split(".")
    compression = _COMPRESSIONS.get(last)
    if compression and endings:
        last = endings.pop()
    if not endings or last not in _KINDS:
        return None
    found = Format(_KINDS[last], compression)
    return found if found.is_text or not compression else None


def parse_format(ending: str) -> Format:
    """Read a format that the user states."""
    found = format_in(f"file.{ending}")
    if found is None:
        raise ValueError(
            "Expected a format such as csv, tsv, csv.gz, parquet, arrow or jsonl, "
            f"got {ending!r}."
        )
    return found


def check_writable(form: Format, excel: bool) -> Format:
    if form.kind == "xlsx":
        raise OptionError("Workbooks cannot be written. Write CSV with --excel.")
    if form.compression == "zip":
        raise OptionError("Zip archives cannot be written. Use .gz or .zst instead.")
    if excel and form.kind not in ("csv", "tsv"):
        raise OptionError(f"--excel writes CSV, but the output is {form.kind}.")
    return form
