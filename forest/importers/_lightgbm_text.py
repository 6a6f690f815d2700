"""Split LightGBM's text into fields, and settle what its early releases meant."""

import json
import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forest.errors import UnsupportedModelError, require

Fields: TypeAlias = dict[str, str]

_RENAMED = {"xentropy": "cross_entropy", "xentlambda": "cross_entropy_lambda"}
# Bits of a split's decision_type
_DEFAULT_LEFT, _ZERO_IS_MISSING = 2, 4


class ModelText(NamedTuple):
    """The parts of a model's text, as keys and values."""

    header: Fields
    trees: list[Fields]
    declared_categorical: list[int]
    category_lists: list[list[Any]]
    is_monotonic: bool
    has_end_mark: bool  # written since 2.2

    @property
    def zero(self) -> float:
        """The size up to which LightGBM reads a value as zero. 2.0.12 lowered it."""
        return float(np.float32(1e-35 if "version" in self.header else 1e-15))

    @property
    def lists_categories(self) -> bool:
        """Before 2.0.5, the threshold of a categorical split is its one category."""
        return "has_categorical" not in self.trees[0]


def parse(content: str) -> ModelText:
    end = re.search(r"\n(end of trees|\nfeature importances:)", content)
    if end is None:
        raise ValueError("It ends before its trees do.")
    first, *blocks = re.split(r"(?<=\n)(?=Tree=)", content[: end.start() + 1])
    header, trees = _fields(first), list(map(_fields, blocks))
    if "tree_sizes" in header:
        require(
            list(map(len, blocks)) == list(map(int, header["tree_sizes"].split())),
            "its trees do not have the sizes that its header lists",
        )
    tail, has_end_mark = content[end.end() :], end[1] == "end of trees"
    _, has_parameters, last = tail.rpartition("end of parameters\n")
    _, has_lists, lists = last.rpartition("\npandas_categorical:")
    # Only Python writes the lists.
    require(
        has_lists
        or (has_parameters and not last.strip())
        or (not has_end_mark and _rates_every_feature(tail, trees)),
        "it is cut off after its trees",
    )
    if "version" not in header:
        _restate_earliest(header, trees)
    if header.get("objective") in _RENAMED:
        header["objective"] = _RENAMED[header["objective"]]
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]", tail, re.MULTILINE)
    return ModelText(
        header,
        trees,
        list(map(int, declared[1].split(","))) if declared else [],
        (json.loads(lists) if has_lists else None) or [],
        is_monotonic="1" in header.get("monotone_constraints", "")
        or bool(re.search(r"\n\[monotone_constraints: [-0,]*1", tail)),
        has_end_mark=has_end_mark,
    )


def predicts_leaves_as_they_are(text: ModelText, *, most: float) -> bool:
    """Tell whether an early release left out the link, which gives at most `most`."""
    if text.header.get("objective") == "poisson" and "leaf_parent" in text.trees[0]:
        return True  # before 2.0.7
    if "average_output" not in text.header or text.header.get("version", "v2") != "v2":
        return False
    # Up to 2.2.2, the leaves of a forest hold predictions, and not margins.
    if not text.has_end_mark:
        return True
    values = [float(v) for tree in text.trees for v in tree["leaf_value"].split()]
    if all(0 <= value <= most for value in values):
        raise UnsupportedModelError(
            "This random forest of LightGBM 2.2 does not say whether its leaves hold "
            "predictions, as up to 2.2.2, or margins, as in 2.2.3. Train it again with "
            "a later release."
        )
    return False


def _fields(lines: str) -> Fields:
    return dict(line.partition("=")[::2] for line in lines.split("\n"))


def _rates_every_feature(importances: str, trees: list[Fields]) -> bool:
    """Before 2.2, a file ends with a line for each feature that has brought a gain."""
    gainful = {
        feature
        for tree in trees
        for feature, gain in zip(
            tree["split_feature"].split(), tree["split_gain"].split(), strict=True
        )
        if float(gain) > 0
    }
    is_list = re.fullmatch(r"\n(.*=\d+\n)*", importances)
    return bool(is_list) and importances.count("\n") > len(gainful)


def _restate_earliest(header: Fields, trees: list[Fields]) -> None:
    """Give the trees of a release before 2.0.12 the fields of a later one."""
    if "num_tree_per_iteration" not in header:
        raise UnsupportedModelError(
            "Expected a model of LightGBM 2.0.2 or later, got an earlier one."
        )
    for tree in trees:
        if tree["num_leaves"] == "1" and not tree.get("leaf_value"):
            tree["leaf_value"] = "0"
        if "has_categorical" in tree:
            keys = ("decision_type", "threshold", "default_value")
            splits = zip(*(map(float, tree[key].split()) for key in keys), strict=True)
            tree["decision_type"] = " ".join(str(_decision(*each)) for each in splits)


def _decision(is_categorical: float, threshold: float, default: float) -> int:
    """Before 2.0.5, each split has a default value that replaces zero and NaN."""
    if not is_categorical:
        return _ZERO_IS_MISSING | (_DEFAULT_LEFT if default <= threshold else 0)
    if default or threshold < 0:
        raise UnsupportedModelError(
            "A model of LightGBM before 2.0.5 is supported only if no category is "
            "negative and a missing category counts as category 0."
        )
    return 1
