"""Measures the gap between two graphs on one input, and what accounts for it. docs/internals/oracle.md explains it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from equiv.advice import Flag
from equiv.effort import NoisePlan
from equiv.inputs.origins import Origins
from equiv.observation import Discrepancy, Observation, Oddity, Provenance, Symptom
from equiv.ops import RECORDS, record_of
from equiv.ops.call import op
from equiv.oracle.closeness import presume_rounding
from equiv.oracle.discrepancies import Suspects, on_input, pointing_at, widest
from equiv.oracle.gaps import MARGIN, Gap, Leaves, distance, has_no_elements, identical, rms, structural_difference
from equiv.oracle.jitter import ModuleNoise
from equiv.oracle.latitude import Latitude
from equiv.oracle.lift import Lifted, has_half_constants
from equiv.oracle.noise import Noise
from equiv.oracle.not_finite import where_the_original_is_not_finite
from equiv.oracle.padding import MaskedPositions
from equiv.oracle.plainer import without_negative_indices, without_negative_zeros
from equiv.oracle.side import Side
from equiv.oracle.static import made_static
from equiv.oracle.taint import Taint
from equiv.runtime.backend import NeedsAConstant, RuntimeFailure
from equiv.settings import Settings
from equiv.source.stub import is_a_stub
from equiv.tolerance import Feeds, fixed_rule, is_float, widened
from equiv.verdict import Origin

# Given the gaps and whether they break the fixed rule: whether to measure noise.
WorthNoise = Callable[[Sequence[Gap], bool], bool]

# On a costly model, this many elements far beyond their noise after a few runs will not be explained by more.
_FEWEST_RUNS, _MANY_ELEMENTS = 4, 64
_VERY_FAR = 1000  # nor will one element: four runs all move it a thousandth of their reach with odds of 1e-12
_SHRINKS_IN_FLOAT64 = 10  # rounding shrinks by 2**29, and a fault not at all
_FLOAT64_NOISE = 2.0**-29 * 1000  # of float32's, with room, since one noisy run may move an element little
_RESIDUE = 1e-3  # of its noise, below which an exact result is only what terms that cancel leave
_MOST_SHARED = 1e-3  # of a tensor's size; a larger error of one element is a flipped step, and its own
_BEYOND = "the results differ by more than rounding can explain"
_OVER_TOLERANCE = "the results differ by more than atol + rtol * |original|"
_OPEN = "the specification leaves the original's result open"
_LEFT_OPEN = "the outputs differ after a result that ONNX leaves open, such as an integer that overflows"
_OF_VALUES = (Symptom.UNEXPLAINED, Symptom.BEYOND_TOLERANCE, Symptom.NOT_FINITE, Symptom.CONSTANT_LOST)


class Comparison(NamedTuple):
    observation: Observation
    gaps: Sequence[Gap] = ()


class _Run(NamedTuple):
    """One input, and the original's outputs."""

    feeds: Feeds
    provenance: Provenance
    outputs: Leaves
    noisy_runs: int


@dataclass(eq=False)
class Oracle:
    original: Side
    optimized: Side
    settings: Settings
    plan: NoisePlan = field(default_factory=NoisePlan)
    origins: Origins = field(default_factory=Origins)
    padding: MaskedPositions = field(default_factory=MaskedPositions)
    table_rows: Mapping[str, int] = field(default_factory=dict)  # of the inputs that only index constant tables
    ignored: Collection[str] = ()  # of these outputs only the shape and the type are compared
    work_of: Callable[[Feeds], float] = lambda feeds: 0
    run_to_run: float | None = None

    def __post_init__(self) -> None:
        self._taint, self._lifted = cache(Taint), cache(Lifted)

    @cached_property
    def noise(self) -> Noise | ModuleNoise:
        return self._noise_of(self.original, self.optimized)

    @cached_property
    def _optimized_noise(self) -> Noise | ModuleNoise:
        return self._noise_of(self.optimized, self.original)

    def _noise_of(self, side: Side, other: Side) -> Noise | ModuleNoise:
        if is_a_stub(side.model):
            return ModuleNoise(side)
        return Noise(side, other if self._same_bits else None, is_across_runtimes=self.settings.cross_provider)

    def compare(
        self, feeds: Feeds, a: Leaves | None = None, *, runs: int | None = None, worth_noise: WorthNoise | None = None
    ) -> Comparison:
        """`a` is what the original gives; if it is not given, RuntimeFailure says that the original rejects the input.

        Without `worth_noise`, noise is measured on any input with a gap.
        """
        outputs = self.original.run(feeds) if a is None else a
        run = _Run(feeds, self.origins.of(feeds), outputs, runs or self.plan.runs)
        earlier = self.optimized.history
        found, gaps = self._measure(run, worth_noise)
        if not found and run.provenance.origin is Origin.SAMPLE and has_no_elements(feeds, outputs):
            found = [Discrepancy(Symptom.NO_RESULT, "the sample has no elements")]
        elif found and self._is_invalid_input(feeds):
            found, gaps = [Discrepancy(Symptom.NO_RESULT, _OPEN)], []
        observation = Observation(tuple(found), run.provenance, widest(gaps))
        if not found:
            return Comparison(observation, gaps)
        provenance = run.provenance._replace(oddity=run.provenance.oddity or self._hidden_oddity(run, found))
        observation = replace(observation, provenance=provenance, earlier=earlier, on_cpu=self._observed_on_cpu(run))
        return Comparison(on_input(observation, feeds), gaps)

    def is_residue(self, feeds: Feeds, name: str) -> bool:
        """Whether the output is only what rounding leaves of terms that cancel."""
        exact, outputs, noisy = self._lifted(self.original).run(feeds), self.original.run(feeds), self.noise.run(feeds)
        if exact is None or noisy is None or name not in exact or structural_difference(outputs, noisy):
            return False
        return rms(np.abs(widened(exact[name]))) <= _RESIDUE * rms(distance(outputs[name], noisy[name]))

    def spread(self, side: Side, feeds: Feeds, first: Leaves, gaps: Sequence[Gap] = ()) -> bool:
        """Whether the side fails to repeat itself. How far it strays counts as noise for `gaps`."""
        self.run_to_run = self.run_to_run or 0.0
        for count in range(self.plan.runs):
            again = side.run(feeds)
            if structural_difference(first, again) or all(identical(first[name], again[name]) for name in first):
                return bool(count)
            moved = {name: distance(first[name], again[name]) for name in first}
            self.run_to_run = max(self.run_to_run, *(float(m[np.isfinite(m)].max(initial=0)) for m in moved.values()))
            for gap in gaps:
                gap.allow(moved[gap.name])
            if not _any_open(gaps):
                break
        return True

    def _measure(self, run: _Run, worth_noise: WorthNoise | None) -> tuple[list[Discrepancy], list[Gap]]:
        try:
            b = self.optimized.run(run.feeds)
        except RuntimeFailure as failure:
            if isinstance(failure, NeedsAConstant) and self.settings.cross_provider:
                return [Discrepancy(Symptom.NO_RESULT, "this provider cannot feed an input that has a default")], []
            fixed = not self.original.function and made_static(self.original.graph, self.optimized.graph, run.feeds)
            if fixed:
                return [Discrepancy(Symptom.OTHER_INTERFACE, fixed)], []
            return [self._unless_undefined(run, Symptom.REFUSED, f"only {self._suspect} fails: {failure}")], []
        if difference := structural_difference(run.outputs, b):
            if difference[0] is Symptom.OTHER_SHAPE and self._shape_wavers(run):
                return [Discrepancy(Symptom.NO_RESULT, "rounding alone changes an output's shape")], []
            return [self._unless_undefined(run, *difference)], []
        gaps = [
            Gap(name, value, b[name], is_index=name in self._indices)
            for name, value in run.outputs.items()
            if name not in self.ignored
        ]
        share = 0 if self.settings.fixed_rule_only else self.plan.presumed_rounding
        is_presumed = bool(share) and presume_rounding(gaps, share)
        broken = [(gap, gap.beyond(*fixed_rule(gap.a.dtype, self.settings.atol, self.settings.rtol))) for gap in gaps]
        breaks_the_rule = any(among.size for _, among in broken)
        found: list[Discrepancy | None] = []
        if self.settings.fixed_rule_only:
            found.append(pointing_at(Symptom.BEYOND_TOLERANCE, _OVER_TOLERANCE, broken))
        elif not is_presumed and (worth_noise(gaps, breaks_the_rule) if worth_noise else _any_open(gaps)):
            self._explain(self.noise, run, run.outputs, gaps)
            if _any_open(gaps):
                found += self._beyond_noise(run, b, gaps, breaks_the_rule)
        if any(gap.aside.size for gap in gaps):
            taint, must_keep_nan = self._taint(self.original), not self.settings.cross_provider
            found += where_the_original_is_not_finite(taint, run.feeds, run.provenance, gaps, must_keep_nan)
        if self._same_kernels:
            found.append(pointing_at(Symptom.ZERO_SIGN, "a zero changed its sign", [(gap, gap.signs) for gap in gaps]))
        return list(filter(None, found)), gaps

    def _unless_undefined(self, run: _Run, symptom: Symptom, message: str) -> Discrepancy:
        if symptom is not Symptom.OTHER_TYPE:
            undefined = self._taint(self.original).of_undefined(run.feeds)
            has_latitude = self.settings.cross_provider and self._latitude.reached(run.feeds) is None
            if has_latitude or any(mask.any() for mask in undefined.values()):
                return Discrepancy(Symptom.NO_RESULT, _OPEN)
        return Discrepancy(symptom, message)

    def _explain(self, noise: Noise | ModuleNoise, run: _Run, outputs: Leaves, gaps: Sequence[Gap]) -> None:
        """Closes the elements that noise moves as far as they differ."""
        # A flipped quantization step moves many elements at once, and only some runs flip it.
        may_stop_early = not any(RECORDS[name].steps for name in noise.operators if name in RECORDS)
        measured: Counter[str] = Counter()  # a run in which noise changed an output's shape says nothing of it
        for count, (base, noisy) in enumerate(noise.runs(run.feeds, outputs, run.noisy_runs), 1):
            for gap in gaps:
                if (gap.open.size or count == 1) and gap.name in noisy and noisy[gap.name].shape == gap.a.shape:
                    gap.allow(distance(base[gap.name], noisy[gap.name]))
                    gap.allow_stragglers(self.plan.straggler_row)
                    measured[gap.name] += 1
            hopeless = may_stop_early and any(_plainly_unexplained(gap, measured[gap.name]) for gap in gaps)
            if not _any_open(gaps) or (hopeless and self.work_of(run.feeds) >= self.plan.patient_work):
                return

    def _beyond_noise(
        self, run: _Run, b: Leaves, gaps: Sequence[Gap], breaks_the_rule: bool
    ) -> Iterator[Discrepancy | None]:
        """Each cause takes only the elements that it covers."""
        self.spread(self.original, run.feeds, run.outputs, gaps)
        _close(gaps, self._taint(self.original).of_undefined(run.feeds))
        if self.settings.cross_provider and _any_open(gaps):
            yield pointing_at(Symptom.LEFT_OPEN, _LEFT_OPEN, _close(gaps, self._latitude.reached(run.feeds) or {}))
        if self.original.function and self.original.function.uses_torch and _any_open(gaps):
            _close(gaps, self._taint(self.original).of_ties(run.feeds))
            self._allow_the_modules_rounding(run, gaps)
        if self.noise.problem:
            message = (
                f"the results are beyond the default tolerance, and rounding cannot be measured: {self.noise.problem}"
            )
            yield pointing_at(Symptom.BEYOND_TOLERANCE, message, _open(gaps)) if breaks_the_rule else None
            return
        if run.provenance.oddity:  # that is cause enough
            yield pointing_at(Symptom.UNEXPLAINED, _BEYOND, _open(gaps))
            return
        yield from self._at_padding(run, gaps)
        yield from self._after_nan_or_inf(run, gaps)
        if not _any_open(gaps):
            return
        large, own_noise = [(gap, gap.beyond_rtol()) for gap in gaps], {gap.name: gap.noise.copy() for gap in gaps}
        if not any(among.size for _, among in large):
            yield pointing_at(
                Symptom.WITHIN_RTOL, f"{_BEYOND}, though only in their last digits (within rtol)", _open(gaps)
            )
            return
        # What the optimized graph draws at random is not its rounding.
        if not self.spread(self.optimized, run.feeds, b) or self.settings.cross_provider:
            self._explain(self._optimized_noise, run, b, gaps)
        unexplained = [(gap, gap.beyond_rtol()) for gap in gaps]
        if any(among.size for _, among in unexplained):
            yield from self._by_finiteness(unexplained, Symptom.UNEXPLAINED, _BEYOND, Symptom.NOT_FINITE)
            return
        symptom, message = self._in_float64(run.feeds, large, own_noise)
        for gap, among in large:  # the report sets the gap against the original's noise
            gap.noise[among] = own_noise[gap.name][among]
        yield from self._by_finiteness(large, symptom, message, Symptom.OVERFLOWS)

    def _by_finiteness(
        self, suspects: Suspects, symptom: Symptom, message: str, if_not_finite: Symptom, cause: str = ""
    ) -> Iterator[Discrepancy | None]:
        """One discrepancy for the elements that the optimized graph makes NaN or Inf, and one for the rest."""
        parts = [(gap, among, gap.is_finite(among)) for gap, among in suspects]
        lost = f"only {self._suspect} gives NaN or Inf{', ' if cause else ''}{cause}"
        yield pointing_at(if_not_finite, lost, [(gap, among[~is_finite]) for gap, among, is_finite in parts])
        yield pointing_at(symptom, message, [(gap, among[is_finite]) for gap, among, is_finite in parts])

    def _allow_the_modules_rounding(self, run: _Run, gaps: Sequence[Gap]) -> None:
        """PyTorch rounds where the export's noise does not, as in the coordinates of an interpolation."""
        exact = self._lifted(self.original).run(run.feeds) or {}
        for gap in (
            gap for gap in gaps if gap.name in exact and is_float(gap.a.dtype) and exact[gap.name].shape == gap.a.shape
        ):
            own = np.nan_to_num(distance(gap.a, exact[gap.name]), posinf=0)
            # The export's error is as large, but at other elements.
            gap.allow(
                np.maximum(own, min(own.max(initial=0), _MOST_SHARED * rms(np.nan_to_num(gap.magnitude(), posinf=0))))
            )

    def _at_padding(self, run: _Run, gaps: Sequence[Gap]) -> Iterator[Discrepancy | None]:
        for gap in gaps:
            if gap.open.size and (found := self.padding.of(run.feeds, gap.name, gap.a.shape)):
                mask, is_padding = found
                message = f"the outputs differ at positions that {mask!r} marks as padding"
                closed = _close([gap], {gap.name: is_padding & np.isfinite(gap.size)})
                yield pointing_at(Symptom.AT_PADDING, message, closed)

    def _after_nan_or_inf(self, run: _Run, gaps: Sequence[Gap]) -> Iterator[Discrepancy | None]:
        """The elements that an overflow inside either graph reaches, or that depend on where a NaN is sorted."""
        feeds = run.feeds
        for side in (self.original, self.optimized):
            if not _any_open(gaps):
                return
            taint = self._taint(side)
            spoilt = taint.spoilt(feeds) or []
            if overflows := [entry for entry in spoilt if entry.overflowed]:
                reached = _close(gaps, taint.of_spoilt(feeds, overflows))
                cause = f"after {op(overflows[0].node)} overflows"
                symptom = Symptom.AFTER_OLD_OVERFLOW if side is self.original else self._of_an_overflow(feeds, reached)
                message = f"the outputs differ {cause}"
                yield from self._by_finiteness(reached, symptom, message, Symptom.OVERFLOWS, cause)
            may_hold_nan = spoilt or run.provenance.has_nan_or_inf or self.settings.cross_provider
            if side is self.original and may_hold_nan and _any_open(gaps):
                message = "the outputs differ where the original sorts or compares a NaN"
                yield pointing_at(Symptom.NAN_ORDERED, message, _close(gaps, taint.of_unordered(feeds)))

    def _of_an_overflow(self, feeds: Feeds, reached: Suspects) -> Symptom:
        """In the optimized graph, where it leaves finite values. It is lost precision unless float64 has it too."""
        finite = [(gap, among[np.isfinite(gap.size[among])]) for gap, among in reached]
        stays = any(among.size for _, among in finite) and self._stays_in_float64(feeds, finite, {})
        return Symptom.AFTER_NEW_OVERFLOW if stays else Symptom.GONE_IN_FLOAT64

    def _in_float64(self, feeds: Feeds, suspects: Suspects, own_noise: Leaves) -> tuple[Symptom, str]:
        """Of a gap that only the optimized graph's own noise covers."""
        # One graph on two providers is the same in float64.
        stays = False if self.settings.cross_provider else self._stays_in_float64(feeds, suspects, own_noise)
        if stays:
            return Symptom.UNEXPLAINED, f"{_BEYOND}, and they still differ in float64"
        if stays is not None:
            return Symptom.GONE_IN_FLOAT64, f"{self._suspect} loses more to rounding than {self._standard} does"
        if all((gap.size[among] <= fixed_rule(gap.a.dtype)[1] * rms(gap.magnitude())).all() for gap, among in suspects):
            return Symptom.WITHIN_RTOL, f"{_BEYOND}, though only slightly for a tensor of that size (within rtol)"
        doubt = f"the results differ, perhaps only since {self._suspect} loses more to rounding"
        advice = f"say what is acceptable with {Flag.ATOL} and {Flag.RTOL}, or narrow {Flag.RANGE}"
        return Symptom.NO_FLOAT64, f"{doubt}, and the models do not run in float64, which would tell; {advice}"

    def _stays_in_float64(self, feeds: Feeds, suspects: Suspects, own_noise: Leaves) -> bool | None:
        """None if the graphs do not run there. `own_noise` is the original's, where the gaps hold both graphs'."""
        a, b = self._lifted(self.original).run(feeds), self._lifted(self.optimized).run(feeds)
        if a is None or b is None or structural_difference(a, b):
            return None
        if any(a[gap.name].shape != gap.a.shape for gap, _ in suspects):
            return None
        # Constants that the rewrite folded or narrowed stay rounded, which lifting cannot undo.
        narrowed = has_half_constants(self.optimized.graph) and not has_half_constants(self.original.graph)
        for gap, among in suspects:
            both, own = gap.noise[among], own_noise.get(gap.name, gap.noise)[among]
            slack = MARGIN * (both if narrowed and is_float(gap.a.dtype) else own)
            slack += fixed_rule(gap.a.dtype)[1] * gap.magnitude(among) + _FLOAT64_NOISE * both
            left = distance(a[gap.name], b[gap.name])[among]
            if (left > np.maximum(gap.size[among] / _SHRINKS_IN_FLOAT64, slack)).any():
                return True
        return False

    def _hidden_oddity(self, run: _Run, found: Sequence[Discrepancy]) -> Oddity | None:
        """What is odd about an input only if the gap goes without it."""
        symptoms = {entry.symptom for entry in found}
        if run.provenance.origin is Origin.SAMPLE:
            return None
        if Symptom.REFUSED in symptoms:
            oddity, plainer = Oddity.NEGATIVE_INDEX, without_negative_indices(run.feeds, self.table_rows)
        elif not symptoms.isdisjoint(_OF_VALUES):
            oddity, plainer = Oddity.NEGATIVE_ZERO, without_negative_zeros(run.feeds)
        else:
            return None
        with contextlib.suppress(RuntimeFailure):
            if plainer:
                again, _ = self._measure(run._replace(feeds=plainer, outputs=self.original.run(plainer)), None)
                if not any(entry.symptom in (Symptom.REFUSED, *_OF_VALUES) for entry in again):
                    return oddity
        return None

    def _is_invalid_input(self, feeds: Feeds) -> bool:
        """Other providers make something up where the CPU refuses, as for an index out of range."""
        try:
            if (on_cpu := self.original.on_cpu) and on_cpu is not self.original:
                on_cpu.run(feeds)
        except RuntimeFailure:
            return True
        return False

    def _observed_on_cpu(self, run: _Run) -> Observation | None:
        """Only for a provider whose kernels lose NaN, Inf or a zero's sign."""
        if self.settings.cross_provider or self.optimized.runtime.provider.traits.ieee:
            return None
        try:
            return self._on_cpu.compare(run.feeds).observation if self._on_cpu else Observation()
        except RuntimeFailure:
            return Observation()

    @cached_property
    def _on_cpu(self) -> "Oracle | None":
        original, optimized = self.original.on_cpu, self.optimized.on_cpu
        return replace(self, original=original, optimized=optimized) if original and optimized else None

    def _shape_wavers(self, run: _Run) -> bool:
        if self.settings.fixed_rule_only:
            return False
        noisy_runs = self.noise.runs(run.feeds, run.outputs, min(run.noisy_runs, self.plan.shape_runs))
        return any(structural_difference(base, noisy) for base, noisy in noisy_runs)

    @cached_property
    def _latitude(self) -> Latitude:
        return Latitude(self.original)

    @property
    def _suspect(self) -> str:
        return "this provider" if self.settings.cross_provider else "the optimized model"

    @property
    def _standard(self) -> str:
        return "the CPU" if self.settings.cross_provider else "the original"

    @cached_property
    def _same_kernels(self) -> bool:
        return self.original.runtime.provider == self.optimized.runtime.provider and self.original.function is None

    @property
    def _same_bits(self) -> bool:
        return self._same_kernels and self.original.runtime.provider.traits.repeatable

    @cached_property
    def _indices(self) -> set[str]:
        found: set[str] = set()
        for node in self.original.graph.nodes:
            record = record_of(node)
            passes_on = 0 in record.carries and node.input[0] in found
            found.update(name for at, name in enumerate(node.output) if passes_on or at in record.positions)
        return found


def _open(gaps: Sequence[Gap]) -> Suspects:
    return [(gap, gap.open) for gap in gaps]


def _any_open(gaps: Sequence[Gap]) -> bool:
    return any(gap.open.size for gap in gaps)


def _plainly_unexplained(gap: Gap, runs: int) -> bool:
    """By chance, one run leaves a sixth of the elements this far behind a gap that is as large as their noise."""
    size, noise = gap.size[gap.open], gap.noise[gap.open]
    far = size > 3 * MARGIN * noise
    if runs < _FEWEST_RUNS:
        return bool(np.count_nonzero(far & (noise > 0)) >= max(_MANY_ELEMENTS, 0.75 * gap.a.size))
    return bool(np.count_nonzero(far) >= _MANY_ELEMENTS or ((size > _VERY_FAR * noise) & (noise > 0)).any())


def _close(gaps: Sequence[Gap], reached: Leaves) -> Suspects:
    """Returns the elements that it closed."""
    closed = []
    for gap in (gap for gap in gaps if len(reached.get(gap.name, ())) == gap.a.size > 0):
        covered = reached[gap.name][gap.open]
        closed.append((gap, gap.open[covered]))
        gap.open = gap.open[~covered]
    return closed
