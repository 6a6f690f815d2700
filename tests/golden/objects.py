"""The objects that users pickle: `python -m tests.golden.objects` writes the missing.

Run with a release installed, it records what that release stores. A pickle that exists
is never written again.
"""

import json
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import forest
from forest import ops

FOLDER = Path(__file__).parent / "pickles"
X = np.sin(np.arange(120.0).reshape(40, 3) ** 2)
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
GRADIENT = np.array([0.5, -1.0, 2.0])
FORESTS = [
    f"{kind}{task}"
    for kind in ("RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor", "QuantileRegressor")
]


def make_objects():
    for name in FORESTS:
        yield name, getattr(forest, name)(2, max_depth=3, random_state=0).fit(X, Y)
    yield "SparsemaxClassifier", forest.SparsemaxClassifier().fit(X, Y)
    for name in ops.__all__:
        if hasattr(getattr(ops, name), "step") and name != "Optimizer":
            optimizer = getattr(ops, name)(np.array([1.0, 2.0, 3.0]))
            optimizer.step(GRADIENT)
            yield name, optimizer
    yield "SparseTensor", ops.SparseTensor([[0, 1], [2, 0]], [1.5, -2.0], [3, 2])

    fitted = forest.RandomForestClassifier(4, random_state=0).fit(X, Y)
    model = forest.convert(fitted)
    yield "Forest", model
    yield "Reasons", model.explain(X[:2], top=2)
    small = forest.compress(fitted, X, Y, ratio=2, random_state=0)
    yield "CompressionReport", small.compression_report_
    with TemporaryDirectory() as folder:
        rows, scores = Path(folder, "rows.csv"), Path(folder, "scores.csv")
        np.savetxt(rows, X, delimiter=",")
        yield "Summary", forest.score_file(model, rows, scores, header=False)


def behaviour_of(thing):
    """Use an object as its owner would, and give the results as plain data."""
    if hasattr(thing, "predict"):
        return getattr(thing, "predict_proba", thing.predict)(X[:5]).tolist()
    if hasattr(thing, "step"):
        return [thing.step(GRADIENT * turn).tolist() for turn in (1, -2)]
    if isinstance(thing, ops.SparseTensor):
        return ops.sparse_to_dense(thing).tolist()
    if hasattr(thing, "to_frame"):
        return [str(thing), thing.to_frame().to_dict("list")]
    return str(thing + thing if hasattr(thing, "bad_rows") else thing)


def main():
    for name, thing in make_objects():
        path = FOLDER / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(thing))
            text = json.dumps(behaviour_of(thing))
            path.with_suffix(".json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main()
