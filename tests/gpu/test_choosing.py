import pickle
import sys

import pytest
from click.testing import CliRunner

import forest
from forest._runtime.cuda import parse_device
from forest.cli import main
from forest.cli.process import Exit
from forest.model import forest_of, predictor_of

NEEDS_CUPY = r'needs CuPy.*pip install "cupy-cuda13x\[ctk\]>=14"'


@pytest.fixture(autouse=True)
def without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_the_names_of_devices():
    names = ["cpu", "CPU", "cuda", "CUDA:0", "cuda:12"]
    assert list(map(parse_device, names)) == [None, None, 0, 0, 12]


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:0", "", 0, None])
def test_a_bad_name(fitted, device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or 'cuda:N'"):
        forest.convert(fitted, device=device)


def test_asking_for_a_gpu_without_cupy(fitted, tmp_path):
    forest.convert(fitted, device="cpu").save(tmp_path / "model.forest")
    with pytest.raises(ImportError, match=NEEDS_CUPY):
        forest.convert(fitted, device="cuda")
    with pytest.raises(ImportError, match=NEEDS_CUPY):
        forest.load(tmp_path / "model.forest", device="cuda:1")


def test_a_pickled_gpu_model_can_be_saved_but_does_not_fall_back(
    fitted, rows, tmp_path
):
    on_cpu = forest.convert(fitted)
    model = pickle.loads(pickle.dumps(forest_of(predictor_of(on_cpu).on_gpu(0))))
    with pytest.raises(ImportError, match=NEEDS_CUPY):
        model.predict(rows[:1])
    model.save(tmp_path / "gpu")
    on_cpu.save(tmp_path / "cpu")
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "cpu").read_bytes()


@pytest.mark.parametrize(
    ("device", "code", "message"),
    [("cuda", Exit.SYSTEM, "needs CuPy"), ("tpu", Exit.USAGE, "device must be")],
)
def test_the_command_ends_with_one_line(fitted, tmp_path, device, code, message):
    model, rows = tmp_path / "model.forest", tmp_path / "rows.csv"
    forest.convert(fitted).save(model)
    rows.write_text("1,2,3,4,5\n")
    arguments = ["predict", str(model), str(rows), "--device", device]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    (line,) = result.stderr.splitlines()
    assert message in line
