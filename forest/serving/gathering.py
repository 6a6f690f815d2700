"""Score together the one-row requests that arrive in one turn of the event loop.

Most of a row's time goes on calls that cost no more for several rows. No request waits
for another to arrive, and a row's result does not depend on its neighbours.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from forest.inputs.records import FEW_RECORDS
from forest.serving.bodies import Reply, dump, parse_object
from forest.serving.quick import Answer
from forest.serving.scoring import RequestScorer


@dataclass(slots=True)
class _Batch:
    rows: list[dict[str, Any]] = field(default_factory=list)
    is_scored: bool = False
    answer: Answer | None = None


class Gatherer:
    """It belongs to one event loop of asyncio."""

    def __init__(self) -> None:
        self._open: dict[RequestScorer, _Batch] = {}

    async def respond(self, scorer: RequestScorer, body: bytes) -> Reply | None:
        """Return None unless this row and the others of its batch are all ordinary."""
        if body.count(b"{") != 2:  # or any other request would be parsed twice
            return None
        request = parse_object(body)
        rows = request.get("rows")
        if type(rows) is not list or len(rows) != 1 or len(request) != 1:
            return None
        if type(rows[0]) is not dict or not scorer.needs.by_name:
            return None
        batch = self._open.get(scorer)
        if batch is None or len(batch.rows) == FEW_RECORDS:
            batch = self._open[scorer] = _Batch()
        place = len(batch.rows)
        batch.rows.append(rows[0])
        await asyncio.sleep(0)
        if not batch.is_scored:
            if self._open.get(scorer) is batch:
                del self._open[scorer]
            batch.is_scored = True
            # After a fault each row is scored alone, and only its own request fails.
            with suppress(Exception):
                batch.answer = scorer.quick.records(batch.rows)
        if batch.answer is None:
            return None
        return Reply(dump({name: [each[place]] for name, each in batch.answer.items()}))
