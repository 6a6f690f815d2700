"""Write the golden files that are missing: `python -m tests.golden.add`.

Those that exist stand for what users have stored, so they are never written again.
"""

import json
import pickle
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import forest
from forest.core.schema import Schema
from forest.core.tasks import Link, Regression
from forest.engine.layout import lay_out
from tests.golden.cases import ATTRIBUTES, FOLDER, METHODS, answer, as_input
from tests.reliability import originals
from tests.reliability.originals import CODES, FILLED, FRAME, SMALL, TWO
from tests.reliability.quantile_forests import quantile_forests
from tests.reliability.wrapped import wrappers
from tests.support import forest_from, stump

N_ROWS = 12
TABLE = FRAME[:N_ROWS].astype({"city": object}).to_dict("list")
NEW_CITIES = TABLE | {"city": ["bern", "oslo", "rome", "?", "oslo", "paris"] * 2}
LABELS = {
    "bytes": [b"a", b"\xff"],
    "dates": [date(2020, 1, 1), date(2021, 2, 3)],
    "decimals": [Decimal("0.10"), Decimal("7")],
    "intervals": list(pd.interval_range(0, 2)),
    "times": [datetime(2020, 1, 1, 12), datetime(2021, 2, 3, 4, 5, 6)],
}


def converted(fitted):
    """Convert a model, checked against its library on the richest rows it takes."""
    choices = [TABLE] if hasattr(forest.convert(fitted), "feature_names_in_") else []
    for rows in [*choices, CODES[:N_ROWS].tolist()]:
        with suppress(ValueError):
            return forest.convert(fitted, check=as_input(rows)), rows
    rows = FILLED[:N_ROWS].tolist()
    return forest.convert(fitted, check=as_input(rows)), rows


def with_link(link):
    values = [[0.5, -1.0, 2.0], [-0.25, 1.5, 0.0]]
    task = Regression(n_margins=3, link=link, scale=0.75, shows_margin=True)
    ensemble = stump(schema=Schema(3), task=task, values=values)
    return forest_from(lay_out(ensemble), n_jobs=1), CODES[:N_ROWS].tolist()


def with_labels(labels):
    classes = np.array(labels, object)
    fitted = RandomForestClassifier(**SMALL).fit(FILLED, TWO)
    fitted.classes_ = classes
    return forest.convert(fitted), FILLED[:N_ROWS].tolist()


def models_and_rows():
    for source, models in {
        "scikit-learn": originals.scikit_learn_models(),
        "pipeline": originals.pipelines(),
        "xgboost": originals.xgboost_models(),
        "lightgbm": originals.lightgbm_models(),
        "catboost": originals.catboost_models(),
        "onnx": originals.onnx_models(),
        "wrapper": wrappers(),
        "quantiles": quantile_forests(),
    }.items():
        for number, fitted in enumerate(models, 1):
            yield f"{source}-{number}.forest", converted(fitted)
    for number, fitted in enumerate(originals.catboost_models_with_categories(), 1):
        model = forest.convert(fitted, check=as_input(NEW_CITIES))
        yield f"catboost-categories-{number}.forest", (model, NEW_CITIES)
    for link in Link:
        yield f"link-{link.value}.forest", with_link(link)
    for kind, labels in LABELS.items():
        yield f"labels-{kind}.forest", with_labels(labels)
    small = forest.compress(originals.large_forest(), FILLED, TWO, ratio=2)
    yield "compressed.forest", (small, FILLED[:N_ROWS].tolist())
    rising = RandomForestClassifier(monotonic_cst=[1, 0, 0], **SMALL).fit(FILLED, TWO)
    yield "monotonic.forest", converted(rising)
    small = forest.compress(rising, FILLED, TWO, ratio=2)
    yield "monotonic-compressed.forest", (small, FILLED[:N_ROWS].tolist())
    pipeline = make_pipeline(OrdinalEncoder(), RandomForestClassifier(**SMALL))
    yield "pickled.pickle", converted(pipeline.fit(FRAME, TWO))


def main():
    for name, (model, rows) in models_and_rows():
        path = FOLDER / name
        if path.exists():
            continue
        answers = {}
        for each in filter(lambda each: hasattr(model, each), METHODS + ATTRIBUTES):
            with suppress(ValueError):  # such as for a model without covers
                answers[each] = answer(model, each, rows)
        case = json.dumps({"rows": rows, "answers": answers})
        path.with_suffix(".json").write_text(f"{case}\n", "utf-8")
        if path.suffix == ".pickle":
            path.write_bytes(pickle.dumps(model))
        else:
            model.save(path)


if __name__ == "__main__":
    main()
