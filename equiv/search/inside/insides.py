"""Adds the changes inside a module and its export to the ledger of their outputs."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from equiv.decide import findings_in, judge, judge_change, worst_of
from equiv.inputs.expand import Example, expand, plan, point_of
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import announce, step
from equiv.ledger import Entry, Ledger, Limitation, Obligation
from equiv.ops.demands import Role
from equiv.runtime.backend import RuntimeFailure
from equiv.search.inside.flow import GraphFlow, ModuleFlow
from equiv.search.inside.inspection import Inspection
from equiv.search.pair import Pair
from equiv.search.whole.rejections import Rejections
from equiv.source.source import Source
from equiv.tolerance import Feeds
from equiv.verdict import SourceLine

_OTHER_WEIGHTS = "none of the module's weights is in the export; was that made from the same ones?"
_READS_VALUES = "the module reads values in Python, so it may have a branch that no input took"
_RECIPES = (Recipe("normal", sizes="small"), Recipe("normal", sizes="small", scale=3.0, seed=1))


class Insides:
    """Of a pair that has a module for its original. For any other it does nothing."""

    def __init__(self, pair: Pair) -> None:
        self._pair, self._settings = pair, pair.task.settings
        sources = [own for own in (pair.task.function, pair.task.other_function) if own]
        self._can_look = bool(sources) and all(isinstance(own, Source) and own.is_traceable for own in sources)
        self._entries: list[Entry] = []
        self._astray: SourceLine | None = None
        self._limitations: list[Limitation] = []
        self._notes: tuple[str, ...] = ()

    @property
    def guilty(self) -> Entry | None:
        return next((entry for entry in self._entries if judge_change(entry, self._settings).is_different), None)

    def look_on_plain_inputs(self) -> None:
        if self._can_look and not self._settings.fixed_rule_only:  # the user's tolerance is for the outputs alone
            self._look(_plain_inputs(self._pair))

    def entered_in(self, ledger: Ledger) -> Ledger:
        """If the outputs differ and nothing inside has yet, it looks on the inputs on which they do."""
        has_failed = worst_of(findings_in(ledger, self._settings)).is_fault
        if self._can_look and has_failed and not self.guilty:
            announce("found", ledger)  # in case what follows kills the runtime
            self._look(_failing_inputs(self._pair, ledger))
        ledger = replace(
            ledger, limitations=(*ledger.limitations, *self._limitations), notes=ledger.notes + self._notes
        )
        if guilty := self.guilty:
            return replace(ledger, entries=tuple(self._entries), first_tensor=guilty.place, source=guilty.source)
        if has_failed or not self._entries:
            return replace(ledger, source=self._astray)
        # Where nothing inside lines up, the outputs are all the evidence that there is.
        is_blind = len(self._entries) <= len(self._pair.oracle.original.outputs)
        obligations = (Obligation.unless(ledger.blindness),) * is_blind
        entries = tuple(replace(entry, obligations=obligations) for entry in self._entries)
        return replace(ledger, entries=entries, source=next((entry.source for entry in entries if entry.source), None))

    def _look(self, inputs: Sequence[Feeds]) -> None:
        announce("status", "comparing inner tensors")
        for feeds in inputs:
            try:
                found = (inspection := _inspection(self._pair, feeds)).entries()
            except RuntimeFailure as failure:
                self._limitations.append(Limitation(f"inner tensors were not compared on one input: {failure}"))
                continue
            self._limitations += [Limitation(_READS_VALUES)] * inspection.reads_values
            self._astray = self._astray or inspection.first_line_astray()
            if not self._entries or any(entry.observations for entry in found):
                self._entries = found
            if self.guilty:
                self._notes = (_OTHER_WEIGHTS,) * inspection.shares_no_weight()
                return


def _masks(pair: Pair) -> set[str]:
    return {
        *pair.domain.attention_masks,
        *(name for name, values in pair.domain.values.items() if values.role is Role.MASK),
    }


def _plain_inputs(pair: Pair) -> list[Feeds]:
    domain, effort = pair.domain, pair.task.effort
    recipes = _RECIPES[: effort.region_inputs] if effort.generated_inputs else ()
    rejections = Rejections(domain, ())
    accepted = (rejections.first_accepted(plan(recipe, domain), pair.oracle.original.run) for recipe in recipes)
    return [_unmasked(pair, feeds) for feeds in [found[0] for found in accepted if found] or domain.samples[:1]]


def _failing_inputs(pair: Pair, ledger: Ledger) -> list[Feeds]:
    """Plain values at their sizes come first, and a shrunk one last: among its zeros nothing lines up."""
    failing = [own.feeds for own in ledger.observations if own.feeds is not None and judge(own).is_fault][::-1]
    if failing and pair.task.effort.generated_inputs:
        with contextlib.suppress(RuntimeFailure, ValueError):
            plain = _unmasked(pair, expand(Example(_RECIPES[0], point_of(failing[-1], pair.domain)), pair.domain, {}))
            pair.oracle.original.run(plain)
            return [plain, *failing]
    return failing


def _unmasked(pair: Pair, feeds: Feeds) -> Feeds:
    """What is computed at a masked position is nobody's concern."""
    free = (name for name in pair.domain.attention_masks if name in feeds and name not in pair.task.settings.ranges)
    return feeds | {name: np.ones_like(feeds[name]) for name in free if feeds[name].dtype.kind in "iub"}


def _inspection(pair: Pair, feeds: Feeds) -> Inspection:
    from equiv.source.torch_tracing import traced

    source, other = pair.task.function, pair.task.other_function
    assert isinstance(source, Source)
    with step("run original"):
        old = ModuleFlow(traced(source, feeds))
    new = (
        ModuleFlow(traced(other, feeds, may_fail=True))
        if isinstance(other, Source)
        else GraphFlow(pair.oracle.optimized, feeds)
    )
    chosen = pair.oracle.original.outputs
    old.outputs = {port: own for port, own in old.outputs.items() if port in chosen and port not in pair.oracle.ignored}
    return Inspection(pair, old, new, _masks(pair))
