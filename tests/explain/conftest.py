import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support import ROOT


@pytest.fixture(scope="package")
def penguins():
    frame = pd.read_csv(ROOT / "data" / "penguins.csv")
    species = frame.pop("species")
    steps = make_column_transformer(
        (OneHotEncoder(), ["island", "sex"]),
        (SimpleImputer(add_indicator=True), ["bill_length_mm", "body_mass_g"]),
    )
    trees = RandomForestClassifier(10, random_state=0)
    return frame, make_pipeline(steps, trees).fit(frame, species)
