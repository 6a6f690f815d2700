"""Rewrite Arrow's rarer encodings as those which all its functions take.

Polars writes text as views, and DuckDB can write lists as views. Arrow's own casts
cover only some of these, and not at every depth.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest.inputs.arrow_buffers import from_numpy, to_numpy, whole


def plain_column(column: pa.ChunkedArray) -> pa.Array:
    """Return the same values as one array."""
    chunks = list(map(_plain, column.chunks or [pa.nulls(0, column.type)]))
    kind = chunks[0].type
    # Or every piece would go through the texts of the whole file. A dictionary of
    # numbers stays one, because some models tell a category column from its values.
    if (
        pa.types.is_dictionary(kind)
        and not pa.types.is_primitive(kind.value_type)
        and any(len(chunk.dictionary) > len(column) for chunk in chunks)
    ):
        chunks = [chunk.dictionary_decode() for chunk in chunks]
    try:
        return whole(pa.chunked_array(chunks))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not pa.types.is_dictionary(kind):
            raise
        # Dictionaries are not merged if they hold nulls, or outgrow their indices.
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in chunks])


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if _is_plain(kind):
        return array
    if pa.types.is_string_view(kind):
        return array.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return array.cast(pa.binary())
    if pa.types.is_decimal(kind):
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if isinstance(kind, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType):
        storage = _plain(array.storage)
        return pa.json_().wrap_array(storage) if _is_json(kind) else storage
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(len(array)) + array.offset
        runs = np.searchsorted(to_numpy(array.run_ends), rows, "right")
        return _plain(array.values).take(from_numpy(runs))
    if pa.types.is_dictionary(kind):
        values = _plain(array.dictionary)
        if not _is_flat(values.type):
            return values.take(array.indices)
        return pa.DictionaryArray.from_arrays(
            array.indices, values, ordered=kind.ordered
        )
    mask = array.is_null()
    if pa.types.is_struct(kind):
        fields = [_plain(array.field(index)) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(fields, kind.names, mask=mask)
    if pa.types.is_union(kind):
        fields = [_plain(array.field(index)) for index in range(kind.num_fields)]
        return _with_fields(array, fields)
    if pa.types.is_map(kind):
        lists = _plain(array.view(pa.list_(kind.field(0))))
        keys, items = lists.values.flatten()
        return pa.MapArray.from_arrays(lists.offsets, keys, items, mask=mask)
    lengths = to_numpy(pc.list_value_length(array))
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(
        from_numpy(bounds), _plain(array.flatten()), mask=mask
    )


def _with_fields(union: pa.Array, fields: list[pa.Array]) -> pa.Array:
    kind, names = union.type, [field.name for field in union.type]
    if kind.mode == "dense":
        return pa.UnionArray.from_dense(
            union.type_codes, union.offsets, fields, names, kind.type_codes
        )
    return pa.UnionArray.from_sparse(union.type_codes, fields, names, kind.type_codes)


def _is_plain(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return not isinstance(kind, pa.Bool8Type) and _is_plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type) and _is_plain(kind.value_type)
    return kind.id not in _REWRITTEN and all(
        _is_plain(kind.field(index).type) for index in range(kind.num_fields)
    )


def _is_flat(kind: pa.DataType) -> bool:
    """Tell whether Arrow's functions take a dictionary of such values."""
    return not (
        pa.types.is_nested(kind)
        or pa.types.is_dictionary(kind)
        or pa.types.is_null(kind)
        or isinstance(kind, pa.BaseExtensionType)
    )


def _is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


_REWRITTEN = {
    kind.id
    for kind in (
        pa.string_view(),
        pa.binary_view(),
        pa.decimal32(1),
        pa.decimal64(1),
        pa.list_view(pa.null()),
        pa.large_list_view(pa.null()),
        pa.run_end_encoded(pa.int32(), pa.null()),
    )
}
