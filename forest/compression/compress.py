"""`compress`: fewer and shallower trees, refitted to predict as the full model does."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from tqdm import tqdm

from forest._arrays import Floats
from forest.compression import averages
from forest.compression.leaves import LeafFinder
from forest.compression.pruning import Hierarchy, prune
from forest.compression.quality import Examples, with_report
from forest.compression.refitting import N_STEPS, refit, sharpen
from forest.compression.sampling import Sampler
from forest.compression.sharing import share_values
from forest.conversion import convert
from forest.core.ensemble import Ensemble
from forest.engine.engine import Engine
from forest.engine.layout import Layout, lay_out
from forest.engine.unpacking import unpack
from forest.model import Forest, forest_of, predictor_of
from forest.predictor import Predictor
from forest.reports import CompressionReport

# The file should shrink by at least half of the ratio, with room for its header.
_FILE_SHARE = 1.6
_NODE_BYTES = 14  # with a leaf's number and a cover
_QUIET_SECONDS = 2.0


def compress(
    model: Any,
    X: Any,
    y: Any,
    *,
    ratio: float = 8,
    validation: tuple[Any, Any] | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
) -> Forest:
    """Make a smaller `Forest` whose predictions are close to a model's.

    Unlike everything else in this package, it changes predictions. The result's
    `compression_report_` says by how much. A long run shows its progress on a terminal.

    Parameters
    ----------
    model : Forest, or anything that `convert` takes
        A classifier or regressor, averaged or boosted. It is not changed.
    X : anything that the model predicts from
        Rows like those that it will meet, usually the training rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Their labels or values. The leaves are fitted to the model's own predictions.
        The report measures against `y` if there is no `validation`.
    ratio : float, default=8
        The result has at most 1 / `ratio` of the nodes.
    validation : (X, y) or None, default=None
        Rows that the model has not seen. They are used only for the report.
    random_state : int, RandomState, Generator or None, default=None
        A seed makes the result reproducible.

    Raises
    ------
    ValueError
        If the lengths of X and y differ, the model does not know a label, the ratio is
        below 1 or leaves no room for a split, or the model detects outliers or has
        linear leaves.

    Warns
    -----
    UserWarning
        If the model was trained with monotonic constraints. The result may break them.

    Examples
    --------
    >>> import forest
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X, y = make_friedman1(200, random_state=0)
    >>> fitted = RandomForestRegressor(10, random_state=0).fit(X, y)
    >>> report = forest.compress(fitted, X, y, ratio=4).compression_report_
    >>> report.after.nodes <= report.before.nodes / 4
    True
    """
    full = model if isinstance(model, Forest) else convert(model)
    predictor = predictor_of(full)
    engine = predictor.require_engine("compress")
    if engine.layout.task.sums_votes:
        engine = Engine(_with_mean_of_votes(engine.layout))
    _check_model(engine.layout)
    _check_ratio(ratio, full.n_nodes)
    given = judged = Examples(engine.layout, X, y, "y")
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("Expected validation to be a pair, (X, y).")
        judged = Examples(engine.layout, validation[0], validation[1], "validation's y")
        # This names a bad cell by its row in X. In a batch its place would be lost.
        full.predict(X)
    if not isinstance(random_state, np.random.Generator):
        seed = check_random_state(random_state).randint(1 << 31, size=4)
        random_state = np.random.default_rng(seed)
    task, earlier = engine.layout.task, engine.layout.compression
    drops_constraints = task.is_monotonic and float(ratio) > 1
    if drops_constraints:
        warnings.warn(
            "The model was trained with monotonic constraints, which compress does not "
            "keep. If they must hold, train a smaller model instead.",
            stacklevel=2,
        )

    before = judged.measure(full)
    with tqdm(
        desc="Compressing",
        total=N_STEPS,
        unit="step",
        delay=_QUIET_SECONDS,
        leave=False,
        disable=None,
    ) as progress:
        small = _shrink(
            engine,
            Sampler(given.rows, random_state),
            ratio,
            _FILE_SHARE * before.bytes / ratio,
            random_state,
            progress.update,
        )
    if drops_constraints:
        small = replace(small, task=replace(task, is_monotonic=False))
    layout = lay_out(small)
    report = CompressionReport(
        before=before,
        after=judged.measure(forest_of(Predictor.of(layout, predictor.n_jobs))),
        n_rows=judged.rows.n_rows,
        on_validation=validation is not None,
        drops_monotonic_constraints=drops_constraints
        or (earlier is not None and earlier.drops_monotonic_constraints),
    )
    layout = with_report(layout, report)
    return forest_of(Predictor.of(layout, predictor.n_jobs, predictor.gpu))


def _with_mean_of_votes(layout: Layout) -> Layout:
    task = replace(layout.task, scale=1.0)
    return replace(layout, task=task, divisor=layout.divisor / layout.task.scale)


def _shrink(
    full: Engine,
    sampler: Sampler,
    ratio: float,
    max_bytes: float,
    random: np.random.Generator,
    on_step: Callable[[], object],
) -> Ensemble:
    small = replace(unpack(full.layout), leaf_id=None)
    max_nodes = int(small.n_nodes / ratio)
    if max_nodes == small.n_nodes:
        return _with_covers(small, LeafFinder(small).count(sampler))

    average = averages.as_average(small)
    if average is None:
        averages.check_needs_no_bounds(full, sampler)
        small = prune(small, _leaf_weights(small, sampler), max_nodes)
    else:
        n_trees = averages.count_trees_to_keep(average, max_nodes)
        small = averages.choose_trees(average, full, sampler, n_trees)
        small = prune(small, _leaf_weights(small, sampler), max_nodes)
        small = averages.plain_mean(small)

    finder = LeafFinder(small)
    values = refit(
        small, finder, full, sampler, is_average=average is not None, on_step=on_step
    )
    values = share_values(values, max_bytes - _NODE_BYTES * small.n_nodes, random)
    if average is not None:
        values = sharpen(small.task, values)
    return _with_covers(replace(small, values=values), finder.count(sampler))


def _leaf_weights(ensemble: Ensemble, sampler: Sampler) -> Floats:
    """Weigh each leaf by its training rows or, if those are unknown, by the user's."""
    cover = ensemble.cover
    if cover is None or not (cover.min() >= 0 and 0 < cover.max() < np.inf):
        weights = LeafFinder(ensemble).count(sampler)
    else:
        weights = cover[ensemble.is_leaf]
    return weights / (weights.max() or 1) + 1e-9


def _with_covers(ensemble: Ensemble, counts: Floats) -> Ensemble:
    return replace(ensemble, cover=Hierarchy(ensemble).totals(counts))


def _check_model(layout: Layout) -> None:
    if layout.task.kind == "outlier detection":
        raise ValueError(
            "An IsolationForest cannot be compressed: it scores outliers by the depth "
            "of its leaves. Train it with fewer trees or a lower max_samples."
        )
    if layout.linear is not None:
        raise ValueError("A model with linear leaves cannot be compressed.")
    if not np.isfinite(layout.values).all():
        raise ValueError("A model whose leaves are not finite cannot be compressed.")


def _check_ratio(ratio: Any, n_nodes: int) -> None:
    if not (isinstance(ratio, Real) and float(ratio) >= 1):
        raise ValueError(f"Expected a ratio of at least 1, got {ratio!r}.")
    if n_nodes / float(ratio) < 3:
        raise ValueError(
            f"A ratio of {ratio} leaves less than one split, which takes 3 nodes: "
            f"the model has {n_nodes:,}."
        )
