"""Which kernel computes each method, and how its results are finished."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest.core.tasks import Classification, OutlierDetection
from forest.engine.engine import Output
from forest.engine.layout import Layout
from forest.gpu.source import Kernel
from forest.predict.methods import MethodSpec, methods_of


class GpuMethod(NamedTuple):
    """How one method is computed.

    Attributes
    ----------
    kernel : Kernel
    on_host : callable
        Makes the method's result from the kernel's output as a NumPy array.
    on_device : callable or None
        Does the same, given the module of the array and the array. It is None for
        labels that a GPU cannot hold.
    row_bytes : int
        The memory that either takes for each row.
    """

    kernel: Kernel
    on_host: Callable[[Array], Array]
    on_device: Callable[[Any, Any], Any] | None
    row_bytes: int = 0


def gpu_methods_of(layout: Layout) -> dict[str, GpuMethod]:
    """Say how each method is computed."""
    task, width = layout.task, layout.values.shape[1]
    per_tree = (layout.n_trees, width) if width > 1 else (layout.n_trees,)
    methods = {
        "apply": _anywhere(Kernel.LEAF_IDS, lambda ids: ids),
        "predict_per_tree": _anywhere(
            Kernel.TREE_VALUES, lambda values: values.reshape(len(values), *per_tree)
        ),
    }
    for method, spec in methods_of(layout).items():
        if method not in methods:
            methods[method] = _from_sums(spec)
    if isinstance(task, Classification) and not task.as_indicators:
        are_numbers = all(each.dtype.char in "?bBhHiIlLqQefd" for each in task.classes)
        on_device = partial(_class_labels, task) if are_numbers else None
        methods["predict"] = methods["predict"]._replace(on_device=on_device)
    if isinstance(task, OutlierDetection):
        on_device = partial(_outlier_labels, _last_outlying_margin(task))
        methods["predict"] = methods["predict"]._replace(on_device=on_device)
    return methods


def _anywhere(
    kernel: Kernel, finish: Callable[[Any], Any], row_bytes: int = 0
) -> GpuMethod:
    """Make a method whose `finish` takes NumPy's and CuPy's arrays alike."""
    return GpuMethod(kernel, finish, lambda xp, results: finish(results), row_bytes)


def _from_sums(spec: MethodSpec) -> GpuMethod:
    def finish(sums: Any) -> Any:
        if spec.flat and sums.shape[1] == 1:
            sums = sums[:, 0]
        return sums if spec.finish is None else spec.finish(sums)

    kernel = {Output.MARGINS: Kernel.MARGINS, Output.RESPONSES: Kernel.RESPONSES}
    return _anywhere(kernel[spec.output], finish, spec.row_bytes)


def _class_labels(task: Classification, xp: Any, margins: Any) -> Any:
    columns = [
        xp.asarray(classes, task.classes[0].dtype).take(chosen)
        for classes, chosen in zip(task.classes, task.choices(margins), strict=True)
    ]
    return columns[0] if len(columns) == 1 else xp.stack(columns, axis=1)


def _outlier_labels(last_outlying: float, xp: Any, margins: Any) -> Any:
    return 1 - 2 * (margins[:, 0] <= last_outlying).astype(np.int64)


def _last_outlying_margin(task: OutlierDetection) -> float:
    """Find where the host's label changes, by bisection.

    A label can hang on the last bit of a score. A GPU's power may differ from NumPy's
    in that bit, but its margins do not.
    """
    low, high = -1000.0, 1000.0
    while low < (middle := (low + high) / 2) < high:
        if task.labels(np.array([[middle]]))[0] < 0:
            low = middle
        else:
            high = middle
    return low
