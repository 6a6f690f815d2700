"""Serve a model from many threads. Its trees are read by the first request."""

import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sklearn.datasets import load_iris

import forest


def make_server(model: forest.Forest) -> ThreadingHTTPServer:
    """Answer a JSON list of rows with a list of labels. The model needs no lock."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, answer = HTTPStatus.OK, model.predict(rows).tolist()
            except ValueError as error:
                status, answer = HTTPStatus.BAD_REQUEST, str(error)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def ask(port: int, row: list[float]) -> str:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/", json.dumps([row]))
    with connection.getresponse() as response:
        return response.read().decode()


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "iris.forest"
    iris = load_iris()
    trained = forest.RandomForestClassifier(random_state=0)
    trained.fit(iris.data, iris.target_names[iris.target]).forest_.save(path)

    model = forest.load(path)
    with make_server(model) as server, ThreadPoolExecutor() as clients:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print("Loaded before the first request:", model.is_loaded)
        rows = iris.data[::50].tolist()
        print(*clients.map(ask, [server.server_port] * len(rows), rows))
        print("Loaded after it:", model.is_loaded)
        server.shutdown()
