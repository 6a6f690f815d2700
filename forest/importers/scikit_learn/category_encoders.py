"""Restate the encoders of category_encoders, which are tables by column."""

from collections.abc import Hashable
from typing import Any

from forest._arrays import Array
from forest.core.function_steps import Cast
from forest.errors import UnsupportedModelError
from forest.importers.scikit_learn.probing import fold_encoder
from forest.importers.scikit_learn.slots import Folder, Slots, container_of


def _encoder(step: Any, inputs: Array, slots: Slots) -> Array:
    for name, value in step.get_params(deep=False).items():
        options = value.values() if isinstance(value, dict) else [value]
        if any(map(callable, options)):
            raise UnsupportedModelError(
                f"Its {name} is a function, and Python code is never stored in a model."
            )
    # A SummaryEncoder holds an encoder for each quantile.
    fitted = getattr(step, "encoder_list", [step])[0]
    if set(fitted.cols) - set(step.feature_names_in_):
        raise UnsupportedModelError("It encodes combinations of columns.")
    outputs = fold_encoder(step, _known_categories(fitted), inputs, slots)
    if len(outputs) and (container_of(step) != "array" or not step.return_df):
        outputs = slots.add(Cast(inputs=outputs, container=container_of(step)))
    return outputs


def _known_categories(step: Any) -> dict[Hashable, list[object]]:
    mapping = (getattr(step, "ordinal_encoder", None) or step).mapping
    if isinstance(mapping, dict):
        known = {column: list(table.index) for column, table in mapping.items()}
    else:
        known = {each["col"]: list(each["mapping"].keys()) for each in mapping}
    for column, groups in getattr(step, "min_group_lumping_", {}).items():
        known[column] += groups.keys()
    return known


FOLDERS: dict[str, Folder] = dict.fromkeys(
    [
        "BackwardDifferenceEncoder",
        "BaseNEncoder",
        "BinaryEncoder",
        "CatBoostEncoder",
        "CountEncoder",
        "CountTargetEncoder",
        "GLMMEncoder",
        "GrayEncoder",
        "HelmertEncoder",
        "JamesSteinEncoder",
        "LeaveOneOutEncoder",
        "MEstimateEncoder",
        "OneHotEncoder",
        "OrdinalEncoder",
        "PolynomialEncoder",
        "QuantileEncoder",
        "RankHotEncoder",
        "SumEncoder",
        "SummaryEncoder",
        "TargetEncoder",
        "WOEEncoder",
    ],
    _encoder,
)
