"""Files of early releases of LightGBM, which releases/record_lightgbm.py recorded."""

import numpy as np
import pytest

import forest
from tests.importers.support import assert_close, recorded_cases, response, unpacked

RELEASES = ["2.0.3", "2.0.6", "2.0.7", "2.1.2", "2.2.2", "2.2.3"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_file_predicts_as_the_release_that_wrote_it(release, tmp_path):
    recorded, path = recorded_cases(f"lightgbm-{release}"), tmp_path / "model"
    X = np.array(recorded["rows"])
    for name, case in recorded["cases"].items():
        path.write_bytes(unpacked(case["file"]))
        if (release, name) == ("2.2.2", "forest"):
            with pytest.raises(forest.UnsupportedModelError, match="does not say"):
                forest.load(path)
            continue
        model = forest.load(path)
        assert_close(response(model, X), case["predict"], 1e-9)
        assert_close(model.decision_function(X), case["raw"], 1e-9)
        first = forest.load(path, rounds=1)
        assert_close(response(first, X), case["one round"], 1e-9)


@pytest.mark.parametrize("release", ["2.0.3", "2.1.2"])
def test_a_file_without_an_end_mark_is_whole_only_with_its_importances(
    release, tmp_path
):
    content = unpacked(recorded_cases(f"lightgbm-{release}")["cases"]["binary"]["file"])
    # This is how the command, and the other languages, end a file.
    whole = content.partition(b"\npandas_categorical")[0]
    (tmp_path / "model").write_bytes(whole)
    assert forest.load(tmp_path / "model").n_trees == 2
    for end in [*range(0, len(whole), 40), *range(len(whole) - 60, len(whole))]:
        (tmp_path / "model").write_bytes(whole[:end])
        with pytest.raises(forest.ModelFileError):
            forest.load(tmp_path / "model")
