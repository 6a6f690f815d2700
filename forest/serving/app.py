"""The ASGI application: its routes, and the way from a request to its response."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import forest
from forest.batch.pieces import show
from forest.model import Forest
from forest.serving import inference_protocol, json_rows
from forest.serving.bodies import Headers, Reply, decompress, dump
from forest.serving.gathering import Gatherer
from forest.serving.limits import MAX_BODY_BYTES, RequestError, beyond
from forest.serving.metrics import MEDIA_TYPE, Metrics
from forest.serving.openapi import describe_api
from forest.serving.scoring import ServedModel
from forest.serving.watching import Watcher, logger, map_model, read_model

Protocol: TypeAlias = Callable[[ServedModel, bytes, Headers, bool], Reply | None]

# Up to this size a body is tried on the event loop, since a thread would cost more.
_SMALL_BYTES = 16 << 10
# Longer bodies take turns, so that they cannot use up the threads or the memory. Each
# size has a queue of its own, so that none waits behind a much longer one.
_MEDIUM_BYTES = 1 << 20
_AT_ONCE = {"medium": 4, "large": 2}
_turns = RunVar[dict[str, CapacityLimiter]]("forest's queues of requests")

_FAULT = {"error": "The server failed to answer. Its log has the details."}


class Service:
    """The served models and their metrics.

    With `are_copies`, the files are verified copies that a parent process keeps for
    its workers, and whose changes it reports.
    """

    def __init__(self, paths: Mapping[str, Path], *, are_copies: bool = False) -> None:
        self.metrics = metrics = Metrics(paths)
        load: Callable[[Path], Forest] = map_model if are_copies else read_model

        def open_file(name: str, path: Path) -> ServedModel:
            return ServedModel(name, load(path), partial(metrics.count_unseen, name))

        def report(name: str, is_loaded: bool) -> None:
            if not are_copies:
                report_reload(metrics, name, is_loaded)

        self.watcher = Watcher(paths, open_file, report)

    def models(self) -> dict[str, ServedModel]:
        self.watcher.keep_watching()
        return self.watcher.current

    def find(self, name: str) -> ServedModel:
        served = self.models().get(name)
        if served is None:
            raise RequestError(f"There is no model {show(name)}.", 404)
        return served


def report_reload(metrics: Metrics, name: str, is_loaded: bool) -> None:
    metrics.count_reload(name, is_loaded)
    if is_loaded:
        logger.info("Loaded the new version of the model %r.", name)


def build_app(service: Service) -> Starlette:
    def model_of(request: Request) -> ServedModel:
        return service.find(request.path_params["name"])

    async def live(request: Request) -> Response:
        return _json({"live": True})

    async def ready(request: Request) -> Response:
        return _json({"live": True, "ready": True})

    async def model_ready(request: Request) -> Response:
        return _json({"name": model_of(request).name, "ready": True})

    async def server_metadata(request: Request) -> Response:
        about = {"name": "forest", "version": forest.__version__}
        return _json(about | {"extensions": inference_protocol.EXTENSIONS})

    # Starlette runs the routes that are not coroutines on a thread.
    def model_metadata(request: Request) -> Response:
        return _json(inference_protocol.describe_model(model_of(request)))

    def openapi(request: Request) -> Response:
        root = request.scope.get("root_path", "")
        return _json(describe_api(service.models().values(), root))

    def metrics(request: Request) -> Response:
        return Response(service.metrics.as_text(), media_type=MEDIA_TYPE)

    predict = _Predictions(service, json_rows.respond)
    infer = _Predictions(service, inference_protocol.respond)
    routes = [
        Route("/models/{name}/predict", predict, methods=["POST"]),
        Route("/v2/models/{name}/infer", infer, methods=["POST"]),
        Route("/v2/models/{name}/ready", model_ready),
        Route("/v2/models/{name}", model_metadata),
        Route("/v2/health/live", live),
        Route("/v2/health/ready", ready),
        Route("/v2", server_metadata),
        Route("/openapi.json", openapi),
        Route("/metrics", metrics),
    ]
    handlers = dict.fromkeys([RequestError, HTTPException, Exception], _report_error)
    return Starlette(routes=routes, exception_handlers=handlers)


def with_shortcuts(app: Starlette, service: Service) -> ASGIApp:
    """Take predictions past Starlette's routing, which costs more than most of them.

    They pass its middleware too, so this is not for an application that may get any.
    """
    predict = _Predictions(service, json_rows.respond, Gatherer()).answer
    infer = _Predictions(service, inference_protocol.respond).answer
    shortcuts: dict[tuple[str, str], ASGIApp] = {}
    for name in service.models():
        shortcuts["POST", f"/models/{name}/predict"] = partial(predict, name)
        shortcuts["POST", f"/v2/models/{name}/infer"] = partial(infer, name)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("method", ""), scope.get("path", "")
        await shortcuts.get(route, app)(scope, receive, send)

    return dispatch


class _Predictions:
    """A route in plain ASGI, since Starlette's objects cost as much as a prediction."""

    def __init__(
        self,
        service: Service,
        respond: Protocol,
        gatherer: Gatherer | None = None,
    ) -> None:
        self._service, self._respond, self._gatherer = service, respond, gatherer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.answer(scope["path_params"]["name"], scope, receive, send)

    async def answer(
        self, asked: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        start, name = perf_counter(), ""
        headers = dict(scope["headers"])
        try:
            name = self._service.find(asked).name
            body = await _read_body(receive, headers)
            if body is None:
                return
            # The whole request sees one version of the model.
            served = self._service.watcher.current[name]
            reply = await self._reply_to(served, body, headers)
        except RequestError as error:
            reply = Reply(dump(error.details), status=error.status)
        except Exception:
            logger.exception("A request to the model %r failed.", name)
            reply = Reply(dump(_FAULT), status=500)
        body, head, status = reply
        self._service.metrics.count_request(name, status, perf_counter() - start)
        head = [*head, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": head})
        await send({"type": "http.response.body", "body": body})

    async def _reply_to(
        self, served: ServedModel, body: bytes, headers: Headers
    ) -> Reply:
        if encoding := headers.get(b"content-encoding"):
            short = await to_thread.run_sync(decompress, body, encoding, _MEDIUM_BYTES)
            if short is None:  # It may grow a thousandfold, so it waits as it is.
                return await _on_thread("large", self._unpack, served, body, headers)
            body = short
        if len(body) > _SMALL_BYTES:
            size = "large" if len(body) > _MEDIUM_BYTES else "medium"
            return await _on_thread(size, self._respond, served, body, headers, False)
        if self._gatherer and (
            reply := await self._gatherer.respond(served.plain, body)
        ):
            return reply
        if reply := self._respond(served, body, headers, True):
            return reply
        return await _on_thread("small", self._respond, served, body, headers, False)

    def _unpack(
        self, served: ServedModel, body: bytes, headers: Headers
    ) -> Reply | None:
        whole = decompress(body, headers[b"content-encoding"], MAX_BODY_BYTES)
        if whole is None:
            raise beyond(MAX_BODY_BYTES, "bytes")
        return self._respond(served, whole, headers, False)


async def _read_body(receive: Receive, headers: Headers) -> bytes | None:
    """Return None if the client has gone."""
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise beyond(MAX_BODY_BYTES, "bytes")
    chunks, n_bytes = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return None
        chunks.append(message.get("body", b""))
        n_bytes += len(chunks[-1])
        if n_bytes > MAX_BODY_BYTES:
            raise beyond(MAX_BODY_BYTES, "bytes")
        if not message.get("more_body"):
            return b"".join(chunks)


async def _on_thread(size: str, work: Callable[..., Reply | None], *args: Any) -> Reply:
    """Wait for a turn among the requests of this size. Small ones use AnyIO's queue."""
    if _turns.get(None) is None:
        _turns.set({each: CapacityLimiter(n) for each, n in _AT_ONCE.items()})
    reply = await to_thread.run_sync(work, *args, limiter=_turns.get().get(size))
    assert reply is not None
    return reply


def _json(document: Any, status: int = 200) -> Response:
    return Response(dump(document), status, media_type="application/json")


async def _report_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        return _json(error.details, error.status)
    if not isinstance(error, HTTPException):
        return _json(_FAULT, 500)  # Starlette raises it again, for the server to log.
    message = f"{error.detail}. The routes are described at /openapi.json."
    response = _json({"error": message}, error.status_code)
    response.headers.update(error.headers or {})
    return response
