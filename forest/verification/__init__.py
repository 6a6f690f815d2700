"""Compare a converted model with its source, for ``convert(check=...)``."""
