"""Runs a search in a worker, and enters the worker's death in the ledger."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from equiv.advice import Flag
from equiv.deadline import TimeEnded
from equiv.decide import judge
from equiv.inputs.origins import Origins
from equiv.isolation.worker import Caller, InProcess, WorkerFailed
from equiv.ledger import Ledger
from equiv.observation import Observation, Symptom
from equiv.oracle.discrepancies import on_input
from equiv.prover.constants import FOLDING
from equiv.search.conversion.conversion import check_conversion, recheck_conversion, with_hint
from equiv.search.search import hunt, proof_or_search, recheck, search
from equiv.search.task import Death, Task, Witness

# Each death costs a restart, and all the work before it.
_MAX_DEATHS, MAX_DEATHS_IN_REGIONS = 5, 24


def guarded_search(caller: Caller, task: Task) -> Ledger:
    return _guarded(caller, task, check_conversion if task.settings.lossy else _hinted_search)


def guarded_hunt(caller: Caller, task: Task) -> Ledger:
    return _guarded(caller, replace(task, is_hunt=True), check_conversion if task.settings.lossy else hunt)


def guarded_proof_or_search(caller: Caller, task: Task) -> Ledger:
    return _guarded(caller, task, proof_or_search)


def guarded_recheck(
    caller: Caller, task: Task, witness: Witness, *, locally: bool = False, shrink: bool = False
) -> Ledger:
    job = partial(recheck, locally=locally, shrink=shrink)
    if task.settings.lossy:
        job = partial(recheck_conversion, otherwise=job)
    try:
        return (caller if task.travels else InProcess()).call(job, task, witness, timeout=task.settings.timeout)
    except WorkerFailed as failure:
        return _of_death(task, failure)


def death_in_a_region(failure: WorkerFailed) -> Death | None:
    if failure.step and (place := failure.announced.get("region")):
        return Death(place[0], place[1], failure.step.endswith("optimized"), failure.timed_out)
    return None


def _hinted_search(task: Task) -> Ledger:
    return with_hint(task, search(task))


def _guarded(caller: Caller, task: Task, job: Callable[[Task], Ledger]) -> Ledger:
    caller, task = caller if task.travels else InProcess(), _with_overlap(task)
    warnings: tuple[Observation, ...] = ()
    while True:
        try:
            ledger = caller.call(job, task, timeout=task.settings.timeout)
            return replace(ledger, observations=ledger.observations + warnings)
        except TimeEnded:
            return Ledger(observations=warnings).cut_short("before the two models could be compared")
        except WorkerFailed as failure:
            if found := failure.announced.get("found"):  # it died while shrinking
                return found  # type: ignore[no-any-return]
            if sparing := _sparing_the_cause(task, failure):
                task = sparing
                continue
            ledger, attempt = _of_death(task, failure), failure.announced.get("attempt")
            is_final = ledger.obstacle or any(judge(entry).is_fault for entry in ledger.observations)
            most = 1 if failure.timed_out else _MAX_DEATHS
            if is_final or not failure.step or attempt is None or len(task.fatal) >= most:
                return ledger
            warnings += ledger.observations
            task = replace(task, fatal=task.fatal | {attempt[0]})


def _with_overlap(task: Task) -> Task:
    # A sibling may be running the original for both; then all spare threads go to the optimized graph.
    has_a_spare_core = (task.runtime.threads > 1) != task.has_siblings
    if (
        has_a_spare_core
        and task.effort.graphs_at_once > 1
        and task.runtime.provider.name == "cpu"
        and not task.function
    ):
        return replace(task, runtime=replace(task.runtime, overlap=True))
    return task


def _sparing_the_cause(task: Task, failure: WorkerFailed) -> Task | None:
    """The task to try next, where the death says nothing of the whole graphs yet."""
    if failure.step and failure.step.endswith(FOLDING):  # the constant may lie in a branch that never runs
        return replace(task, settings=replace(task.settings, proofs=False))
    if task.runtime.overlap:  # either graph may have killed it
        return replace(task, runtime=replace(task.runtime, overlap=False))
    if death := death_in_a_region(failure):
        return replace(task, deaths=(*task.deaths, death)) if len(task.deaths) < MAX_DEATHS_IN_REGIONS else None
    return None


def _of_death(task: Task, failure: WorkerFailed) -> Ledger:
    _, examples, feeds = failure.announced.get("attempt") or (0, 0, None)
    if failure.step == "load optimized" and task.original_runtime:
        message = f"loading the model, the runtime {failure}"
        if failure.timed_out:  # a compiler may be slow and right
            return Ledger.lacking(message)
        seen = Observation.of(Symptom.REFUSED, message, feeds and Origins.within(task.domain).of(feeds))
        return Ledger(observations=(on_input(seen, feeds) if feeds else seen,))
    if failure.step == "load original":
        return Ledger(obstacle=f"loading the original, the runtime {failure}")
    if failure.step in ("load optimized", "check optimized"):
        who = "runtime" if failure.step == "load optimized" else "checker"
        return Ledger(observations=(Observation.of(Symptom.INVALID, f"on the optimized model the {who} {failure}"),))
    if failure.step == "run optimized" and feeds is not None:
        where = "on this input" if task.original_runtime else "only on the optimized model"
        message, provenance = f"{where} the runtime {failure}", Origins.within(task.domain).of(feeds)
        observation = on_input(Observation.of(Symptom.REFUSED, message, provenance), feeds)
        return Ledger(observations=(observation,), examples=examples + 1)
    if failure.step is None:
        lack = f"equiv itself {failure}; please report it, with the traceback that EQUIV_DEBUG=1 prints"
    else:
        remedy = f"narrow the inputs with {Flag.RANGE}, {Flag.DIM} or {Flag.INPUTS}"
        lack = f"the runtime {failure} in the step '{failure.step}'; {remedy}"
    return replace(Ledger.lacking(lack), examples=examples)
