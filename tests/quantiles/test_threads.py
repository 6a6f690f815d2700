from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

from tests.quantiles.support import LEVELS, fit, make_rows


@pytest.mark.parametrize("limit", [1, None])
def test_threads_can_share_a_model(limit):
    X, y = make_rows(400)
    model = fit(X, y, min_samples_leaf=5, max_samples_leaf=limit).forest_
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: model.predict_quantiles([row], LEVELS)[0], X))
    assert_array_equal(found, model.predict_quantiles(X, LEVELS))
