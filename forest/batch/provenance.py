"""Record in an output which model made it."""

import hashlib
import json
from weakref import WeakKeyDictionary

from forest.core.outline import Outline
from forest.model import Forest, predictor_of

_checksums: WeakKeyDictionary[Outline, str] = WeakKeyDictionary()


def provenance(model: Forest) -> dict[str, str]:
    """Return the entries for the metadata of an Arrow schema."""
    return {
        "forest.checksum": checksum_of(model),
        "forest.metadata": json.dumps(model.metadata),
    }


def checksum_of(model: Forest) -> str:
    """Return the SHA-256 of the file that `save` writes, in hexadecimal."""
    predictor = predictor_of(model)
    if predictor.outline not in _checksums:
        digest = hashlib.sha256()
        for chunk in predictor.encode():
            digest.update(chunk)
        _checksums[predictor.outline] = digest.hexdigest()
    return _checksums[predictor.outline]
