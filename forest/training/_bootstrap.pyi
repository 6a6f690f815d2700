import numpy as np

from forest._arrays import Floats

def count_draws(random: np.random.RandomState, n_rows: int, n_draws: int) -> Floats: ...
