"""Find the files that the user means by names, folders and globs."""

import errno
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from forest._runtime.files import StrPath
from forest.batch.errors import InputError, OptionError
from forest.batch.io.formats import Format, format_in, parse_format
from forest.batch.io.input_files import STANDARD_STREAM, Input, refuse_url
from forest.batch.io.partitions import partition_folders

# Hidden files, markers such as _SUCCESS, and Excel's locks
_SKIPPED = (".", "_", "~$")
# Each kind of table: a file that marks its folder, and what reads its current rows
_TABLES = (
    ("a Delta", "_delta_log", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    ("an Iceberg", "metadata/[v0-9]*.metadata.json*", "polars.scan_iceberg(table)"),
    ("a Hudi", ".hoodie", "Spark or the hudi package"),
)


def find_inputs(given: StrPath | Iterable[StrPath], ending: str | None) -> list[Input]:
    """Expand folders and globs. `ending` is the format, if the user states one."""
    stated = parse_format(ending) if ending else None
    return [
        Input(path, stated or _format_of(path), partition_folders(path))
        for name in _as_paths(given)
        for path in _expand(name, any_ending=stated is not None)
    ]


def _as_paths(given: object) -> list[str]:
    # Iterating over a dict of columns or a Dask frame would give its column names.
    is_one = isinstance(given, str | Mapping) or hasattr(type(given), "columns")
    paths = []
    for each in given if isinstance(given, Iterable) and not is_one else [given]:
        if not isinstance(each, str | os.PathLike):
            raise OptionError(
                "Expected the inputs to be paths, or one table or stream that "
                f"score_batches takes, got {type(each).__name__}. For a Dask or Spark "
                "frame, use forest.score_dask or forest.score_spark."
            )
        paths.append(os.fspath(each))
    if not paths:
        raise OptionError("Expected at least one input, got none.")
    return paths


def _expand(name: str, *, any_ending: bool) -> list[str]:
    if name == STANDARD_STREAM or (os.path.exists(name) and not os.path.isdir(name)):
        return [name]
    refuse_url(name)
    matches = [name] if os.path.isdir(name) else list(_glob(name))
    found = [
        match for match in matches if not os.path.isdir(match) and not _is_marker(match)
    ]
    folders = list(_walk(filter(os.path.isdir, matches), _SKIPPED))
    refuse_tables([*folders, *map(os.path.dirname, found)])
    found += [
        str(path)
        for folder in folders
        for path in Path(folder).iterdir()
        if not path.name.startswith(_SKIPPED)
        and (any_ending or format_in(path.name))
        and not path.is_dir()
    ]
    if not found:
        reason = "No files to score"
        if folders and not any_ending:
            reason += " (give --input-format if their endings are not the usual ones)"
        elif not folders and glob.escape(name) == name:
            reason = os.strerror(errno.ENOENT)
        raise FileNotFoundError(errno.ENOENT, reason, name)
    # A link such as `latest` must not bring a file in twice.
    by_target: dict[str, str] = {}
    for path in sorted(found, key=_natural_order):
        by_target.setdefault(os.path.realpath(path), path)
    return list(by_target.values())


def _is_marker(path: str) -> bool:
    """Recognise a file such as _SUCCESS, which a glob matches beside the data."""
    name = os.path.basename(path)
    return name.startswith("_") and "." not in name


def _glob(pattern: str) -> Iterator[str]:
    """Match as `glob` does, whose own ``**`` follows links round in circles."""
    parts = Path(pattern).parts
    if "**" not in parts:
        yield from glob.glob(pattern)
        return
    at = parts.index("**")
    roots = filter(os.path.isdir, glob.glob(str(Path(*parts[:at]))))
    for folder in _walk(roots, (".",)):
        yield from _glob(str(Path(glob.escape(folder), *(parts[at + 1 :] or ["*"]))))


def _walk(roots: Iterable[str], skipped: tuple[str, ...]) -> Iterator[str]:
    """Yield each folder once, by its own name rather than a link's if it has both."""
    waiting = deque(sorted(roots, key=lambda root: (os.path.islink(root), root)))
    # A link to a folder that holds a root leads back into that root.
    above = {parent for root in waiting for parent in Path(root).resolve().parents}
    seen = set()
    while waiting:
        folder = waiting.popleft()
        target = Path(folder).resolve()
        if target in seen:
            continue
        seen.add(target)
        yield folder
        for path in sorted(Path(folder).iterdir()):
            is_partition = path.name.startswith("_") and "=" in path.name
            if (
                path.name.startswith(skipped) and not is_partition
            ) or not path.is_dir():
                continue
            if not path.is_symlink():
                waiting.appendleft(str(path))
            elif path.resolve() not in above:
                waiting.append(str(path))


def refuse_tables(folders: Iterable[str]) -> None:
    """Only a table's log says which of the files in its folder are current."""
    targets = {Path(folder).resolve() for folder in set(folders)}
    for folder in sorted(targets.union(*(target.parents for target in targets))):
        for kind, mark, reader in _TABLES:
            if glob.glob(mark, root_dir=folder):
                raise InputError(
                    f"{folder} is {kind} table, whose files include rows that were "
                    f"replaced or deleted. Read it with {reader}, and pass the result "
                    "to forest.score_file or forest.score_batches."
                )


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """Put part-2 before part-10."""
    runs = re.split(r"([0-9]+)", path)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], path


def _format_of(path: str) -> Format:
    found = format_in(re.sub(r"(?i)\.txt(\.\w+)?$", r".csv\1", path))
    if found is None and path != STANDARD_STREAM and os.path.isfile(path):
        raise OptionError(
            f"The name {path} has no known format. Expected CSV, TSV, Parquet, "
            "Arrow, JSON Lines or .xlsx; say which, as in --input-format jsonl or "
            "--input-format csv.zip."
        )
    return found or Format("csv")
