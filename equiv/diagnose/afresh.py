"""Confirms a finding in a fresh session, and finds the earlier inputs that it takes, if any."""

from collections.abc import Sequence
from functools import partial

from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.trials import Trials
from equiv.runtime.guest_process import start_afresh
from equiv.tolerance import Feeds

_LATEST = 2  # what a runtime keeps is mostly of its last run, or of a change between its last two


def shows_afresh(trials: Trials, history: Sequence[Feeds]) -> bool:
    """`history` is what the first session had run before. `trials.best` gets it only if the finding needs it."""
    trials.call(start_afresh, trials.task.runtime.provider.guest)
    lengths = sorted({0, min(_LATEST, len(history)), len(history)})
    return any(_shows_after(trials, history[len(history) - length :]) for length in lengths)


def fewer_earlier_inputs(trials: Trials) -> None:
    minimal_subset(trials.best.earlier, partial(_shows_after, trials))


def _shows_after(trials: Trials, earlier: Sequence[Feeds]) -> bool:
    case = trials.best
    return trials.attempt(case.original, case.feeds, case.optimized, earlier=earlier)
