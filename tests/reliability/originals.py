"""Tiny valid files of every format, for the mutations to start from."""

import json
import pickle
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from feature_engine.encoding import MeanEncoder, RareLabelEncoder
from feature_engine.imputation import CategoricalImputer
from feature_engine.outliers import Winsorizer
from onnx import helper, numpy_helper
from sklearn import ensemble, impute, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.pipeline import make_pipeline, make_union

import forest
from tests.importers import onnx_graphs
from tests.importers.support import recorded_cases, unpacked
from tests.importers.test_onnx import graph_of, random_trees
from tests.onnx_export import to_onnx
from tests.reliability.mutators import END_OF_JSON
from tests.reliability.trials import sample_frame
from tests.spark.models import FOLDER as SPARK_MODELS

SMALL = {"n_estimators": 2, "max_depth": 3, "random_state": 0}
FRAME = sample_frame()
CODES = FRAME.assign(city=FRAME["city"].cat.codes).to_numpy(float)
FILLED = np.nan_to_num(CODES)
SCORE = FILLED[:, 0] + (FILLED[:, 2] == 1) * 2 + FILLED[:, 1] / 2
TWO, THREE = (SCORE > 1).astype(int), np.digitize(SCORE, [0.5, 2])
SEVERAL = np.column_stack([TWO, THREE])


def make_originals():
    """Return the contents of a few files for each parser."""
    # These take their rows from here.
    from tests.reliability.quantile_forests import quantile_forests
    from tests.reliability.wrapped import wrappers

    boosters = {
        "xgboost": list(xgboost_models()),
        "lightgbm": list(lightgbm_models()),
        "catboost": [*catboost_models(), *catboost_models_with_categories()],
        "onnx": list(onnx_models()),
    }
    fitted = [*scikit_learn_models(), *pipelines(), *wrappers(), *quantile_forests()]
    models = [forest.convert(each) for each in sum(boosters.values(), fitted)]
    models.append(forest.compress(large_forest(), FILLED, TWO, ratio=2, random_state=0))
    return {
        "forest": [saved(model.save) for model in models],
        "xgboost-json": [saved(m.save_model, ".json") for m in boosters["xgboost"]],
        "xgboost-early": [
            unpacked(recorded_cases(f"xgboost-{release}")[case]["file"])
            for release in ("1.0.2", "1.5.2")
            for case in ("two labels", "dart")
        ],
        "lightgbm-early": [
            unpacked(recorded_cases(f"lightgbm-{release}")["cases"][case]["file"])
            for release, case in [
                ("2.0.3", "poisson"),
                ("2.0.6", "forest"),
                ("2.2.3", "forest"),
            ]
        ],
        "xgboost-ubjson": [saved(m.save_model, ".ubj") for m in boosters["xgboost"]],
        "lightgbm": [saved(model.save_model) for model in boosters["lightgbm"]],
        "catboost": [saved(m.save_model, format="json") for m in boosters["catboost"]],
        "catboost-cbm": [saved(m.save_model) for m in boosters["catboost"]],
        "onnx": [model.SerializeToString() for model in boosters["onnx"]],
        "spark": list(spark_folders()),
        "csv": list(delimited_files()),
        "jsonl": list(json_lines_files()),
        "rows-request": list(rows_requests()),
        "tensor-request": list(tensor_requests()),
    }


def make_scoring_models():
    """Return a model that takes any row of the files, and a stricter one."""
    lenient = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(FRAME, TWO)
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["city"]),
        (preprocessing.Binarizer(), ["visits"]),
    )
    strict = make_pipeline(columns, ensemble.RandomForestRegressor(**SMALL))
    return [forest.convert(m, n_jobs=1) for m in (lenient, strict.fit(FRAME, SCORE))]


def saved(save, ending="", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{ending}")
        save(str(path), **options)
        return path.read_bytes()


def large_forest():
    return ensemble.RandomForestClassifier(4, random_state=0).fit(FILLED, TWO)


def scikit_learn_models():
    days = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")
    yield ensemble.RandomForestClassifier(**SMALL).fit(CODES, THREE.astype(str))
    yield ensemble.ExtraTreesClassifier(**SMALL).fit(FILLED, SEVERAL)
    yield ensemble.RandomForestClassifier(**SMALL).fit(FILLED, days[TWO])
    yield ensemble.RandomForestRegressor(**SMALL).fit(CODES, SEVERAL)
    yield ensemble.GradientBoostingClassifier(**SMALL).fit(FILLED, THREE)
    yield ensemble.HistGradientBoostingClassifier(max_iter=2).fit(FRAME, TWO == 1)
    yield ensemble.IsolationForest(n_estimators=2, random_state=0).fit(FILLED)
    # Deeper than the bit kernel takes
    noise = np.random.default_rng(0).normal(size=len(FILLED))
    yield ensemble.RandomForestRegressor(1, random_state=0).fit(FILLED, noise)


def pipelines():
    def fit(X, *steps):
        trees = ensemble.RandomForestClassifier(**SMALL)
        return make_pipeline(*steps, trees).fit(X, TWO)

    filled = make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    for threshold in (0, 1):
        columns = make_column_transformer(
            (filled, ["age"]),
            (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"]),
            (preprocessing.Binarizer(), ["visits"]),
            sparse_threshold=threshold,
        )
        yield fit(FRAME, columns.set_params(transformer_weights={"binarizer": 2}))
    named = make_pipeline(
        impute.SimpleImputer(strategy="constant"), preprocessing.OrdinalEncoder()
    )
    columns = make_column_transformer((named, ["city"]), remainder="passthrough")
    yield fit(FRAME, columns.set_output(transform="pandas"))
    bins = preprocessing.KBinsDiscretizer(3, strategy="uniform")
    yield fit(FILLED, preprocessing.MinMaxScaler(clip=True), bins, VarianceThreshold())
    yield fit(FILLED, impute.SimpleImputer(missing_values=1), VarianceThreshold())

    def calling(function, **options):
        return preprocessing.FunctionTransformer(function, kw_args=options)

    filled = make_pipeline(
        calling(np.nan_to_num, posinf=9),
        calling(np.clip, a_min=0, a_max=[1, 2, 2.5]),
        calling(np.log1p),
        calling(np.round, decimals=2),
    )
    gaps = impute.MissingIndicator()
    yield fit(CODES, make_union(filled, gaps, preprocessing.PowerTransformer()))
    ranks = preprocessing.QuantileTransformer(
        n_quantiles=9, output_distribution="normal"
    )
    box_cox = preprocessing.PowerTransformer("box-cox")
    yield fit(FILLED, ranks, calling(np.exp), box_cox)
    products = preprocessing.PolynomialFeatures()
    yield fit(FILLED, products, preprocessing.Normalizer(), PCA(3, whiten=True))
    yield fit(
        FRAME,
        Winsorizer(tail="both", fold=1, add_indicators=True, missing_values="ignore"),
        RareLabelEncoder(0.34, 2, missing_values="ignore"),
        CategoricalImputer(),
        MeanEncoder(),
    )


def xgboost_models():
    small = {"n_estimators": 2, "max_depth": 2, "n_jobs": 1}
    named = {"enable_categorical": True, "max_cat_to_onehot": 1}
    yield xgboost.XGBClassifier(**small, **named).fit(FRAME, TWO)
    yield xgboost.XGBClassifier(**small | {"n_estimators": 1}).fit(CODES, THREE)
    dart = xgboost.XGBRegressor(**small, booster="dart", early_stopping_rounds=1)
    yield dart.fit(CODES, SCORE, eval_set=[(CODES, -SCORE)], verbose=False)
    vectors = xgboost.XGBRegressor(**small, multi_strategy="multi_output_tree")
    yield vectors.fit(CODES, SEVERAL)


def lightgbm_models():
    def train(X, y, **options):
        small = {"num_leaves": 4, "min_data_per_group": 2, "verbose": -1, "n_jobs": 1}
        return lightgbm.train(small | options, lightgbm.Dataset(X, y), 2)

    yield train(FRAME, TWO, objective="binary")
    yield train(CODES, THREE, objective="multiclass", num_class=3)
    yield train(CODES, SCORE, linear_tree=True)
    yield train(CODES, SCORE, zero_as_missing=True, reg_sqrt=True)


def catboost_models():
    small = {"iterations": 2, "depth": 2, "thread_count": 1, "border_count": 4}
    small |= {"verbose": 0, "allow_writing_files": False}
    yield catboost.CatBoostClassifier(**small).fit(CODES, TWO.astype(str))
    yield catboost.CatBoostClassifier(**small, nan_mode="Max").fit(CODES, THREE)
    yield catboost.CatBoostRegressor(**small, grow_policy="Depthwise").fit(CODES, SCORE)


def catboost_models_with_categories():
    small = {"iterations": 6, "depth": 3, "thread_count": 1, "border_count": 4}
    small |= {"verbose": 0, "allow_writing_files": False, "model_size_reg": 0}
    small |= {"max_ctr_complexity": 3, "cat_features": ["visits", "city"]}
    frame = FRAME.assign(city=FRAME["city"].cat.add_categories("?").fillna("?"))
    yield catboost.CatBoostClassifier(**small, nan_mode="Max").fit(frame, TWO)
    # A column of two values is one-hot encoded, and so a condition in combinations.
    frame["visits"] = frame["visits"].clip(0, 1)
    score = SCORE + 4 * (frame["visits"] == 1) * (frame["city"] == "rome")
    yield catboost.CatBoostRegressor(**small).fit(frame, score)
    small |= {"grow_policy": "Lossguide", "iterations": 3}
    yield catboost.CatBoostRegressor(**small).fit(frame, score)


def onnx_models():
    sample, random = FILLED[:1].astype(np.float32), np.random.default_rng(0)
    trees = ensemble.RandomForestClassifier(**SMALL | {"max_depth": 2})
    yield to_onnx(trees.fit(FILLED, THREE.astype(str)), sample)
    steps = impute.SimpleImputer(), preprocessing.StandardScaler()
    boosted = ensemble.GradientBoostingClassifier(**SMALL | {"max_depth": 2})
    yield to_onnx(make_pipeline(*steps, boosted).fit(CODES, TWO), sample)
    nodes = [
        helper.make_node("Mul", ["X", "k"], ["a"]),
        random_trees(random, 2, given="a", gives=("b",)),
        helper.make_node("Add", ["b", "c"], ["Y"]),
    ]
    yield graph_of(nodes, k=[2, 1, 3], c=[1, 2])
    newer = helper.make_node(
        *("TreeEnsemble", "X", "Y"),
        domain="ai.onnx.ml",
        n_targets=2,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(np.array([0, 6], np.uint8)),
        nodes_featureids=[0, 2],
        nodes_splits=numpy_helper.from_array(np.zeros(2, np.float32)),
        nodes_truenodeids=[1, 1],
        nodes_trueleafs=[0, 1],
        nodes_falsenodeids=[0, 2],
        nodes_falseleafs=[1, 1],
        membership_values=numpy_helper.from_array(np.float32([1, 2, np.nan])),
        leaf_targetids=[0, 1, 1],
        leaf_weights=numpy_helper.from_array(np.float32([1, 2, 3])),
    )
    yield graph_of([newer], version=5)
    table = FRAME.astype({"age": np.float32, "city": object}).fillna({"city": ""})
    yield onnx_graphs.exported(
        table,
        SCORE,
        (onnx_graphs.filled_and_scaled(), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["visits"]),
        (onnx_graphs.filled_and_numbered(), ["city"]),
        trees=ensemble.RandomForestRegressor(**SMALL),
    )
    yield onnx_graphs.ml_net(decides_on="Probability", threshold=0.5, offset=0.3)
    parts = [onnx_graphs.stumps("X", name, [0.5, 1.5], [1.0, 2.0]) for name in "ab"]
    yield graph_of([*parts, helper.make_node("Sum", "ab", "Y")])


def spark_folders():
    for folder in sorted(filter(Path.is_dir, SPARK_MODELS.iterdir())):
        paths = sorted(folder.rglob("part-*"))
        yield pickle.dumps({str(p.relative_to(folder)): p.read_bytes() for p in paths})


def rows_to_score():
    ids = pd.Series(["007", 'a "b"', "c,d", "e\nf", "é", None], name="id")
    return pd.concat([ids, FRAME[:6].round(2)], axis=1)


def delimited_files():
    rows = rows_to_score()
    yield rows.to_csv(index=False).encode()
    yield rows.to_csv(index=False, sep="\t", quoting=1).encode()
    text = rows.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    yield f"A title\r\n\r\n{text}".encode("utf-8-sig")


def json_lines_files():
    rows = rows_to_score()
    for ids in (rows["id"], range(6), [1.5, True, [1], {"a": 2}, None, "a"]):
        yield rows.assign(id=ids).to_json(orient="records", lines=True).encode()


def rows_requests():
    objects = json.loads(FRAME[:3].to_json(orient="records"))
    lists = [list(row.values()) for row in objects]
    for rows in (objects[:1], objects, lists):
        yield json.dumps({"rows": rows}).encode()
    yield json.dumps({"rows": objects, "reasons": 2, "direction": "up"}).encode()


def tensor_requests():
    as_json = {
        "age": ("FP32", [0.5, None]),
        "visits": ("INT8", [0, 2]),
        "city": ("BYTES", ["bern", "oslo"]),
    }
    binary = [np.float32([0.5, np.nan]).tobytes(), b"\0\2", b"\4\0\0\0bern" * 2]
    inputs = [
        {"name": name, "shape": [2], "datatype": datatype, "data": data}
        for name, (datatype, data) in as_json.items()
    ]
    outputs = [{"name": "prediction", "parameters": {"binary_data": True}}]
    yield json.dumps({"id": "1", "inputs": inputs, "outputs": outputs}).encode()
    nested = [each | {"shape": [1, 1], "data": [each["data"][:1]]} for each in inputs]
    yield json.dumps({"inputs": nested, "parameters": {"reasons": 1}}).encode()
    for tensor, data in zip(inputs, binary, strict=True):
        del tensor["data"]
        tensor["parameters"] = {"binary_data_size": len(data)}
    request = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    yield json.dumps(request).encode() + END_OF_JSON + b"".join(binary)
