"""A wrapper or an ensemble of models, as importers put it together."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from forest.core.composition import Component, Trees
from forest.core.ensemble import Ensemble
from forest.core.equality import fingerprint
from forest.core.outline import Outline
from forest.core.quantiles import QuantileRegression
from forest.core.schema import Schema
from forest.engine.layout import Layout, lay_out
from forest.errors import UnsupportedModelError
from forest.storage.container import StoredModel


@dataclass(frozen=True, eq=False)
class Composite:
    """A tree of components, with the trees of each of its leaves.

    Attributes
    ----------
    root : Component
    schema : Schema
        That of the raw columns. Its `members` replace the schemas that `trees` have.
    trees : tuple of Ensemble or Layout
    """

    root: Component
    schema: Schema
    trees: tuple[Ensemble | Layout, ...]

    @classmethod
    def of(
        cls, model: "Imported | Layout", name: str, *, is_linear: bool = False
    ) -> "Composite":
        """Make any imported model fit to be a member."""
        if isinstance(model, Composite):
            return model
        if model.task.kind == "outlier detection":
            raise UnsupportedModelError("An outlier detector cannot be wrapped.")
        task = model.task
        if isinstance(task, QuantileRegression) and len(task.default_quantiles) > 1:
            raise UnsupportedModelError(
                "A quantile forest inside a wrapper must predict one value for each "
                "target, but this one has several default_quantiles."
            )
        leaf = Trees(
            task=model.task,
            name=name,
            source=model.source,
            n_trees=model.n_trees,
            n_nodes=model.n_nodes,
            leaf_width=0 if is_linear else model.values.shape[1],
        )
        return cls(leaf, joint_schema([model.schema]), (model,))

    @property
    def has_trees(self) -> bool:
        return any(leaf.leaf_width for leaf, _ in self.root.leaves(self.schema))

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "Composite":
        outline = stored.outline
        if outline.composition is None:
            return cls.of(stored.layouts[0], "Forest")
        return cls(outline.composition, outline.schema, stored.layouts)


Imported: TypeAlias = Ensemble | Composite


def wrap(
    record: type[Component], members: Sequence[Composite], **fields: Any
) -> Composite:
    """Put a component around members that read the same raw columns."""
    roots, schema = join(members)
    trees = tuple(each for member in members for each in member.trees)
    return Composite(record(members=roots, **fields), schema, trees)


def join(
    members: Sequence[Composite], *extra: Schema
) -> tuple[tuple[Component, ...], Schema]:
    """Give members one schema, with `extra` first and equal inputs only once."""
    inputs = list(extra)
    number_of: dict[Hashable, int] = {}
    roots = []
    for member in members:
        new_input = []
        for schema in member.schema.members:
            number = number_of.setdefault(fingerprint(schema), len(inputs))
            if number == len(inputs):
                inputs.append(schema)
            new_input.append(number)
        roots.append(member.root.renumbered(new_input))
    return tuple(roots), joint_schema(inputs)


def joint_schema(members: Sequence[Schema]) -> Schema:
    """Describe the raw columns, which every member must take in the same order."""
    widths = {member.n_columns for member in members}
    named = [member for member in members if member.column_names is not None]
    # LightGBM keeps no spaces, so any other member knows the names better.
    named.sort(key=lambda member: member.spaces_as_underscores)
    spellings = {
        tuple(name.replace(" ", "_") for name in member.column_names or ())
        for member in named
    }
    if len(widths) > 1 or len(spellings) > 1:
        raise UnsupportedModelError(
            "Its members were fitted on different columns, or on columns in a "
            "different order. Fit them all on the same table."
        )
    if not named:
        return Schema(widths.pop(), members=tuple(members))
    return Schema(
        widths.pop(),
        named[0].column_names,
        spaces_as_underscores=named[0].spaces_as_underscores,
        members=tuple(_named_like(named[0], member) for member in members),
    )


def _named_like(named: Schema, schema: Schema) -> Schema:
    """Name the columns of a member that knows none, so that it can read a dict."""
    if schema.column_names is not None:
        return schema
    schema = replace(schema, spaces_as_underscores=named.spaces_as_underscores)
    if schema.preprocessing is None:
        return replace(schema, feature_names=named.column_names)
    steps = replace(schema.preprocessing, column_names=named.column_names)
    return replace(schema, preprocessing=steps)


def with_schemas(model: Imported, change: Callable[[Schema], Schema]) -> Imported:
    """Change the schema of a plain model, or of each member that reads raw columns."""
    if isinstance(model, Ensemble):
        return replace(model, schema=change(model.schema))
    return replace(model, schema=joint_schema(list(map(change, model.schema.members))))


def to_stored(model: Imported) -> StoredModel:
    """Lay out every model of trees."""
    if isinstance(model, Ensemble):
        return StoredModel.of(lay_out(model))
    leaves = list(model.root.leaves(model.schema))
    real = [leaf for leaf, _ in leaves if leaf.leaf_width]
    if not model.has_trees:
        raise UnsupportedModelError(
            f"This {model.root.name} has no trees. A linear model converts only beside "
            "a model of trees, in a voting or stacking ensemble."
        )
    layouts = tuple(
        replace(
            lay_out(trees) if isinstance(trees, Ensemble) else trees,
            schema=schema,
            task=leaf.task,
            compression=None,
        )
        for trees, (leaf, schema) in zip(model.trees, leaves, strict=True)
    )
    if isinstance(model.root, Trees):
        return StoredModel.of(layouts[0])
    outline = Outline(
        schema=model.schema,
        task=model.root.task,
        source=", ".join(dict.fromkeys(leaf.source for leaf, _ in leaves)),
        n_trees=sum(leaf.n_trees for leaf in real),
        n_nodes=sum(leaf.n_nodes for leaf in real),
        composition=model.root,
    )
    return StoredModel(outline, layouts)
