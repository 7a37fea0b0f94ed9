"""Writes the ledger of one pair: whole-model runs first, and then an entry for each change."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

from equiv.advice import Flag
from equiv.deadline import TimeEnded
from equiv.decide import findings_in, judge, worst_of
from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.inputs.expand import plan
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import announce, until
from equiv.ledger import Ledger, Obligation
from equiv.oracle.gaps import leaves
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.search.aiming.beyond import try_the_numbers_of_the_source
from equiv.search.aiming.sizes import hinted_examples
from equiv.search.inside.insides import Insides
from equiv.search.limitations import planned_limitations
from equiv.search.pair import Pair, Refused
from equiv.search.regions.accounting import Accounting
from equiv.search.task import Task, Witness
from equiv.search.whole.declarations import broken_declaration
from equiv.search.whole.figures import figures
from equiv.search.whole.given import with_rejections
from equiv.search.whole.rejections import Rejections
from equiv.search.whole.sampler import Sampler
from equiv.search.whole.shortfall import shortfall_of
from equiv.search.whole.shrink import shrunk
from equiv.tolerance import Feeds
from equiv.verdict import Kind

_LARGE_INPUT = 2**16  # elements; on fewer, a model that is built for so many may be running by accident
_REFUSES = "on this runtime the original fails on an input that works on the CPU"
_SEE_WHY = f"{Flag.CROSS_PROVIDER} shows where, and {Flag.DIM} or {Flag.RANGE} can rule such inputs out"
_STOPPED = "the search ended at the first difference"
_OUT_OF_TIME = f"the time ended before it had its turn; raise {Flag.TIME}"


def search(task: Task) -> Ledger:
    """Ends at the first fault."""
    try:
        pair = Pair(task)
    except Refused as refused:
        return refused.ledger
    return _searched(pair)


def proof_or_search(task: Task) -> Ledger:
    """A pair that is proved gets no runs but those of the audit. For one of the many forms of a rule."""
    try:
        pair = Pair(task)
    except Refused as refused:
        return refused.ledger
    if not pair.proof.claim:
        return _searched(pair)
    return _with_changes(Ledger(observations=tuple(pair.observations)), pair, Accounting(pair, Sampler(pair)))


def _searched(pair: Pair) -> Ledger:
    sampler, insides = Sampler(pair), Insides(pair)
    accounting = Accounting(pair, sampler)
    try:
        with until(pair.task.settings.deadline):
            ledger = _gathered(pair, sampler, accounting, insides)
    except TimeEnded:
        ledger = _with_changes(_of_the_runs(pair, sampler, None), pair, accounting, left_out=_OUT_OF_TIME)
        ledger = ledger.cut_short("before every change had been tested")
    return insides.entered_in(_followed_up(ledger, pair, accounting))


def _gathered(pair: Pair, sampler: Sampler, accounting: Accounting, insides: Insides) -> Ledger:
    task = pair.task
    sampler.begin()
    insides.look_on_plain_inputs()
    if insides.guilty:
        return _of_the_runs(pair, sampler, None)
    if not accounting.failed:
        accounting.try_regions(_for_regions(pair, sampler)[: task.effort.early_region_inputs])
    if not accounting.failed:
        sampler.sample(hinted_examples(pair, accounting.unproved))
    shortfall = None if accounting.failed else shortfall_of(pair, sampler)
    untried = [] if accounting.failed else try_the_numbers_of_the_source(pair, sampler)
    if task.original_runtime and (sampler.failed or accounting.blindness()):
        accounting.take_each_node()
    if not (accounting.failed or shortfall):
        accounting.settle(_for_regions(pair, sampler))
    if not (accounting.failed or shortfall):
        sampler.use_up_the_time()
    ledger = _with_changes(_of_the_runs(pair, sampler, shortfall), pair, accounting)
    if not accounting.failed:
        ledger = replace(
            ledger,
            notes=(*ledger.notes, *_remarks(pair, sampler)),
            blindness=None if pair.is_a_rewrite or shortfall else accounting.blindness(),
            measurement=figures(pair, sampler.coverage, sampler.tolerances.measurement(), accounting.resolution),
        )
    return replace(ledger, limitations=(*ledger.limitations, *untried))


def hunt(task: Task) -> Ledger:
    """Runs only the whole graphs, for a caller to whom only a failure matters, as in fuzzing."""
    try:
        pair = Pair(task)
    except Refused as refused:
        return refused.ledger
    sampler = Sampler(pair)
    accounting = Accounting(pair, sampler)
    sampler.begin()
    sampler.sample(hinted_examples(pair, accounting.regions.changes))
    if sampler.failed:
        ledger = _with_changes(_of_the_runs(pair, sampler, None), pair, accounting)
    else:
        ledger = _of_the_runs(pair, sampler, shortfall_of(pair, sampler))
        ledger = replace(ledger, measurement=sampler.tolerances.measurement())
    return _followed_up(ledger, pair, accounting)


def recheck(task: Task, witness: Witness, *, locally: bool = False, shrink: bool = False) -> Ledger:
    """The ledger of this one input. With `locally`, a gap between inner tensors counts too."""
    try:
        pair = Pair(task, witness)
    except Refused as refused:
        return refused.on(witness.feeds)
    feeds, observations = witness.feeds, [replace(entry, feeds=witness.feeds) for entry in pair.observations]
    ledger = Ledger(notes=tuple(pair.notes), nodes_on_provider=pair.placed, nodes=pair.nodes)
    if feeds is None:
        return replace(ledger, observations=tuple(observations))
    announce("attempt", (0, 0, feeds))
    try:
        finding = judge(pair.oracle.compare(feeds).observation)
    except RuntimeFailure as failure:
        return Ledger.lacking(f"the original rejects the input: {failure}")
    if shrink and finding.differs and not witness.earlier:
        finding = shrunk(pair, finding, task.effort.shrink_work)
    observations.insert(0, finding.observation)
    if locally and not finding.differs:
        sampler = Sampler(pair)
        accounting = Accounting(pair, sampler)
        accounting.settle([feeds])
        observations += [found.observation for found in sampler.findings.values()]
        ledger = replace(ledger, parts=tuple(accounting.entries.values()))
    return replace(ledger, observations=tuple(observations), examples=1)


def any_input(model: Model, runtime: Runtime, domain: Domain) -> Feeds | None:
    """A sample, or else a small input, that the model accepts, for a failure that needed none."""
    side = Side(model, runtime, "original", [])
    for feeds in domain.samples:
        with contextlib.suppress(RuntimeFailure):
            side.run(feeds)
            return feeds
    found = Rejections(domain, ()).first_accepted(plan(Recipe("positive"), domain), side.run)
    return found[0] if found else None


def _for_regions(pair: Pair, sampler: Sampler) -> list[Feeds]:
    """The inputs whose tensors regions get. The smallest of those that are large comes first."""
    ordinary, count = sampler.coverage.ordinary, pair.task.effort.region_inputs
    sizes = [sum(value.size for value in leaves(feeds).values()) for feeds in ordinary]
    large = sorted((at for at, size in enumerate(sizes) if size > _LARGE_INPUT), key=sizes.__getitem__)
    order = dict.fromkeys([*large[:1], *range(len(ordinary))])
    return [ordinary[at] for at in order][:count] + sampler.coverage.drowned


def _of_the_runs(pair: Pair, sampler: Sampler, shortfall: str | None) -> Ledger:
    refusal = sampler.refused_by_a_guest
    ledger = Ledger(
        observations=(*(finding.observation for finding in sampler.findings.values()), *pair.observations),
        shortfall=shortfall,
        obligations=(Obligation(False, f"{_REFUSES}: {refusal}", _SEE_WHY),) if refusal else (),
        limitations=(*planned_limitations(pair.task), *sampler.limitations()),
        notes=(*pair.notes, *pair.domain.sample_notes, *pair.proof.notes),
        examples=sampler.examples,
        rejected=sampler.rejections.complaints.total(),
        sizes={name: span for name, span in sampler.sizes.items() if name in pair.domain.sizes},
        nodes_on_provider=pair.placed,
        nodes=pair.nodes,
    )
    return with_rejections(ledger, pair.task, sampler.refused_samples)


def _with_changes(ledger: Ledger, pair: Pair, accounting: Accounting, left_out: str | None = None) -> Ledger:
    left_out = _STOPPED if accounting.failed else left_out or ledger.shortfall
    return replace(
        ledger,
        entries=accounting.all_entries(left_out) if pair.is_a_rewrite else None,
        parts=() if pair.is_a_rewrite else accounting.parts(),
        limitations=(*ledger.limitations, *accounting.regions.limitations),
        proof=pair.proof.claim,
        unproved=pair.proof.obstacle,
        assumptions=pair.proof.assumptions,
        region_runs=accounting.regions.runs,
    )


def _remarks(pair: Pair, sampler: Sampler) -> Iterator[str]:
    if pair.oracle.ignored:
        yield f"the two models draw different random numbers, so of {pair.oracle.ignored} only the shapes were compared"
    has_gaps = any(not entry.exact for entry in sampler.coverage.outputs.values())
    is_judged_by_noise = has_gaps and not pair.task.settings.fixed_rule_only and not sampler.coverage.thrift.presumed
    if is_judged_by_noise and (problem := pair.oracle.noise.problem):
        yield f"the default tolerance decided, since rounding cannot be measured: {problem}"


def _named_in(complaint: str, pair: Pair) -> str | None:
    """The result of the node that a runtime says it failed at."""
    quoted = set(re.findall(r"""['"]([^'"]+)['"]""", complaint))
    return next((node.output[0] for node in pair.oracle.original.graph.nodes if node.name in quoted), None)


def _followed_up(ledger: Ledger, pair: Pair, accounting: Accounting) -> Ledger:
    """With the worst input shrunk, and a fault traced to its change."""
    settings, effort = pair.task.settings, pair.task.effort
    worst = worst_of(findings_in(ledger, settings))
    if not worst.differs or worst.observation.feeds is None:
        return ledger
    announce("found", ledger)  # in case what follows kills the runtime
    if worst.observation.local or worst.observation.part:  # reduction will shrink a small part
        return replace(ledger, first_tensor=worst.mismatch.output if worst.mismatch and worst.is_fault else None)
    worst = shrunk(pair, worst, effort.shrink_work if worst.fails(settings.strict) else effort.drift_shrink_work)
    ledger = replace(ledger, observations=(worst.observation, *ledger.observations))
    if not worst.is_fault or worst.observation.feeds is None:
        return ledger
    if pair.task.original_runtime and worst.kind is Kind.RUNTIME_ERROR and (named := _named_in(worst.message, pair)):
        return replace(ledger, first_tensor=named)
    first_tensor = accounting.locate(worst.observation.feeds)
    if pair.is_a_rewrite:
        if broken := broken_declaration(pair.oracle.original, worst.observation.feeds):
            ledger = replace(ledger, notes=(*ledger.notes, broken))
        return replace(ledger, first_tensor=first_tensor, entries=accounting.all_entries(_STOPPED))
    return replace(ledger, first_tensor=first_tensor, parts=accounting.parts())
