"""Convert a whole Pipeline, save it, and score raw tables and single rows by name."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest

penguins = pd.read_csv(Path(__file__).parent.parent / "data" / "penguins.csv")
species = penguins.pop("species")
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector("_mm|_g")),
    (OneHotEncoder(), ["island", "sex"]),
)
pipeline = make_pipeline(columns, RandomForestClassifier(random_state=0))
pipeline.fit(penguins, species)

with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    forest.convert(pipeline).save(Path(folder) / "penguins.forest")
    model = forest.load(Path(folder) / "penguins.forest")

    # Columns may come in any order, and the unused one need not be there.
    table = pa.table(penguins.iloc[:, ::-1].drop(columns="year"))
    np.testing.assert_allclose(
        model.predict_proba(table), pipeline.predict_proba(penguins), rtol=1e-9
    )
    print(f"The answers are the Pipeline's on all {len(table)} rows.")

    bird = {
        "island": "Biscoe",
        "sex": "female",
        "bill_length_mm": 46.5,
        "bill_depth_mm": 14.2,
        "flipper_length_mm": 214,
        "body_mass_g": None,
    }
    print(model.predict(bird)[0])
    try:
        model.predict(bird | {"island": "Bisco"})
    except ValueError as error:
        print(error)
