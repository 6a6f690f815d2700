"""Ways to spoil a file. Each takes its contents and a `random.Random`."""

import io
import json
import pickle
import re
import struct
from contextlib import suppress
from copy import deepcopy

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import Message

from forest.importers import _ubjson
from tests.storage.forging import Parts

INTEGERS = [-2, -1, 0, 1, 2, 3, 4, 7, 64, 255, 256, 65536, 2**24, 2**27, 2**30]
INTEGERS += [2**31 - 1, 2**31, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 1e-320, 3e38, 1e308, np.inf, -np.inf, np.nan]
TEXTS = ["", " ", "x", "é", "\0", "\ud800", "1", "-1", "1e999", "nan", "9" * 30]
TEXTS += ["float32", "polars", "refused", "highest", "object", "<U0", "<M8[D]", "<f2"]
NONSENSE = [None, True, False, 2**70, 10**400, [], [0], [[]], [2**40, 2**40], {}]
NONSENSE += [{"float": "nan"}, {"decimal": "1e999999999"}, {"interval": "0 1 left"}]
NONSENSE += [{"date": "2020-01-01"}, {"bytes": "00"}, {"type": "Task"}]
MARKS = [*(bytes([byte]) for byte in b"\0\xff\r\n\t ,;|.\"'\\-+e[]{}:=#$LZT")]
MARKS += [b"\xef\xbb\xbf", b"\r\n", b'""', b"null", b"true", b"\\ud800", b"[" * 3000]
# It stands for the HTTP header that says where binary tensors begin.
END_OF_JSON = b"<binary>"


def in_bytes(contents, random):
    at = random.randrange(len(contents) + 1)
    other = random.randrange(len(contents) + 1)
    span = random.choice([1, 2, 4, 8, 30, 200])
    number = struct.pack(random.choice(["<q", ">q"]), random.choice(INTEGERS))
    n_removed, added = random.choice(
        [
            (1, bytes(byte ^ 1 << random.randrange(8) for byte in contents[at:][:1])),
            (1, random.randbytes(1)),
            (random.randrange(2), random.choice(MARKS)),
            (len(number[:span]), number[:span]),
            (span, b""),
            (random.choice([0, span]), contents[other : other + span]),
            (len(contents), b""),
        ]
    )
    return contents[:at] + added + contents[at + n_removed :]


def in_words(contents, random):
    """Change one number in place, outside the long JSON text that a .cbm file holds."""
    texts = [found.span() for found in re.finditer(rb"[ -~]{40,}", contents)]
    form = random.choice(["<H", "<I", "<I"])
    size = struct.calcsize(form)
    places = range(0, len(contents) - size + 1, size)
    at = random.choice([p for p in places if not any(a <= p < b for a, b in texts)])
    [old] = struct.unpack_from(form, contents, at)
    new = random.choice([old + 1, old - 1, old + 4, old - 4, random.choice(INTEGERS)])
    return contents[:at] + struct.pack(form, new % 256**size) + contents[at + size :]


def in_text(contents, random):
    """Change a word or a number, or repeat or drop a line."""
    pattern = random.choice([rb"-?\d[\d.e+-]*"] * 3 + [rb"\w+", rb".*\n"])
    found = list(re.finditer(pattern, contents))
    if not found:
        return contents
    old, other = random.choice(found), random.choice(found)
    odd = str(random.choice(INTEGERS + FLOATS + TEXTS)).encode(errors="surrogatepass")
    new = random.choice([odd, odd, other[0], old[0] * 2, b""])
    return contents[: old.start()] + new + contents[old.end() :]


def in_lightgbm(contents, random):
    """Mostly change the trees, whose listed sizes are then repaired."""
    body, end, tail = contents.partition(b"end of trees")
    if random.random() < 0.2:
        return random.choice([in_bytes, in_text])(contents, random)
    body = random.choice([in_bytes, in_text, in_text])(body, random)
    trees = re.split(rb"(?<=\n)(?=Tree=)", body)[1:]
    sizes = b" ".join(b"%d" % len(tree) for tree in trees)
    return re.sub(rb"(?<=tree_sizes=).*", sizes, body) + end + tail


def in_json(contents, random):
    return json.dumps(_spoil_document(json.loads(contents), random)).encode()


def in_tensor_json(contents, random):
    text, _, binary = contents.partition(END_OF_JSON)
    return in_json(text, random) + END_OF_JSON + binary


def in_ubjson(contents, random):
    as_json = json.dumps(_ubjson.decode(contents), default=np.ndarray.tolist)
    return _as_ubjson(_spoil_document(json.loads(as_json), random))


def in_onnx(contents, random):
    model = onnx.load_model_from_string(contents)
    fields = list(_fields_in(model))
    message, field, value = random.choice(fields)
    kin = random.choice([each for _, other, each in fields if other is field])
    if random.random() < 0.15 or isinstance(value, Message):
        message.ClearField(field.name)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, field.name, _spoil_value(value, kin, random))
    else:
        items = list(value)
        at, other = random.randrange(len(items)), random.choice(list(kin))
        if isinstance(other, Message) or random.random() < 0.3:
            items[at : at + random.randrange(2)] = [other] * random.randrange(2)
        else:
            items[at] = _spoil_value(items[at], other, random)
        items = deepcopy(items)
        del value[:]
        value.extend(items)
    return model.SerializeToString()


def in_spark(contents, random):
    """Change or drop one file of a folder, which is a pickled dict of its files."""
    files = pickle.loads(contents)
    name, chance = random.choice(list(files)), random.random()
    if chance < 0.03:
        del files[name]
    elif chance < 0.15:
        files[name] = in_bytes(files[name], random)
    elif name.endswith(".parquet"):
        table, written = pq.read_table(pa.BufferReader(files[name])), io.BytesIO()
        # Arrow aborts if it is given a map as a list of pairs, and one of them is None.
        rows = _spoil_document(table.to_pylist(maps_as_pydicts="strict"), random)
        schema = random.choice([table.schema] * 3 + [None])
        pq.write_table(pa.Table.from_pylist(rows, schema), written)
        files[name] = written.getvalue()
    else:
        files[name] = in_json(files[name], random)
    return pickle.dumps(files)


def in_forest_header(contents, random):
    parts = Parts(contents)
    _spoil_document(parts.json, random)
    return parts.join()


def in_forest_array(contents, random):
    parts = Parts(contents)
    arrays = [parts.table("nodes")] * 4 + [
        parts.array(record[key], section)
        for name, section in (("outline", parts.small), ("tables", parts.tables))
        for record, key in _places_in(parts.json[name])
        if isinstance(record[key], dict) and "offset" in record[key]
        if "dtype" in record[key]
    ]
    array = random.choice([each for each in arrays if each.size]).reshape(-1)
    if array.dtype.kind not in "iuf" or random.random() < 0.3:
        array.view(np.uint8)[random.randrange(array.nbytes)] ^= 1 << random.randrange(8)
    else:
        at = random.randrange(len(array))
        new = _spoil_value(array[at].item(), random.choice(array).item(), random)
        array[at] = np.array(new).astype(array.dtype)
    return parts.join()


def in_forest_bytes(contents, random):
    """Change any part, the preamble's own lengths too, and repair the checksums."""
    parts = Parts(contents)
    section = random.choice(["text", "small", "tables", "lengths"])
    if section == "text":
        return parts.join(in_bytes(json.dumps(parts.json).encode(), random))
    if section == "lengths":
        shift = random.choice([1, 64, 128, 2**31]) * random.choice([-1, 1])
        return parts.join(boundary_shift=shift)
    setattr(parts, section, in_bytes(getattr(parts, section), random))
    return parts.join()


MUTATORS = {
    "forest": [in_forest_header, in_forest_array] * 3 + [in_forest_bytes],
    "xgboost-json": [in_json] * 4 + [in_text, in_bytes],
    "xgboost-ubjson": [in_ubjson, in_bytes],
    "xgboost-early": [in_json] * 4 + [in_text],
    "lightgbm": [in_lightgbm],
    "lightgbm-early": [in_lightgbm],
    "catboost": [in_json] * 4 + [in_text, in_bytes],
    "catboost-cbm": [in_words] * 3 + [in_bytes],
    "onnx": [in_onnx] * 3 + [in_bytes],
    "spark": [in_spark],
    "csv": [in_text, in_bytes, in_bytes],
    "rows-request": [in_json, in_json, in_text, in_bytes],
    "tensor-request": [in_tensor_json] * 3 + [in_text, in_bytes],
    "jsonl": [in_text, in_bytes],
}


def mutate(parser, original, random):
    """Make from one to three changes."""
    contents, wanted = original, random.choice([1, 1, 2, 3])
    while wanted > 0 or contents == original:
        wanted -= 1
        # An earlier change may have left nothing that this one can work on.
        with suppress(Exception):
            contents = bytes(random.choice(MUTATORS[parser])(contents, random))
    return contents


def _as_ubjson(value):
    if isinstance(value, dict):
        fields = [_as_ubjson(key)[1:] + _as_ubjson(each) for key, each in value.items()]
        return b"{" + b"".join(fields) + b"}"
    if isinstance(value, list):
        count, items = b"#" + _as_ubjson(len(value)), list(map(_as_ubjson, value))
        markers = {item[:1] for item in items}
        if markers in ({b"L"}, {b"D"}):
            return b"[$" + markers.pop() + count + b"".join(item[1:] for item in items)
        return b"[" + count + b"".join(items)
    if isinstance(value, str):
        text = value.encode(errors="surrogatepass")
        return b"S" + _as_ubjson(len(text)) + text
    if value is None or isinstance(value, bool):
        return {None: b"Z", True: b"T", False: b"F"}[value]
    if isinstance(value, int):
        return b"L" + struct.pack(">q", value)
    return b"D" + struct.pack(">d", value)


def _places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from _places_in(value[key])


def _fields_in(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields_in(inner)


def _spoil_document(document, random):
    places = list(_places_in(document))
    record, key = random.choice(places)
    old, chance = record[key], random.random()
    if chance < 0.1:
        del record[key]
    elif chance < 0.25:
        record[key] = deepcopy(random.choice(NONSENSE + INTEGERS + TEXTS))
    elif isinstance(old, list) and old and chance < 0.6:
        old.append(deepcopy(random.choice(old)))
    else:
        namesakes = [r[k] for r, k in places if k == key and r[k] is not old]
        alike = [r[k] for r, k in places if type(r[k]) is type(old)]
        kin = random.choice(random.choice([namesakes or alike, alike]))
        record[key] = _spoil_value(old, deepcopy(kin), random)
    return document


def _spoil_value(old, kin, random):
    """Return a value of the same type, or `kin`, which stood somewhere like it."""
    if isinstance(old, bool):
        return not old
    if old is None:
        return random.choice([*INTEGERS, *FLOATS, ["a", "b", "c"]])
    if isinstance(old, int):
        return random.choice([kin, old - 1, old + 1, random.choice(INTEGERS)])
    if isinstance(old, float):
        return random.choice([kin, random.choice(FLOATS)])
    if isinstance(old, bytes):
        return random.choice([kin, in_bytes(old, random)])
    if isinstance(old, str):
        edited = in_text(old.encode(), random).decode(errors="replace")
        return random.choice([kin, edited, random.choice(TEXTS)])
    return kin
