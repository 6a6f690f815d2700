"""What XGBoost saves beside its trees: the wrapper's settings, and the rounds.

Settings are keyed as a wrapper writes them under the attribute "scikit_learn".
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from forest._arrays import Array
from forest.errors import UnsupportedModelError, require
from forest.importers import _ubjson
from forest.importers._common import Rounds, as_names, count_rounds

Document: TypeAlias = dict[str, Any]


def installed_release() -> list[int]:
    import xgboost

    return list(map(int, xgboost.__version__.split(".")[:2]))


def document_of(booster: Any) -> Document:
    """Have a `Booster` save itself, in the best form that its release has."""
    if installed_release() >= [1, 6]:
        return _ubjson.decode(bytes(booster.save_raw("ubj")))
    if installed_release() < [1, 0]:
        raise UnsupportedModelError(
            "Expected XGBoost 1.0 or later. Save the model, load it with a release "
            "from 1.0 to 3.0, and convert it there."
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        booster.save_model(str(path))
        document: Document = json.loads(path.read_bytes())
    learner, names = document["learner"], list(booster.feature_names or ())
    # Before 1.4 the names are not saved, and those of an array's columns are made up.
    if names != [f"f{index}" for index in range(len(names))]:
        learner["feature_names"] = names
    if installed_release() < [1, 2]:
        # Its JSON has six decimals. Its binary format begins with the exact number.
        exact = np.frombuffer(booster.save_raw().removeprefix(b"binf"), "<f4", 1)
        learner["learner_model_param"]["base_score"] = str(exact[0])
    return document


def settings_of(wrapper: Any) -> Document:
    kind = "classifier" if hasattr(wrapper, "predict_proba") else "regressor"
    settings = {"_estimator_type": kind, "missing": wrapper.missing}
    if hasattr(wrapper, "_le"):
        settings["_le"] = {"classes_": wrapper._le.classes_}
    if "best_ntree_limit" in vars(wrapper):
        settings["best_ntree_limit"] = wrapper.best_ntree_limit
    return settings


def is_monotonic(booster: Any) -> bool:
    """The constraints are in a Booster's configuration, which its files leave out."""
    return bool(re.search(r'"monotone_constraints": *"[^"]*1', booster.save_config()))


def saved_settings(document: Document) -> Document | None:
    """Return the settings in a wrapper's file, or None for a Booster's."""
    text = document["learner"]["attributes"].get("scikit_learn")
    return None if text is None else dict(json.loads(text))


def is_classifier(settings: Document) -> bool | None:
    if "_estimator_type" in settings:
        return settings["_estimator_type"] == "classifier"
    # Before 1.4 there is only the name of the class, which may be a subclass.
    return "n_classes_" in settings if "type" in settings else None


def labels_of(settings: Document) -> Array | None:
    """Before 1.6, a classifier encodes its labels itself."""
    if "_le" not in settings:
        return None
    labels = settings["_le"]["classes_"]
    return labels if isinstance(labels, np.ndarray) else as_names(labels)


def count_trees(
    document: Document,
    model: Document,
    settings: Document | None,
    rounds: Rounds,
    n_margins: int,
) -> int:
    """Count the trees of the rounds asked for, or else those that its writer uses."""
    attributes, n_trees = document["learner"]["attributes"], len(model["trees"])
    best = attributes.get("best_iteration")
    if rounds is None and settings is not None and document["version"] < [1, 4]:
        limit = int(settings.get("best_ntree_limit", 0))
        require(limit >= 0, "its best iteration is negative")
        return limit * n_margins or n_trees
    if rounds is None and (settings is None or best is None):
        return n_trees
    bounds = _round_bounds(model, attributes | (settings or {}), n_margins)
    n_rounds, n_best = len(bounds) - 1, None
    if best is not None:
        require(int(best) >= 0, "its best iteration is negative")
        n_best = min(int(best) + 1, n_rounds)
    return int(bounds[count_rounds(rounds or "best", n_rounds, n_best)])


def _round_bounds(model: Document, notes: Document, n_margins: int) -> Sequence[int]:
    if "iteration_indptr" in model:
        return model["iteration_indptr"]
    n_trees = len(model["trees"])
    # Before 1.6, the number of parallel trees has to be worked out.
    if "num_parallel_tree" in model["gbtree_model_param"]:
        n_parallel = int(model["gbtree_model_param"]["num_parallel_tree"])
    elif n_margins > 1:
        n_parallel = list(model["tree_info"]).index(1)
    elif "best_ntree_limit" in notes:
        n_parallel = int(notes["best_ntree_limit"]) // (
            int(notes["best_iteration"]) + 1
        )
    elif notes.get("type") in ("XGBRFClassifier", "XGBRFRegressor"):
        n_parallel = n_trees
    else:
        n_parallel = int(notes.get("num_parallel_tree") or 1)
    require(n_parallel > 0, "a round has no trees")
    return [*range(0, n_trees, n_parallel * n_margins), n_trees]
