"""The `forest` command. Each subcommand imports what it needs, so help is quick."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import click

import forest
from forest.batch.errors import ClusterError, InputError, OptionError
from forest.errors import DeviceError, ModelFileError, UnsupportedModelError

# A pickle's first byte, and those of the compressions that joblib offers
_PICKLE_STARTS = (
    *(b"\x80", b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x1f\x8b"),
    *(b"BZh", b"\xfd7zXZ", b"]\x00\x00", b"\x04\x22\x4d\x18"),
)
_PICKLE_ENDINGS = (".pkl", ".pickle", ".joblib")


class Exit(IntEnum):
    USAGE = 2
    INPUT = 3
    MODEL = 4
    SYSTEM = 5
    CLUSTER = 6
    # As a shell reports death by SIGINT and SIGPIPE
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class _Commands(click.Group):
    """Ends on a user's mistake with one line and an exit code."""

    def invoke(self, ctx: click.Context) -> None:
        _stand_in_for_closed_streams()
        try:
            with _exiting_on_signals():
                super().invoke(ctx)
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            sys.exit(Exit.CLOSED_PIPE)
        except KeyboardInterrupt:
            _fail("Interrupted.", Exit.INTERRUPTED)
        except OptionError as error:
            _fail(error, Exit.USAGE)
        except InputError as error:
            _fail(error, Exit.INPUT)
        except (ModelFileError, UnsupportedModelError) as error:
            _fail(error, Exit.MODEL)
        except ClusterError as error:
            _fail(error, Exit.CLUSTER)
        except (ImportError, MemoryError, DeviceError) as error:
            _fail(str(error) or "Out of memory.", Exit.SYSTEM)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            _fail(f"{place}{error.strerror or error}", Exit.SYSTEM)


def _stand_in_for_closed_streams() -> None:
    """A daemon may close them. Messages then go nowhere, but writing scores fails."""
    for name, access, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn `kill` and a hang-up into exceptions, so that unfinished files go."""
    numbers = [
        number
        for number in signal.Signals
        # What is ignored, as under nohup, stays so.
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _say(message: object) -> None:
    """Print one line, in which no name or value can steer the terminal."""
    shown = (c if c.isprintable() else repr(c)[1:-1] for c in str(message))
    click.echo("".join(shown), err=True)


def _fail(message: object, code: Exit) -> NoReturn:
    _say(message)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    sys.exit(code)


def _discard_output() -> None:
    """Keep Python from trying again, aloud, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    forest.__version__, prog_name="forest", message="%(prog)s %(version)s"
)
def main() -> None:
    """Fast, exact inference for random forests and other tree ensembles.

    MODEL is a .forest file, or a model file of XGBoost, LightGBM, CatBoost, ONNX,
    Treelite or YDF.

    \b
    Examples:
      forest convert churn.joblib -o churn.forest --allow-pickle
      forest inspect churn.forest
      forest predict churn.forest customers.csv -o scores.csv --keep id

    \b
    Exit codes:
      0 done     2 wrong arguments   3 bad input     4 bad model
      5 a file, package or GPU is out of reach       6 cluster failed
    """


_model_argument = click.argument("model", type=click.Path(readable=False))
_allow_pickle_option = click.option(
    "--allow-pickle",
    is_flag=True,
    help="Open a pickle or joblib model. It runs code, so you must trust it.",
)
_READING_OPTIONS = (
    click.option(
        "--input-format",
        metavar="ENDING",
        help="Such as parquet or csv.gz, where an input's name does not tell.",
    ),
    click.option(
        "--encoding", default="utf-8", metavar="NAME", help="Of text. [default: utf-8]"
    ),
    click.option(
        "--separator",
        metavar="CHAR",
        callback=lambda _, __, given: "\t" if given in ("\\t", "tab") else given,
        help="Between cells; \\t is a tab. [default: found from the header]",
    ),
    click.option(
        "--decimal",
        metavar="CHAR",
        help="'.' or ','. [default: found from the numbers]",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Without a header, columns are taken in the model's order.",
    ),
    click.option("--sheet", metavar="NAME", help="Of a workbook in which several fit."),
)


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
    help="First compare the answers with the original's on the rows of this file.",
)
@_reading_options
@_allow_pickle_option
def convert(
    model: str, output: str, check: str | None, allow_pickle: bool, **reading: Any
) -> None:
    """Save a model as a .forest file.

    That loads quickly, runs no code, and needs none of the library that trained it.
    The options for reading apply to the file of --check.

    \b
    Examples:
      forest convert booster.json -o booster.forest
      forest convert churn.joblib -o churn.forest --allow-pickle --check rows.csv
    """
    from forest.batch.inputs import find_inputs, refuse_overwriting
    from forest.batch.options import Options

    if output == "-":
        raise OptionError("A model is not written to standard output. Name a file.")
    options = Options(**reading)
    samples = [] if check is None else find_inputs(check, options.input_format)
    refuse_overwriting([output], [model, *(each.path for each in samples)])
    converted, fitted = _open_model(model, allow_pickle)
    if samples:
        from forest.batch.samples import read_sample

        if fitted is None:
            raise OptionError(
                "--check asks the original for its answers, so it needs a pickled "
                f"model. {model} is a model file."
            )
        rows = read_sample(converted, samples, options)
        with _blaming(model, "failed the check"):
            converted = forest.convert(fitted, check=rows)
        _say(f"The answers agree on {len(rows):,} rows.")
    converted.save(output)
    _say(f"Wrote {output}: {repr(converted).strip('<>')}.")


@main.command()
@_model_argument
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with every category."
)
@_allow_pickle_option
def inspect(model: str, as_json: bool, allow_pickle: bool) -> None:
    """Show a model's task, columns, size and kernel.

    \b
    Examples:
      forest inspect churn.forest
      forest inspect churn.forest --json | jq '.columns[].name'
    """
    import json

    from forest.inspection import as_text, describe

    facts = describe(_open_model(model, allow_pickle)[0])
    click.echo(json.dumps(facts, indent=2) if as_json else as_text(facts))


@main.command()
@_model_argument
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="FILE",
    help="Ending in .csv, .tsv, .parquet, .arrow or .jsonl. [default: standard output]",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="Pass this column through untouched. Repeat it for more.",
)
@click.option(
    "--reasons",
    type=int,
    default=0,
    metavar="N",
    help="Add each row's N strongest reasons: column, value and SHAP contribution.",
)
@click.option(
    "--bad-rows",
    metavar="FILE",
    help="Set bad rows aside here, with the reason, and score the rest.",
)
@click.option(
    "--excel",
    is_flag=True,
    help="Write CSV for spreadsheets, in which formulas stay text.",
)
@click.option(
    "--output-format", metavar="ENDING", help="Where the output's name does not tell."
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
    help="Score on this Dask cluster. The outputs are then folders, with a part for "
    "each input, and a rerun skips the finished parts.",
)
@_allow_pickle_option
def predict(
    model: str,
    inputs: tuple[str, ...],
    output: str,
    keep: tuple[str, ...],
    bad_rows: str | None,
    device: str,
    scheduler: str | None,
    allow_pickle: bool,
    **settings: Any,
) -> None:
    """Score files of any size.

    INPUT is CSV, TSV, Parquet, Arrow, JSON Lines or .xlsx: a file, a folder, a glob, or
    - for standard input. The output keeps the order of the rows, and appears whole or
    not at all.

    \b
    Examples:
      forest predict churn.forest customers.csv -o scores.parquet --keep id
      forest predict churn.forest 'logs/*.csv.gz' -o out.csv --bad-rows bad.csv
      cat rows.jsonl | forest predict churn.forest - --input-format jsonl
      forest predict churn.forest days/ -o scores/ --scheduler tcp://host:8786
    """
    from forest.batch.files import plan_job, run_job
    from forest.batch.inputs import find_inputs
    from forest.batch.options import Options, names_to_keep

    options = Options(keep=names_to_keep(keep), **settings)
    sources = find_inputs(inputs, options.input_format)
    sizes = [source.size for source in sources]
    gpu = _choose_gpu(device, is_here=scheduler is None)
    if scheduler is None:
        job = plan_job(sources, output, bad_rows, options, model)
        opened = _open_model(model, allow_pickle)[0]._on(gpu)
        with _progress(sizes, output) as advance:
            summary = run_job(opened, job, advance)
    else:
        from forest.batch.cluster import score_parts
        from forest.batch.parts import PartFolders

        folders = PartFolders(sources, output, bad_rows, options)
        opened = _open_model(model, allow_pickle)[0]._on(gpu)
        with _progress(sizes, output) as advance:
            summary = score_parts(opened, folders, scheduler, advance)
    click.echo(str(summary), err=True)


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
    from forest.gpu.cuda import find_device, parse_device

    try:
        return find_device(device) if is_here else parse_device(device)
    except ValueError as error:
        raise OptionError(f"--{error}") from None


def _open_model(path: str, allow_pickle: bool) -> tuple["forest.Forest", Any]:
    """Return the model, and the fitted original if the file is a pickle of one."""
    if not _is_pickle(path):
        return forest.load(path), None
    if not allow_pickle:
        raise ModelFileError(
            f"{path} looks like a pickle, which runs code when it is opened. If you "
            "trust it, give --allow-pickle."
        )
    import joblib

    with _blaming(path, "could not be unpickled"):
        fitted = joblib.load(path)
    if isinstance(fitted, forest.Forest):
        return fitted, None
    with _blaming(path, "could not be converted"):
        return forest.convert(fitted), fitted


def _is_pickle(path: str) -> bool:
    from forest.storage import MAGIC

    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
    return start != MAGIC and (
        start.startswith(_PICKLE_STARTS) or path.lower().endswith(_PICKLE_ENDINGS)
    )


@contextmanager
def _blaming(path: str, failure: str) -> Iterator[None]:
    """Another library's code runs here, and may raise anything."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()) or repr(error)
        raise ModelFileError(f"{path} {failure}: {reason}") from error
