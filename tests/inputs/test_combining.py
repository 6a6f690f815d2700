from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from forest._runtime.cpu import has_avx2
from forest.core.combinations import (
    LAST_KEY,
    MULTIPLIER,
    Combination,
    Combine,
    KnownHashes,
    Term,
)
from forest.transforms import native
from forest.transforms.combining import prepare

NUMBERS = [np.nan, -np.inf, np.inf, 0.0, 0.1, float(np.float32(0.1)), 3e38, -1.0]


def keys_of(terms, rows):
    """The plain meaning of a combination's key."""
    keys, multiplier = np.zeros(len(rows), np.uint64), np.uint64(MULTIPLIER)
    for place, kind, constant in terms:
        x = rows[:, place]
        is_above = x.astype(np.float32) > np.float32(constant)
        term = [x, x == constant, is_above, is_above | np.isnan(x)][kind]
        keys = multiplier * (keys + multiplier * term.astype(np.int64).view(np.uint64))
    return keys


def random_case(seed, n_rows):
    """Return a step of two numbers and three categories, rows, and their outputs."""
    random = np.random.default_rng(seed)
    hashes = [random.integers(-(2**31), 2**31, size) for size in (2, 9, 300)]
    rows = np.column_stack([random.choice(c, 1100) for c in [NUMBERS] * 2 + hashes])
    outputs, combinations = [rows[:, :2].astype(np.float32)], []
    for _ in range(6):
        terms = [(random.integers(2, 5), Term.HASH, 0.0)]
        for place in random.integers(5, size=random.integers(4)):
            constant = random.choice(hashes[place - 2] if place > 1 else [0.1, 0])
            terms.append((place, random.integers(2) + 2 * (place < 2), constant))
        keys = keys_of(terms, rows)
        known = np.unique(np.append(keys[: random.integers(200)], np.uint64(LAST_KEY)))
        values = random.integers(256, size=(len(known), random.integers(1, 10)))
        row_of = {key: row for row, key in enumerate(known.tolist())}
        outputs.append(values[[row_of.get(key, -1) for key in keys.tolist()]])
        inputs, kinds, constants = zip(*terms, strict=True)
        combinations.append(
            Combination(
                inputs=np.int32(inputs),
                kinds=np.int32(kinds),
                constants=np.float64(constants),
                keys=known,
                values=np.uint8(values),
            )
        )
    # The known hashes may be all, some or none, and must not change any output.
    known = [np.int32(each[random.choice([0, 0, 1, 999]) :]) for each in hashes]
    step = Combine(
        inputs=np.arange(5),
        known=tuple(KnownHashes(hashes=each, is_complete=True) for each in known),
        combinations=tuple(combinations),
    )
    return step, rows[:n_rows], np.hstack(outputs)[:n_rows]


@given(st.integers(0, 999), st.sampled_from([0, 1, 7, 513, 1100]), st.booleans())
def test_the_kernel_finds_the_rows_of_the_plain_keys(seed, n_rows, avx2):
    step, rows, expected = random_case(seed, n_rows)
    combiner = native.combine.Combiner(step, *prepare(step), avx2 and has_avx2())
    assert_array_equal(combiner(rows), expected)
    assert_array_equal(combiner(np.asfortranarray(rows)), expected)


def test_the_cases_have_both_grids_and_searches():
    tables = [t for seed in range(3) for t in prepare(random_case(seed, 0)[0])[0]]
    assert {table.search is None for table in tables} == {False, True}


def test_the_kernel_refuses_other_blocks():
    step, rows, _ = random_case(0, 4)
    combiner = native.combine.Combiner(step, *prepare(step), False)
    for block in (rows[:, :4].copy(), rows[::2], rows[0], np.zeros((4, 5), np.float32)):
        with pytest.raises(ValueError, match="float64 for each input"):
            combiner(block)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda c: {"keys": c.keys[:-1], "values": c.values[:-1]},
        lambda c: {"keys": np.append(c.keys[-2::-1], c.keys[-1])},
        lambda c: {"keys": c.keys.astype(np.int64)},
        lambda c: {"values": c.values[1:]},
        lambda c: {"inputs": c.inputs + 3},
        lambda c: {"inputs": c.inputs * 0},
        lambda c: {"kinds": c.kinds + 4},
        lambda c: {"constants": np.append(c.constants, 0.0)},
    ],
)
def test_malformed_tables_are_refused(spoil):
    step = random_case(0, 0)[0]
    first = step.combinations[0]
    with pytest.raises(ValueError, match="malformed"):
        replace(step, combinations=(replace(first, **spoil(first)),))
