"""Read a file's text for a column whose categories the model knows only by hashes."""

import re
from collections.abc import Iterator

import numpy as np

from forest.core.combinations import KnownHashes
from forest.transforms import native

_BOOLEANS = {"false": "0", "true": "1"}


class HashedCategories:
    """The categories of one column, which can be tested for but not listed."""

    def __init__(self, known: KnownHashes) -> None:
        self._hashes = frozenset(known.hashes.astype(np.float64).tolist())
        self.is_complete = known.is_complete

    def __contains__(self, name: object) -> bool:
        return native.transform.hash_of(name) in self._hashes

    def near(self, text: str) -> list[str]:
        """Return the known categories that a text which is none may stand for."""
        return [name for name in dict.fromkeys(self._spellings(text)) if name in self]

    def _spellings(self, text: str) -> Iterator[str]:
        bare = text.strip()
        # These are the integers that pandas would have read for training.
        if bare.lower() in _BOOLEANS:
            yield _BOOLEANS[bare.lower()]
        elif whole := re.fullmatch(r"([+-]?[0-9]{1,30})(\.0*)?", bare):
            yield str(int(whole[1]))
        # Otherwise the text could be a category of its own, which no tree singles out.
        if self.is_complete:
            yield from (
                bare,
                bare.lower(),
                bare.upper(),
                bare.title(),
                bare.capitalize(),
            )
