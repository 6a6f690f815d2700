import json
import struct

import numpy as np
import pytest
import xgboost

from forest.importers._ubjson import MAX_DEPTH, decode
from tests.importers.support import table


def length(count):
    return b"L" + struct.pack(">q", count)


def in_float32(text):
    return json.loads(text, parse_float=lambda number: float(np.float32(number)))


def test_it_gives_what_xgboost_writes_as_json():
    frame, y = table()
    rows = xgboost.DMatrix(frame, y, enable_categorical=True)
    booster = xgboost.train({"booster": "dart", "nthread": 1}, rows, 3)
    document = decode(bytes(booster.save_raw("ubj")))
    as_json = json.dumps(document, default=np.ndarray.tolist)
    assert in_float32(as_json) == in_float32(booster.save_raw("json"))


@pytest.mark.parametrize(
    ("content", "value"),
    [
        (b"[TFZi\xffU\xffI\x01\x00]", [True, False, None, -1, 255, 256]),
        (b"[#U\x02D" + struct.pack(">d", 0.1) + b"[#" + length(0), [0.1, []]),
        (b"{i\x01aSU\x02\xc3\xa9}", {"a": "é"}),
        (b"[$I#U\x02\x01\x00\xff\xfe", [256, -2]),
        (b"[$d#" + length(0), []),
    ],
)
def test_every_type_and_every_cut(content, value):
    decoded = decode(content)
    assert (decoded.tolist() if content.startswith(b"[$") else decoded) == value
    for end in range(len(content)):
        with pytest.raises(ValueError, match=r"ends within|does not fit"):
            decode(content[:end])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[#" + length(2**62), "does not fit the file"),
        (b"[$d#" + length(-1), "does not fit the file"),
        (b"S" + length(2**40), "does not fit the file"),
        (b"[$Z#" + length(5), "typed list is of an unknown type"),
        (b"Sd\0\0\0\0", "not an integer"),
        (b"[N]", "unknown type"),
        (b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "nested more than"),
    ],
)
def test_what_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        decode(content)
