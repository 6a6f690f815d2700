"""Load `forest serve` over loopback with wrk, and swap its model meanwhile."""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import psutil

import forest
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.tables import load_pipeline
from benchmarks.workloads import ROOT

SHARE_TARGET = 0.7
FASTAPI_TARGET = 30
N_BODIES = 2000
N_ROUNDS = 3
N_SWAPS = 100
SWAP_SECONDS = 60
PREDICT = "/models/model/predict"

# Each request has another row, so that its path through the trees is not in the cache.
_WRK_SCRIPT = """
local requests, at = {}, 0
function init(arguments)
    for body in io.lines(arguments[1]) do
        local headers = {["Content-Type"] = "application/json"}
        requests[#requests + 1] = wrk.format("POST", nil, headers, body)
    end
end
function request()
    at = at % #requests + 1
    return requests[at]
end
"""


class _Server(NamedTuple):
    process: psutil.Process
    port: int

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port))


def requests_per_second() -> None:
    if shutil.which("wrk") is None:
        print_notes(["The server is not timed, because wrk is not installed."])
        return
    table = Table(
        "One-row requests to a forest Pipeline: one worker, requests a second",
        *("workload", "forest", "an empty route", "share of its rate"),
        *("FastAPI and scikit-learn", "speed-up"),
    )
    for data in ("adult", "flights"):
        pipeline, frame = load_pipeline(data, "rf")
        rates = _measure_rates(pipeline, frame[:N_BODIES])
        table.add(
            f"rf-{data}",
            rates["forest"],
            rates["empty"],
            _share(rates["forest"] / rates["empty"]),
            rates["fastapi"],
            at_least(rates["forest"] / rates["fastapi"], FASTAPI_TARGET),
        )


def _share(share: float) -> str:
    verdict = "target" if share >= SHARE_TARGET else "**misses**"
    return f"{share:.0%} ({verdict} {SHARE_TARGET:.0%})"


def _measure_rates(pipeline: Any, frame: Any) -> dict[str, float]:
    bodies, expected = _bodies_of(frame), pipeline.predict_proba(frame[:10])[:, 1]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        forest.convert(pipeline).save(folder / "model.forest")
        joblib.dump(pipeline, folder / "model.joblib")
        (folder / "bodies").write_bytes(b"\n".join(bodies))
        (folder / "script.lua").write_text(_WRK_SCRIPT)
        ours, theirs = (
            stack.enter_context(_running("benchmarks.server_apps", folder / file))
            for file in ("model.forest", "model.joblib")
        )
        for server in (ours, theirs):
            with server.connect() as connection:
                answers = [_probabilities(connection, body)[0] for body in bodies[:10]]
            np.testing.assert_allclose(answers, expected, 1e-9)
        routes = {"forest": (ours, PREDICT), "empty": (ours, "/empty")}
        turns = [*routes.items()] * N_ROUNDS + [("fastapi", (theirs, PREDICT))] * 2
        best: dict[str, float] = {}
        for label, (server, path) in turns:
            best[label] = max(best.get(label, 0), _run_wrk(folder, server.port, path))
        return best


def _run_wrk(folder: Path, port: int, path: str) -> float:
    command = "wrk --threads 1 --connections 16 --duration 1s --script script.lua"
    printed = subprocess.check_output(
        [*command.split(), f"http://127.0.0.1:{port}{path}", "--", "bodies"],
        cwd=folder,
        text=True,
    )
    rate = re.search(r"Requests/sec: *([\d.]+)", printed)
    if rate is None or "Non-2xx" in printed or "Socket errors" in printed:
        raise RuntimeError(printed)
    return float(rate[1])


def swaps() -> None:
    """Alternate two models under load. Every fifth file is damaged."""
    table = Table(
        f"{N_SWAPS} swaps in {SWAP_SECONDS} s of load",
        *("workers", "responses", "failed", "wrong", "files loaded", "files refused"),
        *("MB after 20 swaps", "MB at the end", "growth"),
    )
    pipelines = [load_pipeline("adult", last) for last in ("rf", "lgb")]
    frame = pipelines[0][1][:N_BODIES]
    expected = np.column_stack(
        [each.predict_proba(frame)[:, 1] for each, _ in pipelines]
    )
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, f"{number}.forest") for number in range(2)]
        for (pipeline, _), file in zip(pipelines, files, strict=True):
            forest.convert(pipeline).save(file)
        for n_workers in (1, 2):
            cells = _swap_under_load(files, _bodies_of(frame), expected, n_workers)
            table.add(n_workers, *cells)


def _swap_under_load(
    files: list[Path], bodies: list[bytes], expected: Any, n_workers: int
) -> list[object]:
    served, is_done = files[0].with_name("model.forest"), threading.Event()
    shutil.copy(files[0], served)

    def ask() -> Counter[str]:
        counts: Counter[str] = Counter()
        requests = cycle(zip(bodies, expected, strict=True))
        with server.connect() as connection:
            while not is_done.is_set():
                body, allowed = next(requests)
                try:
                    (answer,) = _probabilities(connection, body)
                    counts["wrong"] += not np.isclose(answer, allowed, 1e-9, 0).any()
                except (OSError, RuntimeError):
                    counts["failed"] += 1
                    connection.close()
                counts["all"] += 1
        return counts

    command = ("forest", "serve", served, f"--workers={n_workers}", "--port")
    with _running(*command) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            megabytes = [
                _swap(number, files, served, server) for number in range(N_SWAPS)
            ]
        finally:
            is_done.set()
        counts = sum((client.result() for client in clients), Counter[str]())
        reloads = _count_reloads(server)
    early, late = max(megabytes[10:20]), max(megabytes[-10:])
    return [
        *(counts[outcome] for outcome in ("all", "failed", "wrong")),
        *(reloads[outcome] for outcome in ("loaded", "failed")),
        *(early, late, at_most(late / early, None, "x")),
    ]


def _swap(number: int, files: list[Path], served: Path, server: _Server) -> float:
    """Replace the file, wait until the server has seen it, and return its megabytes."""
    end = time.monotonic() + SWAP_SECONDS / N_SWAPS
    contents = bytearray(files[number % 2].read_bytes())
    if number % 5 == 4:
        contents[len(contents) // 2] ^= 1
    served.with_suffix(".part").write_bytes(contents)
    served.with_suffix(".part").replace(served)
    while _count_reloads(server).total() <= number:
        time.sleep(0.05)
    time.sleep(max(0, end - time.monotonic()))
    processes = [server.process, *server.process.children()]
    return sum(each.memory_full_info().pss for each in processes) / 1e6


def _count_reloads(server: _Server) -> Counter[str]:
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    found = re.findall(r'reloads_total\{.*outcome="(\w+)"\} (\d+)', text)
    return Counter({outcome: int(count) for outcome, count in found})


def _bodies_of(frame: Any) -> list[bytes]:
    rows = json.loads(frame.to_json(orient="records", double_precision=15))
    return [json.dumps({"rows": [row]}).encode() for row in rows]


def _probabilities(connection: HTTPConnection, body: bytes) -> list[float]:
    """Ask for the probabilities of the last class."""
    connection.request("POST", PREDICT, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise RuntimeError(answer)
    return list(json.loads(answer).values())[-1]


@contextmanager
def _running(*arguments: object) -> Iterator[_Server]:
    """Run a module that takes a port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), str(port)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            server = _Server(psutil.Process(process.pid), port)
            while not _is_answering(server):
                if process.poll() is not None:
                    raise RuntimeError(f"{' '.join(command)} has failed.")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()


def _is_answering(server: _Server) -> bool:
    with suppress(ConnectionError), server.connect() as connection:
        connection.request("GET", "/")
        return bool(connection.getresponse().read())
    return False
