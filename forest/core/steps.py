"""A Pipeline's preprocessing as plain data. `forest.transforms` gives it meaning.

Steps read and write numbered slots. The raw columns fill the first slots, and each
step's outputs take the next ones. Slots have no fixed dtype because, as in
scikit-learn, the type in which a step computes depends on the input of each call.
"""

import sys
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from forest._arrays import Array, Floats, Ints, read_only
from forest.core._fields import freeze_bounds, freeze_floats, freeze_indices
from forest.errors import UnsupportedModelError, require

MAX_SLOTS = 1 << 24
MAX_DEPTH = 256  # the steps that one column goes through

AbsentEntry = Literal["zero", "missing", "refused"]
StoredNan = Literal["missing", "highest", "refused"]
# What a step returns its columns in. Only a pandas frame keeps and shows their dtypes.
Container = Literal["array", "pandas", "polars"]
# The cells that an imputer fills: "any" is NaN and None, "marker" a value of its own.
Gaps = Literal["nan", "none", "any", "marker"]
# What an imputer converts its input to.
Reading = Literal["floats", "given", "objects"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """A transformation of the numbered columns (slots) in `inputs`."""

    inputs: Ints
    container: Container = "array"

    def __post_init__(self) -> None:
        require(len(freeze_indices(self, "inputs", MAX_SLOTS)), "a step has no input")
        require(self.container in get_args(Container), "a container is unknown")
        self._check(len(self.inputs))

    def _check(self, n_inputs: int) -> None:
        require(False, "a step has an unknown type")

    @property
    def n_outputs(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Step):
    """Put groups of columns side by side. `ends` says where each group ends.

    With `keeps_sparse`, as in a FeatureUnion, a sparse part makes the result sparse.
    """

    ends: Ints
    is_sparse: bool
    keeps_sparse: bool = False

    def _check(self, n_inputs: int) -> None:
        ends = freeze_indices(self, "ends", n_inputs + 1)
        require(
            n_inputs in ends[-1:] and (np.diff(ends, prepend=0) > 0).all(),
            "the parts of a join do not fit its inputs",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Step):
    """Keep the inputs at these places."""

    kept: Array
    needs_finite: bool

    def _check(self, n_inputs: int) -> None:
        freeze_indices(self, "kept", n_inputs)

    @property
    def n_outputs(self) -> int:
        return len(self.kept)


@dataclass(frozen=True, eq=False, kw_only=True)
class Impute(Step):
    """Fill missing values in the `kept` inputs, then flag those in `flagged`."""

    reading: Reading
    gaps: Gaps
    marker: int | float | str = 0
    # A Python number takes the dtype of the array that it meets; a float64 does not.
    marker_is_float64: bool = False
    kept: Array
    fills: Array
    flagged: Array

    def _check(self, n_inputs: int) -> None:
        require(
            self.reading in get_args(Reading) and self.gaps in get_args(Gaps),
            "an imputer has unknown settings",
        )
        require(_fits_a_float(self.marker), "a missing-value marker is too large")
        freeze_indices(self, "flagged", n_inputs)
        n_kept = len(freeze_indices(self, "kept", n_inputs))
        require(
            len(freeze_cells(self, "fills")) == n_kept,
            "an imputer needs a fill value for each column",
        )

    @property
    def n_outputs(self) -> int:
        return len(self.kept) + len(self.flagged)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scale(Step):
    """Subtract, divide, multiply, add and clip, rounding after each one.

    With `rounds_constants`, the constants first take the dtype of the input.
    """

    subtract: Array | None = None
    divide: Array | None = None
    multiply: Array | None = None
    add: Array | None = None
    clip: Floats | None = None
    rounds_constants: bool = False

    def _check(self, n_inputs: int) -> None:
        for name in ("subtract", "divide", "multiply", "add"):
            if getattr(self, name) is not None:
                freeze_floats(self, name, n_inputs)
        if self.clip is not None:
            freeze_floats(self, "clip", 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weigh(Step):
    """Multiply by one of a ColumnTransformer's weights."""

    weight: int | float
    weight_is_float64: bool = False

    def _check(self, n_inputs: int) -> None:
        require(abs(self.weight) < 2**53, "a weight is out of range")


@dataclass(frozen=True, eq=False, kw_only=True)
class Binarize(Step):
    """Give 1 above the threshold and 0 elsewhere."""

    threshold: float
    threshold_is_float64: bool = False

    def _check(self, n_inputs: int) -> None:
        require(np.isfinite(self.threshold), "a threshold is not finite")


@dataclass(frozen=True, eq=False, kw_only=True)
class Bin(Step):
    """Count the edges at or below each value. Input ``i``'s begin at ``bounds[i]``."""

    edges: Floats
    bounds: Ints
    dtype: Literal["float32", "float64"] | None = None

    def _check(self, n_inputs: int) -> None:
        require(self.dtype in ("float32", "float64", None), "a dtype is unknown")
        n_edges = len(freeze_floats(self, "edges", np.size(self.edges)))
        freeze_bounds(self, "bounds", n_edges, n_inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Encode(Step):
    """Replace one input by the row of a table that belongs to its category.

    Attributes
    ----------
    names : array of shape (n_names,)
        Matched by value. None can be one of them, NaN cannot.
    width : int
    bounds, columns, values : arrays
        The table, as CSR. After the names' rows come one for NaN and one for
        everything else.
    dtype : str or None
        The output's, if it is not the input's.
    is_sparse : bool
    knows_nan, refuses_unseen, allows_infinity : bool
    tells_none : bool
        Whether None, unless it is a name, is an unseen category rather than NaN.
    none_as_nan : bool
        Whether None is NaN even in a column of objects.
    refuses_missing : bool
        Whether NaN raises an error, whatever happens to unseen categories.
    labels : array or None
        If given, the outputs are the cells at the table's values, and may be text.
    """

    names: Array
    width: int
    bounds: Ints
    columns: Ints
    values: Floats
    dtype: str | None = "float64"
    is_sparse: bool = False
    knows_nan: bool = True
    refuses_unseen: bool = False
    allows_infinity: bool = False
    tells_none: bool = False
    none_as_nan: bool = False
    refuses_missing: bool = False
    labels: Array | None = None

    def _check(self, n_inputs: int) -> None:
        require(self.dtype in _REAL_DTYPES, "a dtype is unknown")
        n_entries = len(freeze_indices(self, "columns", self.width))
        require(
            n_inputs == 1 and 0 <= self.width <= n_entries + 1,
            "an encoder has the wrong shape",
        )
        freeze_floats(self, "values", n_entries)
        object.__setattr__(self, "names", read_only(self.names))
        require(self.names.ndim == 1, "the names of categories are not a list")
        require(all(map(_fits_a_float, self.names)), "a category is too large")
        freeze_bounds(self, "bounds", n_entries, len(self.names) + 2)
        if self.labels is not None:
            places = np.arange(len(freeze_cells(self, "labels")))
            require(np.isin(self.values, places).all(), "a value has no label")

    @property
    def n_outputs(self) -> int:
        return self.width


@dataclass(frozen=True, eq=False, kw_only=True)
class Preprocessing:
    """The steps that turn a user's raw columns into the features of the trees.

    Attributes
    ----------
    n_columns : int
    column_names : tuple of str or None
    steps : tuple of Step
    outputs : int32 array of shape (n_features,)
        The slot behind each feature.
    absent_entry, stored_nan : str
        How the final estimator treats a sparse result, as in `Schema`. The schema's
        own rules apply to blocks of features, which can be sparse when that result
        is not.
    """

    n_columns: int
    column_names: tuple[str, ...] | None = None
    steps: tuple[Step, ...]
    outputs: Array
    absent_entry: AbsentEntry = "zero"
    stored_nan: StoredNan = "missing"

    def __post_init__(self) -> None:
        names = self.column_names
        require(self.n_columns > 0, "it has no columns")
        require(names is None or len(names) == self.n_columns, "a column has no name")
        require(
            self.absent_entry in get_args(AbsentEntry)
            and self.stored_nan in get_args(StoredNan),
            "the settings for sparse input are unknown",
        )
        n_slots = self.n_columns + sum(step.n_outputs for step in self.steps)
        if n_slots > MAX_SLOTS:
            raise UnsupportedModelError(
                f"The steps of a Pipeline may have {MAX_SLOTS:,} columns in all, "
                f"these have {n_slots:,}."
            )
        freeze_indices(self, "outputs", n_slots)
        self._check_order(n_slots)

    def _check_order(self, n_slots: int) -> None:
        depths, start = np.zeros(n_slots, np.int16), self.n_columns
        for step in self.steps:
            require(step.inputs.max() < start, "a step reads from a later one")
            depth = depths[step.inputs].max() + 1
            if depth > MAX_DEPTH:
                raise UnsupportedModelError(
                    f"A Pipeline may have {MAX_DEPTH} steps one after another, "
                    "this one has more."
                )
            depths[start : start + step.n_outputs] = depth
            start += step.n_outputs


_REAL_DTYPES = {None, *(np.dtype(char).name for char in "?bBhHiIqQefd")}


def _fits_a_float(cell: Any) -> bool:
    return not isinstance(cell, int) or abs(cell) <= sys.float_info.max


def freeze_cells(owner: Any, name: str) -> Array:
    cells = read_only(getattr(owner, name), object)
    require(
        cells.ndim == 1 and all(isinstance(c, str | int | float | None) for c in cells),
        f"{name} must hold text and numbers",
    )
    require(all(map(_fits_a_float, cells)), f"one of the {name} is too large")
    object.__setattr__(owner, name, cells)
    return cells
