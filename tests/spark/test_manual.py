import pytest

from tests.support import ROOT
from tests.test_docs import samples

pytestmark = pytest.mark.spark


def test_the_samples_that_need_java(spark, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    # The JVM is already running, in another folder.
    code = "\n".join(samples(ROOT / "docs" / "spark.md", "py"))
    exec(code.replace('"mass_model"', repr(str(tmp_path / "mass_model"))), {})
    assert (tmp_path / "mass.forest").exists()
