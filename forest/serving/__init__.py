"""Serve models over HTTP.

`app` routes a request to one of two protocols, `json_rows` or `inference_protocol`.
They parse it and give its rows to a `RequestScorer`, which reads them as the rows of a
file are read. `watching` swaps in replaced model files, and `server` runs Uvicorn.
"""
