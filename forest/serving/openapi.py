"""An OpenAPI document whose rows and results are those of the served models."""

from collections.abc import Iterable
from typing import Any, TypeAlias
from urllib.parse import quote

import pyarrow as pa

import forest
from forest.batch.categories import categories_by_text
from forest.batch.options import MAX_REASONS
from forest.explain.ranking import DIRECTIONS
from forest.inputs.description import InputColumn
from forest.serving.limits import MAX_ROWS
from forest.serving.scoring import RequestScorer, ServedModel
from forest.serving.tensors import DTYPES

Json: TypeAlias = dict[str, Any]

_MOST_EXAMPLES = 20
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": _TEXT,
        "row": {"type": "integer", "description": "Counted from 0"},
        "column": {"type": ["string", "null"]},
    },
}
_TENSORS = {
    "type": "array",
    "items": {
        "type": "object",
        "required": ["name", "shape", "datatype"],
        "properties": {
            "name": _TEXT,
            "shape": {"type": "array", "items": {"type": "integer"}},
            "datatype": {"enum": list(DTYPES)},
            "parameters": {"type": "object"},
            "data": {"type": "array"},
        },
    },
}
_INFERENCE_REQUEST = {
    "type": "object",
    "required": ["inputs"],
    "properties": {
        "id": _TEXT,
        "parameters": {"type": "object"},
        "inputs": _TENSORS,
        "outputs": {"type": "array", "items": {"type": "object", "required": ["name"]}},
    },
}
_INFERENCE_RESPONSE = {
    "type": "object",
    "properties": {"model_name": _TEXT, "id": _TEXT, "outputs": _TENSORS},
}


def describe_api(models: Iterable[ServedModel], root: str) -> Json:
    paths = {
        "/v2": _get("The server's name, version and extensions"),
        "/v2/health/live": _get("Whether the server is running"),
        "/v2/health/ready": _get("Whether all models are ready"),
        "/metrics": _get("Metrics in the text format of Prometheus"),
    }
    for served in models:
        path = f"/models/{quote(served.name)}"
        paths |= {
            f"{path}/predict": _post(
                "Predict for JSON rows", _request_of(served), _response_of(served.plain)
            ),
            f"/v2{path}": _get("The model's input and output tensors"),
            f"/v2{path}/ready": _get("Whether the model is ready"),
            f"/v2{path}/infer": _post(
                "Predict for tensors", _INFERENCE_REQUEST, _INFERENCE_RESPONSE
            ),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "forest", "version": forest.__version__},
        "servers": [{"url": root or "/"}],
        "paths": paths,
    }


def _get(summary: str) -> Json:
    return {"get": {"summary": summary, "responses": {"200": {"description": summary}}}}


def _post(summary: str, request: Json, response: Json) -> Json:
    responses = {
        "200": {"description": "The predictions", **_content(response)},
        "4XX": {"description": "A mistake in the request", **_content(_ERROR)},
        "5XX": {"description": "A fault of the server", **_content(_ERROR)},
    }
    body = {"required": True, **_content(request)}
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _request_of(served: ServedModel) -> Json:
    rows = {"type": "array", "maxItems": MAX_ROWS, "items": _row_of(served.plain)}
    properties: Json = {"rows": rows}
    if hasattr(served.model, "explain"):
        properties["reasons"] = {
            "type": "integer",
            "minimum": 0,
            "maximum": MAX_REASONS,
        }
        properties["direction"] = {"enum": list(DIRECTIONS)}
    if hasattr(served.model, "predict_quantiles"):
        share = {"type": "number", "minimum": 0, "maximum": 1}
        properties["quantiles"] = {"type": "array", "items": share}
        properties["interval"] = share | {"description": "The coverage"}
    return {"type": "object", "required": ["rows"], "properties": properties}


def _row_of(scorer: RequestScorer) -> Json:
    needs = scorer.needs
    if needs.by_name:
        cells = dict(zip(needs.names, map(_cell_of, needs.columns), strict=True))
        return {"type": "object", "required": needs.names, "properties": cells}
    row = {"type": "array", "minItems": scorer.width, "maxItems": scorer.width}
    first = _cell_of(needs.columns[0])
    if all(_cell_of(column) == first for column in needs.columns):
        return row | {"items": first}
    return row | {"prefixItems": list(map(_cell_of, needs.columns))}


def _cell_of(column: InputColumn) -> Json:
    types = ["string"] if column.is_text else ["number", "boolean"]
    if column.hashed:
        types.append("integer")
    if column.allows_missing:
        types.append("null")
    cell: Json = {"type": types}
    kinds = str if column.is_text else int | float
    names = [each for each in column.categories or () if isinstance(each, kinds)]
    names += categories_by_text(column)
    if column.is_text and column.refuses_unseen:
        cell["enum"] = [*names, None] if column.allows_missing else names
    elif names:
        cell["examples"] = names[:_MOST_EXAMPLES]
    return cell


def _response_of(scorer: RequestScorer) -> Json:
    columns = {
        field.name: {"type": "array", "items": {"type": _json_type(field.type)}}
        for field in scorer.outputs
    }
    return {
        "type": "object",
        "required": list(columns),
        "properties": columns,
        "additionalProperties": {
            "type": "array",
            "description": "A column that an option of the request adds",
        },
    }


def _json_type(kind: pa.DataType) -> str:
    if pa.types.is_floating(kind):
        return "number"
    if pa.types.is_integer(kind):
        return "integer"
    return "boolean" if pa.types.is_boolean(kind) else "string"
