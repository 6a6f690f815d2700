"""A pytest plugin that puts our estimators under scikit-learn's own tests.

`python run.py scikit-learn-tests` runs those of the installed package with it.
"""

import sklearn.ensemble

import forest
from tests.training.support import NAMES

for name in NAMES:
    setattr(sklearn.ensemble, name, getattr(forest, name))
