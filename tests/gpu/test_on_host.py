from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import forest
from forest.core.schema import Schema
from forest.core.tasks import Classification
from forest.engine.layout import lay_out
from forest.errors import RefusedValueError
from forest.gpu.methods import gpu_methods_of
from forest.gpu.shared_tops import CONTROL_RELAY
from forest.gpu.source import Kernel
from forest.inputs.reading import read_rows
from forest.predict.scorer import TreeScorer
from tests.engine.random_models import models_and_rows
from tests.gpu.host import HostEngine
from tests.gpu.support import (
    METHODS,
    RECIPES,
    X,
    assert_matches_reference,
    assert_same_answer,
    one_tree_over,
    trained,
)
from tests.support import layout_of, neighbours, stump


def block_of(rows, schema):
    return read_rows(rows, schema).block(0, rows.shape[0])


def check(model, rows, **sizes):
    engine = HostEngine(lay_out(model), **sizes)
    score = partial(engine.score, block_of(rows, model.schema))
    assert_matches_reference(score, model, rows)
    return engine


@settings(max_examples=3 * settings().max_examples)
@given(
    models_and_rows(),
    st.sampled_from([{}, {"top_nodes": 7, "stage_nodes": 100}, {"top_nodes": 1}]),
)
def test_every_kernel_matches_the_plain_predictor(case, sizes):
    model, rows = case
    check(model, rows[:300], **sizes)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n_features", "tile_rows"), [(0, 256), (32, 256), (33, 128), (128, 64), (129, 0)]
)
def test_tiles_shrink_and_then_give_way_as_models_widen(
    n_features, tile_rows, precision
):
    case = one_tree_over(n_features, precision) if n_features else None
    only_leaf = stump(tree_bounds=[0, 1], left=[-1], right=[-1], values=[[2.0]])
    packed = check(*case or (only_leaf, np.ones((3, 1)))).model
    assert packed.tile_rows * packed.record["has_tile"] == tile_rows


def test_children_too_far_for_a_link():
    layout = check(*one_tree_over(70_000, "float32")).layout
    assert (layout.nodes[:, 1] == CONTROL_RELAY).any(), "the case must need relays"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0, 2.0**-149, -(2.0**-140), 2.0**-126])
def test_subnormal_numbers(threshold, dtype):
    halves = threshold + np.arange(-3, 4) * 2.0**-150
    rows = neighbours(halves, dtype).astype(dtype)[:, np.newaxis]
    check(stump(schema=Schema(1), threshold=threshold), rows)


def test_rows_with_any_strides():
    model, rows = one_tree_over(5, "float64")
    check(model, np.tile(rows, 2)[::-3, ::-2])


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_first_refused_value_is_found(value, form):
    schema = Schema(4, allows_nan=False, allows_infinity=False, stored_nan="refused")
    rows = np.zeros((700, 4))
    rows[300, 2:] = rows[301, 0] = rows[600] = value
    engine = HostEngine(lay_out(stump(schema=schema)))
    with pytest.raises(RefusedValueError) as caught:
        engine.score(block_of(form(rows), schema), Kernel.MARGINS)
    assert (caught.value.row, caught.value.feature) == (300, 2)


def assert_answers_match_cpu(layout, methods, rows):
    engine, answers, cpu = (
        HostEngine(layout),
        gpu_methods_of(layout),
        TreeScorer(layout),
    )
    for method in methods:
        answer, expected = answers[method], cpu.score(rows, method, 1)
        results = engine.score(block_of(rows, layout.schema), answer.kernel)
        assert_same_answer(answer.on_host(results), expected)
        assert (answer.on_device is None) == (expected.dtype.kind in "OU")
        if answer.on_device is not None:
            assert_same_answer(answer.on_device(np, results), expected)


@pytest.mark.parametrize("name", RECIPES)
def test_every_method_of_trained_models(name):
    model = forest.convert(trained(name))
    methods = [method for method in METHODS if hasattr(model, method)]
    assert_answers_match_cpu(layout_of(model), methods, X)


@pytest.mark.parametrize("as_indicators", [False, True])
def test_tied_labels(as_indicators):
    task = Classification(n_margins=2, classes=(np.array([7, 3]),))
    model = stump(
        task=replace(task, as_indicators=as_indicators), values=[[1.0, 1], [0, 1]]
    )
    assert_answers_match_cpu(lay_out(model), ["predict"], np.array([[-1.0], [1.0]]))
