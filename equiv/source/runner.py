"""Python code that stands where a graph would."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from equiv.errors import EquivError, brief
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Feeds


class Runner:
    """Raises RuntimeFailure for an input that the code does not take."""

    @property
    def travels(self) -> bool:
        """Whether it can be sent to a worker."""
        return True

    @property
    def uses_torch(self) -> bool:
        raise NotImplementedError

    def __call__(self, feeds: Feeds) -> dict[str, Any]:
        return self._under(nullcontext(), feeds)

    def noisy(self, feeds: Feeds, rng: np.random.Generator) -> dict[str, Any]:
        """With each operator's result rounded in another way."""
        from equiv.source.torch_modes import Jitter

        return self._under(Jitter(rng), feeds)

    def in_float64(self, feeds: Feeds) -> dict[str, Any]:
        from equiv.source.torch_modes import Widening

        return self._under(Widening(), feeds)

    def _under(self, mode: AbstractContextManager[Any], feeds: Feeds) -> dict[str, Any]:
        raise NotImplementedError


@contextmanager
def as_a_refusal() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except EquivError:
        raise
    except Exception as error:
        raise RuntimeFailure(f"{type(error).__name__}: {brief(error)}") from None
