"""The other ways to run a scikit-learn model, each on one thread."""

import multiprocessing
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import numpy as np

import forest
from benchmarks.report import show
from benchmarks.timing import ROUNDS, TURN_SECONDS, batches_of, seconds_per_call
from benchmarks.workloads import CACHE, CHECKED_ROWS, Workload

Predict: TypeAlias = Callable[[Any], Any]

BUILD_SECONDS = 600


class UnavailableError(Exception):
    """A peer cannot run a workload, for the reason given."""


@dataclass(frozen=True)
class Peer:
    """`build` writes a file, once, in a process of its own; `load` then opens it."""

    package: str
    load: Callable[[Workload, Path], Predict]
    build: Callable[[Workload, Path], None] | None = None
    suffix: str = ""
    max_nodes: float = np.inf

    def prepare(self, workload: Workload) -> Predict:
        if find_spec(self.package) is None:
            raise UnavailableError("not installed")
        if workload.n_nodes > self.max_nodes:
            raise UnavailableError(f"too slow to build beyond {self.max_nodes:,} nodes")
        name = f"{workload.name}-{self.package}{self.suffix}"
        if self.build is not None:
            _build_once(self.build, workload, CACHE / name)
        try:
            predict = self.load(workload, CACHE / name)
            predict(workload.rows[:2])
        except Exception as error:
            raise UnavailableError(_first_line(error)) from error
        return predict


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:100]


def _build_once(build: Callable[..., None], workload: Workload, path: Path) -> None:
    failure = path.with_suffix(".failed")
    if not path.exists() and not failure.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_stem(f"{path.stem}-part")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                pool.apply_async(build, (workload, unfinished)).get(BUILD_SECONDS)
                unfinished.replace(path)
            except multiprocessing.TimeoutError:
                failure.write_text(f"not converted within {BUILD_SECONDS} s")
            except Exception as error:
                failure.write_text(_first_line(error))
    if failure.exists():
        raise UnavailableError(failure.read_text())


def _load_source(workload: Workload, path: Path) -> Predict:
    predict: Predict = getattr(workload.model, workload.method)
    return predict


def _build_onnx(workload: Workload, path: Path) -> None:
    from skl2onnx import to_onnx

    is_classifier = workload.method == "predict_proba"
    options = {"zipmap": False} if is_classifier else None
    graph = to_onnx(workload.model, workload.rows[:1], options=options)
    path.write_bytes(graph.SerializeToString())


def _load_onnx(workload: Workload, path: Path) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    wanted = [session.get_outputs()[-1].name]
    return lambda X: session.run(wanted, {"X": X})[0]


def _load_treelite(workload: Workload, path: Path) -> Predict:
    import treelite

    model = treelite.sklearn.import_model(workload.model)
    return lambda X: treelite.gtil.predict(model, X, nthread=1)


def _build_tl2cgen(workload: Workload, path: Path) -> None:
    import tl2cgen
    import treelite

    model = treelite.sklearn.import_model(workload.model)
    options = {"parallel_comp": 16 * (os.cpu_count() or 1), "quantize": 1}
    tl2cgen.export_lib(model, "gcc", path, options)


def _load_tl2cgen(workload: Workload, path: Path) -> Predict:
    import tl2cgen

    predictor = tl2cgen.Predictor(path, nthread=1)
    return lambda X: predictor.predict(tl2cgen.DMatrix(X))


def _build_onedal(workload: Workload, path: Path) -> None:
    import daal4py
    import treelite

    model = daal4py.mb.convert_model(treelite.sklearn.import_model(workload.model))
    joblib.dump(model, path)


def _load_onedal(workload: Workload, path: Path) -> Predict:
    import daal4py

    daal4py.daalinit(1)
    model = joblib.load(path)
    # It turns a forest of two classes into a regression on the second's probability.
    predict: Predict = model.predict_proba if model.is_classifier_ else model.predict
    return predict


def _build_ydf(workload: Workload, path: Path) -> None:
    import ydf

    ydf.from_sklearn(workload.model).save(str(path))


def _load_ydf(workload: Workload, path: Path) -> Predict:
    import ydf

    ydf.verbose(0)
    model = ydf.load_model(str(path))
    return lambda X: model.predict({"features": X}, num_threads=1)


PEERS = {
    "source": Peer("sklearn", _load_source),
    "ONNX Runtime": Peer("onnxruntime", _load_onnx, _build_onnx, ".onnx"),
    "Treelite": Peer("treelite", _load_treelite),
    "TL2cgen": Peer("tl2cgen", _load_tl2cgen, _build_tl2cgen, ".so", 200_000),
    "oneDAL": Peer("daal4py", _load_onedal, _build_onedal, ".joblib"),
    "YDF": Peer("ydf", _load_ydf, _build_ydf, max_nodes=600_000),
}


def installed_versions() -> str:
    """Name each installed peer with its version."""
    packages = (
        *("scikit-learn", "xgboost-cpu", "lightgbm", "catboost", "onnxruntime"),
        *("treelite", "tl2cgen", "lleaves", "scikit-learn-intelex", "ydf", "pyspark"),
        "quantile-forest",
    )
    return ", ".join(
        f"{each.name} {each.version}"
        for name in packages
        for each in distributions(name=name)
    )


def checked_contenders(
    workload: Workload, peers: Mapping[str, Peer], notes: list[str]
) -> dict[str, Predict]:
    """Stop if any row's answer is wrong. A peer whose answers differ is still timed."""
    model = forest.convert(workload.model, check=workload.checked_rows, n_jobs=1)
    contenders: dict[str, Predict] = {"forest": getattr(model, workload.method)}
    answers, remarks = contenders["forest"](workload.rows), []
    for name, peer in peers.items():
        try:
            contenders[name] = predict = peer.prepare(workload)
        except UnavailableError as reason:
            remarks.append(f"{name} left out ({reason})")
            continue
        some = slice(CHECKED_ROWS)
        difference = largest_difference(predict(workload.rows[some]), answers[some])
        if difference > 1e-5:
            remarks.append(f"{name} differs by up to {difference:.2g}")
    if remarks:
        notes.append(f"{workload.name}: {'; '.join(remarks)}.")

    expected = contenders["source"](workload.rows)
    difference = largest_difference(expected, answers)
    # XGBoost adds its trees in float32.
    if not difference <= (1e-5 if expected.dtype == np.float32 else 1e-9):
        raise AssertionError(f"{workload.name} is off by up to {difference:.2g}.")
    return contenders


def microseconds_a_row(
    contenders: Mapping[str, Predict],
    rows: Any,
    size: int,
    rounds: int = ROUNDS,
    turn_seconds: float = TURN_SECONDS,
) -> dict[str, float]:
    """Time batches of one size, if ours give the bits that were checked in one call."""
    batches, predict = batches_of(rows, size), contenders["forest"]
    answers = np.concatenate([predict(batch) for batch in batches])
    np.testing.assert_array_equal(answers, predict(rows)[: len(answers)])
    seconds = seconds_per_call(contenders, batches, rounds, turn_seconds)
    return {name: 1e6 * value / size for name, value in seconds.items()}


def fastest_peer(times: Mapping[str, float]) -> str:
    return min(set(times) - {"forest"}, key=times.__getitem__)


def speed_up(times: Mapping[str, float]) -> float:
    return times[fastest_peer(times)] / times["forest"]


def describe_fastest_peer(times: Mapping[str, float]) -> str:
    peer = fastest_peer(times)
    return f"{peer} {show(times[peer])}"


def largest_difference(answer: Any, expected: Any) -> float:
    """Compare a peer's answer, in whatever shape it gives, with the right one."""
    answer = np.reshape(answer, (len(expected), -1))
    # For two classes, some peers give the second one's probability alone.
    expected = np.reshape(expected, (len(expected), -1))[:, -answer.shape[1] :]
    return float(np.abs(answer - expected).max() / max(1, np.abs(expected).max()))
