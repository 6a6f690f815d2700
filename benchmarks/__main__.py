"""Train the workloads, check forest's answers, and time it beside each peer."""

import argparse

from threadpoolctl import threadpool_limits

from benchmarks import compression, ops, prediction, serving, tables, workloads
from benchmarks.peers import installed_versions
from benchmarks.report import describe_machine

PARTS = {
    "peers": prediction.against_peers,
    "scaling": prediction.scaling,
    "estimators": serving.estimators,
    "files": serving.files,
    "pipelines": tables.pipelines,
    "frames": tables.numeric_frames,
    "ops": ops.against_peers,
    "compression": compression.quality,
    "compression-speed": compression.speed,
}


def main() -> None:
    parser = argparse.ArgumentParser("python run.py benchmark", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES)
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    chosen = parser.parse_args()

    print(f"{describe_machine()}.\nPeers: {installed_versions()}.")
    loaded = [workloads.load(name) for name in chosen.workloads or workloads.NAMES]
    with threadpool_limits(1):
        for part in chosen.parts or PARTS:
            PARTS[part](loaded)


if __name__ == "__main__":
    main()
