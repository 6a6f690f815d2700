import copy
import datetime
import pickle
from decimal import Decimal
from fractions import Fraction

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from sklearn import ensemble

import forest
from forest.core.tasks import Classification
from forest.engine.layout import lay_out
from forest.model import predictor_of
from forest.storage import container
from tests.engine.random_models import models_and_rows
from tests.support import ROOT, assert_same_answers, forest_from, layout_of, stump


def labelled(classes):
    task = Classification(n_margins=1, classes=(classes,), cut=0.5)
    return forest_from(lay_out(stump(task=task)), 1)


@given(models_and_rows())
def test_any_model_comes_back_whole(case):
    ensemble, X = case
    model = forest_from(lay_out(ensemble), 1)
    restored = pickle.loads(pickle.dumps(model))
    for method in ("predict", "apply", "predict_per_tree"):
        assert_array_equal(getattr(restored, method)(X), getattr(model, method)(X))
    assert pickle.dumps(restored) == pickle.dumps(model)
    if ensemble.cover is not None:
        assert np.isin(layout_of(restored).cover, ensemble.cover).all()


def test_names_categories_and_the_source_are_kept(tmp_path):
    frame = pd.read_csv(ROOT / "data" / "penguins.csv")
    y = frame.pop("species")
    frame = frame.astype(
        dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    )
    fitted = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(frame, y)
    forest.convert(fitted).save(tmp_path / "é.forest")
    model = forest.load(str(tmp_path / "é.forest"))
    assert_same_answers(model, fitted, frame)
    assert_array_equal(model.feature_names_in_, frame.columns)
    assert predictor_of(model).outline.source.startswith("scikit-learn 1.")


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 2**62]),
        np.array([1, 2], ">i4"),
        np.array([0.5, 1], np.float32),
        np.array(["", "naïve\n\U0001f332"]),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array(["a", None], object),
        np.array([pd.Interval(-np.inf, 0.1), pd.Interval(1, 2, "left")]),
        np.array([2**70, -np.inf], object),
        np.array([b"\x00", Decimal("1.10")], object),
        np.array([datetime.date(2020, 1, 2), pd.Timestamp("2020-01-02 03:04")], object),
    ],
    ids=str,
)
def test_labels_of_any_type_are_kept(classes):
    restored = copy.deepcopy(labelled(classes))
    assert restored.classes_.dtype == classes.dtype.newbyteorder("=")
    assert restored.predict([[-1.0], [1.0]]).tolist() == classes.tolist()


def test_a_label_that_needs_code_is_refused_and_no_file_appears(tmp_path):
    model = labelled(np.array([Fraction(1, 3), Fraction(2, 3)]))
    with pytest.raises(
        forest.UnsupportedModelError, match="Fraction, cannot be stored"
    ):
        model.save(tmp_path / "model.forest")
    assert not list(tmp_path.iterdir())


def test_the_same_model_gives_the_same_bytes(fitted, path, tmp_path):
    again = tmp_path / "again.forest"
    for model in (forest.convert(copy.deepcopy(fitted), n_jobs=1), forest.load(path)):
        model.save(again)
        assert again.read_bytes() == path.read_bytes()


def test_a_pickle_holds_the_file_and_outlives_it(fitted, rows, path, tmp_path):
    contents = path.read_bytes()
    model = forest.load(path, n_jobs=3)
    assert contents in pickle.dumps(model)
    joblib.dump(model, tmp_path / "model.joblib")
    path.unlink()
    restored = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert predictor_of(restored).n_jobs == 3
    assert_same_answers(restored, fitted, rows)


def test_a_damaged_pickle_is_refused(fitted):
    pickled = bytearray(pickle.dumps(forest.convert(fitted)))
    pickled[pickled.index(container.MAGIC) + 5000] ^= 1
    with pytest.raises(forest.ModelFileError, match="pickled Forest is damaged"):
        pickle.loads(pickled)
