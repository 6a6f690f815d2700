"""Write inputs and read outputs, with other code than that under test."""

import json
import lzma
import signal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.testing import assert_frame_equal

import forest


def write(frame, name):
    kind = name.split(".")[1]
    if kind in ("csv", "tsv"):
        frame.to_csv(name, index=False, sep="," if kind == "csv" else "\t")
    elif kind == "jsonl":
        records = pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
        Path(name).write_text("".join(f"{json.dumps(each)}\n" for each in records))
    elif kind == "xlsx":
        frame.to_excel(name, index=False, engine="openpyxl")
    elif kind == "arrows":
        table = pa.Table.from_pandas(frame)
        with pa.ipc.new_stream(name, table.schema) as writer:
            writer.write_table(table, 7)
    else:
        {"parquet": frame.to_parquet, "arrow": frame.to_feather}[kind](name)
    return name


def read(path):
    kind = Path(path).name.split(".")[1]
    if kind == "parquet":
        return pd.read_parquet(path)
    if kind == "arrow":
        return pd.read_feather(path)
    if kind == "arrows":
        return pa.ipc.open_stream(path).read_pandas()
    if kind == "jsonl":
        return pd.DataFrame(map(json.loads, Path(path).read_bytes().splitlines()))
    return pyarrow.csv.read_csv(
        lzma.open(path) if Path(path).suffix == ".xz" else path,
        parse_options=pyarrow.csv.ParseOptions(
            delimiter="," if kind == "csv" else "\t", newlines_in_values=True
        ),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"id": pa.string()}),
    ).to_pandas()


def assert_holds(path, expected):
    expected = expected.reset_index(drop=True)
    assert_frame_equal(read(path), expected, check_exact=True, check_dtype=False)


def score_text(model, text, **options):
    """Score CSV text to out.csv, and return the summary."""
    Path("in.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return forest.score_file(model, "in.csv", "out.csv", **options)


def heed_signals():
    """A shell has its background jobs ignore Ctrl-C, and nohup a hang-up."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
