"""Describe a model, for `forest inspect`."""

import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from forest.engine.engine import Engine
from forest.inputs.description import InputColumn, describe_columns
from forest.model import Forest, predictor_of
from forest.reports import CompressionReport, Figures
from forest.storage import container

_MANY_ROWS = 10_000
_MOST_LISTED = 12


def describe(model: Forest) -> dict[str, Any]:
    """Return plain values that JSON can hold."""
    predictor = predictor_of(model)
    engine = predictor.require_engine("inspect")
    layout = engine.layout
    task = layout.task
    classes = [_plain(labels.tolist()) for labels in task.class_labels]
    return {
        "task": task.kind,
        "outputs": task.n_outputs,
        "classes": classes[0] if len(classes) == 1 else classes or None,
        "source": layout.source,
        "trees": layout.n_trees,
        "nodes": layout.n_nodes,
        "depth": {
            "max": layout.survey.max_steps,
            "mean": round(layout.survey.mean_steps / layout.n_trees, 2),
        },
        "bytes": container.count_bytes(predictor.stored),
        "kernel": {
            "one_row": _name_kernel(engine, 1),
            "many_rows": _name_kernel(engine, _MANY_ROWS),
        },
        "columns": list(map(_describe_column, describe_columns(layout.schema))),
        "compression": layout.compression and asdict(layout.compression),
    }


def as_text(facts: dict[str, Any]) -> str:
    """Lay out what `describe` gives for people."""
    depth, kernel = facts["depth"], facts["kernel"]
    lines = {
        "task": facts["task"],
        "outputs": facts["outputs"],
        "classes": facts["classes"] and _list_some(facts["classes"]),
        "source": facts["source"],
        "trees": f"{facts['trees']:,}, with {facts['nodes']:,} nodes",
        "depth": f"{depth['max']} at most, {depth['mean']:.1f} for a typical row",
        "size": f"{facts['bytes']:,} bytes as a .forest file",
        "kernel": f"{kernel['one_row']} for one row; {kernel['many_rows']} for many",
        "columns": f"{len(facts['columns']):,}",
    }
    text = [f"{name:9}{value}" for name, value in lines.items() if value]
    names = [
        str(number) if column["name"] is None else _quote(column["name"])
        for number, column in enumerate(facts["columns"], 1)
    ]
    width = min(max(map(len, names)), 32)
    for name, column in zip(names, facts["columns"], strict=True):
        holds = column["type"] if column["needed"] else "not needed"
        if column["needed"] and column["categories"] is not None:
            holds += f": {_list_some(column['categories'])}"
        text.append(f"  {name:{width}}  {holds}")
    if report := facts["compression"]:
        figures = {side: Figures(**report[side]) for side in ("before", "after")}
        text += [
            "",
            "Made by forest.compress",
            str(CompressionReport(**report | figures)),
        ]
    return "\n".join(text)


def _describe_column(column: InputColumn) -> dict[str, Any]:
    categories = None if column.categories is None else _plain(list(column.categories))
    return {
        "name": column.name,
        "type": "number" if categories is None else "category",
        "categories": categories,
        "needed": column.is_needed,
        "allows_missing": column.allows_missing,
    }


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


def _list_some(values: list[Any]) -> str:
    listed = ", ".join(map(_quote, values[:_MOST_LISTED]))
    rest = len(values) - _MOST_LISTED
    return f"{listed} and {rest:,} more" if rest > 0 else listed


def _quote(value: Any) -> str:
    """Show a name as it is, unless it would be misread or would steer the terminal."""
    text = str(value)
    is_plain = text.isprintable() and text == text.strip() and text and "," not in text
    return text if is_plain else json.dumps(value)
