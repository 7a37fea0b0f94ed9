"""The procedure that tells rounding from a bug on one input. docs/oracle.md explains it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from equiv.graph.operators import MOVES_FIRST_OPERAND
from equiv.graph.types import narrowest_float
from equiv.ops.call import op
from equiv.oracle.edge import OverflowProbe, edge_of_input, without_negative_zeros
from equiv.oracle.gaps import MARGIN, Gap, Leaves, distance, identical, structural_difference
from equiv.oracle.judgement import Judgement, pointing_at
from equiv.oracle.lift import Lifted
from equiv.oracle.noise import Noise
from equiv.oracle.rules import INDEX_OUTPUTS
from equiv.oracle.shared import shared_tensors
from equiv.oracle.side import Side
from equiv.runtime.session import RuntimeFailure
from equiv.settings import Settings
from equiv.tolerance import Array, Feeds, fixed_rule
from equiv.verdict import Kind, Verdict

# Given the gaps and whether they break the fixed rule: whether to measure noise.
WorthNoise = Callable[[Sequence[Gap], bool], bool]

NOISE_RUNS = 32
_FEWEST_RUNS, _MANY_ELEMENTS = 4, 64
_SHRINKS_IN_FLOAT64 = 10
_FLOAT64_NOISE = 2.0**-29  # of float32's


class Oracle:
    def __init__(
        self,
        original: Side,
        optimized: Side,
        settings: Settings,
        *,
        asked_for_empty: Collection[str] = (),
        costly: bool = False,
        ignored: Collection[str] = (),
    ) -> None:
        """For a `costly` model, noise runs stop early once much of an output is plainly unexplained.

        Of the outputs in `ignored`, only the shape and the type are compared.
        """
        self.original, self.optimized, self.settings = original, optimized, settings
        self._asked_for_empty, self.costly = asked_for_empty, costly
        self._ignored = ignored
        self.run_to_run: float | None = None

    @cached_property
    def noise(self) -> Noise:
        return Noise(self.original, self._shared(self.original, self.optimized))

    @cached_property
    def optimized_noise(self) -> Noise:
        return Noise(self.optimized, self._shared(self.optimized, self.original))

    @cached_property
    def lifted(self) -> Lifted:
        return Lifted(self.original)

    def edge_of(self, feeds: Feeds) -> str | None:
        return edge_of_input(feeds, self._asked_for_empty)

    def judge(
        self,
        feeds: Feeds,
        a: Leaves,
        *,
        runs: int = NOISE_RUNS,
        worth_noise: WorthNoise | None = None,
    ) -> Judgement:
        """Runs the optimized side against `a`, the original's outputs.

        Without `worth_noise`, noise is measured on any input with a gap.
        """
        judgement = self._judge(feeds, a, runs, worth_noise)
        edge = self.edge_of(feeds)
        if judgement.verdict is Verdict.EQUIVALENT or judgement.kind is Kind.EDGE:
            return replace(judgement, edge=bool(edge))
        if not edge and judgement.kind is Kind.VALUES and self._needs_negative_zero(feeds, runs):
            edge = "a negative zero in the input"
        if edge and judgement.verdict is not Verdict.INCONCLUSIVE:
            message = f"with {edge}, {judgement.message}"
            return replace(judgement, verdict=Verdict.DRIFT, kind=Kind.EDGE, message=message, edge=True)
        return judgement

    def gaps(self, a: Leaves, b: Leaves) -> list[Gap]:
        return [
            Gap(name, value, b[name], is_index=name in self._indices)
            for name, value in a.items()
            if name not in self._ignored
        ]

    def explain(self, noise: Noise, feeds: Feeds, outputs: Leaves, gaps: Sequence[Gap], runs: int = NOISE_RUNS) -> None:
        """Closes the elements that noise moves as far as they differ."""
        # A flipped quantization step moves many elements at once, and only some runs flip it.
        may_stop_early = self.costly and not any("Quantize" in operator for operator in noise.operators)
        for count, (base, noisy) in enumerate(self._noisy_runs(noise, feeds, outputs, runs), 1):
            for gap in gaps:
                if (gap.open.size or count == 1) and gap.name in noisy and noisy[gap.name].shape == gap.a.shape:
                    gap.allow(distance(base[gap.name], noisy[gap.name]))
            hopeless = may_stop_early and count >= _FEWEST_RUNS and any(map(_plainly_unexplained, gaps))
            if hopeless or not _any_open(gaps):
                return

    def _judge(self, feeds: Feeds, a: Leaves, runs: int, worth_noise: WorthNoise | None) -> Judgement:
        try:
            b = self.optimized.run(feeds)
        except RuntimeFailure as failure:
            return Judgement(Verdict.DIFFERENT, Kind.RUNTIME_ERROR, f"only the optimized model fails: {failure}")
        if difference := structural_difference(a, b):
            if difference[0] is Kind.SHAPE and not self.settings.fixed_rule_only and self._shape_wavers(feeds, a, runs):
                return Judgement(Verdict.INCONCLUSIVE, message="rounding alone changes an output's shape")
            return Judgement(Verdict.DIFFERENT, *difference)
        gaps = self.gaps(a, b)
        broken = [(gap, gap.beyond(*fixed_rule(gap.a.dtype, self.settings.atol, self.settings.rtol))) for gap in gaps]
        breaks_the_rule = any(among.size for _, among in broken)
        if self.settings.fixed_rule_only:
            if breaks_the_rule:
                return pointing_at(
                    Verdict.DIFFERENT, Kind.VALUES, "the gap exceeds atol + rtol * |original|", broken, gaps
                )
        elif worth_noise(gaps, breaks_the_rule) if worth_noise else _any_open(gaps):
            self.explain(self.noise, feeds, a, gaps, runs)
            if _any_open(gaps) and (judgement := self._unexplained(feeds, a, b, gaps, runs, breaks_the_rule)):
                return judgement
        return self._agreement(gaps)

    def _agreement(self, gaps: Sequence[Gap]) -> Judgement:
        if all(side.runtime.provider.ieee for side in (self.original, self.optimized)) or self.settings.cross_provider:
            for message, suspects in (
                ("the outputs differ only where the original is NaN or Inf", [(gap, gap.aside) for gap in gaps]),
                ("a zero changed its sign", [(gap, gap.signs) for gap in gaps if self._same_kernels]),
            ):
                if any(among.size for _, among in suspects):
                    return pointing_at(Verdict.DRIFT, Kind.EDGE, message, suspects, gaps)
        widest = max((gap for gap in gaps if gap.a.size), key=lambda gap: gap.size.max(), default=None)
        if widest is None or widest.resolution is None:
            return Judgement(Verdict.EQUIVALENT, gap=float(widest.size.max()) if widest else 0.0, gaps=gaps)
        at = np.argmax(widest.size if widest.size.any() else widest.noise)
        return Judgement(Verdict.EQUIVALENT, gap=float(widest.size[at]), noise=float(widest.noise[at]), gaps=gaps)

    def _unexplained(
        self, feeds: Feeds, a: Leaves, b: Leaves, gaps: Sequence[Gap], runs: int, breaks_the_rule: bool
    ) -> Judgement | None:
        self.allow_run_to_run(feeds, a, b, gaps)
        if not _any_open(gaps):
            return None
        if self.noise.problem:
            if not breaks_the_rule:
                return None
            message = f"the outputs break the fixed rule, and noise cannot be measured: {self.noise.problem}"
            return pointing_at(Verdict.DIFFERENT, Kind.VALUES, message, [(gap, gap.open) for gap in gaps], gaps)
        suspects = [(gap, gap.open) for gap in gaps]
        beyond_rounding = pointing_at(Verdict.DIFFERENT, Kind.VALUES, "the gap is more than rounding", suspects, gaps)
        if self.edge_of(feeds):
            return beyond_rounding
        for probe in self._overflow_probes:
            if operator := probe.overflowing_operator(feeds):
                message = f"the outputs differ after {operator} overflows"
                return replace(beyond_rounding, verdict=Verdict.DRIFT, kind=Kind.EDGE, message=message)
        own_noise = [gap.noise.copy() for gap in gaps]
        self.explain(self.optimized_noise, feeds, b, gaps, runs)
        if _any_open(gaps):
            return _beyond_both(gaps)
        if self._persists_in_float64(feeds, suspects, own_noise):
            return replace(beyond_rounding, message="the gap is more than rounding: it stays in float64")
        message = "the optimized model rounds worse than the original" + ", as far as NaN or Inf" * (
            beyond_rounding.gap == np.inf
        )
        return replace(beyond_rounding, verdict=Verdict.DRIFT, kind=Kind.LESS_STABLE, message=message)

    def measure_run_to_run(self, feeds: Feeds) -> None:
        a, b = self.original.run(feeds), self.optimized.run(feeds)
        if not structural_difference(a, b):
            self.allow_run_to_run(feeds, a, b, self.gaps(a, b))

    def allow_run_to_run(self, feeds: Feeds, a: Leaves, b: Leaves, gaps: Sequence[Gap]) -> None:
        """Counts a side's own spread over repeated runs as noise."""
        sides = [(self.original, a), *([(self.optimized, b)] if self.settings.cross_provider else [])]
        self.run_to_run = self.run_to_run or 0.0
        for side, first in sides:
            for _ in range(NOISE_RUNS):
                again = side.run(feeds)
                if structural_difference(first, again) or all(identical(first[n], again[n]) for n in first):
                    break
                for gap in gaps:
                    moved = distance(first[gap.name], again[gap.name])
                    self.run_to_run = max(self.run_to_run, float(moved[np.isfinite(moved)].max(initial=0)))
                    gap.allow(moved)
                if not _any_open(gaps):
                    break

    def _persists_in_float64(self, feeds: Feeds, suspects: Sequence[tuple[Gap, Array]], noise: Sequence[Array]) -> bool:
        if narrowest_float(self.optimized.types) < narrowest_float(self.original.types):
            return False  # its weights were rounded for good, which lifting cannot undo
        a, b = self.lifted.run(feeds), self._optimized_lifted.run(feeds)
        if (
            a is None
            or b is None
            or structural_difference(a, b)
            or any(a[g.name].shape != g.a.shape for g, _ in suspects)
        ):
            return False
        for (gap, among), own in zip(suspects, noise, strict=True):
            lifted = distance(a[gap.name], b[gap.name])[among]
            # Constants that the rewrite folded stay rounded, which is worth as much as the original's noise.
            slack = MARGIN * own[among] + fixed_rule(gap.a.dtype)[1] * gap.magnitude(among)
            slack += _FLOAT64_NOISE * gap.noise[among]  # the float64 kernels round too
            if (lifted > np.maximum(gap.size[among] / _SHRINKS_IN_FLOAT64, slack)).any():
                return True
        return False

    def _needs_negative_zero(self, feeds: Feeds, runs: int) -> bool:
        cleaned = without_negative_zeros(feeds)
        try:
            return (
                cleaned is not None
                and self._judge(cleaned, self.original.run(cleaned), runs, None).kind is not Kind.VALUES
            )
        except RuntimeFailure:
            return False

    def _shape_wavers(self, feeds: Feeds, a: Leaves, runs: int) -> bool:
        runs = min(runs, _FEWEST_RUNS * 3) if self.costly else runs
        return any(structural_difference(base, noisy) for base, noisy in self._noisy_runs(self.noise, feeds, a, runs))

    def _noisy_runs(self, noise: Noise, feeds: Feeds, outputs: Leaves, runs: int) -> Iterator[tuple[Leaves, Leaves]]:
        base = noise.baseline(feeds, outputs)
        if base is None or noise.problem:
            return
        if not noise.operators:
            yield base, base
            return
        for _ in range(runs):
            if (noisy := noise.run(feeds)) is not None:
                yield base, noisy

    @cached_property
    def _same_kernels(self) -> bool:
        return self.original.runtime.provider == self.optimized.runtime.provider and self.original.function is None

    def _shared(self, side: Side, other: Side) -> set[str]:
        return shared_tensors(side, other) if self._same_kernels and side.runtime.provider.repeatable else set()

    @cached_property
    def _indices(self) -> set[str]:
        found: set[str] = set()
        for node in self.original.flat.proto.graph.node:
            passes_on = (op(node) in MOVES_FIRST_OPERAND or op(node) == "Cast") and node.input[0] in found
            found.update(name for at, name in enumerate(node.output) if passes_on or (op(node), at) in INDEX_OUTPUTS)
        return found

    @cached_property
    def _overflow_probes(self) -> list[OverflowProbe]:
        return [OverflowProbe(side) for side in (self.original, self.optimized)]

    @cached_property
    def _optimized_lifted(self) -> Lifted:
        return Lifted(self.optimized)


def _any_open(gaps: Sequence[Gap]) -> bool:
    return any(gap.open.size for gap in gaps)


def _plainly_unexplained(gap: Gap) -> bool:
    return bool(np.count_nonzero(gap.size[gap.open] > 3 * MARGIN * gap.noise[gap.open]) >= _MANY_ELEMENTS)


def beyond_rtol(gap: Gap) -> Array:
    """The open elements that even rtol, on top of their noise, does not cover."""
    slack = fixed_rule(gap.a.dtype)[1] * gap.magnitude(gap.open) + MARGIN * gap.noise[gap.open]
    return gap.open[~(gap.size[gap.open] <= slack)]


def _beyond_both(gaps: Sequence[Gap]) -> Judgement:
    large = [(gap, beyond_rtol(gap)) for gap in gaps]
    if any(among.size for _, among in large):
        return pointing_at(Verdict.DIFFERENT, Kind.VALUES, "the gap is more than rounding", large, gaps)
    message = "the gap is more than rounding, yet within rtol of the value"
    return pointing_at(Verdict.DRIFT, Kind.SMALL, message, [(gap, gap.open) for gap in gaps], gaps)
