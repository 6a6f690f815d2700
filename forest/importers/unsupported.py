"""Gather every unsupported part of a model, so that one error can list them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from forest.errors import UnsupportedModelError
from forest.importers.composite import Composite, Imported

_LIBRARY_OF_PACKAGE = {
    "__main__": "your own code",
    "catboost": "CatBoost",
    "feature_engine": "feature-engine",
    "imblearn": "imbalanced-learn",
    "lightgbm": "LightGBM",
    "sklearn": "scikit-learn",
    "xgboost": "XGBoost",
}


class Part(NamedTuple):
    """One thing that cannot be converted, and the names that lead to it."""

    path: tuple[str, ...]
    class_name: str
    library: str
    problem: str

    def __str__(self) -> str:
        path = repr("__".join(self.path)) if self.path else "the model itself"
        return f"{path} ({self.class_name}, from {self.library}): {self.problem}"


class Split(NamedTuple):
    """Transformers to keep in their own library, and the rest, which does convert.

    Each is given as the Python code that follows ``model`` to reach it.
    """

    kept: tuple[str, ...]
    rest: str

    def __str__(self) -> str:
        lines = [
            "You can run the first steps in their own library and convert the rest. "
            "With the fitted model as `model` and your table as `X`:",
            f"    rest = forest.convert(model{self.rest})",
            *(f"    X = model{each}.transform(X)" for each in self.kept),
            "    predictions = rest.predict(X)",
        ]
        return "\n".join(lines)


class Replacement(NamedTuple):
    """A model inside another that can be replaced by its `Forest`.

    Attributes
    ----------
    place : str
        The Python code that follows ``model`` to reach it.
    adds_margins : bool
        Whether the `Forest` has a ``decision_function`` that the model lacks.
    step_name : str or None
        Its name, if `place` reaches the Pipeline whose last step it is.
    """

    place: str
    adds_margins: bool
    step_name: str | None = None

    @classmethod
    def of(
        cls, fitted: object, imported: Imported, place: str, name: str | None = None
    ) -> "list[Replacement]":
        """List the replacement of a model, unless it would gain nothing."""
        if isinstance(imported, Composite) and not imported.has_trees:
            return []
        task = imported.root.task if isinstance(imported, Composite) else imported.task
        adds_margins = task.shows_margin and not hasattr(fitted, "decision_function")
        return [cls(place, adds_margins, name)]

    def __str__(self) -> str:
        if self.step_name is None:
            return f"model{self.place} = forest.convert(model{self.place})"
        converted = f"forest.convert(model{self.place}[-1])"
        return f"model{self.place}.steps[-1] = {self.step_name!r}, {converted}"


class UnsupportedPartsError(UnsupportedModelError):
    """A model has parts that cannot be converted."""

    def __init__(
        self,
        parts: tuple[Part, ...],
        split: Split | None,
        replacements: tuple[Replacement, ...],
    ) -> None:
        super().__init__(parts, split, replacements)
        self.parts = parts
        self.split = split
        self.replacements = replacements

    def __str__(self) -> str:
        count = "One part" if len(self.parts) == 1 else f"{len(self.parts)} parts"
        lines = [f"{count} of this model cannot be converted:"]
        lines += [f"- {part}" for part in self.parts]
        if self.split is not None:
            lines.append(str(self.split))
        elif self.replacements:
            lines.append(
                "You can keep the model in its own library and speed up the trees "
                "inside it. With the fitted model as `model` and your table as `X`:"
            )
            lines += [f"    {each}" for each in self.replacements]
            lines.append("    predictions = model.predict(X)")
        return "\n".join(lines)


class UnsupportedParts:
    """Collects the errors of a model's members, and goes on to the next member.

    Attributes
    ----------
    parts : list of Part
    replacements : list of Replacement
        The members that do convert, however deep they lie.
    """

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.replacements: list[Replacement] = []

    def add(self, name: str | None, member: object, problem: str) -> None:
        """Record a member's problem. The name None stands for the model itself."""
        kind = type(member)
        package = kind.__module__.partition(".")[0]
        library = _LIBRARY_OF_PACKAGE.get(package, package)
        self.parts.append(Part(_path(name), kind.__name__, library, problem))

    @contextmanager
    def checking(
        self, name: str | None, member: object, place: str = ""
    ) -> Iterator[None]:
        """Record, in place of raising it, whatever is unsupported in the block.

        `place` is the code that reaches a member which may hold trees, such as
        ``".estimators_[0]"``.
        """
        try:
            yield
        except UnsupportedPartsError as error:
            for part in error.parts:
                self.parts.append(part._replace(path=_path(name) + part.path))
            self.replacements += _within(place, error.replacements)
        except UnsupportedModelError as error:
            self.add(name, member, str(error))

    def raise_any(self, split: Split | None = None) -> None:
        """Raise one error that lists the parts, if there are any."""
        if self.parts:
            # The folds and targets of a wrapper repeat their problems.
            parts = tuple(dict.fromkeys(self.parts))
            raise UnsupportedPartsError(parts, split, tuple(self.replacements))


def _within(place: str, replacements: Iterable[Replacement]) -> list[Replacement]:
    return [each._replace(place=place + each.place) for each in replacements]


def _path(name: str | None) -> tuple[str, ...]:
    return (name,) if name else ()
