"""Train the workloads, check forest's answers, and time it beside each peer."""

import argparse
import os
from collections.abc import Callable
from functools import cache, partial

from threadpoolctl import threadpool_limits

from benchmarks import (
    batch,
    boosted,
    catboost_categories,
    compression,
    explanations,
    growth,
    ops,
    prediction,
    quantiles,
    server,
    serving,
    spark,
    sweeps,
    tables,
    training,
    transformers,
    workloads,
    wrappers,
)
from benchmarks.peers import installed_versions
from benchmarks.report import describe_machine
from forest._runtime.cpu import INSTRUCTION_SETS, LIMIT_VARIABLE

# The parts that time the scikit-learn models which --workloads names
ON_WORKLOADS = {
    "peers": prediction.against_peers,
    "scaling": prediction.scaling,
    "estimators": serving.estimators,
    "files": serving.files,
    "frames": tables.numeric_frames,
    "shap": explanations.against_peers,
    "shap-backgrounds": explanations.backgrounds,
    "shap-interactions": explanations.interactions,
    "shap-one-row": explanations.one_row,
}
ON_THEIR_OWN: dict[str, Callable[[], None]] = {
    "headline": sweeps.headline,
    "batch-sizes": sweeps.batch_sizes,
    "shapes": sweeps.shapes,
    "threads": sweeps.threads,
    "boosted": boosted.run,
    "shap-background-sizes": explanations.background_sizes,
    "catboost": catboost_categories.run,
    "training": training.random_forests,
    "training-extra-trees": training.extra_trees,
    "training-shapes": training.shapes,
    "training-memory": training.memory,
    "training-quality": training.quality,
    "pipelines": tables.pipelines,
    "transformers": transformers.run,
    "wide-steps": transformers.wide_steps,
    "one-row": tables.small_requests,
    "server": server.requests_per_second,
    "server-swaps": server.swaps,
    "wrappers": wrappers.against_source,
    "wrapper-cost": wrappers.against_members,
    "batch": batch.scoring_files,
    "batch-memory": batch.memory_and_start,
    "batch-sources": batch.streams_and_folders,
    "batch-sources-memory": batch.memory_of_sources,
    "growth": growth.run,
    "spark": spark.run,
    "compression": compression.quality,
    "compression-speed": compression.speed,
    "quantiles": quantiles.against_peer,
    "quantile-fits": quantiles.fits,
    "intervals": quantiles.coverage,
    "ops": ops.against_peers,
}
PARTS = [*ON_WORKLOADS, *ON_THEIR_OWN]


def main() -> None:
    parser = argparse.ArgumentParser("python run.py benchmark", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES)
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--instruction-set",
        choices=INSTRUCTION_SETS,
        help="the widest that forest's kernels may use; the peers are not limited",
    )
    chosen = parser.parse_args()
    if chosen.instruction_set:
        os.environ[LIMIT_VARIABLE] = chosen.instruction_set

    print(f"{describe_machine()}.\nPeers: {installed_versions()}.")
    load = cache(workloads.load)
    for part in chosen.parts or PARTS:
        run = ON_THEIR_OWN.get(part) or partial(
            ON_WORKLOADS[part], list(map(load, chosen.workloads or workloads.NAMES))
        )
        with threadpool_limits(1):
            run()


if __name__ == "__main__":
    main()
