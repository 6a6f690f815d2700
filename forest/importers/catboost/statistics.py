"""Work out CatBoost's counters and target statistics (its "CTRs") from their counts."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from forest._arrays import Array
from forest.core.combinations import LAST_KEY
from forest.errors import UnsupportedModelError, require

Document: TypeAlias = dict[str, Any]

# In the order of their numbers in a binary file
KINDS = (
    "Borders",
    "Buckets",
    "BinarizedTargetMeanValue",
    "FloatTargetMeanValue",
    "Counter",
    "FeatureFreq",
)
_COUNTERS = KINDS[4:]
_SEVERAL_TARGETS = (
    "MultiRMSE",
    "MultiRMSEWithMissingValues",
    "MultiLogloss",
    "MultiCrossEntropy",
    "SurvivalAft",
    "PythonUserDefinedMultiTarget",
)


@dataclass(frozen=True)
class Counts:
    """What training counted for each key of one combination of features.

    A row of `counts` has a count for each class of the target, a sum and a count for
    a mean, or one count for a counter, which is a share of `total`.
    """

    keys: Array
    counts: Array
    total: int

    def of(self, keys: Array) -> Array:
        """Return the rows for ascending keys, which include all of this table's."""
        rows = np.zeros((len(keys), self.counts.shape[1]))
        rows[np.searchsorted(keys, self.keys)] = self.counts
        return rows


def compute(statistic: Document, counts: Array, total: int) -> Array:
    """Return a statistic for each row of counts, in float32 as CatBoost does."""
    kind, border = statistic["ctr_type"], statistic["target_border_idx"]
    if kind not in KINDS:
        raise UnsupportedModelError(f"CatBoost's CTR type {kind!r} is not supported.")
    if kind in _COUNTERS:
        [part], whole = counts.T, total
    elif kind.endswith("MeanValue"):
        part, whole = counts.T
    else:
        n_classes = counts.shape[1]
        require(0 <= border < n_classes, "a statistic counts a class that is not there")
        # With two classes, Borders counts the second whatever its border says.
        above = slice(border + 1 if n_classes > 2 else 1, None)
        part = counts[:, border] if kind == "Buckets" else counts[:, above].sum(axis=1)
        whole = counts.sum(axis=1)
    with np.errstate(all="ignore"):
        prior, prior_weight, shift, scale = (
            np.float32(float(statistic[name]))
            for name in ("prior_numerator", "prior_denomerator", "shift", "scale")
        )
        share = (np.float32(part) + prior) / (np.float32(whole) + prior_weight)
        return np.asarray((share + shift) * scale)


def counts_in_json(document: Document, loss: str | None) -> dict[str, Counts]:
    """Return the tables of counts by their identifiers."""
    _refuse_lost_tables(document, loss)
    tables = {}
    for identifier, table in (document.get("ctr_data") or {}).items():
        cells, stride = table["hash_map"], table["hash_stride"]
        require(1 < stride <= len(cells), "a table of counts is empty")
        keys = np.array(list(map(int, cells[::stride])), np.uint64)
        counts = np.array([cells[at::stride] for at in range(1, stride)], np.float64).T
        require(len(keys) == len(counts), "a table of counts is cut off")
        # CatBoost also writes one of its table's empty places.
        is_used = keys != np.uint64(LAST_KEY)
        total = int(table["counter_denominator"])
        tables[identifier] = Counts(keys[is_used], counts[is_used], total)
    return tables


def _refuse_lost_tables(document: Document, loss: str | None) -> None:
    """JSON names a table by its features and kind, but not by its target's classes."""
    options = document.get("model_info", {}).get("params", {}).get("cat_feature_params")
    may_differ = loss in _SEVERAL_TARGETS or _bins_target_in_two_ways(options or {})
    statistics = document["features_info"].get("ctrs") or ()
    for _, group in groupby(statistics, lambda statistic: statistic["identifier"]):
        sharing = list(group)
        settings = {
            (
                each["target_border_idx"],
                each["prior_numerator"],
                each["prior_denomerator"],
            )
            for each in sharing
        }
        is_repeated = len(settings) < len(sharing)
        counts_target = sharing[0]["ctr_type"] not in _COUNTERS
        if len(sharing) > 1 and counts_target and (may_differ or is_repeated):
            raise UnsupportedModelError(
                "This CatBoost model counts its categories against several targets, or "
                "several binnings of one, and its JSON keeps the counts of only one. "
                "Save it as .cbm instead."
            )


def _bins_target_in_two_ways(options: Document) -> bool:
    lists = [options.get(name) or () for name in ("simple_ctrs", "combinations_ctrs")]
    for wanted in [*lists, *(options.get("per_feature_ctrs") or {}).values()]:
        ways = {
            (each["ctr_type"], str(each.get("target_binarization"))) for each in wanted
        }
        if len(ways) > len(dict(ways)):
            return True
    return False
