"""Sort a graph's nodes into the trees and the chains before and after them."""

from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import helper, numpy_helper

from forest._arrays import Array
from forest.errors import UnsupportedModelError, require
from forest.importers._common import as_names

_TREES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
DTYPES = {
    onnx.TensorProto.FLOAT: np.float32,
    onnx.TensorProto.DOUBLE: np.float64,
    onnx.TensorProto.INT32: np.int32,
    onnx.TensorProto.INT64: np.int64,
}
ARITHMETIC = ("Add", "Sub", "Mul", "Div")


class Node:
    """An operator, with its attributes and its constant inputs read.

    `constants` has an entry for each input: None for one that is computed.
    """

    def __init__(self, proto: Any, constants: dict[str, Array]) -> None:
        self.op: str = proto.op_type
        if proto.domain not in _DOMAINS:
            self.op = f"{proto.domain}.{proto.op_type}"
        self.inputs = [name for name in proto.input if name and name not in constants]
        self.outputs = list(proto.output)
        self.constants = [constants.get(name) for name in proto.input]
        self._attributes = {each.name: each for each in proto.attribute}

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._attributes:
            return default
        value = helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return _as_array(value)
        return value.decode() if isinstance(value, bytes) else value

    def array(self, name: str, dtype: Any = np.int64) -> Array:
        """Return a list of numbers, which may be held as a tensor, or be absent."""
        return np.ravel(
            np.array(self.get(f"{name}_as_tensor", self.get(name, ())), dtype)
        )

    @property
    def classes(self) -> Array:
        names = [name.decode() for name in self.get("classlabels_strings", ())]
        return as_names(names or self.get("classlabels_int64s", ()))

    def operand(self, width: int) -> Array:
        """Return the constant of an arithmetic node, with an entry for each column."""
        first, second = self.constants
        constant = first if second is None and self.op in ("Add", "Mul") else second
        if (
            constant is None
            or constant.shape not in ((), (1,), (1, 1), (width,), (1, width))
            or constant.dtype.kind != "f"
            or not np.isfinite(constant).all()
        ):
            self.refuse("with this operand")
        return np.broadcast_to(constant.ravel(), width)

    def refuse(self, where: str) -> NoReturn:
        raise UnsupportedModelError(
            f"The ONNX node {self.op} is not supported {where}."
        )


class Graph:
    """One input, a chain of nodes, the trees, and chains from there to the outputs.

    Attributes
    ----------
    before, after, after_label : list of Node
        In the order in which they run. `after` takes the trees' scores.
    label_names : set of str
        The outputs that hold a classifier's labels.
    """

    def __init__(self, model: Any) -> None:
        constants = {each.name: _as_array(each) for each in model.graph.initializer}
        nodes = []
        for proto in model.graph.node:
            node = Node(proto, constants)
            if node.op == "Constant" and node.get("value") is not None:
                constants[node.outputs[0]] = node.get("value")
            else:
                nodes.append(node)
        found = [node for node in nodes if node.op in _TREES]
        if len(found) != 1:
            raise UnsupportedModelError(
                f"Expected an ONNX graph with one node of {', '.join(_TREES)}, got "
                f"{len(found)} among {', '.join(sorted({n.op for n in nodes})[:20])}."
            )
        (self.trees,) = found
        self._maker_of = {name: node for node in nodes for name in node.outputs}
        require(len(self.trees.inputs) == 1, "its trees need one input")
        name, self.before = self._trace(self.trees.inputs[0], "before the trees")
        inputs = {each.name: each for each in model.graph.input}
        require(name in inputs, "its trees read no input")
        self.input = inputs[name]
        self._trace_outputs([each.name for each in model.graph.output])

    @property
    def input_dtype(self) -> Any:
        kind = self.input.type.tensor_type.elem_type
        if kind not in DTYPES:
            raise UnsupportedModelError(
                "Expected an ONNX input of 32- or 64-bit numbers, got one of "
                f"{onnx.TensorProto.DataType.Name(kind)}."
            )
        return DTYPES[kind]

    def _trace_outputs(self, names: list[str]) -> None:
        self.after: list[Node] = []
        self.after_label: list[Node] = []
        self.label_names: set[str] = set()
        require(names, "it has no outputs")
        for name in names:
            origin, chain = self._trace(name, "after the trees")
            if origin not in self.trees.outputs:
                raise UnsupportedModelError(
                    f"The ONNX output {name!r} does not come from the trees."
                )
            if origin == self.trees.outputs[-1]:
                self.after = chain
            else:
                self.after_label += chain
                self.label_names.add(name)
        if len(names) > len(self.label_names) + 1:
            raise UnsupportedModelError(
                f"Expected one ONNX output of scores, got the outputs {names}."
            )

    def _trace(self, name: str, where: str) -> tuple[str, list[Node]]:
        """Follow a value back to an input or to the trees."""
        chain: list[Node] = []
        while (node := self._maker_of.get(name, self.trees)) is not self.trees:
            require(len(chain) < len(self._maker_of), "its graph has a cycle")
            if len(node.inputs) != 1:
                node.refuse(where)
            chain.append(node)
            name = node.inputs[0]
        return name, chain[::-1]


def _as_array(tensor: Any) -> Array:
    # Reading one would open whatever file the model names.
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise UnsupportedModelError(
            f"The ONNX tensor {tensor.name!r} is kept in another file. Load the model "
            "with onnx.load, and convert that."
        )
    return np.asarray(numpy_helper.to_array(tensor))
