"""Turn CatBoost's features into a schema, and its splits into tests of that schema."""

import json
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from forest._arrays import Array
from forest.core.combinations import (
    LAST_KEY,
    MULTIPLIER,
    Combination,
    Combine,
    KnownHashes,
    Term,
)
from forest.core.schema import Schema
from forest.core.steps import Preprocessing
from forest.errors import UnsupportedModelError, require
from forest.importers.catboost.statistics import Counts, Document, compute

_KINDS = ("float", "categorical", "text", "embedding")
# The key of a combination with one term is the hash times this.
_ONE_TERM = pow(MULTIPLIER, 2, 2**64)
_MAX_BORDERS = 255  # that one byte of a table can count


class Tests(NamedTuple):
    """What each of CatBoost's splits asks, in the order of their `split_index`."""

    feature: Array
    threshold: Array
    missing_left: Array


class _Test(NamedTuple):
    feature: int
    threshold: float
    missing_left: bool = True


def read_features(
    described: Document, tables: Mapping[str, Counts]
) -> tuple[Schema, Tests]:
    """Read `features_info`, given the tables of counts by their identifiers."""
    features = {kind: described.get(f"{kind}_features") or [] for kind in _KINDS}
    _refuse_text_and_embeddings(features)
    n_columns, names, column_of = _place_columns(features)
    if not any(features[kind] for kind in _KINDS[1:]):
        numbers = features["float"]
        tests = _tests_of_numbers(numbers, [column_of[_flat(f)] for f in numbers])
        return Schema(n_columns, names), _as_arrays(tests)

    statistics = described.get("ctrs") or []
    if statistics and not tables:
        raise UnsupportedModelError(
            "This CatBoost model was saved without the counts of its categories, so "
            "it cannot predict. Train it without final_ctr_computation_mode='Skip'."
        )
    inputs = _Inputs(features["float"], features["categorical"], statistics)
    tests = _tests_of_numbers(inputs.numbers, list(range(len(inputs.numbers))))
    outputs = _Outputs(len(inputs.numbers))
    for place, feature in enumerate(inputs.categories, len(inputs.numbers)):
        tests += outputs.add_one_hot(place, feature.get("values") or [])
    tests += outputs.add_statistics(statistics, tables, inputs)

    step = Combine(
        inputs=np.array([column_of[_flat(each)] for each in inputs.all], np.int32),
        known=tuple(
            _known_hashes(each, statistics, tables) for each in inputs.categories
        ),
        combinations=tuple(outputs.combinations),
    )
    preprocessing = Preprocessing(
        n_columns=n_columns,
        column_names=names,
        steps=(step,),
        outputs=n_columns + np.arange(step.n_outputs),
    )
    return Schema(step.n_outputs, preprocessing=preprocessing), _as_arrays(tests)


def _flat(feature: Document) -> int:
    return int(feature["flat_feature_index"])


def _refuse_text_and_embeddings(features: Mapping[str, list[Document]]) -> None:
    for kind in ("text", "embedding"):
        for feature in features[kind]:
            if feature.get("is_used", True):
                column = feature.get("feature_id") or _flat(feature)
                raise UnsupportedModelError(
                    f"CatBoost's {kind} features are not supported, and column "
                    f"{column!r} is one. Train on numbers and categories alone."
                )


def _place_columns(
    features: Mapping[str, list[Document]],
) -> tuple[int, tuple[str, ...] | None, dict[int, int]]:
    """Return the number and names of the columns, and the column of each feature."""
    in_order = sorted((f for each in features.values() for f in each), key=_flat)
    flat = list(map(_flat, in_order))
    require(flat, "it has no features")
    for places in (flat, *(list(map(_flat, each)) for each in features.values())):
        require(
            all(a < b for a, b in pairwise([-1, *places])),
            "its features are out of order",
        )
    # After drop_unused_features, some columns are not listed.
    names = tuple(str(feature.get("feature_id", "")) for feature in in_order)
    if all(names):
        return len(names), names, {place: index for index, place in enumerate(flat)}
    return flat[-1] + 1, None, {place: place for place in flat}


def _nan_is_low(number: Document) -> bool:
    return bool(number["nan_value_treatment"] != "AsTrue")


def _tests_of_numbers(numbers: list[Document], features: list[int]) -> list[_Test]:
    return [
        _Test(feature, border, _nan_is_low(number))
        for number, feature in zip(numbers, features, strict=True)
        for border in _borders(number).tolist()
    ]


def _borders(feature: Document) -> Array:
    with np.errstate(over="ignore"):
        return np.array(list(map(float, feature["borders"] or ())), np.float32)


def _as_arrays(tests: list[_Test]) -> Tests:
    table = np.array(tests, "i8, f8, ?")
    return Tests(table["f0"], table["f1"], table["f2"])


class _Inputs:
    """The features that the trees depend on. The others are never read."""

    def __init__(
        self,
        numbers: list[Document],
        categories: list[Document],
        statistics: list[Document],
    ) -> None:
        elements = [each for statistic in statistics for each in statistic["elements"]]
        combined = {element.get("cat_feature_index") for element in elements}
        self.numbers = [each for each in numbers if each["borders"]]
        self.categories = [
            each
            for each in categories
            if each.get("values") or each["feature_index"] in combined
        ]
        if not (self.numbers or self.categories):
            # Its trees have no splits, but a model must read something.
            self.numbers, self.categories = numbers[:1], categories[: not numbers]
        self.all = self.numbers + self.categories
        places = [(each["feature_index"], place) for place, each in enumerate(self.all)]
        self._place_of_number = dict(places[: len(self.numbers)])
        self._place_of_category = dict(places[len(self.numbers) :])

    def term(self, element: Document) -> tuple[int, Term, float]:
        """Return the input, kind and constant of one element of a combination."""
        kind = element["combination_element"]
        if kind == "float_feature":
            place = self._place_of_number[element["float_feature_index"]]
            term = Term.ABOVE if _nan_is_low(self.all[place]) else Term.ABOVE_OR_MISSING
            return place, term, _borders({"borders": [element["border"]]}).item()
        place = self._place_of_category[element["cat_feature_index"]]
        if kind == "cat_feature_value":
            return place, Term.HASH, 0
        require(kind == "cat_feature_exact_value", "a combination has an unknown part")
        return place, Term.EQUAL, int(element["value"])


class _Outputs:
    """Builds the tables, whose columns are the features that follow the numbers."""

    def __init__(self, n_numbers: int) -> None:
        self.combinations: list[Combination] = []
        self._count = n_numbers

    def add_one_hot(self, place: int, hashes: list[int]) -> list[_Test]:
        """Add a feature for each of these categories, or a constant one for none."""
        tests = []
        for start in range(0, len(hashes) or not self._count, _MAX_BORDERS):
            signed = np.array(hashes[start : start + _MAX_BORDERS], np.int64)
            wanted = signed.view(np.uint64) * np.uint64(_ONE_TERM)
            keys = _with_last_key([wanted])
            columns = [keys == key for key in wanted] or [np.zeros(1)]
            first = self._add([(place, Term.HASH, 0)], keys, columns)
            tests += [_Test(first + index, 0.5) for index in range(len(wanted))]
        return tests

    def add_statistics(
        self, statistics: list[Document], tables: Mapping[str, Counts], inputs: _Inputs
    ) -> list[_Test]:
        """Add one table for all the statistics of each combination of features.

        It holds the number of borders that each statistic is above.
        """
        by_combination = defaultdict(list)
        for index, statistic in enumerate(statistics):
            by_combination[json.dumps(statistic["elements"])].append(index)
        tests: list[list[_Test]] = [[] for _ in statistics]
        for indices in by_combination.values():
            members = [statistics[index] for index in indices]
            used = {each["identifier"]: tables[each["identifier"]] for each in members}
            keys = _with_last_key([table.keys for table in used.values()])
            counts = {name: table.of(keys) for name, table in used.items()}
            columns: list[Array] = []
            for index, statistic in zip(indices, members, strict=True):
                name = statistic["identifier"]
                values = compute(statistic, counts[name], used[name].total)
                for ranks, n_borders in _rank(values, _borders(statistic)):
                    feature = self._count + len(columns)
                    tests[index] += [_Test(feature, i + 0.5) for i in range(n_borders)]
                    columns.append(ranks)
            terms = list(map(inputs.term, members[0]["elements"]))
            self._add(terms, keys, columns)
        return [test for each in tests for test in each]

    def _add(
        self, terms: list[tuple[int, Term, float]], keys: Array, columns: list[Array]
    ) -> int:
        """Add a table, and return the feature of its first column."""
        values = np.column_stack(columns).astype(np.uint8)
        is_needed = np.append((values[:-1] != values[-1]).any(axis=1), True)
        inputs, kinds, constants = zip(*terms, strict=True)
        combination = Combination(
            inputs=np.array(inputs, np.int32),
            kinds=np.array(kinds, np.int32),
            constants=np.array(constants, np.float64),
            keys=keys[is_needed],
            values=values[is_needed],
        )
        self.combinations.append(combination)
        self._count += len(columns)
        return self._count - len(columns)


def _with_last_key(keys: list[Array]) -> Array:
    return np.unique(np.concatenate([*keys, np.array([LAST_KEY], np.uint64)]))


def _rank(values: Array, borders: Array) -> list[tuple[Array, int]]:
    """Count the borders below each value, for each run of borders that a byte holds."""
    require((borders[1:] >= borders[:-1]).all(), "its borders are out of order")
    ranks = np.where(np.isnan(values), 0, np.searchsorted(borders, values))
    return [
        (
            np.clip(ranks - start, 0, _MAX_BORDERS),
            min(len(borders) - start, _MAX_BORDERS),
        )
        for start in range(0, len(borders), _MAX_BORDERS)
    ]


def _known_hashes(
    feature: Document, statistics: list[Document], tables: Mapping[str, Counts]
) -> KnownHashes:
    """A table of one feature alone has all of its categories, and can be inverted."""
    alone = {
        "cat_feature_index": feature["feature_index"],
        "combination_element": "cat_feature_value",
    }
    keys = [
        tables[s["identifier"]].keys for s in statistics if s["elements"] == [alone]
    ]
    inverse = np.uint64(pow(_ONE_TERM, -1, 2**64))
    hashes = [(each * inverse).astype(np.int32) for each in keys]
    one_hot = np.array(feature.get("values") or [], np.int32)
    return KnownHashes(
        hashes=np.unique(np.concatenate([one_hot, *hashes])), is_complete=bool(keys)
    )
