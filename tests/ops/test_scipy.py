"""SciPy's sparse arrays, in place of a `SparseTensor`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from forest import ops
from tests.ops.support import (
    LAYOUTS,
    assert_identical,
    dense_of,
    random_sparse,
    random_values,
)

FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]
each_compressed = pytest.mark.parametrize("form", ["csr", "csc"])
multiply = ops.sparse_tensor_dense_matmul


def random_matrix(form, shape=(7, 7), count=30, dtype="float64", index="int32"):
    tensor = random_sparse(np.random.default_rng(0), shape, count, dtype)
    coordinates = tuple(tensor.indices.T.astype(index))
    return sparse.coo_array((tensor.values, coordinates), shape).asformat(form)


def calls_on(a):
    """List a call of each op that reads the entries of a 7 x 7 operand."""
    other = random_sparse(np.random.default_rng(1), (7, 7), 20)
    dense = np.arange(49.0).reshape(7, 7)
    tree = [[1, 2], [-1, 0], [-1, 0]], [0, 0, 0], [[2, 1], [1, 0], [1, 1]]
    return [
        lambda: ops.sparse_add(a, other),
        lambda: ops.sparse_add(other, a),
        lambda: ops.sparse_add(dense, a),
        lambda: ops.sparse_sparse_maximum(other, a),
        lambda: ops.sparse_sparse_minimum(a, other),
        lambda: ops.sparse_tensor_dense_add(a, dense),
        lambda: np.sort(ops.sparse_tensor_dense_add_grad(a, dense)[0]),
        lambda: multiply(a, dense),
        lambda: multiply(a, dense[0]),
        lambda: multiply(a, dense[:, 0]),
        lambda: multiply(a, dense[:, :0]),
        lambda: multiply(a, dense, adjoint_a=True),
        lambda: ops.sparse_tensor_dense_matmul_grad(a, dense, dense)[1],
        lambda: ops.sparse_reorder(a),
        lambda: ops.sparse_to_dense(a),
        lambda: ops.tree_predictions(a, *tree),
        lambda: ops.sparse_placeholder("float32", [None, 7]).feed(a),
        lambda: other - a,
    ]


def assert_same_results(matrix, tensor):
    for calls in zip(calls_on(matrix), calls_on(tensor), strict=True):
        results = [call() for call in calls]
        if isinstance(results[1], ops.SparseTensor):
            results = map(dense_of, results)
        assert_allclose(*results, atol=1e-12)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_op_takes_every_format(form, kind):
    source = random_matrix("coo")
    matrix = getattr(sparse, f"{form}_{kind}")(source)
    assert_same_results(matrix, ops.sparse_from_dense(source.toarray()))
    assert (ops.shape(matrix).tolist(), ops.size(matrix), ops.rank(matrix)) == (
        [7, 7],
        49,
        2,
    )


def test_edit_distance_and_an_array_with_one_axis():
    words = sparse.csr_array([[1, 2, 3], [4, 0, 0]])
    assert ops.edit_distance(words, words[[1, 1]], normalize=False).tolist() == [3, 0]
    assert ops.sparse_to_dense(sparse.coo_array(np.array([0, 2.0]))).tolist() == [0, 2]


@each_compressed
def test_unsorted_and_repeated_entries_add_up_and_stay_as_they_are(form):
    parts = [1.0, 2.0, 4.0], [2, 0, 2], [0] + [3] * 7
    matrix = getattr(sparse, f"{form}_array")(parts, shape=(7, 7))
    assert_array_equal(multiply(matrix, np.eye(7)), matrix.toarray())
    assert_array_equal(ops.sparse_to_dense(matrix), matrix.toarray())
    assert (matrix.data.tolist(), matrix.indices.tolist()) == parts[:2]


@each_compressed
def test_spare_room_after_the_last_entry_is_ignored(form):
    matrix = random_matrix(form)
    tensor = ops.SparseTensor.from_scipy(matrix)
    matrix.data = np.hstack([matrix.data, np.nan])
    matrix.indices = np.append(matrix.indices, np.int32(-9))
    assert_same_results(matrix, tensor)


@each_compressed
@pytest.mark.parametrize("index", ["int16", ">i4", "int64"])
@pytest.mark.parametrize("layout", ["strided", "unaligned"])
def test_parts_of_any_type_and_layout(form, index, layout):
    matrix = random_matrix(form)
    tensor = ops.SparseTensor.from_scipy(matrix)
    matrix.indices = LAYOUTS[layout](matrix.indices.astype(index))
    matrix.data = LAYOUTS[layout](matrix.data)
    assert_same_results(matrix, tensor)


@each_compressed
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("adjoint", [False, True])
def test_threads_and_cpu_kernels_give_the_same_product(
    run_every_way, form, dtype, index, adjoint
):
    matrix = random_matrix(form, (37, 41), 900, dtype, index)
    dense = matrix.toarray().conj().T if adjoint else matrix.toarray()
    for width in [(), (0,), (3,), (65,)]:
        b = random_values(
            np.random.default_rng(0), (37 if adjoint else 41, *width), dtype
        )
        results = run_every_way(lambda b=b: multiply(matrix, b, adjoint))
        assert_identical(results)
        assert_allclose(results[0], dense @ b, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_width_and_every_number_of_rows(dtype):
    rng = np.random.default_rng(0)
    matrix = random_matrix("csr", (140, 20), 300, dtype)
    for size in range(140):
        b = random_values(rng, (20, size), dtype)
        assert_allclose(multiply(matrix, b), matrix @ b, atol=1e-4)
        rows, vector = matrix[:size], random_values(rng, 20, dtype)
        assert_allclose(multiply(rows, vector), rows @ vector, atol=1e-4)


@pytest.mark.usefixtures("each_cpu_kernel")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_takes_nothing_from_the_next(dtype):
    dense = np.tri(20, dtype=dtype)
    dense[1::2, 0] = np.nan
    assert_array_equal(
        multiply(sparse.csr_array(dense), dense[-2]), dense[:, :-1].sum(1)
    )


def test_a_vector_that_does_not_fit_is_refused():
    matrix = random_matrix("csr")
    with pytest.raises(ValueError, match="Cannot multiply"):
        multiply(matrix, np.ones(8))
    with pytest.raises(TypeError, match="Nothing is promoted"):
        multiply(matrix, np.ones(7, "float32"))


@each_compressed
def test_the_product_copies_no_entries(form):
    matrix, vector = random_matrix(form, (500, 500), 100_000), np.ones(500)
    multiply(matrix, vector)
    tracemalloc.start()
    try:
        multiply(matrix, vector)
        assert tracemalloc.get_traced_memory()[1] < matrix.indices.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_gradients_for_the_values_line_up_with_data(form):
    matrix = random_matrix(form)
    b, grad = np.random.default_rng(0).normal(size=(2, 7, 7))
    places = matrix.tocoo().coords
    assert_array_equal(matrix.toarray()[places], matrix.data)
    values_grad, _ = ops.sparse_tensor_dense_matmul_grad(matrix, b, grad)
    assert_allclose(values_grad, (grad @ b.T)[places])
    assert_array_equal(ops.sparse_tensor_dense_add_grad(matrix, grad)[0], grad[places])


def _set(part, place, value):
    return lambda matrix: getattr(matrix, part).__setitem__(place, value)


def _replace(part, change):
    return lambda matrix: setattr(matrix, part, change(getattr(matrix, part)))


COMPRESSED_FAULTS = {
    "first index too large": _set("indices", 0, 7),
    "last index too large": _set("indices", -1, 2**31 - 1),
    "negative index": _set("indices", 9, -1),
    "index beyond 32 bits": _replace("indices", lambda x: x.astype("int64") + 2**32),
    "float indices": _replace("indices", lambda x: x.astype(float)),
    "indices in a list": _replace("indices", list),
    "few indices": _replace("indices", lambda x: x[:-1]),
    "few values": _replace("data", lambda x: x[:-1]),
    "values with another axis": _replace("data", lambda x: x[..., None]),
    "empty indptr": _replace("indptr", lambda x: x[:0]),
    "short indptr": _replace("indptr", lambda x: x[:-1]),
    "no indptr": _replace("indptr", lambda x: None),
    "negative indptr": _set("indptr", 0, -1),
    "falling indptr": _set("indptr", 3, 10**6),
    "indptr beyond the data": _set("indptr", -1, 10**6),
}
FAULTS = {
    f"{form}: {name}": fault
    for form in ("csr", "csc", "bsr")
    for name, fault in COMPRESSED_FAULTS.items()
} | {
    "coo: row too large": _set("row", 0, 7),
    "coo: negative column": _set("col", -1, -1),
    "coo: few values": _replace("data", lambda x: x[:-1]),
    "coo: one axis": _replace("coords", lambda x: x[:1]),
    "lil: column too large": lambda matrix: matrix.rows[0].__setitem__(0, 7),
    "lil: few values": lambda matrix: matrix.data[0].pop(),
    "dia: few offsets": _replace("offsets", lambda x: x[:-1]),
}


@pytest.mark.usefixtures("each_cpu_kernel")
@pytest.mark.parametrize("fault", FAULTS)
def test_every_op_refuses_a_malformed_matrix(fault):
    matrix = random_matrix(fault[:3])
    FAULTS[fault](matrix)
    for call in [*calls_on(matrix), lambda: ops.SparseTensor.from_scipy(matrix)]:
        with pytest.raises(ValueError, match=r"malformed|number of diagonals"):
            call()


@pytest.mark.parametrize("width", [(), (3,), (16,)])
def test_a_bad_index_is_found_wherever_it_is(width):
    matrix, b = (
        random_matrix("csr", (11, 30), 300, "float32"),
        np.ones((30, *width), "f"),
    )
    for entry in range(matrix.nnz):
        damaged = matrix.copy()
        damaged.indices[entry] = -1 if entry % 2 else 30
        with pytest.raises(ValueError, match="expected indices from 0 to 29"):
            multiply(damaged, b)
