"""Sort a graph's nodes into the trees, and those before and after them."""

from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx
from onnx import helper, numpy_helper

from forest._arrays import Array
from forest.errors import UnsupportedModelError, require
from forest.importers._common import as_names

_TREES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_NUMBER_TYPES = "BOOL FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
DTYPES: dict[int, np.dtype[Any]] = {
    kind: helper.tensor_dtype_to_np_dtype(kind)
    for kind in map(onnx.TensorProto.DataType.Value, [*_NUMBER_TYPES.split(), "STRING"])
}
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# The values in one row of a tensor
MAX_WIDTH = 1 << 22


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

    def strings(self, name: str) -> list[str]:
        return [each.decode() for each in self.get(name, ())]

    @property
    def classes(self) -> Array:
        names = self.strings("classlabels_strings")
        return as_names(names or self.get("classlabels_int64s", ()))

    def constant(self, place: int) -> Array | None:
        """Return an input that is a constant. Optional inputs can be left off."""
        return self.constants[place] if place < len(self.constants) else None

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


class Input(NamedTuple):
    """An input of the graph. `shape` leaves out the rows, and has 0 where unknown."""

    name: str
    kind: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, proto: Any) -> "Input":
        tensor = proto.type.tensor_type
        sizes = [max(each.dim_value, 0) for each in tensor.shape.dim] or [0, 0]
        return cls(proto.name, tensor.elem_type, tuple(sizes[1:]))

    @property
    def is_one_column(self) -> bool:
        return self.shape in ((), (1,))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind not in DTYPES:
            raise UnsupportedModelError(
                f"Expected text, integers or 32- or 64-bit floats in the ONNX input "
                f"{self.name!r}, got {onnx.TensorProto.DataType.Name(self.kind)}."
            )
        return DTYPES[self.kind]


class Graph:
    """The nodes that lead from the inputs to the trees, and from there to the outputs.

    Attributes
    ----------
    inputs : list of Input
    columns : list of Input
        The inputs that make up the columns of the imported model.
    before : list of Node
        Those on which the trees depend, in the order in which they run.
    needed : set of str
        The names of the values on which the trees depend.
    trees : list of Node
        Several only if their results are summed.
    scores, labels : dict of str to list of Node
        For each output that comes from the trees, the chain that leads to it.
    ml_version : int
        The version of the operator set that holds the trees and the encoders.
    """

    def __init__(self, model: Any) -> None:
        constants = {each.name: _as_array(each) for each in model.graph.initializer}
        self.inputs = [
            Input.of(i) for i in model.graph.input if i.name not in constants
        ]
        versions = {each.domain: each.version for each in model.opset_import}
        self.ml_version: int = versions.get("ai.onnx.ml", 1)
        nodes = []
        for proto in model.graph.node:
            node = Node(proto, constants)
            if node.op == "Constant" and node.get("value") is not None:
                constants[node.outputs[0]] = node.get("value")
            else:
                nodes.append(node)
        self.trees = [node for node in nodes if node.op in _TREES]
        if not self.trees:
            raise UnsupportedModelError(
                f"Expected an ONNX graph with a node of {', '.join(_TREES)}, got 0 "
                f"among {', '.join(sorted({node.op for node in nodes})[:20])}."
            )
        self._maker_of = {name: node for node in nodes for name in node.outputs}
        require(
            not any(each.name in self._maker_of for each in self.inputs),
            "a node overwrites an input",
        )
        nodes = self._in_order(nodes)
        self._trace_inputs(nodes)
        self._trace_outputs(nodes, [each.name for each in model.graph.output])

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        makers = self._maker_of
        needs = {n: [makers[i] for i in n.inputs if i in makers] for n in nodes}
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError:
            raise ValueError("The model is malformed: its graph has a cycle.") from None

    def _trace_inputs(self, nodes: list[Node]) -> None:
        first = self.trees[0]
        require(len(first.inputs) == 1, "its trees need one input")
        if any(node.inputs != first.inputs for node in self.trees):
            first.refuse("beside another tree node that reads other values")
        needed, self.before = set(first.inputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                self.before.append(node)
        self.before.reverse()
        self.needed = needed

        self.columns = [each for each in self.inputs if each.name in needed]
        require(self.columns, "its trees read no input")
        # An exported table keeps the columns that were dropped. A vector of features
        # stands alone, even if the graph also takes the label that it was trained on.
        if len(self.columns) > 1 or self.columns[0].is_one_column:
            self.columns = [
                each
                for each in self.inputs
                if each.name in needed or each.is_one_column
            ]

    def _trace_outputs(self, nodes: list[Node], names: list[str]) -> None:
        from_trees = {name for node in self.trees for name in node.outputs}
        for node in nodes:
            if not from_trees.isdisjoint(node.inputs):
                from_trees.update(node.outputs)
        self.scores: dict[str, list[Node]] = {}
        self.labels: dict[str, list[Node]] = {}
        require(names, "it has no outputs")
        # The others are copies of inputs or features, and no part of the prediction.
        for name in filter(from_trees.__contains__, names):
            origin, chain = self._trace(name)
            self._check_origin(self._maker_of[origin])
            is_score = origin == self._maker_of[origin].outputs[-1]
            (self.scores if is_score else self.labels)[name] = chain
        if not (self.scores or self.labels):
            raise UnsupportedModelError(
                f"None of the ONNX outputs {names[:20]} comes from the trees."
            )

    def _check_origin(self, node: Node) -> None:
        """Make sure that a node gives the result of all trees, each counted once."""
        if self.trees == [node]:
            return
        if node.op in _TREES:
            node.refuse("beside another tree node, unless their results are summed")
        if node.op not in ("Sum", "Add") or len(node.inputs) < len(node.constants):
            node.refuse("after the trees")
        terms = []
        for origin, chain in map(self._trace, node.inputs):
            terms.append(self._maker_of.get(origin))
            for link in chain:
                if not keeps_values(link):
                    link.refuse("between the trees and their sum")
        if len(terms) != len(self.trees) or set(terms) != set(self.trees):
            node.refuse("after the trees, unless it adds each of their nodes once")

    def _trace(self, name: str) -> tuple[str, list[Node]]:
        """Follow a value back through the nodes that have one computed input."""
        chain = []
        while (node := self._maker_of.get(name)) and node.op not in _TREES:
            if len(node.inputs) != 1:
                break
            chain.append(node)
            name = node.inputs[0]
        return name, chain[::-1]


def keeps_values(node: Node) -> bool:
    """Tell whether a node passes floats on, at most rounding them."""
    if node.op == "Sum":
        return len(node.constants) == 1
    return node.op == "Identity" or (node.op == "Cast" and node.get("to") in FLOATS)


def _as_array(tensor: Any) -> Array:
    # Reading one would open whatever file the model names.
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise UnsupportedModelError(
            f"The ONNX tensor {tensor.name!r} is kept in another file. Load the model "
            "with onnx.load, and convert that."
        )
    return np.asarray(numpy_helper.to_array(tensor))
