"""Runs both whole graphs of a conversion, on the user's samples and on plain generated inputs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from equiv.advice import Flag
from equiv.decide import is_wiped_out
from equiv.errors import unknown_name
from equiv.graph.model import Model
from equiv.graph.signature import outputs
from equiv.inputs.dimensions import spanning
from equiv.inputs.expand import Example, plan, point_of
from equiv.inputs.recipe import Recipe, with_specials
from equiv.isolation.steps import announce
from equiv.ledger import Limitation
from equiv.lossy.codes import dtype_of
from equiv.lossy.flattening import Flattened, Flattening
from equiv.lossy.quality import Scorecard
from equiv.lossy.steps import continued, new_states
from equiv.observation import Discrepancy, Observation, Provenance, Symptom
from equiv.ops.demands import Role
from equiv.ops.tensors import HALF
from equiv.oracle.discrepancies import on_input, pointing_at
from equiv.oracle.gaps import Gap, Leaves, has_no_elements, structural_difference
from equiv.runtime.backend import RuntimeFailure
from equiv.search.conversion.survey import ScoredInput
from equiv.search.pair import Pair
from equiv.search.whole.rejections import Rejections
from equiv.text import counted
from equiv.tolerance import Feeds, is_float, widened
from equiv.verdict import Origin

# Each with whether it is typical. A costly model gets only the first few.
_RECIPES = (
    (Recipe("normal", "small"), True),
    (Recipe("normal", "large", pick=1), True),
    (Recipe("uniform", "large"), True),
    (Recipe("normal", "small", 1e3), False),
    (Recipe("positive", "ones"), False),
    (Recipe("normal", "longest"), False),
    (Recipe("zeros", "small"), False),
    (Recipe("normal", "odd"), True),
    (Recipe("normal", "small", 10.0), False),
    (Recipe("sparse", "unequal"), False),
    (Recipe("negative", "small", 3.0), False),
    (Recipe("normal", "large", pick=2), True),
    (Recipe("normal", "small", 0.1), False),
)
_FEWEST = 4  # of those, even on a costly model: the typical ones, and one that overflows
# A survey makes a dozen passes in NumPy over each tensor, so it can afford less than plain runs can.
_WORK_BUDGET, _LARGEST_BYTES = 3e10, 32e6
_ATTEMPTS_PER_INPUT = 4  # under --examples, for a model that rejects most


class Scoring:
    def __init__(self, pair: Pair, as_given: tuple[Model, Model]) -> None:
        self._pair, self._settings, self._domain, self._as_given = pair, pair.task.settings, pair.domain, as_given
        self._original, self._optimized, self._effort = pair.oracle.original, pair.oracle.optimized, pair.task.effort
        for target in filter(None, (key.rpartition(":")[0] for key in self._settings.budget)):
            if target not in self._original.outputs:
                raise unknown_name(f"output in {Flag.BUDGET}:", target, self._original.outputs)
        graph = self._optimized.graph
        has_halves = any(dtype_of(graph, name) == HALF for name in graph.live)
        self._origins = replace(pair.oracle.origins, computes_in_half=has_halves)
        self.card = Scorecard(self._original.graph, self._settings.budget, [e.output for e in self._domain.feedbacks])
        # A large generated input may still move what is constant on the typical ones, and those may be too few.
        self._flat_on_typical, self._flat_on_all = (Flattening(outputs(pair.task.original.proto)) for _ in range(2))
        self.rejections = Rejections(self._domain, ())
        self.refusals: list[Observation] = []  # the optimized model does not run
        self._spoilt: list[Observation] = []  # by NaN or Inf
        # The first typical input, with both graphs' outputs.
        self._shown: tuple[ScoredInput, Leaves, Leaves] | None = None
        self.examples = self.empty = self.steps = self.reshaped = 0
        self.sizes: dict[str, tuple[int, int]] = {}
        self.refused_samples: dict[int, str] = {}
        self._drawn = 0  # recipes
        self._has_samples = False  # that gave something to compare

    def inputs(self, *, typical_only: bool = False) -> Iterator[ScoredInput]:
        """Those for the layers. It scores each as it goes."""
        for entry, a in chain(self._samples(), self._generated(typical_only)):
            if (b := self._score(entry, a, entry.feeds)) is not None:
                yield entry
                if entry.is_typical and self._domain.feedbacks:
                    yield from self._steps(entry.feeds, a, b)
        for entry, a in self._masked() if not typical_only else ():
            self._score(entry, a, entry.feeds)

    def further_inputs(self) -> Iterator[ScoredInput]:
        """A few more, for as long as there is time."""
        found = filter(None, (self._generate(typical_only=False)[0] for _ in range(_FEWEST) if not self.refusals))
        return (entry for entry, a in found if self._score(entry, a, entry.feeds) is not None)

    @property
    def is_from_samples(self) -> bool:
        """Whether the quality is. Samples that give nothing to compare leave it to generated inputs."""
        return self._shown is not None and self._shown[0].provenance.origin is Origin.SAMPLE

    def observations(self) -> Iterator[Observation]:
        yield from self.refusals
        yield from self._spoilt
        yield from self._wiped_out()
        yield from self.over_budget()

    def over_budget(self) -> Iterator[Observation]:
        if breaches := self.card.breaches():
            more = f", and {len(breaches) - 1} more" if breaches[1:] else ""
            yield Observation.of(Symptom.OVER_BUDGET, breaches[0] + more)

    def limitations(self) -> Iterator[Limitation]:
        if self._effort.fills_the_time:
            yield Limitation(f"the time ended after {counted(self.examples, 'input')}", varies=True)

    def _wiped_out(self) -> Iterator[Observation]:
        if self._shown is None:
            return
        entry, a, b = self._shown

        def shown(flat: Flattened) -> Observation:
            name, message, symptom = flat.output, flat.message, Symptom.WIPED_OUT
            gaps = [Gap(name, a[name], b[name])] if name in a else []
            suspects = [(gap, np.intersect1d(gap.open, flat.places_in(gap.a.shape))) for gap in gaps]
            found = pointing_at(symptom, message, [s for s in suspects if s[1].size]) or Discrepancy(symptom, message)
            return on_input(Observation((found,), entry.provenance, part=self._as_given), entry.feeds)

        drowned = (
            Flattened(name, None, 0, f"output {name!r} is wiped out: its SQNR is {sqnr:z.1f} dB")
            for name, sqnr in self.card.sqnrs()
            if is_wiped_out(sqnr)
        )
        on_all = (flat._replace(message=f"over all inputs, {flat.message}") for flat in self._flat_on_all.flattened())
        for losses in (drowned, chain(self._flat_on_typical.flattened(), on_all)):
            # An output that is only what rounding leaves of the original's terms has nothing to lose.
            with_a_result = (flat for flat in losses if not self._pair.oracle.is_residue(entry.feeds, flat.output))
            yield from map(shown, islice(with_a_result, 1))

    def _input(self, feeds: Feeds, *, is_typical: bool, sample: str | None = None) -> ScoredInput:
        return ScoredInput(feeds, self._origins.of(feeds), is_typical, sample)

    def _samples(self) -> Iterator[tuple[ScoredInput, Leaves]]:
        names = self._domain.sample_names
        for at, feeds in enumerate(self._domain.samples):
            try:
                a = self._original.run(feeds)
            except RuntimeFailure as failure:
                self.refused_samples[at] = str(failure)
                continue
            yield self._input(dict(feeds), is_typical=True, sample=names[at] if names else None), a

    def _generated(self, typical_only: bool) -> Iterator[tuple[ScoredInput, Leaves]]:
        work, wanted = 0.0, self._settings.examples or 0
        self._has_samples = self.is_from_samples
        if typical_only and self._has_samples:
            return
        for at in range(self._effort.generated_inputs if self._domain.ports else 1):
            is_planned = at < _FEWEST or (at < self._effort.conversion_rounds * len(_RECIPES) and work < _WORK_BUDGET)
            is_owed = self.examples < wanted and at < _ATTEMPTS_PER_INPUT * wanted
            if self.refusals or not (is_planned or is_owed):
                return
            found, cost = self._generate(typical_only=typical_only)
            work += cost
            if found:
                yield found

    def _generate(self, *, typical_only: bool) -> tuple[tuple[ScoredInput, Leaves] | None, float]:
        """The next input with the original's outputs, if it accepts one, and the work of a run."""
        at, self._drawn = self._drawn, self._drawn + 1
        recipe, is_typical = _RECIPES[at % len(_RECIPES)]
        example, cost = self._affordable(replace(recipe, seed=(self._settings.seed << 32) + at))
        if (is_typical or not typical_only) and (found := self.rejections.first_accepted(example, self._run_attending)):
            return (self._input(found[0], is_typical=is_typical and not self._has_samples), found[1]), cost
        return None, cost

    def _masked(self) -> Iterator[tuple[ScoredInput, Leaves]]:
        """A row of nothing but padding, and the special values. What they give is arbitrary, but must stay finite."""
        values, seed = self._domain.values, self._settings.seed << 32
        masks = [name for name, accepted in values.items() if accepted.role is Role.MASK and not accepted.extents]

        def run_padded(feeds: Feeds) -> Leaves:
            for mask in (feeds[name] for name in masks if np.ndim(feeds.get(name, 0))):
                mask[(0,) * (mask.ndim - 1)] = 0
            return self._original.run(feeds)

        runs = [(recipe, self._original.run) for recipe in with_specials(entry.specials for entry in values.values())]
        runs += [(Recipe(), run_padded)] if masks else []
        for recipe, run in runs[: self._effort.generated_inputs] if not self.refusals else ():
            if found := self.rejections.first_accepted(self._affordable(replace(recipe, seed=seed))[0], run):
                yield self._input(found[0], is_typical=False), found[1]

    def _affordable(self, recipe: Recipe) -> tuple[Example, float]:
        for sizes in (recipe.sizes, "small", "ones"):
            example = plan(replace(recipe, sizes=sizes), self._domain)
            trace = self._original.graph.trace_at(example.point)
            if (
                trace.work <= _WORK_BUDGET / (2 if sizes == "longest" else _FEWEST)
                and trace.largest_bytes <= _LARGEST_BYTES
            ):
                break
        return example, trace.work

    def _run_attending(self, feeds: Feeds) -> Leaves:
        """Opens the first position of each mask, since one that may attend to nothing gets an arbitrary result."""
        for name, mask in feeds.items():
            if self._domain.values[name].role is Role.MASK and np.ndim(mask):
                mask[..., :1] = 1
        return self._original.run(feeds)

    def _steps(self, feeds: Feeds, a: Leaves, b: Leaves) -> Iterator[ScoredInput]:
        """Each graph carries its own cache, so losses add up as they do in use. Both get the original's tokens."""
        own = feeds
        for step in range(self._effort.decoding_steps):
            feeds = continued(self._domain, feeds, a)
            own = feeds | {entry.input: own[entry.input] for entry in self._domain.feedbacks}
            own |= new_states(self._domain, b)
            try:
                a = self._original.run(feeds)
            except RuntimeFailure:
                return
            entry = ScoredInput(
                feeds, Provenance(Origin.EVERYDAY), is_typical=True
            )  # however large the state has grown
            if (following := self._score(entry, a, own)) is None:
                return
            b, self.steps = following, self.steps + 1
            if not step:
                yield entry

    def _score(self, entry: ScoredInput, a: Leaves, feeds: Feeds) -> Leaves | None:
        """The optimized graph's outputs. None if it fails, or if there is nothing to compare."""
        announce("attempt", (0, self.examples, feeds))
        try:
            b = self._optimized.run(feeds)
        except RuntimeFailure as failure:
            message = f"only the optimized model fails: {failure}"
            self.refusals.append(on_input(Observation.of(Symptom.REFUSED, message, entry.provenance), feeds))
            return None
        finally:
            announce("attempt", None)
            self.examples += 1
        self.sizes = spanning(self.sizes, point_of(feeds, self._domain))
        if structural_difference(a, b):  # the layers tell whether that is by a fault, or by a loss before a threshold
            self.reshaped += entry.is_typical
            return b
        if has_no_elements(feeds, a) or _is_all_nan(a):
            self.empty += 1
            return None
        compared = [{name: v for name, v in side.items() if name not in self._pair.oracle.ignored} for side in (a, b)]
        self._flat_on_all.add(*compared)
        if entry.is_typical:
            self._flat_on_typical.add(*compared)
            self.card.add(*compared)
            self._shown = self._shown or (entry, a, b)
        self._note_what_is_not_finite(entry, a, b, feeds)
        return b

    def _note_what_is_not_finite(self, entry: ScoredInput, a: Leaves, b: Leaves, feeds: Feeds) -> None:
        floats = [name for name, value in a.items() if is_float(value.dtype)]
        lost = {name: np.flatnonzero(np.isfinite(widened(a[name])) > np.isfinite(widened(b[name]))) for name in floats}
        suspects = [(Gap(name, a[name], b[name]), among) for name, among in lost.items() if among.size]
        found = pointing_at(Symptom.OVERFLOWS, "only the optimized model gives NaN or Inf", suspects)
        is_new = all(seen.provenance != entry.provenance for seen in self._spoilt)
        if found and (is_new or entry.provenance.origin is Origin.SAMPLE):  # each sample is to be named
            self._spoilt.append(on_input(Observation((found,), entry.provenance), feeds))


def _is_all_nan(results: Leaves) -> bool:
    return bool(results) and all(is_float(v.dtype) and v.size and np.isnan(widened(v)).all() for v in results.values())
