"""Find a model's columns among those of a table."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

from forest.core.schema import Schema
from forest.transforms.program import general_program

Spelling: TypeAlias = Callable[[Any], str]

_MOST_NAMED = 5
# Invisible marks and full-width ASCII. NFKC would go further, and make 102 of 10².
_PLAIN = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff")) | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}


def find_columns(
    given: Sequence[Any], schema: Schema, holder: str = "a table"
) -> Sequence[int | None]:
    """Return the place in `given` of each column, or None for an unneeded one."""
    wanted = schema.column_names
    if wanted is not None and tuple(given) == wanted:
        return range(len(wanted))
    found = match_names(wanted or (), given, source_spellings(schema))
    has_names = any(isinstance(name, str | tuple) for name in given) or not given
    if wanted is None or not (has_names or found.keys() == set(wanted)):
        check_width(len(given), schema)
        return range(len(given))

    needed = [wanted[column] for column in needed_columns(schema)]
    lacking = [name for name in needed if name not in found]
    repeated = [name for name in needed if len(found.get(name, ())) > 1]
    if lacking or repeated:
        spare = spare_names(given, found)
        problem = f"lacks {_list(lacking, spare)}" if lacking else ""
        raise ValueError(
            f"Expected the {len(needed)} columns that the model reads, got {holder} "
            f"of {len(given)} that {problem or f'repeats {_list(repeated, [])}'}."
        )
    return [found[name][0] if name in found else None for name in wanted]


def source_spellings(schema: Schema) -> tuple[Spelling, ...]:
    """Return the ways in which a source may have stored a name, the closest first."""
    if schema.spaces_as_underscores:
        return str, _with_underscores
    return str, _with_levels_joined


def match_names(
    wanted: Sequence[str],
    given: Sequence[Any],
    spellings: Iterable[Spelling],
    shared: Collection[str] = (),
) -> dict[str, list[int]]:
    """List the places in `given` that match each wanted name best, if any do.

    A column that one name has matched is no match for another, unless one is `shared`.
    """
    found: dict[str, list[int]] = {}
    for spell in spellings:
        if not (absent := [name for name in wanted if name not in found]):
            break
        taken = {at for name in found if name not in shared for at in found[name]}
        places = defaultdict(list)
        for place, name in enumerate(given):
            places[spell(name)].append(place)
        for name in absent:
            matches = places.get(spell(name), ())
            if matches := [at for at in matches if name in shared or at not in taken]:
                found[name] = matches
    return found


def spare_names(given: Sequence[Any], found: dict[str, list[int]]) -> list[str]:
    """Return the given names that `match_names` has not used."""
    used = {place for places in found.values() for place in places}
    return [str(name) for place, name in enumerate(given) if place not in used]


def nearest_name(name: str, spare: Iterable[str]) -> str | None:
    """Return the spare name that may be a misspelling of this one."""
    from difflib import get_close_matches

    folded = {fold(each[:200]): each for each in spare}
    return next(map(folded.get, get_close_matches(fold(name), folded, n=1)), None)


def fold(text: str) -> str:
    """Drop the differences that people do not see, or do not mean."""
    text = unicodedata.normalize("NFC", text).translate(_PLAIN).strip()
    # Quotes after a space are left in the cell.
    return " ".join(text.strip('"').split()).casefold()


def needed_columns(schema: Schema) -> Sequence[int]:
    """Return the positions of the columns that reach the trees."""
    if schema.members:
        return sorted(set().union(*map(needed_columns, schema.members)))
    if schema.preprocessing is None:
        return range(schema.n_features)
    return sorted({read.column for read in general_program(schema).reads})


def check_width(n_given: int, schema: Schema) -> None:
    """Make sure that columns can be taken by position."""
    if n_given != schema.n_columns:
        raise ValueError(
            f"Expected X with {schema.n_columns} features (columns), got {n_given}."
        )


def _with_levels_joined(name: Any) -> str:
    """XGBoost joins the levels of a MultiIndex, where CatBoost prints the tuple."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _with_underscores(name: Any) -> str:
    return _with_levels_joined(name).replace(" ", "_")


def _list(names: list[str], spare: list[str]) -> str:
    shown = []
    for name in names[:_MOST_NAMED]:
        near = nearest_name(name, spare)
        shown.append(repr(name) + (f" (is it {near!r}?)" if near else ""))
    n_others = len(names) - len(shown)
    return ", ".join(shown) + (f" and {n_others} more" if n_others else "")
