"""Check the user's targets, and measure a model against them."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from forest._arrays import Array, Floats
from forest.core.tasks import Link, Task
from forest.engine.layout import Layout
from forest.inputs.reading import read_rows
from forest.model import Forest, predictor_of
from forest.reports import CompressionReport, Figures
from forest.storage import container
from forest.storage.container import StoredModel


class Examples:
    """Rows with their targets, which have been checked against a model."""

    def __init__(self, layout: Layout, X: Any, y: Any, name: str) -> None:
        self.X = X
        self.rows = read_rows(X, layout.schema)
        task, n_rows = layout.task, self.rows.n_rows
        targets = np.asarray(y)
        if targets.ndim not in (1, 2):
            raise ValueError(
                f"Expected {name} with 1 or 2 dimensions, got shape {targets.shape}."
            )
        if len(targets) != n_rows:
            raise ValueError(
                f"The lengths differ: {name} has {len(targets):,} rows, "
                f"and its X has {n_rows:,}."
            )
        if not n_rows:
            raise ValueError(f"Expected at least one row, but {name} is empty.")

        targets = targets.reshape(n_rows, -1)
        n_outputs = 1 if task.link == Link.MEAN_AND_VARIANCE else task.n_outputs
        if targets.shape[1] != n_outputs:
            raise ValueError(
                f"Expected {name} with a column for each of the model's outputs, "
                f"{n_outputs}, got {targets.shape[1]}."
            )
        if task.class_labels:
            pairs = zip(targets.T, task.class_labels, strict=True)
            self.targets = np.column_stack([_encode(*pair, name) for pair in pairs])
        else:
            self.targets = _as_numbers(targets, name)

    def measure(self, model: Forest) -> Figures:
        """Return a model's size, and its quality on these rows."""
        predictor = predictor_of(model)
        task = predictor.outline.task
        size = Figures(
            trees=model.n_trees,
            nodes=model.n_nodes,
            bytes=container.count_bytes(predictor.stored),
        )
        predicted = model.predict(self.X).reshape(len(self.targets), -1)
        labels = task.class_labels
        if not labels:
            errors = predicted[:, : self.targets.shape[1]] - self.targets
            return replace(size, rmse=float(np.sqrt(np.mean(np.square(errors)))))

        if predicted.shape[1] > len(labels):  # A column of indicators for each class
            predicted = labels[0][predicted.argmax(axis=1, keepdims=True)]
        hits, areas, squares = [], [], []
        for target, chances in enumerate(_probabilities(model, task, self.X)):
            classes, codes = labels[target], self.targets[:, target]
            truth = codes[:, None] == np.arange(len(classes))
            hits.append(np.mean(predicted[:, target] == classes[codes]))
            squares.append(np.square(chances - truth).sum(axis=1).mean())
            if len(found := np.unique(codes)) > 1:
                areas.append(_areas(truth[:, found], chances[:, found]).mean())
        return replace(
            size,
            accuracy=float(np.mean(hits)),
            auc=float(np.mean(areas)) if areas else None,
            brier=float(np.mean(squares)),
        )


def with_report(layout: Layout, report: CompressionReport) -> Layout:
    """Attach a report, whose count of bytes then includes the report itself."""
    while True:
        layout = replace(layout, compression=report)
        n_bytes = container.count_bytes(StoredModel.of(layout))
        if n_bytes == report.after.bytes:
            return layout
        report = replace(report, after=replace(report.after, bytes=n_bytes))


def _areas(truth: Array, chances: Floats) -> Floats:
    """Return the area under each class's ROC curve, from the ranks of its rows.

    The time of scikit-learn's roc_auc_score grows with the square of the classes.
    """
    n_true = truth.sum(axis=0)
    rank_sums = rankdata(chances, axis=0).sum(axis=0, where=truth)
    return (rank_sums - n_true * (n_true + 1) / 2) / (n_true * (len(truth) - n_true))


def _probabilities(model: Forest, task: Task, X: Any) -> list[Floats]:
    """Return for each target an array with a column for each class."""
    chances = model.predict_proba(X)
    if isinstance(chances, list):
        return chances
    if len(task.class_labels) == 1:
        return [chances]
    return [np.column_stack([1 - column, column]) for column in chances.T]


def _encode(labels: Array, classes: Array, name: str) -> Array:
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([code_of[label] for label in labels.tolist()])
    except KeyError as error:
        raise ValueError(
            f"{name} holds the label {error}, which the model does not know. "
            f"Its classes are {np.array2string(classes, threshold=30)}."
        ) from None


def _as_numbers(targets: Array, name: str) -> Floats:
    try:
        numbers = targets.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Expected numbers in {name}: {error}") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} holds a value that is missing or infinite.")
    return numbers
