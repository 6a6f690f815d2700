"""`score_file` and `score_batches`: from the user's arguments to a job."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from forest._runtime.files import StrPath
from forest._runtime.threads import count_threads
from forest.batch.background import with_background_read
from forest.batch.errors import OptionError
from forest.batch.io.finding import find_inputs
from forest.batch.io.formats import Format, check_writable, format_in, parse_format
from forest.batch.io.input_files import (
    STANDARD_STREAM,
    Input,
    blaming_changes,
    is_pipe,
    refuse_overwriting,
    refuse_url,
)
from forest.batch.io.reading import Source, all_column_names, paths_of
from forest.batch.io.streams import PandasStream, find_stream, require_stream
from forest.batch.job import Destination, Job
from forest.batch.options import Options, levels_of, names_of_offsets, names_to_keep
from forest.batch.parts import PartFolders, names_a_folder, plan_parts
from forest.batch.passthrough import choose_types
from forest.batch.provenance import provenance
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary
from forest.conversion import convert, load
from forest.explain.groups import Groups
from forest.explain.ranking import Direction
from forest.model import Forest, predictor_of


def score_file(
    model: Any,
    inputs: Any,
    output: StrPath,
    *,
    keep: str | Iterable[str] | None = None,
    keep_all: bool = False,
    reasons: int = 0,
    direction: Direction = "both",
    background: Any = None,
    groups: Groups | None = None,
    quantiles: float | Sequence[float] | None = None,
    interval: float | None = None,
    base_margin: str | Iterable[str] | None = None,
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
    """Write a prediction for every row of some files, or of a stream.

    The output keeps the order of the rows. Its columns are the kept ones, then
    ``prediction``, then ``probability_<class>`` for a classifier or ``score`` for an
    outlier detector. An earlier output file is replaced only if the run succeeds.

    Parameters
    ----------
    model : Forest, path or fitted model
        A path is given to `forest.load`, and a fitted model to `forest.convert`.
    inputs : path, iterable of paths, or stream
        Files, folders and globs of CSV, TSV, Parquet, Arrow, JSON Lines or ``.xlsx``.
        ``"-"`` is standard input. Folders named ``key=value`` give columns. A stream is
        any source that `score_batches` takes.
    output : path
        Its ending chooses the format. ``"-"`` is standard output. A name that ends in
        a slash is a folder with a part for each input. A later run skips the parts
        that are finished.
    keep : str or iterable of str, optional
        The columns to copy to the output.
    keep_all : bool, default=False
        Copy every column to the output.
    reasons : int, default=0
        Add this many of each row's strongest reasons, as `Forest.explain` gives them.
    direction, groups
        For the reasons, as in `Forest.explain`.
    background : path or rows, optional
        The rows that the reasons compare with. A path is read as the inputs are.
    quantiles : float or sequence of float, optional
        For a quantile forest, add a column such as ``quantile_0.9`` for each.
    interval : float, optional
        For a quantile forest, add ``interval_lower`` and ``interval_upper``: the ends
        of the prediction interval with this coverage.
    base_margin : str or iterable of str, optional
        The column that holds each row's offset, which `Forest.predict` describes. A
        model with several margins takes a column for each, in order.
    bad_rows : path, optional
        Set bad rows aside in this file, with the reason, and score the rest. It is a
        folder if `output` is.
    input_format, output_format : str, optional
        The format as a file ending, such as ``"parquet"`` or ``"csv.gz"``. By default
        it is taken from the file's name.
    encoding : str, default="utf-8"
        The encoding of text inputs. The output is always UTF-8.
    separator : str, optional
        The character between cells. By default a tab, semicolon, comma or vertical bar
        is detected from the header.
    decimal : {".", ","}, optional
        The decimal mark. By default it is detected from each file's numbers.
    header : bool, optional
        Whether the inputs have a header. Without one, columns are taken in the model's
        order. By default this is detected.
    sheet : str, optional
        The sheet of a workbook to read. By default it is the only one that has the
        model's columns.
    score_empty_rows : bool, default=False
        Score the rows of CSV, TSV and workbooks in which every cell is empty. By
        default they are skipped, and counted in the summary.
    excel : bool, default=False
        Write CSV for spreadsheets, in which text that looks like a formula stays text.

    Returns
    -------
    summary
        The counts of the run, such as ``rows``, ``bad_rows`` and, for each column, the
        ``unseen`` categories. Print it for a short report.

    Raises
    ------
    ValueError
        For a bad row or file, with its name, the line, the column and the value.
    OSError
        If a file cannot be read or written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> fitted = DecisionTreeRegressor().fit([[0], [1]], [10, 20])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rows, scores = (pathlib.Path(folder, x) for x in ("in.csv", "out.csv"))
    ...     _ = rows.write_text("id,x\\na,1\\nb,0\\n")
    ...     print(forest.score_file(fitted, rows, scores, keep="id"))
    ...     print(scores.read_text(), end="")
    Scored 2 rows of 1 file; 0 bad rows.
    id,prediction
    a,20.0
    b,10.0
    """
    options = Options(
        keep=names_to_keep(keep),
        keep_all=keep_all,
        reasons=reasons,
        direction=direction,
        background=background,
        groups=groups,
        quantiles=levels_of(quantiles),
        interval=interval,
        base_margin=names_of_offsets(base_margin),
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
    stream = find_stream(inputs)
    job = plan_job(
        find_inputs(inputs, input_format) if stream is None else [stream],
        os.fspath(output),
        None if bad_rows is None else os.fspath(bad_rows),
        options,
        os.fspath(model) if isinstance(model, str | os.PathLike) else None,
    )
    return run_job(as_forest(model), job)


def score_batches(
    model: Any,
    source: Any,
    *,
    keep: str | Iterable[str] | None = None,
    keep_all: bool = False,
    reasons: int = 0,
    direction: Direction = "both",
    background: Any = None,
    groups: Groups | None = None,
    quantiles: float | Sequence[float] | None = None,
    interval: float | None = None,
    base_margin: str | Iterable[str] | None = None,
) -> pa.RecordBatchReader:
    """Score a stream or a table a batch at a time, in bounded memory.

    Parameters
    ----------
    model : Forest, path or fitted model
        As in `score_file`.
    source : object
        A DuckDB relation, a lazy Polars frame, a PyArrow dataset, a table or data frame
        in memory, or anything else that offers an Arrow stream. The first three are
        asked only for the columns that are needed.
    keep, keep_all, reasons, direction, background, groups, base_margin
        As in `score_file`.
    quantiles, interval
        As in `score_file`.

    Returns
    -------
    pyarrow.RecordBatchReader
        With the columns that `score_file` writes, and the rows in their order. The
        source is read as the reader is.

    Raises
    ------
    ValueError
        If a column is absent. A bad row raises this error when its batch is read. To
        set bad rows aside, pass the source to `score_file`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> import forest
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> fitted = DecisionTreeRegressor().fit([[0], [1]], [10, 20])
    >>> source = pa.table({"id": ["a", "b"], "x": [1, 0]})
    >>> forest.score_batches(fitted, source, keep=["id"]).read_all().to_pydict()
    {'id': ['a', 'b'], 'prediction': [20.0, 10.0]}
    """
    stream, model = require_stream(source), as_forest(model)
    options = Options(
        keep=names_to_keep(keep),
        keep_all=keep_all,
        reasons=reasons,
        direction=direction,
        background=background,
        groups=groups,
        quantiles=levels_of(quantiles),
        interval=interval,
        base_margin=names_of_offsets(base_margin),
    )
    scorer = make_scorer(model, [stream], options)
    n_threads = count_threads(predictor_of(model).n_jobs)
    empty, results = scorer.score_stream(stream, n_threads, sets_aside=False)
    return pa.RecordBatchReader.from_batches(
        empty[0].schema.with_metadata(provenance(model)),
        (scored for [scored] in results if scored.num_rows),
    )


def as_forest(model: Any) -> Forest:
    if isinstance(model, Forest):
        return model
    return load(model) if isinstance(model, str | os.PathLike) else convert(model)


def plan_job(
    inputs: Sequence[Source],
    output: str,
    bad_rows: str | None,
    options: Options,
    model_path: str | None,
    *,
    on_cluster: bool = False,
) -> Job:
    """Check all that can be checked before any file is opened."""
    if on_cluster or names_a_folder(output):
        return plan_parts(inputs, output, bad_rows, options)
    # By this name, a file that the shell appends to would be replaced.
    output = STANDARD_STREAM if output == "/dev/stdout" else output
    bad_rows = STANDARD_STREAM if bad_rows == "/dev/stdout" else bad_rows
    paths = [output] if bad_rows is None else [output, bad_rows]
    files = paths_of(inputs)
    if isinstance(options.background, str | os.PathLike):
        files.append(os.fspath(options.background))
    refuse_overwriting(paths, filter(None, [model_path, *files]))
    for path in paths:
        refuse_url(path)
        if os.path.isdir(path) or names_a_folder(path):
            raise OptionError(
                f"{path} is a folder. Name a file to write, or end the output's name "
                f"in {os.sep} for a part for each input."
            )
    form = (
        parse_format(options.output_format)
        if options.output_format
        else format_in(output)
    )
    if form is None and not is_pipe(output):
        raise OptionError(
            f"The name {output} has no known format. End it in .csv, .tsv, "
            f".parquet, .arrow or .jsonl, or in {os.sep} for a folder, or give "
            "--output-format."
        )
    inputs = [each.pinned() if isinstance(each, Input) else each for each in inputs]
    main = Destination(output, check_writable(form or Format("csv"), options.excel))
    if bad_rows is None:
        return Job(inputs, main, None, options)
    bad_form = check_writable(format_in(bad_rows) or Format("csv"), excel=False)
    return Job(inputs, main, Destination(bad_rows, bad_form), options)


def run_job(
    model: Forest, job: Job, advance: Callable[[int], None] | None = None
) -> Summary:
    predictor = predictor_of(model)
    predictor.scorer.get()  # A damaged model is reported before any input is read.
    n_threads = count_threads(predictor.n_jobs)
    with ExitStack() as stack:
        if job.options.keep_all and job.files:
            copies = [stack.enter_context(file.rereadable()) for file in job.files]
            job = replace(job, inputs=copies)
        scorer = make_scorer(model, job.inputs, job.options)
        job = replace(job, options=scorer.options)
        folders = PartFolders(job) if job.output.is_folder else None
        kept_types = None
        if job.needs_kept_types:
            with blaming_changes(job.files):
                kept_types = choose_types(job.files, scorer.needs, job.options)
        run = job.run if folders is None else folders.run
        return run(scorer, kept_types, n_threads, advance)


def make_scorer(
    model: Forest, inputs: Sequence[Source], options: Options
) -> PieceScorer:
    """Prepare to score some inputs, whose columns are looked up if all are kept."""
    from_pandas = isinstance(inputs[0], PandasStream)
    options = with_background_read(model, options)
    if options.keep_all:
        needs = PieceScorer(model, options, from_pandas=from_pandas).needs
        options = replace(options, all_columns=all_column_names(inputs, needs, options))
    return PieceScorer(model, options, from_pandas=from_pandas)
