"""The package's own exceptions."""


class UnsupportedModelError(ValueError):
    """The model has a part whose predictions cannot be reproduced exactly."""


class ModelFileError(ValueError):
    """A model file is damaged, or is not in a format that this release reads."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


class RefusedValueError(ValueError):
    """A kernel found a value that the model does not accept, at this place."""

    def __init__(self, row: int, feature: int, value: float) -> None:
        super().__init__(row, feature, value)
        self.row = row
        self.feature = feature
        self.value = value


class BadValueError(ValueError):
    """One cell of the input holds a value that the model does not accept.

    Attributes
    ----------
    row : int
        Counted from 0, whatever the table's index says.
    column : str or int
        The name, or the position if the model knows no names.
    value : object
    reason : str
        Words to put after the value, such as "is not a number".
    """

    def __init__(
        self, message: str, row: int, column: str | int, value: object, reason: str
    ) -> None:
        super().__init__(message, row, column, value, reason)
        self.row = row
        self.column = column
        self.value = value
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


def require(holds: object, otherwise: str) -> None:
    """Raise a ValueError that calls the model malformed, unless `holds` is true."""
    if not holds:
        raise ValueError(f"The model is malformed: {otherwise}.")
