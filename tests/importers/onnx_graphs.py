"""ONNX graphs of several inputs, as scikit-learn's exporter and ML.NET write them."""

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper
from sklearn import ensemble, impute, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from tests.onnx_export import to_onnx

FLOAT, STRING = onnx.TensorProto.FLOAT, onnx.TensorProto.STRING


def customers(n_rows=300, seed=0):
    """A frame with a column of each type, and a score that depends on them all."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(size=n_rows).astype(np.float32),
            "net worth": random.normal(size=n_rows),
            "visits": random.integers(-1, 3, n_rows),
            "rate": random.choice(np.float32([0.1, 0.7, 2.5]), n_rows),
            "floor": random.integers(4, size=n_rows).astype(np.float32),
            "city": random.choice(["bern", "oslo", "röme"], n_rows),
            "size": random.choice(["S", "M", "L", ""], n_rows),
            "member": random.random(n_rows) < 0.5,
        }
    ).astype({"city": object, "size": object})
    score = frame["age"] + frame["net worth"] + frame["visits"] % 2 + frame["member"]
    score += frame["rate"] + frame["floor"] % 2 + 2 * (frame["city"] == "oslo")
    score += frame["size"].map({"S": 0, "M": 2, "L": 1, "": -1})
    return frame, score.to_numpy(float)


def exported(frame, y, *transformers, trees=None, **options):
    """Fit a ColumnTransformer and a forest, and export them with named inputs."""
    if trees is None:
        trees = ensemble.RandomForestRegressor(4, max_depth=7, random_state=0)
    columns = make_column_transformer(*transformers, sparse_threshold=0)
    return to_onnx(make_pipeline(columns, trees).fit(frame, y), frame[:1], **options)


def filled_and_scaled():
    return make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())


def filled_and_numbered():
    return make_pipeline(
        impute.SimpleImputer(missing_values="", strategy="most_frequent"),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1
        ),
    )


def ml_node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], domain="ai.onnx.ml", **attributes)


def stumps(given, output, thresholds, weights):
    """One tree of one split for each feature."""
    n_trees = len(thresholds)
    return ml_node(
        "TreeEnsembleRegressor",
        [given],
        output,
        n_targets=1,
        base_values=[-sum(weights) / 2],
        nodes_treeids=np.repeat(range(n_trees), 3).tolist(),
        nodes_nodeids=[0, 1, 2] * n_trees,
        nodes_featureids=np.repeat(range(n_trees), 3).tolist(),
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * n_trees,
        nodes_values=np.repeat(thresholds, 3).tolist(),
        nodes_truenodeids=[1, 0, 0] * n_trees,
        nodes_falsenodeids=[2, 0, 0] * n_trees,
        target_treeids=np.repeat(range(n_trees), 2).tolist(),
        target_nodeids=[1, 2] * n_trees,
        target_ids=[0, 0] * n_trees,
        target_weights=np.outer(weights, [0, 1]).ravel().tolist(),
    )


def model_of(nodes, inputs, outputs, ml_version=2, **constants):
    """`inputs` has the type and the width of each."""
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(n, t, [-1, w]) for n, (t, w) in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()],
    )
    opsets = [
        helper.make_opsetid("ai.onnx.ml", ml_version),
        helper.make_opsetid("", 12),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def copying(nodes, inputs, results, **constants):
    """End as ML.NET does, with a copy of every input and result."""
    names = [*inputs, *results]
    copies = [helper.make_node("Identity", [n], [f"{n}.output"]) for n in names]
    return model_of(nodes + copies, inputs, [f"{n}.output" for n in names], **constants)


def ml_net(*, decides_on=None, threshold=0.0, offset=None):
    """Encode, impute, join and scale. Then regress, or decide on one of the results."""
    node = helper.make_node
    nodes = [node("Cast", ["visits"], ["written"], to=STRING)]
    for column, given, keys in (
        ("city", "city", ["oslo", "bern"]),
        ("visits", "written", ["2", "-1"]),
    ):
        key, unsigned, signed, hot = (f"{column}{i}" for i in range(4))
        nodes += [
            ml_node(
                "LabelEncoder", [given], key, keys_strings=keys, values_int64s=[1, 2]
            ),
            node("Cast", [key], [unsigned], to=onnx.TensorProto.UINT32),
            node("Cast", [unsigned], [signed], to=onnx.TensorProto.INT64),
            ml_node("OneHotEncoder", [signed], hot, cats_int64s=[1, 2], zeros=1),
        ]
    nodes += [
        node("Squeeze", ["city3"], ["city4"], axes=[1]),
        node("ReduceSum", ["visits3"], ["visits4"], axes=[1], keepdims=0),
        ml_node(
            "Imputer",
            ["age"],
            "filled",
            replaced_value_float=np.nan,
            imputed_value_floats=[0.5],
        ),
        ml_node(
            "FeatureVectorizer",
            ["filled", "city4", "visits4"],
            "joined",
            inputdimensions=[1, 2, 2],
        ),
        ml_node("Scaler", ["joined"], "Features", offset=[0.0] * 5, scale=[0.1] * 5),
        stumps("Features", "Score", [0.02, *[0.05] * 4], [1.7, 0.9, 0.4, 1.3, 0.2]),
    ]
    results, constants = ["Features", "Score"], {}
    if offset is not None:
        constants = {"Slope": np.float32([0.4]), "Offset": np.float32([offset])}
        nodes += [
            node("Mul", ["Score", "Slope"], ["product"]),
            node("Add", ["product", "Offset"], ["logit"]),
            node("Sigmoid", ["logit"], ["Probability"]),
        ]
        results.append("Probability")
    if decides_on:
        nodes += [
            ml_node("Binarizer", [decides_on], "above", threshold=threshold),
            node("Cast", ["above"], ["PredictedLabel"], to=onnx.TensorProto.BOOL),
        ]
        results.append("PredictedLabel")
    inputs = {"age": (FLOAT, 1), "visits": (onnx.TensorProto.INT32, 1)}
    return copying(nodes, inputs | {"city": (STRING, 1)}, results, **constants)
