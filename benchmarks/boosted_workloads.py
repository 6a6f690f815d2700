"""The XGBoost, LightGBM and CatBoost models that are timed, and their peers."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from benchmarks.peers import PEERS, Peer, Predict
from benchmarks.workloads import CHECKED_ROWS, ROOT, Workload, real_data

CACHE = ROOT / ".benchmarks" / "boosted"

_LONG = {"n_estimators": 500, "learning_rate": 0.05}
# The data, whether its text columns are categories, and the settings of training
_RECIPES: dict[str, tuple[str, bool, dict[str, Any]]] = {
    "xgb-flights": ("flights", False, _LONG),
    "lgb-flights": ("flights", False, _LONG | {"num_leaves": 63}),
    "xgb-flights-categories": ("flights", True, _LONG),
    "lgb-flights-categories": ("flights", True, _LONG | {"num_leaves": 63}),
    "xgb-adult-categories": ("adult", True, _LONG),
    "lgb-adult-categories": ("adult", True, _LONG),
    "xgb-letter": ("letter", False, {}),
    "lgb-letter": ("letter", False, {}),
    "cat-flights": ("flights", False, {"n_estimators": 1000, "depth": 6}),
}
NAMES = tuple(_RECIPES)


@dataclass(frozen=True)
class Boosted(Workload):
    """`rows` holds codes. With categories, `frame` holds the same rows by name."""

    file: Path
    frame: Any = None

    @property
    def library(self) -> str:
        return self.name.partition("-")[0]

    @property
    def checked_rows(self) -> Any:
        return (self.rows if self.frame is None else self.frame)[:CHECKED_ROWS]


def load(name: str) -> Boosted:
    data, has_categories, settings = _RECIPES[name]
    X, y, rows = real_data(data)
    if not has_categories:
        return train(name, X, y, rows, settings)
    frame = _as_frame(data, rows)
    is_category = (frame.dtypes == "category").to_numpy()
    rows[(rows < 0) & is_category] = np.nan
    return replace(train(name, _as_frame(data, X), y, rows, settings), frame=frame)


def train(name: str, X: Any, y: Any, rows: Any, settings: dict[str, Any]) -> Boosted:
    """Train with the library that the name starts with, or fetch from the cache."""
    library = name.partition("-")[0]
    pickled = CACHE / f"{name}.joblib"
    file = pickled.with_suffix({"xgb": ".json", "lgb": ".txt", "cat": ".cbm"}[library])
    if not pickled.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        model = _untrained(library)(random_state=0, **settings)
        model.fit(X, np.unique(y, return_inverse=True)[1])
        getattr(model, "booster_", model).save_model(file)
        joblib.dump(model, pickled.with_suffix(".part"))
        pickled.with_suffix(".part").replace(pickled)
    return Boosted(name, joblib.load(pickled), rows, file)


def _untrained(library: str) -> Any:
    if library == "xgb":
        from xgboost import XGBClassifier

        return partial(XGBClassifier, enable_categorical=True, n_jobs=1)
    if library == "lgb":
        from lightgbm import LGBMClassifier

        return partial(LGBMClassifier, verbose=-1, n_jobs=1)
    from catboost import CatBoostClassifier

    return partial(
        CatBoostClassifier, verbose=0, allow_writing_files=False, thread_count=1
    )


def _as_frame(data: str, rows: Any) -> Any:
    """Give the columns their names back, and the codes their categories."""
    original = pd.read_parquet(ROOT / "data" / f"{data}.parquet").drop(columns="target")
    frame = pd.DataFrame(rows, columns=original.columns)
    for name, column in original.select_dtypes(exclude="number").items():
        names = pd.Categorical(column).categories
        frame[name] = pd.Categorical.from_codes(frame[name].astype(int), names)
    return frame


def _load_source(workload: Any, path: Path) -> Predict:
    """Take the library's fastest call, which skips its wrapper's checks."""
    model = workload.model
    if workload.library == "xgb":
        return partial(model.get_booster().inplace_predict, validate_features=False)
    if workload.library == "lgb":
        return partial(model.booster_.predict, num_threads=1)
    return partial(model.predict_proba, thread_count=1)


def _load_onedal(workload: Any, path: Path) -> Predict:
    import daal4py

    daal4py.daalinit(1)
    predict: Predict = daal4py.mb.convert_model(workload.model).predict_proba
    return predict


def _build_onnx(workload: Any, path: Path) -> None:
    import onnx
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("X", FloatTensorType([None, workload.rows.shape[1]]))]
    if workload.library == "xgb":
        proto = onnxmltools.convert_xgboost(workload.model, initial_types=inputs)
    elif workload.library == "lgb":
        proto = onnxmltools.convert_lightgbm(
            workload.model, initial_types=inputs, zipmap=False
        )
    else:
        workload.model.save_model(path, format="onnx")
        proto = onnx.load(path)
        graph = proto.graph
        graph.input[0].name = graph.node[0].input[0] = "X"
        # Leave out the dictionary that it would build for each row.
        scores = graph.node.pop().input[0]
        graph.output[-1].CopyFrom(onnx.helper.make_tensor_value_info(scores, 1, None))
    path.write_bytes(proto.SerializeToString())


def _build_tl2cgen(workload: Any, path: Path) -> None:
    import tl2cgen
    from treelite import frontend

    is_xgboost = workload.library == "xgb"
    read = frontend.load_xgboost_model if is_xgboost else frontend.load_lightgbm_model
    options = {"parallel_comp": 32, "quantize": 1}
    tl2cgen.export_lib(read(workload.file), "gcc", path, options, nthread=1)


def _build_lleaves(workload: Any, path: Path) -> None:
    _load_lleaves(workload, path)


def _load_lleaves(workload: Any, path: Path) -> Predict:
    import lleaves

    model = lleaves.Model(str(workload.file))
    model.compile(cache=str(path))
    return partial(model.predict, n_jobs=1)


def peers_of(workload: Boosted) -> dict[str, Peer]:
    """List the peers that take a workload's model. YDF imports none of them."""
    package = {"xgb": "xgboost", "lgb": "lightgbm", "cat": "catboost"}[workload.library]
    peers = {"source": Peer(package, _load_source)}
    if workload.frame is not None:
        return peers
    peers["oneDAL"] = Peer("daal4py", _load_onedal)
    peers["ONNX Runtime"] = Peer(
        "onnxruntime", PEERS["ONNX Runtime"].load, _build_onnx, ".onnx"
    )
    if workload.library != "cat":
        peers["TL2cgen"] = Peer("tl2cgen", PEERS["TL2cgen"].load, _build_tl2cgen, ".so")
    if workload.library == "lgb":
        peers["lleaves"] = Peer("lleaves", _load_lleaves, _build_lleaves, ".o")
    return peers
