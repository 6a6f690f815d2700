import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, impute, preprocessing
from sklearn.pipeline import make_pipeline

import forest
from tests.importers.support import SEEDS, assert_close, hard_rows, numbers, target
from tests.onnx_export import to_onnx

SMALL = {"n_estimators": 4, "max_depth": 3}
LIGHT = SMALL | {"verbose": -1, "n_jobs": 1}
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
VALUES = [0.0, 0.1, -1.0, 2.0, 3.0, np.inf]
onnxruntime.set_default_logger_severity(3)


def assert_matches(proto, X):
    model, (source,) = forest.convert(proto), proto.graph.input
    X = X.astype(helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    *labels, scores = session.run(None, {source.name: X})
    if labels:
        assert_array_equal(model.predict(X), labels[0])
        if isinstance(scores, list):
            scores = [[row[label] for label in model.classes_] for row in scores]
        assert_close(model.predict_proba(X), scores, 1e-5)
    else:
        assert_close(model.predict(X), scores.squeeze(), 1e-5)


def graph_of(nodes, outputs=("Y",), dtype=np.float32, version=3, **constants):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "trees",
        [helper.make_tensor_value_info("X", kind, [None, 3])],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [
            numpy_helper.from_array(np.asarray(v, dtype), k)
            for k, v in constants.items()
        ],
    )
    opsets = [helper.make_opsetid("ai.onnx.ml", version), helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_trees(random, n_scores, *, given="X", gives=("Y",), weights=None, **more):
    """Three full trees of depth 2, with every mode and shuffled ids."""
    ids = np.concatenate([random.permutation(20)[:7] for _ in range(3)]).reshape(3, 7)
    prefix, op = ("class", "Classifier") if len(gives) == 2 else ("target", "Regressor")
    if weights is None:
        weights = random.normal(size=(12, n_scores))
    attributes = {
        "nodes_treeids": np.repeat(range(3), 7),
        "nodes_nodeids": ids,
        "nodes_modes": np.hstack(
            [random.choice(MODES[:6], (3, 3)), [["LEAF"] * 4] * 3]
        ),
        "nodes_featureids": random.integers(3, size=21),
        "nodes_values": random.choice(VALUES, 21),
        "nodes_truenodeids": np.pad(ids[:, 1::2], ((0, 0), (0, 4))),
        "nodes_falsenodeids": np.pad(ids[:, 2::2], ((0, 0), (0, 4))),
        "nodes_missing_value_tracks_true": random.integers(2, size=21),
        f"{prefix}_treeids": np.repeat(range(3), 4 * n_scores),
        f"{prefix}_nodeids": np.repeat(ids[:, 3:], n_scores),
        f"{prefix}_ids": np.tile(range(n_scores), 12),
        f"{prefix}_weights": weights,
    }
    attributes = {name: np.ravel(each).tolist() for name, each in attributes.items()}
    if op == "Regressor":
        attributes["n_targets"] = n_scores
    return helper.make_node(
        f"TreeEnsemble{op}", [given], gives, domain="ai.onnx.ml", **attributes | more
    )


def random_rows(random):
    return random.choice([*VALUES, np.nan, -np.inf, -0.0, 0.5, 7.5], (300, 3))


@settings(max_examples=60)
@given(
    SEEDS,
    st.sampled_from([(1, "NONE"), (3, "NONE"), (3, "SOFTMAX"), (2, "LOGISTIC")]),
    st.sampled_from(["SUM", "AVERAGE"]),
    st.sampled_from([np.float32, np.float64]),
)
def test_every_mode_of_the_regressor(seed, output, aggregate, dtype):
    random, (n_scores, transform) = np.random.default_rng(seed), output
    node = random_trees(
        random,
        n_scores,
        post_transform=transform,
        aggregate_function=aggregate,
        base_values=random.normal(size=n_scores).tolist(),
    )
    assert_matches(graph_of([node], dtype=dtype), random_rows(random))


@settings(max_examples=60)
@given(
    SEEDS,
    st.sampled_from([(1, "Identity"), (1, "Sigmoid"), (2, "Identity"), (3, "Softmax")]),
    st.sampled_from([0, 1]),
    st.sampled_from([np.float32, np.float64]),
)
def test_every_mode_of_the_newer_operator(seed, output, aggregate, dtype):
    random, (n_targets, link) = np.random.default_rng(seed), output
    modes = random.integers(7, size=6).astype(np.uint8)
    members = [[*random.choice([-1, 0, 2, 3], 3), np.nan] for _ in modes[modes == 6]]
    tensors = {
        "nodes_splits": random.choice(VALUES, 6),
        "leaf_weights": random.normal(size=8),
        **({"membership_values": np.ravel(members)} if members else {}),
    }
    node = helper.make_node(
        *("TreeEnsemble", "X", "a"),
        domain="ai.onnx.ml",
        n_targets=n_targets,
        aggregate_function=aggregate,
        tree_roots=[0, 3],
        nodes_modes=numpy_helper.from_array(modes),
        nodes_featureids=random.integers(3, size=6).tolist(),
        nodes_truenodeids=[1, 0, 2, 4, 4, 6],
        nodes_falsenodeids=[2, 1, 3, 5, 5, 0],
        nodes_trueleafs=[0, 1, 1] * 2,
        nodes_falseleafs=[0, 1, 1] * 2,
        nodes_missing_value_tracks_true=random.integers(2, size=6).tolist(),
        leaf_targetids=random.integers(n_targets, size=8).tolist(),
        **{k: numpy_helper.from_array(v.astype(dtype)) for k, v in tensors.items()},
    )
    nodes = [node, helper.make_node(link, "a", "Y")]
    # ONNX Runtime cuts the fraction off a value before it tests for membership.
    rows = np.trunc(random_rows(random)) if members else random_rows(random)
    assert_matches(graph_of(nodes, dtype=dtype, version=5), rows)
    node.attribute.append(helper.make_attribute("post_transform", 1))
    with pytest.raises(forest.UnsupportedModelError, match="SOFTMAX"):
        forest.convert(graph_of(nodes, dtype=dtype, version=5))


@pytest.mark.parametrize(
    ("signs", "least", "more"),
    [
        *[([1], least, {"post_transform": "NONE"}) for least in (0, -0.4)],
        *[([1], least, {"post_transform": "LOGISTIC"}) for least in (0, -0.4)],
        ([1], -0.4, {"base_values": [0.2]}),
        *[
            ([-1, 1], -0.4, {"post_transform": t})
            for t in ("NONE", "LOGISTIC", "SOFTMAX")
        ],
    ],
)
def test_forms_of_binary_classifier(signs, least, more):
    random = np.random.default_rng(1)
    weights = random.uniform(least, 0.4, (12, 1)) * signs
    node = random_trees(
        random,
        len(signs),
        gives="LY",
        weights=weights,
        classlabels_strings=["b", "a"],
        **more,
    )
    assert_matches(graph_of([node], "LY"), random_rows(random))


@given(SEEDS, st.sampled_from([np.float32, np.float64]))
def test_arithmetic_around_the_trees(seed, dtype):
    random = np.random.default_rng(seed)
    before = [
        ("Sub", "X", "k"),
        ("Div", "a", "k"),
        ("Mul", "k", "b"),
        ("Add", "c", "k"),
    ]
    nodes = [
        helper.make_node(op, given, name)
        for (op, *given), name in zip(before, "abcd", strict=True)
    ]
    nodes += [
        helper.make_node("Cast", "d", "e", to=onnx.TensorProto.FLOAT),
        random_trees(random, 3, given="e", gives="f"),
        helper.make_node(
            "Cast", "f", "g", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ),
    ]
    after = [("Sub", "g", "k"), ("Div", "h", "k"), ("Exp", "i"), ("Mul", "j", "k")]
    nodes += [
        helper.make_node(op, given, name)
        for (op, *given), name in zip(after, "hijY", strict=True)
    ]
    proto = graph_of(nodes, dtype=dtype, k=random.uniform(1, 3, 3))
    assert_matches(proto, hard_rows(proto, random_rows(random)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        *[(ensemble.RandomForestClassifier(**SMALL), k) for k in ("binary", "classes")],
        *[
            (ensemble.GradientBoostingClassifier(**SMALL), k)
            for k in ("binary", "classes")
        ],
        (ensemble.ExtraTreesRegressor(**SMALL), "reals"),
        (ensemble.HistGradientBoostingRegressor(max_iter=3), "real"),
    ],
)
def test_exports_of_scikit_learn(estimator, kind, dtype):
    X, score = numbers(0, nan=False)
    fitted = estimator.set_params(random_state=0).fit(X, target(score, kind))
    proto = to_onnx(fitted, X[:1].astype(np.float32))
    proto.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    assert_matches(proto, hard_rows(proto, X))


def test_export_of_a_pipeline():
    X, score = numbers(0)
    steps = impute.SimpleImputer(), preprocessing.StandardScaler()
    fitted = make_pipeline(*steps, ensemble.RandomForestClassifier(5, random_state=0))
    fitted.fit(X, np.where(score > 1, "high", "low"))
    proto = to_onnx(fitted, X[:1].astype(np.float32))
    assert_matches(proto, hard_rows(proto, X))


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        *[(xgboost.XGBClassifier(**SMALL), k) for k in ("binary", "classes")],
        (xgboost.XGBRegressor(objective="count:poisson", **SMALL), "positive"),
        *[(lightgbm.LGBMClassifier(**LIGHT), k) for k in ("binary", "classes")],
        (lightgbm.LGBMRegressor(objective="poisson", **LIGHT), "positive"),
        (
            lightgbm.LGBMRegressor(boosting_type="rf", colsample_bytree=0.5, **LIGHT),
            "real",
        ),
    ],
)
def test_exports_of_boosters(estimator, kind):
    X, score = numbers(0, n_levels=6)
    inputs = {"initial_types": [("X", FloatTensorType([None, 5]))]}
    if isinstance(estimator, xgboost.XGBModel):
        proto = onnxmltools.convert_xgboost(
            estimator.fit(X, target(score, kind)), **inputs
        )
    else:
        estimator.set_params(min_data_per_group=5, cat_smooth=1)
        estimator.fit(X, target(score, kind), categorical_feature=[4])
        proto = onnxmltools.convert_lightgbm(
            estimator, zipmap=kind == "binary", **inputs
        )
    assert_matches(proto, hard_rows(proto, X))


@pytest.mark.parametrize("kind", ["real", "binary", "classes"])
def test_exports_of_catboost(kind, tmp_path):
    X, score = numbers(0)
    wrapper = (
        catboost.CatBoostRegressor if kind == "real" else catboost.CatBoostClassifier
    )
    fitted = wrapper(verbose=0, allow_writing_files=False, thread_count=1, **SMALL)
    fitted.fit(X, target(score, kind)).save_model(str(tmp_path / "m"), format="onnx")
    proto = onnx.load(tmp_path / "m")
    assert_matches(proto, hard_rows(proto, X))
    assert_array_equal(
        forest.load(tmp_path / "m").predict(X), forest.convert(proto).predict(X)
    )


def test_refusals():
    random, node = np.random.default_rng(0), helper.make_node
    two = {"gives": "LY", "classlabels_int64s": [0, 1]}
    three = two | {"classlabels_int64s": [0, 1, 2]}
    for nodes, message in [
        ([random_trees(random, 1, gives="a"), node("Tanh", "a", "Y")], "Tanh.*after"),
        ([node("Abs", "X", "a"), random_trees(random, 1, given="a")], "Abs.*before"),
        ([node("Mul", "Xk", "a"), random_trees(random, 1, given="a")], "Mul.*before"),
        ([random_trees(random, 1, gives="a"), node("Sub", "ka", "Y")], "Sub"),
        ([random_trees(random, 1, gives="a"), node("Add", "aa", "Y")], "Add"),
        ([random_trees(random, 1, gives="a"), node("Cast", "a", "Y", to=7)], "Cast"),
        (
            [random_trees(random, 1, gives="a"), node("Exp", "a", "Y", domain="my")],
            "my.Exp",
        ),
        ([random_trees(random, 1, aggregate_function="MAX")], "MAX"),
        ([random_trees(random, 2, post_transform="PROBIT")], "PROBIT"),
        ([random_trees(random, 2, **two)], "two classes"),
        ([random_trees(random, 1, gives="LY", classlabels_int64s=[0])], "one class"),
        ([random_trees(random, 1, n_targets=2, base_values=[1.0, 1.0])], "base value"),
        (
            [random_trees(random, 3, **three, class_ids=[0, 1, 1, 0, 1, 2] * 6)],
            "negative weights",
        ),
        ([node("Relu", "X", "Y")], "got 0 among Relu"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(graph_of(nodes, k=-1))


def test_a_branch_that_leads_back_is_malformed():
    trees = random_trees(
        np.random.default_rng(0),
        1,
        nodes_nodeids=[*range(7)] * 3,
        nodes_truenodeids=[0] * 21,
        nodes_falsenodeids=[6] * 21,
    )
    with pytest.raises(ValueError, match="leads back"):
        forest.convert(graph_of([trees]))
