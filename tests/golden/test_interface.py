"""Every line of interface.txt is a promise. Add to it with care, and remove nothing."""

import dataclasses
import inspect
from pathlib import Path

import sklearn.ensemble

import forest
from forest.batch.summary import Summary
from forest.cli import main
from forest.explain.reasons import Reasons
from forest.reports import CompressionReport, Figures

RETURNED = (CompressionReport, Figures, Reasons, Summary)
# The quantile forests inherit it from scikit-learn 1.10.
NOT_ALWAYS_THERE = "categorical_features"


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    promised = [each for each in parameters if each.name != NOT_ALWAYS_THERE]
    bare = [each.replace(annotation=each.empty) for each in promised]
    return str(inspect.Signature(bare))


def describe_class(name, cls):
    if hasattr(sklearn.ensemble, cls.__name__):
        assert issubclass(cls, getattr(sklearn.ensemble, cls.__name__))
    elif not issubclass(cls, (Exception, forest.Forest, *RETURNED)):
        yield f"{name}{signature_of(cls)}"
    yield f"{name}: class"
    ours = [base for base in cls.__mro__ if base.__module__.startswith("forest.")]
    members = {member for base in ours for member in vars(base)}
    if dataclasses.is_dataclass(cls):
        members |= {field.name for field in dataclasses.fields(cls)}
    for member in members:
        # scikit-learn writes its set_*_request methods into each subclass.
        if not member.startswith("_") and not member.endswith("_request"):
            value = getattr(cls, member, None)
            call = signature_of(value) if inspect.isroutine(value) else ""
            yield f"{name}.{member}{call}"


def describe_interface():
    for module in (forest, forest.mlflow, forest.ops):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from describe_class(name, value)
            else:
                yield name + (signature_of(value) if callable(value) else "")
    for cls in RETURNED:
        yield from describe_class(f"returned {cls.__name__}", cls)
    for name, command in main.commands.items():
        for parameter in command.params:
            yield f"$ forest {name} {' '.join(parameter.opts)}"


def test_the_public_names_and_signatures_are_those_promised():
    promised = Path(__file__).with_name("interface.txt").read_text("utf-8")
    assert sorted(describe_interface()) == promised.splitlines()
