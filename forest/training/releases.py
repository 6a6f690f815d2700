"""What differs between releases of scikit-learn in how trees are grown."""

import platform
import re
from typing import NamedTuple

import sklearn

_TESTED = ("1.6.0", "1.9.1", "1.10.0")


class Rules(NamedTuple):
    #: Feature values that are no further apart count as equal.
    tolerance: float
    #: Sample weights are the chances of being drawn, and do not multiply the counts.
    draws_by_weight: bool
    #: A random split draws the side for missing values before its threshold.
    draws_side_first: bool
    #: Earlier releases treat missing values in ways that depend on the order in which
    #: an unstable sort left the rows.
    missing_is_reproducible: bool
    #: Other processors have fused multiply-add, which scikit-learn's builds may use.
    is_tested: bool


def _rules_of(version: str) -> Rules:
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return Rules(
        tolerance=1e-7 if release >= (1, 8) else 0.0,
        draws_by_weight=release >= (1, 9),
        draws_side_first=release >= (1, 10),
        missing_is_reproducible=release >= (1, 9),
        is_tested=version in _TESTED and platform.machine() in ("x86_64", "AMD64"),
    )


RULES = _rules_of(sklearn.__version__)
