import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import forest
from forest.cli import main
from tests.storage.forging import Parts


def saved(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return file.getvalue()


def test_bytes_and_open_files_are_the_same_as_a_path(fitted, rows, tmp_path):
    model, path = forest.convert(fitted), tmp_path / "model.forest"
    model.save(path)
    assert saved(model) == path.read_bytes()
    with path.open("rb") as file:
        for source in (file, saved(model), bytearray(saved(model))):
            assert_array_equal(forest.load(source).predict(rows), fitted.predict(rows))
        assert not file.closed


def test_another_librarys_model_loads_from_bytes(rows):
    booster = xgboost.XGBRegressor(n_estimators=3).fit(rows, rows[:, 0]).get_booster()
    contents = bytes(booster.save_raw())
    expected = forest.convert(booster).predict(rows)
    assert_array_equal(forest.load(contents).predict(rows), expected)
    with pytest.raises(forest.ModelFileError, match=r"^The given model is damaged"):
        forest.load(contents[:-20])


def test_a_text_file_is_refused(fitted):
    with pytest.raises(TypeError, match="'wb'"):
        forest.convert(fitted).save(io.StringIO())
    with pytest.raises(TypeError, match="'rb'"):
        forest.load(io.StringIO("tree"))


def test_verify_finds_at_once_what_the_first_prediction_would(fitted, tmp_path):
    path, contents = tmp_path / "model.forest", saved(forest.convert(fitted))
    path.write_bytes(contents)
    assert forest.load(path, verify=True).is_loaded
    path.write_bytes(contents[:-1] + b"\1")
    assert not forest.load(path).is_loaded
    with pytest.raises(forest.ModelFileError, match="checksum"):
        forest.load(path, verify=True)


def test_metadata_is_kept_until_it_is_replaced(fitted):
    plain = forest.convert(fitted)
    notes = {"version": np.int64(3), "auc": (0.5, None), "by": "Zoë"}
    model = forest.load(saved(plain, metadata=notes))
    expected = {"version": 3, "auc": [0.5, None], "by": "Zoë"}
    model.metadata["auc"].clear()
    for each in (model, pickle.loads(pickle.dumps(model)), forest.load(saved(model))):
        assert each.metadata == each.describe()["metadata"] == expected
    assert plain.metadata == {}
    assert saved(model, metadata={}) == saved(plain)
    assert (Parts(saved(plain)).version, Parts(saved(model)).version) == (1, 2)


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({1: "one"}, "keys"),
        ({"loss": float("nan")}, "nan"),
        ({"when": pd.Timestamp(0)}, "Timestamp"),
        (json.loads("[" * 40 + "]" * 40), "nested"),
        ("x" * 2**20, "bytes"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_metadata_that_would_not_read_back_is_refused(fitted, metadata, words):
    with pytest.raises((TypeError, ValueError), match=words):
        saved(forest.convert(fitted), metadata=metadata)


def test_describe_gives_what_inspect_prints(fitted, tmp_path):
    path = tmp_path / "model.forest"
    forest.convert(fitted).save(path, metadata={"version": 2})
    printed = CliRunner().invoke(main, ["inspect", str(path), "--json"]).stdout
    assert json.loads(printed) == forest.load(path).describe()
    assert '{"version": 2}' in CliRunner().invoke(main, ["inspect", str(path)]).stdout


def test_the_reprs_name_source_and_steps_and_keep_users_text_as_text():
    X = pd.DataFrame({"<script>": [0.0, 1.0]})
    pipeline = make_pipeline(StandardScaler(), DecisionTreeClassifier())
    model = forest.convert(pipeline.fit(X, ["<b>", "a&b"]))
    model = forest.load(saved(model, metadata="<img>"))
    html = model._repr_html_()
    for text in (repr(model), html):
        assert "scikit-learn" in text
        assert "Scale" in text
    for escaped in ("&lt;script&gt;", "&lt;b&gt;", "a&amp;b", "&lt;img&gt;"):
        assert escaped in html
    assert "<script" not in html
