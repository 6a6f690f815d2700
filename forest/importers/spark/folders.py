"""Read the folder that a Spark ML model's ``save`` writes: JSON and Parquet."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from forest.errors import UnsupportedModelError, require
from forest.importers.spark.stages import (
    SEARCHES,
    TRANSFORMERS,
    TREE_MODELS,
    Stage,
    Trees,
    check_nesting,
    kind_of,
)

MAX_ROWS = 1 << 27


def read_folder(folder: Path) -> tuple[list[Stage], str]:
    """Return the stages in their order, and the version of Spark that saved them."""
    return list(_stages(folder, set(), 0)), str(_metadata(folder)["sparkVersion"])


def _stages(folder: Path, seen: set[Path], depth: int) -> Iterator[Stage]:
    check_nesting(depth)
    require(folder.resolve() not in seen, "a link leads to one stage twice")
    seen.add(folder.resolve())
    metadata = _metadata(folder)
    kind = kind_of(metadata["class"])
    params = metadata.get("defaultParamMap", {}) | metadata["paramMap"]
    if kind == "PipelineModel":
        # A folder's name comes from the listing, so the file cannot point elsewhere.
        found = {each.name: each for each in _listing(folder / "stages")}
        digits = len(str(len(params["stageUids"])))
        for number, uid in enumerate(params["stageUids"]):
            yield from _stages(found[f"{number:0{digits}}_{uid}"], seen, depth + 1)
    elif kind in SEARCHES:
        yield from _stages(folder / "bestModel", seen, depth + 1)
    elif kind in TREE_MODELS:
        yield Stage(kind, params, trees=_trees(folder, kind, metadata))
    elif kind in TRANSFORMERS and kind != "VectorAssembler":
        rows = _table(folder / "data").to_pylist()
        require(len(rows) == 1, f"the data of its {kind} is not one row")
        yield Stage(kind, params, rows[0])
    else:
        yield Stage(kind, params)


def _trees(folder: Path, kind: str, metadata: dict[str, Any]) -> Trees:
    nodes = _table(folder / "data")
    if kind.startswith("DecisionTree"):
        weights = [1.0]
        nodes = nodes.append_column("treeID", pa.repeat(0, len(nodes)))
    else:
        # Releases name these columns differently: the tree, its metadata, its weight.
        numbers, _, values = _table(folder / "treesMetadata").to_pydict().values()
        weight_of = dict(zip(numbers, values, strict=True))
        require(
            len(numbers) == len(weight_of) == metadata["numTrees"],
            "it does not have a weight for each tree",
        )
        weights = [weight_of[tree] for tree in range(len(numbers))]
        fields = pa.Table.from_struct_array(nodes["nodeData"])
        nodes = fields.append_column("treeID", nodes["treeID"])
    n_classes = None
    if kind.endswith("ClassificationModel"):
        n_classes = 2 if kind.startswith("GBT") else metadata["numClasses"]
    return Trees(nodes, weights, metadata["numFeatures"], n_classes)


def _listing(folder: Path) -> list[Path]:
    require(folder.is_dir(), f"it has no folder {folder.name!r}")
    return sorted(folder.iterdir())


def _parts(folder: Path) -> list[Path]:
    parts = [p for p in _listing(folder) if p.name.startswith("part-") and p.is_file()]
    require(parts, f"its folder {folder.name!r} is empty")
    return parts


def _metadata(folder: Path) -> dict[str, Any]:
    text = b"".join(part.read_bytes() for part in _parts(folder / "metadata"))
    metadata: dict[str, Any] = json.loads(text)
    if str(metadata["class"]).startswith("org.apache.spark.mllib."):
        raise UnsupportedModelError(
            "This is a model of the older spark.mllib. Only those of spark.ml are read."
        )
    return metadata


def _table(folder: Path) -> pa.Table:
    tables, n_rows = [], 0
    for part in _parts(folder):
        contents = pa.BufferReader(part.read_bytes())
        try:
            file = pq.ParquetFile(contents, page_checksum_verification=True)
            n_rows += file.metadata.num_rows
            if n_rows > MAX_ROWS:
                raise UnsupportedModelError(
                    f"A Spark model may have {MAX_ROWS:,} nodes, this one has more."
                )
            tables.append(file.read(use_threads=False))
            tables[-1].validate(full=True)
        except (OSError, pa.ArrowException) as error:
            # The bytes are in memory, so this is about their content.
            raise ValueError(f"{part.name} cannot be read: {error}") from error
    return pa.concat_tables(tables)
