"""Run the application on Uvicorn, in this process or in several workers."""

import gc
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from forest.serving.joining import JoiningProtocol
from forest.serving.scoring import ServedModel
from forest.serving.watching import Watcher, read_model

_COPIES = "FOREST_SERVED_COPIES"
_SECONDS_TO_FINISH = 30
# Load balancers commonly keep idle connections for 60. If the server closed one first,
# a request that was just being sent on it would fail.
_IDLE_SECONDS = 75
# A small request waits this long for the interpreter, several times, while a thread
# works on a large one. Python's default is ten times as long.
_SWITCH_SECONDS = 0.0005


def serve(paths: Mapping[str, Path], host: str, port: int, n_workers: int) -> None:
    """Serve until a signal asks for the end."""
    if n_workers == 1:
        run_uvicorn(_make_app(paths, are_copies=False), host, port)
        return
    with tempfile.TemporaryDirectory(prefix="forest-serve-") as folder:
        copies, counts = Path(folder, "models"), Path(folder, "metrics")
        copies.mkdir()
        counts.mkdir()
        os.environ[_COPIES] = str(copies)
        # prometheus_client reads this as it is imported, so the imports come after.
        os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", str(counts))
        from forest.serving.app import report_reload
        from forest.serving.metrics import Metrics

        report = partial(report_reload, Metrics(paths))
        watcher = Watcher(paths, partial(_copy_model, copies), report)
        gc.collect()
        try:
            factory = f"{__name__}:{make_worker_app.__name__}"
            run_uvicorn(factory, host, port, n_workers)
        finally:
            watcher.stop()


def run_uvicorn(app: ASGIApp | str, host: str, port: int, n_workers: int = 1) -> None:
    """Run an application or, in workers, the function of this name that makes one."""
    logs = deepcopy(uvicorn.config.LOGGING_CONFIG)
    logs["loggers"]["forest"] = {"handlers": ["default"], "level": "INFO"}
    # Uvicorn finishes the requests under way, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    try:
        uvicorn.run(
            app,
            host=host,
            port=port,
            workers=n_workers,
            factory=isinstance(app, str),
            log_config=logs,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=JoiningProtocol,
            ws="none",
            interface="asgi3",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
    except SystemExit as end:
        if end.code not in (1, 3):  # Uvicorn's own, after it has logged the cause
            raise
        raise OSError(f"The server could not start on {host}, port {port}.") from None


def make_worker_app() -> ASGIApp:
    copies = Path(os.environ[_COPIES]).glob("*.forest")
    return _make_app({path.stem: path for path in sorted(copies)}, are_copies=True)


def _make_app(paths: Mapping[str, Path], *, are_copies: bool) -> ASGIApp:
    from forest.serving.app import Service, build_app, with_shortcuts

    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # The modules stay, so no collection need pause to look at them.
    service = Service(paths, are_copies=are_copies)
    return with_shortcuts(build_app(service), service)


def _copy_model(folder: Path, name: str, path: Path) -> None:
    """Give the workers a verified file to map, which nobody overwrites in place."""
    model = read_model(path)
    ServedModel(name, model, lambda unseen: None)  # It raises if no worker could serve.
    model.save(folder / f"{name}.forest")
