"""Start each row's margins from an offset of its own, such as the log of an exposure.

The offsets are added to finished margins, so that no kernel knows of them.
"""

from typing import Any

import numpy as np

from forest._arrays import Array, Floats
from forest.core import sources
from forest.core.tasks import Link
from forest.engine.layout import Layout
from forest.predict.scorer import Scorer

# Whether an offset takes the place of the starting value, or is added to it
_REPLACES_START = {"XGBoost": True, "LightGBM": False, "CatBoost": False}


class BaseMarginScorer:
    """A boosted model that takes ``base_margin``. Any number of threads may share it.

    Raises
    ------
    ValueError
        If offsets have no meaning for the model.
    """

    def __init__(self, scorer: Scorer) -> None:
        engine = scorer.require_engine("base_margin")
        layout = engine.layout
        self._scorer, self._kernel, self._task = scorer, engine.kernel, layout.task
        library = sources.library_of(layout.source)
        if library not in _REPLACES_START:
            raise ValueError(
                "base_margin works only with boosted models from XGBoost, LightGBM and "
                f"CatBoost. This model is from {layout.source}."
            )
        if library == "LightGBM" and _is_lightgbm_forest(layout):
            raise ValueError(
                "base_margin does not work with LightGBM's random forests "
                "(boosting='rf'), because LightGBM allows no init_score for them."
            )
        self._replaced = layout.start if _REPLACES_START[library] else 0.0
        if _REPLACES_START[library] and layout.compression is not None:
            raise ValueError(
                "base_margin replaces XGBoost's starting value, which compression has "
                "mixed with the trees. Use the model as it was before compression."
            )
        if not np.isfinite(self._replaced).all():
            raise ValueError("base_margin cannot replace an infinite starting value.")

    def score(self, X: Any, method: str, base_margin: Any, n_jobs: int | None) -> Array:
        """Return the result of predict, predict_proba or decision_function."""
        result = self._margins(X, base_margin, n_jobs)
        if method in self._task.margin_methods:
            return self._task.margin_methods[method](result)
        if method != "decision_function":
            result = self._kernel.responses(result)
        is_flat = result.shape[1] == 1 and method != "predict_proba"
        return result[:, 0] if is_flat else result

    def outputs(self, X: Any, base_margin: Any, n_jobs: int | None) -> list[Array]:
        """Return each of the task's `output_columns`, from one pass over X."""
        margins = self._margins(X, base_margin, n_jobs)
        return self._task.output_values(margins, self._kernel.responses(margins))

    def _margins(self, X: Any, base_margin: Any, n_jobs: int | None) -> Floats:
        offsets = _as_numbers(base_margin)
        margins = self._scorer.score(X, "margins", n_jobs)
        if not isinstance(margins, np.ndarray):
            raise ValueError("With base_margin, X cannot be an array on a GPU.")
        n_rows, n_margins = margins.shape
        shapes: list[tuple[int, ...]] = []
        if n_margins == 1:
            shapes.append((n_rows,))
        shapes.append(margins.shape)
        if isinstance(X, dict):  # One row needs no axis of rows.
            shapes += [shape[1:] for shape in shapes]
        if offsets.shape not in shapes:
            raise ValueError(
                f"Expected base_margin of shape {shapes[0]}, with a value for each row "
                f"and margin, got {offsets.shape}."
            )
        offsets = offsets.reshape(margins.shape)
        for row, margin in find_bad_offsets(offsets):
            problem = "missing" if np.isnan(offsets[row, margin]) else "infinite"
            raise ValueError(f"base_margin is {problem} in row {row}.")
        margins -= self._replaced
        margins += offsets
        return margins


def _is_lightgbm_forest(layout: Layout) -> bool:
    task = layout.task
    # Files of the first release lack the note, but their scale takes the trees' mean.
    takes_mean = task.scale != 1 and (
        task.link != Link.SIGMOID or task.scale == task.n_margins / layout.n_trees
    )
    return takes_mean or sources.has_note(layout.source, sources.RANDOM_FOREST)


def find_bad_offsets(offsets: Floats) -> Array:
    """Return the row and the margin of each offset that cannot be used."""
    # The log of an exposure of zero is -inf. Among several margins it could give NaN.
    is_single = offsets.shape[1] == 1
    return np.argwhere(np.isnan(offsets) if is_single else ~np.isfinite(offsets))


def _as_numbers(base_margin: Any) -> Floats:
    """Convert any container of numbers, with NaN for those that are missing."""
    given = np.asanyarray(base_margin)
    if given.dtype.kind not in "iufO":
        raise ValueError(f"Expected numbers as base_margin, got {given.dtype}.")
    try:
        return np.ma.filled(given.astype(np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"base_margin has a value that is missing or is not a number: {error}"
        ) from None
