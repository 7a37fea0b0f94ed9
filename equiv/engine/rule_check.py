"""Applies one rule to each form of its pattern, and checks each pair that this makes."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from equiv.advice import Flag
from equiv.decide import decide_rule
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.candidates import fired_on
from equiv.engine.causes import effect_of
from equiv.engine.form_check import NAME, CheckedForm, FormCheck
from equiv.errors import EquivError
from equiv.fuzz.forms.condition import Judged, condition
from equiv.fuzz.forms.extent import extent_of, narrowings_of
from equiv.fuzz.forms.traits import is_generic
from equiv.fuzz.forms.walk import Walk
from equiv.fuzz.guide import hints_of
from equiv.fuzz.patterns import patterns_of
from equiv.graph.hashes import digest, structure
from equiv.graph.model import Model
from equiv.isolation.worker import InProcess, Worker, WorkerFailed
from equiv.ops.tensors import FLOAT
from equiv.optimizers.family import Pipeline
from equiv.runtime.providers import Provider, Runtime
from equiv.settings import Settings
from equiv.text import counted
from equiv.verdict import Item, Kind, Origin, Result, Verdict

# Once a rule is refuted, further forms only sharpen its condition, which seldom moves after so many.
_FORMS_ONCE_REFUTED = 180
_OUT_OF_TIME = f"the time ended before all of its forms were tried; raise {Flag.TIME}"
_NO_PATTERN = "it has no pattern that equiv can read; `equiv fuzz` can test it"


class RuleOutcome(NamedTuple):
    result: Result
    diagnosis: Diagnosis | None = None


class RuleCheck:
    def __init__(
        self, rule: Pipeline, provider: Provider, settings: Settings, folder: Path, examples: Sequence[ModelProto]
    ) -> None:
        self._rule, self._runtime = rule, Runtime(provider, settings.custom_ops)
        self._settings, self._folder, self._examples = settings, folder, examples
        self._tried = 0
        self._forms = FormCheck(rule, self._runtime, settings)

    def run(self, worker: Worker, seconds: float | None = None) -> RuleOutcome:
        tried: list[CheckedForm] = []
        walk = self._walk(worker)
        lack = self._go_through(walk, worker, tried, seconds) if walk else _NO_PATTERN
        checked = [entry for entry in tried if entry.counts(self._settings.strict)]
        wrong = sorted((entry for entry in checked if self._is_wrong(entry)), key=_complexity)
        right = [entry for entry in checked if not self._is_wrong(entry)]
        result = decide_rule([entry.result for entry in (*wrong, *right)], lack, self._settings)
        forms = [entry.form for entry in checked]
        result = replace(result, notes=(*extent_of(forms), *self._rule.notes), graphs=self._tried, fired=len(checked))
        result = replace(result, model=NAME, pass_=self._rule.label, provider=self._runtime.provider.name)
        if wrong:
            others = [entry for entry in tried if not self._is_wrong(entry)]
            return self._refuted(worker, result, wrong, others, is_cut_short=lack == _OUT_OF_TIME)
        limits, notes = () if lack else tuple(narrowings_of(forms)), result.notes
        if forms and walk and walk.needed_examples:
            limits += ("it fired on no generated form, so its forms are variations of the corpus's models",)
        if unproved := next((entry for entry in right if not entry.result.proof), None):
            limits += ("since one form was not proved, only a selection of the combinations of shapes was tried",)
            notes += (f"for one of the forms, {unproved.ledger.unproved or 'no proof was tried'}",)
        return RuleOutcome(replace(result, limits=limits, notes=notes))

    def _walk(self, worker: Worker) -> Walk | None:
        caller, stages = InProcess() if self._rule.in_process else worker, self._rule.stages
        try:
            patterns = caller.call(patterns_of, stages, timeout=self._settings.timeout)
            hints = caller.call(hints_of, stages, timeout=self._settings.timeout)
        except WorkerFailed as failure:
            raise EquivError(f"{self._rule.label}: reading its pattern, the worker {failure}") from None
        return Walk(patterns, hints.numbers, self._examples) if patterns else None

    def _go_through(self, walk: Walk, worker: Worker, checked: list[CheckedForm], seconds: float | None) -> str | None:
        """Returns why some forms were left out, if any were."""
        start, left = time.monotonic(), _FORMS_ONCE_REFUTED
        is_refuted = False
        for offer in walk:
            if seconds and time.monotonic() > start + seconds:
                return _OUT_OF_TIME
            model = Model(offer.model, self._folder)
            candidate, _ = fired_on(worker, self._rule, model, self._runtime, self._settings.timeout)
            self._tried += 1
            walk.fired = candidate is not None
            entry = candidate and self._forms.check(worker, offer, model, candidate)
            if not entry:
                continue
            checked.append(entry)
            if not entry.counts(self._settings.strict):
                continue
            walk.wants_every_shape &= bool(entry.result.proof)
            if self._is_wrong(entry) and not is_refuted:
                walk.look_closer(entry.form)
            is_refuted |= self._is_wrong(entry)
            left -= is_refuted and not self._settings.has_a_baseline  # which must hide nothing
            if not left or (candidate and candidate.applied.timed_out):  # a rule that loops would do so on each form
                break
        return walk.beyond_reach

    def _is_wrong(self, entry: CheckedForm) -> bool:
        return entry.result.fails(self._settings.strict)

    def _refuted(
        self,
        worker: Worker,
        whole: Result,
        wrong: Sequence[CheckedForm],
        right: Sequence[CheckedForm],
        *,
        is_cut_short: bool,
    ) -> RuleOutcome:
        result, diagnosis = self._forms.diagnosed(worker, wrong[0])
        settled = [entry for entry in right if entry.result.verdict is not Verdict.INCONCLUSIVE]
        by_effect = defaultdict(list)
        for entry in wrong:
            by_effect[effect_of(entry.result)].append(_judged(entry))
        found = None if is_cut_short else condition(by_effect, list(map(_judged, settled)))
        limits = (f"it has no condition, since {_OUT_OF_TIME}",) if is_cut_short else ()
        key = digest(sorted([structure(model.proto) for model in entry.models] for entry in wrong))
        item = Item(result.verdict, key, found or counted(len(wrong), "wrong form"))
        counts = {name: getattr(whole, name) for name in ("forms", "graphs", "fired", "examples")}
        # What narrowed the check of one form says nothing of the rule.
        notes = tuple(dict.fromkeys((*(note for note in result.notes if note not in result.limits), *whole.notes)))
        result = replace(diagnosis.retold(result) if diagnosis else result, sizes={})
        return RuleOutcome(
            replace(result, condition=found, limits=limits, items=(item,), notes=notes, **counts), diagnosis
        )


def _judged(entry: CheckedForm) -> Judged:
    return Judged(entry.traits, is_generic(entry.form))


def _complexity(entry: CheckedForm) -> tuple[object, ...]:
    """A wrong result on an ordinary input comes before a model that does not load, and then size decides."""
    result, form = entry.result, entry.form
    is_silent = result.kind in (Kind.VALUES, Kind.SHAPE, Kind.DTYPE)
    elements = sum(form.facts[name].size + form.facts[name].rank for name in form.sketch.leaves)
    is_odd = result.origin is Origin.HOSTILE or any(not form.facts[name].size for name in form.facts)
    return is_odd, not is_silent, len(form.sketch.nodes), form.dtype != FLOAT, elements
