"""A folder of parts, one for each input, that a later run can go on with.

A receipt beside each part records what it was made from and what it held. A part
counts as finished only while all of that is still true.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

import forest
from forest._runtime.files import replacing
from forest.batch.api import check_writable
from forest.batch.errors import OptionError
from forest.batch.io.formats import Format, format_in, parse_format
from forest.batch.io.input_files import Input, refuse_overwriting
from forest.batch.job import Destination, Job
from forest.batch.options import Options
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary
from forest.model import Forest

_SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-[0-9]{5,}\..+")


class PartFolders:
    """The folder of the output, and perhaps one of bad rows.

    Attributes
    ----------
    whole : Job
        From all the inputs to the folders.
    jobs : list of Job
        From each input to its parts. Paths are absolute, as workers run elsewhere.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        output: str,
        bad_rows: str | None,
        options: Options,
    ) -> None:
        for source in inputs:
            if source.size is None:
                raise OptionError(f"A cluster reads only files, not {source.name}.")
        usual = "csv" if options.excel else "parquet"
        main = _folder(output, options.output_format, usual, options.excel)
        bad = None if bad_rows is None else _folder(bad_rows, None, "csv", False)
        self.whole = Job(inputs, main, bad, options)
        if bad is not None and os.path.realpath(bad.path) == os.path.realpath(
            main.path
        ):
            raise OptionError(f"{bad_rows} is also the output. Write elsewhere.")
        digits = max(5, len(str(len(inputs) - 1)))
        self.jobs = [
            Job(
                [source._replace(path=os.path.abspath(source.path))],
                _part(main, f"{index:0{digits}}"),
                bad and _part(bad, f"{index:0{digits}}"),
                options,
            )
            for index, source in enumerate(inputs)
        ]
        refuse_overwriting(map(str, self._present()), (each.path for each in inputs))
        for folder in self.whole.outputs:
            if (
                Path(folder.path).is_dir()
                and not Path(folder.path, "_receipts").is_dir()
            ):
                for part in filter(_PART.fullmatch, os.listdir(folder.path)):
                    raise OptionError(
                        f"{folder.path} holds {part}, which forest did not write. "
                        "Write elsewhere."
                    )

    def begin(self) -> None:
        for folder in self.whole.outputs:
            Path(folder.path, "_receipts").mkdir(parents=True, exist_ok=True)
            Path(folder.path, _SUCCESS).unlink(missing_ok=True)

    def finish(self) -> None:
        """Remove what earlier runs have left over, and mark the folders complete."""
        current = {Path(output.path) for job in self.jobs for output in job.outputs}
        for part in set(self._present()) - current:
            part.unlink()
            _receipt_of(part).unlink(missing_ok=True)
        for folder in reversed(self.whole.outputs):
            for unfinished in Path(folder.path).glob(".forest-*.part"):
                unfinished.unlink(missing_ok=True)
            Path(folder.path, _SUCCESS).touch()

    def _present(self) -> list[Path]:
        return [
            path
            for folder in self.whole.outputs
            for path in Path(folder.path).glob("part-*")
            if _PART.fullmatch(path.name)
        ]


def score_part(
    model: Forest, model_digest: str, job: Job, kept_types: list[pa.DataType] | None
) -> Summary:
    """Run the job for one input, unless its receipt shows that it is done."""
    source = job.inputs[0].pinned()
    job = replace(job, inputs=[source])
    recipe = {
        "forest": forest.__version__,
        "model": model_digest,
        "input": [source.path, _digest(source.path)],
        "settings": repr((job.options, source.format, job.bad_rows, kept_types)),
    }
    receipt_path = _receipt_of(Path(job.output.path))
    with suppress(OSError, ValueError, LookupError, TypeError):
        receipt = json.loads(receipt_path.read_bytes())
        if receipt["recipe"] == recipe and receipt["parts"] == _digests(job):
            counts: dict[str, Any] = {
                name: Counter(count) if isinstance(count, dict) else count
                for name, count in dict(receipt["summary"]).items()
            }
            return replace(Summary(**counts), skipped_files=1)

    # Dask runs a task on each of a worker's threads.
    scorer = PieceScorer(model, job.options.keep, job.options.reasons)
    summary = job.run(scorer, kept_types, n_threads=1)
    receipt = {"recipe": recipe, "parts": _digests(job), "summary": vars(summary)}
    with replacing(receipt_path) as file:
        file.write(json.dumps(receipt, indent=1).encode())
    return summary


def _folder(path: str, ending: str | None, usual: str, excel: bool) -> Destination:
    if path == "-" or (os.path.exists(path) and not os.path.isdir(path)):
        raise OptionError(f"A cluster writes a folder of parts, and {path} is not one.")
    form = parse_format(ending) if ending else format_in(path) or Format(usual)
    return Destination(os.path.abspath(path), check_writable(form, excel))


def _part(folder: Destination, number: str) -> Destination:
    name = f"part-{number}.{folder.format.ending}"
    return folder._replace(path=os.path.join(folder.path, name))


def _receipt_of(part: Path) -> Path:
    return part.parent / "_receipts" / f"{part.name}.json"


def _digests(job: Job) -> list[str]:
    return [_digest(output.path) for output in job.outputs]


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
