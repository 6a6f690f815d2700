"""Users' own notes on a model, which its file holds as JSON text."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_METADATA_BYTES = 1 << 20
MAX_METADATA_DEPTH = 32


def metadata_as_text(metadata: object) -> str | None:
    """Return JSON that reads back as equal data, or None for an empty dict."""
    text = json.dumps(_plain(metadata, 0), separators=(",", ":"))
    if len(text) > MAX_METADATA_BYTES:
        raise ValueError(
            f"Metadata may be {MAX_METADATA_BYTES:,} bytes of JSON, got {len(text):,}."
        )
    return None if text == "{}" else text


def metadata_from_text(text: str | None) -> Any:
    return {} if text is None else json.loads(text)


def _plain(value: object, depth: int) -> object:
    if depth > MAX_METADATA_DEPTH:
        raise ValueError(f"Metadata may be nested {MAX_METADATA_DEPTH} levels deep.")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        value = value.tolist()
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"The keys of metadata must be text, got {key!r:.60}.")
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        raise ValueError(f"Metadata cannot hold {value}, which is not JSON. Use None.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        "Metadata must be made of dicts, lists, text, numbers, booleans and None, got "
        f"the {type(value).__name__} {value!r:.60}."
    )
