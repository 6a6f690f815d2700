"""What a request may ask for beside the predictions."""

from typing import Any

from forest.batch.options import Options
from forest.batch.pieces import show
from forest.serving.limits import RequestError

# The JSON types of each option, and the words for them
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "reasons": ((int,), "a whole number"),
    "direction": ((str,), "'both', 'up' or 'down'"),
    "quantiles": ((int, float), "a list of numbers from 0 to 1"),
    "interval": ((int, float), "a coverage, such as 0.9"),
    "base_margin": ((str,), "the name of a column, or a list of them"),
}
_LISTS = ("quantiles", "base_margin")
OPTION_NAMES = tuple(_KINDS)


def read_options(given: dict[str, Any]) -> Options:
    """Check the types of the options in a JSON object, and ignore its other keys."""
    settings: dict[str, Any] = {}
    for name, (kinds, expected) in _KINDS.items():
        if (value := given.get(name)) is None:
            continue
        items = value if name in _LISTS and type(value) is list else [value]
        if not all(type(item) in kinds for item in items):
            raise RequestError(f"Expected {name} to be {expected}, got {show(value)}.")
        settings[name] = tuple(items) if name in _LISTS else value
    try:
        return Options(**settings)
    except ValueError as error:
        raise option_error(error) from None


def option_error(error: ValueError) -> RequestError:
    """Name the options as a request does, where the message is for a command line."""
    message = str(error).replace("--base-margin", "base_margin")
    return RequestError(message.replace("--reasons", "reasons"))
