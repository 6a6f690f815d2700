import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

import forest
from tests.support import ROOT

PREDICT = "/models/churn/predict"


def _customers(n_rows=120):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, n_rows),
            "net income": random.normal(40, 20, n_rows).round(2),
            "spare": 0,
            "plan": random.choice(["basic", "Café", "pro"], n_rows),
            "region": random.choice(["EU", "NA"], n_rows),
        }
    )
    frame.loc[1::7, "net income"] = np.nan
    frame.loc[2::5, "plan"] = np.nan
    risk = frame["age"] / 30 - frame["net income"].fillna(90) / 25
    risk += frame["plan"].isna() * 2 + (frame["region"] == "NA")
    return frame, risk.to_numpy()


def rows_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


FRAME, RISK = _customers()
LABELS = np.where(np.median(RISK) < RISK, "yes", "no")
ROWS = rows_of(FRAME)


def scored_as_file(model_file, rows, **options):
    """Return the columns that `score_file` writes for these rows as JSON Lines."""
    source, output = model_file.with_name("in.jsonl"), model_file.with_name("out.jsonl")
    source.write_text("".join(f"{json.dumps(row, default=str)}\n" for row in rows))
    forest.score_file(forest.load(model_file), source, output, **options)
    scored = list(map(json.loads, output.read_bytes().splitlines()))
    return {name: [row[name] for row in scored] for name in scored[0]}


def metric(client, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The wait was in vain."
        time.sleep(0.02)
    return result


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    client: httpx2.Client
    log: Path


@contextmanager
def running_server(log, *arguments):
    """Run the command on a free port of loopback."""
    command = [
        sys.executable,
        "-m",
        "forest",
        "serve",
        "--port=0",
        *map(str, arguments),
    ]

    def port():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://127\.0\.0\.1:([0-9]+) ", log.read_text())

    with (
        log.open("w") as file,
        subprocess.Popen(command, stderr=file, cwd=ROOT) as process,
    ):
        try:
            found = wait_for(port)
            address = found[0].strip()
            with httpx2.Client(
                base_url=address, timeout=240, trust_env=False
            ) as client:
                wait_for(lambda: "startup complete" in log.read_text())
                wait_for(lambda: _is_ready(client))
                yield Server(process, int(found[1]), client, log)
        finally:
            process.terminate()


def _is_ready(client):
    try:
        return client.get("/v2/health/ready").is_success
    except httpx2.ConnectError:
        return False
