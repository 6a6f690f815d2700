"""Say which raw columns each feature comes from, and in what shares."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from forest._arrays import Array, Floats
from forest.transforms.expressions import Expression
from forest.transforms.stages import Stage, stages_behind


class FeatureSources(NamedTuple):
    """A CSR matrix from features to raw columns, each of whose rows sums to 1.

    A feature's SHAP value is divided among its columns by these shares. `mixed_by`
    names the last stage of each feature whose value depends on several raw columns.
    Features with the same number in `players` count as one, and have the same shares.
    """

    bounds: Array
    columns: Array
    shares: Floats
    players: Array
    mixed_by: Mapping[int, str]


def find_sources(features: Sequence[Expression]) -> FeatureSources:
    """Follow each feature back through its stages."""
    stages = stages_behind(features)
    wanted: dict[Stage | None, set[int]] = defaultdict(set)
    for feature in features:
        wanted[feature.stage].add(feature.column)
    for stage in reversed(stages):
        for output in wanted[stage]:
            for index in stage.mixer.sources(output):
                wanted[stage.inputs[index].stage].add(stage.inputs[index].column)

    known: dict[tuple[Stage, int], dict[int, float]] = {}

    def shares_of(value: Expression) -> dict[int, float]:
        if value.stage is None:
            return {value.column: 1.0}
        return known[value.stage, value.column]

    for stage in stages:
        for output in wanted[stage]:
            weights = stage.mixer.sources(output)
            total = sum(weights.values())
            shares: dict[int, float] = defaultdict(float)
            for index, weight in weights.items():
                for column, share in shares_of(stage.inputs[index]).items():
                    shares[column] += share * weight / total
            known[stage, output] = dict(sorted(shares.items()))

    rows = list(map(shares_of, features))
    return FeatureSources(
        bounds=np.cumsum([0, *map(len, rows)]),
        columns=np.array([column for row in rows for column in row], np.intp),
        shares=np.array([share for row in rows for share in row.values()]),
        players=_number_players(features),
        mixed_by=_find_mixed(features, stages),
    )


def _find_mixed(features: Sequence[Expression], stages: list[Stage]) -> dict[int, str]:
    # For each output of each stage, its only raw column, or None if it has several
    only_column: dict[Stage, list[int | None]] = {}

    def shared_column(values: Iterable[Expression]) -> int | None:
        columns = {
            each.column if each.stage is None else only_column[each.stage][each.column]
            for each in values
        }
        return columns.pop() if len(columns) == 1 else None

    for stage in stages:
        mixer, inputs = stage.mixer, stage.inputs
        if stage.players is not None:
            # Its library divides a player among its sources, with a background too.
            columns = [shared_column([each]) for each in inputs]
            only_column[stage] = []
            for output in range(mixer.n_outputs):
                found = [columns[index] for index in mixer.sources(output)]
                only_column[stage].append(None if None in found else found[0])
        elif mixer.reads_every_input:
            only_column[stage] = [shared_column(inputs)] * mixer.n_outputs
        else:
            only_column[stage] = [
                shared_column(inputs[index] for index in mixer.sources(output))
                for output in range(mixer.n_outputs)
            ]
    return {
        feature: value.stage.mixer.name
        for feature, value in enumerate(features)
        if value.stage is not None and shared_column([value]) is None
    }


def _number_players(features: Sequence[Expression]) -> Array:
    numbers: dict[object, int] = {}
    players = []
    for index, feature in enumerate(features):
        stage, player = feature.stage, index
        if stage is None or stage.players is None:
            stage = None
        else:
            player = stage.players[feature.column]
        players.append(numbers.setdefault((stage, player), len(numbers)))
    return np.array(players)


def main_column(stage: Stage | None, column: int) -> int:
    """Return the raw column that weighs most at each stage on the way to a value."""
    while stage is not None:
        weights = stage.mixer.sources(column)
        heaviest = stage.inputs[max(weights, key=weights.__getitem__)]
        stage, column = heaviest.stage, heaviest.column
    return column
