"""`score_file`: from the user's arguments to a job."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from forest._runtime.files import StrPath
from forest._runtime.threads import count_threads
from forest.batch.errors import OptionError
from forest.batch.io.finding import find_inputs
from forest.batch.io.formats import Format, format_in, parse_format
from forest.batch.io.input_files import (
    STANDARD_STREAM,
    Input,
    refuse_overwriting,
)
from forest.batch.job import Destination, Job
from forest.batch.options import Options, names_to_keep
from forest.batch.passthrough import choose_types
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary
from forest.conversion import convert, load
from forest.model import Forest, predictor_of


def score_file(
    model: Any,
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    keep: str | Iterable[str] | None = None,
    reasons: int = 0,
    bad_rows: StrPath | None = None,
    input_format: str | None = None,
    output_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    score_empty_rows: bool = False,
    excel: bool = False,
) -> Summary:
    """Score files of any size into one file, which appears whole or not at all.

    The output keeps the order of the rows. Its columns are the kept ones, then
    ``prediction``, then ``probability_<class>`` for a classifier or ``score`` for an
    outlier detector.

    Parameters
    ----------
    model : Forest, path or fitted model
        A path is given to `forest.load`, and a fitted model to `forest.convert`.
    inputs : path or iterable of paths
        Files, folders and globs of CSV, TSV, Parquet, Arrow, JSON Lines or ``.xlsx``.
        ``"-"`` is standard input.
    output : path
        Its ending chooses the format. ``"-"`` is standard output.
    keep : str or iterable of str, optional
        The columns to pass through untouched.
    reasons : int, default=0
        Add this many of each row's strongest reasons, as `Forest.explain` gives them.
    bad_rows : path, optional
        Set bad rows aside in this file, with the reason, and score the rest.
    input_format, output_format : str, optional
        An ending such as ``"parquet"`` or ``"csv.gz"``, where a name does not tell.
    encoding : str, default="utf-8"
        Of text inputs. The output is always UTF-8.
    separator : str, optional
        By default the one of tab, semicolon, comma and bar that gives the header.
    decimal : {".", ","}, optional
        By default the mark that each file's numbers show.
    header : bool, optional
        Whether the inputs have one. Without it, columns are taken in the model's order.
    sheet : str, optional
        By default the only sheet of a workbook that has the model's columns.
    score_empty_rows : bool, default=False
        Score the rows of CSV, TSV and workbooks in which every cell is empty. By
        default they are skipped, and counted in the summary.
    excel : bool, default=False
        Write CSV for spreadsheets, in which text that looks like a formula stays text.

    Returns
    -------
    summary
        Print it, or read its counts: ``rows``, ``bad_rows``, and by column ``unseen``.

    Raises
    ------
    ValueError
        For a bad row or file, with its name, the line, the column and the value.
    OSError
        If a file cannot be read or written.
    """
    options = Options(
        keep=names_to_keep(keep),
        reasons=reasons,
        input_format=input_format,
        output_format=output_format,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        header=header,
        sheet=sheet,
        score_empty_rows=score_empty_rows,
        excel=excel,
    )
    job = plan_job(
        find_inputs(inputs, input_format),
        os.fspath(output),
        None if bad_rows is None else os.fspath(bad_rows),
        options,
        os.fspath(model) if isinstance(model, str | os.PathLike) else None,
    )
    return run_job(as_forest(model), job)


def as_forest(model: Any) -> Forest:
    if isinstance(model, Forest):
        return model
    return load(model) if isinstance(model, str | os.PathLike) else convert(model)


def plan_job(
    inputs: Sequence[Input],
    output: str,
    bad_rows: str | None,
    options: Options,
    model_path: str | None,
) -> Job:
    """Check all that can be checked before any file is opened."""
    # By this name, a file that the shell appends to would be replaced.
    output = STANDARD_STREAM if output == "/dev/stdout" else output
    bad_rows = STANDARD_STREAM if bad_rows == "/dev/stdout" else bad_rows
    paths = [output] if bad_rows is None else [output, bad_rows]
    refuse_overwriting(
        paths, filter(None, [model_path, *(each.path for each in inputs)])
    )
    for path in filter(os.path.isdir, paths):
        raise OptionError(f"{path} is a folder. Name a file to write.")
    form = (
        parse_format(options.output_format)
        if options.output_format
        else format_in(output)
    )
    if form is None and output != STANDARD_STREAM and not _is_pipe(output):
        raise OptionError(
            f"The name {output} does not tell a format. End it in .csv, .tsv, "
            ".parquet, .arrow or .jsonl, or give --output-format."
        )
    inputs = [source.pinned() for source in inputs]
    main = Destination(output, check_writable(form or Format("csv"), options.excel))
    if bad_rows is None:
        return Job(inputs, main, None, options)
    bad_form = check_writable(format_in(bad_rows) or Format("csv"), excel=False)
    return Job(inputs, main, Destination(bad_rows, bad_form), options)


def check_writable(form: Format, excel: bool) -> Format:
    if form.kind == "xlsx":
        raise OptionError("Workbooks are not written. Write CSV, with --excel.")
    if form.compression == "zip":
        raise OptionError("Zip archives are not written. End the name in .gz or .zst.")
    if excel and form.kind not in ("csv", "tsv"):
        raise OptionError(f"--excel writes CSV, but the output is to be {form.kind}.")
    return form


def run_job(
    model: Forest, job: Job, advance: Callable[[int], None] | None = None
) -> Summary:
    scorer = PieceScorer(model, job.options.keep, job.options.reasons)
    predictor = predictor_of(model)
    predictor.scorer.get()  # A damaged model is reported before any input is read.
    kept_types = None
    if job.needs_kept_types:
        kept_types = choose_types(job.inputs, scorer.needs, job.options)
    return job.run(scorer, kept_types, count_threads(predictor.n_jobs), advance)


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)
