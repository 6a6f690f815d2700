import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble
from treelite.model_builder import (
    Metadata,
    ModelBuilder,
    PostProcessorFunc,
    TreeAnnotation,
)

import forest
from tests.importers.support import (
    ODD_VALUES,
    SEEDS,
    assert_close,
    hard_rows,
    numbers,
    target,
)

POSTPROCESSORS = [
    *("identity", "signed_square", "hinge", "sigmoid", "exponential", "softmax"),
    *("exponential_standard_ratio", "logarithm_one_plus_exp", "multiclass_ova"),
]
THRESHOLDS = [0.0, 0.1, 0.5, -1.0, 2.0, np.inf]


def assert_matches(model, source, X):
    assert_array_equal(model.apply(X), treelite.gtil.predict_leaf(source, X))
    n_classes = source.get_header_accessor().get_field("num_class")
    is_output = np.arange(n_classes.max()) < n_classes[:, np.newaxis]
    expected = treelite.gtil.predict(source, X)[:, is_output]
    ours = getattr(model, "predict_proba", model.predict)(X)
    ours = np.hstack(ours) if isinstance(ours, list) else ours.reshape(X.shape[0], -1)
    # Treelite takes the softmax in float32.
    is_exact = source.output_type == "float64" and n_classes.max() == 1
    assert_close(ours[:, -expected.shape[1] :], expected, 1e-9 if is_exact else 1e-5)


def add_random_node(builder, random, keys, leaf_size, depth=0):
    key = keys.pop()
    children = None
    if depth < 3 and random.random() < 0.8:
        children = keys[-1], keys[-2]
    builder.start_node(key)
    if children is None:
        values = np.round(random.normal(size=leaf_size), 2).tolist()
        builder.leaf(values)
        builder.end_node()
        return
    del keys[-2:]
    common = {
        "feature_id": int(random.integers(3)),
        "default_left": bool(random.integers(2)),
        "left_child_key": children[0],
        "right_child_key": children[1],
    }
    operator = random.choice(["<", "<=", ">", ">=", "==", "in"])
    if operator == "in":
        listed = random.choice([0, 1, 2, 4, 2**24, 2**31], random.integers(4), False)
        builder.categorical_test(
            **common,
            category_list=listed.tolist(),
            category_list_right_child=bool(random.integers(2)),
        )
    else:
        threshold = random.choice(THRESHOLDS + [-np.inf] * (operator != "=="))
        builder.numerical_test(**common, opname=str(operator), threshold=threshold)
    builder.end_node()
    for child in children:
        keys.append(child)
        add_random_node(builder, random, keys, leaf_size, depth + 1)


@settings(max_examples=150)
@given(
    SEEDS,
    st.sampled_from(["float32", "float64"]),
    st.sampled_from(POSTPROCESSORS),
    st.sampled_from([[1], [1, 1], [3], [3, 2]]),
    st.tuples(st.booleans(), st.booleans()),
    st.booleans(),
)
def test_built_models(seed, dtype, postprocessor, n_classes, serves_all, averages):
    random = np.random.default_rng(seed)
    if max(n_classes) > 1 and postprocessor not in ("softmax", "multiclass_ova"):
        postprocessor = "identity_multiclass"
    full = len(n_classes), max(n_classes)
    averages &= serves_all[1] or len(set(n_classes)) == 1
    shape = tuple(
        n if is_all else 1 for n, is_all in zip(full, serves_all, strict=True)
    )
    ids = [
        [-1] * 6 if size > 1 else (np.arange(6) // step % n).tolist()
        for size, n, step in zip(shape, (full[0], min(n_classes)), (3, 1), strict=True)
    ]
    builder = ModelBuilder(
        threshold_type=dtype,
        leaf_output_type=dtype,
        metadata=Metadata(
            num_feature=3,
            task_type="kMultiClf" if full[1] > 1 else "kRegressor",
            average_tree_output=averages,
            num_target=full[0],
            num_class=n_classes,
            leaf_vector_shape=shape,
        ),
        tree_annotation=TreeAnnotation(6, *ids),
        postprocessor=PostProcessorFunc(postprocessor, sigmoid_alpha=0.7, ratio_c=1.3),
        base_scores=random.normal(size=np.prod(full)).tolist(),
    )
    for _ in range(6):
        builder.start_tree()
        leaf_size = None if shape == (1, 1) else np.prod(shape)
        add_random_node(builder, random, random.permutation(40).tolist(), leaf_size)
        builder.end_tree()
    source = builder.commit()
    X = random.choice([*THRESHOLDS, *ODD_VALUES, 1.0, 2.5, 2.0**24 + 2], (200, 3))
    model = forest.convert(source)
    assert_matches(model, source, X)
    assert_matches(model, source, sparse.csr_matrix(X))


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (ensemble.RandomForestClassifier, "binary"),
        (ensemble.RandomForestClassifier, "labels"),
        (ensemble.RandomForestRegressor, "reals"),
        (ensemble.IsolationForest, "real"),
        (xgboost.XGBClassifier, "binary"),
        (xgboost.XGBClassifier, "labels"),
        (lightgbm.LGBMClassifier, "classes"),
    ],
)
def test_imported_models_and_their_checkpoints(estimator, kind, tmp_path):
    X, score = numbers(0)
    fitted = estimator(n_estimators=3, n_jobs=1).fit(X, target(score, kind))
    if estimator is xgboost.XGBClassifier:
        source = treelite.frontend.from_xgboost(fitted.get_booster())
    elif estimator is lightgbm.LGBMClassifier:
        source = treelite.frontend.from_lightgbm(fitted.booster_)
    else:
        source = treelite.sklearn.import_model(fitted)
    source.serialize(tmp_path / "model")
    for model in (forest.convert(source), forest.load(tmp_path / "model")):
        assert_matches(model, source, hard_rows(source, X))
        if hasattr(fitted, "classes_"):
            assert_array_equal(model.predict(X), fitted.predict(X))
