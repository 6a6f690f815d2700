"""Import CatBoost's models, from its objects and from both kinds of file."""

from forest.importers.catboost.model import (
    from_cbm,
    from_document,
    source_results,
    to_ensemble,
)

__all__ = ["from_cbm", "from_document", "source_results", "to_ensemble"]
