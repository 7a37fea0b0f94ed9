"""How a rule declines."""

from typing import TypeVar

T = TypeVar("T")


class Undecided(Exception):
    """The rule does not apply, or its conditions cannot be shown. Nothing follows from it."""


def require(condition: object) -> None:
    if not condition:
        raise Undecided


def known(value: T | None) -> T:
    if value is None:
        raise Undecided
    return value
