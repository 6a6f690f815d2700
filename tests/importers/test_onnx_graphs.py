"""Graphs with encoders, several inputs, several nodes of trees or spare outputs."""

import dataclasses

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import polars
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble
from sklearn import preprocessing as sk

import forest
from forest.importers.onnx import model as importer
from tests.importers import onnx_graphs as graphs
from tests.importers.onnx_graphs import FLOAT, STRING, ml_node, model_of, stumps
from tests.importers.support import assert_close, hard_rows, numbers, target

FRAME, SCORE = graphs.customers()
LENIENT = {"handle_unknown": "ignore"}
NUMBERED = {"handle_unknown": "use_encoded_value", "unknown_value": -1}


def run(proto, frame):
    """Return ONNX Runtime's outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    frame = frame.rename(columns=lambda name: name.replace(" ", "_"))
    feeds = {
        each.name: frame[[each.name]].to_numpy(
            helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
        )
        for each in proto.graph.input
    }
    names = [each.name for each in proto.graph.output]
    return dict(zip(names, session.run(None, feeds), strict=True))


def odd_rows():
    """Rows in float64, with unknown, missing and nearly known values."""
    frame, random = graphs.customers(600, seed=1)[0], np.random.default_rng(0)
    for name, odd in {
        "age": [np.nan, 1e30, -0.0],
        "net worth": [1e30, -1e30],
        "visits": [7, -5],
        "rate": [0.1, 0.7, 0.10000001, 0.3, np.nan],
        "floor": [-0.5, 1.5, 2.9999999999, 9, np.nan],
        "city": ["lima", "", None, np.nan],
        "size": ["XL", None, np.nan],
    }.items():
        column = frame[name].to_numpy(float if name in "age rate floor" else None, True)
        column[random.permutation(600)[:150]] = random.choice(
            np.array(odd, object), 150
        )
        frame[name] = pd.Series(column, dtype=column.dtype)
    return frame


TRANSFORMERS = {
    "usual": [
        (graphs.filled_and_scaled(), ["age", "rate"]),
        (sk.OneHotEncoder(**LENIENT), ["city", "size"]),
        (sk.OneHotEncoder(drop="first", **LENIENT), ["visits"]),
    ],
    "ordinal": [
        (graphs.filled_and_numbered(), ["city", "size"]),
        (sk.OrdinalEncoder(**NUMBERED), ["visits"]),
        (sk.OrdinalEncoder(**NUMBERED), ["rate"]),
        (sk.MinMaxScaler(clip=True), ["age"]),
    ],
    "floats as categories": [
        (sk.OneHotEncoder(**LENIENT), ["floor"]),
        (sk.RobustScaler(), ["visits"]),
        ("passthrough", ["age", "floor"]),
    ],
    "doubles": [
        (sk.StandardScaler(), ["net worth", "age", "visits"]),
        (sk.OneHotEncoder(**LENIENT), ["city"]),
        ("passthrough", ["member"]),
    ],
    "no encoder": [(sk.MaxAbsScaler(), ["rate", "age"])],
}


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_column_transformer(name, tmp_path):
    proto = graphs.exported(FRAME, SCORE, *TRANSFORMERS[name])
    # For doubles the exporter declares a type that these trees cannot give.
    proto.graph.output[0].type.tensor_type.elem_type = FLOAT
    forest.convert(proto, check=odd_rows().iloc[:, ::-1]).save(tmp_path / "m")
    model = forest.load(tmp_path / "m")
    for rows in (FRAME, odd_rows()):
        expected = run(proto, rows)["variable"].ravel()
        assert_close(model.predict(rows), expected, 1e-5)
        assert_close(model.predict(rows.to_numpy()), expected, 1e-5)
        one_by_one = [model.predict(row)[0] for row in rows[:40].to_dict("records")]
        assert_close(np.array(one_by_one), expected[:40], 1e-5)
    assert_array_equal(model.predict(polars.from_pandas(FRAME)), model.predict(FRAME))


def test_a_classifier_scores_files_by_the_names_of_its_inputs(tmp_path):
    labels = np.array(["low", "middle", "high"])[target(SCORE, "classes")]
    trees = ensemble.RandomForestClassifier(3, random_state=0)
    proto = graphs.exported(FRAME, labels, *TRANSFORMERS["usual"], trees=trees)
    onnx.save(proto, tmp_path / "m.onnx")
    model = forest.load(tmp_path / "m.onnx")
    assert model.feature_names_in_.tolist()[:3] == ["age", "net_worth", "visits"]
    rows = FRAME[FRAME["size"] != ""].drop(columns=["member", "net worth"])
    rows.to_csv(tmp_path / "in.csv", index=False)
    forest.score_file(model, tmp_path / "in.csv", tmp_path / "out.csv")
    expected = run(proto, FRAME.loc[rows.index])["output_label"]
    assert_array_equal(pd.read_csv(tmp_path / "out.csv")["prediction"], expected)
    for table in (rows, polars.from_pandas(rows)):
        forest.convert(proto, check=table)


def test_the_names_that_the_exporter_rewrote_are_matched(tmp_path):
    frame = FRAME[["age", "rate", "floor", "city"]].set_axis(
        ["age-now", "2nd rate (%)", "floor<3", "home.city"], axis=1
    )
    encoder = (sk.OneHotEncoder(**LENIENT), ["home.city"])
    proto = graphs.exported(frame, SCORE, encoder, ("passthrough", [*frame][:3]))
    model = forest.convert(proto, check=frame.iloc[:, ::-1])
    assert model.feature_names_in_[1] == "_2nd_rate____"
    expected = run(proto, frame.set_axis(model.feature_names_in_, axis=1))["variable"]
    assert_close(model.predict(frame.iloc[:, ::-1]), expected.ravel(), 1e-5)
    assert_close(model.predict(frame.iloc[0].to_dict()), expected[0], 1e-5)
    frame.to_parquet(tmp_path / "in.parquet")
    forest.score_file(model, tmp_path / "in.parquet", tmp_path / "out.csv")
    scored = pd.read_csv(tmp_path / "out.csv")["prediction"].to_numpy()
    assert_close(scored, expected.ravel(), 1e-5)
    with pytest.raises(ValueError, match="repeats 'floor_3'"):
        model.predict(frame.assign(**{"floor>3": 0}))


def test_one_matrix_with_columns_of_codes():
    columns = ["age", "floor", "visits"]
    X, rows = FRAME[columns].to_numpy(np.float32), odd_rows()[columns].to_numpy()
    proto = graphs.exported(
        X, SCORE, (sk.StandardScaler(), [0]), (sk.OneHotEncoder(**LENIENT), [1, 2])
    )
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    [expected] = session.run(None, {"X": rows.astype(np.float32)})
    assert_close(forest.convert(proto, check=X).predict(rows), expected.ravel(), 1e-5)


def test_missing_values_as_categories():
    frame = FRAME.copy()
    frame.loc[:60, "city"], frame.loc[40:99, "size"] = np.nan, None
    score = SCORE + 9 * frame["city"].isna() + 5 * frame["size"].isna()
    proto = graphs.exported(
        frame, score, (sk.OneHotEncoder(**LENIENT), ["city", "size"])
    )
    rows = odd_rows()
    expected = run(proto, rows)["variable"].ravel()
    assert_close(forest.convert(proto).predict(rows), expected, 1e-5)


@pytest.mark.parametrize("ml_version", [2, 4])
@pytest.mark.parametrize("fill", [np.nan, 0.7])
def test_floats_as_keys(ml_version, fill):
    keys = {"keys_floats": [0.7, np.nan, 0.1, 0.7], "values_floats": [1.0, 2, 3, 4]}
    imputer = {"replaced_value_float": np.nan, "imputed_value_floats": [fill]}
    nodes = [
        ml_node("Imputer", ["rate"], "a", **imputer)
        if fill == fill
        else helper.make_node("Identity", ["rate"], ["a"]),
        ml_node("LabelEncoder", ["a"], "b", **keys),
        helper.make_node("Concat", "bbbb", "c", axis=1),
        stumps("c", "Y", [0.5, 1.5, 2.5, 3.5], [1.0, 2.0, 4.0, 8.0]),
    ]
    proto, rows = model_of(nodes, {"rate": (FLOAT, 1)}, "Y", ml_version), odd_rows()
    expected = run(proto, rows)["Y"].ravel()
    assert_array_equal(forest.convert(proto).predict(rows[["rate"]]), expected)


@pytest.mark.parametrize(
    ("transformer", "column", "value", "message"),
    [
        (sk.OneHotEncoder(), "city", "lima", "known category"),
        (sk.OneHotEncoder(), "visits", 9, "known category"),
        (sk.OneHotEncoder(), "floor", 9.0, "known category"),
        (sk.OneHotEncoder(), "floor", np.nan, "known category"),
        (sk.Binarizer(), "age", np.nan, "no missing values"),
    ],
)
def test_what_the_runtime_refuses_is_an_error(transformer, column, value, message):
    proto = graphs.exported(FRAME, SCORE, (transformer, [column]))
    model, rows = forest.convert(proto, check=FRAME), FRAME.copy()
    rows.loc[2, column] = value
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(proto, rows)
    with pytest.raises(ValueError, match=message) as raised:
        model.predict(rows)
    assert f"row 2, column '{column}'" in str(raised.value)


def test_an_input_of_integers_takes_no_missing_value():
    model = forest.convert(graphs.exported(FRAME, SCORE, *TRANSFORMERS["doubles"]))
    with pytest.raises(ValueError, match="column 'visits'"):
        model.predict(FRAME.assign(visits=np.nan))


def test_the_check_probes_the_thresholds_behind_encoders(monkeypatch):
    proto = graphs.exported(FRAME, SCORE, *TRANSFORMERS["usual"])
    move = importer.move_thresholds

    def move_too_far(*arguments):
        moved = move(*arguments)
        return dataclasses.replace(
            moved, threshold=moved.threshold + 1e-6 * is_age(moved)
        )

    def is_age(ensemble):
        return ensemble.feature == 0

    monkeypatch.setattr(importer, "move_thresholds", move_too_far)
    with pytest.raises(forest.UnsupportedModelError, match="column 'age' set to"):
        forest.convert(proto, check=FRAME)


@pytest.mark.parametrize(("objective", "split"), [("l2", 2), ("poisson", 3), ("l2", 6)])
def test_lightgbm_split_over_several_nodes(objective, split):
    X, score = numbers(0, n_levels=6)
    fitted = lightgbm.LGBMRegressor(
        n_estimators=7, objective=objective, min_data_per_group=5, verbose=-1, n_jobs=1
    ).fit(X, target(score, "positive"), categorical_feature=[4])
    inputs = [("X", FloatTensorType([None, 5]))]
    proto = onnxmltools.convert_lightgbm(fitted, initial_types=inputs, split=split)
    model, rows = forest.convert(proto, check=X), hard_rows(proto, X)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    [expected] = session.run(None, {"X": rows.astype(np.float32)})
    assert model.n_trees == 7
    assert_close(model.predict(rows), expected.ravel(), 1e-5)


def test_a_regressor_of_ml_net():
    proto, rows = graphs.ml_net(), odd_rows()
    expected = run(proto, rows)["Score.output"].ravel()
    assert_close(forest.convert(proto, check=rows).predict(rows), expected, 1e-5)


@pytest.mark.parametrize(
    ("decides_on", "threshold", "offset"),
    [
        ("Score", 0.0, 0.0),
        ("Score", 0.5, -0.3),
        ("Probability", 0.5, 0.3),
        ("Probability", 0.6, 0.3),
        ("Score", 0.0, None),
        ("Score", 0.5, None),
    ],
)
def test_a_classifier_of_ml_net(decides_on, threshold, offset):
    proto = graphs.ml_net(decides_on=decides_on, threshold=threshold, offset=offset)
    rows = odd_rows().query("not (city == 'lima' and visits == 2)")
    model, expected = forest.convert(proto, check=rows), run(proto, rows)
    assert model.classes_.tolist() == [False, True]
    assert 0.1 < model.predict(rows).mean() < 0.9
    assert_array_equal(model.predict(rows), expected["PredictedLabel.output"].ravel())
    assert hasattr(model, "predict_proba") == (offset is not None)
    if offset is not None:
        theirs = expected["Probability.output"]
        assert_close(model.predict_proba(rows)[:, 1:], theirs, 1e-5)
    if offset in (0, None):
        assert_close(
            model.decision_function(rows), expected["Score.output"][:, 0], 1e-5
        )


def test_a_vector_of_features_stands_alone():
    nodes = [stumps("Features", "Score", [0.0, 1.0], [1.0, 2.0])]
    inputs = {"Label": (FLOAT, 1), "Features": (FLOAT, 2)}
    X = [[-1.0, 2.0], [1.0, 0.0]]
    model = forest.convert(graphs.copying(nodes, inputs, ["Score"]), check=X)
    assert model.predict(X).tolist() == [0.5, -0.5]


def test_refusals():
    node, inputs = helper.make_node, {"x": (FLOAT, 1), "s": (STRING, 1)}
    one, other = (stumps("x", name, [0.0], [1.0]) for name in "ab")
    last = stumps("a", "Y", [0.0], [1.0])
    as_text = {"keys_strings": ["a"], "values_strings": ["b"]}
    for nodes, message in [
        ([one, other, node("Sum", "aab", "Y")], "each of their nodes once"),
        ([one, other, node("Sum", "abx", "Y")], "each of their nodes once"),
        ([one, other, node("Mul", "ab", "Y")], "Mul.*after"),
        ([one, other, node("Identity", "a", "Y")], "unless their results are summed"),
        ([one, other, node("Exp", "b", "c"), node("Sum", "ac", "Y")], "Exp.*between"),
        ([one, last], "reads other values"),
        ([one, node("Identity", "x", "Y")], "comes from the trees"),
        ([node("Add", "xx", "a"), last], "Add.*before"),
        ([node("Cast", "s", "a", to=FLOAT), last], "Cast.*on text"),
        ([node("Cast", "x", "a", to=7), last], "unless an encoder follows"),
        ([node("Concat", "xx", "a", axis=0), last], "along this axis"),
        ([ml_node("LabelEncoder", "s", "a", **as_text), last], "gives text"),
        ([ml_node("Normalizer", "x", "a"), last], "Normalizer.*before"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(model_of(nodes, inputs, "Y"))


def test_a_graph_that_doubles_its_columns_again_and_again():
    nodes = [
        helper.make_node("Concat", [f"x{i}"] * 2, [f"x{i + 1}"], axis=1)
        for i in range(60)
    ]
    proto = model_of(
        [*nodes, stumps("x60", "Y", [0.0], [1.0])], {"x0": (FLOAT, 9)}, "Y"
    )
    with pytest.raises(forest.UnsupportedModelError, match="may have"):
        forest.convert(proto)


def test_malformed_files(tmp_path):
    last, inputs = stumps("a", "Y", [0.0], [1.0]), {"x": (FLOAT, 1), "s": (STRING, 1)}
    uneven = {"keys_strings": ["a", "b"], "values_floats": [1.0]}
    contents = [
        model_of([*nodes, last], inputs, "Y", k=[3]).SerializeToString()
        for nodes in (
            [helper.make_node("Gather", "xk", "a", axis=1)],
            [helper.make_node("Concat", "xs", "a", axis=1)],
            [helper.make_node("Concat", "xa", "a", axis=1)],
            [helper.make_node("Concat", "xz", "a", axis=1)],
            [ml_node("LabelEncoder", "s", "a", **uneven)],
            [ml_node("OneHotEncoder", "s", "a", cats_int64s=[1])],
        )
    ]
    whole = graphs.ml_net().SerializeToString()
    for each in contents + [whole[:size] for size in range(8, len(whole), 37)]:
        (tmp_path / "m.onnx").write_bytes(each)
        with pytest.raises(forest.ModelFileError):
            forest.load(tmp_path / "m.onnx")
