import gc
import json
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest
from click.testing import CliRunner
from sklearn.tree import DecisionTreeRegressor
from starlette.testclient import TestClient

import forest
from forest.cli import main
from forest.serving import watching
from forest.serving.app import Service
from forest.serving.limits import MAX_BODY_BYTES
from forest.serving.scoring import RequestScorer
from tests.serving.support import PREDICT, ROWS, metric, running_server, wait_for
from tests.support import ROOT


def save_constant(value, path):
    forest.convert(DecisionTreeRegressor().fit([[0]], [value])).save(path)
    return path


def prediction(client):
    response = client.post("/models/m/predict", json={"rows": [[0]]})
    assert response.status_code == 200
    return response.json()["prediction"][0]


def damaged(path):
    contents = bytearray(path.read_bytes())
    contents[-1] ^= 1
    return contents


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_LOOKS", 0.01)
    return save_constant(1, tmp_path / "m.forest")


def test_a_replaced_file_is_swapped_in_and_a_damaged_one_is_not(path, caplog):
    other = save_constant(3, path.with_name("other.forest"))

    def failures():
        return metric(client, "forest_model_reloads_total", outcome="failed")

    with TestClient(forest.create_app(path)) as client:
        save_constant(2, path)
        wait_for(lambda: prediction(client) == 2)
        for spoil, words in [
            (lambda: path.write_bytes(damaged(other)), "fail their checksum"),
            (lambda: path.write_bytes(b""), "is empty"),
            (path.unlink, "No such file"),
        ]:
            caplog.clear()
            spoil()
            wait_for(lambda words=words: words in caplog.text)
            assert prediction(client) == 2
        wait_for(lambda: failures() >= 3)
        path.symlink_to(other)
        wait_for(lambda: prediction(client) == 3)
        other.write_bytes(save_constant(4, path.with_name("new")).read_bytes())
        wait_for(lambda: prediction(client) == 4)


def test_old_models_and_dropped_applications_are_freed(path):
    before = set(threading.enumerate())
    service = Service({"m": path})
    (thread,) = set(threading.enumerate()) - before
    service.find("m").plain.quick.lists([[0]])
    old = weakref.ref(service.find("m").model._outline.schema)
    save_constant(2, path)
    wait_for(lambda: old() is None)
    del service
    gc.collect()
    wait_for(lambda: not thread.is_alive())


@pytest.mark.parametrize(("copies", "at_once"), [(5, 4), (150, 2)])
def test_large_requests_do_not_hold_up_small_ones(client, monkeypatch, copies, at_once):
    score, entered, released = RequestScorer.score, [], threading.Event()

    def stalling(self, columns, n_rows):
        if n_rows > len(ROWS):
            entered.append(n_rows)
            released.wait()
        return score(self, columns, n_rows)

    monkeypatch.setattr(RequestScorer, "score", stalling)
    with ThreadPoolExecutor(at_once + 1) as pool:
        large = [
            pool.submit(client.post, PREDICT, json={"rows": ROWS * copies})
            for _ in range(at_once + 1)
        ]
        try:
            wait_for(lambda: len(entered) >= at_once)
            for request in ({"rows": ROWS[:1]}, {"rows": ROWS, "reasons": 1}):
                assert client.post(PREDICT, json=request).is_success
            assert len(entered) == at_once
        finally:
            released.set()
    assert all(each.result().is_success for each in large)


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == [
        "127.0.0.1"
    ]


def start_request(server, path, n_bytes):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=240)
    connection.putrequest("POST", path)
    connection.putheader("Content-Length", n_bytes)
    connection.endheaders()
    return closing(connection)


def test_a_body_that_is_too_long_is_refused_unread(server):
    with start_request(server, PREDICT, MAX_BODY_BYTES + 1) as connection:
        assert connection.getresponse().status == 413


def test_no_write_is_held_back_or_lost_when_the_connection_closes(server):
    body = json.dumps({"rows": ROWS * 100}).encode()
    head = (
        f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with (
        socket.create_connection(("127.0.0.1", server.port), 240) as connection,
        connection.makefile("rb") as received,
    ):
        connection.sendall(head.encode())
        assert received.readline().startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        answer = json.loads(received.read().rpartition(b"\r\n")[2])
    assert len(answer["prediction"]) == 100 * len(ROWS)


@pytest.mark.parametrize("n_workers", [1, 2])
def test_swaps_under_load_and_then_sigterm(path, n_workers):
    other = save_constant(2, path.with_name("other.forest"))
    seen, is_done = [], threading.Event()

    def load():
        while not is_done.is_set():
            seen.append(prediction(server.client))

    with running_server(path.with_name("log"), path, "--workers", n_workers) as server:
        wait_for(lambda: server.log.read_text().count("startup complete") == n_workers)
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(load) for _ in range(2)]
            try:
                # In place, as cp does, which would harm a model that maps this file
                path.write_bytes(damaged(other))
                wait_for(lambda: "fail their checksum" in server.log.read_text())
                assert set(seen) == {1}
                path.write_bytes(other.read_bytes())
                wait_for(lambda: seen[-1] == 2)
            finally:
                is_done.set()
        assert [each.result() for each in clients] == [None, None]
        assert set(seen) == {1, 2}
        assert metric(server.client, "forest_requests_total") == len(seen)
        if n_workers > 1:
            wait_for(lambda: len(mapped_copies(server)) == n_workers)
            assert len(set(mapped_copies(server))) == 1

        body = json.dumps({"rows": [[0]]}).encode()
        with start_request(server, "/models/m/predict", len(body)) as connection:
            connection.send(body[:5])
            wait_for(lambda: has_read_all(server, connection))
            server.process.terminate()
            wait_for(lambda: "Waiting for connections" in server.log.read_text())
            connection.send(body[5:])
            assert connection.getresponse().status == 200
        assert server.process.wait() == 0
    assert "Traceback" not in server.log.read_text()


def mapped_copies(server):
    workers = psutil.Process(server.process.pid).children()
    paths = [each.path for worker in workers for each in worker.memory_maps()]
    return [path for path in paths if path.endswith("m.forest")]


def has_read_all(server, connection):
    """Tell whether the server has taken up a connection, and then had time to read."""
    parent, port = psutil.Process(server.process.pid), connection.sock.getsockname()[1]
    sockets = [
        s for each in (parent, *parent.children()) for s in each.net_connections()
    ]
    is_accepted = any(each.raddr and each.raddr.port == port for each in sockets)
    return is_accepted and all(prediction(server.client) for _ in range(5))


def test_the_command_refuses_pickles_and_twins(pipeline, path):
    pickled = path.with_name("m.pkl")
    pickled.write_bytes(pickle.dumps(pipeline))
    for arguments, code, words in [
        ([pickled], 4, "never opens"),
        ([path, path], 2, "Two models"),
    ]:
        result = CliRunner().invoke(main, ["serve", *map(str, arguments)])
        assert (result.exit_code, words in result.output) == (code, True)


def test_a_port_in_use_ends_the_command(path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "-m", "forest", "serve", path, f"--port={port}"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 5
    assert f"could not start on 127.0.0.1, port {port}" in done.stderr
