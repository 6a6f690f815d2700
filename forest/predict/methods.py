"""How each method of a plain model gets its result from the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.engine.engine import Engine, Output
from forest.engine.layout import Layout


@dataclass(frozen=True, slots=True)
class MethodSpec:
    """The kernel's output that a method needs, and how each block is then finished."""

    output: Output
    finish: Callable[[Array], Array] | None = None
    row_bytes: int = 0  # of memory, beyond the kernel's output
    flat: bool = False  # whether a single column loses its axis
    row_cost: float = 0  # the estimated cycles of `finish`, if they matter

    def run(self, engine: Engine, block: Block) -> Array:
        result = engine.score(block, self.output, self.flat)
        return result if self.finish is None else self.finish(result)


def methods_of(layout: Layout) -> dict[str, MethodSpec]:
    """Say how each method is computed."""
    task = layout.task
    n_values = layout.n_trees * layout.values.shape[1]
    methods = {
        "apply": MethodSpec(
            Output.LEAVES, partial(_leaf_ids, layout), 20 * layout.n_trees
        ),
        "predict_per_tree": MethodSpec(
            Output.LEAVES, partial(_leaf_values, layout), 20 * n_values
        ),
        "margins": MethodSpec(Output.MARGINS),
        "predict": MethodSpec(Output.RESPONSES, flat=True),
        "predict_proba": MethodSpec(Output.RESPONSES),
        "decision_function": MethodSpec(Output.MARGINS, flat=True),
    }
    if layout.linear is not None:
        methods["predict_per_tree"] = MethodSpec(Output.LINEAR_VALUES)
    row_bytes = max(32, sum(16 + labels.itemsize for labels in task.class_labels))
    for method, finish in task.margin_methods.items():
        methods[method] = MethodSpec(Output.MARGINS, finish, row_bytes)
    return methods


def _leaf_ids(layout: Layout, leaves: Array) -> Array:
    return layout.leaf_id[leaves].astype(np.intp, order="C")


def _leaf_values(layout: Layout, leaves: Array) -> Floats:
    values = layout.values_at(np.ascontiguousarray(leaves))
    return values.squeeze(-1) if values.shape[-1] == 1 else values
