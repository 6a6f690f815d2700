"""`Predictor`, the one interface between `Forest` and the rest of the package."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

from forest._arrays import Array
from forest._runtime.loading import Lazy, import_late
from forest.core.outline import Outline
from forest.core.quantiles import QuantileRegression
from forest.engine.engine import Engine
from forest.engine.layout import Layout
from forest.errors import BadValueError
from forest.explain.shapley import Explainer
from forest.inputs.reading import read_rows
from forest.predict.base_margin import BaseMarginScorer
from forest.predict.composite import CompositeScorer, methods_of_trees, wrapper_error
from forest.predict.quantiles import QuantileScorer, quantile_forest_error
from forest.predict.scorer import Scorer, TreeScorer
from forest.storage import container
from forest.storage.container import StoredModel


class Predictor:
    """A model and the settings that it runs with. Any number of threads may share it.

    Attributes
    ----------
    outline : Outline
        Known at once, whereas the trees of a file are read on first use.
    n_jobs : int or None
    gpu : int or None
    scorer : Lazy of Scorer
    base_margin_scorer : Lazy of BaseMarginScorer
    explainer : Lazy of Explainer
    """

    def __init__(
        self,
        outline: Outline,
        read: Callable[[], StoredModel],
        n_jobs: int | None,
        gpu: int | None = None,
    ) -> None:
        if gpu is not None and outline.composition is not None:
            raise wrapper_error(outline.composition, "A GPU")
        if gpu is not None and isinstance(outline.task, QuantileRegression):
            raise quantile_forest_error("A GPU")
        self.outline, self.n_jobs, self.gpu = outline, n_jobs, gpu
        self._stored = Lazy(read)
        self.scorer = scorer = Lazy(partial(_new_scorer, self._stored, gpu))
        self.base_margin_scorer = Lazy(lambda: BaseMarginScorer(scorer.get()))
        self.explainer = Lazy(lambda: Explainer(scorer.get(), outline))

    @classmethod
    def of(
        cls, model: StoredModel | Layout, n_jobs: int | None, gpu: int | None = None
    ) -> "Predictor":
        """Make a model that is in memory ready to predict."""
        stored = StoredModel.of(model) if isinstance(model, Layout) else model
        predictor = cls(stored.outline, lambda: stored, n_jobs, gpu)
        predictor.scorer.get()
        return predictor

    def with_n_jobs(self, n_jobs: int | None) -> "Predictor":
        """Return a twin that shares all that has been, or will be, prepared."""
        twin = Predictor.__new__(Predictor)
        vars(twin).update(vars(self), n_jobs=n_jobs)
        return twin

    def on_gpu(self, gpu: int | None) -> "Predictor":
        if gpu == self.gpu:
            return self
        return Predictor(self.outline, self._stored.get, self.n_jobs, gpu)

    @property
    def unstored_rules(self) -> dict[str, bool]:
        """The schema's rules that are in force, but that a file does not keep."""
        schema = self.outline.schema
        names = (each.name for each in fields(schema) if "stored" in each.metadata)
        return {name: True for name in names if getattr(schema, name)}

    def with_rules(self, **rules: Any) -> "Predictor":
        """Return a twin that reads its input by some of the `unstored_rules`."""
        if not any(rules.values()):
            return self
        schema = self.outline.schema
        members = tuple(replace(member, **rules) for member in schema.members)
        outline = replace(
            self.outline, schema=replace(schema, members=members, **rules)
        )
        original = self._stored

        def read() -> StoredModel:
            pairs = zip(original.get().layouts, outline.layouts, strict=True)
            twins = (replace(layout, schema=own.schema) for layout, own in pairs)
            return StoredModel(outline, tuple(twins))

        twin = Predictor(outline, read, self.n_jobs, self.gpu)
        if self.scorer.value is not None:
            twin.scorer.get()
        return twin

    @property
    def optional_methods(self) -> frozenset[str]:
        """Those that apply, of the methods of `Forest` that not every model has."""
        return self.outline.task.optional_methods | methods_of_trees(self.outline)

    @property
    def stored(self) -> StoredModel:
        """All that a file holds of the model."""
        return self._stored.get()

    def encode(self) -> list[Any]:
        """Return the contents of the model's file, as chunks of bytes."""
        return container.encode(self.stored)

    def prepare(self) -> None:
        """Check and build now all that the first predictions would."""
        self.scorer.get().prepare()

    def require_engine(self, purpose: str) -> Engine:
        """Return the engine of a plain model, for work that cannot take a wrapper."""
        return self.scorer.get().require_engine(purpose)

    def score(self, X: Any, method: str, n_jobs: int | None) -> Array:
        """Return a method's result for each row of X, which may also be `Rows`."""
        return self.scorer.get().score(X, method, n_jobs)

    def outputs(self, X: Any, n_jobs: int | None) -> list[Array]:
        """Return each of the task's `output_columns`, from one pass over X."""
        return self.scorer.get().outputs(X, n_jobs)

    def bad_cells(self, X: Any) -> list[BadValueError]:
        """Return an error for every cell of a block that the model rejects, by row.

        A value that only a later stage rejects, such as a product that overflows, is
        the fault of no one cell. Predicting raises its error.
        """
        rows = read_rows(X, self.outline.schema)
        errors = {(e.row, e.column): e for e in rows.bad_cells(0, rows.n_rows)}
        return sorted(errors.values(), key=lambda error: error.row)


def _new_scorer(stored: Lazy[StoredModel], gpu: int | None) -> Scorer:
    outline, layouts = stored.get()
    if outline.composition is not None:
        return CompositeScorer(outline, layouts)
    (layout,) = layouts
    if layout.leaf_targets is not None:
        return QuantileScorer(layout)
    if gpu is None:
        return TreeScorer(layout)
    return import_late("forest.gpu.scorer").GpuScorer(layout, gpu)
