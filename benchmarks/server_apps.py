"""The servers that are timed. Both run on Uvicorn with the same settings."""

import math
import sys
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from forest.serving.app import Service, build_app, with_shortcuts
from forest.serving.server import run_uvicorn


def with_empty_route(path: str) -> ASGIApp:
    """The application of `forest serve`, with a Starlette route that does nothing."""

    async def empty(request: Request) -> Response:
        return Response()

    service = Service({"model": Path(path)})
    app = build_app(service)
    app.routes.insert(0, Route("/empty", empty, methods=["POST"]))
    return with_shortcuts(app, service)


def around_pipeline(path: str) -> Any:
    """What a user would write without forest, with one pass through the Pipeline."""
    import joblib
    import pandas as pd
    from fastapi import FastAPI

    app, pipeline = FastAPI(), joblib.load(path)

    async def predict(body: dict[str, list[dict[str, Any]]]) -> dict[str, list[Any]]:
        # The Pipeline would not impute None.
        rows = [
            {name: math.nan if cell is None else cell for name, cell in row.items()}
            for row in body["rows"]
        ]
        probabilities = pipeline.predict_proba(pd.DataFrame(rows))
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
