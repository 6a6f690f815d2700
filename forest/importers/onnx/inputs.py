"""Follow the nodes before the trees, from the graph's inputs to the trees' features."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from forest._arrays import Array
from forest.core.schema import Precision, Schema
from forest.errors import UnsupportedModelError, require
from forest.importers._step_list import StepList
from forest.importers.onnx import encoders, shapes
from forest.importers.onnx.graph import (
    ARITHMETIC,
    DTYPES,
    MAX_WIDTH,
    Graph,
    Input,
    Node,
)
from forest.importers.onnx.tensors import Part, Tensor

# Over all tensors: their values, and their parts times the functions of each
MAX_VALUES = 1 << 26
MAX_FUNCTIONS = 1 << 22
MAX_ENCODED = 1 << 14

_FUNCTIONS = dict(
    zip(ARITHMETIC, (np.add, np.subtract, np.multiply, np.divide), strict=True)
)


class Features:
    """The features of a graph's trees.

    Attributes
    ----------
    schema : Schema
        It leads from the user's columns to the slots of `parts`.
    parts : tuple of Part
    """

    def __init__(self, graph: Graph, n_read: int) -> None:
        self._graph = graph
        self._maker_of = {name: node for node in graph.before for name in node.outputs}
        self._tensors: dict[str, Tensor] = {}
        self._texts: dict[str, str] = {}
        self._n_values = self._n_functions = self._n_encoded = 0
        self._read_inputs(n_read)
        n_checks = len(self._steps.steps)
        for node in graph.before:
            self._follow(node)

        trees = graph.trees[0]
        tensor = self._tensor(trees.inputs[0])
        if len(tensor.shape) != 1:
            raise UnsupportedModelError(
                "Expected ONNX trees that take rows and columns, got "
                f"{len(tensor.shape) + 1} dimensions."
            )
        if tensor.dtype.kind != "f":
            tensor = tensor.as_floats(trees, np.float32)
        for function in (each for part in tensor.parts for each in part.functions):
            if function.is_for_encoders:
                function.node.refuse("before the trees, unless an encoder follows")
        self.parts = tensor.parts
        self.schema = self._schema(only_checks=len(self._steps.steps) == n_checks)

    def _read_inputs(self, n_read: int) -> None:
        inputs = self._graph.columns
        if len(inputs) == 1 and inputs[0].shape == (0,):
            inputs = [inputs[0]._replace(shape=(n_read,))]
        for each in inputs:
            if len(each.shape) > 1 or each.shape == (0,):
                raise UnsupportedModelError(
                    f"Expected rows and a fixed number of columns in the ONNX input "
                    f"{each.name!r}, got rows of the shape {each.shape}."
                )
        widths = [math.prod(each.shape) for each in inputs]
        _check_width(sum(widths))
        self._steps = StepList(sum(widths))
        self._names = None
        if len(inputs) > 1:
            self._names = tuple(name for each in inputs for name in _names_in(each))
            require(len(set(self._names)) == sum(widths), "two inputs have one name")
        start, self._column_slots = 0, []
        for each, width in zip(inputs, widths, strict=True):
            slots, start = np.arange(start, start + width), start + width
            if each.name in self._graph.needed:
                if each.dtype.kind in "biu":
                    slots = self._steps.require_finite(slots)
                part = Part(slots, each.dtype)
                self._tensors[each.name] = Tensor(each.shape, each.dtype, (part,))
            self._column_slots.append(slots)

    def _schema(self, *, only_checks: bool) -> Schema:
        outputs = np.concatenate([part.slots for part in self.parts])
        precision: Precision = "float32"
        if not all(map(_fits_float32, self.parts)):
            precision = "float64"
        are_floats = {part.dtype.kind == "f" for part in self.parts}
        # Exporters write an underscore for each space or sign in a column's name.
        underscores = bool(self._names and not any(" " in n for n in self._names))
        if (
            only_checks
            and len(are_floats) == 1
            and np.array_equal(outputs, np.concatenate(self._column_slots))
        ):
            return Schema(
                len(outputs),
                self._names,
                precision,
                allows_nan=True in are_floats,
                allows_infinity=True in are_floats,
                absent_entry="refused",
                spaces_as_underscores=underscores,
            )
        return Schema(
            len(outputs),
            precision=precision,
            spaces_as_underscores=underscores,
            preprocessing=self._steps.finish(outputs, self._names),
        )

    def _tensor(self, name: str) -> Tensor:
        require(name in self._tensors, f"nothing computes {name!r} from the inputs")
        return self._tensors[name]

    def _follow(self, node: Node) -> None:
        if node.op == "LabelEncoder" and not node.inputs:
            # This is how scikit-learn's exporter writes a constant text.
            self._texts[node.outputs[0]] = self._constant_text(node)
            return
        if node.op == "Where":
            result = self._replace_text(node)
        elif node.op in shapes.JOINS and len(node.inputs) == len(node.constants):
            _check_width(sum(self._tensor(name).width for name in node.inputs))
            result = shapes.JOINS[node.op](node, list(map(self._tensor, node.inputs)))
        elif len(node.inputs) != 1 or (
            node.constants[0] is not None and node.op not in ARITHMETIC
        ):
            node.refuse("before the trees")
        else:
            result = self._transform(node, self._tensor(node.inputs[0]))
        self._tensors[node.outputs[0]] = result
        self._n_values += result.width
        self._n_functions += sum(1 + len(part.functions) for part in result.parts)
        if self._n_values > MAX_VALUES or self._n_functions > MAX_FUNCTIONS:
            raise UnsupportedModelError(
                f"The nodes before ONNX trees may give {MAX_VALUES:,} values a row, "
                f"in {MAX_FUNCTIONS:,} operations. These go beyond that."
            )

    def _transform(self, node: Node, tensor: Tensor) -> Tensor:
        if node.op in shapes.MOVES:
            return shapes.MOVES[node.op](node, tensor)
        if node.op == "Cast":
            return self._cast(node, tensor)
        if node.op in ("LabelEncoder", "OneHotEncoder"):
            return self._encode(node, tensor)
        if node.op == "Scaler":
            return _scale(node, tensor)
        if node.op not in _ON_FLOATS:
            node.refuse("before the trees")
        if tensor.dtype.kind != "f":
            node.refuse("on text" if tensor.dtype.kind == "O" else "on integers")
        if len(tensor.shape) != 1:
            node.refuse(f"on {len(tensor.shape) + 1} dimensions")
        if node.op == "Binarizer":
            tensor = replace(tensor, parts=tuple(map(self._without_nan, tensor.parts)))
        return _ON_FLOATS[node.op](node, tensor)

    def _without_nan(self, part: Part) -> Part:
        """ONNX Runtime's Binarizer fails on NaN, unless an Imputer has filled it."""
        places = np.arange(len(part.slots))
        if not np.isnan(part.evaluate(np.full(len(places), np.nan), places)).any():
            return part
        return replace(part, slots=self._steps.require_finite(part.slots))

    def _cast(self, node: Node, tensor: Tensor) -> Tensor:
        dtype = DTYPES.get(node.get("to"))
        if dtype is None:
            node.refuse("to this type")
        if dtype.kind == "f" or (tensor.dtype.kind == "O" and dtype.kind != "O"):
            return tensor.as_floats(node, dtype)
        if tensor.dtype.kind == "f" and dtype in (np.int32, np.int64):
            # NaN has no integer, but what it becomes is never a category.
            tensor = tensor.then(node, np.trunc, is_for_encoders=True)
        elif dtype.kind == "O":
            if tensor.dtype.kind in "bf":
                node.refuse("from anything but integers to text")
        elif not np.can_cast(tensor.dtype, dtype):
            if any(part.labels is None or part.functions for part in tensor.parts):
                node.refuse("to this type")
            parts = (encoders.cast_labels(p, dtype, self._steps) for p in tensor.parts)
            tensor = replace(tensor, parts=tuple(parts))
        return replace(tensor, dtype=dtype)

    def _encode(self, node: Node, tensor: Tensor) -> Tensor:
        if node.op == "LabelEncoder":
            table = encoders.label_table(node, self._graph.ml_version)
            shape = tensor.shape
        else:
            table = encoders.one_hot_table(node)
            shape = (*tensor.shape, table.width)
            if tensor.dtype.kind == "f":
                tensor = tensor.then(node, np.trunc)
        self._n_encoded += tensor.width
        if self._n_encoded > MAX_ENCODED:
            node.refuse(f"on more than {MAX_ENCODED:,} columns in all")
        _check_width(tensor.width * len(table.keys))
        return replace(encoders.encode(node, tensor, table, self._steps), shape=shape)

    def _constant_text(self, node: Node) -> str:
        table = encoders.label_table(node, self._graph.ml_version)
        [key] = node.constants
        if key is None or key.size != 1 or table.values.dtype.kind != "O":
            node.refuse("on this constant")
        value_of = dict(zip(table.keys, table.values, strict=False))
        return value_of.get(key.item(), table.values[-1])

    def _replace_text(self, node: Node) -> Tensor:
        """Read an imputer of text: Where(Cast(LabelEncoder(x)), fill, x)."""
        require(len(node.constants) == 3, "a Where needs three inputs")
        if len(node.inputs) == 3 and node.inputs[1] in self._texts:
            condition, fill, name = node.inputs
            cast = self._maker_of.get(condition)
            test = self._maker_of.get(cast.inputs[0]) if cast and cast.inputs else None
            tensor = self._tensor(name)
            if (
                cast
                and test
                and (cast.op, test.op, test.inputs) == ("Cast", "LabelEncoder", [name])
                and all(part.dtype.kind == "O" for part in tensor.parts)
            ):
                table = encoders.label_table(test, self._graph.ml_version)
                if table.values.tolist() == [1, 0]:
                    slots = np.concatenate([part.slots for part in tensor.parts])
                    slots = encoders.replace_text(
                        slots, table.keys[0], self._texts[fill], self._steps
                    )
                    return replace(tensor, parts=(Part(slots, tensor.dtype),))
        node.refuse("before the trees, except as an imputer of text")


def _names_in(source: Input) -> list[str]:
    if source.is_one_column:
        return [source.name]
    return [f"{source.name}_{place}" for place in range(source.shape[0])]


def _check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise UnsupportedModelError(
            f"An ONNX tensor may have {MAX_WIDTH:,} columns, this one has {width:,}."
        )


def _fits_float32(part: Part) -> bool:
    if part.labels is not None and part.dtype.kind in "iu":
        return bool((np.abs(part.labels.astype(float)) < 1 << 24).all())
    return part.dtype == np.float32


def _scale(node: Node, tensor: Tensor) -> Tensor:
    if tensor.dtype.kind != "f":
        tensor = tensor.as_floats(node, np.float32)
    offset, scale = (_for_columns(node, name, tensor) for name in ("offset", "scale"))
    scaled = tensor.then(
        node,
        lambda x, offset, scale: ((x - offset) * scale).astype(np.float32),
        offset,
        scale,
        keeps_order=scale > 0,
    )
    return replace(scaled, dtype=np.dtype(np.float32))


def _impute(node: Node, tensor: Tensor) -> Tensor:
    if not np.isnan(node.get("replaced_value_float", 0)):
        node.refuse("for another value than NaN")
    fill = _for_columns(node, "imputed_value_floats", tensor)
    return tensor.then(node, _filled, fill)


def _filled(values: Array, fill: Array) -> Array:
    return np.where(np.isnan(values), fill, values)


def _calculate(node: Node, tensor: Tensor) -> Tensor:
    operand = node.operand(tensor.width)
    keeps_order = True if node.op in ("Add", "Sub") else operand > 0
    return tensor.then(node, _FUNCTIONS[node.op], operand, keeps_order=keeps_order)


def _clip(node: Node, tensor: Tensor) -> Tensor:
    largest = np.finfo(tensor.dtype).max
    ends = []
    for place, name, usual in ((1, "min", -largest), (2, "max", largest)):
        end = node.constant(place)
        ends.append(np.array(node.get(name, usual) if end is None else end).item())
    low, high = ends
    if not low <= high:
        node.refuse("with these limits")
    return tensor.then(node, lambda x: np.clip(x, low, high))


def _binarize(node: Node, tensor: Tensor) -> Tensor:
    threshold = float(node.get("threshold", 0.0))
    return tensor.then(node, lambda x: (x > threshold).astype(x.dtype))


def _for_columns(node: Node, name: str, tensor: Tensor) -> Array:
    values = node.array(name, np.float32)
    fits = len(values) == 1 or tensor.shape == values.shape
    if not fits or not np.isfinite(values).all():
        node.refuse(f"with this {name}")
    return np.broadcast_to(values, tensor.width)


_ON_FLOATS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "Imputer": _impute,
    "Clip": _clip,
    "Binarizer": _binarize,
    **dict.fromkeys(ARITHMETIC, _calculate),
}
