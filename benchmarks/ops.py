"""Time forest.ops beside entmax, PyTorch and SciPy."""

import os
import timeit
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import product
from operator import matmul
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.report import Table, at_least, at_most, print_notes, show
from benchmarks.timing import seconds_per_call
from forest import ops

Call = Callable[[], Any]

LOGITS = {"4,096 x 1,000": (4096, 1000), "400,000 x 10": (400_000, 10)}
N_PARAMETERS = 10_000_000
PARAMETERS = {"10M": [N_PARAMETERS], "200 arrays of 1,000": [1000] * 200}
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
    families = _sparsemax_races, _autograd_races, _adam_races, _sparse_races
    for dtype, n_threads in (("float32", 1), ("float64", 1), ("float32", 2)):
        is_main = (dtype, n_threads) == ("float32", 1)
        with _threads(n_threads):
            for family in families:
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
        f"{race.peer} {show(1e3 * seconds['peer'])}",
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
            peer, theirs = _fastest_entmax(
                partial(getattr(entmax, op), tensor), is_long
            )
            ours = partial(getattr(ops, op), logits)
            assert_allclose(ours(), theirs(), atol=1e-5)
            target = 8 if is_long else None
            yield Race(op, size, ours, peer, theirs, target, logits.copy)


def _autograd_races(dtype: str) -> Iterator[Race]:
    import entmax
    import torch

    size = "4,096 x 1,000"
    arrays = np.random.default_rng(0).normal(size=(2, *LOGITS[size])).astype(dtype)
    logits, grad = map(torch.from_numpy, arrays)
    logits.requires_grad_()

    def both_ways(function: Any, **options: int | None) -> Any:
        return torch.autograd.grad(function(logits, **options), logits, grad)[0]

    for op, target in (("sparsemax", 8), ("entmax15", None)):
        peer, theirs = _fastest_entmax(partial(both_ways, getattr(entmax, op)), True)
        ours = partial(both_ways, getattr(ops.torch, op))
        # The gradient jumps where rounding puts an entry on the edge of the support.
        assert np.isclose(ours(), theirs(), atol=1e-3).all(axis=1).mean() > 0.999
        yield Race(f"torch.{op} and backward", size, ours, peer, theirs, target)


def _fastest_entmax(call: Callable[..., Any], is_long: bool) -> tuple[str, Call]:
    """Choose k: it sorts the top k, and doubles k in rows where that is too few."""
    settings = {
        f"entmax (k={k})": partial(call, k=k)
        for k in ((4, 8, 16, 32, 64, 128) if is_long else (4, None))
    }
    return min(
        settings.items(),
        key=lambda item: min(timeit.repeat(item[1], number=1, repeat=2)),
    )


def _adam_races(dtype: str) -> Iterator[Race]:
    import torch

    rng = np.random.default_rng(0)
    for (size, lengths), op in product(PARAMETERS.items(), ("Adam", "AdamW")):
        arrays = [rng.normal(size=length).astype(dtype) for length in lengths]
        grads = [rng.normal(size=length).astype(dtype) for length in lengths]
        tensors = [torch.tensor(array) for array in arrays]
        for tensor, grad in zip(tensors, grads, strict=True):
            tensor.grad = torch.tensor(grad)
        # The two place Adam's epsilon differently, so it is kept too small to matter.
        theirs = getattr(torch.optim, op)(tensors, eps=1e-30, fused=True).step
        ours = partial(getattr(ops, op)(arrays, epsilon=1e-30).step, grads)
        for _ in range(3):
            ours()
            theirs()
        assert_allclose(arrays[-1], tensors[-1], atol=1e-5)
        yield Race(op, size, ours, "PyTorch fused", theirs, 1)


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

    vector = dense[:, 0].copy()
    # The caller can change these indices at any time, so each product reads them all.
    indices = np.stack(first.tocoo().coords, 1, dtype=np.int64)
    shared = ops.SparseTensor(indices, first.data, first.shape)
    operands = [
        ("CSR", first, first, 1.2, 2.5),
        ("SparseTensor", a, first, 1.2, 2),
        ("SparseTensor, shared indices", shared, first, 1.2, 2),
        ("CSC", first.tocsc(), first.tocsc(), None, None),
    ]
    size = "20,000², 1M entries"
    for name, left, matrix, vector_target, matrix_target in operands:
        peer = f"SciPy {matrix.format.upper()}"
        for by, right, target in (
            ("a vector", vector, vector_target),
            ("64 columns", dense, matrix_target),
        ):
            ours = partial(ops.sparse_tensor_dense_matmul, left, right)
            theirs = partial(matmul, matrix, right)
            assert_allclose(ours(), theirs(), atol=1e-4)
            yield Race(f"{name} times {by}", size, ours, peer, theirs, target)

    with warnings.catch_warnings(action="ignore"):  # that its CSR tensors are in beta
        csr = torch.sparse_csr_tensor(
            first.indptr, first.indices, first.data, first.shape
        )
    ours = partial(ops.sparse_tensor_dense_matmul, first, dense)
    theirs = partial(matmul, csr, torch.from_numpy(dense))
    yield Race("CSR times 64 columns", size, ours, "PyTorch CSR", theirs, None)

    total, expected = ops.sparse_add(a, b), (first + second).tocoo()
    assert_array_equal(total.indices.T, expected.coords)
    assert_array_equal(total.values, expected.data)
    add = partial(ops.sparse_add, a, b)
    yield Race(
        "sparse_add", f"{size} each", add, "SciPy CSR", lambda: first + second, 1
    )
