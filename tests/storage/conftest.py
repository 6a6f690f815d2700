import pytest

import forest


@pytest.fixture
def path(tmp_path, fitted):
    saved = tmp_path / "model.forest"
    forest.convert(fitted).save(saved)
    return saved
