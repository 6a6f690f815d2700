"""A model in one line, and as a table for notebooks. Neither reads its trees."""

from html import escape

from forest.core.metadata import metadata_from_text
from forest.core.outline import Outline

_MOST_LISTED = 12
_MOST_CHARACTERS = 200


def one_line(outline: Outline) -> str:
    line = (
        f"Forest for {type(outline.task).__name__}: {outline.n_trees:,} trees, "
        f"{outline.n_nodes:,} nodes, {outline.schema.n_columns:,} features, "
        f"from {_printable(outline.source)}"
    )
    if wrappers := outline.wrapper_names:
        line += f", in {_printable(', '.join(wrappers))}"
    if steps := outline.step_names:
        line += f", after {', '.join(steps)}"
    return f"<{line}>"


def html_table(outline: Outline) -> str:
    schema, classes = outline.schema, outline.task.class_labels
    columns = f"{schema.n_columns:,}"
    if schema.column_names:
        columns += f": {_list_some(schema.column_names)}"
    facts = {
        "task": outline.task.kind,
        "classes": _list_some(classes[0].tolist()) if len(classes) == 1 else "",
        "source": outline.source,
        "trees": f"{outline.n_trees:,}, with {outline.n_nodes:,} nodes",
        "columns": columns,
        "wrappers": ", ".join(outline.wrapper_names),
        "preprocessing": ", ".join(outline.step_names),
        "metadata": outline.metadata and str(metadata_from_text(outline.metadata)),
    }
    rows = "".join(
        f'<tr><th>{name}</th><td align="left">{escape(_short(fact))}</td></tr>'
        for name, fact in facts.items()
        if fact
    )
    return f"<table><caption>Forest</caption>{rows}</table>"


def _list_some(values: tuple[str, ...] | list[object]) -> str:
    return ", ".join(map(str, values[:_MOST_LISTED])) + (
        ", ..." if len(values) > _MOST_LISTED else ""
    )


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _printable(text: str) -> str:
    """The source's name comes from a file, and must not steer a terminal."""
    return _short(text) if text.isprintable() else repr(_short(text))
