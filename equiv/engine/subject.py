"""One model under test, and the steps that every command takes with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from equiv.advice import Flag
from equiv.decide import decide
from equiv.diagnose.diagnosis import Diagnosis, diagnose
from equiv.diagnose.disguise import disguised
from equiv.diagnose.fault import fault_of
from equiv.diagnose.jury import in_words
from equiv.diagnose.reproducer import write_reproducer, write_source_reproducer
from equiv.diagnose.source_reproducer import source_case
from equiv.diagnose.trials import Case
from equiv.diagnose.unsupported import declined_operator
from equiv.effort import Effort
from equiv.engine.budget import Budget
from equiv.engine.request import NameCheck
from equiv.engine.withholding import with_withheld
from equiv.errors import EquivError
from equiv.graph.load import ModelSource, load, name_of
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes, producers
from equiv.inputs.domain import Domain
from equiv.inputs.infer import infer_domain
from equiv.inputs.portrait import portrait
from equiv.isolation.pool import Pool, usable_cores
from equiv.isolation.worker import Caller, InProcess, Worker, WorkerFailed
from equiv.ledger import Ledger
from equiv.observation import Observation
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import families_of
from equiv.oracle.discrepancies import shapes_of
from equiv.oracle.gaps import leaves
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import CPU, Provider, Runtime
from equiv.runtime.session import Session
from equiv.search.task import Task, effort_for
from equiv.search.whole.given import sample_notes
from equiv.settings import Settings
from equiv.source.lines import line_of
from equiv.source.runner import Runner
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Result, Verdict, grouped_by

_OUT_OF_TIME = f"the time for diagnosis ended first; raise {Flag.DIAGNOSE_TIME}"


@dataclass(frozen=True)
class Subject:
    name: str
    model: Model
    settings: Settings
    domain: Domain
    budget: Budget
    function: Runner | None = None  # as a task's
    other_function: Runner | None = None
    private_feeds: tuple[Feeds, ...] = ()  # besides the samples
    leaves_the_time: bool = False  # as a task does

    @property
    def effort(self) -> Effort:
        return effort_for(self.settings, self.domain)

    def runtime(self, provider: Provider, sharing: int = 1) -> Runtime:
        """`sharing` searches run at once, and split the cores."""
        return Runtime(provider, self.settings.custom_ops, max(1, min(8, usable_cores() // sharing)))

    def task(self, optimized: Model, runtime: Runtime, pipeline: Pipeline | None = None) -> Task:
        return Task(
            self.model,
            optimized,
            runtime,
            replace(self.settings, lossy=True) if pipeline and pipeline.uses("convert") else self.settings,
            self.domain,
            use_checker=all(family.satisfies_checker for family in families_of(pipeline)),
            original_runtime=replace(runtime, provider=CPU) if self.settings.cross_provider else None,
            function=self.function,
            other_function=self.other_function,
            leaves_the_time=self.leaves_the_time,
        )

    @property
    def _samples(self) -> tuple[Feeds, ...]:
        return (*self.domain.samples, *self.private_feeds)

    @property
    def is_confidential(self) -> bool:
        return bool(self._samples) or not self.settings.models_are_ours

    def result(
        self, ledger: Ledger, provider: Provider, pipeline: Pipeline | None, optimized: Model | None = None
    ) -> Result:
        outcome = decide(ledger, self.settings)
        notes = dict.fromkeys([*outcome.result.notes, *sample_notes(ledger, self.domain, self.settings)])
        result = replace(outcome.result, notes=tuple(notes), input=self._portrait(outcome.finding.observation))
        if pipeline:
            result = replace(result, pass_=pipeline.label, notes=result.notes + pipeline.notes)
        if self.is_confidential and not self.settings.keep_data:
            result = with_withheld(result, [self.model, *filter(None, [optimized])], self._samples)
        result = replace(result, is_of_a_source=bool(self.function and not self.other_function))
        against = CPU.name if self.settings.cross_provider else None
        return replace(
            result, model=self.name, provider=provider.name, against=against, is_on_a_guest=bool(provider.guest)
        )

    def _portrait(self, observation: Observation) -> tuple[str, ...]:
        """Generated inputs start from samples, and a part's operands follow from weights, so neither is quoted."""
        if not (observation.input_shapes and observation.feeds):
            return ()
        may_quote = self.settings.keep_data or not (self._samples or (observation.part and self.is_confidential))
        return portrait(leaves(observation.feeds), self.domain.attention_masks, may_quote=may_quote)

    def finish(
        self, caller: Caller, task: Task, ledger: Ledger, pipeline: Pipeline | None = None
    ) -> tuple[Result, Diagnosis | None]:
        """The result for the report; a failure gets its culprit and its reproducer."""
        result = self.result(ledger, task.runtime.provider, pipeline, task.optimized)
        if result.verdict is Verdict.SKIPPED and task.runtime.provider.guest:
            return _with_its_operator(result, caller, task), None
        if not result.fails(self.settings.strict or self.settings.cross_provider):
            return _with_its_source(result, task), None
        if task.function:
            return self._finished_for_a_source(caller, task, ledger, result), None
        optimized = None if result.verdict is Verdict.CRASHED else task.optimized
        outcome = decide(ledger, self.settings)
        part, whole = outcome.finding.observation.part, pipeline.passes if pipeline else None
        if result.kind is Kind.BUDGET:  # no one input or layer is at fault
            return replace(result, culprit=whole), None
        case = Case(*part, None, outcome) if part else Case(self.model, optimized, pipeline, outcome)
        if part and ledger.layers:  # as small as it gets
            diagnosis = Diagnosis(case, None, result.first_tensor, locally=False, complete=True)
        else:
            diagnosis = diagnose(caller, task, case)
        diagnosis = replace(diagnosis, culprit=diagnosis.culprit or whole)
        if self.settings.out:
            result = self._with_its_reproducer(result, caller, self.settings.out, task, diagnosis)
        result = replace(
            result,
            notes=(
                *_remarks_on(diagnosis, result.provider),
                *result.notes,
                *(() if diagnosis.complete else (_OUT_OF_TIME,)),
            ),
            culprit=diagnosis.culprit,
            fault=fault_of(diagnosis.case),
            split=diagnosis.split,
            earlier_inputs=tuple(map(shapes_of, diagnosis.case.earlier)),
        )
        return _with_its_source(replace(result, first_tensor=diagnosis.first_tensor), task, diagnosis), diagnosis

    def _finished_for_a_source(self, caller: Caller, task: Task, ledger: Ledger, result: Result) -> Result:
        guilty = next((group for group in result.groups if group.state == "different"), None)
        result = replace(result, fault=guilty.pattern if guilty else None)
        try:
            if self.settings.out and (case := source_case(caller if task.travels else InProcess(), task, ledger)):
                folder = write_source_reproducer(self.settings.out, result, task, case)
                return replace(result, reproducer=str(folder), private=bool(case.private))
        except (EquivError, WorkerFailed) as error:
            return replace(result, notes=(*result.notes, f"there is no reproducer: {error}"))
        return result

    def _with_its_reproducer(
        self, result: Result, caller: Caller, out: Path, task: Task, diagnosis: Diagnosis
    ) -> Result:
        diagnosis = disguised(caller, task, diagnosis) if self.is_confidential else diagnosis
        try:
            folder = write_reproducer(caller, out, self.name, task, diagnosis)
        except EquivError as error:
            return replace(result, notes=(*result.notes, f"{error}; choose another place with {Flag.OUT}"))
        return replace(result, reproducer=str(folder), private=bool(diagnosis.private))


def _remarks_on(diagnosis: Diagnosis, provider: str) -> Iterator[str]:
    if not diagnosis.recurs:
        yield "it did not show again in a fresh session, even after the same inputs, so the runtime may vary at random"
    if diagnosis.split:
        yield in_words(diagnosis.split, provider)


def _with_its_operator(skipped: Result, caller: Caller, task: Task) -> Result:
    operator = declined_operator(caller, task, skipped.message) if "does not load" in skipped.message else None
    if operator is None:
        return skipped
    return replace(
        skipped, message=f"this runtime does not support the model's {operator}; {skipped.message}", fault=operator
    )


def _with_its_source(result: Result, task: Task, diagnosis: Diagnosis | None = None) -> Result:
    """From the stack trace of the node at which the graphs part, or else of the nearest one that is in doubt."""
    if result.source or result.verdict not in (Verdict.DIFFERENT, Verdict.CRASHED, Verdict.DRIFT, Verdict.INCONCLUSIVE):
        return result
    names = [
        result.first_tensor,
        *(name for group in result.groups if group.state in ("different", "open") for name in group.tensors),
    ]
    reduced = (
        diagnosis.case.original.proto.graph.node if diagnosis and diagnosis.case.original is not task.original else ()
    )
    names += [name for node in reduced for name in node.output]
    names += (
        [result.mismatch.output]
        if result.mismatch and len(result.groups) < 2 and not any(g.tensors for g in result.groups)
        else []
    )
    names += (
        [name for group in result.groups for name in group.tensors]
        if sum(len(g.tensors) for g in result.groups) == 1
        else []
    )
    makers = [producers(all_nodes(model.proto.graph.node)) for model in (task.original, task.optimized)]
    lines = (line_of(own[name]) for name in names for own in makers if name in own)
    return replace(result, source=next(filter(None, lines), None))


def loaded(pool: Pool, sources: Sequence[ModelSource], folder: Path, settings: Settings) -> list[Model]:
    """Files are read in a worker, where a parser's crash is only an error."""

    def read(worker: Worker, source: ModelSource) -> Model:
        try:
            caller = worker if isinstance(source, str | Path) else InProcess()
            return caller.call(load, source, folder, timeout=settings.timeout)
        except WorkerFailed as failure:
            raise EquivError(f"{name_of(source)}: it is damaged; the parser {failure}") from None

    return pool.map(read, sources)


def subject_of(
    pool: Pool, source: ModelSource, folder: Path, settings: Settings, names: NameCheck | None = None
) -> Subject:
    (model,) = loaded(pool, [source], folder, settings)
    with pool.worker() as worker:
        return prepared(worker, name_of(source), model, (names or NameCheck()).narrowed(settings, model))


def prepared(caller: Caller, name: str, model: Model, settings: Settings) -> Subject:
    try:
        budget = Budget.of(model, settings)
        domain = caller.call(infer_domain, model, settings, budget.for_a_run, timeout=settings.timeout)
        budget.require_room(domain)
        return Subject(name, model, settings, domain, budget)
    except WorkerFailed as failure:
        raise EquivError(f"{name}: the graph is malformed; reading it, equiv {failure}") from None
    except EquivError as error:
        raise EquivError(f"{name}: {error}") from None


def require_lossy(settings: Settings, pipelines: Sequence[Pipeline] = ()) -> None:
    is_lossy = settings.lossy or any(pipeline.uses("convert") for pipeline in pipelines)
    if is_lossy and settings.fixed_rule_only:
        raise EquivError(
            f"{Flag.ATOL} and {Flag.RTOL} do not apply to a lossy conversion; use {Flag.BUDGET.set_to('max_abs=X')}"
        )
    if settings.budget and not is_lossy:
        raise EquivError(f"{Flag.BUDGET} limits the loss of a conversion, so it needs {Flag.LOSSY} or a convert: pass")


def load_problem(caller: Caller, model: Model, runtime: Runtime, timeout: float) -> str | None:
    """Why this provider cannot run the model, if it cannot."""
    try:
        return caller.call(_load_problem, model, runtime, timeout=timeout)
    except WorkerFailed as failure:
        return f"loading the original, the runtime {failure}"


def _load_problem(model: Model, runtime: Runtime) -> str | None:
    try:
        Session(model, runtime, "original", lean=True)
    except RuntimeFailure as failure:
        return f"the original does not load: {failure}"
    return None


def with_providers_compared(results: Sequence[Result], strict: bool) -> list[Result]:
    """Says of each failure on which providers it shows, which tells a pass's fault from a provider's."""
    ran = grouped_by((r for r in results if r.verdict not in (Verdict.SKIPPED, Verdict.UNCHANGED)), lambda r: r.pass_)

    def compared(result: Result) -> Result:
        peers = ran.get(result.pass_, [])
        if not result.fails(strict) or result.verdict is Verdict.CRASHED:
            return result
        failing = tuple(peer.provider for peer in peers if peer.fails(strict))
        if len(peers) < 2:
            return replace(result, shows_on=failing)
        if len(failing) == len(peers):
            note = "it shows on every provider, which points to the rewrite"
        else:
            note = f"it shows only on {', '.join(failing)}, which points to that provider"
        return replace(result, shows_on=failing, notes=(*result.notes, note))

    return list(map(compared, results))
