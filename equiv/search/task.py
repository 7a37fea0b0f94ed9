"""What goes into the check of one pair on one provider, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.inputs.recipe import CORE_TURNS, Recipe
from equiv.runtime.providers import Runtime
from equiv.settings import Settings
from equiv.tolerance import Feeds
from equiv.verdict import Result

DEFAULT_EXAMPLES = 100
_LIGHT_WORK, _COSTLY_WORK = 1e7, 1e9
_WORK_BUDGET = 1e11


@dataclass(frozen=True)
class Task:
    original: Model
    optimized: Model
    runtime: Runtime
    settings: Settings
    domain: Domain
    drawn: tuple[Recipe, ...] = ()
    # What ONNX Runtime saves may fail the checker and be fine.
    use_checker: bool = True
    # Where the original runs, if that is elsewhere.
    original_runtime: Runtime | None = None
    # A Python reference: it gives the original's outputs.
    function: Callable[[Feeds], dict[str, Any]] | None = None
    # Only a failure matters, as in fuzzing: no measurements, and no judging of how telling agreement is.
    hasty: bool = False
    # Other passes are being checked against the same original.
    has_siblings: bool = False
    # Attempts that killed an earlier worker.
    fatal: frozenset[int] = field(default_factory=frozenset)

    @property
    def light(self) -> bool:
        return self.domain.work < _LIGHT_WORK

    @property
    def costly(self) -> bool:
        return self.domain.work > _COSTLY_WORK

    @property
    def examples(self) -> int:
        """By estimated work rather than by the clock, so that verdicts repeat."""
        if not self.domain.ports:
            return 1
        if self.settings.examples or self.settings.time:
            return self.settings.examples or 10**9
        return max(CORE_TURNS, min(DEFAULT_EXAMPLES, int(_WORK_BUDGET / max(self.domain.work, 1))))


@dataclass(frozen=True)
class Outcome:
    result: Result
    witness: Feeds | None = None  # the input that shows a difference
    # For the report: (noise, gap) of some elements, and the start of the worst output on each side.
    scatter: tuple[tuple[float, float], ...] = ()
    excerpts: tuple[str, str] | None = None
