"""Lay out a model's description for people, for `forest inspect`."""

import json
from typing import Any

from forest.describing import describe
from forest.model import Forest, predictor_of
from forest.reports import CompressionReport, Figures

_MOST_LISTED = 12
_MOST_COLUMNS = 10_000


def as_text(model: Forest) -> str:
    """Turn what `Forest.describe` gives into lines of text."""
    predictor = predictor_of(model)
    facts = describe(predictor, _MOST_COLUMNS)
    n_columns = predictor.outline.schema.n_columns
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
        "wrappers": ", ".join(map(_quote, facts["wrappers"])),
        "steps": ", ".join(facts["preprocessing"]),
        "metadata": facts["metadata"] != {} and json.dumps(facts["metadata"]),
        "columns": f"{n_columns:,}",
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
    if n_columns > _MOST_COLUMNS:
        text.append(f"  and {n_columns - _MOST_COLUMNS:,} more, which --json lists")
    if report := facts["compression"]:
        figures = {side: Figures(**report[side]) for side in ("before", "after")}
        text += [
            "",
            "Made by forest.compress",
            str(CompressionReport(**report | figures)),
        ]
    return "\n".join(text)


def _list_some(values: list[Any]) -> str:
    listed = ", ".join(map(_quote, values[:_MOST_LISTED]))
    rest = len(values) - _MOST_LISTED
    return f"{listed} and {rest:,} more" if rest > 0 else listed


def _quote(value: Any) -> str:
    """Show a name as it is, unless it would be misread or would steer the terminal."""
    text = str(value)
    is_plain = text.isprintable() and text == text.strip() and text and "," not in text
    return text if is_plain else json.dumps(value)
