"""The command, and what only a whole process shows: signals, pipes, a full disk."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import joblib
import pytest
from click.testing import CliRunner
from lightgbm import LGBMRegressor

import forest
from forest.cli import main
from tests.batch.support import assert_holds, heed_signals, read, write
from tests.support import ROOT, run_python


def run(*arguments, **options):
    return CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, **options
    )


def start(*arguments, **options):
    command = [sys.executable, "-m", "forest", *map(str, arguments)]
    options = {"stderr": subprocess.PIPE} | options
    return subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **options
    )


def test_predict_writes_the_output_and_a_summary(model_file, people, expected):
    result = run(
        "predict", model_file, write(people, "in.csv"), "-o", "o.csv", "--keep=id"
    )
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr == "Scored 300 rows of 1 file; 0 bad rows.\n"
    assert_holds("o.csv", expected)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "parquet", "arrows"])
def test_predict_in_a_pipe(model_file, people, expected, kind):
    formats = [] if kind == "csv" else ["--input-format", kind, "--output-format", kind]
    data = Path(write(people, f"in.{kind}")).read_bytes()
    arguments = ("predict", model_file, "-", "--keep", "id", *formats)
    process = start(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    Path(f"out.{kind}").write_bytes(process.communicate(data)[0])
    assert process.returncode == 0
    assert_holds(f"out.{kind}", expected)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("predict M bad.csv", 3, "bad.csv, line 2, column 'age': '4x' is not a number"),
        ("predict M absent.csv", 5, "absent.csv: No such file or directory"),
        ("predict M *.tsv", 5, "*.tsv: No files to score"),
        ("predict M bad.csv -o no/out.csv", 5, "no/out.csv: No such file or directory"),
        ("predict M bad.csv -o bad.csv", 2, "bad.csv is also an input."),
        ("predict M bad.csv -o link.csv", 2, "link.csv is also an input."),
        ("predict M . -o ./bad.csv", 2, "./bad.csv is also an input."),
        ("predict M bad.csv --bad-rows bad.csv", 2, "bad.csv is also an input."),
        ("predict M bad.csv -o o.csv --bad-rows o.csv", 2, "o.csv is also the output."),
        ("predict M bad.csv -o M --output-format csv", 2, "M is also an input."),
        ("predict bad.csv bad.csv", 4, "Expected a model file"),
        ("inspect absent.forest", 5, "absent.forest: No such file or directory"),
        ("convert M -o -", 2, "A model is not written to standard output."),
        ("convert M -o M", 2, "M is also an input."),
        ("convert M -o o.forest --check bad.csv", 2, "--check calls the original"),
    ],
)
def test_a_mistake_gets_one_line_and_its_code(model_file, arguments, code, message):
    text = "age,net income,region,plan\n4x,1,EU,pro\n"
    Path("bad.csv").write_text(text)
    os.link("bad.csv", "link.csv")
    os.symlink(model_file, "M")
    result = run(*arguments.split())
    assert result.exit_code == code
    assert result.stderr.startswith(message)
    assert result.stderr.count("\n") == 1
    assert sorted(os.listdir()) == ["M", "bad.csv", "link.csv"]
    assert Path("bad.csv").read_text() == text


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("trace",)


@pytest.mark.parametrize("compress", [0, 3, "gzip", "xz"])
def test_a_pickle_is_opened_only_if_allowed(compress):
    joblib.dump(LeavesATrace(), "model.forest", compress=compress)
    result = run("inspect", "model.forest")
    assert result.exit_code == 4
    assert "--allow-pickle" in result.stderr
    assert not Path("trace").exists()
    result = run("inspect", "model.forest", "--allow-pickle")
    assert result.exit_code == 4
    assert "could not be converted" in result.stderr
    assert Path("trace").exists()


def test_convert_checks_and_saves(churn, people, expected):
    joblib.dump(churn, "churn.joblib")
    rows = write(people, "in.csv")
    result = run(
        "convert", "churn.joblib", "-oa.forest", "--allow-pickle", "--check", rows
    )
    assert result.exit_code == 0
    assert "agree on 300 rows" in result.stderr
    forest.score_file("a.forest", rows, "out.csv", keep="id")
    assert_holds("out.csv", expected)


def test_the_check_takes_the_options_for_reading(churn, people):
    joblib.dump(churn, "churn.joblib")
    os.mkdir("rows")
    for name in ("rows/a.csv", "rows/b.csv"):
        people.to_csv(name, index=False, encoding="cp1252")
    arguments = ("convert", "churn.joblib", "-oa", "--allow-pickle", "--check=rows")
    assert "--encoding cp1252" in run(*arguments).stderr
    assert "agree on 600 rows" in run(*arguments, "--encoding=cp1252").stderr


def test_a_name_cannot_break_the_line_or_steer_the_terminal(model_file):
    result = run("predict", model_file, "a\nb\x1b.csv")
    assert result.stderr == "a\\nb\\x1b.csv: No such file or directory\n"


def test_another_librarys_file(people):
    X = people.drop(columns="id").astype({"region": "category", "plan": "category"})
    fitted = LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1).fit(X, X["age"])
    fitted.booster_.save_model("model.txt")
    joblib.dump(fitted, "model.pkl")
    write(people, "in.csv")
    assert run("convert", "model.txt", "-o", "a.forest").exit_code == 0
    checked = run(
        "convert", "model.pkl", "-ob.forest", "--allow-pickle", "--check=in.csv"
    )
    assert checked.exit_code == 0
    for name in ("model.txt", "a.forest", "b.forest"):
        assert run("predict", name, "in.csv", "-o", "out.csv").exit_code == 0
        assert read("out.csv")["prediction"].tolist() == pytest.approx(
            fitted.predict(X)
        )


def test_inspect(model_file, churn):
    facts = json.loads(run("inspect", model_file, "--json").stdout)
    assert (facts["task"], facts["classes"]) == ("classification", ["leaves", "stays"])
    assert facts["trees"] == 20
    assert facts["bytes"] == model_file.stat().st_size
    assert facts["source"].startswith("scikit-learn")
    assert 1 <= facts["depth"]["mean"] <= facts["depth"]["max"]
    assert {each["name"]: each["categories"] for each in facts["columns"]} == {
        "age": None,
        "net income": None,
        "region": ["EU", "NA", "South Asia"],
        "plan": ["Café", "basic", "pro"],
    }
    text = run("inspect", model_file).stdout
    assert "region      category: EU, NA, South Asia" in text
    assert f"kernel   {facts['kernel']['one_row']} for one row" in text


def test_help_and_version_import_nothing_heavy():
    assert run("--version").stdout == f"forest {forest.__version__}\n"
    for command in ([], ["predict"], ["convert"], ["inspect"]):
        assert "Examples:" in run(*command, "--help").stdout
    code = """
        import sys
        from forest.cli import main
        main(["predict", "--help"], standalone_mode=False)
        print({"numpy", "pyarrow"} & set(sys.modules))
    """
    assert run_python(code).endswith("set()")


@pytest.fixture(scope="module")
def many_rows(people):
    header, rows = people.to_csv(index=False).encode().split(b"\n", 1)
    return header + b"\n" + rows * 2000


@pytest.mark.parametrize(
    ("number", "code"),
    [
        (signal.SIGINT, 130),
        (signal.SIGTERM, 143),
        (signal.SIGHUP, 129),
        (signal.SIGKILL, -9),
    ],
)
def test_an_earlier_output_survives_a_signal(model_file, many_rows, number, code):
    Path("out.csv").write_text("earlier")
    process = start(
        *("predict", model_file, "-", "-o", "out.csv"),
        stdin=subprocess.PIPE,
        preexec_fn=heed_signals,
    )
    with process:
        process.stdin.write(many_rows)
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while not any(part.stat().st_size for part in Path().glob(".forest-*")):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait(60) == code
        assert b"Traceback" not in process.stderr.read()
    assert Path("out.csv").read_text() == "earlier"
    assert os.listdir() == ["out.csv"] or number == signal.SIGKILL


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_earlier_outputs_survive_a_full_disk(model_file, people, output):
    for name in (output, "bad.csv"):
        Path(name).write_text("earlier")
    process = start(
        *("predict", model_file, write(people, "in.csv"), "-o", output),
        *("--bad-rows", "bad.csv"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    assert process.communicate()[1] == f"{output}: File too large\n".encode()
    assert process.returncode == 5
    assert sorted(os.listdir()) == ["bad.csv", "in.csv", output]
    assert Path(output).read_text() == Path("bad.csv").read_text() == "earlier"


def test_a_closed_pipe_ends_it_quietly(model_file, many_rows):
    Path("in.csv").write_bytes(many_rows)
    with start("predict", model_file, "in.csv", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"prediction,")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_closed_standard_streams(model_file, people, expected):
    arguments = ("predict", model_file, write(people, "in.csv"), "--keep=id")
    with start(*arguments, "-oo.csv", preexec_fn=lambda: os.closerange(0, 3)) as quiet:
        assert quiet.wait() == 0
    assert_holds("o.csv", expected)
    process = start(*arguments, preexec_fn=lambda: os.close(1))
    assert process.communicate()[1] == b"standard output: Bad file descriptor\n"
    assert process.returncode == 5


def test_a_log_that_the_shell_appends_to_is_not_replaced(model_file, people):
    arguments = ("predict", model_file, write(people, "in.csv"), "-o", "/dev/stdout")
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        assert start(*arguments, stdout=log, stderr=log).wait() == 0
        assert start(*arguments, "--bad-rows=/dev/stderr", stderr=log).wait() == 2
    first, header, *_, last = Path("log").read_text().splitlines()
    assert (first, header[:11]) == ("earlier", "prediction,")
    assert last.startswith("/dev/stderr is also where messages go")


def test_a_terminal_gets_a_progress_bar(model_file, people):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    arguments = ("predict", model_file, write(people, "in.csv"), "-o", "out.csv")
    assert start(*arguments, stderr=theirs).wait(60) == 0
    shown = os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"100%" in shown


@pytest.mark.slow
def test_the_joblib_example():
    example = ROOT / "examples" / "score_many_files.py"
    printed = run_python("import runpy, sys; runpy.run_path(sys.argv[1])", example)
    assert printed.startswith("Scored 12,000 rows of 12 files; 0 bad rows.")


@pytest.mark.parametrize(
    ("output", "kind", "number"),
    [
        ("-", "csv", signal.SIGTERM),
        ("-", "parquet", signal.SIGINT),
        ("fifo", "jsonl", signal.SIGINT),
    ],
)
def test_one_signal_ends_a_stalled_output(model_file, people, output, kind, number):
    ids = [os.urandom(50).hex() for _ in range(9000)]
    write(people.sample(len(ids), replace=True).assign(id=ids), "in.parquet")
    os.mkfifo("fifo")
    arguments = ["in.parquet", "-o", output, "--output-format", kind, "--keep=id"]
    with (
        start(
            *["predict", model_file, *arguments, "--bad-rows=bad.csv"],
            stdout=subprocess.PIPE,
            preexec_fn=heed_signals,
        ) as process,
        open("fifo", "rb") if output == "fifo" else process.stdout as pipe,
    ):
        pipe.read(10_000)  # It is now amid a write that the pipe cannot hold.
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert sorted(os.listdir()) == ["fifo", "in.parquet"]
