"""Time forest.ops beside entmax, PyTorch and SciPy."""

import os
import timeit
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.timing import seconds_per_call
from forest import ops

Call = Callable[[], Any]

LOGITS = {"4,096 x 1,000": (4096, 1000), "400,000 x 10": (400_000, 10)}
N_PARAMETERS = 10_000_000
SIDE, N_ENTRIES, DENSE_WIDTH = 20_000, 1_000_000, 64
MOST_COPIES = 4


class Race(NamedTuple):
    op: str
    size: str
    ours: Call
    peer: str
    theirs: Call
    target: float | None  # times the peer, for float32 on one thread
    copy: Call | None = None


def against_peers() -> None:
    """Time each op on data of its own: no model is needed."""
    table = Table(
        "forest.ops against its peers, ms a call",
        *("op", "size", "dtype", "threads", "forest", "peer", "speed-up", "in copies"),
    )
    for dtype, n_threads in (("float32", 1), ("float64", 1), ("float32", 2)):
        is_main = (dtype, n_threads) == ("float32", 1)
        with _threads(n_threads):
            for family in (_sparsemax_races, _adam_races, _sparse_races):
                for race in family(dtype):
                    figures = _run(race, race.target if is_main else None)
                    table.add(race.op, race.size, dtype, n_threads, *figures)
    peers = ", ".join(
        f"{name} {version(name)}" for name in ("entmax", "torch", "scipy")
    )
    scratch = at_most(_adam_scratch_megabytes(), 1, " MB")
    print_notes([f"Peers: {peers}.", f"An Adam step allocates {scratch}."])


@contextmanager
def _threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with patch.dict(os.environ, OMP_NUM_THREADS=str(count)):
            yield
    finally:
        torch.set_num_threads(before)


def _run(race: Race, target: float | None) -> list[object]:
    calls = {"forest": race.ours, "peer": race.theirs}
    seconds = _seconds(calls)
    copies = ""
    if race.copy:
        pair = _seconds({"forest": race.ours, "copy": race.copy})
        most = MOST_COPIES if target and race.op == "sparsemax" else None
        copies = at_most(pair["forest"] / pair["copy"], most, "")
    return [
        1e3 * seconds["forest"],
        f"{race.peer} {1e3 * seconds['peer']:.1f}",
        at_least(seconds["peer"] / seconds["forest"], target),
        copies,
    ]


def _seconds(calls: dict[str, Call]) -> dict[str, float]:
    def without_batch(call: Call) -> Callable[[Any], Any]:
        return lambda _: call()

    contenders = {name: without_batch(call) for name, call in calls.items()}
    return seconds_per_call(contenders, [None])


def _sparsemax_races(dtype: str) -> Iterator[Race]:
    import entmax
    import torch

    for size, shape in LOGITS.items():
        logits = np.random.default_rng(0).normal(size=shape).astype(dtype)
        tensor, is_long = torch.from_numpy(logits), shape[1] > 100
        for op in ("sparsemax", "entmax15"):
            # It sorts the top k, and doubles k for the rows where that is too few.
            settings = {
                f"entmax (k={k})": partial(getattr(entmax, op), tensor, k=k)
                for k in ((4, 8, 16, 32, 64, 128) if is_long else (4, None))
            }
            best = min(
                settings,
                key=lambda name: min(timeit.repeat(settings[name], number=1, repeat=2)),
            )
            ours = partial(getattr(ops, op), logits)
            assert_allclose(ours(), settings[best](), atol=1e-5)
            target = 8 if is_long else None
            yield Race(op, size, ours, best, settings[best], target, logits.copy)


def _adam_races(dtype: str) -> Iterator[Race]:
    import torch

    var, grad = np.random.default_rng(0).normal(size=(2, N_PARAMETERS)).astype(dtype)
    parameter = torch.nn.Parameter(torch.tensor(var))
    parameter.grad = torch.tensor(grad)
    # The two place epsilon differently, so it is kept too small to matter.
    theirs = torch.optim.Adam([parameter], eps=1e-30, fused=True).step
    ours = partial(ops.Adam(var, epsilon=1e-30).step, grad)
    for _ in range(3):
        ours()
        theirs()
    assert_allclose(var, parameter.detach(), atol=1e-5)
    yield Race("apply_adam", "10M", ours, "PyTorch fused", theirs, 1)


def _adam_scratch_megabytes() -> float:
    var, grad = np.ones((2, N_PARAMETERS), np.float32)
    optimizer = ops.Adam(var)
    tracemalloc.start()
    try:
        optimizer.step(grad)
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def _random_matrix(rng: np.random.Generator, dtype: str) -> Any:
    cells = np.divmod(rng.choice(SIDE**2, N_ENTRIES, replace=False), SIDE)
    values = rng.normal(size=N_ENTRIES).astype(dtype)
    # int32 indices are SciPy's own choice at this size, and its fastest.
    coordinates = tuple(axis.astype(np.int32) for axis in cells)
    return sparse.csr_array((values, coordinates), shape=(SIDE, SIDE))


def _sparse_races(dtype: str) -> Iterator[Race]:
    import torch

    rng = np.random.default_rng(0)
    first, second = _random_matrix(rng, dtype), _random_matrix(rng, dtype)
    a, b = map(ops.SparseTensor.from_scipy, (first, second))
    dense = rng.normal(size=(SIDE, DENSE_WIDTH)).astype(dtype)

    op, size = "sparse_tensor_dense_matmul", "20,000², 1M entries, by 64 columns"
    product = partial(ops.sparse_tensor_dense_matmul, a, dense)
    assert_allclose(product(), first @ dense, atol=1e-4)
    yield Race(op, size, product, "SciPy CSR", lambda: first @ dense, 2)

    with warnings.catch_warnings(action="ignore"):  # that its CSR tensors are in beta
        csr = torch.sparse_csr_tensor(
            first.indptr, first.indices, first.data, first.shape
        )
    theirs = partial(torch.matmul, csr, torch.from_numpy(dense))
    yield Race(op, size, product, "PyTorch CSR", theirs, None)

    vector = dense[:, 0].copy()
    product = partial(ops.sparse_tensor_dense_matmul, a, vector[:, np.newaxis])
    assert_allclose(product()[:, 0], first @ vector, atol=1e-4)
    size = "20,000², 1M entries, by 1 column"
    yield Race(op, size, product, "SciPy CSR", lambda: first @ vector, None)

    total, expected = ops.sparse_add(a, b), (first + second).tocoo()
    assert_array_equal(total.indices.T, expected.coords)
    assert_array_equal(total.values, expected.data)
    add = partial(ops.sparse_add, a, b)
    size = "20,000², 1M entries each"
    yield Race("sparse_add", size, add, "SciPy CSR", lambda: first + second, 1)
