"""Read the first rows of a file into memory, for `forest convert --check`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from forest.batch.categories import categories_by_text
from forest.batch.errors import InputError
from forest.batch.io.input_files import Input
from forest.batch.io.reading import read_all
from forest.batch.options import Options
from forest.batch.scoring import PieceScorer
from forest.inputs.description import describe_columns
from forest.inputs.meaning import learned_nulls
from forest.model import Forest, predictor_of

SAMPLE_ROWS = 100_000


def read_sample(model: Forest, inputs: Sequence[Input], options: Options) -> Any:
    """Return rows in the form that the model's own library takes them."""
    scorer = PieceScorer(model, options)
    tables, n_rows = [], 0
    with closing(read_all(inputs, scorer.needs, options)) as pieces:
        for load in pieces:
            piece = load()
            # This words the error for a bad row.
            scorer.score(piece, 1, sets_aside=False)
            tables.append(pa.table(piece.features, scorer.needs.names))
            n_rows += len(piece.places)
            if n_rows >= SAMPLE_ROWS:
                break
    if not n_rows:
        raise InputError(f"{inputs[0].name}: there are no rows to check")

    schema = predictor_of(model).outline.schema
    cells = {}
    for column in describe_columns(schema):
        name = str(column.position + 1) if column.name is None else column.name
        cells[name] = np.zeros(n_rows, int)
        if name in scorer.needs.names:
            values = [value for table in tables for value in table[name].to_pylist()]
            restored: dict[Any, Any] = {**categories_by_text(column)}
            if column.position not in learned_nulls(schema).only_none:
                restored[None] = np.nan
            values = [restored.get(value, value) for value in values]
            cells[name] = np.array(values, object if column.is_text else None)
    if not scorer.needs.by_name:
        return np.column_stack(list(cells.values()))[:SAMPLE_ROWS]

    try:
        import pandas as pd
    except ImportError:
        raise ImportError(
            "--check needs pandas for a model with column names. "
            "Run pip install pandas."
        ) from None

    frame = pd.DataFrame(cells).head(SAMPLE_ROWS)
    if schema.preprocessing is None:
        # Libraries that split on categories themselves know them by this type.
        names = [frame.columns[feature] for feature in schema.categories]
        frame = frame.astype(dict.fromkeys(names, "category"))
    return frame
