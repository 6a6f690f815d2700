"""Decode and encode the bodies of requests and responses, within the limits."""

import json
import zlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson

from forest.batch.io.rendering import to_json
from forest.serving.limits import (
    MAX_CONTAINERS,
    MAX_NESTING,
    RequestError,
    beyond,
    check_size,
)

Headers: TypeAlias = dict[bytes, bytes]
JSON_HEADERS = [(b"content-type", b"application/json")]

# One call into C keeps every other thread waiting, so none is given more than this.
_BYTES_AT_ONCE = 1 << 18
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP_IN_DEPTH = np.zeros(256, np.int8)
_STEP_IN_DEPTH[list(b"[{")], _STEP_IN_DEPTH[list(b"]}")] = 1, -1
_DEPTH_OF_ROWS = 3


class Reply(NamedTuple):
    body: bytes
    headers: list[tuple[bytes, bytes]] = JSON_HEADERS
    status: int = 200


def decompress(body: bytes, encoding: bytes, max_bytes: int) -> bytes | None:
    """Return None if the body would grow beyond `max_bytes`."""
    name = encoding.decode("latin-1").strip().lower()
    if name == "identity":
        return body
    if name not in ("gzip", "deflate"):
        raise RequestError(
            f"Expected the Content-Encoding gzip or deflate, got {name!r:.60}.", 415
        )
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # It recognizes either header.
    try:
        body = stream.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise RequestError(f"The body is not valid {name}: {error}.") from None
    if len(body) > max_bytes:
        return None
    if not stream.eof or stream.unused_data:
        raise RequestError(f"The body is not one whole {name} stream.")
    return body


def parse_object(body: bytes) -> dict[str, Any]:
    """Parse a JSON object. NaN, which Python's clients write, becomes None."""
    is_small = len(body) <= _BYTES_AT_ONCE
    if not is_small or body.count(b"[") + body.count(b"{") > MAX_NESTING:
        _check_structure(body)
    try:
        document = orjson.loads(body) if is_small else _parse_in_steps(body)
    except orjson.JSONDecodeError:
        document = _parse_in_steps(body)
    if type(document) is not dict:
        raise RequestError("Expected the body to be a JSON object, in braces.")
    return document


def dump(document: Any) -> bytes:
    """Write JSON as a JSON Lines file has it."""
    try:
        text = orjson.dumps(document)
        if b"null" not in text:  # which orjson also writes for an infinity
            return text
    except orjson.JSONEncodeError:
        pass  # Half of a surrogate pair
    return to_json(document).encode(errors="backslashreplace")


def _parse_in_steps(body: bytes) -> Any:
    # Each call of a Python function lets another thread run, which `float` would not.
    try:
        return json.loads(
            body.decode("utf-8-sig"),
            object_hook=lambda record: record,
            parse_float=lambda text: float(text),
            parse_int=lambda text: int(text),
            parse_constant=lambda text: None if text == "NaN" else float(text),
        )
    except ValueError as error:
        raise RequestError(f"The body is not valid JSON in UTF-8: {error}.") from None


def _check_structure(body: bytes) -> None:
    """Count the brackets that are outside strings, and stop at the first excess."""
    depth = n_quotes = n_containers = n_rows = 0
    escape = b""
    for start in range(0, len(body), _BYTES_AT_ONCE):
        text = (escape + body[start : start + _BYTES_AT_ONCE]).replace(b"\\\\", b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        text = text.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
        marks = np.frombuffer(text, np.uint8)
        is_outside = (n_quotes + np.cumsum(marks == ord('"'))) % 2 == 0
        steps = _STEP_IN_DEPTH[marks[is_outside]]
        opened_at = (depth + np.cumsum(steps))[steps > 0]
        if opened_at.max(initial=0) > MAX_NESTING:
            raise beyond(MAX_NESTING, "levels of nesting")
        depth, n_quotes = depth + int(steps.sum()), n_quotes + text.count(b'"')
        n_rows += int(np.count_nonzero(opened_at == _DEPTH_OF_ROWS))
        check_size(n_rows)
        n_containers += len(opened_at)
        if n_containers > MAX_CONTAINERS:
            raise beyond(MAX_CONTAINERS, "JSON objects and arrays")
