"""A step that looks up combinations of categories, which are known only by hashes."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from forest._arrays import Array, Floats, Ints, read_only
from forest.core.steps import Preprocessing, Step
from forest.errors import require

MULTIPLIER = 0x4906BA494954CB65
LAST_KEY = 2**64 - 1
MAX_TERMS = 256


class Term(IntEnum):
    """What a combination takes from one input. Numbers compare as float32."""

    HASH = 0  # the hash of the category
    EQUAL = 1  # whether that hash is the constant
    ABOVE = 2  # whether the number is above the constant
    ABOVE_OR_MISSING = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Combination:
    """A table with a row of small integers for each key.

    A key starts at 0. Each term in turn makes it ``M * (key + M * term)`` modulo
    ``2 ** 64``, where M is `MULTIPLIER`.

    Attributes
    ----------
    inputs, kinds, constants : arrays of shape (n_terms,)
        Each term's place among the step's inputs, its `Term` and its constant.
    keys : uint64 array of shape (n_keys,)
        Ascending. The last is `LAST_KEY`, and stands for every key that is not here.
    values : uint8 array of shape (n_keys, n_outputs)
    """

    inputs: Ints
    kinds: Ints
    constants: Floats
    keys: Array
    values: Array

    def __post_init__(self) -> None:
        for name, dtype in _COMBINATION_ARRAYS.items():
            _freeze_exactly(self, name, dtype)
        require(
            self.inputs.shape == self.kinds.shape == self.constants.shape
            and self.inputs.ndim == 1
            and len(self.inputs) <= MAX_TERMS
            and self.kinds.min(initial=0) >= Term.HASH
            and self.kinds.max(initial=0) <= Term.ABOVE_OR_MISSING
            and Term.HASH in self.kinds,
            "a combination has the wrong terms",
        )
        hashes = self.constants[self.kinds == Term.EQUAL]
        require((abs(hashes + 0.5) < 2**31).all(), "a hash is out of range")
        require(
            self.keys.ndim == 1
            and self.keys[-1:].tolist() == [LAST_KEY]
            and (self.keys[1:] > self.keys[:-1]).all(),
            "the keys of a combination must ascend",
        )
        require(
            self.values.ndim == 2 and len(self.values) == len(self.keys) < 2**31,
            "a combination needs a row for each key",
        )

    @property
    def categories(self) -> list[int]:
        """The places of the inputs whose hashes it takes."""
        return sorted(set(self.inputs[self.kinds == Term.HASH].tolist()))


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownHashes:
    """The hashes of some or all of the categories that one input held in training.

    No prediction depends on them. They spare most searches for keys, and tell what a
    cell of a text file stands for.
    """

    hashes: Ints
    is_complete: bool

    def __post_init__(self) -> None:
        _freeze_exactly(self, "hashes", np.int32)
        require(self.hashes.ndim == 1, "the known hashes are not a list")


@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(Step):
    """Give the numbers as float32, and then the row that each combination finds.

    The inputs are numbers and then categories, one for each entry of `known`. A
    category is text, or an integer that stands for its decimal digits. Its hash is the
    lower half of the text's CityHash64 (version 1.0), as a signed number.
    """

    known: tuple[KnownHashes, ...]
    combinations: tuple[Combination, ...]

    def _check(self, n_inputs: int) -> None:
        require(self.n_numbers >= 0, "a step has too few inputs")
        for each in self.combinations:
            takes_category = each.kinds <= Term.EQUAL
            require(
                0 <= each.inputs.min() <= each.inputs.max() < n_inputs
                and np.array_equal(takes_category, each.inputs >= self.n_numbers),
                "a combination reads the wrong input",
            )

    @property
    def n_numbers(self) -> int:
        return len(self.inputs) - len(self.known)

    @property
    def n_outputs(self) -> int:
        return self.n_numbers + sum(each.values.shape[1] for each in self.combinations)


def hashes_cells(preprocessing: Preprocessing | None) -> bool:
    """Tell whether some categories are known only by the hashes of their text."""
    steps = preprocessing.steps if preprocessing else ()
    return any(isinstance(step, Combine) for step in steps)


_COMBINATION_ARRAYS: dict[str, type[np.generic]] = {
    "inputs": np.int32,
    "kinds": np.int32,
    "constants": np.float64,
    "keys": np.uint64,
    "values": np.uint8,
}


def _freeze_exactly(record: object, name: str, dtype: type[np.generic]) -> None:
    array = read_only(getattr(record, name))
    require(array.dtype == dtype, f"{name} must be of type {dtype.__name__}")
    object.__setattr__(record, name, array)
