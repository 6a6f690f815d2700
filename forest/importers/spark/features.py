"""Restate the transformers before Spark's trees as stored steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forest._arrays import Array, Floats
from forest.core.schema import Schema
from forest.core.steps import MAX_SLOTS, Bin
from forest.errors import UnsupportedModelError, require
from forest.importers._step_list import NO_OUTPUT, StepList
from forest.importers.spark.labels import codes_of
from forest.importers.spark.stages import Stage


def find_inputs(stages: Sequence[Stage], features: str) -> tuple[list[str], set[str]]:
    """Return the user's columns behind the features, and all that lie between."""
    inputs, needed = [features], {features}
    for stage in reversed(stages):
        made_of: dict[str, list[str]] = {}
        for output, names, _ in _outputs(stage):
            made_of[output] = names
        expanded = (each for name in inputs for each in made_of.get(name, [name]))
        inputs = list(dict.fromkeys(expanded))
        needed.update(inputs)
    return inputs, needed


def takes_vectors(stages: Sequence[Stage], features: str, n_features: int) -> bool:
    """Tell whether the model's input is one column of vectors."""
    inputs, needed = find_inputs(stages, features)
    kinds = {s.kind for s in stages if not needed.isdisjoint(s.columns("output"))}
    if "VectorAssembler" in kinds and n_features == 1:
        return False
    return len(inputs) == 1 and kinds <= {"VectorAssembler", "VectorIndexerModel"}


def _outputs(stage: Stage) -> list[tuple[str, list[str], int]]:
    """List each column that a stage makes, those that it reads, and its place."""
    inputs, outputs = stage.columns("input"), stage.columns("output")
    if stage.kind == "VectorAssembler":
        return [(outputs[0], inputs, 0)]
    require(len(inputs) == len(outputs), f"its {stage.kind} is missing a column")
    return [(output, [inputs[place]], place) for place, output in enumerate(outputs)]


class Features:
    """Follows the columns through the stages, each as the slots of its values."""

    def __init__(
        self,
        stages: Sequence[Stage],
        name: str,
        n_features: int,
        splits: dict[str, Any],
    ) -> None:
        self._stages, self._name, self._n_features = stages, name, n_features
        self._splits = splits
        self._unsure: set[str] = set()

    def schema(self) -> Schema:
        outputs = self._follow()
        # Which fills are in doubt is known only once the features have been found.
        self._unsure = {
            column
            for slot, (column, fill) in self._fills.items()
            if self._depends_on_type(np.flatnonzero(outputs == slot), fill)
        }
        if self._unsure:
            outputs = self._follow()

        refuses_nan = np.isin(outputs, list(self._without_nan))
        allows_nan = not (refuses_nan | np.isin(outputs, list(self._n_codes))).all()
        if allows_nan and refuses_nan.any():
            outputs[refuses_nan] = self._steps.require_finite(outputs[refuses_nan])
        rules: dict[str, Any] = {"precision": "float64", "allows_nan": allows_nan}
        if not self._steps.steps and np.array_equal(
            outputs, np.arange(self._steps.n_columns)
        ):
            return Schema(len(outputs), self._names, **rules)
        preprocessing = self._steps.finish(outputs, self._names)
        return Schema(len(outputs), preprocessing=preprocessing, **rules)

    def _follow(self) -> Array:
        inputs, needed = find_inputs(self._stages, self._name)
        is_vector = takes_vectors(self._stages, self._name, self._n_features)
        self._names = None if is_vector else tuple(inputs)
        width = self._n_features if is_vector else 1
        _check_width(width * len(inputs))
        self._steps = StepList(width * len(inputs))
        # Slots that hold one of so many indices, that must not be NaN, that are filled
        self._n_codes: dict[int, int] = {}
        self._without_nan: set[int] = set()
        self._fills: dict[int, tuple[str, float]] = {}
        columns = {
            name: np.arange(width) + place * width for place, name in enumerate(inputs)
        }
        for stage in self._stages:
            made = {}
            for output, names, place in _outputs(stage):
                if output in needed:
                    _check_width(sum(len(columns[name]) for name in names))
                    slots = np.concatenate([columns[name] for name in names])
                    made[output] = _TRANSFORMS[stage.kind](self, stage, slots, place)
            columns |= made
        return self._of_width(columns[self._name], self._n_features).copy()

    def _of_width(self, slots: Array, width: int) -> Array:
        if len(slots) < width:
            raise UnsupportedModelError(
                f"The Spark model takes {width:,} features, but its columns give "
                f"{len(slots):,}. A column of vectors beside other columns is not "
                "supported."
            )
        require(len(slots) == width, "its stages give too many features")
        return slots

    def _assemble(self, stage: Stage, slots: Array, place: int) -> Array:
        if not stage.keeps_invalid:
            self._without_nan.update(set(slots.tolist()) - self._n_codes.keys())
        return slots

    def _index_strings(self, stage: Stage, slots: Array, place: int) -> Array:
        [slot] = slots.tolist()
        if slot >= self._steps.n_columns:
            raise UnsupportedModelError(
                "A StringIndexer that reads another stage's output is not supported."
            )
        labels = (stage.fitted.get("labelsArray") or [stage.fitted["labels"]])[place]
        require(all(isinstance(each, str) for each in labels), "a label is not text")
        codes = codes_of(labels)
        # Spark tells NaN from null only where NaN was among the numbers.
        knows_nan = "NaN" in codes and any(isinstance(each, float) for each in codes)
        nan = codes["NaN"] if knows_nan else len(labels)
        if knows_nan and stage.keeps_invalid:
            codes[None] = len(labels)
        return self._index(
            slot,
            list(codes),
            [*codes.values(), nan, len(labels)],
            len(labels) + 1,
            knows_nan=knows_nan,
            tells_none=knows_nan,
            refuses_unseen=not stage.keeps_invalid,
        )

    def _index_vectors(self, stage: Stage, slots: Array, place: int) -> Array:
        slots = self._of_width(slots, stage.fitted["numFeatures"]).copy()
        for feature, listed in dict(stage.fitted["categoryMaps"]).items():
            require(0 <= feature < len(slots), "an indexed feature does not exist")
            codes, slot = dict(listed), int(slots[feature])
            if np.isnan(np.array(list(codes), float)).any():
                raise UnsupportedModelError(
                    "A VectorIndexer that has NaN for a category is not supported."
                )
            size = len(codes)
            require(sorted(codes.values()) == [*range(size)], "an index is missing")
            if slot in self._without_nan:
                [slot] = self._steps.require_finite(np.array([slot]))
            # Spark leaves a zero that it has not seen as it is if the row is stored as
            # a sparse vector, and otherwise takes it for an unknown category.
            refuses_zero = stage.keeps_invalid and 0 not in codes
            if refuses_zero:
                codes[0.0] = -1
            [slot] = self._index(
                slot,
                list(codes),
                [*codes.values(), size, size],
                size + 1,
                knows_nan=False,
                refuses_unseen=not stage.keeps_invalid,
            )
            if refuses_zero:
                known = list(range(size + 1))
                [slot] = self._index(
                    slot, known, [*known, 0, 0], size + 1, refuses_unseen=True
                )
            slots[feature] = slot
        return slots

    def _index(
        self, slot: int, names: list[Any], codes: list[int], n_codes: int, **rules: Any
    ) -> Array:
        values = np.array(codes, np.float64)
        slots = self._steps.encode(slot, names, values, allows_infinity=True, **rules)
        self._n_codes[int(slots[0])] = n_codes
        return slots

    def _encode(self, stage: Stage, slots: Array, place: int) -> Array:
        [slot], size = slots.tolist(), stage.fitted["categorySizes"][place]
        require(size > 0, "an encoder has no categories")
        _check_width(size + self._steps.n_slots)
        names = list(range(size))
        if slot not in self._n_codes:
            # Spark drops the fraction. It treats NaN and null differently, which a
            # table may not tell apart, so it is as well that a bin takes neither.
            edges = np.arange(size + 1.0)
            bounds = np.array([0, len(edges)])
            bins = Bin(inputs=slots, edges=edges, bounds=bounds, dtype="float64")
            [slot], names = self._steps.add(bins), list(range(1, size + 1))
        width = size + stage.keeps_invalid - bool(stage.params.get("dropLast", True))
        outputs = np.append(np.arange(size), [size, size])
        slots = self._steps.encode(
            slot,
            names,
            np.ones(size + 2),
            np.where(outputs < width, outputs, NO_OUTPUT),
            width=width,
            refuses_unseen=not stage.keeps_invalid,
        )
        self._n_codes |= dict.fromkeys(slots.tolist(), 2)
        return slots

    def _impute(self, stage: Stage, slots: Array, place: int) -> Array:
        require(len(slots) == 1, "its Imputer reads a vector")
        column = stage.columns("input")[place]
        fill, marker = float(stage.fitted[column]), float(stage.params["missingValue"])
        if column in self._unsure:
            if marker == marker:
                raise UnsupportedModelError(
                    f"Spark fills {column!r} with {fill} if it holds floats and with "
                    f"{int(fill)} if it holds integers, and does not record which."
                )
            return self._steps.require_finite(slots)
        slots = self._steps.fill(slots, fill, gaps="any")
        if marker == marker:
            slots = self._steps.fill(slots, fill, gaps="marker", marker=marker)
        self._fills[int(slots[0])] = (column, fill)
        return slots

    def _depends_on_type(self, features: Array, fill: float) -> bool:
        """Tell whether it matters that Spark cuts a fill to an integer column's type.

        The type is not saved, but a threshold between integers is whole or a half.
        """
        if not np.isfinite(fill):
            return False
        is_on = np.isin(self._splits["feature"], features) & (self._splits["left"] >= 0)
        thresholds: Floats = self._splits["threshold"][is_on]
        if (thresholds % 0.5).any():
            return False
        return bool(((fill <= thresholds) != (np.trunc(fill) <= thresholds)).any())


def _check_width(width: int) -> None:
    if width > MAX_SLOTS:
        raise UnsupportedModelError(
            f"The stages of a Spark model may have {MAX_SLOTS:,} columns in all."
        )


_TRANSFORMS: dict[str, Callable[[Features, Stage, Array, int], Array]] = {
    "VectorAssembler": Features._assemble,
    "StringIndexerModel": Features._index_strings,
    "VectorIndexerModel": Features._index_vectors,
    "OneHotEncoderModel": Features._encode,
    "ImputerModel": Features._impute,
}
