"""Score a model of several layouts: a wrapper, or an ensemble of models."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from forest._arrays import Array, Floats
from forest._runtime.loading import Lazy
from forest.core import composition as records
from forest.core.outline import Outline
from forest.core.quantiles import QuantileRegression
from forest.engine.engine import FEW_ROWS, Engine
from forest.engine.layout import Layout
from forest.errors import RefusedValueError, UnsupportedModelError
from forest.inputs.joint import sharing_of
from forest.inputs.one_row import OneRowReader, is_table_of_one_row
from forest.inputs.reading import read_rows
from forest.inputs.records import RecordReader
from forest.predict import native
from forest.predict.components import Blocks, runner_of
from forest.predict.explained import ExplainedScore
from forest.predict.methods import methods_of
from forest.predict.scorer import Scorer, score_in_blocks
from forest.predict.wrapped_scores import explained_score, is_explainable

SHAP_METHODS = frozenset(
    {"shap_values", "shap_interaction_values", "shap_explanation", "explain"}
)


def methods_of_trees(outline: Outline) -> frozenset[str]:
    """Name the methods that look inside a model, of those that its wrappers allow."""
    root = outline.composition
    if isinstance(outline.task, QuantileRegression):
        return frozenset({"predict_per_tree"})
    if root is None:
        return SHAP_METHODS | {"predict_per_tree"}
    widths = {leaf.leaf_width for leaf, _ in root.leaves(outline.schema)} - {0}
    methods = SHAP_METHODS if is_explainable(root) else frozenset()
    return methods | {"predict_per_tree"} if len(widths) == 1 else methods


class CompositeScorer(Scorer):
    def __init__(self, outline: Outline, layouts: Sequence[Layout]) -> None:
        root, schema = outline.composition, outline.schema
        assert root is not None
        self.engines = tuple(map(Engine, layouts))
        self._root, self._schema = root, schema
        self._runner = runner_of(root, schema, iter(self.engines))
        self._methods = self._choose_methods()
        self._n_inputs = len(schema.members)
        self._takes_raw_floats = schema.reads_arrays_as_given
        schemas, self._of_member = sharing_of(schema)
        self._tables = [OneRowReader(each) for each in schemas]
        self._records = Lazy(lambda: [RecordReader(each) for each in schemas])
        self._tree_methods = {
            engine: methods_of(engine.layout)
            for engine, (leaf, _) in zip(self.engines, root.leaves(schema), strict=True)
            if leaf.leaf_width
        }
        # A wrapper holds the results of all its members at once.
        self._row_bytes = sum(24 * each.task.n_margins for each in root.walk())
        for each in root.walk():
            if isinstance(each, records.Stack):
                self._row_bytes += 24 * each.final_schema.n_columns
            if isinstance(each, records.WeightedMedian):
                self._row_bytes += 32 * len(each.weights)

    def score(self, X: Any, method: str, n_jobs: int | None) -> Array:
        # For a schema with members, a block of `Rows` is a list of theirs.
        compute: Callable[[Any], Array] = self._methods[method]
        # As in a plain model, the general path raises the error for bad input.
        try:
            if type(X) is np.ndarray:
                if self._takes_raw_floats and self._reads_in_place(X):
                    return compute([X] * self._n_inputs)
            elif blocks := self._blocks_of_few_rows(X):
                return compute(blocks)
        except RefusedValueError:
            pass
        rows = read_rows(X, self._schema)
        cost = sum(
            engine.route(rows.n_rows, sparse=rows.is_sparse).plan.cost(rows.n_rows)
            for engine in self.engines
        )
        row_bytes = self._row_bytes + sum(
            methods[method].row_bytes
            for methods in self._tree_methods.values()
            if method in ("apply", "predict_per_tree")
        )
        return score_in_blocks(
            rows, compute, cost, row_bytes, n_jobs, len(self.engines)
        )

    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        columns = list(self.score(X, "outputs", n_jobs).T)
        n_targets = len(self._root.task.class_labels)
        choices = [each.astype(np.intp) for each in columns[:n_targets]]
        return choices + columns[n_targets:]

    def require_engine(self, purpose: str) -> Engine:
        raise wrapper_error(self._root, purpose)

    @property
    def explained(self) -> ExplainedScore:
        if not is_explainable(self._root):
            raise UnsupportedModelError(
                f"This {self._root.name} has no SHAP values: no score inside it is a "
                "weighted sum of trees."
            )
        return explained_score(self._root, iter(self.engines))

    def _reads_in_place(self, X: Array) -> bool:
        return (
            X.ndim == 2
            and X.shape[1] == self._schema.n_features
            and len(X) <= FEW_ROWS
            and X.dtype.char in "fd"
            and X.dtype.isnative
            and X.flags.aligned
        )

    def _blocks_of_few_rows(self, X: Any) -> Blocks | None:
        if type(X) is dict:
            readers = self._records.get()
            if len(readers) == 1:  # For one row, the loops below would be noticed.
                block = readers[0].block(X)
                return None if block is None else [block] * self._n_inputs
            read = [reader.block(X) for reader in readers]
        elif type(X) is list and X and type(X[0]) is dict:
            read = [reader.block_of_list(X) for reader in self._records.get()]
        elif is_table_of_one_row(X):
            read = [reader.block(X) for reader in self._tables]
        else:
            return None
        blocks = [block for block in read if block is not None]
        if len(blocks) < len(read):
            return None
        return [blocks[index] for index in self._of_member]

    def _choose_methods(self) -> dict[str, Callable[[Blocks], Array]]:
        runner, root = self._runner, self._root
        labels = root.task.class_labels
        methods: dict[str, Callable[[Blocks], Array]] = {
            "outputs": self._outputs,
            "apply": partial(self._by_tree, "apply"),
            "predict_per_tree": partial(self._by_tree, "predict_per_tree"),
        }
        if root.task.n_responses:
            methods["predict_proba"] = runner.reader("responses")
        if root.task.shows_margin:
            margins = runner.reader("margins")
            methods["decision_function"] = _flat(margins, root.n_decisions)
        if len(labels) == 1:
            choose, take = runner.reader("choices"), native.combine.take_labels
            methods["predict"] = lambda blocks: take(labels[0], choose(blocks))
        elif labels:
            choose, table = runner.reader("choices"), np.concatenate(labels)
            starts = np.cumsum([0, *map(len, labels[:-1])])
            methods["predict"] = lambda b: table[choose(b).astype(np.intp) + starts]
        elif root.keeps_axis:
            methods["predict"] = runner.reader("responses")
        else:
            methods["predict"] = _flat(runner.reader("responses"), root.task.n_margins)
        return methods

    def _outputs(self, blocks: Blocks) -> Floats:
        runner, task = self._runner, self._root.task
        state = runner.run(blocks)
        parts = []
        if task.class_labels:
            parts.append(runner.choices(state))
        if task.n_responses:
            parts.append(runner.responses(state))
        return native.combine.side_by_side(parts, (0,) * len(parts))

    def _by_tree(self, method: str, blocks: Blocks) -> Array:
        parts = [
            self._tree_methods[engine][method].run(engine, block)
            for engine, block in self._runner.engine_blocks(blocks)
            if engine in self._tree_methods
        ]
        return np.concatenate(parts, axis=1)


def wrapper_error(root: records.Component, purpose: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{purpose} takes one model of trees, alone or in a Pipeline, and not a "
        f"{root.name}. Convert the model inside it instead."
    )


def _flat(read: Callable[[Blocks], Floats], width: int) -> Callable[[Blocks], Floats]:
    """Drop the axis of a single column."""
    return read if width > 1 else lambda blocks: read(blocks).ravel()
