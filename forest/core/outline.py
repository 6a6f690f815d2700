"""What is known of a model before its trees are read."""

from dataclasses import dataclass

from forest.core.composition import Component
from forest.core.ensemble import MAX_NODES
from forest.core.equality import fingerprint
from forest.core.metadata import metadata_as_text, metadata_from_text
from forest.core.quantiles import QuantileRegression
from forest.core.schema import Schema
from forest.core.tasks import Task
from forest.errors import require
from forest.reports import CompressionReport


@dataclass(frozen=True, eq=False, kw_only=True)
class Outline:
    """The part of a model that a file's header holds.

    Attributes
    ----------
    schema, task, source
        As in `Ensemble`.
    n_trees, n_nodes : int
        As the source library counts them.
    compression : CompressionReport or None
        Present if `forest.compress` made the model.
    metadata : str or None
        The user's own notes, as JSON.
    composition : Component or None
        For a wrapper or an ensemble of models, how its layouts are put together.
    """

    schema: Schema
    task: Task
    source: str
    n_trees: int
    n_nodes: int
    compression: CompressionReport | None = None
    metadata: str | None = None
    composition: Component | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.n_trees <= self.n_nodes <= MAX_NODES:
            raise ValueError(
                f"A model cannot have {self.n_trees} trees of {self.n_nodes} nodes."
            )
        metadata_as_text(metadata_from_text(self.metadata))  # Check its form and size.
        root = self.composition
        require(
            (root is None) == (not self.schema.members),
            "the schemas of its members are missing",
        )
        if root is not None:
            require(
                fingerprint(root.task) == fingerprint(self.task),
                "its task differs from that of its wrapper",
            )
            is_quantile = isinstance(root.task, QuantileRegression)
            require(not is_quantile, "a wrapper cannot have quantiles")

    @property
    def step_names(self) -> list[str]:
        """The kinds of preprocessing step, in the order of their first use."""
        schemas = self.schema.members or [self.schema]
        programs = filter(None, (schema.preprocessing for schema in schemas))
        steps = [step for program in programs for step in program.steps]
        names = dict.fromkeys(type(step).__name__ for step in steps)
        return [name for name in names if name != "Join"]

    @property
    def wrapper_names(self) -> list[str]:
        """The classes of the source's wrappers, from the outside in."""
        components = self.composition.walk() if self.composition else []
        return list(dict.fromkeys(each.name for each in components if each.members))

    @property
    def layouts(self) -> list["Outline"]:
        """The outline of each layout, in the order in which they are stored."""
        if self.composition is None:
            return [self]
        return [
            Outline(
                schema=schema,
                task=leaf.task,
                source=leaf.source,
                n_trees=leaf.n_trees,
                n_nodes=leaf.n_nodes,
            )
            for leaf, schema in self.composition.leaves(self.schema)
        ]
