"""Small wrappers and ensembles of models, which hold every kind of stored component."""

import numpy as np
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

from tests.reliability.originals import FILLED, SCORE, SEVERAL, SMALL, THREE, TWO


def wrappers():
    classifier = ensemble.RandomForestClassifier(**SMALL)
    regressor = ensemble.RandomForestRegressor(**SMALL)
    boosted = ensemble.GradientBoostingClassifier(**SMALL)
    scaled = make_pipeline(preprocessing.StandardScaler(), classifier)
    target = make_pipeline(
        preprocessing.FunctionTransformer(np.arcsinh, np.sinh),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=5, output_distribution="normal"),
    )
    calibrated = CalibratedClassifierCV(scaled, cv=2)
    three = [("a", classifier), ("b", boosted), ("c", RidgeClassifier())]
    pair = [
        ("a", regressor),
        ("b", ensemble.AdaBoostRegressor(n_estimators=3, random_state=0)),
    ]
    for estimator, y in [
        (FixedThresholdClassifier(calibrated, threshold=0.3), TWO),
        (CalibratedClassifierCV(boosted, method="isotonic", cv=2), THREE),
        (CalibratedClassifierCV(classifier, method="temperature", cv=2), TWO),
        (TransformedTargetRegressor(regressor, transformer=target), SCORE),
        (ensemble.VotingClassifier(three, weights=[1, 2, 2]), THREE),
        (ensemble.StackingClassifier(three[:2], LogisticRegression(), cv=2), TWO),
        (ensemble.StackingRegressor(pair, Ridge(), cv=2, passthrough=True), SCORE),
        (MultiOutputClassifier(classifier), SEVERAL),
        (OneVsRestClassifier(boosted), THREE),
        # From scikit-learn 1.10, this one calibrates the logits of the probabilities.
        (CalibratedClassifierCV(classifier, cv=2), THREE),
    ]:
        yield estimator.fit(FILLED, y)
