"""Find a model's columns among those of a table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from forest.core.schema import Schema
from forest.transforms.program import general_program

_Spelling: TypeAlias = Callable[[Any], str]

_MOST_NAMED = 5
# Invisible marks and full-width ASCII. NFKC would go further, and make 102 of 10².
_PLAIN = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff")) | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}
_NORMALIZED_AT_ONCE = 256
# It ends before an ASCII character if it can, for none composes with what precedes it.
_SLICE = re.compile(
    rf".{{1,{_NORMALIZED_AT_ONCE}}}(?![^\x00-\x7f])|.{{1,{_NORMALIZED_AT_ONCE}}}", re.S
)


class NameMatcher:
    """Finds wanted names among given ones: exactly, or else by ever looser spellings.

    Parameters
    ----------
    read : names
        A column that is one of these cannot stand in for another of them.
    kept : names
        These may match any column.
    spaces_as_underscores : bool
    """

    def __init__(
        self,
        read: Iterable[str],
        kept: Iterable[str] = (),
        *,
        spaces_as_underscores: bool,
    ) -> None:
        self._read = frozenset(read)
        self._wanted = self._read.union(kept) if kept else self._read
        self._strict: list[_Spelling] = [str, _join_levels]
        self._lenient: list[_Spelling] = [str.strip, fold]
        if spaces_as_underscores:
            self._strict += [_underscore, _as_identifier]
            self._lenient.append(_fold_and_underscore)
        # For each spelling that has been tried, the wanted names that it changes
        self._respelled: dict[_Spelling, dict[str, list[str]]] = {
            str: {},
            _join_levels: {},
            _as_identifier: {},
        }

    def find(
        self, given: Sequence[Any], *, lenient: bool = False
    ) -> dict[str, list[int]]:
        """List the places that match each wanted name best, if any do."""
        found: dict[str, list[int]] = {}
        for spell in self._strict + self._lenient if lenient else self._strict:
            if len(found) == len(self._wanted):
                break
            taken = {at for name in found.keys() & self._read for at in found[name]}
            matches = defaultdict(list)
            for place, cell in enumerate(given):
                for name in self._spelled_as(spell(cell), spell):
                    if place not in taken or name not in self._read:
                        matches[name].append(place)
            found = matches | found
        if _underscore in self._strict and len(given) > len(found):
            self._add_rivals(given, found)
        return dict(found)

    def _add_rivals(self, given: Sequence[Any], found: dict[str, list[int]]) -> None:
        """A source that stored "a_b" may as well have been trained on "a b"."""
        taken = {at for name in found.keys() & self._read for at in found[name]}
        for place, cell in enumerate(given):
            name = _underscore(cell)
            if place not in taken and name in self._read and name in found:
                found[name].append(place)

    def _spelled_as(self, text: str, spell: _Spelling) -> list[str]:
        if spell not in self._respelled:
            changed = defaultdict(list)
            for name in self._wanted:
                if (spelled := spell(name)) != name:
                    changed[spelled].append(name)
            self._respelled[spell] = changed
        names = self._respelled[spell].get(text, [])
        if text in self._wanted and spell(text) == text:
            return [*names, text]
        return names


def find_columns(
    given: Sequence[Any], schema: Schema, holder: str = "a table"
) -> Sequence[int | None]:
    """Return the place in `given` of each column, or None for an unneeded one."""
    wanted = schema.column_names
    if wanted is not None and tuple(given) == wanted:
        return range(len(wanted))
    underscores = schema.spaces_as_underscores
    found = NameMatcher(wanted or (), spaces_as_underscores=underscores).find(given)
    has_names = any(isinstance(name, str | tuple) for name in given) or not given
    if wanted is None or not (has_names or found.keys() == set(wanted)):
        check_width(len(given), schema)
        return range(len(given))

    needed = [wanted[column] for column in needed_columns(schema)]
    missing = [name for name in needed if name not in found]
    repeated = [name for name in needed if len(found.get(name, ())) > 1]
    if missing or repeated:
        if missing:
            problem = f"lacks {_list(missing, spare_names(given, found))}"
        else:
            problem = f"repeats {_list(repeated, [])}"
        raise ValueError(
            f"Expected the {len(needed)} columns that the model reads, got {holder} "
            f"of {len(given)} that {problem}."
        )
    return [found[name][0] if name in found else None for name in wanted]


def spare_names(given: Sequence[Any], found: dict[str, list[int]]) -> list[str]:
    """Return the given names that a `NameMatcher` has not used."""
    used = {place for places in found.values() for place in places}
    return [str(name) for place, name in enumerate(given) if place not in used]


def nearest_name(name: str, spare: Iterable[str]) -> str | None:
    """Return the spare name that may be a misspelling of this one."""
    from difflib import get_close_matches

    folded = {fold(each[:200]): each for each in spare}
    return next(map(folded.get, get_close_matches(fold(name), folded, n=1)), None)


def fold(text: str) -> str:
    """Drop the differences that people do not see, or do not mean."""
    text = _composed(text).translate(_PLAIN).strip()
    # Quotes after a space are left in the cell.
    return " ".join(text.strip('"').split()).casefold()


def _composed(text: str) -> str:
    """Normalize a long text in slices: a run of accents costs its length squared."""
    if len(text) <= _NORMALIZED_AT_ONCE or text.isascii():
        return unicodedata.normalize("NFC", text)
    return "".join(unicodedata.normalize("NFC", part) for part in _SLICE.findall(text))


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


def _join_levels(name: Any) -> str:
    """XGBoost joins the levels of a MultiIndex, where CatBoost prints the tuple."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _underscore(name: Any) -> str:
    return _join_levels(name).replace(" ", "_")


def _as_identifier(name: Any) -> str:
    """Spell a name as scikit-learn's ONNX exporter does."""
    return re.sub(r"^(?=[0-9])|[^\w+]", "_", _join_levels(name))


def _fold_and_underscore(name: str) -> str:
    return _underscore(fold(name))


def _list(names: list[str], spare: list[str]) -> str:
    shown = []
    for name in names[:_MOST_NAMED]:
        near = nearest_name(name, spare)
        shown.append(repr(name) + (f" (is it {near!r}?)" if near else ""))
    n_others = len(names) - len(shown)
    return ", ".join(shown) + (f" and {n_others} more" if n_others else "")
