"""Import scikit-learn's Pipelines, and the searches and freezers around models."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from forest._arrays import Array
from forest.core.schema import Schema
from forest.core.steps import Preprocessing
from forest.errors import UnsupportedModelError
from forest.importers import libraries
from forest.importers._overrides import library_class, refuse_overrides
from forest.importers.composite import Imported, with_schemas
from forest.importers.scikit_learn.containers import (
    active_steps,
    check_order,
    check_width,
    first_fitted,
    fold_member,
    refuse_pipeline_overrides,
    unwrap,
)
from forest.importers.scikit_learn.slots import Slots
from forest.importers.unsupported import Replacement, Split, UnsupportedParts
from forest.transforms.folding import follow
from forest.transforms.tracing import Signature

_CONTAINERS = ("Pipeline", "BaseSearchCV", "FrozenEstimator", "RFE")


class _Member(NamedTuple):
    """A step of a Pipeline, or of the Pipelines at its end.

    `accessor` is the code that reaches it, and `rest` the steps after it.
    """

    name: str
    step: Any
    accessor: str
    rest: str


@dataclass(frozen=True)
class Front:
    """The steps ahead of a Pipeline's last estimator.

    `first` is the first transformer that was fitted, if any was.
    """

    slots: Slots
    outputs: Array
    first: object
    last: object

    def ahead_of(self, schema: Schema) -> Schema:
        """Return the schema of a model that is given what these steps make."""
        check_width(self.last, len(self.outputs), schema.n_columns)
        check_order(self.last, schema.column_names, self.outputs, self.slots)
        steps, outputs, own = self.slots.steps, self.outputs, schema.preprocessing
        if own is not None:
            n_added = sum(step.n_outputs for step in own.steps)
            added = self.slots.count + np.arange(n_added)
            moved = np.append(outputs, added).astype(np.int32)
            steps = steps + [replace(s, inputs=moved[s.inputs]) for s in own.steps]
            outputs = moved[own.outputs]
        names = schema.column_names if self.first is None else _column_names(self.first)
        rules = own or schema
        preprocessing = Preprocessing(
            n_columns=self.slots.n_columns,
            column_names=names,
            steps=tuple(steps),
            outputs=outputs,
            absent_entry=rules.absent_entry,
            stored_nan=rules.stored_nan,
        )
        return _behind(preprocessing, schema)


def is_container(model: object) -> bool:
    """Tell a Pipeline, a search, an RFE or a FrozenEstimator from any other model."""
    return library_class(model, "sklearn", _CONTAINERS) is not None


def to_ensemble(model: Any) -> Imported:
    """Fold the transformers of a container into the model at its end.

    One error lists the unsupported parts of both.
    """
    members, last = _flatten(model)
    first = next(filter(_is_given, (first_fitted(each.step) for each in members)), None)
    n_columns = getattr(last.step if first is None else first, "n_features_in_", 1)
    slots, found, split = Slots(int(n_columns)), UnsupportedParts(), None
    outputs: Array | None = np.arange(slots.n_columns)
    for count, member in enumerate(members, start=1):
        n_known = len(found.parts)
        outputs = fold_member(member.name, member.step, outputs, slots, found)
        if len(found.parts) > n_known:
            split = Split(tuple(each.accessor for each in members[:count]), member.rest)

    n_known = len(found.parts)
    with found.checking(last.name, last.step, last.accessor):
        imported = libraries.to_model(last.step)
        found.replacements += _replacement(last, imported)
    found.raise_any(split if len(found.parts) == n_known else None)
    if not slots.steps:
        return imported
    assert outputs is not None
    return with_schemas(imported, Front(slots, outputs, first, last.step).ahead_of)


def _replacement(last: _Member, imported: Imported) -> list[Replacement]:
    """A Pipeline's last step is set through its `steps`, and any other by its name."""
    pipeline = last.accessor.removesuffix("[-1]")
    name = None if pipeline == last.accessor else last.name.rpartition("__")[-1]
    return Replacement.of(last.step, imported, pipeline, name)


def last_step_and_its_input(model: Any, X: Any) -> tuple[Any, Any]:
    """Run the transformers of a container, in their own library."""
    members, last = _flatten(model)
    for member in members:
        X = member.step.transform(X)
    return last.step, X


def _flatten(model: Any) -> tuple[list[_Member], _Member]:
    """Return the transformers in their order, and the last estimator."""
    members: list[_Member] = []
    path: list[str] = []
    model, accessor = unwrap(model)
    while library_class(model, "sklearn", ("Pipeline", "RFE")):
        if isinstance(model, Pipeline):
            refuse_pipeline_overrides(model)
            for index, name, step in active_steps(model):
                if index < len(model.steps) - 1:
                    own, rest = f"{accessor}[{name!r}]", f"{accessor}[{index + 1}:]"
                    members.append(_Member("__".join([*path, name]), step, own, rest))
            name, last = model.steps[-1]
            accessor += "[-1]"
        else:  # An RFE selects the columns for its own estimator.
            refuse_overrides(model, "sklearn")
            check_is_fitted(model)
            name, last, rest = "estimator", model.estimator_, f"{accessor}.estimator_"
            members.append(_Member("__".join(path), model, accessor, rest))
            accessor = rest
        path.append(name)
        model, inner = unwrap(last)
        accessor += inner
    return members, _Member("__".join(path), model, accessor, "")


def _is_given(step: object) -> bool:
    return step is not None


def _column_names(first: object) -> tuple[str, ...] | None:
    names = getattr(first, "feature_names_in_", None)
    # category_encoders keeps the numbers of an array's columns as their names.
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    return tuple(map(str, names))


def _behind(preprocessing: Preprocessing, schema: Schema) -> Schema:
    """Give the trees rules under which a wide block can always be sparse."""
    dense_input = Signature.untyped(preprocessing.n_columns)
    try:
        is_sparse = follow(preprocessing, dense_input).outputs[0].form == "sparse"
    except ValueError as error:
        raise UnsupportedModelError(
            f"One of this Pipeline's steps does not take what another gives. {error}"
        ) from None
    if is_sparse and preprocessing.absent_entry == "refused":
        raise UnsupportedModelError(
            "This Pipeline gives its last step a sparse matrix, which is not supported "
            "for that step. Fit it on dense output, for example with "
            "ColumnTransformer(sparse_threshold=0) or "
            "OneHotEncoder(sparse_output=False)."
        )
    skips_absent = is_sparse and preprocessing.absent_entry == "missing"
    ranks_nan = is_sparse and preprocessing.stored_nan == "highest"
    return replace(
        schema,
        preprocessing=preprocessing,
        absent_entry="missing" if skips_absent else "zero",
        stored_nan="highest" if ranks_nan else "missing",
    )
