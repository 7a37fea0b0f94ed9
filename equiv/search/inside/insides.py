"""Adds the changes inside a module and its export to the ledger of their outputs."""

import contextlib
from dataclasses import replace

import numpy as np

from equiv.decide import findings_in, judge, judge_change, worst_of
from equiv.inputs.expand import Example, expand, plan, point_of
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import announce, step
from equiv.ledger import Entry, Ledger, Limitation, Obligation
from equiv.ops.demands import Role
from equiv.runtime.session import RuntimeFailure
from equiv.search.inside.flow import GraphFlow, ModuleFlow
from equiv.search.inside.inspection import Inspection
from equiv.search.pair import Pair
from equiv.search.whole.rejections import Rejections
from equiv.source.source import Source
from equiv.tolerance import Feeds

_RECIPES = (Recipe("normal", sizes="small"), Recipe("normal", sizes="small", scale=3.0, seed=1))


def with_insides(pair: Pair, ledger: Ledger) -> Ledger:
    """First on plain inputs, and then, if those show nothing, on the one on which the outputs differ."""
    sources = [own for own in (pair.task.function, pair.task.other_function) if own]
    worst = worst_of(findings_in(ledger, pair.task.settings))
    if not all(isinstance(own, Source) and own.is_traceable for own in sources) or (
        pair.task.settings.fixed_rule_only and not worst.is_fault
    ):
        return ledger
    announce("found", ledger)  # in case what follows kills the runtime
    announce("status", "comparing inner tensors")
    entries: list[Entry] = []
    astray = None
    try:
        for feeds in [*_plain_inputs(pair), *_failing_inputs(pair, ledger)]:
            found = (inspection := _inspection(pair, feeds)).entries()
            astray = astray or inspection.first_line_astray()
            entries = found if not entries or any(entry.observations for entry in found) else entries
            if guilty := [entry for entry in entries if judge_change(entry, pair.task.settings).is_different]:
                return replace(ledger, entries=tuple(entries), first_tensor=guilty[0].place, source=guilty[0].source)
    except RuntimeFailure as failure:
        return replace(
            ledger, limitations=(*ledger.limitations, Limitation(f"inner tensors were not compared: {failure}"))
        )
    if worst.is_fault or not entries:  # the outputs differ, and no region alone does
        return replace(ledger, source=astray)
    # Where nothing inside lines up, the outputs are all the evidence that there is.
    blind = (Obligation.unless(ledger.blindness),) if len(entries) <= len(pair.oracle.original.outputs) else ()
    source = next((entry.source for entry in entries if entry.source), None)
    return replace(ledger, entries=tuple(replace(entry, obligations=blind) for entry in entries), source=source)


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
