"""Models that Spark saved, against the predictions that it gave for them.

tests/spark/models.py makes both. Nothing here needs Spark.
"""

import json
import shutil
from datetime import date

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import forest
from forest.importers.spark.labels import codes_of
from tests.importers.support import assert_close
from tests.spark.models import FOLDER
from tests.support import run_python

NAMES = sorted(path.stem for path in FOLDER.glob("*.parquet"))


def recorded(name):
    table = pq.read_table(FOLDER / f"{name}.parquet")
    if name == "boosted_classifier":
        return table.filter(table["floor"].is_valid())
    if name == "tree_regressor":
        return table.filter(table["visits"].is_valid())
    return table


def matrix(column):
    return np.array(column.to_pylist())


def assert_sparks(model, X, table):
    labels = table["name" if "name" in table.column_names else "prediction"]
    if "probability" in table.column_names:
        assert model.predict(X).tolist() == labels.to_pylist()
        assert_close(model.predict_proba(X), matrix(table["probability"]), 1e-12)
    else:
        assert_close(model.predict(X), labels.to_numpy(), 1e-12)


def copy_of(name, tmp_path):
    return shutil.copytree(FOLDER / name, tmp_path / name)


def change_metadata(stage, **params):
    [path] = stage.glob("metadata/part-*")
    metadata = json.loads(path.read_text("utf-8"))
    metadata["class"] = params.pop("kind", metadata["class"])
    metadata["paramMap"] |= params
    path.write_text(json.dumps(metadata), "utf-8")


def stage_of(folder, kind):
    [stage] = folder.glob(f"stages/*_{kind}*")
    return stage


@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_gives_sparks_predictions(name, tmp_path):
    forest.load(FOLDER / name).save(tmp_path / "m")
    model, table = forest.load(tmp_path / "m"), recorded(name)
    for X in (table, table.to_pandas(), polars.from_arrow(table), table.to_pylist()):
        assert_sparks(model, X, table)
    for row in range(30):
        assert_sparks(model, table[row : row + 1].to_pylist()[0], table[row : row + 1])


@pytest.mark.parametrize("name", NAMES)
def test_a_model_alone_takes_the_vectors(name):
    [stage] = (FOLDER / name).glob("stages/*[fs][is][eo]r_*")
    table = pq.read_table(FOLDER / f"{name}.parquet")
    table = table.select([name for name in table.column_names if name != "name"])
    assert_sparks(forest.load(stage), matrix(table["features"]), table)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_is_scored_by_its_columns(ending, tmp_path):
    table = recorded("forest_classifier")
    frame = table.to_pandas().iloc[:, :10]
    getattr(frame, f"to_{ending}")(tmp_path / f"in.{ending}", index=False)
    model = forest.load(FOLDER / "forest_classifier")
    forest.score_file(model, tmp_path / f"in.{ending}", tmp_path / "out.parquet")
    scored = pq.read_table(tmp_path / "out.parquet")
    assert_close(
        scored["probability_b"].to_numpy(), matrix(table["probability"])[:, 1], 1e-12
    )


def test_leaves_and_margins():
    table = recorded("forest_classifier")
    model = forest.load(FOLDER / "forest_classifier")
    assert_array_equal(model.apply(table), matrix(table["leaves"]))
    assert model.feature_names_in_.tolist()[:3] == ["age", "visits", "city"]
    table = recorded("boosted_classifier")
    margins = forest.load(FOLDER / "boosted_classifier").decision_function(table)
    assert_close(margins, matrix(table["rawPrediction"])[:, 1], 1e-12)


def test_loading_imports_no_spark():
    code = (
        "import forest, sys; forest.load(sys.argv[1]); print('pyspark' in sys.modules)"
    )
    assert run_python(code, str(FOLDER / "forest_classifier")).strip() == "False"


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [
        ("tree_classifier", "shop", 5, "known category"),
        ("tree_classifier", "rate", None, "no missing values"),
        ("tree_classifier", "height", None, "no missing values"),
        ("forest_regressor", "size", None, "no missing values"),
        # Spark's prediction would hang on what the table cannot tell.
        ("boosted_classifier", "floor", None, "no missing values"),
        ("tree_regressor", "visits", None, "no missing values"),
    ],
)
def test_an_invalid_value_is_an_error(name, column, value, message):
    rows = recorded(name)[:3].to_pylist()
    rows[1][column] = value
    with pytest.raises(ValueError, match=message) as raised:
        forest.load(FOLDER / name).predict(rows)
    assert f"row 1, column '{column}'" in str(raised.value)


def test_a_zero_that_the_vector_indexer_has_not_seen_is_an_error(tmp_path):
    folder = copy_of("forest_regressor", tmp_path)
    [path] = stage_of(folder, "VectorIndexer").glob("data/part-*")
    data = pq.read_table(path)
    [row] = data.to_pylist()
    row["categoryMaps"] = [(1, [(-2.5, 0), (7.0, 1), (8.0, 2)])]
    pq.write_table(pa.Table.from_pylist([row], data.schema), path)
    model, row = forest.load(folder), {"height": 0.0, "floor": 1.0}
    assert len(model.predict(row | {"size": 3.0})) == 1
    with pytest.raises(ValueError, match=r"known category, got 0\.0"):
        model.predict(row | {"size": 0.0})


@pytest.mark.parametrize(
    ("labels", "found", "absent"),
    [
        (["7", "-1"], [7, -1.0], "07"),
        (["007", "1"], ["007", "1"], 1),
        (["1.0E10", "0.1"], [1e10, float(np.float32(0.1))], 1),
        (["2.0", "1.50"], ["2", 1.5], 1),
        (["1.5", "1.50"], ["1.5", "1.50"], 1.5),
        (["true", "false"], [True, "False"], "yes"),
        (["2024-02-29", "2024-03-01"], [date(2024, 2, 29), "2024-03-01"], 0),
    ],
)
def test_labels_match_the_values_that_they_were_cast_from(labels, found, absent):
    codes = codes_of(labels)
    assert [codes[each] for each in found] == [0, 1]
    assert absent not in codes


def test_a_search_gives_its_best_model(tmp_path):
    shutil.copytree(FOLDER / "boosted_regressor", tmp_path / "bestModel")
    shutil.copytree(FOLDER / "boosted_regressor" / "metadata", tmp_path / "metadata")
    change_metadata(tmp_path, kind="org.apache.spark.ml.tuning.CrossValidatorModel")
    table = recorded("boosted_regressor")
    assert_sparks(forest.load(tmp_path), table, table)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (
            "VectorAssembler",
            {"kind": "org.apache.spark.ml.feature.PCAModel"},
            "PCAModel",
        ),
        ("VectorAssembler", {"kind": "my.VectorAssembler"}, "my.VectorAssembler"),
        ("VectorAssembler", {"inputCols": ["age_f", "v"]}, "column of vectors"),
        ("RandomForest", {"thresholds": [0.2, 0.3, 0.5]}, "thresholds"),
        ("RandomForest", {"kind": "org.apache.spark.ml.Other"}, "Expected one fitted"),
        ("IndexToString", {"inputCol": "label"}, "IndexToString after the model"),
    ],
)
def test_refusals(kind, changes, message, tmp_path):
    folder = copy_of("forest_classifier", tmp_path)
    change_metadata(stage_of(folder, kind), **changes)
    with pytest.raises(forest.UnsupportedModelError, match=message):
        forest.load(folder)


def test_any_part_that_is_cut_off_or_missing_is_noticed(tmp_path):
    folder = copy_of("forest_classifier", tmp_path)
    for path in list(folder.rglob("part-*")):
        whole = path.read_bytes()
        for contents in (whole[: len(whole) // 2], b"", None):
            path.unlink() if contents is None else path.write_bytes(contents)
            with pytest.raises(forest.ModelFileError):
                forest.load(folder)
        path.write_bytes(whole)


def test_nodes_may_lie_in_several_parts_in_any_order(tmp_path):
    folder, table = copy_of("forest_regressor", tmp_path), recorded("forest_regressor")
    [path] = stage_of(folder, "RandomForest").glob("data/part-*")
    nodes = pq.read_table(path)
    nodes = nodes.take(np.random.default_rng(0).permutation(len(nodes)))
    pq.write_table(nodes[:20], path)
    with pytest.raises(forest.ModelFileError, match="missing"):
        forest.load(folder)
    pq.write_table(nodes[20:], path.with_name("part-00001.parquet"))
    assert_sparks(forest.load(folder), table, table)


def test_the_class_is_chosen_by_the_sums_of_the_votes(tmp_path):
    counts = np.array([[2, 0, 1], [1, 0, 1], [1, 2, 0], [1, 2, 1], [0, 1, 2]], float)
    votes = (counts / counts.sum(axis=1, keepdims=True)).cumsum(axis=0)[-1]
    assert votes.argmax() != (votes / 5).argmax()
    stage = stage_of(copy_of("forest_classifier", tmp_path), "RandomForest")
    [path] = stage.glob("data/part-*")
    table = pq.read_table(path)
    nodes = table.to_pylist()
    for node in nodes:
        node["nodeData"]["impurityStats"] = counts[node["treeID"]].tolist()
    pq.write_table(pa.Table.from_pylist(nodes, table.schema), path)
    assert forest.load(stage).predict(np.zeros((1, 6))) == votes.argmax()


def test_a_forest_of_votes_is_compressed_to_probabilities():
    table, model = (
        recorded("forest_classifier"),
        forest.load(FOLDER / "forest_classifier"),
    )
    small = forest.compress(
        model, table, model.predict(table), ratio=1.5, random_state=0
    )
    probabilities = small.predict_proba(table)
    assert_close(probabilities.sum(axis=1), np.ones(len(table)), 1e-3)
    assert np.abs(probabilities - model.predict_proba(table)).mean() < 0.1


def test_shap_values_add_up_to_the_probabilities():
    table, model = (
        recorded("forest_classifier"),
        forest.load(FOLDER / "forest_classifier"),
    )
    for options in ({}, {"background": table[:20]}):
        totals = model.shap_values(table[:30], **options).sum(axis=-1)
        assert_close(totals, model.predict_proba(table[:30]), 1e-9)
