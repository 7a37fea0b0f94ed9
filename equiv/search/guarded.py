"""Runs a search in a worker, and makes a verdict of the worker's death."""

from dataclasses import replace
from functools import partial

from equiv.isolation.worker import Caller, InProcess, WorkerFailed
from equiv.oracle.edge import edge_of_input
from equiv.oracle.gaps import leaves
from equiv.search.loop import search
from equiv.search.task import Outcome, Task
from equiv.search.witness import recheck
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Result, Verdict

_MAX_DEATHS = 5


def guarded_search(caller: Caller, task: Task) -> Outcome:
    caller = InProcess() if task.function else caller
    warning: Outcome | None = None
    # A sibling may be running the original for both; then all spare threads go to the optimized graph.
    spare_core = (task.runtime.threads > 1) != task.has_siblings
    if spare_core and task.runtime.provider.name == "cpu" and not task.light and not task.function:
        task = replace(task, runtime=replace(task.runtime, overlap=task.settings.shortcuts))
    while True:
        try:
            outcome = caller.call(search, task, timeout=task.settings.timeout)
            milder = warning and outcome.result.verdict is Verdict.EQUIVALENT
            return (
                replace(warning, result=replace(warning.result, examples=outcome.result.examples))
                if warning and milder
                else outcome
            )
        except WorkerFailed as failure:
            if found := failure.announced.get("found"):  # it died while shrinking
                return found  # type: ignore[no-any-return]
            if task.runtime.overlap:  # either graph may have killed it
                task = replace(task, runtime=replace(task.runtime, overlap=False))
                continue
            outcome = _of_death(task, failure)
            attempt = failure.announced.get("attempt")
            if outcome.result.verdict is Verdict.DRIFT:
                warning = outcome
            elif outcome.result.verdict is not Verdict.INCONCLUSIVE or not failure.step:
                return outcome
            if attempt is None or len(task.fatal) >= (1 if failure.timed_out else _MAX_DEATHS):
                return outcome
            task = replace(task, fatal=task.fatal | {attempt[0]})


def guarded_recheck(
    caller: Caller, task: Task, feeds: Feeds | None, *, locally: bool = False, shrink: bool = False
) -> Outcome:
    try:
        job = partial(recheck, locally=locally, shrink=shrink)
        return (InProcess() if task.function else caller).call(job, task, feeds, timeout=task.settings.timeout)
    except WorkerFailed as failure:
        return _of_death(task, failure)


def _of_death(task: Task, failure: WorkerFailed) -> Outcome:
    _, examples, feeds = failure.announced.get("attempt") or (0, 0, None)
    if failure.step == "load original" or (failure.step == "load optimized" and task.original_runtime):
        return Outcome(Result(verdict=Verdict.SKIPPED, message=f"loading the original, the runtime {failure}"))
    if failure.step in ("load optimized", "check optimized"):
        who = "runtime" if failure.step == "load optimized" else "checker"
        return Outcome(
            Result(verdict=Verdict.DIFFERENT, kind=Kind.INVALID, message=f"on the optimized model the {who} {failure}")
        )
    if failure.step == "run optimized" and feeds is not None:
        edge = edge_of_input(feeds, task.domain.asked_for_empty())
        result = Result(
            verdict=Verdict.DRIFT if edge else Verdict.DIFFERENT,
            kind=Kind.EDGE if edge else Kind.RUNTIME_ERROR,
            examples=examples + 1,
            message=(f"with {edge}, " if edge else "") + f"only on the optimized model the runtime {failure}",
            input_shapes={name: value.shape for name, value in leaves(feeds).items()},
        )
        return Outcome(result, feeds)
    if failure.step is None:
        message = f"equiv itself {failure}; please report it, with the traceback that EQUIV_DEBUG=1 prints"
    else:
        message = (
            f"the runtime {failure} in the step '{failure.step}'; narrow the inputs with --range, --dim or --inputs"
        )
    return Outcome(Result(verdict=Verdict.INCONCLUSIVE, examples=examples, message=message))
