"""Checks what a rule made of one form, with what its earlier forms have shown."""

from dataclasses import dataclass, replace

from onnx import ModelProto

from equiv.decide import decide, proved_in_general
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.candidates import Candidate
from equiv.engine.subject import prepared
from equiv.fuzz.forms.form import RuleForm
from equiv.fuzz.forms.general import generalizations
from equiv.fuzz.forms.traits import EMPTY, Trait, is_generic
from equiv.fuzz.forms.walk import Offer
from equiv.graph.model import Model
from equiv.graph.validity import checker_complaint
from equiv.isolation.worker import Worker, WorkerFailed
from equiv.ledger import Ledger
from equiv.optimizers.family import Pipeline
from equiv.runtime.providers import Runtime
from equiv.search.coverage import NO_RESULT
from equiv.search.guarded import guarded_proof_or_search, guarded_search
from equiv.search.proving import unaudited_claim
from equiv.settings import Settings
from equiv.verdict import Claim, Result

NAME = "prove"
_INPUT_MB = 0.02  # a thousand elements for each of a few inputs; larger ones would take most of the time
_Pair = tuple[bytes, bytes]


@dataclass(frozen=True)
class CheckedForm:
    form: RuleForm
    traits: frozenset[Trait]
    result: Result
    models: tuple[Model, Model]
    ledger: Ledger

    def counts(self, strict: bool) -> bool:
        """A probe that is neither wrong nor proved only helps to find a condition."""
        return not self.form.is_a_probe or bool(self.result.proof) or self.result.fails(strict)


class FormCheck:
    def __init__(self, rule: Pipeline, runtime: Runtime, settings: Settings) -> None:
        self._rule, self._runtime = rule, runtime
        is_default = settings.max_input_mb == Settings().max_input_mb
        self._settings = replace(settings, max_input_mb=_INPUT_MB) if is_default else settings
        self._searched: set[object] = set()
        self._claims: dict[_Pair, Claim | None] = {}
        self._audited: set[object] = set()

    def check(self, worker: Worker, offer: Offer, model: Model, candidate: Candidate) -> CheckedForm | None:
        """None if it counts as no form: the original does not run, or has no result."""
        form, optimized = offer.form, candidate.applied.model or model
        if form is None:
            return None
        rewrite = form.dtype, *(tuple(node.op_type for node in m.proto.graph.node) for m in (model, optimized))
        may_rest = not offer.is_new and rewrite in self._audited and candidate.applied.model is not None
        if may_rest and (claim := self._general_claim(worker, form, model, optimized)):
            return CheckedForm(form, offer.traits, proved_in_general(claim), (model, optimized), Ledger())
        ledger = self._ledger(worker, form, model, optimized, rewrite)
        if ledger.obstacle:
            return None
        ledger = candidate.ledger if candidate.applied.crash else ledger
        result, traits = decide(ledger, self._settings).result, offer.traits
        if result.fails(self._settings.strict):
            traits |= {EMPTY} if any(0 in shape for shape in (result.input_shapes or {}).values()) else set()
        elif not result.proof and (claim := self._general_claim(worker, form, model, optimized)):
            result = proved_in_general(claim, result)
        elif not result.proof and NO_RESULT in result.message:
            return None
        if result.proof:
            self._audited.add(rewrite)
        return CheckedForm(form, traits, result, (model, optimized), ledger)

    def diagnosed(self, worker: Worker, wrong: CheckedForm) -> tuple[Result, Diagnosis | None]:
        subject = prepared(worker, NAME, wrong.models[0], self._settings)
        return subject.finish(
            worker, subject.task(wrong.models[1], self._runtime, self._rule), wrong.ledger, self._rule
        )

    def _ledger(self, worker: Worker, form: RuleForm, model: Model, optimized: Model, rewrite: object) -> Ledger:
        """A proof in exact arithmetic leaves overflow in doubt, so each rewrite is also searched once for each type."""
        task = prepared(worker, NAME, model, self._settings).task(optimized, self._runtime, self._rule)
        task = replace(task, is_a_form=True)
        if rewrite in self._searched or not is_generic(form):
            return guarded_proof_or_search(worker, task)
        self._searched.add(rewrite)
        return guarded_search(worker, task)

    def _general_claim(self, worker: Worker, form: RuleForm, model: Model, optimized: Model) -> Claim | None:
        """The general pair declares no shapes, so the checker has to confirm those of this one."""
        if not self._settings.proves:
            return None
        try:
            for pair in generalizations(form, model.proto, optimized.proto):
                if pair not in self._claims:
                    models = (Model(ModelProto.FromString(text), model.folder) for text in pair)
                    self._claims[pair] = worker.call(unaudited_claim, *models, self._settings, timeout=self._timeout)
                if self._claims[pair]:
                    complaint = worker.call(checker_complaint, optimized, "optimized", timeout=self._timeout)
                    return None if complaint else self._claims[pair]
        except WorkerFailed:
            return None
        return None

    @property
    def _timeout(self) -> float:
        return self._settings.timeout
