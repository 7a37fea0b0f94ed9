"""The plan of effort: how much of each kind of work a check may do. It is made once, and the rest reads its numbers.

It follows from estimated work and never from the clock, so that verdicts repeat. A number can cost time or certainty,
and never truth: what it leaves unseen is an unmet obligation, or a limitation in the ledger.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from equiv.advice import Flag
from equiv.settings import Settings
from equiv.verdict import Claim

T = TypeVar("T")

# In multiply-adds for one run. A light run takes less time than the Python around it, a costly one tens of
# milliseconds, and a heavy one a good part of a second.
_LIGHT_WORK, _COSTLY_WORK, _HEAVY_WORK = 1e7, 1e9, 1e10
_WORK_BUDGET = 1e11  # a few seconds on one core
_DEFAULT_INPUTS = 100  # Hypothesis's own default
_FEWEST_INPUTS = 24  # each kind of value up to the edge cases gets one
_STEPS = 3  # of a model with a state: a prompt, and a token on each of two states
_UNLIMITED = 10**9  # inputs, which no run reaches

_SUPPLY = f"give an input that reaches it with {Flag.INPUTS}, or rule the case out with {Flag.RANGE} or {Flag.DIM}"
_SUPPLY_LARGE = f"give so large an input with {Flag.INPUTS}, raise {Flag.MAX_INPUT_MB}, or rule it out with {Flag.DIM}"
_SUPPLY_OR_GENERATE = f"add a sample that reaches it to {Flag.INPUTS}, or drop {Flag.SAMPLES_ONLY}"


@dataclass(frozen=True, kw_only=True)
class NoisePlan:
    """On which inputs noise is measured, and for how long. The defaults spare nothing."""

    runs: int = 32  # an element that rounding alone moved outruns so many with negligible odds
    shape_runs: int = 32  # to see whether rounding alone changes a shape
    # From this work on, the runs end once they plainly will not explain the gap. All of them would take seconds.
    patient_work: float = 1e8
    straggler_row: float = math.inf  # in a row this long, the others' noise stands in for further runs
    first_inputs: int = 0  # measured even without a gap, for the figures
    first_gaps: int = 0  # measured whatever their size
    record_factor: float = 0  # a later gap within the fixed rule is measured if it is so many times the largest yet
    precedents: float = math.inf  # once noise has explained so many gaps beyond the fixed rule, their like pass
    presumed_rounding: float = 0  # as a share of rtol: a gap within it gets no noise


@dataclass(frozen=True, kw_only=True)
class Effort:
    proves: bool
    audit_inputs: int  # on which a proof is checked a second time
    audit_noise_inputs: float  # of those, so many may have their noise measured for one change
    audit_work: float  # within which those after the first three must fit
    reused_audit_inputs: int  # that count among the runs of the whole graphs, so that they need not run again
    reuses_other_values: bool  # so that one of those stands in for any plain input of its sizes

    # Runs of the whole graphs.
    inputs: int | None  # None leaves it to `inputs_by_proof`
    fills_the_time: bool  # with further ones
    inputs_by_proof: Mapping[Claim | None, int] = field(default_factory=dict)
    inputs_if_idle: int  # for a pass that did not fire: enough to see that new annotations broke nothing
    enough_inputs: int = 10  # fewer valid ones say too little of a model
    generated_inputs: int = _UNLIMITED
    replayed_inputs: int = 8  # of those that failed in earlier runs; the rest are more of the same
    telling_share: float = 0.75  # so that even on a slow model Hypothesis draws some
    inputs_to_respond: int = 2  # among which an output must vary
    compiled_shapes: int  # of generated inputs, on a runtime that loads the model anew for each
    compiled_work: float = 10 * _WORK_BUDGET  # for one input there, which is some ten seconds
    restarts_a_guest: bool = True  # so that the first input meets a runtime that has run nothing
    graphs_at_once: int
    shared_output_bytes: float  # of the original's, kept for the other passes
    noise: NoisePlan
    rounding_once_proved: float  # the `presumed_rounding` of the outputs
    figure_inputs: int  # run again to state the smallest fault that shows, even where nothing rounds
    noisiest_inputs: int  # run again to find the noisiest operator
    shrink_work: float = 3e9  # a second or so; reduction shrinks what is larger
    drift_shrink_work: float  # for a warning

    # Regions.
    early_region_inputs: int  # on which they run before most whole inputs do, since they are cheaper
    region_inputs: int
    drowned_inputs: int
    samples_for_a_region: int = 0  # besides those; it holds its operands on all of them at once
    free_work: float = _WORK_BUDGET
    locating_work: float  # on free operands, once the whole graphs have differed
    located_changes: float = math.inf  # that differ on a failing input, after which the rest are not run
    large_region: float  # elements, from which a region gets `large_region_noise`
    region_noise: NoisePlan
    large_region_noise: NoisePlan
    rounding_of_a_proved_region: float  # the `presumed_rounding` of a large one
    cropped_region: float  # elements, to which the free operands of a large, proved one are cut down
    alike_regions: float  # of the proved ones that are alike but for their weights, so many get free operands
    swept_sizes: int  # in a row, from the least
    woken_units: int  # of a region's gates

    # Aiming.
    aimed_changes: int = 8  # the verdict is long settled by then
    limit_work: float = _WORK_BUDGET  # for one input that passes a size limit
    inputs_at_limits: int  # of those, so many also feed the region
    broadcasts: int
    aimed_sizes: int
    aimed_draws: int
    aimed_inputs_for_a_region: int
    steering_runs: int
    slope_runs: int
    straddling_runs: int

    # Conversions.
    conversion_rounds: int
    decoding_steps: int = 8  # by which losses in a cache have added up

    further_searches: int  # once a fault is found, each with the guilty changes taken back

    # Among passes.
    sketched_bytes: float  # from which a pass first runs on a model without its weights
    reuses_searches: bool  # of equal graphs

    # What the user can do about an unmet obligation.
    remedy: str = _SUPPLY
    remedy_for_a_size: str = _SUPPLY_LARGE


def planned(settings: Settings, work: float, *, ports: int, samples: int, has_state: bool, is_hunt: bool) -> Effort:
    """`work` is that of an ordinary run. In a hunt, as in fuzzing, only a failure matters."""
    effort = _by_cost(settings, work, has_state)
    if is_hunt:
        noise = replace(effort.noise, first_inputs=0, first_gaps=0)
        effort = replace(effort, noise=noise, telling_share=1, locating_work=0, drift_shrink_work=0)
        effort = replace(effort, restarts_a_guest=False)
    if settings.samples_only:
        effort = _on_samples_alone(effort, samples, work)
    return effort if ports else replace(effort, inputs=1, fills_the_time=False)


def for_a_form(effort: Effort) -> Effort:
    """A rule's other forms try the other sizes and ways of broadcasting, and only its smallest fault is shown."""
    return replace(
        effort,
        restarts_a_guest=False,
        audit_inputs=8,  # sizes of 0 to 3, twice
        inputs_by_proof=dict.fromkeys(effort.inputs_by_proof, _FEWEST_INPUTS),
        noise=replace(effort.noise, first_inputs=0, first_gaps=0),
        figure_inputs=0,
        noisiest_inputs=0,
        shrink_work=0,
        drift_shrink_work=0,
        locating_work=0,
        aimed_draws=24,  # these three as for a model of the usual cost
        slope_runs=200,
        straddling_runs=400,
    )


def across_runtimes(effort: Effort, work: float, *, has_a_baseline: bool) -> Effort:
    """Whole runs are all the evidence there, so they get more time than a rewrite's.

    Each node is a change, and has to be compiled to run alone. A baseline must hide none of them.
    """
    affordable = min(_FEWEST_INPUTS, int(effort.compiled_work / max(work, 1)))
    return replace(
        effort,
        inputs_by_proof={claim: max(count, affordable) for claim, count in effort.inputs_by_proof.items()},
        locating_work=0,
        located_changes=math.inf if has_a_baseline else 1,
    )


def _pick(work: float, light: T, usual: T, costly: T) -> T:
    if work < _LIGHT_WORK:
        return light
    return costly if work > _COSTLY_WORK else usual


def _by_cost(settings: Settings, work: float, has_state: bool) -> Effort:
    """Each triple is for a light, a usual and a costly model, and keeps its step of a check to about a second."""
    is_light, is_costly, shortcuts = work < _LIGHT_WORK, work > _COSTLY_WORK, settings.shortcuts
    is_heavy, is_thrifty = work > _HEAVY_WORK and shortcuts, shortcuts and not is_light
    unsparing = NoisePlan(
        shape_runs=_pick(work, 32, 32, 12),
        patient_work=0 if is_costly else NoisePlan.patient_work,
        straggler_row=64 if is_heavy else math.inf,  # enough for a quartile
    )
    first = 1 if is_heavy else 2
    sparing = replace(unsparing, first_gaps=first, record_factor=2, precedents=first if is_costly else math.inf)
    return Effort(
        proves=settings.proves,
        audit_inputs=3 if is_heavy else _pick(work, 64, 16, 6),
        audit_work=_HEAVY_WORK if is_costly else math.inf,
        reused_audit_inputs=_pick(work, 0, 3, 2) if shortcuts else 0,
        reuses_other_values=is_costly,
        audit_noise_inputs=_pick(work, math.inf, 2, 1),
        inputs=settings.examples,
        fills_the_time=bool(settings.time) and not settings.examples,
        inputs_by_proof=_inputs_by_proof(work, is_heavy, _STEPS if has_state and not is_light else 0),
        inputs_if_idle=_pick(work, _FEWEST_INPUTS, 3, 3),
        compiled_shapes=_pick(work, 10, 7, 5),
        graphs_at_once=2 if is_thrifty else 1,
        shared_output_bytes=256e6 if is_thrifty else 0,
        noise=sparing if is_thrifty else replace(unsparing, first_inputs=first),
        # Measured noise lets about as much pass at the outputs of ResNet-50 and Whisper, and after one of their layers.
        rounding_once_proved=0.5 if is_costly else 0,
        rounding_of_a_proved_region=0.1,
        cropped_region=2**15,
        figure_inputs=_pick(work, 1, 0, 0),
        noisiest_inputs=0 if is_costly and shortcuts else 1,
        drift_shrink_work=_pick(work, Effort.shrink_work, 0, 0),
        early_region_inputs=1 if is_thrifty else 0,
        region_inputs=_pick(work, 3, 3, 1),
        drowned_inputs=_pick(work, 12, 12, 1),
        locating_work=_pick(work, _WORK_BUDGET, _WORK_BUDGET, 0),
        large_region=2**16 if shortcuts else math.inf,
        region_noise=unsparing,
        large_region_noise=sparing,
        alike_regions=1 if shortcuts else math.inf,
        swept_sizes=2048,  # every remainder of a divisor up to there, and the lengths that most models are run at
        woken_units=_pick(work, 64, 32, 16),
        inputs_at_limits=_pick(work, 12, 3, 1),
        broadcasts=_pick(work, 512, 32, 8),
        aimed_sizes=_pick(work, 48, 12, 3),
        aimed_draws=_pick(work, 150, 24, 4),
        aimed_inputs_for_a_region=_pick(work, 64, 8, 1),
        steering_runs=_pick(work, 200, 32, 16),
        slope_runs=_pick(work, 2000, 200, 0),
        straddling_runs=_pick(work, 8000, 400, 80),
        conversion_rounds=_pick(work, 2, 1, 1),
        # A baseline must hide nothing, so it gets as many as a pass that breaks each layer of a deep model takes.
        further_searches=200 if settings.has_a_baseline else 0 if settings.time else _pick(work, 8, 2, 0),
        sketched_bytes=2e6 if shortcuts else math.inf,  # below that, a call on the whole model is as quick
        reuses_searches=shortcuts,
    )


def _inputs_by_proof(work: float, is_heavy: bool, steps: int) -> dict[Claim | None, int]:
    """An exact proof leaves only the kernels in doubt, and any other overflow and lost precision too.

    Where whole runs are dear, the changed regions get the odd operands in their place.
    """
    affordable = min(_DEFAULT_INPUTS, int(_WORK_BUDGET / max(work, 1)))
    if is_heavy:
        return {None: max(10, affordable), Claim.EXACT: 2 + steps, Claim.REAL: 2 + steps}
    return {
        None: max(_FEWEST_INPUTS, affordable),
        Claim.EXACT: _pick(work, _FEWEST_INPUTS, 4, 3) + steps,
        Claim.REAL: _pick(work, _DEFAULT_INPUTS, _FEWEST_INPUTS, 4) + steps,
    }


def _on_samples_alone(effort: Effort, samples: int, work: float) -> Effort:
    return replace(
        effort,
        inputs=samples,
        fills_the_time=False,
        enough_inputs=1,
        generated_inputs=0,
        replayed_inputs=0,
        inputs_to_respond=1,
        shrink_work=0,
        drift_shrink_work=0,
        samples_for_a_region=_pick(work, 4096, 256, 32),
        free_work=0,
        locating_work=0,
        swept_sizes=0,
        woken_units=0,
        aimed_changes=0,
        limit_work=0,
        broadcasts=0,
        slope_runs=0,
        straddling_runs=0,
        conversion_rounds=0,
        decoding_steps=0,
        remedy=_SUPPLY_OR_GENERATE,
        remedy_for_a_size=_SUPPLY_OR_GENERATE,
    )
