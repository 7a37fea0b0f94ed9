"""The grades that only this package gives."""

from enum import IntEnum, StrEnum


class Severity(IntEnum):
    """Of one observation."""

    AGREES = 0
    VOID = 1  # the input is no evidence either way
    NOTE = 2
    DRIFT = 3
    DOUBT = 4  # neither rounding nor a fault could be shown
    FAULT = 5


class State(StrEnum):
    """Of one change, from the best to the worst."""

    PROVED = "proved"
    TESTED = "tested"
    OPEN = "open"
    DIFFERENT = "different"
