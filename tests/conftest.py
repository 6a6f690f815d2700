import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.ensemble import RandomForestClassifier

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
# pytest --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=500
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def rows():
    values = np.random.default_rng(0).normal(size=(600, 5))
    values.flags.writeable = False
    return values


@pytest.fixture(scope="session")
def fitted(rows):
    labels = np.where(rows[:, 0] * rows[:, 1] > rows[:, 2], "yes", "no")
    return RandomForestClassifier(20, random_state=0).fit(rows, labels)


@pytest.fixture
def _hears_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
