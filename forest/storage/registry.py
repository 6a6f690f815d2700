"""Everything that a file may hold, each with the format version that brought it.

A file is written in the lowest version that can hold its model, so that older releases
go on reading the models that they could make. A field that is younger than its record
is therefore left out where it has its default.
"""

from typing import Any

from forest import reports
from forest.core import (
    combinations,
    composition,
    function_steps,
    quantiles,
    schema,
    steps,
    targets,
    tasks,
)
from forest.core.ensemble import LinearLeaves
from forest.core.outline import Outline
from forest.engine.layout import Layout

VERSION = 2

_STEP = "inputs container "
_COMPONENT = "task name members "
_CURVES = _COMPONENT + "reads logits_in targets "
_TASK = "n_margins link scale shows_margin "

# For each version, the fields that it brought, in the order in which they are written
_FIELDS_BY_VERSION: dict[int, dict[type, str]] = {
    1: {
        Outline: "schema task source n_trees n_nodes compression",
        Layout: "nodes tree_bounds features cuts cut_bounds set_cuts values "
        "first_margin start divisor offset leaf_id cover linear",
        LinearLeaves: "constants bounds features weights",
        reports.CompressionReport: "before after n_rows on_validation",
        reports.Figures: "trees nodes bytes accuracy auc brier rmse",
        schema.Schema: "n_features feature_names precision allows_nan allows_infinity "
        "absent_entry stored_nan missing_ranges categories integer_arrays_as_float32 "
        "category_lists spaces_as_underscores preprocessing",
        schema.Categories: "names codes unseen arrays_hold_codes allows_infinity "
        "is_partial",
        steps.Preprocessing: "n_columns column_names steps outputs absent_entry "
        "stored_nan",
        steps.Join: _STEP + "ends is_sparse",
        steps.Select: _STEP + "kept needs_finite",
        steps.Impute: _STEP
        + "reading gaps marker marker_is_float64 kept fills flagged",
        steps.Scale: _STEP + "subtract divide multiply add clip rounds_constants",
        steps.Weigh: _STEP + "weight weight_is_float64",
        steps.Binarize: _STEP + "threshold threshold_is_float64",
        steps.Bin: _STEP + "edges bounds dtype",
        steps.Encode: _STEP + "names width bounds columns values dtype is_sparse "
        "knows_nan refuses_unseen allows_infinity tells_none",
        tasks.Regression: _TASK,
        tasks.Classification: _TASK + "classes cut as_indicators",
        tasks.OutlierDetection: _TASK + "offset",
    },
    2: {
        schema.Schema: "members",
        schema.Categories: "knows_nan_and_none",
        combinations.Combine: _STEP + "known combinations",
        combinations.Combination: "inputs kinds constants keys values",
        combinations.KnownHashes: "hashes is_complete",
        reports.CompressionReport: "drops_monotonic_constraints",
        tasks.Regression: "is_monotonic",
        tasks.Classification: "has_probabilities is_monotonic",
        tasks.OutlierDetection: "is_monotonic",
        steps.Join: "keeps_sparse",
        steps.Encode: "none_as_nan refuses_missing labels",
        function_steps.Cast: _STEP + "dtype refuses_nan refuses_infinity",
        function_steps.Apply: _STEP + "function",
        function_steps.Round: _STEP + "decimals",
        function_steps.Clip: _STEP + "low high limits_are_float64 flags",
        function_steps.Fill: _STEP + "fills widened infinities",
        function_steps.Flag: _STEP
        + "gaps marker marker_is_float64 dtype is_sparse refused",
        function_steps.Power: _STEP + "formula lambdas rounds_constants",
        function_steps.Rank: _STEP
        + "quantiles ranks normal_limits refuses_negative_entries",
        function_steps.Multiply: _STEP + "factors bounds",
        function_steps.Project: _STEP + "weights width",
        function_steps.Normalize: _STEP + "norm",
        Layout: "leaf_targets",
        quantiles.QuantileRegression: _TASK
        + "is_monotonic default_quantiles why_uncalibrated",
        quantiles.LeafTargets: "targets ranks bounds is_weighted calibration",
        quantiles.Calibration: "least_reach scores",
        Outline: "metadata composition",
        composition.Trees: _COMPONENT + "input source n_trees n_nodes leaf_width",
        composition.Average: _COMPONENT + "weights",
        composition.Vote: _COMPONENT + "weights",
        composition.WeightedMedian: _COMPONENT + "weights",
        composition.SigmoidCalibration: _CURVES + "slopes intercepts",
        composition.IsotonicCalibration: _CURVES
        + "bounds scores probabilities rounds_to_float32",
        composition.TemperatureCalibration: _COMPONENT
        + "reads logits_in inverse_temperature takes_logarithms",
        composition.Threshold: _COMPONENT + "reads positive threshold",
        composition.TargetTransform: _COMPONENT + "steps is_column",
        composition.MultiOutput: _COMPONENT,
        composition.OneVsRest: _COMPONENT + "reads cut",
        composition.Stack: _COMPONENT + "reads passthrough final final_schema",
        targets.InverseFunction: "function",
        targets.InverseScale: "multiply add",
        targets.InversePower: "method lambdas",
        targets.InverseQuantiles: "levels quantiles is_normal",
    },
}

# The choices of a Literal or an enum that are younger than their field, with their
# version: (record, field, choice)
LATER_CHOICES: dict[tuple[type, str, Any], int] = {}


def _gather_fields() -> dict[type, dict[str, int]]:
    gathered: dict[type, dict[str, int]] = {}
    for version, records in _FIELDS_BY_VERSION.items():
        for record, names in records.items():
            gathered.setdefault(record, {}).update(
                dict.fromkeys(names.split(), version)
            )
    return gathered


# For each record, the version of each of its fields
FIELDS = _gather_fields()
RECORDS = {record.__name__: record for record in FIELDS}
