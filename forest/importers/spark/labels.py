"""Find the values that Spark writes as a StringIndexer's labels.

It casts a column of any type to text, and does not record what the type was.
"""

import re
from datetime import date
from typing import Any

import numpy as np

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_REAL = re.compile(r"-?[0-9]{1,40}\.[0-9]{1,40}(E-?[0-9]{1,3})?|-?Infinity|NaN")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def codes_of(labels: list[str]) -> dict[Any, int]:
    """Give its index to each label, and to the value that it may stand for."""
    codes: dict[Any, int] = {label: code for code, label in enumerate(labels)}
    values = _values(labels)
    if len(set(values)) == len(values):
        for code, value in enumerate(values):
            for each in _spellings(value):
                codes.setdefault(each, code)
    return codes


def are_integers(labels: list[str]) -> bool:
    return all(map(_INTEGER.fullmatch, labels))


def _values(labels: list[str]) -> list[Any]:
    if are_integers(labels):
        return [int(label) for label in labels]
    if all(map(_REAL.fullmatch, labels)):
        return [float(label) for label in labels]
    if set(labels) <= {"true", "false"}:
        return [label == "true" for label in labels]
    if all(map(_DATE.fullmatch, labels)):
        try:
            return [date.fromisoformat(label) for label in labels]
        except ValueError:
            return []
    return []


def _spellings(value: Any) -> list[Any]:
    """Return a value, and what it may be in a text file or a column of float32."""
    if isinstance(value, bool):
        return [value, str(value), str(value).upper()]
    if isinstance(value, int):
        # pandas makes floats of integers among which one is missing.
        return [value, f"{value}.0"]
    if not isinstance(value, float):
        return [value]
    if value != value:
        return []
    with np.errstate(all="ignore"):
        narrow = np.float32(value)
    spellings: list[Any] = [value, str(value)]
    if float(str(narrow)) == value:
        spellings.append(float(narrow))
    if value.is_integer():
        spellings.append(str(int(value)))
    return spellings
