"""Judges one given input, shrinks it, and words the result."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, expand, plan
from equiv.inputs.hints import Hints
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import announce
from equiv.oracle.gaps import MARGIN, Gap, leaves
from equiv.oracle.judgement import Judgement
from equiv.oracle.local import check_locally
from equiv.oracle.oracle import NOISE_RUNS
from equiv.runtime.providers import Runtime
from equiv.runtime.session import RuntimeFailure, Session
from equiv.search.pair import Decided, Pair
from equiv.search.prober import Prober
from equiv.search.shrink import Shrinker
from equiv.search.task import Outcome, Task
from equiv.tolerance import Feeds, excerpt
from equiv.verdict import Kind, Measurement, Result, Verdict

_PLOTTED = 300
_QUICK_RUNS = 3
_CLEAR = 3 * MARGIN  # a smaller input must fail this plainly, or it might not fail again
_TRIVIAL_WORK, _SHRINK_WORK = 2e4, 3e9
_TRIES = (6, 250)


def recheck(task: Task, feeds: Feeds | None, *, locally: bool = False, shrink: bool = False) -> Outcome:
    """The verdict on this one input. `inconclusive` if the original rejects it."""
    try:
        pair = Pair(task)
    except Decided as decided:
        return Outcome(decided.result, feeds)
    judgement = Judgement(Verdict.EQUIVALENT)
    if feeds is not None:
        announce("attempt", (0, 0, feeds))
        judgement = _judged(pair, feeds, NOISE_RUNS)
        if judgement.verdict in (Verdict.DIFFERENT, Verdict.DRIFT) and shrink:
            judgement, feeds = shrunk(pair, judgement, feeds)
        elif locally and judgement.verdict is Verdict.EQUIVALENT and not task.settings.fixed_rule_only:
            local = check_locally(pair.oracle, [feeds])
            judgement = local.judgement if local and local.judgement else judgement
    if pair.lost_defaults and judgement.verdict is not Verdict.DIFFERENT:
        judgement = lost_default(pair)
    return outcome_of(pair, judgement, feeds, None, examples=int(feeds is not None))


def lost_default(pair: Pair) -> Judgement:
    return Judgement(Verdict.DRIFT, Kind.INTERFACE, f"input {pair.lost_defaults[0]!r}, which has a default, is gone")


def _judged(pair: Pair, feeds: Feeds, runs: int) -> Judgement:
    try:
        return pair.oracle.judge(feeds, pair.oracle.original.run(feeds), runs=runs)
    except RuntimeFailure as failure:
        return Judgement(Verdict.INCONCLUSIVE, message=f"the original rejects the input: {failure}")


def shrunk(
    pair: Pair, judgement: Judgement, feeds: Feeds, example: Example | None = None, hints: Hints | None = None
) -> tuple[Judgement, Feeds]:
    tries = max(
        0 if pair.domain.work > _SHRINK_WORK else _TRIES[0],
        min(_TRIES[1], int(_SHRINK_WORK / max(pair.domain.work, 1) / _QUICK_RUNS)),
    )
    if not tries:  # reduction will shrink a small part of it instead
        return judgement, feeds
    runs = NOISE_RUNS if pair.domain.work < _TRIVIAL_WORK and pair.nodes < 20 else _QUICK_RUNS
    clear = min(_CLEAR, judgement.ratio or _CLEAR)

    def fails(candidate: Feeds) -> bool:
        found = _judged(pair, candidate, runs)
        return found.rank == judgement.rank and (found.ratio or _CLEAR) >= clear

    smaller = Shrinker(feeds, pair.domain, fails, tries).shrink(example, hints)
    confirmed = _judged(pair, smaller, NOISE_RUNS) if smaller is not feeds else judgement
    return (confirmed, smaller) if confirmed.rank == judgement.rank else (judgement, feeds)


def outcome_of(
    pair: Pair, judgement: Judgement, feeds: Feeds | None, overall: Measurement | None, **figures: Any
) -> Outcome:
    """`overall` is the measurement of the whole search; a failing input's own gap and noise replace its worst."""
    measurement = overall or Measurement()
    if judgement.gap or (overall is None and judgement.gap is not None):
        own = judgement.measurement()
        smallest_fault = measurement.smallest_fault or judgement.smallest_fault
        # A tolerance that held on ordinary inputs is still worth knowing beside a warning.
        kept = measurement if judgement.verdict is Verdict.DRIFT else Measurement()
        measurement = replace(kept, gap=own.gap, noise=own.noise, ratio=own.ratio, smallest_fault=smallest_fault)
    measurement = replace(measurement, run_to_run=pair.oracle.run_to_run)
    result = Result(
        verdict=judgement.verdict,
        kind=judgement.kind,
        message=judgement.message,
        mismatch=judgement.mismatch,
        measurement=measurement if measurement.gap is not None or judgement.mismatch else None,
        input_shapes=None if feeds is None else {name: value.shape for name, value in leaves(feeds).items()},
        nodes_on_provider=pair.placed,
        nodes=pair.nodes,
        **figures,
    )
    worst = next((gap for gap in judgement.gaps if judgement.mismatch and gap.name == judgement.mismatch.output), None)
    if worst is None:
        return Outcome(result, feeds)
    return Outcome(result, feeds, _scatter(worst), (excerpt(worst.a), excerpt(worst.b)))


def _scatter(gap: Gap) -> tuple[tuple[float, float], ...]:
    spread = np.linspace(0, gap.size.size - 1, min(gap.size.size, _PLOTTED)).astype(int)
    chosen = np.union1d(spread, [gap.worst(gap.open if gap.open.size else np.arange(gap.size.size))])
    finite = (at for at in chosen if np.isfinite(gap.size[at]) and np.isfinite(gap.noise[at]))
    return tuple((float(f"{gap.noise[at]:.3g}"), float(f"{gap.size[at]:.3g}")) for at in finite)


def any_input(model: Model, runtime: Runtime, domain: Domain) -> Feeds | None:
    """A small input that the model accepts, for a failure that needed none."""
    try:
        session = Session(model, runtime, "original", lean=True)
    except RuntimeFailure:
        return None
    for example in Prober(domain, ()).variants(plan(Recipe("positive"), domain, Hints())):
        with contextlib.suppress(RuntimeFailure):
            feeds = expand(example, domain, Hints())
            session.run(feeds)
            return feeds
    return None
