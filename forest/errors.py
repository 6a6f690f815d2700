"""The package's own exceptions."""


class UnsupportedModelError(ValueError):
    """The model has a part whose answers cannot be reproduced exactly."""


class ModelFileError(ValueError):
    """A model file is damaged, or is not in a format that this release reads."""


class RefusedValueError(ValueError):
    """A kernel met a value that the model refuses, at this place in its block."""

    def __init__(self, row: int, feature: int, value: float) -> None:
        super().__init__(row, feature, value)
        self.row = row
        self.feature = feature
        self.value = value
