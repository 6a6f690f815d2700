"""How a model reads its input: the rules that differ from one source to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from forest._arrays import Array, Floats, read_only
from forest._runtime.loading import cached_property
from forest.core.steps import AbsentEntry, Preprocessing, StoredNan
from forest.errors import UnsupportedModelError

MAX_FEATURES = 1 << 27

Precision = Literal["float32", "float64"]


@dataclass(frozen=True, eq=False)
class Categories:
    """The names that one column may hold, and the numbers that the trees see.

    Attributes
    ----------
    names : array of shape (n_categories,)
        Matched by value. NaN is never a name: it is always missing.
    codes : float64 array of shape (n_categories,)
        The number for each name. NaN makes a name mean "missing".
    unseen : float or None
        The number for any other name, or None if such names raise an error.
    arrays_hold_codes : bool
        Whether only data frames hold names, and arrays the numbers themselves.
    allows_infinity : bool
        Whether an infinite number may stand as a name.
    is_partial : bool
        Whether the source may have kept only some names, or none. A category column
        that agrees with those then gives its own codes.
    knows_nan_and_none : bool
        Whether training saw NaN as well as the None that is among the names.
    """

    names: Array
    codes: Floats
    unseen: float | None = np.nan
    arrays_hold_codes: bool = False
    allows_infinity: bool = True
    is_partial: bool = False
    knows_nan_and_none: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", read_only(self.names))
        object.__setattr__(self, "codes", read_only(self.codes, np.float64))
        if self.names.ndim != 1 or self.names.shape != self.codes.shape:
            raise ValueError("Categories need one code for each name.")

    def agrees_with(self, declared: tuple[object, ...]) -> bool:
        """Tell whether these categories have a known name at each known code."""
        known = set(zip(self.codes.tolist(), self.names.tolist(), strict=True))
        matched = {code for code, _ in known.intersection(enumerate(declared))}
        return matched == set(self.codes.tolist())


@dataclass(frozen=True, eq=False)
class Schema:
    """The features that the trees take, and what their values mean.

    They are the user's columns too, unless there is `preprocessing`.

    Attributes
    ----------
    n_features : int
    feature_names : tuple of str or None
    precision : {"float32", "float64"}
        Values are rounded to this type before anything else looks at them.
    allows_nan, allows_infinity : bool
        Whether such a value is accepted. A value too large for `precision` is
        infinite.
    absent_entry : {"zero", "missing", "refused"}
        What an entry that a sparse matrix does not store means. With "refused" the
        model takes no sparse input.
    stored_nan : {"missing", "highest", "refused"}
        What a NaN in a sparse matrix means. With "highest" it is above every
        threshold, even an infinite one.
    missing_ranges : float64 array of shape (n_features, 2) or None
        For each feature, the closed range of values that are missing besides NaN.
        A range of NaNs is empty.
    categories : mapping from feature number to Categories
    integer_arrays_as_float32 : bool
        Whether an array of integers is rounded to float32 whatever `precision` is.
    category_lists : tuple of Categories
        For a source that does not record which columns its names belong to. A frame
        with exactly this many category columns takes them in order, in place of
        `categories`.
    spaces_as_underscores : bool
        Whether the source wrote an underscore for each space in `feature_names`.
    preprocessing : Preprocessing or None
    members : tuple of Schema
        For a model of several layouts, the ways in which they read the same columns.
        Only the number and names of this schema's own features then count.
    none_is_missing : bool
        Whether None in a dict or among objects is a null. It is not stored.
    object_arrays_as_float32 : bool
        Whether an array of objects is rounded to float32. It is not stored, since
        `forest.load` can tell it from the model's source.
    """

    n_features: int
    feature_names: tuple[str, ...] | None = None
    precision: Precision = "float32"
    allows_nan: bool = True
    allows_infinity: bool = True
    absent_entry: AbsentEntry = "zero"
    stored_nan: StoredNan = "missing"
    missing_ranges: Floats | None = None
    categories: Mapping[int, Categories] = field(default_factory=dict)
    integer_arrays_as_float32: bool = False
    category_lists: tuple[Categories, ...] = ()
    spaces_as_underscores: bool = False
    preprocessing: Preprocessing | None = None
    members: "tuple[Schema, ...]" = ()
    none_is_missing: bool = field(default=False, metadata={"stored": False})
    object_arrays_as_float32: bool = field(default=False, metadata={"stored": False})

    def __post_init__(self) -> None:
        if not 1 <= self.n_features <= MAX_FEATURES:
            raise UnsupportedModelError(
                f"A model may have from 1 to {MAX_FEATURES:,} features, "
                f"this one has {self.n_features:,}."
            )
        for value, choices in (
            (self.precision, get_args(Precision)),
            (self.absent_entry, get_args(AbsentEntry)),
            (self.stored_nan, get_args(StoredNan)),
        ):
            if value not in choices:
                raise ValueError(f"Expected one of {choices}, got {value!r}.")
        names = self.feature_names
        if names is not None and len(names) != self.n_features:
            raise ValueError(f"Expected {self.n_features} names, got {len(names)}.")
        if not all(0 <= feature < self.n_features for feature in self.categories):
            raise ValueError("Categories are given for a feature that does not exist.")
        if self.missing_ranges is not None:
            ranges = read_only(self.missing_ranges, np.float64)
            if ranges.shape != (self.n_features, 2):
                raise ValueError("Expected one missing range for each feature.")
            object.__setattr__(self, "missing_ranges", ranges)
        if self.preprocessing and len(self.preprocessing.outputs) != self.n_features:
            raise ValueError("Expected the preprocessing to give every feature.")
        for member in self.members:
            if (
                member.members
                or member.n_columns != self.n_features
                or self.preprocessing
            ):
                raise ValueError("Expected every member to read the same columns.")

    @property
    def n_columns(self) -> int:
        """The number of columns in the user's input."""
        return self.preprocessing.n_columns if self.preprocessing else self.n_features

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The names of the columns in the user's input."""
        source = self.preprocessing
        return source.column_names if source else self.feature_names

    @cached_property
    def reads_arrays_as_given(self) -> bool:
        """Whether the numbers in an array are the features themselves."""
        if self.members:
            return all(member.reads_arrays_as_given for member in self.members)
        return self.preprocessing is None and all(
            categories.arrays_hold_codes for categories in self.categories.values()
        )

    @property
    def reads_codes(self) -> bool:
        """Whether the source takes a category column's codes where it has no names."""
        # Stored models do not say so, but these rules mark out LightGBM and XGBoost.
        absent_entry = (self.preprocessing or self).absent_entry
        return self.integer_arrays_as_float32 or absent_entry == "missing"

    def label(self, column: int) -> str | int:
        """Return a column's name, or its position if it has none."""
        return column if self.column_names is None else self.column_names[column]
