"""Lets Hypothesis draw inputs, steer them and shrink them."""

import contextlib
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st

T = TypeVar("T")
_QUIET = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,
    verbosity=hypothesis.Verbosity.quiet,
    suppress_health_check=list(hypothesis.HealthCheck),
)
_DRAWS_TO_FAIL = 40  # most draws leave a failing input as it is, so one soon fails


class _Enough(BaseException):
    """Not an Exception, which Hypothesis would take for a failure to report."""


def explore(
    attempt: Callable[[T], float | None],
    strategy: st.SearchStrategy[T],
    count: int,
    seed: int,
    done: Callable[[], bool],
) -> None:
    """Tries up to `count` draws, steered toward those for which `attempt` gives most.

    Hypothesis caches strategies, so one that refers to a search would keep its sessions and weights for good.
    """

    def test(example: T) -> None:
        if done():
            raise _Enough
        if (score := attempt(example)) is not None:
            hypothesis.target(score)

    def run() -> None:
        # Hypothesis objects to nesting as soon as `given` is applied, so that too happens apart.
        phases = hypothesis.Phase.generate, hypothesis.Phase.target
        search = hypothesis.settings(_QUIET, max_examples=max(count, 1), phases=phases)(
            hypothesis.given(strategy)(test)
        )
        hypothesis.seed(seed)(search)()

    with contextlib.suppress(_Enough):
        _apart(run)


def simplest(strategy: st.SearchStrategy[T], fails: Callable[[T], bool]) -> T | None:
    settings = hypothesis.settings(
        _QUIET, max_examples=_DRAWS_TO_FAIL, phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink)
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        return _apart(lambda: hypothesis.find(strategy, fails, settings=settings, random=random.Random(0)))
    return None


def _apart(job: Callable[[], T]) -> T:
    """Inside a user's property test it runs on a thread of its own, where it is no nested @given."""
    if not hypothesis.currently_in_test_context():
        return job()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(job).result()
