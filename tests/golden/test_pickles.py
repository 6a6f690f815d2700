"""What users pickled with any release must work in this one."""

import pickle
import warnings

import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

from tests.golden.cases import read_case
from tests.golden.objects import FOLDER, FORESTS, X, Y, behaviour_of
from tests.golden.test_files import assert_same


def unpickle(name):
    with warnings.catch_warnings():
        # scikit-learn's own trees do not open in its other releases.
        action = "error" if name in FORESTS else "ignore"
        warnings.simplefilter(action, InconsistentVersionWarning)
        try:
            return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
        except (InconsistentVersionWarning, ValueError) as error:
            if name not in FORESTS or sklearn.__version__ == "1.9.1":
                raise
            pytest.skip(f"It holds the trees of another scikit-learn: {error}")


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.pickle")))
def test_a_pickled_object_goes_on_as_it_would_have(name):
    expected = read_case(FOLDER / name)
    for thing in (unpickle(name), pickle.loads(pickle.dumps(unpickle(name)))):
        assert_same(behaviour_of(thing), expected, name)


@pytest.mark.parametrize("name", FORESTS)
def test_a_pickled_estimator_is_cloned_and_refitted_to_the_same_trees(name):
    for estimator in (clone(unpickle(name)), unpickle(name)):
        assert_same(behaviour_of(estimator.fit(X, Y)), read_case(FOLDER / name), name)
