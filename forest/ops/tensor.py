"""The sparse tensor, and its conversions."""

import sys
from collections.abc import Iterable
from typing import Any, Self, SupportsIndex
from weakref import getweakrefcount

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array
from forest._runtime.loading import import_late
from forest._scipy import checked, is_scipy_sparse
from forest.ops._arguments import (
    COMPLEX,
    FLOATS,
    INT64_MAX,
    INTEGERS,
    ArgumentTypeError,
    as_data,
    as_indices,
    as_integers,
    as_scalar,
    packed,
    shared_dtype,
)
from forest.ops._compressed import CompressedMatrix
from forest.ops._keys import canonical_keys, keys_of, offsets_of

VALUE_TYPES = (*FLOATS, *INTEGERS, *COMPLEX, np.dtype(bool))
# Without the GIL, a reference count has two halves that cannot be read at one time.
COUNTS_ARE_EXACT = sys.version_info < (3, 13) or sys._is_gil_enabled()


class SparseTensor:
    """A tensor given by the coordinates and values of its stored entries.

    It supports ``@`` with a dense array on either side, ``+``, ``-``, and ``*`` by a
    scalar. The order of the entries, repeated indices and stored zeros are kept. The
    arrays are not copied unless they must be converted, so an optimizer can update
    `values` in place.

    Parameters
    ----------
    indices : int64 array of shape (nnz, rank)
    values : array of shape (nnz,)
        float32, float64, int32, int64, complex64, complex128 or bool.
    dense_shape : sequence of int
        At least one size. Their product may exceed 64 bits.

    Examples
    --------
    >>> import numpy as np
    >>> from forest import ops
    >>> a = ops.SparseTensor([[0, 0], [1, 2]], [1.0, 2.0], dense_shape=[2, 3])
    >>> (2 * a) @ np.ones(3)
    array([2., 4.])
    """

    __slots__ = ("_compressed", "_indices", "dense_shape", "values")
    # So that NumPy leaves ``array @ tensor`` and ``array + tensor`` to this class
    __array_ufunc__ = None

    _indices: Array
    # Empty, or what `as_compressed` has kept. Whoever gets the indices may change them,
    # so that starts a new list, which a product already under way cannot fill.
    _compressed: list[CompressedMatrix | None]
    values: Array
    dense_shape: tuple[int, ...]

    def __init__(
        self,
        indices: ArrayLike,
        values: ArrayLike,
        dense_shape: Iterable[SupportsIndex],
    ) -> None:
        parts = _checked_parts(indices, values, dense_shape)
        self.indices, self.values, self.dense_shape = parts
        offsets_of(packed(self.indices), self.dense_shape)

    @property
    def indices(self) -> Array:
        """The coordinates of the stored entries, one row for each."""
        indices, self._compressed = self._indices, []
        return indices

    @indices.setter
    def indices(self, indices: Array) -> None:
        self._indices, self._compressed = indices, []

    @property
    def shape(self) -> tuple[int, ...]:
        """Another name for `dense_shape`."""
        return self.dense_shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.dense_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros and repeats included."""
        return len(self.values)

    @property
    def T(self) -> "SparseTensor":
        """A copy with the axes reversed, and its entries in row-major order."""
        a = as_sparse("self", self)
        return sparse_reorder(assemble(a.indices[:, ::-1], a.values, a.shape[::-1]))

    def __matmul__(self, other: ArrayLike) -> Array:
        return _operators().times_dense(self, other)

    def __rmatmul__(self, other: ArrayLike) -> Array:
        return _operators().dense_times(other, self)

    def __add__(self, other: Any) -> Any:
        return _operators().add(self, other)

    def __sub__(self, other: Any) -> Any:
        return self + _operators().negative(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> "SparseTensor":
        return _operators().negative(self)

    def __mul__(self, factor: complex) -> "SparseTensor":
        return _operators().scale(self, factor)

    __radd__, __rmul__ = __add__, __mul__

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        state: Any = super().__getstate__()  # with whatever a subclass has added
        attributes, slots = state
        del slots["_compressed"], slots["_indices"]
        return attributes, slots | {"indices": self.indices}

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """Copy a SciPy sparse array or matrix as a canonical tensor, adding repeats."""
        if not is_scipy_sparse(matrix):
            raise ArgumentTypeError(
                f"Expected a SciPy sparse array, got {type(matrix).__name__}."
            )
        matrix = checked(matrix)
        # COO would sort the entries of a CSR matrix all over again.
        entries = matrix.copy() if matrix.format == "csr" else matrix.tocoo(copy=True)
        entries.has_canonical_format = False  # DOK claims it for entries in any order.
        entries.sum_duplicates()
        entries = entries.tocoo(copy=False)
        indices = np.stack(entries.coords, axis=1, dtype=np.int64)
        return cls(indices, entries.data, entries.shape)

    def to_scipy(self) -> Any:
        """Copy the entries, as they are stored, to a `scipy.sparse.coo_array`."""
        from scipy.sparse import coo_array

        tensor = as_sparse("self", self)
        entries = tensor.values, tuple(tensor.indices.T)
        return coo_array(entries, shape=tensor.dense_shape, copy=True)

    def __repr__(self) -> str:
        return (
            f"<SparseTensor of shape {self.dense_shape} with {self.values.size:,} "
            f"stored {self.values.dtype} values>"
        )


def assemble(indices: Array, values: Array, shape: tuple[int, ...]) -> SparseTensor:
    """Make a tensor from parts that need no checking."""
    tensor = object.__new__(SparseTensor)
    tensor.indices, tensor.values, tensor.dense_shape = indices, values, shape
    return tensor


def is_sparse(value: object) -> bool:
    return isinstance(value, SparseTensor) or is_scipy_sparse(value)


def as_sparse(name: str, tensor: Any, *, keeps_order: bool = False) -> SparseTensor:
    """Return a tensor whose parts are packed and agree, even if its owner altered it.

    The range of the indices is left to the kernel that reads them. A SciPy array
    becomes canonical or, if `keeps_order`, has its entries in the order of its `data`.
    The result shares the indices, so an op must not hand them to its caller.
    """
    if is_scipy_sparse(tensor):
        if not keeps_order:
            return SparseTensor.from_scipy(tensor)
        entries = checked(tensor).tocoo(copy=False)
        tensor = SparseTensor(np.stack(entries.coords, 1), entries.data, entries.shape)
    if not isinstance(tensor, SparseTensor):
        raise ArgumentTypeError(
            f"{name} must be a SparseTensor or a SciPy sparse array, got "
            f"{type(tensor).__name__}. sparse_from_dense makes one."
        )
    indices, values, shape = _checked_parts(
        tensor._indices, tensor.values, tensor.dense_shape
    )
    return assemble(packed(indices), packed(values), shape)


def as_compressed(tensor: SparseTensor) -> CompressedMatrix | None:
    """Return the CSR form of a matrix that is used again, or None if it has none.

    Its indices are a quarter of the size, and reading them is most of a product with a
    vector. They can be kept only while nobody could change the originals.
    """
    kept = tensor._compressed
    if not kept:
        kept.append(None)  # One product does not repay the conversion.
        return None
    matrix = kept[0]
    if matrix is None and not _holds_indices_alone(tensor):
        return None
    indices, values, shape = _checked_parts(
        tensor._indices, tensor.values, tensor.dense_shape
    )
    if matrix is None:
        kept[0] = CompressedMatrix.of_coordinates(indices, values, shape)
        return kept[0]
    if (matrix.dense_shape, len(matrix.indices)) != (shape, len(values)):
        kept[0] = None
        return None
    return matrix._replace(values=packed(values))


def _holds_indices_alone(tensor: SparseTensor) -> bool:
    """Tell whether no other object refers to the indices, or to their memory."""
    if not (COUNTS_ARE_EXACT and isinstance(tensor._indices, np.ndarray)):
        return False
    if getweakrefcount(tensor._indices) or getweakrefcount(tensor._indices.base):
        return False
    if tensor._indices.flags.owndata:
        return _count_references(tensor)[0] == _FEWEST_REFERENCES[0]
    return (
        isinstance(tensor._indices.base, np.ndarray)
        and tensor._indices.base.flags.owndata
        and _count_references(tensor) == _FEWEST_REFERENCES
    )


def _count_references(tensor: SparseTensor) -> tuple[int, int]:
    return sys.getrefcount(tensor._indices), sys.getrefcount(tensor._indices.base)


# What getrefcount itself adds to the count depends on the version of Python.
_FEWEST_REFERENCES = _count_references(assemble(np.empty(1)[:0], np.empty(0), ()))


def _operators() -> Any:
    return import_late("forest.ops.operators")  # which is built on this module


def sparse_reorder(a: SparseTensor) -> SparseTensor:
    """Sort the entries in row-major order. Repeats are kept, in their order."""
    a = as_sparse("a", a)
    order = _stable_order(keys_of(a.indices, a.dense_shape))
    return assemble(a.indices.take(order, axis=0), a.values[order], a.dense_shape)


def sparse_to_dense(a: SparseTensor, default_value: complex = 0) -> Array:
    """Return the dense array of a canonical tensor."""
    a = as_sparse("a", a)
    default = as_scalar("default_value", default_value, a.values.dtype)
    (keys,) = canonical_keys(a.dense_shape, a=a.indices)
    dense = np.full(a.dense_shape, default)
    dense.reshape(-1)[keys] = a.values
    return dense


def sparse_from_dense(x: ArrayLike) -> SparseTensor:
    """Return the canonical tensor of the entries that are not 0, NaN among them."""
    x = as_data(x)
    shared_dtype(VALUE_TYPES, x=x)
    if not x.ndim:
        raise ValueError("x must have at least one axis, got a scalar.")
    coordinates = np.nonzero(x != 0)
    indices = np.stack(coordinates, axis=1, dtype=np.int64)
    return assemble(indices, x[coordinates], x.shape)


def _checked_parts(
    indices: ArrayLike, values: ArrayLike, dense_shape: Iterable[SupportsIndex]
) -> tuple[Array, Array, tuple[int, ...]]:
    shape = as_integers("dense_shape", dense_shape)
    if not shape or min(shape) < 0 or max(shape) > INT64_MAX:
        raise ValueError(
            f"dense_shape must hold one or more sizes from 0 to 2**63 - 1, got {shape}."
        )
    indices, values = as_indices("indices", indices), as_data(values)
    if indices.shape == (0,):
        indices = indices.reshape(0, len(shape))
    if values.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise ValueError(
            f"For the dense shape {shape}, indices must be [nnz, {len(shape)}] and "
            f"values [nnz], got shapes {indices.shape} and {values.shape}."
        )
    shared_dtype(VALUE_TYPES, values=values)
    return indices, values, shape


def _stable_order(keys: Array) -> Array:
    place_bits = len(keys).bit_length()
    if int(keys.max(initial=0)) << place_bits > INT64_MAX:
        return np.argsort(keys, kind="stable")
    # NumPy sorts plain integers many times faster than it finds a stable order.
    tagged = keys << place_bits | np.arange(len(keys))
    tagged.sort()
    return tagged & (1 << place_bits) - 1
