"""Conformal prediction intervals, calibrated on out-of-bag rows.

Each row has a *band*: a low quantile, the median and a high quantile. A row's *score*
is the factor by which its band must be stretched about the median to reach its target.
The interval of a given coverage is the band, stretched by that quantile of the scores.
So one list of scores serves every coverage, and the intervals are nested.

Stored scores depend on the constants here, which are therefore part of the file format.
"""

import math
from typing import Any

import numpy as np

from forest._arrays import Floats
from forest.core.quantiles import Calibration, WhyUncalibrated, check_coverage
from forest.predict.pooling import Request, Rule

# A row is out of the bag of only a third of the trees. Under NumPy's usual rule its
# band would be narrower than a new row's, and the intervals would come out too wide.
BAND = Request.of((0.1, 0.5, 0.9), Rule.UNBIASED)
# Each side reaches further by this share of the whole band, since one side is often 0.
_SHARE_OF_WIDTH = 0.1
_SHARE_OF_TYPICAL_ERROR = 0.1
# Many rows of a discrete target lie exactly on an end, and must not fall just outside.
_ROUNDING_UP = 1 + 2.0**-50

_REASONS: dict[WhyUncalibrated | None, str] = {
    "no bootstrap": "every tree was trained on every row. Fit it with bootstrap=True "
    "and enough trees",
    "no training rows": "quantile-forest does not keep its training rows. Fit forest's "
    "estimator of the same name instead",
    "other rows": "some of its trees were trained on other data or weights, before a "
    "warm start. Fit it again with warm_start=False",
}


def calibrate(bands: Floats, y: Floats) -> Calibration:
    """Score the out-of-bag `BAND` of each row. `y` has a column for each output."""
    errors = y - bands[:, :, 1]
    typical = [np.median(each[each > 0]) if each.any() else 1 for each in abs(errors.T)]
    # The second term keeps the scores finite.
    least_reach = np.maximum(
        _SHARE_OF_TYPICAL_ERROR * np.array(typical), 1e-100 * abs(errors).max(axis=0)
    )
    reaches = _reaches(bands, least_reach)
    scores = errors / np.where(errors < 0, reaches[:, :, 0], reaches[:, :, 1])
    return Calibration(least_reach=least_reach, scores=np.sort(abs(scores.T), axis=1))


class Interval:
    """Turns each row's `BAND` into the interval of one coverage."""

    def __init__(
        self,
        calibration: Calibration | None,
        why_uncalibrated: WhyUncalibrated | None,
        coverage: Any,
    ) -> None:
        coverage = check_coverage(coverage)
        if calibration is None:
            raise ValueError(
                "Intervals are calibrated on out-of-bag rows, and this model has none: "
                f"{_REASONS[why_uncalibrated]}."
            )
        n_rows = calibration.scores.shape[1]
        rank = math.ceil((n_rows + 1) * coverage)
        if rank > n_rows:
            raise ValueError(
                f"A coverage of {coverage} is too high for a model with {n_rows:,} "
                f"out-of-bag rows, which can vouch for at most {n_rows}/{n_rows + 1}."
            )
        self._least_reach = calibration.least_reach
        self._stretch = calibration.scores[:, rank - 1 : rank] * _ROUNDING_UP

    def ends(self, bands: Floats) -> Floats:
        """Return an array of shape (n_rows, n_outputs, 2)."""
        return bands[:, :, 1:2] + self._stretch * _reaches(bands, self._least_reach)


def _reaches(bands: Floats, least_reach: Floats) -> Floats:
    """Return the signed distance from the median to each end of an unstretched band."""
    low, high = bands[:, :, :1], bands[:, :, 2:]
    further = _SHARE_OF_WIDTH * (high - low) + least_reach[:, np.newaxis]
    return np.concatenate([low - further, high + further], axis=2) - bands[:, :, 1:2]
