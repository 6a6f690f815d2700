"""The stage that reads several finished columns and writes new ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from forest._arrays import Array, Block

if TYPE_CHECKING:
    from forest.transforms.expressions import Expression


class Mixer(Protocol):
    """A function of several columns. Any number of threads may call it at once.

    It rejects no row: the checks belong among the operations of its inputs, where an
    error can name the user's own cell.

    Attributes
    ----------
    name : str
        What a message calls it.
    n_outputs : int
    takes_sparse : bool
        Whether it may be given CSR in place of a block that is mostly zeros.
    reads_every_input : bool
        Whether each output depends on every input, and not only on its `sources`.
    """

    name: str
    n_outputs: int
    takes_sparse: bool
    reads_every_input: bool

    def __call__(self, block: Block, /) -> Array:
        """Turn a C-ordered float64 block into floats of shape (n_rows, n_outputs)."""

    def sources(self, output: int, /) -> Mapping[int, float]:
        """Weigh the inputs among which an output's SHAP value is divided."""


class SparseMixer(Protocol):
    """The form of a mixer that gives CSR for CSR, as its source does."""

    def of_csr(self, block: Block, /) -> Block:
        """Turn a CSR block of float64 into another. An entry of -0.0 is absent."""

    def most_entries(self, n_entries: int, /) -> int:
        """Return the most entries that it gives a row of so many."""


@dataclass(eq=False, frozen=True)
class Stage:
    """A mixer, and what it is given.

    Attributes
    ----------
    mixer : Mixer
    inputs : sequence of Expression
    depth : int
        Greater than that of every stage which it reads.
    players : sequence of int or None
        A number for each output, if some count as one feature for SHAP values. Those
        that share a number must have the same sources.
    takes_columns : bool
        Whether the mixer also takes a block in Fortran order.
    sparse_mixer : SparseMixer or None
    """

    mixer: Mixer
    inputs: Sequence["Expression"]
    depth: int
    players: Sequence[int] | None = None
    takes_columns: bool = False
    sparse_mixer: SparseMixer | None = None


def stages_behind(expressions: Iterable["Expression"]) -> list[Stage]:
    """Return the stages that these values need, each after those that it reads."""
    found: dict[Stage, None] = {}
    waiting = list(expressions)
    while waiting:
        stage = waiting.pop().stage
        if stage is not None and stage not in found:
            found[stage] = None
            waiting += stage.inputs
    return sorted(found, key=lambda stage: stage.depth)
