"""Comparisons and builders that several test modules share."""

import re
import subprocess
import sys
import textwrap
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from forest._runtime.cpu import has_avx2, has_avx512
from forest.core import reference
from forest.core.ensemble import LEAF, Ensemble
from forest.core.schema import Schema
from forest.core.tasks import Regression
from forest.engine.bit_tables import find_tops
from forest.engine.engine import Engine, Output, Route
from forest.engine.layout import lay_out
from forest.engine.page_tables import find_pages
from forest.engine.planning import plan_bits, plan_pages, plan_walk
from forest.inputs.reading import read_rows
from forest.model import forest_of, predictor_of
from forest.predictor import Predictor

ROOT = Path(__file__).resolve().parent.parent


def run_python(code, *arguments):
    """Run code in a new interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=ROOT,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def forest_from(layout, n_jobs=1):
    return forest_of(Predictor.of(layout, n_jobs))


def layout_of(model):
    return predictor_of(model).require_engine("A test").layout


def stump(**changes):
    """One split of feature 0 at zero, whose leaves give 0 (left) and 1 (right)."""
    fields = {
        "schema": Schema(1, precision="float64"),
        "task": Regression(n_margins=1),
        "source": "test",
        "tree_bounds": [0, 3],
        "left": [1, LEAF, LEAF],
        "right": [2, LEAF, LEAF],
        "feature": 0,
        "threshold": 0.0,
        "missing_left": False,
        "values": [[0.0], [1.0]],
    }
    return Ensemble(**fields | changes)


def neighbours(values, dtype):
    """Each value as `dtype`, with the floats on either side of it."""
    with np.errstate(over="ignore"):
        values = np.asarray(values, dtype=np.float64).astype(dtype)
        sides = [np.nextafter(values, dtype(end)) for end in (-np.inf, np.inf)]
    return np.concatenate([values, *sides]).astype(np.float64)


def every_plan(layout, is_sparse):
    """Each kernel, with block sizes that end in the middle of everything."""
    tops = [find_tops(layout, size) for size in (255, 5)]
    if has_avx2() and (pages := find_pages(layout)):
        plan = plan_pages(layout, pages, sparse=is_sparse)
        yield from (plan, replace(plan, stretch_rows=7, span_rows=7 - 4 * is_sparse))
    for avx2 in {False, has_avx2()}:
        walk = plan_walk(layout, sparse=is_sparse, avx2=avx2)
        yield walk
        yield replace(walk, stretch_rows=1, span_rows=1, looks_ahead=True)
        yield replace(walk, stretch_rows=37, span_rows=5, first_steps=1, later_steps=1)
        for each in tops:
            for avx512 in {False, avx2 and has_avx512()}:
                vectors = {"avx2": avx2, "avx512": avx512}
                if bits := plan_bits(layout, each, sparse=is_sparse, **vectors):
                    yield replace(bits, min_sorted_rows=5 * (each is tops[1]))
                yield replace(walk, tops=each, stretch_rows=49, span_rows=3, **vectors)


def assert_kernels_match_reference(ensemble, X):
    engine = Engine(lay_out(ensemble))
    layout = engine.layout
    block = read_rows(X, replace(ensemble.schema, categories={})).block(0, X.shape[0])
    expected = {
        Output.LEAVES: reference.leaf_ids(ensemble, X),
        Output.MARGINS: reference.margins(ensemble, X),
        Output.RESPONSES: engine.score(block, Output.RESPONSES),
    }
    assert_allclose(
        expected[Output.RESPONSES], reference.responses(ensemble, X), 1e-12, 1e-15
    )
    if ensemble.linear is not None:
        expected[Output.LINEAR_VALUES] = reference.leaf_values(ensemble, X)[:, :, 0]
    for plan, output in product(every_plan(layout, sparse.issparse(X)), expected):
        result = engine.kernel.score(block, Route.of(plan).schedule, output)
        if output == Output.LEAVES:
            result = layout.leaf_id[result]
        assert_array_equal(result, expected[output], f"{output!r} of {plan}")


def assert_same_answers(model, fitted, X):
    """Compare a Forest with the scikit-learn estimator, method by method."""
    predicted, expected = model.predict(X), fitted.predict(X)
    assert (predicted.shape, predicted.dtype) == (expected.shape, expected.dtype)
    if hasattr(fitted, "classes_") or hasattr(fitted, "score_samples"):
        assert_array_equal(predicted, expected)
    else:
        assert_allclose(predicted, expected, rtol=1e-9)
    for method in ("predict_proba", "decision_function", "score_samples"):
        if hasattr(fitted, method):
            ours, theirs = getattr(model, method)(X), getattr(fitted, method)(X)
            assert type(ours) is type(theirs)
            pairs = zip(ours, theirs, strict=True) if type(ours) is list else None
            for answer, wanted in pairs or [(ours, theirs)]:
                assert answer.shape == wanted.shape
                assert_allclose(answer, wanted, rtol=1e-9)
    assert_array_equal(model.apply(X), source_leaves(fitted, X))


def source_leaves(fitted, X):
    if hasattr(fitted, "apply"):
        return fitted.apply(X).reshape(np.shape(X)[0], -1)
    if hasattr(fitted, "_predictors"):
        return _hist_leaves(fitted, X)
    with np.errstate(over="ignore"):
        X = X.astype(np.float32) if sparse.issparse(X) else np.asarray(X, np.float32)
    subsets = fitted.estimators_features_
    if hasattr(fitted, "offset_") and len(subsets[0]) == X.shape[1]:
        subsets = [slice(None)] * len(subsets)
    pairs = zip(fitted.estimators_, subsets, strict=True)
    return np.transpose([tree.tree_.apply(X[:, subset]) for tree, subset in pairs])


def _hist_leaves(fitted, X):
    # It has no apply, so its own predictor runs on leaves that hold their numbers.
    X = fitted._preprocess_X(X, reset=False)
    known = fitted._bin_mapper.make_known_categories_bitsets()
    leaves = []
    for predictor in np.ravel(fitted._predictors):
        nodes = predictor.nodes.copy()
        nodes["value"] = np.arange(len(nodes))
        numbered = type(predictor)(
            nodes, predictor.binned_left_cat_bitsets, predictor.raw_left_cat_bitsets
        )
        leaves.append(numbered.predict(X, *known, n_threads=1))
    return np.transpose(leaves)


def name_of_case(value):
    """Name a test's parameter in the same way in every worker: with no address."""
    return re.sub(r" at 0x\w+", "", " ".join(repr(value).split()))
