"""Finds the plainest script that shows a fault: the tool's default entry point if that does, and nothing private."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from equiv.diagnose.inline_model import MOST_INLINE, spellings
from equiv.diagnose.literals import TooLong, feeds_literal
from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.rehearsal import Rehearsal, rehearse, shows
from equiv.diagnose.script import (
    OPTIMIZED_FILE,
    ORIGINAL_FILE,
    Check,
    Script,
    by_family,
    feeds_from_file,
    is_applied,
)
from equiv.diagnose.trials import Case, OutOfTime, Trials
from equiv.graph.model import Model
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.optimizers.family import DEFAULT, NO_RULE, Pipeline, RulesUnknown, Stage
from equiv.optimizers.snippet import Snippet, in_a_row
from equiv.optimizers.spec import FAMILIES
from equiv.runtime.providers import Runtime
from equiv.scratch import NoRoom
from equiv.search.task import Task

_SECONDS = 20  # of its own, beyond --diagnose-time. A small graph takes a fraction of one
_MOST_TRIED_BYTES = 20e6  # a larger model was not reduced, and each try would load it twice more
_MOST_CHAINS = 6  # ways to run a pipeline of several families, whose ways multiply


@dataclass(frozen=True)
class Showing:
    script: Script | None  # None for a crash that no public call shows
    seen: Rehearsal | None = None  # if the script was seen to show the fault
    applies_the_pass: bool = False  # if not, it holds the pass's result
    by_default: bool = False  # through the tool's default entry point, with no option


def showing(
    caller: Caller, task: Task, case: Case, culprit: str | None, check: Check, layout: Any, folder: Path
) -> Showing:
    """`folder` holds the reproducer's models and inputs."""
    return _Search(caller, task, case, culprit, check, layout, folder).best()


class _Search:
    def __init__(
        self, caller: Caller, task: Task, case: Case, culprit: str | None, check: Check, layout: Any, folder: Path
    ) -> None:
        self._caller, self._case, self._check, self._folder = caller, case, check, folder
        self._runtime, self._timeout = task.runtime, min(task.settings.timeout, _SECONDS)
        self._trials = Trials(caller, replace(task, settings=replace(task.settings, diagnose_time=_SECONDS)), case)
        self._deadline = time.monotonic() + _SECONDS
        self._stages = case.pipeline.stages if case.pipeline else ()
        self._guilty = frozenset(name.rpartition(":")[2] for name in (culprit or "").split("+"))
        self._feeds = self._inline_feeds() or feeds_from_file(layout)
        self._originals = self._spellings(case.original) or [ORIGINAL_FILE]

    def best(self) -> Showing:
        is_a_hang = "ran out of time" in self._case.outcome.result.message
        may_try = self._case.original.size() <= _MOST_TRIED_BYTES and not is_a_hang
        found = None
        if is_applied(self._stages, self._check):
            with contextlib.suppress(OutOfTime, NoRoom):
                found = self._tried() if may_try else self._untried()
        return replace(found, applies_the_pass=True) if found else self._stored(may_try)

    def _tried(self) -> Showing | None:
        for snippet, by_default in self._ways():
            if found := self._first_that_shows([self._script(model, snippet) for model in self._originals]):
                return replace(found, by_default=by_default)
            if time.monotonic() > self._deadline:
                break
        return None

    def _untried(self) -> Showing | None:
        snippet = next((way for way in self._public(self._stages) if not way.with_defaults), None)
        return Showing(self._script(self._originals[0], snippet)) if snippet else None

    def _stored(self, may_try: bool) -> Showing:
        """With the pass's result in place of the pass."""
        optimized = self._case.optimized
        if optimized is None:
            return Showing(None)
        is_one_model = self._check.is_cross_provider and optimized.digest() == self._case.original.digest()
        results = [""] if is_one_model else self._spellings(optimized) or [OPTIMIZED_FILE]
        pairs = [(self._originals[0], results[0]), (self._originals[-1], results[-1])]
        scripts = [self._script(model, Snippet(result)) for model, result in dict.fromkeys(pairs)]
        found = self._first_that_shows(scripts) if may_try else None
        return found or Showing(scripts[0])

    def _ways(self) -> Iterator[tuple[Snippet, bool]]:
        """Each with whether it is the default entry point. The trials are made only as they are needed."""
        name, *other_families = {stage.family for stage in self._stages}
        family, default = FAMILIES[name], Stage(name, DEFAULT)
        is_default_sound = True
        if not other_families and family.has_entry_point:
            is_default_sound = not self._fails(default)
            if not is_default_sound and self._is_cured_without_the_guilty(default):
                yield from ((snippet, True) for snippet in self._public([default]))
            if family.has_public_switches and (trimmed := self._with_fewest_off(default)):
                yield from ((snippet, False) for snippet in self._public([trimmed]))
        # If the default rules fail here by themselves, a script that runs them would stay red after the fix.
        yield from ((way, False) for way in self._public(self._stages) if is_default_sound or not way.with_defaults)

    def _fails(self, stage: Stage) -> bool:
        return self._trials.with_pass(self._case.original, Pipeline.of([stage]), self._case.feeds) is not None

    def _is_cured_without_the_guilty(self, stage: Stage) -> bool:
        """If not, the stage shows another fault too. What a tool does around its rules cannot be left out."""
        family = FAMILIES[stage.family]
        rules = self._guilty - {NO_RULE, family.round_trip, *family.bundles}
        return not rules or not self._fails(replace(stage, off=stage.off | rules))

    def _with_fewest_off(self, default: Stage) -> Stage | None:
        """The default without the few rules that get to the graph first, or that make the same mistake."""
        switches = self._trials.call(_switches, self._case.original, default, self._runtime) or []
        others = [name for name in switches if name not in self._guilty]

        def shows_alone(off: Sequence[str]) -> bool:
            stage = replace(default, off=frozenset(off))
            return self._fails(stage) and self._is_cured_without_the_guilty(stage)

        if not self._guilty <= set(switches) or not others or not shows_alone(others):
            return None
        return replace(default, off=frozenset(minimal_subset(others, shows_alone)))

    def _public(self, stages: Sequence[Stage]) -> list[Snippet]:
        return self._trials.call(_public_snippets, self._case.original, stages, self._runtime) or []

    def _script(self, model: str, snippet: Snippet) -> Script:
        return Script(self._check, model, self._feeds, snippet)

    def _first_that_shows(self, scripts: Sequence[Script]) -> Showing | None:
        for script in scripts:
            seen = rehearse(self._caller, script, self._folder, self._timeout)
            if seen and shows(seen, self._case.outcome.result, script):
                return Showing(script, seen)
        return None

    def _spellings(self, model: Model) -> list[str]:
        """ONNX's parser is native code, so it runs in the worker."""
        try:
            return self._caller.call(_spelled, model, timeout=self._timeout)
        except WorkerFailed:
            return []

    def _inline_feeds(self) -> str | None:
        try:
            literal = feeds_literal(self._case.feeds or {})
        except TooLong:
            return None
        return f"feeds = {literal}" if len(literal) <= MOST_INLINE else None


def _spelled(model: Model) -> list[str]:
    return list(dict.fromkeys(spellings(model)))


def _switches(model: Model, stage: Stage, runtime: Runtime) -> list[str]:
    try:
        return FAMILIES[stage.family].switches(model, stage, runtime)
    except RulesUnknown:
        return []


def _public_snippets(model: Model, stages: Sequence[Stage], runtime: Runtime) -> list[Snippet]:
    ways = [list(FAMILIES[group[0].family].public_scripts(model, group, runtime)) for group in by_family(stages)]
    if len(ways) == 1:
        return ways[0]
    plain = ([way for way in some if not way.session and not way.with_defaults] for some in ways)
    return [in_a_row(chain) for chain in islice(product(*plain), _MOST_CHAINS)]
