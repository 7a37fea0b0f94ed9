"""Tries to refute a proof by running the whole graphs, and both versions of each change."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from equiv.diff.changes import Change, Diff
from equiv.effort import Effort
from equiv.graph.walk import dependents
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, expand, plan, point_of
from equiv.inputs.landmarks import landmarks
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import announce
from equiv.ops.call import op
from equiv.oracle.gaps import Leaves, leaves
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.audit.examples import examples, is_within_ranges
from equiv.search.audit.level import Claims, Level
from equiv.search.audit.record import Audited, AuditedRun
from equiv.search.audit.versions import Versions, draws_among
from equiv.search.task import Death
from equiv.search.whole.original_runs import OriginalRuns
from equiv.search.whole.rejections import Rejections
from equiv.settings import Settings
from equiv.tolerance import Array, Feeds
from equiv.verdict import Claim

_PLACE = ("equiv/audit",)  # which stands for a region's results where a run kills the worker
_ATTEMPTS_PER_INPUT = 3  # many of the sizes are meant to be at the edge of what the original takes
_FEWEST_INPUTS = 3  # the smallest sizes, unequal ones, and an empty input
_NEGLIGIBLE = 0.01  # of the work so far


class Refutation(NamedTuple):
    why: str
    feeds: Feeds


@dataclass(frozen=True)
class Ground:
    """Where an audit runs."""

    sides: tuple[Side, Side]
    domain: Domain
    settings: Settings
    effort: Effort
    deaths: Sequence[Death] = ()
    shared_runs: OriginalRuns | None = None
    audited: Audited = field(default_factory=Audited)  # which the audit fills


class Audit:
    def __init__(self, diff: Diff, claims: Claims, ground: Ground) -> None:
        self._diff, self._claims, self._ground = diff, claims, ground
        graph = diff.graphs[0]
        drawn = dependents(
            graph.proto.graph, (o for node in graph.nodes if draws_among(graph, [node]) for o in node.output)
        )
        sides = [_on_the_cpu(side, [name for name in side.outputs if name not in drawn]) for side in ground.sides]
        self._original, self._optimized = sides
        self._are_the_searchs_sides = all(own is given for own, given in zip(sides, ground.sides, strict=True))
        self._whole = Versions(sides, claims.whole, ground.effort) if claims.whole else None
        self._level = Level(diff, diff.changes, claims, sides[0], ground.effort)
        self._deaths = {death.run: death for death in ground.deaths if death.region == _PLACE}
        self._attempts, self._is_fatal_when_empty = 0, False
        self.inputs = 0  # that the original accepted
        self.refutations: dict[Change | None, Refutation] = {}  # under None, that of the whole pair

    @property
    def is_idle(self) -> bool:
        return self._whole is None and self._level.is_idle

    def run(self) -> None:
        domain, effort, most = self._ground.domain, self._ground.effort, self._ground.effort.audit_inputs
        work = 0.0
        for example in islice(self._generated(), min(effort.generated_inputs, _ATTEMPTS_PER_INPUT * most)):
            if self.inputs == most or None in self.refutations:
                return
            cost = self._diff.graphs[0].trace_at(example.point).work if effort.audit_work < math.inf else 0
            is_owed = self.inputs < _FEWEST_INPUTS or example.given  # which sets a flag
            fits = work + cost <= effort.audit_work or cost < _NEGLIGIBLE * work
            # The whole graphs, if they run, speak for the changes too.
            with_changes = not work or fits or (self._whole is None and cost <= effort.audit_work)
            if is_owed or fits:
                with contextlib.suppress(RuntimeFailure):
                    self._try(self._feeds(example), example, with_changes=with_changes)
                    work += cost
        for sample in sorted(domain.samples, key=lambda sample: sum(leaf.size for leaf in leaves(sample).values())):
            if not self.inputs:
                with contextlib.suppress(RuntimeFailure):
                    self._try(sample)
        if not self.inputs and effort.generated_inputs:
            sizes = dict.fromkeys(dim for tensor in self._diff.graphs[0].constants.values() for dim in tensor.dims)
            Rejections(domain, tuple(sizes)[:most]).first_accepted(plan(Recipe("positive"), domain), self._try)

    def _generated(self) -> Iterator[Example]:
        is_exact = Claim.EXACT in (self._claims.whole, *self._claims.changes.values())
        for example in examples(self._diff, self._ground.domain, self._ground.settings, is_exact=is_exact):
            yield example
            if not self.inputs:
                yield replace(example, tame=True)

    @cached_property
    def _landmarks(self) -> dict[str, Array]:
        changes = self._diff.changes
        changed = [node for c in changes for node in c.before], [node for c in changes for node in c.after]
        return landmarks(self._ground.domain, list(zip(self._diff.graphs, changed, strict=True)))

    def _feeds(self, example: Example) -> Feeds:
        try:
            return expand(example, self._ground.domain, self._landmarks)
        except (ValueError, ZeroDivisionError):
            raise RuntimeFailure("no values fit these sizes") from None

    def _try(self, feeds: Feeds, example: Example | None = None, *, with_changes: bool = True) -> Leaves:
        """Raises RuntimeFailure if this input shows nothing. The changes, run alone, hold many tensors at once."""
        self._attempts += 1
        is_empty = any(not leaf.size for leaf in leaves(feeds).values())
        if death := self._deaths.get(self._attempts):
            if death.of_the_optimized and not death.timed_out:
                self._refute(None, "only the optimized model kills the runtime", feeds)
            self._is_fatal_when_empty |= is_empty
        # Each death costs a restart.
        if death or (is_empty and self._is_fatal_when_empty) or not is_within_ranges(feeds, self._ground.settings):
            raise RuntimeFailure("the input is left out")
        announce("region", (_PLACE, self._attempts))
        with_changes &= not self._level.is_idle
        if not with_changes:
            self._level.unload()
        shared = self._ground.shared_runs if self._are_the_searchs_sides else None
        try:
            with self._optimized.running(feeds) if self._whole else contextlib.nullcontext():
                outputs = (shared or self._original).run(feeds)
                self.inputs += 1
                for change, why in self._level.refutations(feeds, is_accepted=True) if with_changes else ():
                    self._refute(change, why, feeds)
                if self._whole and (found := self._whole.refutation(feeds, outputs)):
                    self._refute(None, found, feeds)
        finally:
            announce("region", None)
        if example and not is_empty:
            self._keep(example, feeds, outputs, self._level.shares_of_rtol if with_changes else {})
        return outputs

    def _keep(self, example: Example, feeds: Feeds, outputs: Leaves, shares_of_rtol: Mapping[Change, float]) -> None:
        runs, found = self._ground.audited.runs, self._whole.found if self._whole else None
        has_only_tensors = found is not None and found.keys() == set(self._optimized.outputs)
        if (
            found
            and has_only_tensors
            and self._are_the_searchs_sides
            and len(runs) < self._ground.effort.reused_audit_inputs
        ):
            runs.append(AuditedRun(example, feeds, outputs, found, shares_of_rtol))

    def _refute(self, change: Change | None, why: str, feeds: Feeds) -> None:
        domain = self._ground.domain
        point = point_of(feeds, domain)
        conflict = self._diff.graphs[0].trace_at(point).conflict
        # ONNX Runtime joins an empty operand that does not fit, which ONNX forbids, and leaves a part unwritten.
        if not (conflict and op(conflict.node) == "Concat"):
            sizes = ", ".join(f"{name}={point[name]}" for name in domain.sizes)
            self.refutations.setdefault(change, Refutation(f"at {sizes}, {why}" if sizes else why, feeds))


def _on_the_cpu(side: Side, outputs: Sequence[str]) -> Side:
    """The rules are those of the CPU provider, unless only another has the kernels."""
    if side.plain or side.on_cpu is None:
        return side if list(side.outputs) == list(outputs) else replace(side, outputs=outputs)
    return replace(side, runtime=side.runtime.on_cpu, outputs=outputs)
