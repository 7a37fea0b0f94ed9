"""Judges one recorded pair. This runs in a worker, which has a worker of its own for the runtime."""

import math
from dataclasses import replace

from equiv.advice import AS_FLAGS
from equiv.diff.keys import key_of_an_outline
from equiv.engine.candidates import Fingerprint
from equiv.engine.compare import compare_models
from equiv.engine.events import collect
from equiv.engine.request import providers_of
from equiv.engine.subject import Subject, load_problem, prepared
from equiv.errors import EquivError
from equiv.graph.load import lack_of_a_graph
from equiv.graph.model import Model
from equiv.graph.signature import inputs
from equiv.isolation.pool import warm_pool
from equiv.isolation.worker import WorkerFailed
from equiv.report.assertion import failure_message
from equiv.report.wording import worded
from equiv.runtime.providers import Provider, Runtime
from equiv.settings import Settings
from equiv.suite.journal import Judgement
from equiv.suite.operators import unrunnable_operators
from equiv.suite.reasons import Reason
from equiv.verdict import WHOLE_PAIR, Item, Result, Verdict

_ADVICE = "fix the rewrite; to accept it for now, record it with --equiv-update-baseline, or mark the test equiv_skip"
_LEAST_GROWTH = 8  # of its smallest inputs, so that a batch gets past the sizes that fit by accident
_providers: list[Provider] = []  # a worker serves one run, and trying them takes longer than most pairs


def provider_names(settings: Settings) -> list[str]:
    if not _providers:
        _providers.extend(providers_of(warm_pool(), settings))
    return [provider.name for provider in _providers]


def judge(original: Model, optimized: Model, settings: Settings) -> list[Judgement]:
    """One for each provider."""
    provider_names(settings)
    before, after = Fingerprint(original), Fingerprint(optimized)
    if before.same_program(after):
        return [_unchanged(provider) for provider in _providers]
    is_idle = before.structure == after.structure
    judgements = []
    for provider in _providers:
        try:
            judgement = _obstacle(original, optimized, provider, settings)
            judgement = judgement or _compared(_subject(original, settings, is_idle), optimized, provider)
        except EquivError as error:
            judgement = _unjudged(Reason.BROKE, str(error), provider)
        if is_idle and judgement.result.verdict not in (Verdict.DIFFERENT, Verdict.DRIFT):
            judgement = _unchanged(provider)  # inputs that agree say nothing of a pass that did not fire
        judgements.append(judgement)
    return judgements


def _unchanged(provider: Provider) -> Judgement:
    message = "only names or annotations changed"
    return Judgement(Result(verdict=Verdict.UNCHANGED, message=message, provider=provider.name))


def _unjudged(reason: Reason, message: str, provider: Provider) -> Judgement:
    return Judgement(Result(verdict=Verdict.SKIPPED, message=AS_FLAGS(message), provider=provider.name), reason)


def _obstacle(original: Model, optimized: Model, provider: Provider, settings: Settings) -> Judgement | None:
    if lack := lack_of_a_graph(original.proto):
        return _unjudged(Reason.NO_GRAPH, f"the original {lack}", provider)
    runtime = Runtime(provider, settings.custom_ops)
    with warm_pool().worker() as worker:
        if problem := load_problem(worker, original, runtime, settings.timeout):
            return _unjudged(Reason.NOT_RUNNABLE, problem, provider)
        try:
            found = worker.call(unrunnable_operators, original, optimized, runtime, timeout=settings.timeout)
        except WorkerFailed:  # the comparison will meet that too, and blame the rewrite
            return None
    return _unjudged(*found, provider) if found else None


def _subject(original: Model, settings: Settings, is_idle: bool) -> Subject:
    settings = replace(settings, max_input_mb=max(settings.max_input_mb, _room_mb(original)))
    with warm_pool().worker() as worker:
        subject = prepared(worker, original.proto.graph.name or "model", original, settings)
    if is_idle:
        return replace(subject, settings=replace(settings, examples=subject.effort.inputs_if_idle))
    return subject


def _room_mb(model: Model) -> float:
    """For a model whose fixed dimensions alone would fill the small allowance of a suite."""
    least = 0
    for port in inputs(model.proto):
        least += port.dtype.itemsize * math.prod(dim for dim in port.shape or () if isinstance(dim, int))
    return min(_LEAST_GROWTH * least / 1e6, Settings.max_input_mb)


def _compared(subject: Subject, optimized: Model, provider: Provider) -> Judgement:
    settings = subject.settings
    report, _, diagnosis = collect(compare_models(warm_pool(), subject, optimized, [provider]), settings)
    (result,) = worded(report, AS_FLAGS).results
    if result.fails(settings.strict):
        result = replace(result, advice=_ADVICE)
        item = Item(result.verdict, _baseline_key(subject, optimized), result.kind or "")
        return Judgement(
            replace(result, items=(item,)), finding=failure_message(replace(report, results=[result]), diagnosis)
        )
    if result.verdict is Verdict.SKIPPED:
        return Judgement(result, Reason.NOT_RUNNABLE)
    if result.verdict is Verdict.INCONCLUSIVE:
        return Judgement(result, Reason.NO_INPUT if result.rejected and not result.examples else Reason.OPEN)
    return Judgement(result)


def _baseline_key(subject: Subject, optimized: Model) -> str:
    """Many tests draw their weights anew on every run, so the keys of `compare` would never be met again."""
    with warm_pool().worker() as worker:
        try:
            key = worker.call(key_of_an_outline, subject.model, optimized, timeout=subject.settings.timeout)
        except WorkerFailed:  # it is too broken to read
            key = optimized.digest()
    return WHOLE_PAIR + key
