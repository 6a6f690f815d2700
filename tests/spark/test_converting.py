"""Fitted objects and newly saved folders, against the Spark that is installed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forest
from tests.importers.support import assert_close
from tests.spark.models import customers, with_predictions

pytestmark = pytest.mark.spark

SMALL = {"maxDepth": 3, "seed": 0}


@pytest.fixture(scope="module")
def training(spark):
    return spark.createDataFrame(customers(300, 0)).coalesce(1).cache()


def test_a_pipeline_of_every_transformer(spark, training, tmp_path):
    from pyspark.ml import Pipeline, classification, feature

    keep = {"handleInvalid": "keep"}
    stages = [
        feature.StringIndexer(
            inputCols=["city", "shop"], outputCols=["c", "s"], **keep
        ),
        feature.OneHotEncoder(inputCol="s", outputCol="hot"),
        feature.Imputer(inputCol="age", outputCol="age"),
        feature.VectorAssembler(inputCols=["age", "c", "hot", "size"], outputCol="v"),
        feature.VectorIndexer(
            inputCol="v", outputCol="features", maxCategories=7, **keep
        ),
        classification.RandomForestClassifier(labelCol="two", numTrees=3, **SMALL),
    ]
    fitted, rows = Pipeline(stages=stages).fit(training), customers(200, 1, odd=True)
    expected = with_predictions(fitted, spark.createDataFrame(rows))
    fitted.save(str(tmp_path / "model"))
    for model in (forest.convert(fitted, check=rows), forest.load(tmp_path / "model")):
        assert_array_equal(model.predict(rows), expected["prediction"])
        probabilities = np.array(expected["probability"].to_pylist())
        assert_close(model.predict_proba(rows), probabilities, 1e-12)


def test_models_alone(training):
    from pyspark.ml import classification, feature, regression

    columns = ["height", "floor", "member"]
    assembler = feature.VectorAssembler(inputCols=columns, outputCol="features")
    vectors = assembler.transform(training)
    X = customers(100, 1).select(columns).to_pandas().to_numpy(float)
    for estimator in (
        classification.GBTClassifier(labelCol="two", maxIter=2, **SMALL),
        regression.DecisionTreeRegressor(labelCol="score", **SMALL),
    ):
        fitted = estimator.fit(vectors)
        model = forest.convert(fitted, check=X)
        assert model.n_trees == len(getattr(fitted, "treeWeights", [1]))
        with pytest.raises(forest.UnsupportedModelError, match="Expected one fitted"):
            forest.convert(estimator)
