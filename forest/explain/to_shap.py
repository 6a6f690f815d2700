"""Hand SHAP values to the `shap` package, for its plots."""

from typing import Any

import numpy as np

from forest.explain.shapley import Explainer
from forest.inputs.rows import Rows
from forest.transforms.values import as_number


def to_shap_explanation(
    explainer: Explainer, rows: Rows, background: Any, n_jobs: int | None
) -> Any:
    try:
        import shap
    except ImportError as error:
        raise ImportError(
            "shap_explanation needs the package shap. Run pip install shap.",
            name="shap",
        ) from error

    score, columns = explainer.score, explainer.columns
    values = explainer.against(background).values(rows, n_jobs)
    cells = np.empty((0, len(columns)), object)
    if rows.n_rows:
        cells = rows.cells(slice(0, rows.n_rows), np.tile(columns, (rows.n_rows, 1)))
    # shap colours points by these. Text becomes NaN, which is grey.
    numbers = np.vectorize(as_number, [float])(cells)
    contributions, bias = values[:, :, columns].transpose(0, 2, 1), values[:, :, -1]
    output_names = None
    if explainer.n_outputs == 1:
        contributions, bias = contributions[:, :, 0], bias[:, 0]
    elif score.classes is not None and score.has_one_target:
        output_names = list(map(str, score.classes.tolist()))
    labels = map(rows.schema.label, columns.tolist())
    return shap.Explanation(
        contributions,
        bias,
        data=numbers,
        display_data=cells,
        feature_names=[n if isinstance(n, str) else f"column {n}" for n in labels],
        output_names=output_names,
    )
