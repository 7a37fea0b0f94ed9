"""Confirms a finding in a fresh session, and finds the earlier inputs that it takes, if any."""

from collections.abc import Sequence

from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.trials import Trials
from equiv.runtime.guest_process import start_afresh
from equiv.tolerance import Feeds


def shows_afresh(trials: Trials, history: Sequence[Feeds]) -> bool:
    """`history` is what the first session had run before. `trials.best` gets as much of it as the finding needs."""
    case = trials.best

    def shows_after(earlier: Sequence[Feeds]) -> bool:
        return trials.attempt(case.original, case.feeds, case.optimized, earlier=earlier)

    trials.call(start_afresh, trials.task.runtime.provider.guest)
    if shows_after(()):
        return True
    if not history or not shows_after(history):
        return False
    minimal_subset(history, shows_after)
    return True
