"""The `forest` command. Each subcommand imports what it needs, so help is quick."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

import forest
from forest.batch.errors import OptionError
from forest.cli.models import blaming, open_model, open_on, refuse_pickle
from forest.cli.process import Commands, say


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    forest.__version__, prog_name="forest", message="%(prog)s %(version)s"
)
def main() -> None:
    """Fast, exact inference for random forests and other tree ensembles.

    MODEL is a .forest file, or a model file of XGBoost, LightGBM, CatBoost, ONNX,
    Spark ML, Treelite or YDF.

    \b
    Examples:
      forest convert churn.joblib -o churn.forest --allow-pickle
      forest inspect churn.forest
      forest predict churn.forest customers.csv -o scores.csv --keep id
      forest serve churn.forest

    \b
    Exit codes:
      0  success
      2  wrong arguments
      3  a bad row or input file
      4  a damaged or unsupported model
      5  a file, package or GPU is not available
      6  the cluster failed
    """


_model_argument = click.argument("model", type=click.Path(readable=False))
_allow_pickle_option = click.option(
    "--allow-pickle",
    is_flag=True,
    help="Open a pickle or joblib model. It runs code, so you must trust it.",
)
_rounds_option = click.option(
    "--rounds",
    metavar="N|best",
    help="Use only the first N boosting rounds, or those up to the best one.",
)
_READING_OPTIONS = (
    click.option(
        "--input-format",
        metavar="ENDING",
        help="The inputs' format, such as parquet or csv.gz. [default: from the name]",
    ),
    click.option(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="The encoding of text files. [default: utf-8]",
    ),
    click.option(
        "--separator",
        metavar="CHAR",
        callback=lambda _, __, given: "\t" if given in ("\\t", "tab") else given,
        help="The character between cells; \\t is a tab. [default: detected]",
    ),
    click.option(
        "--decimal",
        metavar="CHAR",
        help="The decimal mark, '.' or ','. [default: detected]",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the files have a header. Without one, columns are taken in the "
        "model's order. [default: detected]",
    ),
    click.option(
        "--sheet",
        metavar="NAME",
        help="The sheet of a workbook to read. [default: detected]",
    ),
)


def _parse_groups(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str | None] | None:
    groups: dict[str, str | None] = {}
    for each in given:
        column, mark, name = each.rpartition("=")
        if not mark:
            raise click.BadParameter(f"Expected COLUMN=REASON, got {each!r}.")
        if column in groups:
            raise click.BadParameter(f"The column {column!r} is given twice.")
        groups[column] = name or None
    return groups or None


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that a message about an input may ask for."""
    for option in reversed(_READING_OPTIONS):
        command = option(command)
    return command


@main.command()
@_model_argument
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The file to write."
)
@click.option(
    "--check",
    metavar="ROWS",
    help="First compare the predictions with the original's on this file's rows.",
)
@_reading_options
@_rounds_option
@_allow_pickle_option
def convert(
    model: str,
    output: str,
    check: str | None,
    rounds: str | None,
    allow_pickle: bool,
    **reading: Any,
) -> None:
    """Save a model as a .forest file.

    A .forest file loads quickly, runs no code, and does not need the library that
    trained the model. The options for reading files apply to the file of --check.

    \b
    Examples:
      forest convert booster.json -o booster.forest
      forest convert churn.joblib -o churn.forest --allow-pickle --check rows.csv
    """
    from forest.batch.io.finding import find_inputs
    from forest.batch.io.input_files import refuse_overwriting
    from forest.batch.options import Options

    if output == "-":
        raise OptionError("A model is not written to standard output. Name a file.")
    options = Options(**reading)
    samples = [] if check is None else find_inputs(check, options.input_format)
    refuse_overwriting([output], [model, *(each.path for each in samples)])
    converted, fitted = open_model(model, allow_pickle, rounds)
    if samples:
        from forest.cli.samples import read_sample

        if fitted is None:
            raise OptionError(
                "--check calls the original model, so it needs a pickled "
                f"model. {model} is a model file."
            )
        rows = read_sample(converted, samples, options)
        with blaming(model, "failed the check"):
            converted = forest.convert(fitted, check=rows)
        say(f"The predictions agree on {len(rows):,} rows.")
    converted.save(output)
    say(f"Wrote {output}: {repr(converted).strip('<>')}.")


@main.command()
@_model_argument
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with every category."
)
@_rounds_option
@_allow_pickle_option
def inspect(model: str, as_json: bool, rounds: str | None, allow_pickle: bool) -> None:
    """Show a model's task, columns, size and kernel.

    \b
    Examples:
      forest inspect churn.forest
      forest inspect churn.forest --json | jq '.columns[].name'
    """
    import json

    from forest.cli.inspect import as_text

    opened = open_model(model, allow_pickle, rounds)[0]
    if as_json:
        json.dump(opened.describe(), sys.stdout, indent=2)
    click.echo("" if as_json else as_text(opened))


@main.command()
@_model_argument
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="PATH",
    help="A file ending in .csv, .tsv, .parquet, .arrow or .jsonl, or a folder ending "
    "in / for a part for each input. [default: standard output]",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="Copy this column to the output. Repeat it for more.",
)
@click.option("--keep-all", is_flag=True, help="Copy every column to the output.")
@click.option(
    "--reasons",
    type=int,
    default=0,
    metavar="N",
    help="Add each row's N strongest reasons: column, value and SHAP contribution.",
)
@click.option(
    "--direction",
    type=click.Choice(["both", "up", "down"]),
    default="both",
    help="Give only the reasons that raise, or that lower, the score. [default: both]",
)
@click.option(
    "--background",
    metavar="FILE",
    help="Find reasons by comparing with these rows. [default: the training rows]",
)
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="COLUMN=REASON",
    callback=_parse_groups,
    help="Count this column toward the reason of that name. COLUMN= leaves it out of "
    "the reasons. Repeat it for more.",
)
@click.option(
    "--quantile",
    "quantiles",
    type=float,
    multiple=True,
    metavar="Q",
    help="Add a column with this quantile, from 0 to 1, of a quantile forest. Repeat "
    "it for more.",
)
@click.option(
    "--interval",
    type=float,
    metavar="COVERAGE",
    help="Add both ends of a quantile forest's prediction interval that holds this "
    "share of rows, such as 0.9.",
)
@click.option(
    "--base-margin",
    multiple=True,
    metavar="COLUMN",
    help="Take each row's offset, such as its log exposure, from this column. Repeat "
    "it for each class of a multiclass model.",
)
@click.option(
    "--bad-rows",
    metavar="FILE",
    help="Write rows that cannot be scored to this file, with the reason, and score "
    "the rest. [default: stop at the first]",
)
@click.option(
    "--score-empty-rows",
    is_flag=True,
    help="Score rows in which every cell is empty. [default: skip and count them]",
)
@click.option(
    "--excel",
    is_flag=True,
    help="Write CSV for spreadsheets, in which formulas stay text.",
)
@click.option(
    "--output-format",
    metavar="ENDING",
    help="The output's format, such as parquet or csv.gz. [default: from the name]",
)
@_reading_options
@click.option(
    "--device",
    default="cpu",
    metavar="NAME",
    help="cuda or cuda:N scores on an NVIDIA GPU (experimental). [default: cpu]",
)
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Score on this Dask cluster. The outputs are then folders.",
)
@_rounds_option
@_allow_pickle_option
def predict(
    model: str,
    inputs: tuple[str, ...],
    output: str,
    keep: tuple[str, ...],
    bad_rows: str | None,
    device: str,
    scheduler: str | None,
    rounds: str | None,
    allow_pickle: bool,
    **settings: Any,
) -> None:
    """Write a prediction for every row of files of any size.

    INPUT is CSV, TSV, Parquet, Arrow, JSON Lines or .xlsx: a file, a folder, a glob, or
    - for standard input. Folders named key=value give columns. The output keeps the
    order of the rows, and replaces an earlier file only if the run succeeds. If the
    output is a folder, a later run skips the parts that are finished.

    \b
    Examples:
      forest predict churn.forest customers.csv -o scores.parquet --keep id
      forest predict churn.forest 'logs/*.csv.gz' -o out.csv --bad-rows bad.csv
      cat rows.jsonl | forest predict churn.forest - --input-format jsonl
      forest predict churn.forest days/ -o scores/ --scheduler tcp://host:8786
    """
    from forest.batch.api import plan_job, run_job
    from forest.batch.io.finding import find_inputs, refuse_tables
    from forest.batch.options import Options, names_to_keep

    options = Options(keep=names_to_keep(keep), **settings)
    sources = find_inputs(inputs, options.input_format)
    if len(inputs) > 1:  # The shell may have expanded a glob.
        refuse_tables(os.path.dirname(each) for each in inputs if os.path.isfile(each))
    sizes = [source.size for source in sources]
    gpu = _choose_gpu(device, is_here=scheduler is None)
    job = plan_job(
        sources, output, bad_rows, options, model, on_cluster=scheduler is not None
    )
    opened = open_on(gpu, model, allow_pickle, rounds)
    with _progress(sizes, output) as advance:
        if scheduler is None:
            summary = run_job(opened, job, advance)
        else:
            from forest.batch.dask.files import score_parts

            summary = score_parts(opened, job, scheduler, advance)
    click.echo(str(summary), err=True)


@main.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="The address to listen on. 0.0.0.0 opens the server to other machines. "
    "[default: 127.0.0.1]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    metavar="N",
    help="The port to listen on. 0 picks a free one. [default: 8080]",
)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="The number of processes, which share the models' memory. [default: 1]",
)
def serve(models: tuple[str, ...], host: str, port: int, workers: int) -> None:
    """Serve predictions over HTTP.

    Each model is served under its file's stem, at POST /models/NAME/predict and through
    the Open Inference Protocol at /v2. /openapi.json describes the routes, and /metrics
    has Prometheus metrics. A replaced file is verified and then swapped in.

    The server has no TLS or authentication. Put it behind a proxy that has them.

    \b
    Examples:
      forest serve churn.forest
      curl localhost:8080/models/churn/predict -d '{"rows": [{"age": 40}]}'
      forest serve models/*.forest --host 0.0.0.0 --workers 4
    """
    from forest.serving.api import name_models, require_packages

    paths = name_models(models)
    require_packages("starlette", "uvicorn", "httptools", "orjson", "prometheus_client")
    for model in models:
        refuse_pickle(model)
    from forest.serving import server

    server.serve(paths, host, port, workers)


@contextmanager
def _progress(sizes: list[int | None], output: str) -> Iterator[Callable[[int], Any]]:
    """Yield a function to tell of more bytes read. A pipe has no length to show."""
    shares_screen = output == "-" and sys.stdout.isatty()
    if None in sizes or shares_screen or not sys.stderr.isatty():
        yield lambda n_bytes: None
        return
    from tqdm import tqdm

    total = sum(filter(None, sizes))
    with tqdm(desc="Scoring", total=total, unit="B", unit_scale=True) as bar:
        yield bar.update


def _choose_gpu(device: str, *, is_here: bool) -> int | None:
    from forest._runtime.cuda import find_device, parse_device

    try:
        return find_device(device) if is_here else parse_device(device)
    except ValueError as error:
        raise OptionError(f"--{error}") from None
