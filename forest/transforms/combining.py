"""Fold a `Combine` step, and prepare its tables for `_combine.pyx`.

Most combinations have few possible values. Their rows are laid out as a grid, with an
axis for each term, so that finding one needs no search.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np

from forest._arrays import Array, Block, round_up
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import Lazy
from forest.core.combinations import (
    LAST_KEY,
    MULTIPLIER,
    Combination,
    Combine,
    KnownHashes,
    Term,
)
from forest.transforms import native
from forest.transforms.expressions import Computed, Expression, Lookup, mix
from forest.transforms.faults import Fault
from forest.transforms.operations import NO_NAN, Kind, Operation
from forest.transforms.tracing import FLOAT32, TracedColumn

if TYPE_CHECKING:
    from forest.transforms._combine import Combiner

# A grid may have this many cells, or this many for each key, but never the most.
_FEW_CELLS, _CELLS_PER_KEY, _MOST_CELLS = 4096, 64, 1 << 18
# Below this, a directory has from 4 to 8 places for each key, so that few searches pass
# the first key that they try. Above it, one of that size would leave the cache.
_MANY_KEYS = 1 << 16
_TERM = np.dtype(
    [("weight", "u8"), ("constant", "f8"), ("input", "i4"), ("kind", "i4")]
)


class Index(NamedTuple):
    """Ascending keys, and for a key's highest bits the first of them to try."""

    keys: Array
    directory: Array
    shift: int

    @classmethod
    def of(cls, keys: Array) -> "Index":
        shift = 64 - len(keys).bit_length() - (2 if len(keys) < _MANY_KEYS else 0)
        counts = np.bincount((keys >> np.uint64(shift)).astype(np.intp))
        return cls(keys, (counts.cumsum() - counts).astype(np.uint32), shift)


class Table(NamedTuple):
    """One combination.

    With an index to search, the terms times their weights add up to a key. Without one
    they add up to the row itself, and a category's code stands in place of its hash.

    Attributes
    ----------
    terms : structured array
    search : Index or None
    words : uint32 array of shape (n_rows, n_words)
        The rows' values, four to a word and the first in its lowest byte.
    width : int
    """

    terms: Array
    search: Index | None
    words: Array
    width: int


class _Mixer:
    """A step's kernel, which is built by the first prediction."""

    name = "CatBoost's combinations of categories"
    takes_sparse = reads_every_input = False

    def __init__(self, step: Combine) -> None:
        self._kernel = Lazy(partial(_new_kernel, proxy(step)))
        self.n_outputs = step.n_outputs
        # A statistic is credited to its categories, and not to its conditions.
        self._credited: list[tuple[int, ...]] = [(at,) for at in range(step.n_numbers)]
        for each in step.combinations:
            self._credited += [tuple(each.categories)] * each.values.shape[1]
        player_of = {inputs: at for at, inputs in enumerate(self._credited)}
        self.players = [player_of[inputs] for inputs in self._credited]

    def __call__(self, block: Block, /) -> Array:
        return self._kernel.get()(block)

    def sources(self, output: int, /) -> Mapping[int, float]:
        return dict.fromkeys(self._credited[output], 1.0)


# Every kind of input has a program of its own, and all of them share the tables.
_mixers: WeakKeyDictionary[Combine, _Mixer] = WeakKeyDictionary()


def fold_combine(step: Combine, slots: list[TracedColumn]) -> list[TracedColumn]:
    numbers, categories = slots[: step.n_numbers], slots[step.n_numbers :]
    inputs = [slot.expression for slot in numbers]
    inputs += map(_hashed, [slot.expression for slot in categories], step.known)
    if step not in _mixers:
        _mixers[step] = _Mixer(step)
    mixer = _mixers[step]
    outputs = mix(mixer, inputs, mixer.players, takes_columns=True)
    return [TracedColumn(output, FLOAT32, step.container) for output in outputs]


def _hashed(category: Expression, known: KnownHashes) -> Expression:
    if isinstance(category, Lookup):
        values = category.listed | dict(category.texts)
        hashes = {code: _hash_constant(value) for code, value in values.items()}
        default = _hash_constant(category.default)
        return Lookup(category.read, default, hashes).then(NO_NAN)
    if not category.is_as_given:
        is_whole = Operation(Kind.REFUSE_NAN, fault=Fault.UNDEFINED)
        return category.then(NO_NAN, Operation(Kind.HASH), is_whole)
    # The cells are hashed as they are read, so an imputer must deal in hashes too.
    operations = [
        each._replace(
            marker=_hash_constant(each.marker), fill=_hash_constant(each.fill)
        )
        for each in category.operations
    ]
    return Computed(category.column, (*operations, NO_NAN), hashed=known)


def _hash_constant(cell: float | str | None) -> float:
    """Steps keep integers as floats, which are exact up to a point."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        cell = int(cell)
    return native.transform.hash_of(cell)


def _new_kernel(step: Combine) -> "Combiner":
    return native.combine.Combiner(step, *prepare(step), has_avx2())


def prepare(step: Combine) -> tuple[list[Table], dict[int, Index]]:
    """Return the tables, and an index for each input whose codes a grid needs.

    A category's code is the place in that index of its hash times `MULTIPLIER`.
    """
    spread = {
        place: _as_keys(known.hashes) * np.uint64(MULTIPLIER)
        for place, known in enumerate(step.known, step.n_numbers)
        if len(known.hashes) < _MOST_CELLS
    }
    coded = {
        place: np.unique(np.append(keys, np.uint64(LAST_KEY)))
        for place, keys in spread.items()
    }
    tables = [_as_grid(each, coded) or _as_list(each) for each in step.combinations]
    needed = {
        place
        for table, combination in zip(tables, step.combinations, strict=True)
        if table.search is None
        for place in combination.categories
    }
    return tables, {place: Index.of(coded[place]) for place in sorted(needed)}


def _as_keys(hashes: Array) -> Array:
    return hashes.astype(np.int64).view(np.uint64)


def _as_list(combination: Combination) -> Table:
    powers = range(len(combination.inputs) + 1, 1, -1)
    return _table(
        combination,
        [pow(MULTIPLIER, power, 2**64) for power in powers],
        Index.of(combination.keys),
        combination.values,
    )


def _as_grid(combination: Combination, coded: dict[int, Array]) -> Table | None:
    """Return None if the grid would be large, or would leave out some key."""
    if not set(combination.categories) <= coded.keys():
        return None
    no_or_yes = np.array([0, MULTIPLIER], np.uint64)
    terms = zip(combination.inputs.tolist(), combination.kinds.tolist(), strict=True)
    axes = [coded[place] if kind == Term.HASH else no_or_yes for place, kind in terms]
    shape, known = list(map(len, axes)), combination.keys
    most = min(max(_FEW_CELLS, _CELLS_PER_KEY * len(known)), _MOST_CELLS)
    if math.prod(shape) > most:
        return None

    keys, is_possible = np.zeros(1, np.uint64), np.ones(1, bool)
    for axis in axes:
        keys = np.add.outer(keys, axis).ravel() * np.uint64(MULTIPLIER)
        is_possible = np.outer(is_possible, axis != np.uint64(LAST_KEY)).ravel()
    rows = np.searchsorted(known, keys)
    rows[(known[rows] != keys) | ~is_possible] = len(known) - 1
    if not np.bincount(rows)[:-1].all():
        return None
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return _table(combination, strides, None, combination.values[rows])


def _table(
    combination: Combination, weights: list[int], index: Index | None, values: Array
) -> Table:
    terms = np.empty(len(weights), _TERM)
    terms["weight"], terms["constant"] = weights, combination.constants
    terms["input"], terms["kind"] = combination.inputs, combination.kinds
    n_rows, width = values.shape
    padded = np.zeros((n_rows, round_up(width, 4)), np.uint8)
    padded[:, :width] = values
    return Table(terms, index, padded.view("<u4").astype(np.uint32, copy=False), width)
