"""Which methods a model has, and how each gets its answer from the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from forest._arrays import Array, Floats
from forest.core.tasks import Classification, OutlierDetection, Task
from forest.engine.engine import Output
from forest.engine.layout import Layout


@dataclass(frozen=True, slots=True)
class MethodSpec:
    """One kind of answer: the kernel's output, and what then becomes of each block."""

    output: Output
    finish: Callable[[Array], Array] | None = None
    row_bytes: int = 0  # of memory, beyond the kernel's output
    flat: bool = False  # whether a single column loses its axis


def optional_methods(task: Task) -> frozenset[str]:
    """Name those that apply to a task, of the methods that not every model has."""
    applies = {
        "predict_proba": isinstance(task, Classification),
        "decision_function": task.shows_margin,
        "score_samples": isinstance(task, OutlierDetection),
        "score": not isinstance(task, OutlierDetection),
    }
    return frozenset(filter(applies.get, applies))


def methods_of(layout: Layout) -> dict[str, MethodSpec]:
    """Say how each method is answered."""
    task = layout.task
    n_values = layout.n_trees * layout.values.shape[1]
    answers = {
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
        answers["predict_per_tree"] = MethodSpec(Output.LINEAR_VALUES)
    if isinstance(task, Classification):
        label_bytes = sum(16 + labels.itemsize for labels in task.classes)
        answers["predict"] = MethodSpec(Output.MARGINS, task.labels, label_bytes)
    if isinstance(task, OutlierDetection):
        answers["predict"] = MethodSpec(Output.MARGINS, task.labels, 32)
        answers["decision_function"] = MethodSpec(Output.MARGINS, task.decisions, 32)
        answers["score_samples"] = MethodSpec(Output.MARGINS, task.scores, 32)
    return answers


def _leaf_ids(layout: Layout, leaves: Array) -> Array:
    return layout.leaf_id[leaves].astype(np.intp, order="C")


def _leaf_values(layout: Layout, leaves: Array) -> Floats:
    values = layout.values_at(np.ascontiguousarray(leaves))
    return values.squeeze(-1) if values.shape[-1] == 1 else values
