"""When no input showed a difference: decides whether one could have."""

import math
from dataclasses import dataclass, field

import numpy as np

from equiv.graph.signature import inputs
from equiv.graph.walk import dependents
from equiv.oracle.gaps import MARGIN, distance, rms, structural_difference
from equiv.oracle.judgement import Judgement, finite_or_none
from equiv.oracle.local import check_locally
from equiv.oracle.oracle import Oracle
from equiv.search.evidence import SHARP, Evidence, OutputEvidence
from equiv.search.pair import Pair
from equiv.tolerance import Feeds, widened
from equiv.verdict import Verdict

_RESIDUE = 1e-3  # of the noise
_LOCAL_RTOL = 1e-4  # a smaller gap between inner tensors is let pass
_TRIED_SINGLY = 4
_SUPPLY = "supply realistic samples with --inputs, or a --range that reaches it"


@dataclass
class Conclusion:
    judgement: Judgement | None = None
    witness: Feeds | None = None
    smallest_fault: float | None = None
    region_runs: int = 0
    notes: list[str] = field(default_factory=list)


def conclude(pair: Pair, evidence: Evidence) -> Conclusion:
    conclusion = Conclusion()
    if not pair.changed_outputs:
        conclusion.notes.append("both graphs compute each output with the same operators")
        return conclusion
    if pair.unseedable:
        message = (
            f"the graphs cannot share their random draws, so of {pair.unseedable} only shapes and types were compared"
        )
        if set(pair.unseedable) & set(pair.changed_outputs):
            return Conclusion(Judgement(Verdict.INCONCLUSIVE, message=f"{message}; choose other --outputs"))
        conclusion.notes.append(message)
    if (
        any(not entry.exact for entry in evidence.outputs.values())
        and not pair.task.settings.fixed_rule_only
        and (problem := pair.oracle.noise.problem)
    ):
        conclusion.notes.append(f"the fixed rule alone decided, since noise cannot be measured: {problem}")
    changed = {
        name: entry
        for name, entry in evidence.outputs.items()
        if name in pair.changed_outputs or name.partition("[")[0] in pair.changed_outputs
    }
    blind = [(name, why) for name, entry in changed.items() if (why := _blindness(pair, evidence, name, entry))]
    if not evidence.ordinary:
        blind.append((pair.changed_outputs[0], "was compared only on edge cases"))
    conclusion.smallest_fault = finite_or_none(MARGIN * max((e.resolution for e in changed.values()), default=math.inf))
    local = None
    if evidence.ordinary and not pair.task.settings.fixed_rule_only and not pair.task.function:
        costly = pair.task.costly
        local = check_locally(
            pair.oracle,
            evidence.ordinary[: 1 if costly and not blind else 3] + evidence.drowned[: 1 if costly else None],
        )
    if local:
        conclusion.region_runs = local.runs
        if local.judgement:
            conclusion.judgement, conclusion.witness = local.judgement, local.feeds
            return conclusion
        coarsest = max(local.resolutions.values())
        if coarsest <= max((entry.sharp_enough for entry in changed.values()), default=SHARP):
            if blind:
                conclusion.notes.append(
                    f"output {blind[0][0]!r} {blind[0][1]}, so the changed nodes were checked locally"
                )
            conclusion.smallest_fault = (
                max(MARGIN * coarsest, _LOCAL_RTOL)
                if blind or conclusion.smallest_fault is None
                else conclusion.smallest_fault
            )
            return conclusion
    if not blind and conclusion.smallest_fault is None and not pair.task.settings.fixed_rule_only:
        conclusion.smallest_fault = _measured_now(pair.oracle, evidence.ordinary[0])
    if blind:
        message = f"output {blind[0][0]!r} {blind[0][1]}, so a fault would not have shown; {_SUPPLY}"
        conclusion.judgement = Judgement(Verdict.INCONCLUSIVE, message=message)
    return conclusion


def _measured_now(oracle: Oracle, feeds: Feeds) -> float | None:
    """A thrifty search that saw no gap has not measured any noise yet."""
    return oracle.judge(feeds, oracle.original.run(feeds), runs=1, worth_noise=lambda *_: True).smallest_fault


def _blindness(pair: Pair, evidence: Evidence, name: str, entry: OutputEvidence) -> str | None:
    if len(entry.seen) < 2 and _follows_values(pair, name):
        return "was the same on every input" if entry.seen else "was always empty, NaN or Inf"
    drowned = entry.sharp_enough < entry.resolution and not entry.exact and not pair.task.settings.fixed_rule_only
    if drowned and pair.oracle.noise.problem is None and not _is_residue(pair.oracle, evidence.ordinary[0], name):
        return f"is drowned in rounding noise ({entry.resolution:.0e} of its size)"
    return None


def _follows_values(pair: Pair, name: str) -> bool:
    """False for an output that is constant by design, such as a folded Shape."""
    proto = pair.oracle.original.flat.proto
    live = dependents(proto.graph, [port.name for port in inputs(proto)], through_shapes=False)
    return name in live or name.partition("[")[0] in live


def _is_residue(oracle: Oracle, feeds: Feeds, name: str) -> bool:
    """Whether the output is only what rounding leaves of terms that cancel."""
    exact, outputs, noisy = oracle.lifted.run(feeds), oracle.original.run(feeds), oracle.noise.run(feeds)
    if exact is None or noisy is None or name not in exact or structural_difference(outputs, noisy):
        return False
    return rms(np.abs(widened(exact[name]))) <= _RESIDUE * rms(distance(outputs[name], noisy[name]))


def noisiest_operator(oracle: Oracle, feeds: Feeds) -> str | None:
    """The operator whose noise alone moves the outputs most."""
    operators = oracle.noise.operators
    if len(operators) < 2:
        return next(iter(operators), None)
    base = oracle.noise.baseline(feeds, oracle.original.run(feeds))

    def spread(group: list[str]) -> float:
        noisy = oracle.noise.run(feeds, only=group)
        if base is None or noisy is None or structural_difference(base, noisy):
            return 0
        return max(rms(distance(value, noisy[name])) for name, value in base.items())

    while len(operators) > _TRIED_SINGLY:  # halving first saves runs
        operators = max(operators[::2], operators[1::2], key=spread)
    return max(operators, key=lambda name: spread([name]))
