"""Give meaning to the trees' sums, and to the nodes that follow them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from forest._arrays import Array, Floats
from forest.core.tasks import Classification, Link, Regression
from forest.errors import UnsupportedModelError, require
from forest.importers.onnx.graph import ARITHMETIC, Graph, Node, keeps_values

# In the order of TreeEnsemble's numbers
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LINKS = {"NONE": Link.IDENTITY, "SOFTMAX": Link.SOFTMAX, "LOGISTIC": Link.SIGMOID}
_LINKING_NODES = {"Exp": Link.EXP, "Sigmoid": Link.SIGMOID}


class Decision(NamedTuple):
    """The outputs of a classifier that is made of a regressor and a Binarizer.

    ML.NET writes its classifiers of two classes so.
    """

    label: str
    probability: str | None


def decided_outputs(graph: Graph) -> Decision | None:
    """Name the outputs of such a classifier, if the graph is one."""
    labels, probabilities = [], []
    for name, chain in graph.scores.items():
        ops = {node.op for node in chain}
        if "Binarizer" in ops:
            labels.append(name)
        elif "Sigmoid" in ops:
            probabilities.append(name)
    if len(labels) != 1 or len(probabilities) > 1:
        return None
    return Decision(labels[0], probabilities[0] if probabilities else None)


def fold_outputs(graph: Graph, fields: dict[str, Any]) -> dict[str, Any]:
    """Complete the fields of an `Ensemble` that `read_trees` began."""
    fields, node = dict(fields), graph.trees[0]
    is_weighted = fields.pop("is_weighted")
    n_scores = len(is_weighted)
    aggregate = _choice(node, "aggregate_function", _AGGREGATES, "SUM")
    transform = _choice(node, "post_transform", _TRANSFORMS, "NONE")
    if aggregate not in ("SUM", "AVERAGE"):
        node.refuse(f"with the aggregate_function {aggregate}")
    # ONNX Runtime swaps the numbers that TreeEnsemble gives to SOFTMAX and LOGISTIC.
    if transform not in _LINKS or (node.op == "TreeEnsemble" and transform != "NONE"):
        node.refuse(f"with the post_transform {transform}")
    base, link = node.array("base_values", np.float64), _LINKS[transform]
    if len(graph.trees) > 1:
        base = _summed_base(graph.trees)
    if node.op == "TreeEnsembleClassifier":
        _check_classifier_chains(graph, n_scores)
        return fields | _classifier(node, fields, base, link, is_weighted)

    require(len(base) in (0, n_scores), "it needs a base value for each target")
    if n_scores == 1 and link != Link.IDENTITY:
        # ONNX Runtime has ignored it in some releases.
        node.refuse(f"with one target and the post_transform {transform}")
    if n_scores > 1 and len(base) and base[~is_weighted].any():
        # ONNX Runtime leaves out the base value where a row reaches no weight.
        node.refuse("with a base value for a target that some leaves omit")
    n_trees = len(fields["tree_bounds"]) - 1
    divisor = np.full(n_scores, float(n_trees if aggregate == "AVERAGE" else 1))
    offset = base if len(base) else np.zeros(n_scores)
    if n_scores == 1 and (decision := decided_outputs(graph)):
        return fields | _decided(graph, decision, divisor, offset)
    return fields | _regressor(_chain_of_scores(graph), link, divisor, offset)


def _chain_of_scores(graph: Graph) -> list[Node]:
    if len(graph.scores) > 1:
        raise UnsupportedModelError(
            f"Expected one ONNX output of scores, got the outputs {list(graph.scores)}."
        )
    return next(iter(graph.scores.values()), [])


def _summed_base(nodes: list[Node]) -> Floats:
    """Add the base values of nodes that each hold some trees of one regressor."""
    bases = [node.array("base_values", np.float64) for node in nodes]
    require(max(map(len, bases)) <= 1, "it needs a base value for each target")
    for node in nodes:
        if (
            node.op != "TreeEnsembleRegressor"
            or node.get("n_targets", 1) != 1
            or node.get("aggregate_function", "SUM") != "SUM"
            or node.get("post_transform", "NONE") != "NONE"
        ):
            node.refuse("in a sum, unless it is a plain regressor of one target")
    return np.concatenate(bases).sum(keepdims=True)


def _choice(node: Node, name: str, choices: tuple[str, ...], default: str) -> Any:
    value = node.get(name, default)
    return choices[value] if value in range(len(choices)) else value


def _changes_nothing(node: Node, width: int) -> bool:
    if node.op == "Reshape" and node.constants[1] is not None:
        shape = node.constants[1].tolist()
        return shape == [-1, width] or (width == 1 and shape == [-1])
    if node.op in ("Mul", "Div"):
        return bool((node.operand(width) == 1).all())
    return keeps_values(node)


def _is_softmax_of_rows(node: Node) -> bool:
    return node.op == "Softmax" and node.get("axis", -1) in (-1, 1)


def _regressor(
    chain: list[Node], link: Link, divisor: Floats, offset: Floats
) -> dict[str, Any]:
    width = len(offset)
    for node in chain:
        if _changes_nothing(node, width):
            continue
        if link == Link.IDENTITY and node.op in _LINKING_NODES:
            link = _LINKING_NODES[node.op]
        elif link == Link.IDENTITY and _is_softmax_of_rows(node):
            link = Link.SOFTMAX
        elif link == Link.IDENTITY and node.op in ("Add", "Sub"):
            offset = offset + node.operand(width) * (1 if node.op == "Add" else -1)
        elif node.op in ("Mul", "Div") and link in (Link.IDENTITY, Link.EXP):
            operand = node.operand(width).astype(np.float64)
            if not (operand > 0 if link == Link.EXP else operand).all():
                node.refuse("with this operand")
            factor = operand if node.op == "Mul" else 1 / operand
            if link == Link.EXP:
                offset = offset + np.log(factor)
            else:
                divisor, offset = divisor / factor, offset * factor
        else:
            node.refuse("after a link" if node.op in ARITHMETIC else "after the trees")
    task = Regression(n_margins=width, link=link, shows_margin=True)
    return {"task": task, "divisor": divisor, "offset": offset}


def _decided(
    graph: Graph, decision: Decision, divisor: Floats, offset: Floats
) -> dict[str, Any]:
    """Read a label that is true where the score, or its probability, is above a cut."""
    chain = graph.scores[decision.label]
    at = [node.op for node in chain].index("Binarizer")
    binarizer, classes = chain[at], (np.array([0, 1]),)
    for node in chain[at + 1 :]:
        if (node.op, node.get("to")) == ("Cast", onnx.TensorProto.BOOL):
            classes = (np.array([False, True]),)
        elif node.op not in ("Identity", "Cast") or (
            node.get("to") == onnx.TensorProto.STRING
        ):
            node.refuse("after a classifier's labels")
    slope, intercept, link = _line(chain[:at])
    level = float(binarizer.get("threshold", 0.0))
    if link == Link.SIGMOID and 0 < level < 1:
        level, link = float(np.log(level / (1 - level))), Link.IDENTITY
    if link != Link.IDENTITY or not (slope > 0 and np.isfinite(level)):
        binarizer.refuse("on anything but a score or its probability")
    cut = (level - intercept) / slope

    if decision.probability is None:
        task = Classification(
            n_margins=1,
            classes=classes,
            cut=cut,
            shows_margin=True,
            has_probabilities=False,
        )
        return {"task": task, "divisor": divisor, "offset": offset}
    slope, intercept, _ = _line(graph.scores[decision.probability])
    # The link has a factor but no constant, so the margin takes that.
    shift = intercept / slope
    task = Classification(
        n_margins=1,
        classes=classes,
        link=Link.SIGMOID,
        scale=slope,
        cut=cut + shift,
        shows_margin=shift == 0,
    )
    return {"task": task, "divisor": divisor, "offset": offset + shift}


def _line(chain: list[Node]) -> tuple[float, float, Link]:
    """Restate a chain on one score as ``link(slope * score + intercept)``."""
    folded = _regressor(chain, Link.IDENTITY, np.ones(1), np.zeros(1))
    slope, intercept = float(1 / folded["divisor"][0]), float(folded["offset"][0])
    require(slope and np.isfinite([slope, intercept]).all(), "a factor is out of range")
    return slope, intercept, folded["task"].link


def _check_classifier_chains(graph: Graph, n_classes: int) -> None:
    classes = graph.trees[0].classes
    kept = (
        onnx.TensorProto.STRING if classes.dtype == object else onnx.TensorProto.INT64
    )
    for node in (node for chain in graph.labels.values() for node in chain):
        if node.op != "Identity" and (node.op, node.get("to")) != ("Cast", kept):
            node.refuse("after a classifier's labels")
    for node in _chain_of_scores(graph):
        is_zip = node.op == "ZipMap" and np.array_equal(node.classes, classes)
        if not (is_zip or _changes_nothing(node, n_classes)):
            node.refuse("after a classifier's scores")


def _classifier(
    node: Node, fields: dict[str, Any], base: Floats, link: Link, is_weighted: Array
) -> dict[str, Any]:
    classes = node.classes
    if len(classes) == 1:
        node.refuse("with one class")
    task = Classification(
        n_margins=len(classes),
        classes=(classes,),
        link=link,
        shows_margin=link != Link.IDENTITY,
    )
    weighted = np.unique(node.array("class_ids"))
    is_signed = bool((node.array("class_weights", np.float64) < 0).any())
    if len(classes) == 2:
        return _binary(task, fields["values"], base, weighted, is_signed=is_signed)
    require(len(base) in (0, len(classes)), "it needs a base value for each class")
    if is_signed and not len(base) and not is_weighted.all():
        node.refuse("with negative weights and a class that some leaves omit")
    return {"task": task, "offset": base if len(base) else 0.0}


def _binary(
    task: Classification,
    values: Floats,
    base: Floats,
    weighted: Array,
    *,
    is_signed: bool,
) -> dict[str, Any]:
    """Reduce two classes to the score of the second, and decide as ONNX Runtime does.

    Exporters put that score on class 0 alone, or give both classes opposite scores.
    In any other form the runtime departs from the specification.
    """
    is_single = weighted.tolist() == [0] and len(base) < 2
    is_opposite = (
        values.shape[1] == 2
        and not len(base)
        and np.allclose(values[:, 0], -values[:, 1], rtol=1e-6, atol=1e-12)
    )
    if not (is_opposite or (is_single and task.link != Link.SOFTMAX)):
        raise UnsupportedModelError(
            "A TreeEnsembleClassifier of two classes needs weights for class 0 alone "
            "with at most one base value and no SOFTMAX, or opposite weights for both "
            "with no base values. ONNX runtimes disagree on its other forms."
        )
    score, offset = values[:, -1:], float(base.sum())
    is_margin = is_signed or is_opposite
    if task.link == Link.IDENTITY and is_margin:
        return {
            "task": replace(task, shows_margin=True),
            "values": score * [-1, 1],
            "offset": np.array([-offset, offset]),
        }
    task = replace(task, n_margins=1, cut=0.0 if is_margin else 0.5)
    if task.link == Link.SOFTMAX:
        task = replace(task, link=Link.SIGMOID, scale=2.0)
    return {"task": task, "values": score, "offset": offset}
