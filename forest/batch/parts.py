"""A folder of parts, one for each input, that a later run can go on with.

A receipt for each part records what it was made from and what it held. A part counts as
finished only while all of that is still true.
"""

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypeGuard

import pyarrow as pa

import forest
from forest._runtime.files import StrPath, replacing
from forest.batch.errors import OptionError
from forest.batch.io.formats import Format, check_writable, format_in, parse_format
from forest.batch.io.input_files import (
    STANDARD_STREAM,
    Input,
    refuse_overwriting,
    refuse_url,
)
from forest.batch.io.reading import Source, find_folder_columns, paths_of
from forest.batch.job import Destination, Job
from forest.batch.options import Options
from forest.batch.provenance import checksum_of
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary

_SUCCESS, _RECEIPTS = "_SUCCESS", "_receipts"
_PART = re.compile(r"part-[0-9]{5,}\..+")
_UNFINISHED = re.compile(r"\.forest-.+\.part")


def names_a_folder(path: str) -> bool:
    """A `Path` loses its last slash, so an empty folder or one of parts counts too."""
    if path.endswith(("/", os.sep)):
        return True
    return os.path.isdir(path) and (
        not os.listdir(path) or Path(path, _RECEIPTS).is_dir()
    )


def plan_parts(
    inputs: Sequence[Source], output: str, bad_rows: str | None, options: Options
) -> Job:
    """Plan the whole job. Its paths are absolute, as workers may run elsewhere."""
    usual = "csv" if options.excel else "parquet"
    main = plan_folder(output, options.output_format, usual, options.excel)
    bad = None if bad_rows is None else plan_folder(bad_rows, None, "csv", False)
    if bad is not None and os.path.realpath(bad.path) == os.path.realpath(main.path):
        raise OptionError(f"{bad_rows} is also the output. Choose another path.")
    inputs = [
        each._replace(path=os.path.abspath(each.path)) if _is_file(each) else each
        for each in inputs
    ]
    return Job(inputs, main, bad, options)


def plan_folder(path: str, ending: str | None, usual: str, excel: bool) -> Destination:
    refuse_url(path)
    full = os.path.abspath(path)
    if path == STANDARD_STREAM or (os.path.exists(full) and not os.path.isdir(full)):
        raise OptionError(f"The output must be a folder here, but {path} is not one.")
    form = parse_format(ending) if ending else format_in(path) or Format(usual)
    return Destination(full, check_writable(form, excel), is_folder=True)


def clear_for_bad_rows(path: StrPath) -> Destination:
    """Prepare the folder to which each partition of a lazy frame writes a part."""
    destination = plan_folder(os.fspath(path), None, "csv", False)
    folder = PartFolder(destination)
    folder.begin(folder.name_parts([()]))
    folder.remove_others([])
    return destination


def part_in(folder: StrPath, number: int, n_parts: int, form: Format) -> Destination:
    digits = max(5, len(str(n_parts - 1)))
    name = f"part-{number:0{digits}}.{form.ending}"
    return Destination(os.path.join(folder, name), form)


class PartFolder:
    """One folder of parts, with the folders of its partitions."""

    def __init__(self, destination: Destination) -> None:
        self._format, self._path = destination.format, Path(destination.path)
        for part in self.files(_PART):
            if not _receipt_of(part, self._path).parent.is_dir():
                raise OptionError(
                    f"{part.parent} holds {part.name}, which forest did not write. "
                    "Choose another path."
                )

    def name_parts(self, partitions: Sequence[tuple[str, ...]]) -> list[Destination]:
        """Number the parts within each partition, so a new one renames no other."""
        numbers: dict[Path, Iterator[int]] = defaultdict(count)
        # The folder may itself be the inputs' partition, as in scores/day=3/.
        implied = set(self._path.parts).intersection(*partitions)
        parts = []
        for names in partitions:
            folder = self._path.joinpath(*(x for x in names if x not in implied))
            parts.append(
                part_in(folder, next(numbers[folder]), len(partitions), self._format)
            )
        return parts

    def receipt_of(self, part: Destination) -> Path:
        return _receipt_of(Path(part.path), self._path)

    def begin(self, parts: Sequence[Destination]) -> None:
        (self._path / _SUCCESS).unlink(missing_ok=True)
        for part in parts:
            self.receipt_of(part).parent.mkdir(parents=True, exist_ok=True)
            Path(part.path).parent.mkdir(parents=True, exist_ok=True)

    def remove_others(self, parts: Sequence[Destination]) -> None:
        """Remove what earlier runs have left over."""
        others = set(self.files(_PART)) - {Path(part.path) for part in parts}
        for file in [*self.files(_UNFINISHED), *others]:
            file.unlink(missing_ok=True)
            _receipt_of(file, self._path).unlink(missing_ok=True)
            with suppress(OSError):  # The partition is not empty.
                for folder in file.relative_to(self._path).parents[:-1]:
                    (self._path / folder).rmdir()
                    (self._path / _RECEIPTS / folder).rmdir()

    def mark_complete(self) -> None:
        (self._path / _SUCCESS).touch()

    def files(self, pattern: re.Pattern[str]) -> list[Path]:
        found = []
        for folder, below, names in os.walk(self._path):
            below[:] = [name for name in below if "=" in name[1:]]
            found += [Path(folder, name) for name in names if pattern.fullmatch(name)]
        return found


class PartFolders:
    """The folder of the output, and perhaps one of bad rows.

    Attributes
    ----------
    jobs : list of PartJob
        From each input to its parts.
    """

    def __init__(self, whole: Job) -> None:
        self._folders = list(map(PartFolder, whole.outputs))
        present = (str(part) for each in self._folders for part in each.files(_PART))
        refuse_overwriting(present, paths_of(whole.inputs))
        partitions = [
            source.partitions if isinstance(source, Input) else ()
            for source in whole.inputs
        ]
        self._parts = [folder.name_parts(partitions) for folder in self._folders]
        self.jobs = [
            PartJob(
                Job([source], main, bad[0] if bad else None, whole.options),
                self._folders[0].receipt_of(main),
            )
            for source, main, *bad in zip(whole.inputs, *self._parts, strict=True)
        ]

    def run(
        self,
        scorer: PieceScorer,
        kept_types: list[pa.DataType] | None,
        n_threads: int,
        advance: Callable[[int], None] | None = None,
    ) -> Summary:
        """Write the parts one after another, in this process."""
        self.begin()
        total = Summary()
        for job in self.jobs:
            total += job.run(scorer, kept_types, n_threads, advance)
        self.finish()
        return total

    def begin(self) -> None:
        for folder, parts in zip(self._folders, self._parts, strict=True):
            folder.begin(parts)

    def finish(self) -> None:
        for folder, parts in zip(self._folders, self._parts, strict=True):
            folder.remove_others(parts)
        for folder in reversed(self._folders):
            folder.mark_complete()


class PartJob:
    """The job for one input, which is skipped if its receipt shows that it is done."""

    def __init__(self, job: Job, receipt: Path) -> None:
        self.job, self._receipt = job, receipt

    def run(
        self,
        scorer: PieceScorer,
        kept_types: list[pa.DataType] | None,
        n_threads: int,
        advance: Callable[[int], None] | None = None,
    ) -> Summary:
        job, [source] = self.job, self.job.inputs
        if not _is_file(source):
            return job.run(scorer, kept_types, n_threads)
        source = source.pinned()
        settings = (job.options, source.format, source.partitions, job.bad_rows)
        recipe = {
            "forest": forest.__version__,
            "model": checksum_of(scorer.model),
            "input": [source.path, _digest(source.path)],
            "settings": repr((*settings, kept_types)),
        }
        if summary := self._summary_if_done(recipe):
            if advance:
                advance(source.size or 0)
            return summary

        # Readers of a partitioned folder do not expect its keys in its files too.
        folders = find_folder_columns(source, scorer.needs, job.options)
        unwritten = (
            tuple(scorer.needs.keep[at] for at in folders.kept) if folders else ()
        )
        job = replace(job, inputs=[source], unwritten=unwritten)
        summary = job.run(scorer, kept_types, n_threads, advance)
        receipt = {"recipe": recipe, "parts": self._digests(), "summary": vars(summary)}
        with replacing(self._receipt) as file:
            file.write(json.dumps(receipt, indent=1).encode())
        return summary

    def _summary_if_done(self, recipe: dict[str, Any]) -> Summary | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            receipt = json.loads(self._receipt.read_bytes())
            if receipt["recipe"] == recipe and receipt["parts"] == self._digests():
                counts: dict[str, Any] = {
                    name: Counter(each) if isinstance(each, dict) else each
                    for name, each in dict(receipt["summary"]).items()
                }
                return replace(Summary(**counts), skipped_files=1)
        return None

    def _digests(self) -> list[str]:
        return [_digest(output.path) for output in self.job.outputs]


def _is_file(source: Source) -> TypeGuard[Input]:
    return isinstance(source, Input) and source.size is not None


def _receipt_of(part: Path, folder: Path) -> Path:
    return folder / _RECEIPTS / f"{part.relative_to(folder)}.json"


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
