"""Run scikit-learn's own `fit`, with our trainer in place of its loop over trees."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel
from tqdm import tqdm

from forest import _sklearn_compat
from forest._runtime.loading import Lazy
from forest._runtime.threads import count_threads
from forest.training.growing import grow_trees
from forest.training.job import Call, Job
from forest.training.probe import grows_the_same_trees
from forest.training.recipe import Recipe
from forest.training.releases import RULES
from forest.training.scope import (
    TREE_CLASSES,
    count_units,
    find_unknown_parameter,
    find_unsupported,
)

TRAINERS = ("auto", "forest", "scikit-learn")


def is_trusted() -> bool:
    """Tell whether the trainer is known to agree with the installed scikit-learn."""
    return RULES.is_tested or _passes_probe.get()


def fit_with_trainer(
    estimator: Any, X: Any, y: Any, sample_weight: Any, trainer: str = "forest"
) -> None:
    """Fit a forest, and set its `trainer_`. `trainer` is "auto" or "forest".

    scikit-learn checks the input, seeds the trees and sets the fitted attributes, all
    in one method that offers no hook for fitting the trees. So that method's code is
    run with another meaning for the name `Parallel`, to which it hands them. Nothing
    in scikit-learn is changed.
    """

    def make_parallel(**options: Any) -> Callable[[Iterable[Call]], list[Any]]:
        return partial(_fit_trees, estimator, trainer, options)

    theirs = inspect.unwrap(_sklearn_compat.BaseForest.fit)
    names = theirs.__globals__ | {"Parallel": make_parallel}
    ours = FunctionType(theirs.__code__, names, closure=theirs.__closure__)
    validated = _sklearn_compat._fit_context(prefer_skip_nested_validation=True)(ours)
    validated(estimator, X, y, sample_weight)


def can_make_tree(estimator: Any, random: object) -> bool:
    """Tell whether `make_tree` would do as the forest's own method does."""
    return (
        type(estimator.estimator_) in TREE_CLASSES
        and isinstance(random, np.random.RandomState)
        and set(estimator.estimator_params) <= vars(estimator.estimator_).keys()
        and not hasattr(estimator.estimator_, "tree_")
        and is_trusted()
    )


def make_tree(estimator: Any, random: np.random.RandomState) -> Any:
    """Make a forest's next tree without `clone`, which can outlast growing it."""
    tree = object.__new__(type(estimator.estimator_))
    parameters = vars(tree)
    parameters.update(vars(estimator.estimator_))
    for name in estimator.estimator_params:
        parameters[name] = getattr(estimator, name)
    tree.random_state = random.randint(2**31 - 1)
    return tree


def _fit_trees(
    estimator: Any, trainer: str, options: dict[str, Any], calls: Iterable[Call]
) -> list[Any]:
    job = Job.of(list(calls))
    unsupported = find_unknown_parameter(estimator) or find_unsupported(job)
    if unsupported and trainer == "forest":
        raise ValueError(
            f'trainer="forest" does not support {unsupported}. Use trainer="auto", '
            "which leaves such forests to scikit-learn."
        )
    n_units = math.inf if unsupported else count_units(job)
    if trainer == "auto" and (
        math.isinf(n_units)
        or (job.has_missing and not RULES.missing_is_reproducible)
        or _has_foreign_backend()
    ):
        trees: list[Any] = Parallel(**options)(job.calls)
        estimator.trainer_ = "scikit-learn"
        return trees

    n_threads = count_threads(effective_n_jobs(estimator.n_jobs))
    grow = partial(grow_trees, job, Recipe.of(job, n_units), n_threads)
    if estimator.verbose:
        with tqdm(total=len(job.trees), desc="Training", unit="tree") as progress:
            grow(progress.update)
    else:
        grow(lambda: None)  # Even a disabled bar would start a thread.
    estimator.trainer_ = "forest"
    return job.trees


def _has_foreign_backend() -> bool:
    """Tell whether the user has pointed joblib at Dask, Ray, Spark or the like."""
    backend, _ = get_active_backend(prefer="threads")
    return type(backend).__module__ != "joblib._parallel_backends"


_passes_probe = Lazy(partial(grows_the_same_trees, fit_with_trainer))
