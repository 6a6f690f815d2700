"""SHAP values for any number of rows, by the user's own columns."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from forest._arrays import Array, Floats, Ints, round_up
from forest._runtime.loading import Lazy
from forest._runtime.threads import count_threads
from forest.core.outline import Outline
from forest.engine.engine import Output
from forest.errors import RefusedValueError, UnsupportedModelError
from forest.explain.interventional import Backgrounds
from forest.explain.path_dependent import MAX_TILE_ROWS, PathDependent
from forest.explain.trees import LANES, Method, Trees
from forest.inputs.joint import JointRows
from forest.inputs.reading import read_rows
from forest.inputs.rows import Rows
from forest.predict.blocks import cut_rows, run_blocks
from forest.predict.explained import Term
from forest.predict.scorer import Scorer

# At this many, one row's interactions take 32 MB for each output.
MAX_INTERACTION_COLUMNS = 2000
# A background's rows times the features that the trees test
MAX_BACKGROUND_KEYS = 250_000_000

_BLOCK_BYTES = 8 << 20
# In rough cycles: Ctrl-C waits for one block, and waking a thread has its price.
_MAX_BLOCK_COST = 2e9
_MIN_THREAD_COST = 1e6


class Sizes(NamedTuple):
    """The rough cycles that a row takes, and the rows that a thread takes at once."""

    row_cost: float
    block_rows: int

    @classmethod
    def of(cls, row_cost: float, row_bytes: int) -> "Sizes":
        most = int(_MAX_BLOCK_COST / max(row_cost, 1))
        # Blocks are far shorter than the limit, unless that would cut up a tile.
        most = min(max(most // 4, min(most, MAX_TILE_ROWS)), _BLOCK_BYTES // row_bytes)
        unit = MAX_TILE_ROWS if most >= MAX_TILE_ROWS else LANES
        return cls(row_cost, most // unit * unit or most or 1)


class ReadBlock(NamedTuple):
    """Some of the rows, and their features: a list of them if the model has members."""

    rows: Rows
    at: slice
    features: Any


class _Part:
    """One term of the explained score, and all that is prepared for it."""

    def __init__(self, term: Term) -> None:
        self.member, self.weights = term.member, term.weights
        self.trees = Trees(term.engine)
        self.path_dependent = Lazy(partial(PathDependent, self.trees))
        self.backgrounds = Lazy(partial(Backgrounds, self.trees))

    def score(self, block: ReadBlock, output: Output) -> Array:
        rows, features = block.rows, block.features
        if self.member is not None:
            rows, features = (
                cast(JointRows, rows).members[self.member],
                features[self.member],
            )
        try:
            return self.trees.engine.score(features, output)
        except RefusedValueError as refused:
            raise rows.explain(refused, block.at.start) from None

    def weigh(self, by_margin: Floats) -> Floats:
        return by_margin if self.weights is None else by_margin @ self.weights

    def margins_of(self, output: int) -> list[tuple[int, float]]:
        """List the explained margins that make up an output, with their weights."""
        if self.weights is None:
            return [(output, 1.0)]
        weights = self.weights[:, output].tolist()
        return [(margin, weight) for margin, weight in enumerate(weights) if weight]

    def values(self, method: Method, keys: Ints, outputs: slice) -> Floats:
        if self.weights is None:
            return method.values(keys, outputs)
        weights = self.weights[:, outputs]
        values = np.zeros((len(keys), weights.shape[1], len(self.trees.tested)))
        for margin in np.flatnonzero(weights.any(axis=1)).tolist():
            own = method.values(keys, slice(margin, margin + 1))
            values += own * weights[margin, :, np.newaxis]
        return values


class Explainer:
    """A model that is ready to explain. Any number of threads may share it.

    Attributes
    ----------
    outline : Outline
    score : ExplainedScore
    n_outputs : int
    columns : int array
        The user's columns that reach the trees.
    tested, idle : int arrays
        Those of them that some split reads, and the rest, which have no effect.
    """

    def __init__(self, scorer: Scorer, outline: Outline) -> None:
        self._scorer, self.outline, self.score = scorer, outline, scorer.explained
        self.n_outputs = len(self.score.offset)
        self.parts = [_Part(term) for term in self.score.terms]
        self.columns = reduce(np.union1d, (each.trees.columns for each in self.parts))
        self.tested = reduce(np.union1d, (each.trees.tested for each in self.parts))
        self.idle = np.setdiff1d(self.columns, self.tested, assume_unique=True)
        self._path_dependent: Shapley | None = None

    def against(self, background: Any) -> "Shapley":
        """Prepare for a background, in any form that X may take, or for None."""
        if background is None:
            if self._path_dependent is None:
                methods = [part.path_dependent.get() for part in self.parts]
                self._path_dependent = Shapley(self, methods)
            return self._path_dependent
        preparers = [part.backgrounds.get() for part in self.parts]
        try:
            keys = self._read_keys(background)
        except ValueError as error:
            raise ValueError(f"The background cannot be used. {error}") from None
        return Shapley(self, list(map(Backgrounds.prepare, preparers, keys)))

    def _read_keys(self, background: Any) -> list[Ints]:
        """Return each part's keys of all the rows."""
        is_empty = isinstance(background, list | tuple) and not background
        if is_empty or not (rows := read_rows(background, self.outline.schema)).n_rows:
            raise ValueError("It is empty.")
        n_keys = sum(len(part.trees.target_of_column) for part in self.parts)
        if rows.n_rows > (most := MAX_BACKGROUND_KEYS // n_keys):
            raise ValueError(
                f"Expected at most {most:,} rows for this model, got {rows.n_rows:,}. "
                "A random sample of a few thousand gives nearly the same values."
            )
        keys = [
            np.empty((rows.n_rows, len(part.trees.target_of_column)), np.int32)
            for part in self.parts
        ]

        def fill(block: ReadBlock) -> None:
            for part, into in zip(self.parts, keys, strict=True):
                into[block.at] = part.score(block, Output.KEYS)

        each_block(rows, Sizes.of(n_keys, 4 * n_keys), None, fill)
        return keys

    def predicted_outputs(
        self, rows: Rows, n_jobs: int | None
    ) -> Callable[[ReadBlock], Array]:
        """Return a function that finds the predicted classes of a block of the rows."""
        part = self.parts[0]
        if part.member is None:
            return lambda block: part.score(block, Output.MARGINS).argmax(axis=1)
        choices = self._scorer.choices(rows, n_jobs)
        return lambda block: choices[block.at]

    def interactions(self, rows: Rows, n_jobs: int | None) -> Floats:
        """Return an array of shape (rows, outputs, columns + 1, columns + 1)."""
        n_columns = rows.schema.n_columns
        n_targets = max(part.trees.n_targets for part in self.parts)
        if max(n_columns, n_targets) > MAX_INTERACTION_COLUMNS:
            raise UnsupportedModelError(
                f"For interaction values a model may have {MAX_INTERACTION_COLUMNS:,} "
                f"columns or features. This one has {max(n_columns, n_targets):,}."
            )
        shapley = self.against(None)
        result = np.zeros((rows.n_rows, self.n_outputs, n_columns + 1, n_columns + 1))
        result[:, :, -1, -1] = shapley.bias

        def fill(block: ReadBlock) -> None:
            for part in self.parts:
                method, tested = part.path_dependent.get(), part.trees.tested
                keys = part.score(block, Output.KEYS)
                for output in range(self.n_outputs):
                    into = result[block.at, output]
                    for margin, weight in part.margins_of(output):
                        pairs = method.interactions(keys, margin)
                        into[:, tested[:, np.newaxis], tested] += weight * pairs

        longest = max(p.path_dependent.get().max_path_features for p in self.parts)
        row_cost = shapley.for_all_outputs.row_cost * (1 + longest / 4)
        each_block(rows, Sizes.of(row_cost, 32 * n_targets**2 + 8), n_jobs, fill)
        return result


class Shapley:
    """A model's SHAP values of one kind: path-dependent, or against one background.

    Attributes
    ----------
    bias : float64 array of shape (n_outputs,)
    for_all_outputs, for_one_output : Sizes
    """

    def __init__(self, explainer: Explainer, methods: Sequence[Method]) -> None:
        self._n_outputs, self._tested = explainer.n_outputs, explainer.tested
        self._terms = list(zip(explainer.parts, methods, strict=True))
        self.bias = explainer.score.offset.copy()
        all_costs, one_cost, key_bytes = 0.0, 0.0, 0
        for part, method in self._terms:
            self.bias += part.weigh(method.bias)
            all_costs += method.costs.sum()
            one_cost += method.costs.max()
            key_bytes += 8 * (len(part.trees.target_of_column) + len(method.costs))
        # A row's values, with the copies that rank them
        value_bytes = 32 * max(
            len(self._tested), *(p.trees.n_targets for p, _ in self._terms)
        )
        all_bytes = key_bytes + self._n_outputs * value_bytes
        self.for_all_outputs = Sizes.of(all_costs, all_bytes)
        self.for_one_output = Sizes.of(one_cost, key_bytes + value_bytes)

    def values(self, rows: Rows, n_jobs: int | None) -> Floats:
        """Return an array of shape (rows, outputs, columns + 1), with the bias last."""
        values = np.zeros((rows.n_rows, self._n_outputs, rows.schema.n_columns + 1))
        values[:, :, -1] = self.bias

        def fill(block: ReadBlock) -> None:
            for part, method in self._terms:
                keys = part.score(block, Output.KEYS)
                own = part.values(method, keys, slice(0, self._n_outputs))
                values[block.at, :, part.trees.tested] += own

        each_block(rows, self.for_all_outputs, n_jobs, fill)
        return values

    def values_for(self, block: ReadBlock, outputs: Array) -> Floats:
        """Explain one output for each row, in an array of shape (rows, tested)."""
        distinct = set(outputs.tolist())
        if len(distinct) == len(self._terms) == 1:
            [(part, method)], [output] = self._terms, distinct
            keys = part.score(block, Output.KEYS)
            return part.values(method, keys, slice(output, output + 1))[:, 0]
        values = np.zeros((len(outputs), len(self._tested)))
        for part, method in self._terms:
            keys = part.score(block, Output.KEYS)
            own = np.empty((len(keys), len(part.trees.tested)))
            for output in distinct:
                alike = outputs == output
                only = slice(output, output + 1)
                own[alike] = part.values(method, keys[alike], only)[:, 0]
            values[:, np.searchsorted(self._tested, part.trees.tested)] += own
        return values


def each_block(
    rows: Rows, sizes: Sizes, n_jobs: int | None, work: Callable[[ReadBlock], None]
) -> None:
    """Share the rows among threads, in blocks of bounded size and time."""
    n_rows = rows.n_rows
    if n_rows == 1:  # as a service asks, and which feels each call
        work(ReadBlock(rows, slice(0, 1), rows.block(0, 1)))
        return
    worthwhile = int(n_rows * sizes.row_cost / _MIN_THREAD_COST)
    n_threads = min(count_threads(n_jobs), worthwhile) if worthwhile > 1 else 1
    size = min(sizes.block_rows, _BLOCK_BYTES // (rows.row_bytes + 1) + 1)
    size = min(size, round_up(-(-n_rows // n_threads) or 1, LANES))
    bounds = cut_rows(rows, size)
    run_blocks(
        rows, bounds, n_threads, lambda at, read: work(ReadBlock(rows, at, read))
    )
