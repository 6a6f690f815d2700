import re

import pytest

from tests.support import run_python

pytestmark = pytest.mark.slow


def run_example(name):
    return run_python(f"import runpy; runpy.run_path('examples/{name}.py')")


def test_grid_search():
    printed = run_example("grid_search")
    assert re.search(r"Accuracy on unseen rows: 9\d", printed)
    assert "20 trees" in printed


def test_pipeline():
    assert run_example("pipeline").splitlines() == [
        "The answers are the Pipeline's on all 344 rows.",
        "Gentoo",
        "Expected a known category, got the text 'Bisco' in row 0, column 'island'.",
    ]


def test_short_lists():
    found = re.findall(r"([\d.]+) candidates .* ([\d.]+)%", run_example("short_lists"))
    (many, _), (few, held) = (map(float, line) for line in found)
    assert few < many / 2
    assert held > 97


def test_credit_model():
    agreement, decision, *reasons = run_example("credit_model").splitlines()
    assert agreement == "The decisions are scikit-learn's on 28,561 of 28,561 rows."
    assert decision.startswith(">50K")
    assert "before calibration" in "".join(reasons)
