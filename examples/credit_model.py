"""Ship a calibrated, thresholded credit model as one file that needs only NumPy."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer

import forest

# Income stands in for repayment: the census has no loans.
people = pd.read_parquet(Path(__file__).parent.parent / "data" / "adult.parquet")
X, new, y, _ = train_test_split(
    people.drop(columns="target"), people["target"], train_size=4000, random_state=0
)
columns = make_column_transformer(
    (FunctionTransformer(np.log1p), ["capital-gain", "capital-loss"]),
    (PowerTransformer(), ["age", "hours-per-week"]),
    (OneHotEncoder(handle_unknown="ignore"), ["education", "occupation"]),
)
trees = RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
calibrated = CalibratedClassifierCV(make_pipeline(columns, trees), method="isotonic")
fitted = FixedThresholdClassifier(calibrated, threshold=0.35).fit(X, y)

with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    path = Path(folder) / "credit.forest"
    forest.convert(fitted, check=new[:200]).save(path, metadata={"version": 1})
    model = forest.load(path)

    agrees = model.predict(new) == fitted.predict(new)
    print(f"The decisions are scikit-learn's on {agrees.sum():,} of {len(new):,} rows.")
    applicant = {
        "age": 41,
        "education": "Masters",
        "occupation": "Prof-specialty",
        "hours-per-week": 45,
        "capital-gain": 0,
        "capital-loss": 0,
    }
    print(model.predict(applicant)[0], model.predict_proba(applicant)[0].round(2))
    print(model.explain(applicant, top=2))
