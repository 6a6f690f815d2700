"""Tell each declined applicant why, compared with those who were accepted.

The census data stands in for a lender's: a high income counts as a loan repaid.
"""

import json
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.model_selection import train_test_split

import forest

# The words that a letter uses for each column. Columns with the same words are summed.
REASONS = {
    "education": "Level of education",
    "education-num": "Level of education",
    "occupation": "Type of employment",
    "workclass": "Type of employment",
    "hours-per-week": "Hours of work",
    "capital-gain": "Income from investments",
    "capital-loss": "Income from investments",
}

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "adult.parquet")
X = data[list(REASONS)]
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
y = data["target"].map({">50K": "accept", "<=50K": "decline"})
X_train, applications, y_train, _ = train_test_split(
    X, y, test_size=500, random_state=0
)
model = forest.convert(
    LGBMClassifier(n_estimators=50, verbose=-1).fit(X_train, y_train)
)

accepted = X_train[model.predict(X_train) == "accept"]
declined = applications[model.predict(applications) == "decline"]
reasons = model.explain(
    declined,
    top=4,
    label="accept",
    direction="down",
    background=accepted,
    groups=REASONS,
)

for number, row in zip(declined.index[:3], reasons.to_dict()["rows"], strict=False):
    print(f"Application {number} was declined because of:")
    for reason in row["reasons"]:
        print(f"  - {reason['column']}")
print(json.dumps(reasons.to_dict()["rows"][0]))
