"""What is known of a model before its trees are read."""

from dataclasses import dataclass

from forest.core.ensemble import MAX_NODES
from forest.core.metadata import metadata_as_text, metadata_from_text
from forest.core.schema import Schema
from forest.core.tasks import Task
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
    """

    schema: Schema
    task: Task
    source: str
    n_trees: int
    n_nodes: int
    compression: CompressionReport | None = None
    metadata: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.n_trees <= self.n_nodes <= MAX_NODES:
            raise ValueError(
                f"A model cannot have {self.n_trees} trees of {self.n_nodes} nodes."
            )
        metadata_as_text(metadata_from_text(self.metadata))  # Check its form and size.

    @property
    def step_names(self) -> list[str]:
        """The kinds of preprocessing step, in the order of their first use."""
        steps = self.schema.preprocessing.steps if self.schema.preprocessing else ()
        names = dict.fromkeys(type(step).__name__ for step in steps)
        return [name for name in names if name != "Join"]
