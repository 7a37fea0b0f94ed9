"""The end of `--time`, which holds for all of a check but its diagnosis."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

# What a change owes may take so much longer, so that a short time still clears a small model.
_GRACE_SECONDS = 1.0
# A worker that has not stopped by itself so long after the end is killed. With the start of a command, that is three.
_KILL_SECONDS = 1.5


class TimeEnded(BaseException):
    """It passes the handlers of failures, since nothing has failed."""


@dataclass
class _Clock:
    ends: float = math.inf
    is_paused: bool = False


@dataclass(frozen=True)
class Deadline:
    """A share of the time. Sampling keeps to the share; what a change owes may go on until the whole time ends."""

    _clock: _Clock = field(default_factory=_Clock)
    seconds: float | None = None  # of the whole time
    _reserved: float = 0  # seconds, for what comes after this share
    _withheld: float = 0  # those of them that even what is owed may not take

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls(_Clock(time.monotonic() + (seconds or math.inf)), seconds)

    @property
    def is_set(self) -> bool:
        return self.seconds is not None

    @property
    def left(self) -> float:
        return max(self._clock.ends - self._reserved - time.monotonic(), 0)

    def share(self, among: float) -> "Deadline":
        """The first of so many equal parts of what is left."""
        return replace(self, _reserved=self._reserved + self.left * (1 - 1 / among)) if self.is_set else self

    def withholding(self, part: float) -> "Deadline":
        """One that ends earlier in earnest, to leave this part for a step that must run. It keeps half at least."""
        seconds = min(self.left * part + _KILL_SECONDS, self.left / 2) if self.is_set else 0
        return replace(self, _reserved=self._reserved + seconds, _withheld=self._withheld + seconds)

    @property
    def is_overdue(self) -> bool:
        return self._is_past(_GRACE_SECONDS)

    @property
    def is_long_overdue(self) -> bool:
        return self._is_past(_KILL_SECONDS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        start, self._clock.is_paused = time.monotonic(), True
        try:
            yield
        finally:
            self._clock.ends, self._clock.is_paused = self._clock.ends + time.monotonic() - start, False

    def _is_past(self, margin: float) -> bool:
        return not self._clock.is_paused and time.monotonic() > self._clock.ends - self._withheld + margin
