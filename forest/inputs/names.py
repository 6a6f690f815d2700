"""Find a model's columns among those of a table."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from forest.core.schema import Schema
from forest.transforms.program import general_program

_MOST_NAMED = 5


def find_columns(
    given: Sequence[Any], schema: Schema, holder: str = "a table"
) -> Sequence[int | None]:
    """Return the place in `given` of each column, or None for an unneeded one."""
    wanted = schema.column_names
    if wanted is not None and tuple(given) == wanted:
        return range(len(wanted))
    spelled = [_as_the_source_spells(name, schema) for name in given]
    has_names = any(isinstance(name, str | tuple) for name in given) or not given
    if wanted is None or not (has_names or set(wanted) <= set(spelled)):
        check_width(len(given), schema)
        return range(len(given))

    counts = Counter(spelled)
    place = {name: index for index, name in enumerate(spelled) if counts[name] == 1}
    places = [place.get(name) for name in wanted]
    if None not in places:
        return places
    needed = [wanted[column] for column in needed_columns(schema)]
    repeated = [name for name in needed if counts[name] > 1]
    lacking = [name for name in needed if not counts[name]]
    if lacking or repeated:
        spare = [str(given[place[name]]) for name in place.keys() - set(wanted)]
        problem = f"lacks {_list(lacking, spare)}" if lacking else ""
        raise ValueError(
            f"Expected the {len(needed)} columns that the model reads, got {holder} "
            f"of {len(given)} that {problem or f'repeats {_list(repeated, [])}'}."
        )
    return places


def needed_columns(schema: Schema) -> Sequence[int]:
    """Return the positions of the columns that reach the trees."""
    if schema.preprocessing is None:
        return range(schema.n_features)
    return sorted({read.column for read in general_program(schema).reads})


def check_width(n_given: int, schema: Schema) -> None:
    """Make sure that columns can be taken by position."""
    if n_given != schema.n_columns:
        raise ValueError(
            f"Expected X with {schema.n_columns} features (columns), got {n_given}."
        )


def _as_the_source_spells(name: Any, schema: Schema) -> str:
    # XGBoost is the one source that takes the levels of a MultiIndex for a name.
    text = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return text.replace(" ", "_") if schema.spaces_as_underscores else text


def _list(names: list[str], spare: list[str]) -> str:
    from difflib import get_close_matches

    folded = {name.casefold().strip(): name for name in sorted(spare)}
    shown = []
    for name in names[:_MOST_NAMED]:
        near = get_close_matches(name.casefold(), folded, n=1)
        shown.append(repr(name) + (f" (is it {folded[near[0]]!r}?)" if near else ""))
    n_others = len(names) - len(shown)
    return ", ".join(shown) + (f" and {n_others} more" if n_others else "")
