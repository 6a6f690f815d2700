"""Feed seeded mutations of valid files to each parser, under caps on time and memory.

Each must be refused cleanly or work. Those that do neither are kept in build/mutations.
"""

import argparse
import faulthandler
import multiprocessing
import pickle
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random

import psutil

from tests.reliability import trials
from tests.reliability.mutators import MUTATORS, mutate

MAX_CPU_SECONDS = 5
MAX_WAITING_SECONDS = 120
MAX_NEW_BYTES = 1 << 30
TABLE_FORMATS = ("csv", "jsonl")
REQUEST_FORMATS = ("rows-request", "tensor-request")


@dataclass
class Campaign:
    """The cases are pairs of a parser's name and a number, which seeds the mutation."""

    cases: list[tuple[str, int]]
    originals: dict[str, list[bytes]]
    scoring_models: list
    counts: Counter = field(default_factory=Counter)  # by parser and outcome
    failures: dict[tuple[str, int], str] = field(default_factory=dict)

    @classmethod
    def of(cls, parsers, numbers):
        cases = [(parser, number) for parser in parsers for number in numbers]
        return cls(cases, *_train())

    def run(self):
        """Try the cases in a worker, and in a new one after each that ends it."""
        context, done = multiprocessing.get_context("spawn"), 0
        while done < len(self.cases):
            results, sender = context.Pipe(duplex=False)
            worker = context.Process(target=self._work, args=(done, sender))
            worker.start()
            sender.close()
            results.recv()  # It is ready, so from now on a case is to blame.
            with suppress(EOFError):
                for case in self.cases[done:]:
                    self._record(case, results.recv())
                    done += 1
            worker.join()
            if done < len(self.cases):
                self._record(self.cases[done], _describe_end(worker.exitcode))
                done += 1

    def contents(self, parser, number):
        random = Random(f"{parser} {number}")
        return mutate(parser, random.choice(self.originals[parser]), random)

    def _record(self, case, outcome):
        if outcome not in ("refused", "accepted"):
            self.failures[case], outcome = outcome, "failed"
        self.counts[case[0], outcome] += 1

    def _work(self, first, results):
        warnings.simplefilter("ignore")
        faulthandler.enable()
        faulthandler.register(signal.SIGPROF, chain=True)
        with tempfile.TemporaryDirectory() as folder:
            # The originals must work, and they load all that the parsers need.
            for parser in dict(self.cases[first:]):
                for contents in self.originals[parser]:
                    path = Path(folder, f"case.{parser}")
                    assert self._try(path, contents, Random(0)) == "accepted", parser
            limit = psutil.Process().memory_info().vms + MAX_NEW_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            results.send("ready")
            for parser, number in self.cases[first:]:
                # Neither signal is handled, so they end even a loop in native code.
                signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
                signal.alarm(MAX_WAITING_SECONDS)
                path = Path(folder, f"case.{parser}")
                try:
                    contents = self.contents(parser, number)
                    results.send(self._try(path, contents, Random(number)))
                except Exception:
                    results.send(traceback.format_exc(-4))

    def _try(self, path, contents, random):
        write_case(path, contents)
        if path.suffix[1:] in TABLE_FORMATS:
            works = trials.try_rows(path, self.scoring_models, random)
        elif path.suffix[1:] in REQUEST_FORMATS:
            works = trials.try_request(path, self.scoring_models, random)
        else:
            works = trials.try_model(path, random)
        return "accepted" if works else "refused"


def write_case(path, contents):
    """Write a file or, for Spark, a folder."""
    if path.suffix != ".spark":
        path.unlink(missing_ok=True)  # The last model may still have it mapped.
        path.write_bytes(contents)
        return
    shutil.rmtree(path, ignore_errors=True)
    for name, part in pickle.loads(contents).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(part)


@cache
def _train():
    # The worker imports this module, and has no need of the source libraries.
    from tests.reliability.originals import make_originals, make_scoring_models

    return make_originals(), make_scoring_models()


def _describe_end(status):
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return "It ran out of time."
    return f"It ended the process, with status {status}."


def main():
    parser = argparse.ArgumentParser("python run.py mutations", description=__doc__)
    parser.add_argument("--parsers", nargs="+", choices=MUTATORS, default=MUTATORS)
    parser.add_argument("--count", type=int, default=100_000, help="for each parser")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    chosen = parser.parse_args()

    numbers, n_failures = range(chosen.first, chosen.first + chosen.count), 0
    for name in chosen.parsers:
        campaign = Campaign.of([name], numbers)
        campaign.run()
        for (_, number), failure in campaign.failures.items():
            path = Path("build", "mutations", f"{number}.{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_case(path, campaign.contents(name, number))
            print(f"{path}: {failure}")
        outcomes = ("refused", "accepted", "failed")
        counts = [f"{campaign.counts[name, each]:,} {each}" for each in outcomes]
        print(f"{name}: {', '.join(counts)}", flush=True)
        n_failures += len(campaign.failures)
    sys.exit(n_failures > 0)


if __name__ == "__main__":
    main()
