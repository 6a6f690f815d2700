"""Read the text that says where a model came from, such as "LightGBM 4.6.0, Booster".

Notes follow the library's name and release. They hold the few facts that format version
1 has no field for, so that those do not make a file unreadable to an older release.
"""

BOOSTER = "Booster"
RANDOM_FOREST = "random forest"


def library_of(source: str) -> str:
    return source.partition(" ")[0].rstrip(",")


def with_note(source: str, note: str) -> str:
    return f"{source}, {note}"


def has_note(source: str, note: str) -> bool:
    return note in source.split(", ")


def is_lightgbm_booster(source: str) -> bool:
    """Tell a bare `Booster`, or the text file of one, from a scikit-learn wrapper."""
    is_bare = has_note(source, BOOSTER) or source.startswith("LightGBM, text ")
    return is_bare and library_of(source) == "LightGBM"
