"""Score many files with joblib: one process for each core, one output for each file.

Each worker opens the same .forest file, whose trees they share in memory, and joblib
holds each to its share of the threads.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingClassifier

import forest

with TemporaryDirectory() as name:
    folder = Path(name)

    # Stand-ins for what an earlier job has left: a model, and a file for each month
    flights = pd.read_parquet(Path(__file__).parent.parent / "data" / "flights.parquet")
    flights = flights.sample(12_000, random_state=0)
    late = flights.pop("target")
    X = flights.astype(dict.fromkeys(["carrier", "origin", "dest"], "category"))
    fitted = HistGradientBoostingClassifier(max_iter=20).fit(X, late)
    forest.convert(fitted).save(folder / "late.forest")
    for month, rows in flights.groupby("month"):
        rows.to_csv(folder / f"month-{month:02}.csv", index_label="flight")

    summaries = Parallel(n_jobs=2)(
        delayed(forest.score_file)(
            folder / "late.forest", path, path.with_suffix(".parquet"), keep=["flight"]
        )
        for path in sorted(folder.glob("month-*.csv"))
    )

    print(sum(summaries[1:], summaries[0]))
    print(pd.read_parquet(folder / "month-01.parquet").head(3))
