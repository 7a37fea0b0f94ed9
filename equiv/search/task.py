"""What goes into the check of one pair on one provider."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from equiv.effort import Effort, across_runtimes, for_a_form, planned
from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.runtime.providers import Runtime
from equiv.settings import Settings
from equiv.source.runner import Runner
from equiv.tolerance import Feeds
from equiv.verdict import Origin


class Death(NamedTuple):
    """A run of a region that killed an earlier worker."""

    region: tuple[str, ...]  # its results
    run: int
    of_the_optimized: bool
    timed_out: bool


class Witness(NamedTuple):
    """An input to run again, and the origin of the one that it was cut from."""

    feeds: Feeds | None
    origin: Origin | None = None
    earlier: tuple[Feeds, ...] = ()  # what a fresh session has to run first


def effort_for(settings: Settings, domain: Domain, *, is_hunt: bool = False, slowness: float = 1) -> Effort:
    ports, samples, work = len(domain.ports), len(domain.samples), domain.work * slowness
    return planned(settings, work, ports=ports, samples=samples, has_state=bool(domain.feedbacks), is_hunt=is_hunt)


@dataclass(frozen=True)
class Task:
    original: Model
    optimized: Model
    runtime: Runtime
    settings: Settings
    domain: Domain
    # What ONNX Runtime saves may fail the checker and be fine.
    use_checker: bool = True
    # Where the original runs, if that is elsewhere.
    original_runtime: Runtime | None = None
    # Python code that gives the original's outputs, and the optimized side's. The models then give only the ports.
    function: Runner | None = None
    other_function: Runner | None = None
    is_hunt: bool = False
    is_a_form: bool = False  # of a rule, which has hundreds
    # Other passes are being checked against the same original.
    has_siblings: bool = False
    # It runs no further inputs under `--time`, since other work has yet to start.
    leaves_the_time: bool = False
    # Attempts on the whole graphs that killed an earlier worker.
    fatal: frozenset[int] = frozenset()
    deaths: tuple[Death, ...] = ()

    @property
    def travels(self) -> bool:
        return all(own.travels for own in (self.function, self.other_function) if own)

    @cached_property
    def effort(self) -> Effort:
        guest = self.runtime.provider.guest
        effort = effort_for(self.settings, self.domain, is_hunt=self.is_hunt, slowness=guest.slowness if guest else 1)
        effort = replace(effort, fills_the_time=False) if self.leaves_the_time else effort
        if guest and self.original_runtime:
            return across_runtimes(
                effort, self.domain.work * guest.slowness, has_a_baseline=self.settings.has_a_baseline
            )
        return for_a_form(effort) if self.is_a_form else effort
