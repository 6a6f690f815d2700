import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import forest
from forest import ModelFileError
from forest.engine.layout import lay_out
from forest.storage import container
from forest.storage.container import StoredModel
from tests.engine.random_models import models_and_rows
from tests.storage.forging import Parts
from tests.support import forest_from, stump

NONSENSE = [None, True, -1, 0, 1, 3, 64, 2**31, 2**70, 0.5, "", "<f8", "O", [], [0], {}]
NONSENSE += [[2**40, 2**40], {"float": "nan"}, {"type": "Task"}, {"type": "dataclass"}]


def assert_refused(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(ModelFileError, match=cause) as caught:
        forest.load(path).predict(np.zeros((1, 5)))
    assert str(path) in str(caught.value)


def test_every_changed_bit_and_every_cut_is_caught():
    contents = b"".join(container.encode(StoredModel.of(lay_out(stump()))))
    for index in range(len(contents)):
        with pytest.raises(ModelFileError, match=r"cut off|empty"):
            container.decode(contents[:index], "It")
        for bit in range(8):
            changed = bytearray(contents)
            changed[index] ^= 1 << bit
            with pytest.raises(ModelFileError, match=r"damaged|magic number"):
                container.decode(changed, "It")


def test_the_error_names_the_file_and_the_cause(path, fitted):
    contents = path.read_bytes()
    assert_refused(path, b"", "is empty")
    assert_refused(path, contents[:-1], "is cut off")
    assert_refused(path, contents + b"\0", "is too long")
    assert_refused(path, contents[:-1] + b"\1", "trees fail their checksum")
    assert_refused(path, contents.replace(b"outline", b"Outline"), "header fails")
    assert_refused(path, pickle.dumps(fitted), r"is not a|pickle")
    newer = Parts(contents)
    newer.version = container.VERSION + 1
    assert_refused(path, newer.join(), r"newer release.* Upgrade")


@pytest.mark.parametrize(
    ("table", "index", "value"),
    [
        ("nodes", (0, 1), 2**31 - 4),  # a child out of range
        ("nodes", (0, 1), 4),  # a cycle
        ("tree_bounds", 1, 2**31 - 1),
        ("tree_bounds", 1, 0),
        ("features", -1, 5),
        ("features", 0, -1),
        ("first_margin", 0, 1),
        ("divisor", 0, 0),
    ],
)
def test_nonsense_in_a_table_is_refused(path, table, index, value):
    parts = Parts(path.read_bytes())
    parts.table(table)[index] = value
    assert_refused(path, parts.join(), "malformed")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("tables nodes shape", [2**40, 2]),
        ("tables nodes shape", [-1, 2]),
        ("tables nodes offset", 2**60),
        ("tables nodes dtype", "|O"),
        ("tables values shape", [2**40, 0]),
        ("outline n_trees", 21),
        ("outline n_nodes", 2**40),
        ("outline schema n_features", 2**40),
        ("outline task n_margins", 2**40),
        ("outline task link", "SIGMOID"),
        ("outline task type", "Schema"),
    ],
)
def test_nonsense_in_the_header_is_refused_without_a_large_allocation(
    path, place, value
):
    parts = Parts(path.read_bytes())
    *parents, name = place.split()
    record = parts.json
    for parent in parents:
        record = record[parent]
    record[name] = value
    tracemalloc.start()
    try:
        assert_refused(path, parts.join(), "holds no valid model")
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", [b"[" * 100_000, b"\xff", b"[]", b"{}"], ids=len)
def test_a_header_that_is_not_the_expected_json_is_refused(path, text):
    assert_refused(path, Parts(path.read_bytes()).join(text), "holds no valid model")


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@given(models_and_rows(), st.integers(0, 2**32))
def test_a_mutated_file_is_refused_or_is_a_working_model(case, seed):
    ensemble, X = case
    contents = b"".join(container.encode(StoredModel.of(lay_out(ensemble))))
    chance = random.Random(seed)
    for _ in range(40):
        parts = Parts(contents)
        if chance.random() < 0.5:
            record, key = chance.choice(list(places_in(parts.json)))
            record[key] = chance.choice(NONSENSE)
        else:
            names = [n for n, v in parts.json["tables"].items() if "dtype" in (v or ())]
            raw = parts.table(chance.choice(names)).reshape(-1).view(np.uint8)
            if len(raw):
                raw[chance.randrange(len(raw))] = chance.choice([0, 1, 127, 128, 255])
        try:
            model = forest_from(container.decode(parts.join(), "It"), 1)
        except ModelFileError:
            continue
        try:
            assert len(model.predict(X)) == len(model.apply(X)) == X.shape[0]
        except ValueError as error:
            # The model may now take other input.
            assert str(error).startswith("Expected")  # noqa: PT017


def test_a_file_cut_in_place_before_the_first_answer_is_refused(path, rows):
    model = forest.load(path)
    os.truncate(path, 100)
    with pytest.raises(ModelFileError, match="cut off"):
        model.predict(rows)


def test_targets_whose_classes_differ_in_type_are_refused(tmp_path, rows):
    fitted = DecisionTreeClassifier(max_depth=1).fit(rows, rows[:, :2].round())
    forest.convert(fitted).save(path := tmp_path / "model.forest")
    parts = Parts(path.read_bytes())
    parts.json["outline"]["task"]["classes"][0]["dtype"] = "<M8[D]"
    assert_refused(path, parts.join(), "of one type")
