"""Small Spark ML models of every kind, and rows to compare them on.

`python -m tests.spark.models` saves those that tests/importers/spark_models lacks,
each with Spark's predictions. The ordinary tests read these, and need no Java.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.spark.session import spark_session

FOLDER = Path(__file__).parents[1] / "importers" / "spark_models"
SMALL = {"maxDepth": 4, "seed": 0}


def customers(n_rows, seed, *, odd=False):
    """With `odd`, there are also values that training did not have."""
    random = np.random.default_rng(seed)

    def draw(usual, unusual=()):
        choices = [*usual, *usual, *(unusual if odd else ())]
        return [choices[i] for i in random.integers(len(choices), size=n_rows)]

    age = random.normal(size=n_rows).round(2)
    columns = {
        "age": pa.array(age, mask=random.random(n_rows) < 0.15),
        "height": pa.array(random.normal(size=n_rows).astype(np.float32)),
        "visits": draw([0, 1, 2, 3, 4, None], [9]),
        "debt": draw([-1.0, 0.3, 1.1, 2.6], [None]),
        "city": draw(["bern", "oslo", "röme", "lima", "kyiv", None], ["pisa", ""]),
        "shop": draw([30, -7, 1000], [5, None]),
        "rate": draw([0.1, 2.0, 1e10], [0.5, None]),
        "member": draw([True, False]),
        "floor": draw([0.0, 1.0, 2.0, 3.0], [1.5, -0.5, 4.0]),
        "size": draw([0.0, -2.5, 7.0], [1.0]),
    }
    table = pa.table(columns)
    X = table.to_pandas()
    score = X["age"].fillna(2) + X["height"] + X["visits"].fillna(3) / 2 + X["member"]
    score += 2 * X["city"].isin(["oslo", "lima", "kyiv"]) + 2 * (X["shop"] == -7)
    score += (X["rate"] == 2) * 2 + X["floor"] % 2 * 2 + (X["size"] == 7) * 2
    score += 2 * (X["debt"] == -1)
    rank = score.rank(pct=True).to_numpy()
    for name, target in {
        "score": score.to_numpy(),
        "two": (rank > 0.5) * 1.0,
        "three": np.array(["low", "middle", "high"])[(2.999 * rank).astype(int)],
    }.items():
        table = table.append_column(name, pa.array(target))
    return table


def pipelines():
    """Return the stages of each, by its name."""
    from pyspark.ml import Pipeline, classification, feature, regression

    def assembled(*columns, into="features", invalid="error"):
        return feature.VectorAssembler(
            inputCols=list(columns), outputCol=into, handleInvalid=invalid
        )

    def on(*columns, suffix):
        return {"inputCols": [*columns], "outputCols": [c + suffix for c in columns]}

    keep = {"handleInvalid": "keep"}
    return {
        "forest_classifier": [
            feature.StringIndexer(inputCol="three", outputCol="label"),
            feature.StringIndexer(**on("city", "shop", "rate", suffix="_i"), **keep),
            feature.Imputer(**on("age", suffix="_f")),
            feature.Imputer(**on("visits", suffix="_f"), strategy="median"),
            assembled("age_f", "visits_f", "city_i", "shop_i", "rate_i", "member"),
            classification.RandomForestClassifier(
                numTrees=5, leafCol="leaves", **SMALL
            ),
            feature.IndexToString(
                inputCol="prediction", outputCol="name", labels=["a", "b", "c"]
            ),
        ],
        "boosted_classifier": [
            Pipeline(
                stages=[
                    feature.StringIndexer(inputCol="city", outputCol="city_i", **keep),
                    feature.OneHotEncoder(inputCol="city_i", outputCol="city_h"),
                ]
            ),
            feature.OneHotEncoder(**on("floor", suffix="_h"), dropLast=False, **keep),
            feature.Imputer(**on("debt", suffix="_f"), missingValue=-1.0),
            assembled("height", "city_h", "floor_h", "debt_f"),
            classification.GBTClassifier(labelCol="two", maxIter=3, **SMALL),
        ],
        "forest_regressor": [
            assembled("height", "size", "floor", into="raw"),
            feature.VectorIndexer(
                inputCol="raw", outputCol="features", maxCategories=4, **keep
            ),
            regression.RandomForestRegressor(
                labelCol="score", numTrees=3, featureSubsetStrategy="all", **SMALL
            ),
        ],
        "boosted_regressor": [
            assembled("height", "debt", "member", invalid="keep"),
            regression.GBTRegressor(labelCol="score", maxIter=3, **SMALL),
        ],
        "tree_classifier": [
            feature.StringIndexer(**on("shop", "rate", suffix="_i")),
            assembled("height", "shop_i", "rate_i"),
            classification.DecisionTreeClassifier(labelCol="two", **SMALL),
        ],
        "tree_regressor": [
            feature.Imputer(**on("visits", suffix="_f")),
            assembled("height", "visits_f"),
            regression.DecisionTreeRegressor(labelCol="score", **SMALL),
        ],
    }


def training_rows(spark):
    rows = customers(400, 0)
    # The mean of the visits is then well above a half, where it would be cut to less.
    visits = [
        4 if v == 0 and i % 4 else v for i, v in enumerate(rows["visits"].to_pylist())
    ]
    rows = rows.set_column(rows.schema.get_field_index("visits"), "visits", [visits])
    return spark.createDataFrame(rows).coalesce(1).cache()


def fit(stages, frame):
    from pyspark.ml import Pipeline

    return Pipeline(stages=stages).fit(frame)


def with_predictions(model, frame):
    from pyspark.ml.functions import vector_to_array

    result = model.transform(frame)
    vectors = {"features", "probability", "rawPrediction", "leaves"} & {*result.columns}
    return result.select(
        *frame.columns,
        *sorted({"prediction", "name"} & {*result.columns}),
        *(vector_to_array(name).alias(name) for name in sorted(vectors)),
    ).toArrow()


def main():
    with spark_session("local[1]") as spark:
        training = training_rows(spark)
        for name, stages in pipelines().items():
            if (FOLDER / name).exists():
                continue
            model = fit(stages, training)
            rows = customers(250, 1, odd=name != "tree_classifier")
            rows = rows.drop_columns(["score", "two", "three"])
            predictions = with_predictions(model, spark.createDataFrame(rows))
            model.save(str(FOLDER / name))
            pq.write_table(predictions, FOLDER / f"{name}.parquet")
    for checksum in FOLDER.rglob(".*.crc"):
        checksum.unlink()


if __name__ == "__main__":
    main()
