"""What users stored with any release must open whole in this one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import forest
from forest.core.steps import Step
from forest.core.tasks import Link, Task
from forest.model import predictor_of
from forest.storage.registry import RECORDS
from tests.golden.cases import FOLDER, answer, read_case

FILES = sorted([*FOLDER.glob("*.forest"), *FOLDER.glob("*.pickle")])


def open_file(path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return forest.load(path)


def assert_same(found, expected, name):
    if isinstance(expected, dict):
        for key, each in expected.items():
            assert_same(found[key], each, f"{name}.{key}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, name)
    elif isinstance(expected, float):
        # Another platform's exp may differ in the last place.
        assert_allclose(np.float64(found), expected, 1e-12, 1e-14, err_msg=name)
    else:
        assert (type(found), found) == (type(expected), expected), name


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_stored_model_gives_its_answers_and_does_so_when_stored_again(path):
    case, model = read_case(path), open_file(path)
    assert "predict" in case["answers"]
    for each in (model, pickle.loads(pickle.dumps(model))):
        for name, expected in case["answers"].items():
            assert_same(answer(each, name, case["rows"]), expected, name)


def test_the_files_cover_every_task_link_and_step():
    layouts = [
        each for path in FILES for each in predictor_of(open_file(path)).stored.layouts
    ]
    programs = filter(None, (layout.schema.preprocessing for layout in layouts))
    steps = {type(step) for program in programs for step in program.steps}
    assert steps == set(Step.__subclasses__())
    assert {type(layout.task) for layout in layouts} == set(Task.__subclasses__())
    assert {layout.task.link for layout in layouts} == set(Link)
    assert any(layout.linear for layout in layouts)
    assert any(len(layout.set_cuts) for layout in layouts)


def test_the_files_cover_every_stored_record():
    stored = b"".join(path.read_bytes() for path in FILES)
    for name in RECORDS.keys() - {"Outline", "Layout"}:
        assert f'"type":"{name}"'.encode() in stored, name
