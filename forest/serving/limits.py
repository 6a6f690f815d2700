"""The limits on a request, and the error that refuses one."""

MAX_BODY_BYTES = 32 << 20
MAX_ROWS = 100_000
MAX_NESTING = 64
# An empty list takes three bytes of a body, and twenty times as much memory.
MAX_CONTAINERS = 1_000_000
# Rows times the columns that are read and returned
MAX_CELLS = 10_000_000


class RequestError(Exception):
    """The client's mistake.

    Attributes
    ----------
    status : int
    details : dict
        The body of the response.
    """

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.details: dict[str, object] = {"error": message}


class BadRowError(RequestError):
    """A row that the model does not take. Rows are counted from 0."""

    def __init__(self, row: int, column: str | None, reason: str) -> None:
        place = f"Row {row}" if column is None else f"Row {row}, column {column!r}"
        super().__init__(f"{place}: {reason}", 422)
        self.details |= {"row": row, "column": column}


def beyond(limit: int, things: str) -> RequestError:
    return RequestError(
        f"The request is beyond the limit of {limit:,} {things}.", status=413
    )


def check_size(n_rows: int, n_columns: int = 0) -> None:
    if n_rows > MAX_ROWS:
        raise beyond(MAX_ROWS, "rows")
    if n_rows * n_columns > MAX_CELLS:
        raise beyond(MAX_CELLS, "cells (rows times the columns read and returned)")
