"""Time several contenders fairly on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

ROUNDS = 7
TURN_SECONDS = 0.15
# One that is this far behind the second fastest will not catch up, once it is warm.
HOPELESS = 2.0
WARMING_TURNS = 3


def seconds_per_call(
    contenders: Mapping[str, Callable[[Any], Any]],
    batches: Sequence[Any],
    rounds: int = ROUNDS,
    turn_seconds: float = TURN_SECONDS,
) -> dict[str, float]:
    """Let the contenders take turns, and return each one's best turn.

    Every call gets the next batch, so that no row is in the cache from the last call.
    """
    best = dict.fromkeys(contenders, float("inf"))
    spent = dict.fromkeys(contenders, 0.0)
    upcoming = cycle(batches)
    for _ in range(rounds):
        runner_up = sorted(best.values())[:2][-1]
        for name, predict in contenders.items():
            is_warm = spent[name] >= WARMING_TURNS * turn_seconds
            if is_warm and best[name] > HOPELESS * runner_up:
                continue
            calls, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < turn_seconds:
                # Reading the clock after every call would slow the quickest ones.
                for _ in range(1 + calls // 4):
                    predict(next(upcoming))
                calls += 1 + calls // 4
                elapsed = time.perf_counter() - start
            best[name] = min(best[name], elapsed / calls)
            spent[name] += elapsed
    return best


def batches_of(rows: Any, size: int, most: int = 5000) -> list[Any]:
    starts = range(0, rows.shape[0] - size + 1, size)[:most]
    return [rows[start : start + size] for start in starts]
