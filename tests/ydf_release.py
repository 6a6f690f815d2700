"""YDF has no release for Python 3.14. On any other Python its tests must not skip."""

import sys

import pytest

HAS_YDF = sys.version_info < (3, 14)


def import_ydf():
    if not HAS_YDF:
        pytest.skip("YDF has no release for this Python.", allow_module_level=True)
    import ydf

    return ydf
