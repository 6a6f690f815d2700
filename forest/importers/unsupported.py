"""Gather every unsupported part of a model, so that one error can list them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from forest.errors import UnsupportedModelError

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


class Advice(NamedTuple):
    """Transformers to keep in their own library, and the rest, which does convert.

    Each is given as the Python code that follows ``model`` to reach it.
    """

    kept: tuple[str, ...]
    rest: str

    def within(self, accessor: str) -> "Advice":
        """Restate the advice for an object that holds the model."""
        return Advice(
            tuple(accessor + each for each in self.kept), accessor + self.rest
        )

    def __str__(self) -> str:
        lines = [
            "You can run the first steps in their own library and convert the rest. "
            "With the fitted model as `model` and your table as `X`:",
            f"    rest = forest.convert(model{self.rest})",
            *(f"    X = model{each}.transform(X)" for each in self.kept),
            "    predictions = rest.predict(X)",
        ]
        return "\n".join(lines)


class UnsupportedPartsError(UnsupportedModelError):
    """A model has parts that cannot be converted."""

    def __init__(self, parts: tuple[Part, ...], advice: Advice | str | None) -> None:
        super().__init__(parts, advice)
        self.parts = parts
        self.advice = advice

    def __str__(self) -> str:
        count = "One part" if len(self.parts) == 1 else f"{len(self.parts)} parts"
        lines = [f"{count} of this model cannot be converted:"]
        lines += [f"- {part}" for part in self.parts]
        if self.advice is not None:
            lines.append(str(self.advice))
        return "\n".join(lines)


class UnsupportedParts:
    """Collects the errors of a model's members, and goes on to the next member.

    Attributes
    ----------
    parts : list of Part
    advice : Advice, str or None
        What a member that was given a `reached_by` has advised.
    """

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.advice: Advice | str | None = None

    def add(self, name: str | None, member: object, problem: str) -> None:
        """Record a member's problem. The name None stands for the model itself."""
        kind = type(member)
        package = kind.__module__.partition(".")[0]
        library = _LIBRARY_OF_PACKAGE.get(package, package)
        self.parts.append(Part(_path(name), kind.__name__, library, problem))

    @contextmanager
    def checking(
        self, name: str | None, member: object, *, reached_by: str | None = None
    ) -> Iterator[None]:
        """Record, in place of raising it, whatever is unsupported in the block.

        Give `reached_by`, such as ``".best_estimator_"``, if the model predicts just
        as this member does, so that the member's advice holds for the model too.
        """
        try:
            yield
        except UnsupportedPartsError as error:
            for part in error.parts:
                self.parts.append(part._replace(path=_path(name) + part.path))
            if reached_by is not None and isinstance(error.advice, Advice):
                self.advice = error.advice.within(reached_by)
        except UnsupportedModelError as error:
            self.add(name, member, str(error))

    def raise_any(self, advice: Advice | str | None = None) -> None:
        """Raise one error that lists the parts, if there are any."""
        if self.parts:
            raise UnsupportedPartsError(tuple(self.parts), advice or self.advice)


def _path(name: str | None) -> tuple[str, ...]:
    return () if name is None else (name,)
