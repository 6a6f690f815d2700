from forest._arrays import Array, Floats
from forest.core.quantiles import LeafTargets
from forest.predict.pooling import Request

class Pool:
    def __init__(self, kept: LeafTargets, n_trees: int) -> None: ...
    def summarize(self, request: Request, leaves: Array) -> Floats: ...
