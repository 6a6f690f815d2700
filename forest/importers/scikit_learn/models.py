"""Send each of scikit-learn's objects to the importer of its kind."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from forest.importers._overrides import library_class, refuse_overrides
from forest.importers.composite import Imported
from forest.importers.scikit_learn import (
    linear,
    pipelines,
    quantile_forests,
    trees,
    wrappers,
)


def to_ensemble(model: Any) -> Imported:
    if pipelines.is_container(model):
        return pipelines.to_ensemble(model)
    if wrappers.is_wrapper(model):
        return wrappers.from_wrapper(model)
    if library_class(model, "sklearn", linear.LINEAR_MODELS):
        refuse_overrides(model, "sklearn", also=["_decision_function"])
        check_is_fitted(model)
        return linear.from_linear(model)
    if library_class(model, "sklearn", ["_ConstantPredictor"]):
        return linear.from_constant(model)
    if quantile_forests.is_quantile_forest(model):
        return quantile_forests.to_ensemble(model)
    return trees.to_ensemble(model)
