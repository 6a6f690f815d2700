import re
import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("name", "n_ranges", "pictures"),
    [("price_ranges", 3, ["price-ranges.png"]), ("mapie_intervals", 1, [])],
)
def test_an_examples_ranges_hold_their_share(
    name, n_ranges, pictures, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    shares = re.findall(r"(\d+)% range holds ([\d.]+)%", capsys.readouterr().out)
    assert len(shares) == n_ranges
    for asked, held in shares:
        assert float(held) == pytest.approx(float(asked), abs=1.5)
    assert [path.name for path in tmp_path.iterdir()] == pictures
