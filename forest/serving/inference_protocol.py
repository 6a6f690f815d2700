"""The REST form of the Open Inference Protocol, with Triton's binary tensors."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest.batch.pieces import show
from forest.serving.bodies import Headers, Reply, dump, parse_object
from forest.serving.limits import BadRowError, RequestError, check_size
from forest.serving.options import OPTION_NAMES, read_options
from forest.serving.quick import MAX_QUICK_ROWS, Answer
from forest.serving.scoring import RequestScorer, ServedModel
from forest.serving.tensors import (
    DTYPES,
    BinaryData,
    Tensor,
    parameters_of,
    read_tensor,
    to_binary,
)

EXTENSIONS = ["binary_tensor_data"]

_JSON_LENGTH = b"inference-header-content-length"
# Within a string the quotes would be escaped.
_MANY_ROWS = re.compile(rb'"shape"\s*:\s*\[\s*([0-9]{6,20})')
_DATATYPES = {
    pa.from_numpy_dtype(dtype): name
    for name, dtype in DTYPES.items()
    if name != "BYTES"
}


def describe_model(served: ServedModel) -> dict[str, Any]:
    """Return the protocol's metadata of a model."""
    scorer = served.plain
    needs = scorer.needs
    if needs.by_name or any(column.is_text for column in needs.columns):
        inputs = [
            _describe_tensor(name, "BYTES" if column.is_text else "FP64", -1)
            for name, column in zip(needs.names, needs.columns, strict=True)
        ]
    else:
        inputs = [_describe_tensor("input", "FP64", -1, scorer.width)]
    return {
        "name": served.name,
        "platform": "forest",
        "inputs": inputs,
        "outputs": [
            _describe_tensor(field.name, _datatype_of(field.type), -1)
            for field in scorer.outputs
        ],
    }


def respond(
    served: ServedModel, body: bytes, headers: Headers, in_haste: bool
) -> Reply | None:
    """Answer a request. If `in_haste`, return None where that might take long."""
    text, binary = _split(body, headers)
    for found in _MANY_ROWS.finditer(text):
        check_size(int(found[1]))
    request = parse_object(text)
    if not isinstance(request.get("id"), str | None):
        raise RequestError(f"Expected the id as text, got {show(request['id'])}.")
    parameters = parameters_of(request)
    scorer: RequestScorer | None = served.plain
    if not parameters.keys().isdisjoint(OPTION_NAMES):
        scorer = served.scorer(read_options(parameters), in_haste=in_haste)
    if scorer is None:
        return None
    wanted = _choose_outputs(request, scorer.outputs.names)
    answer = _score(_read_inputs(request, binary), scorer, in_haste)
    if answer is None:
        return None
    response = {"model_name": served.name, "id": request.get("id") or ""}
    return _reply(response, answer, wanted, scorer.outputs)


def _describe_tensor(name: str, datatype: str, *shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": list(shape)}


def _datatype_of(kind: pa.DataType) -> str:
    return _DATATYPES.get(kind, "BYTES")


def _split(body: bytes, headers: Headers) -> tuple[bytes, BinaryData]:
    given = headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (given.isdigit() and len(given) < 20 and int(given) <= len(body)):
        raise RequestError(
            f"Expected Inference-Header-Content-Length to be at most the {len(body):,} "
            f"bytes of the body, got {show(given.decode('latin-1'))}."
        )
    return body[: int(given)], BinaryData(memoryview(body)[int(given) :])


def _choose_outputs(request: dict[str, Any], names: list[str]) -> dict[str, bool]:
    """Tell for each wanted output whether it is to be binary."""
    all_binary = parameters_of(request).get("binary_data_output") is True
    given = request.get("outputs")
    if given is None or given == []:
        return dict.fromkeys(names, all_binary)
    if type(given) is not list or not all(type(each) is dict for each in given):
        raise RequestError("Expected outputs to be a list of objects with names.")
    wanted, known = {}, set(names)
    for output in given:
        name = output.get("name")
        if type(name) is not str or name not in known:
            raise RequestError(
                f"There is no output {show(name)}. The outputs are {names!r:.500}."
            )
        wanted[name] = parameters_of(output).get("binary_data", all_binary) is True
    return wanted


def _read_inputs(request: dict[str, Any], binary: BinaryData) -> list[Tensor]:
    given = request.get("inputs")
    if type(given) is not list or not given:
        raise RequestError("Expected inputs to be a list of at least one tensor.")
    tensors = [read_tensor(each, binary) for each in given]
    if binary.rest:
        raise RequestError(f"No input takes the last {len(binary.rest):,} bytes.")
    for name, values in tensors:
        if len(values) != len(tensors[0].values):
            raise RequestError(
                f"Input {show(name)} has {len(values):,} rows, but the first input has "
                f"{len(tensors[0].values):,}."
            )
        if len(tensors) > 1 and values.shape[1] != 1:
            raise RequestError(
                f"Input {show(name)} has {values.shape[1]:,} columns. Send either one "
                "matrix, or one tensor for each column."
            )
    return tensors


def _score(
    tensors: list[Tensor], scorer: RequestScorer, in_haste: bool
) -> Answer | None:
    needs, first = scorer.needs, tensors[0].values
    n_rows, n_columns = first.shape
    if in_haste and n_rows > MAX_QUICK_ROWS:
        return None
    scorer.check_size(n_rows)
    if len(tensors) == 1 and (n_columns > 1 or scorer.width == 1):
        if n_columns != scorer.width:
            raise BadRowError(0, None, scorer.describe_width(n_columns))
        if scorer.quick.takes_matrices and first.dtype.kind == "f":
            answer = scorer.quick.matrix(first, 1 if in_haste else -1)
            if answer is not None:
                return answer
        arrays = [first[:, column.position] for column in needs.columns]
    else:
        arrays = [tensors[at].values[:, 0] for at in _locate(tensors, scorer)]
    if in_haste:
        # With None for a NaN, a column of float32 would be computed in float64.
        if any(each.dtype == np.float32 and np.isnan(each).any() for each in arrays):
            return None
        rows = zip(*map(_as_cells, arrays), strict=True)
        return scorer.quick.records(
            [dict(zip(needs.names, row, strict=True)) for row in rows]
        )
    columns = [each.tolist() if each.dtype == object else each for each in arrays]
    return scorer.score(columns, n_rows)


def _locate(tensors: list[Tensor], scorer: RequestScorer) -> list[int]:
    names = [tensor.name for tensor in tensors]
    # The metadata gives numbers to nameless columns, and clients may reorder them.
    if sorted(names) == sorted(scorer.needs.names):
        place_of = {name: place for place, name in enumerate(names)}
        return [place_of[name] for name in scorer.needs.names]
    return scorer.locate(names)


def _as_cells(column: Array) -> list[Any]:
    if column.dtype == np.float32:
        return list(column)
    return [None if cell != cell else cell for cell in column.tolist()]


def _reply(
    response: dict[str, str], answer: Answer, wanted: dict[str, bool], types: pa.Schema
) -> Reply:
    outputs, chunks = [], []
    for name, is_binary in wanted.items():
        values, datatype = answer[name], _datatype_of(types.field(name).type)
        output = _describe_tensor(name, datatype, len(values))
        if is_binary:
            chunks.append(to_binary(values, datatype))
            output["parameters"] = {"binary_data_size": len(chunks[-1])}
        else:
            output["data"] = values
        outputs.append(dump(output))  # Other threads can run between the columns.
    text = b'%b,"outputs":[%b]}' % (dump(response)[:-1], b",".join(outputs))
    if not chunks:
        return Reply(text)
    headers = [
        (b"content-type", b"application/octet-stream"),
        (_JSON_LENGTH, b"%d" % len(text)),
    ]
    return Reply(b"".join([text, *chunks]), headers)
