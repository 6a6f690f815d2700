from forest._arrays import Array

class PlainTree:
    def __init__(
        self,
        nodes: Array,
        thresholds: Array,
        weights: Array,
        enough: float,
        is_categorical: Array | None,
        n_features: int,
    ) -> None: ...
    def predict(
        self,
        values: Array,
        features: Array | None,
        bounds: Array | None,
        out: Array,
        start: int,
        stop: int,
    ) -> None: ...
