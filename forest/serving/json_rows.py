"""The plain protocol: a list of rows comes in, and a list for each output goes out."""

from typing import Any

import numpy as np

from forest.batch.pieces import show
from forest.serving.bodies import Headers, Reply, dump, parse_object
from forest.serving.limits import BadRowError, RequestError
from forest.serving.options import OPTION_NAMES, read_options
from forest.serving.quick import MAX_QUICK_ROWS, Answer
from forest.serving.scoring import Column, RequestScorer, ServedModel

_PLAIN_NUMBERS = frozenset({float, int, type(None)})


def respond(
    served: ServedModel, body: bytes, headers: Headers, in_haste: bool
) -> Reply | None:
    """Answer a request. If `in_haste`, return None where that might take long."""
    request = parse_object(body)
    rows = request.get("rows")
    if type(rows) is not list:
        raise RequestError('Expected a list of rows, as in {"rows": [{"age": 40}]}.')
    scorer: RequestScorer | None = served.plain
    if len(request) > 1:
        _check_keys(request)
        scorer = served.scorer(read_options(request), in_haste=in_haste)
    if scorer is None:
        return None
    if in_haste:
        answer = _score_quickly(scorer, rows)
        return None if answer is None else Reply(dump(answer))
    scorer.check_size(len(rows))
    answer = _score_matrix(scorer, rows, -1)
    if answer is None:
        answer = scorer.score(_columns_of(rows, scorer), len(rows))
    # Other threads can run between the columns.
    parts = (dump(name) + b":" + dump(values) for name, values in answer.items())
    return Reply(b"{%b}" % b",".join(parts))


def _check_keys(request: dict[str, Any]) -> None:
    for key in request:
        if key != "rows" and key not in OPTION_NAMES:
            raise RequestError(
                f"There is no option {show(key)}. Beside rows, a request may have "
                f"{', '.join(OPTION_NAMES)}."
            )


def _score_quickly(scorer: RequestScorer, rows: list[Any]) -> Answer | None:
    if len(rows) > MAX_QUICK_ROWS:
        return None
    kinds = set(map(type, rows))
    if kinds == {dict} and scorer.needs.by_name:
        return scorer.quick.records(rows)
    if scorer.quick.takes_matrices:
        return _score_matrix(scorer, rows, 1)
    if kinds == {list} and set(map(len, rows)) == {scorer.width}:
        return scorer.quick.lists(rows)
    return None


def _score_matrix(scorer: RequestScorer, rows: list[Any], n_jobs: int) -> Answer | None:
    """Take lists of numbers all at once, since there may be thousands of columns."""
    if not (rows and scorer.quick.takes_matrices):
        return None
    X = np.empty((len(rows), scorer.width))
    for number, row in enumerate(rows):
        if type(row) is not list or len(row) != scorer.width:
            return None
        if not _PLAIN_NUMBERS.issuperset(map(type, row)):
            return None
        try:
            X[number] = row
        except OverflowError:
            return None
    return scorer.quick.matrix(X, n_jobs)


def _columns_of(rows: list[Any], scorer: RequestScorer) -> list[Column]:
    if not rows:
        return [[] for _ in scorer.needs.columns]
    kind = list if type(rows[0]) is list else dict
    for number, row in enumerate(rows):
        if type(row) is not kind:
            expected = "an array, as the first row is" if kind is list else "an object"
            raise BadRowError(number, None, f"expected {expected}, got {show(row)}")
        if kind is list and len(row) != scorer.width:
            raise BadRowError(number, None, scorer.describe_width(len(row)))
    if kind is list:
        return [[row[each.position] for row in rows] for each in scorer.needs.columns]
    # As in a file, a row may leave out the key of a missing value if another has it.
    found: dict[str, Any] = {}
    for row in rows if scorer.needs.by_name else rows[:1]:
        found.update(row)
    keys = list(found)
    return [[row.get(keys[place]) for row in rows] for place in scorer.locate(keys)]
