"""Describe a model in plain values, for `Forest.describe` and `forest inspect`."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from forest.core.metadata import metadata_from_text
from forest.engine.engine import Engine
from forest.inputs.description import InputColumn, describe_columns
from forest.predictor import Predictor
from forest.storage import container

_MANY_ROWS = 10_000


def describe(predictor: Predictor, max_columns: int | None = None) -> dict[str, Any]:
    """Return plain values that JSON can hold."""
    outline, engines = predictor.outline, predictor.scorer.get().engines
    task, surveys = outline.task, [engine.layout.survey for engine in engines]
    classes = [_plain(labels.tolist()) for labels in task.class_labels]
    return {
        "task": task.kind,
        "outputs": task.n_outputs,
        "classes": classes[0] if len(classes) == 1 else classes or None,
        "source": outline.source,
        "trees": outline.n_trees,
        "nodes": outline.n_nodes,
        "depth": {
            "max": max(survey.max_steps for survey in surveys),
            "mean": round(
                sum(each.mean_steps for each in surveys) / outline.n_trees, 2
            ),
        },
        "bytes": container.count_bytes(predictor.stored),
        "kernel": {
            "one_row": _name_kernels(engines, 1),
            "many_rows": _name_kernels(engines, _MANY_ROWS),
        },
        "columns": list(
            map(_describe_column, describe_columns(outline.schema)[:max_columns])
        ),
        "compression": outline.compression and asdict(outline.compression),
        "wrappers": outline.wrapper_names,
        "preprocessing": outline.step_names,
        "metadata": metadata_from_text(outline.metadata),
    }


def _describe_column(column: InputColumn) -> dict[str, Any]:
    categories = None if column.categories is None else _plain(list(column.categories))
    return {
        "name": column.name,
        "type": "number" if categories is None and not column.hashed else "category",
        "categories": categories,
        "needed": column.is_needed,
        "allows_missing": column.allows_missing,
    }


def _name_kernels(engines: tuple[Engine, ...], n_rows: int) -> str:
    return ", ".join(dict.fromkeys(_name_kernel(each, n_rows) for each in engines))


def _name_kernel(engine: Engine, n_rows: int) -> str:
    plan = engine.route(n_rows, sparse=False).plan
    method = "walk" if plan.pages is None else "pages"
    if plan.tops is not None:
        method = "bits and walk" if plan.tops.exit_values is None else "bits"
    vectors = "AVX-512" if plan.avx512 else "AVX2" if plan.avx2 else "portable"
    return f"{method} ({vectors})"


def _plain(values: list[Any]) -> list[Any]:
    values = [each.item() if isinstance(each, np.generic) else each for each in values]
    return [
        each
        if isinstance(each, str | int)
        or (isinstance(each, float) and math.isfinite(each))
        else str(each)
        for each in values
    ]
