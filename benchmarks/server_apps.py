"""The servers that are timed. Both run on Uvicorn with the same settings."""

import sys
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import forest
from forest.serving.server import run_uvicorn


def with_empty_route(path: str) -> Starlette:
    async def empty(request: Request) -> Response:
        return Response()

    app = forest.create_app(path)
    app.routes.insert(0, Route("/empty", empty, methods=["POST"]))
    return app


def around_pipeline(path: str) -> Any:
    """What a user would write without forest, with one pass through the Pipeline."""
    import joblib
    import pandas as pd
    from fastapi import FastAPI

    app, pipeline = FastAPI(), joblib.load(path)

    async def predict(body: dict[str, list[dict[str, Any]]]) -> dict[str, list[Any]]:
        probabilities = pipeline.predict_proba(pd.DataFrame(body["rows"]))
        labels = pipeline.classes_[probabilities.argmax(axis=1)]
        names = [f"probability_{label}" for label in pipeline.classes_]
        by_class = dict(zip(names, probabilities.T.tolist(), strict=True))
        return {"prediction": labels.tolist(), **by_class}

    app.post("/models/model/predict")(predict)
    return app


if __name__ == "__main__":
    _, file, port = sys.argv
    make = with_empty_route if file.endswith(".forest") else around_pipeline
    run_uvicorn(make(file), host="127.0.0.1", port=int(port))
