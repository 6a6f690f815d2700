"""Read CatBoost's binary format into the terms of its JSON, without CatBoost.

A file is "CBM1", a FlatBuffer with the trees, and then one for each table of counts.
Fields go by their numbers in CatBoost's model.fbs, features.fbs and ctr_data.fbs.
CatBoost's own export to JSON will not do: it keeps only one of the tables that share
their features and kind, as those of several targets do.
"""

import json
import struct
from itertools import pairwise
from typing import Any

import numpy as np

from forest._arrays import Array, bounds_of
from forest.core.combinations import LAST_KEY
from forest.errors import UnsupportedModelError, require
from forest.importers.catboost.statistics import KINDS, Counts, Document

_VERSION = "FlabuffersModel_v1"  # as CatBoost spells it
_COUNTS_PART = "static_provider_v1"
_NAN_TREATMENTS = ("AsIs", "AsFalse", "AsTrue")
_MAX_SYMMETRIC_DEPTH = 30


class _Table:
    """A FlatBuffers table. Reading beyond the buffer raises an error."""

    def __init__(self, buffer: memoryview, pointer: int = 0) -> None:
        self._buffer = buffer
        self._start = self._follow(pointer)
        fields = self._start - self._read("<i", self._start)
        n_fields = self._read("<H", fields) // 2 - 2
        self._offsets = np.frombuffer(buffer, "<u2", max(n_fields, 0), fields + 4)

    def _read(self, form: str, at: int) -> Any:
        is_inside = 0 <= at <= len(self._buffer) - struct.calcsize(form)
        require(is_inside, "a field lies outside the file")
        return struct.unpack_from(form, self._buffer, at)[0]

    def _follow(self, pointer: int) -> int:
        return pointer + int(self._read("<I", pointer))

    def _find(self, field: int) -> int | None:
        offset = int(self._offsets[field]) if field < len(self._offsets) else 0
        return self._start + offset if offset else None

    def number(self, field: int, form: str, default: float = 0) -> Any:
        at = self._find(field)
        return default if at is None else self._read(f"<{form}", at)

    def array(self, field: int, dtype: str) -> Array:
        at = self._find(field)
        if at is None:
            return np.empty(0, dtype)
        at = self._follow(at)
        return np.frombuffer(self._buffer, dtype, self._read("<I", at), at + 4)

    def text(self, field: int) -> str:
        return self.array(field, "u1").tobytes().decode()

    def table(self, field: int) -> "_Table":
        at = self._find(field)
        require(at is not None, "a required field is missing")
        return _Table(self._buffer, at or 0)

    def tables(self, field: int) -> list["_Table"]:
        return [_Table(self._buffer, at) for at in self._pointers(field)]

    def texts(self, field: int) -> list[str]:
        starts = (self._follow(at) + 4 for at in self._pointers(field))
        return [
            str(self._buffer[at : at + self._read("<I", at - 4)], "utf-8")
            for at in starts
        ]

    def _pointers(self, field: int) -> range:
        at = self._find(field)
        first = 0 if at is None else self._follow(at) + 4
        return range(first, first + 4 * len(self.array(field, "<u4")), 4)


class _Stream:
    """The parts of a file, each of which follows its size."""

    def __init__(self, content: bytes) -> None:
        self._rest = memoryview(content)

    def take(self, size: int) -> memoryview:
        require(size <= len(self._rest), "it ends too soon")
        part, self._rest = self._rest[:size], self._rest[size:]
        return part

    def size(self) -> int:
        size = int.from_bytes(self.take(4), "little")
        return int.from_bytes(self.take(8), "little") if size == 2**32 - 1 else size

    def table(self) -> _Table:
        return _Table(self.take(self.size()))


def read_cbm(content: bytes) -> tuple[Document, dict[str, Counts]]:
    """Return the model, and its tables of counts by their identifiers."""
    stream = _Stream(content)
    require(bytes(stream.take(4)) == b"CBM1", "it does not begin with CBM1")
    core = stream.table()
    if core.text(0) != _VERSION:
        raise UnsupportedModelError(
            f"CatBoost's file format {core.text(0)!r:.80} is not supported."
        )
    model = core.table(1)
    bias = model.array(16, "<f8").tolist() or model.number(15, "d")
    document = {
        "model_info": _model_info(core),
        "features_info": _features_info(model),
        "scale_and_bias": (model.number(14, "d", 1), bias),
        **_trees(model),
    }
    n_tables = stream.size() if _COUNTS_PART in core.texts(3)[:1] else 0
    return document, dict(_counts(stream.table()) for _ in range(n_tables))


def _model_info(core: _Table) -> Document:
    info = {entry.text(0): entry.text(1) for entry in core.tables(2)}
    return {
        key: json.loads(value) if key.endswith("params") else value
        for key, value in info.items()
        if value
    }


def _features_info(model: _Table) -> Document:
    def placed(feature: _Table, first: int, name: int) -> Document:
        return {
            "feature_index": feature.number(first, "i", -1),
            "flat_feature_index": feature.number(first + 1, "i", -1),
            "feature_id": feature.text(name),
        }

    one_hot = {
        f.number(0, "i", -1): f.array(1, "<i4").tolist() for f in model.tables(6)
    }
    require(list(one_hot) == sorted(one_hot), "its features are out of order")
    return {
        "float_features": [
            placed(feature, 1, 4)
            | {
                "borders": feature.array(3, "<f4").tolist(),
                "nan_value_treatment": _NAN_TREATMENTS[feature.number(5, "B")],
            }
            for feature in model.tables(5)
        ],
        "categorical_features": [
            placed(feature, 0, 2) | {"values": one_hot.get(feature.number(0, "i", -1))}
            for feature in model.tables(4)
        ],
        "ctrs": list(map(_statistic, model.tables(7))),
        "text_features": [
            placed(feature, 0, 2) | {"is_used": feature.number(3, "B", 1)}
            for feature in model.tables(12)
        ],
        "embedding_features": [
            placed(feature, 0, 2) | {"is_used": feature.number(4, "B", 1)}
            for feature in model.tables(18)
        ],
    }


def _statistic(feature: _Table) -> Document:
    statistic = feature.table(0)
    return _subject(statistic.table(0)) | {
        "target_border_idx": statistic.number(1, "i"),
        "prior_numerator": statistic.number(2, "f"),
        "prior_denomerator": statistic.number(3, "f", 1),
        "shift": statistic.number(4, "f"),
        "scale": statistic.number(5, "f", 1),
        "borders": feature.array(1, "<f4").tolist(),
    }


def _subject(base: _Table) -> Document:
    """Say what a table counts, and name it by that."""
    parts = base.table(0)
    elements = [
        {"combination_element": "cat_feature_value", "cat_feature_index": index}
        for index in parts.array(0, "<i4").tolist()
    ]
    elements += [
        {"combination_element": "float_feature", "float_feature_index": i, "border": b}
        for i, b in parts.array(1, "<i4, <f4").tolist()
    ]
    elements += [
        {
            "combination_element": "cat_feature_exact_value",
            "cat_feature_index": index,
            "value": value,
        }
        for index, value in parts.array(2, "<i4, <i4").tolist()
    ]
    kind, target = KINDS[base.number(1, "B")], base.number(2, "i")
    identifier = json.dumps([elements, kind, target])
    return {"elements": elements, "ctr_type": kind, "identifier": identifier}


def _counts(table: _Table) -> tuple[str, Counts]:
    subject, blob = _subject(table.table(0)), table.array(2, "u1")
    if subject["ctr_type"].endswith("MeanValue"):
        means = np.frombuffer(blob, "<f4, <i4")
        counts = np.column_stack([means["f0"], means["f1"]])
    else:
        is_by_class = subject["ctr_type"] in ("Borders", "Buckets")
        width = table.number(4, "i") if is_by_class else 1
        require(width > 0, "a table of counts has no classes")
        counts = np.frombuffer(blob, "<i4").reshape(-1, width)
    buckets = np.frombuffer(table.array(1, "u1"), "<u8, <u4")
    buckets = buckets[buckets["f0"] != np.uint64(LAST_KEY)]
    total = table.number(3, "i")
    return subject["identifier"], Counts(buckets["f0"], counts[buckets["f1"]], total)


def _trees(model: _Table) -> Document:
    width, sizes = model.number(0, "i"), model.array(2, "<i4").astype(np.int64)
    splits = [{"split_index": index} for index in model.array(1, "<i4").tolist()]
    require(
        width > 0 and (sizes >= 0).all() and sizes.sum() == len(splits),
        "its trees do not fit their splits",
    )
    values, weights = model.array(8, "<f8").reshape(-1, width), model.array(9, "<f8")
    require(len(weights) in (0, len(values)), "its leaves do not fit their weights")
    bounds = bounds_of(sizes).tolist()
    if len(model.array(10, "<u4")):
        return {"trees": _nested_trees(model, splits, bounds, values, weights)}

    require((sizes <= _MAX_SYMMETRIC_DEPTH).all(), "a tree is too deep")
    leaves = bounds_of(1 << sizes).tolist()
    require(leaves[-1] == len(values), "its trees do not fit their leaves")
    trees = [
        {
            "splits": splits[bounds[tree] : bounds[tree + 1]],
            "leaf_values": values[leaves[tree] : leaves[tree + 1]].ravel(),
            "leaf_weights": weights[leaves[tree] : leaves[tree + 1]],
        }
        for tree in range(len(sizes))
    ]
    return {"oblivious_trees": trees}


def _nested_trees(
    model: _Table,
    splits: list[dict[str, int]],
    bounds: list[int],
    values: Array,
    weights: Array,
) -> list[Document]:
    """A node has a step to each child. A step of 0 leads to the node's own leaf."""
    steps = model.array(10, "<u2, <u2").tolist()
    leaves = (model.array(11, "<u4") // values.shape[1]).tolist()
    require(len(steps) == len(leaves) == len(splits), "its nodes do not fit")
    unvisited = set(range(len(steps)))

    def leaf(node: int, first_leaf: int) -> Document:
        return {
            "value": values[leaves[node]],
            "weight": weights[leaves[node]] if len(weights) else 0,
            "leaf_id": leaves[node] - first_leaf,
        }

    def subtree(node: int, first_leaf: int) -> Document:
        require(node in unvisited, "a node has two parents or does not exist")
        unvisited.remove(node)
        if not any(steps[node]):
            return leaf(node, first_leaf)
        left, right = (
            subtree(node + step, first_leaf) if step else leaf(node, first_leaf)
            for step in steps[node]
        )
        return {"split": splits[node], "left": left, "right": right}

    return [subtree(root, min(leaves[root:end])) for root, end in pairwise(bounds)]
