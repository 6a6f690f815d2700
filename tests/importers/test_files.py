import json
import pickle
import shutil
import sys

import catboost
import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier

import forest
from tests.importers.support import numbers, recorded_cases, table, unpacked
from tests.onnx_export import to_onnx
from tests.support import run_python
from tests.ydf_release import HAS_YDF, import_ydf

X, SCORE = numbers(0, nan=False, n_levels=6)
PLAIN = ["xgboost.json", "xgboost.ubj", "lightgbm.txt", "catboost.json", "catboost.cbm"]
PACKAGES = {"model.onnx": "onnx", "treelite.bin": "treelite"}
if HAS_YDF:
    PACKAGES["ydf"] = "ydf"
FILES = [*PLAIN, *PACKAGES]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder with a file of every format, and the model that each one holds."""
    folder, y = tmp_path_factory.mktemp("models"), (SCORE > 0).astype(int)
    small = {"n_estimators": 3, "max_depth": 2}
    xgb = xgboost.XGBClassifier(
        feature_types=[*"qqqqc"], enable_categorical=True, **small
    )
    lgb = lightgbm.LGBMClassifier(verbose=-1, min_data_per_group=5, **small)
    cat = catboost.CatBoostClassifier(verbose=0, allow_writing_files=False, **small)
    sources = {
        "xgboost.json": xgb.fit(X, y),
        "xgboost.ubj": xgb,
        "lightgbm.txt": lgb.fit(X, y, categorical_feature=[4]).booster_,
        "catboost.json": cat.fit(X, y),
        "catboost.cbm": cat,
        "model.onnx": to_onnx(
            RandomForestClassifier(random_state=0, **small).fit(X, y),
            X[:1].astype("f4"),
        ),
        "treelite.bin": treelite.frontend.from_xgboost(xgb.get_booster()),
    }
    for name in PLAIN[:3]:
        sources[name].save_model(folder / name)
    for kind in ("json", "cbm"):
        cat.save_model(str(folder / f"catboost.{kind}"), format=kind)
    (folder / "model.onnx").write_bytes(sources["model.onnx"].SerializeToString())
    sources["treelite.bin"].serialize(folder / "treelite.bin")
    if HAS_YDF:
        learner = import_ydf().RandomForestLearner(label="y", num_trees=3, max_depth=3)
        sources["ydf"] = learner.train({"x": X, "y": y}, verbose=0)
        sources["ydf"].save(str(folder / "ydf"))
    return folder, {name: forest.convert(each) for name, each in sources.items()}


def assert_same(loaded, model):
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("name", FILES)
def test_the_content_tells_the_format(saved, name, tmp_path):
    folder, models = saved
    copy = shutil.copytree if name == "ydf" else shutil.copy
    assert_same(forest.load(copy(folder / name, tmp_path / "m.forest")), models[name])


def test_files_need_no_library_and_saved_models_only_numpy(saved, tmp_path):
    folder, models = saved
    np.save(tmp_path / "X.npy", X)
    for name, model in models.items():
        model.save(tmp_path / f"{name}.forest")
    paths = [*(tmp_path / f"{n}.forest" for n in FILES), *(folder / n for n in PLAIN)]
    printed = run_python(
        """
        import sys
        absent = "xgboost lightgbm catboost onnx treelite ydf sklearn scipy pandas"
        sys.modules.update(dict.fromkeys(absent.split()))
        import forest, numpy
        for path in sys.argv[2:]:
            print(forest.load(path).predict_proba(numpy.load(sys.argv[1]))[:, 1].sum())
        """,
        *(tmp_path / "X.npy", *paths),
    )
    expected = [models[name].predict_proba(X)[:, 1].sum() for name in FILES + PLAIN]
    assert list(map(float, printed.split())) == expected


@pytest.mark.parametrize(("name", "package"), PACKAGES.items())
def test_a_missing_package_is_named(saved, name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        forest.load(saved[0] / name)


@pytest.mark.parametrize("name", ["lightgbm.txt", "xgboost.json", "catboost.json"])
def test_text_as_windows_saves_it(saved, name, tmp_path):
    folder, models = saved
    content = (folder / name).read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + content + b"\r\n")
    assert_same(forest.load(tmp_path / name), models[name])


@pytest.mark.parametrize("name", [name for name in FILES if name != "ydf"])
def test_a_file_that_is_cut_off(saved, name, tmp_path):
    content = (saved[0] / name).read_bytes().rstrip(b"\n")
    ends = np.linspace(0, len(content) - 1, 4 if name in PACKAGES else 60, dtype=int)
    for end in ends:
        (tmp_path / name).write_bytes(content[:end])
        with pytest.raises(forest.ModelFileError, match=name):
            forest.load(tmp_path / name)


def test_lightgbm_cut_at_any_line_never_loses_trees_or_names(tmp_path):
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(*table()), 2)
    lines = booster.model_to_string().splitlines(keepends=True)
    # LightGBM's own command ends its files there, so they are whole.
    for end in range(lines.index("end of parameters\n") + 1):
        (tmp_path / "model").write_text("".join(lines[:end]))
        with pytest.raises(forest.ModelFileError):
            forest.load(tmp_path / "model")
    first, second = lines.index("Tree=0\n"), lines.index("Tree=1\n")
    (tmp_path / "model").write_text("".join(lines[:first] + lines[second:]))
    with pytest.raises(forest.ModelFileError, match="sizes"):
        forest.load(tmp_path / "model")


def test_a_ydf_folder_that_lacks_a_part(saved, tmp_path):
    import_ydf()
    folder = shutil.copytree(saved[0] / "ydf", tmp_path / "model")
    (nodes,) = folder.glob("nodes*")
    nodes.write_bytes(nodes.read_bytes()[:-40])
    for path in (folder, tmp_path):
        with pytest.raises(forest.ModelFileError):
            forest.load(path)


@pytest.mark.parametrize("name", [*PLAIN, "model.onnx"])
def test_changed_bytes_give_a_model_or_one_of_our_errors(saved, name, tmp_path):
    content, random, n_refused = (
        (saved[0] / name).read_bytes(),
        np.random.default_rng(0),
        0,
    )
    for _ in range(150):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.choice([*b"-19 \0\xff"])
        (tmp_path / name).write_bytes(damaged)
        try:
            model = forest.load(tmp_path / name)
        except (forest.ModelFileError, forest.UnsupportedModelError):
            n_refused += 1
        else:
            assert len(model.apply(np.zeros((20, model.n_features_in_)))) == 20
    assert n_refused > 20


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("xgboost.json", "binary:logistic", "binary:novel"),
        ("lightgbm.txt", "objective=binary", "objective=novel"),
        ("catboost.json", '"Logloss"', '"novel"'),
    ],
)
def test_an_unknown_objective_is_refused_by_name(saved, name, old, new, tmp_path):
    (tmp_path / name).write_text((saved[0] / name).read_text().replace(old, new))
    with pytest.raises(forest.UnsupportedModelError, match=r"objective.*novel"):
        forest.load(tmp_path / name)


def test_files_that_are_not_models(tmp_path):
    booster = xgboost.train({}, xgboost.DMatrix(X, SCORE), 1)
    light = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, SCORE), 1)
    folds = lightgbm.cv(
        {"verbose": -1}, lightgbm.Dataset(X, SCORE > 0), 1, return_cvbooster=True
    )
    booster.dump_model(tmp_path / "dump", dump_format="json")
    for content, message in [
        (pickle.dumps(booster), "a pickle"),
        ((tmp_path / "dump").read_bytes(), "use save_model"),
        (json.dumps(light.dump_model()).encode(), "use save_model"),
        (booster.save_config().encode(), "XGBoost's configuration"),
        (folds["cvbooster"].model_to_string().encode(), "a LightGBM CVBooster"),
        (b"age,city\n1,rome\n", "begins with b'age,city"),
        (b'{"a": 1}', "not an XGBoost or CatBoost model"),
        (b'{"a":' * 100_000, "damaged"),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(forest.ModelFileError, match=message):
            forest.load(tmp_path / "file")
    with pytest.raises(FileNotFoundError):
        forest.load(tmp_path / "absent")


@pytest.mark.parametrize("release", ["1.0.2", "1.5.2"])
def test_xgboost_old_binary_files_with_and_without_their_mark(release, tmp_path):
    content = unpacked(recorded_cases(f"xgboost-{release}")["dart"]["binary file"])
    assert content.startswith(b"binf") == (release != "1.0.2")
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(forest.ModelFileError, match=r"old binary.*XGBoost 3\.0 or"):
        forest.load(tmp_path / "model")


def test_a_file_beyond_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr("forest.importers.files.MAX_FILE_BYTES", 100)
    with pytest.raises(forest.ModelFileError, match="is larger than"):
        forest.load(saved[0] / "xgboost.ubj")
