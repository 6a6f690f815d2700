"""The options that choose among reasons: direction, groups and label."""

import datetime
import json
import pickle
import runpy
from decimal import Decimal
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

import forest
from forest.explain.reasons import Reasons
from tests.support import ROOT


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
@pytest.mark.parametrize("n_background", [0, 30])
def test_a_direction_keeps_only_its_own_reasons(
    fitted, rows, direction, sign, n_background
):
    model, background = (
        forest.convert(fitted),
        rows[-n_background:] if n_background else None,
    )
    values = model.shap_values(rows[:60], background=background)[:, :-1]
    reasons = model.explain(rows[:60], direction=direction, background=background)
    listed, counts = reasons.to_dict()["rows"], []
    for row, own in enumerate(values):
        expected = [c for c in np.argsort(-sign * own)[:3] if sign * own[c] > 0]
        spare = [None] * (3 - len(expected))
        assert reasons.columns[row].tolist() == expected + spare
        assert reasons.values[row].tolist() == [*rows[row, expected], *spare]
        assert_array_equal(
            reasons.contributions[row], np.array([*own[expected], *spare], float)
        )
        assert [each["column"] for each in listed[row]["reasons"]] == expected
        counts.append(len(expected))
    assert min(counts) < 3 == max(counts)
    assert reasons.to_frame()["row"].tolist() == np.repeat(range(60), counts).tolist()


def test_a_row_that_equals_its_background_has_no_reasons(fitted, rows):
    reasons = forest.convert(fitted).explain(
        rows[:1], direction="up", background=rows[:1]
    )
    assert str(reasons) == "row 0, effect on yes:\n  no reasons in this direction"
    assert reasons.to_frame().empty


def test_groups_sum_rename_and_leave_out(penguins):
    frame, pipeline = penguins
    model = forest.convert(pipeline)
    size = ["bill_length_mm", "body_mass_g"]
    groups = dict.fromkeys(size, "size") | {
        "island": "home",
        "sex": None,
        "year": "age",
    }
    reasons = model.explain(frame[:3], top=9, label="Gentoo", groups=groups)
    values = pd.DataFrame(
        model.shap_values(frame[:3])[:, 2, :-1], columns=frame.columns
    )
    for row, found in enumerate(reasons.to_dict()["rows"]):
        assert found["class"] == "Gentoo"
        assert {
            r["column"]: (r["value"], r["contribution"]) for r in found["reasons"]
        } == {
            "size": (frame.loc[row, size].to_dict(), values.loc[row, size].sum()),
            "home": ("Torgersen", values.loc[row, "island"]),
        }
    assert (np.diff(abs(reasons.contributions)) <= 0).all()
    assert "size: bill_length_mm = 39.1, body_mass_g = 3750" in str(reasons)


def test_a_group_that_is_named_after_a_column_includes_it(penguins):
    frame, pipeline = penguins
    reasons = forest.convert(pipeline).explain(
        frame[:1], top=9, groups={"sex": "island"}
    )
    found = dict(zip(reasons.columns[0], reasons.values[0], strict=True))
    assert len(found) == reasons.columns.size == 3
    assert found["island"] == {"island": "Torgersen", "sex": "male"}


@pytest.mark.parametrize("names", [["net pay", "age", "open loans"], [2, 0, 1]])
def test_groups_take_the_names_that_the_table_has(names):
    """LightGBM stores these as "net_pay" and as "2"."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=names)
    fitted = lightgbm.LGBMRegressor(n_estimators=9, verbose=-1, n_jobs=1)
    model = forest.convert(fitted.fit(X, X.to_numpy() @ [3, 2, 1]))
    reasons = model.explain(
        X, groups=dict(zip(names, ["pay", None, None], strict=True))
    )
    assert_array_equal(reasons.contributions, model.shap_values(X)[:, :1])
    if "net pay" in names:
        merged = model.explain(X, groups={"open loans": "net pay", "age": None})
        expected = model.shap_values(X)[:, [0, 2]].sum(axis=1, keepdims=True)
        assert_array_equal(merged.contributions, expected)
        with pytest.raises(ValueError, match="Did you mean 'age'"):
            model.explain(X, groups={"Age": None})


def test_the_direction_is_that_of_a_groups_sum(fitted, rows):
    model, groups = forest.convert(fitted), dict.fromkeys(range(5), "all")
    total = model.shap_values(rows[:40])[:, :-1].sum(axis=1)
    reasons = model.explain(rows[:40], direction="down", groups=groups)
    assert_allclose(reasons.contributions[:, 0], np.where(total < 0, total, np.nan))


def test_a_column_that_is_left_out_never_makes_up_the_number(rows):
    model = forest.convert(RandomForestRegressor(1, max_depth=1).fit(rows, rows[:, 1]))
    reasons = model.explain(rows[:1], groups={0: None, 1: None, 2: "third"})
    assert reasons.columns.tolist() == [["third", 3, 4]]


def test_a_label_chooses_either_class_of_a_binary_model(fitted, rows):
    model = forest.convert(fitted)
    usual = model.explain(rows[:20], direction="down")
    yes = model.explain(rows[:20], direction="down", label="yes")
    no = model.explain(rows[:20], direction="up", label="no")
    assert (
        yes.to_dict()
        == usual.to_dict()
        == model.explain(rows[:20], direction="down", output=0).to_dict()
    )
    assert_array_equal(no.contributions, -usual.contributions)
    assert_array_equal(no.columns, usual.columns)
    assert set(no.classes) == {"no"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": 1}, "only output is its second class, 'yes'.*label='yes'"),
        ({"output": "yes"}, "label='yes'"),
        ({"label": "maybe"}, r"a class \('no', 'yes'\), got 'maybe'"),
        ({"label": np.array(["no", "yes"])}, "Expected label"),
        ({"label": "no", "output": 0}, "got both"),
        ({"direction": "left"}, "'both', 'up' or 'down', got 'left'"),
        ({"groups": ["a"]}, "groups to be a dict"),
        ({"groups": {"size": [0, 1]}}, "map each column to the name of a reason"),
        ({"groups": {5: "a"}}, "column 5, which the model lacks"),
        ({"groups": {"age": "a"}}, "no column names, so give positions"),
        ({"groups": dict.fromkeys(range(5))}, "leave out every column"),
    ],
)
def test_a_bad_option_is_named(fitted, rows, options, message):
    with pytest.raises(ValueError, match=message):
        forest.convert(fitted).explain(rows[:1], **options)


def test_a_regressor_takes_no_label(rows):
    model = forest.convert(RandomForestRegressor(1).fit(rows, rows[:, 1]))
    with pytest.raises(ValueError, match="only for a classifier"):
        model.explain(rows[:1], label=1)


def test_any_cell_becomes_strict_json():
    cells = [
        (np.float32(0.5), 0.5),
        (np.int64(3), 3),
        (np.True_, True),
        (np.str_("é"), "é"),
        (Decimal("1.5"), 1.5),
        (-np.inf, "-inf"),
        (datetime.date(2024, 2, 29), "2024-02-29"),
        (np.datetime64("2024-02-29"), "2024-02-29"),
        ({0: np.nan}, {"0": None}),
        *(
            (gap, None)
            for gap in (None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"))
        ),
    ]
    values = np.fromiter((cell for cell, _ in cells), object)[np.newaxis]
    columns = np.arange(values.size).astype(object)[np.newaxis]
    found = Reasons(columns, values, np.ones(values.shape), np.array([1])).to_dict()
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert [r["value"] for r in found["rows"][0]["reasons"]] == [e for _, e in cells]


def test_the_first_releases_pickled_reasons_still_work():
    path = Path(__file__).with_name("reasons_of_first_release.pickle")
    reasons = pickle.loads(path.read_bytes())
    assert str(reasons) == "row 0, effect on yes:\n        +0.5  column 0 = 1"
    assert reasons.to_frame().to_numpy().tolist() == [[0, 1, "yes", 0, 1.0, 0.5]]
    assert reasons.to_dict() == {
        "description": None,
        "rows": [
            {
                "class": "yes",
                "reasons": [{"column": 0, "value": 1, "contribution": 0.5}],
            }
        ],
    }


def test_the_example_gives_only_reasons_against_the_applicant(capsys):
    found = runpy.run_path(str(ROOT / "examples" / "declined_applications.py"))
    table, lines = found["reasons"].to_frame(), capsys.readouterr().out.splitlines()
    assert (table["contribution"] < 0).all()
    assert set(table["row"]) == set(range(len(found["declined"])))
    assert set(table["column"]) == set(found["REASONS"].values())
    assert lines[1] == f"  - {json.loads(lines[-1])['reasons'][0]['column']}"
