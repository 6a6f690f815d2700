"""The format grows by versions, and a file needs no newer one than its model does."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

import forest
from forest.core.tasks import Regression
from forest.engine.layout import Layout, lay_out
from forest.model import predictor_of
from forest.storage import codec, registry
from tests.golden.cases import FOLDER
from tests.storage.forging import Parts
from tests.support import forest_from, stump

PINNED = Path(__file__).parents[1] / "golden" / "format.txt"


def describe_format():
    for record, versions in registry.FIELDS.items():
        for name, version in versions.items():
            yield f"{version} {record.__name__}.{name}"
            for choice in codec.choices_of(codec.annotations_of(record)[name]):
                since = registry.LATER_CHOICES.get((record, name, choice), version)
                yield f"{since} {record.__name__}.{name} = {choice!r}"


def test_the_stored_fields_and_choices_are_those_pinned():
    assert sorted(describe_format()) == PINNED.read_text("utf-8").splitlines()


@pytest.mark.parametrize("record", [r for r in registry.FIELDS if r is not Layout])
def test_every_field_of_a_record_is_stored(record):
    stored = {
        f.name for f in fields(record) if f.init and f.metadata.get("stored", True)
    }
    assert stored == set(registry.FIELDS[record])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.forest")), ids=lambda p: p.stem)
def test_a_stored_model_is_saved_again_as_the_same_bytes(path):
    assert b"".join(predictor_of(forest.load(path)).encode()) == path.read_bytes()


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        ("outline schema novelty", None, "field Schema.novelty"),
        ("tables novelty", 1, "field Layout.novelty"),
        ("outline task type", "Ranking", "record 'Ranking'"),
        ("outline task link", 99, "link 99"),
        ("outline schema precision", "float16", "precision 'float16'"),
    ],
)
def test_what_is_unknown_is_put_down_to_a_newer_release(tmp_path, place, value, named):
    path = tmp_path / "new.forest"
    forest_from(lay_out(stump())).save(path)
    parts = Parts(path.read_bytes())
    *parents, name = place.split()
    record = parts.json
    for parent in parents:
        record = record[parent]
    record[name] = value
    path.write_bytes(parts.join())
    with pytest.raises(forest.ModelFileError, match=f"{named}.*newer release: upgrade"):
        forest.load(path).predict([[0.0]])


def test_saving_refuses_what_loading_could_not_read(tmp_path):
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Ranking(Regression):
        pass

    unlisted = stump(task=Ranking(n_margins=1))
    names = (np.float64(1.5),)
    mistyped = stump(schema=replace(stump().schema, feature_names=names))
    for ensemble, words in [
        (unlisted, "Ranking cannot be"),
        (mistyped, "cannot be saved"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=words):
            forest_from(lay_out(ensemble)).save(tmp_path / "model.forest")
    assert not list(tmp_path.iterdir())
