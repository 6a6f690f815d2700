"""Predict, load and drop models on many threads, while forking and replacing the file.

It fails on a wrong answer, a deadlock, or growth in memory, open files or mappings.
"""

import argparse
import faulthandler
import gc
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import psutil
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forest

N_ROWS = 20_000  # Enough to be shared among threads
BURST_SECONDS = 0.25
DEADLOCK_SECONDS = 60
# The allocator's pools settle within these. A model that is never freed exceeds them.
MAX_GROWTH = {"bytes": 32 << 20, "objects": 5000, "files": 0, "mappings": 0}


class Soak:
    """Each public method is what one thread does over and over."""

    def __init__(self, path):
        random = np.random.default_rng(0)
        self._path, self._X = path, random.normal(size=(N_ROWS, 4))
        X, y = self._X[:500], self._X[:500, :2].prod(axis=1) > self._X[:500, 2]
        boosted = GradientBoostingClassifier(n_estimators=30)
        sources = [RandomForestClassifier(20), make_pipeline(StandardScaler(), boosted)]
        self._models, self._expected = [], {}
        for source in sources:
            model = forest.convert(source.fit(X, y), n_jobs=3)
            answers = model.predict_proba(self._X)
            assert_allclose(answers, source.predict_proba(self._X), rtol=1e-9)
            self._models.append(model)
            self._expected[model.n_trees] = answers, model.shap_values(self._X[:50])
        self._latest = model
        model.save(path)

    def predict(self, random):
        self._check(random.choice([*self._models, self._latest]), random)

    def load_and_drop(self, random):
        # Other threads and new processes meet it before its trees have been read.
        self._latest = model = forest.load(self._path, n_jobs=3)
        if random.random() < 0.2:
            model = pickle.loads(pickle.dumps(model))
        if random.random() < 0.8:
            self._check(model, random)

    def replace_file(self, random):
        random.choice(self._models).save(self._path)

    def fork(self, random):
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status == 0, f"A child process ended with status {status}."
            return
        try:
            signal.alarm(DEADLOCK_SECONDS // 2)
            for model in (self._latest, forest.load(self._path), *self._models):
                self._check(model, random)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _check(self, model, random):
        # The count of trees is the header's, so a mix of two files would show.
        answers, shap_values = self._expected[model.n_trees]
        rows = slice(start := random.randrange(40), start + random.choice([1, 9]))
        if random.random() < 0.2:
            assert (model.shap_values(self._X[rows]) == shap_values[rows]).all()
        rows = random.choice([rows, rows, slice(700), slice(None)])
        assert (model.predict_proba(self._X[rows]) == answers[rows]).all()

    def _measure(self):
        self._latest = self._models[0]
        # Without a GIL, each collection frees one link of a chain of objects that idle
        # threads made, such as that from an array to its file's mapping.
        for _ in range(8):
            gc.collect()
        process, folder = psutil.Process(), str(self._path.parent)
        return {
            "bytes": process.memory_info().rss,
            "objects": sys.getallocatedblocks(),
            "files": process.num_fds(),
            "mappings": sum(folder in each.path for each in process.memory_maps(False)),
        }


def run(seconds, busy_share, activities):
    """Work in bursts, so that the threads collide without taking the whole machine."""

    def repeat(name, random, until):
        n_rounds = 0
        while not n_rounds or time.monotonic() < until:
            getattr(soak, name)(random)
            n_rounds += 1
        return Counter({name: n_rounds})

    seeds, counts, settled = Random(0), Counter(), None
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        soak, start = Soak(Path(folder, "model.forest")), time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds or settled is None:
            if settled is None and counts and elapsed > seconds / 3:
                settled = soak._measure()
            signal.alarm(DEADLOCK_SECONDS)
            until = time.monotonic() + BURST_SECONDS
            randoms = [Random(seeds.random()) for _ in activities]
            bursts = pool.map(repeat, activities, randoms, [until] * len(activities))
            counts = sum(bursts, counts)
            time.sleep(BURST_SECONDS * (1 / busy_share - 1))
        growth = {name: n - settled[name] for name, n in soak._measure().items()}
    print("Rounds:", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
    print("Growth:", ", ".join(f"{n:+,} {name}" for name, n in growth.items()))
    return all(growth[name] <= most for name, most in MAX_GROWTH.items())


def main():
    parser = argparse.ArgumentParser("python run.py soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--busy", type=float, default=0.25, help="share of the time")
    parser.add_argument("--no-fork", action="store_true", help="leave the forks out")
    chosen = parser.parse_args()

    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    faulthandler.register(signal.SIGALRM, chain=True)  # Show where it hangs, and end.
    sys.setswitchinterval(1e-5)
    activities = ["predict", "load_and_drop"] * 2 + ["replace_file"]
    activities += [] if chosen.no_fork else ["fork"]
    if not run(chosen.seconds, chosen.busy, activities):
        sys.exit(f"That is more growth than {MAX_GROWTH}.")


if __name__ == "__main__":
    main()
