"""skl2onnx's exporter, made to load beside any release of scikit-learn."""

from sklearn import linear_model

# skl2onnx 1.20 imports these two, which scikit-learn 1.10 no longer has.
for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
    vars(linear_model).setdefault(name, type(name, (), {}))

from skl2onnx import to_onnx  # noqa: E402

__all__ = ["to_onnx"]
