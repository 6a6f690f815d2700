"""Tell when two records hold the same data."""

from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass

import numpy as np


def fingerprint(value: object) -> Hashable:
    """Return a key that is equal for records with the same types and values."""
    if is_dataclass(value):
        parts = (fingerprint(getattr(value, field.name)) for field in fields(value))
        return type(value).__name__, *parts
    if isinstance(value, np.ndarray):
        cells = (
            fingerprint(value.tolist()) if value.dtype == object else value.tobytes()
        )
        return value.dtype.str, value.shape, cells
    if isinstance(value, Mapping):
        return fingerprint(sorted(value.items()))
    if isinstance(value, tuple | list):
        return tuple(map(fingerprint, value))
    return repr(value)  # which tells 1 from 1.0, and makes NaN equal itself
