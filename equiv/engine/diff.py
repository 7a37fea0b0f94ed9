"""`diff`: the changes between two models, and which of them are proved."""

from dataclasses import replace

from equiv.decide import groups_of, tally
from equiv.diff.changes import Diff
from equiv.diff.describe import entry_of
from equiv.engine.compare import loaded_pair
from equiv.engine.request import NameCheck, one_source
from equiv.engine.subject import load_problem, prepared
from equiv.engine.withholding import quoted
from equiv.errors import EquivError
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import ModelSource, name_of
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.oracle.side import Side
from equiv.prover.constants import FOLDING
from equiv.prover.prover import Proof, unproved
from equiv.runtime.providers import CPU, Runtime
from equiv.search.audit.audit import Ground
from equiv.search.guarded import MAX_DEATHS_IN_REGIONS, death_in_a_region
from equiv.search.pair import Refused, require_valid
from equiv.search.proving import audited_proof, listed
from equiv.search.task import Task
from equiv.settings import Settings
from equiv.verdict import Changes


def diff(pool: Pool, original: ModelSource, optimized: ModelSource, settings: Settings) -> Changes:
    with pool.folder() as folder:
        models = loaded_pair(pool, one_source(original), one_source(optimized), folder, settings)
        settings = NameCheck().narrowed(settings, models[0])
        with pool.worker() as worker:
            obstacle = load_problem(worker, models[0], Runtime(custom_ops=settings.custom_ops), settings.timeout)
        try:
            with pool.worker() as worker:
                subject = prepared(worker, name_of(original), models[0], settings)
            task: Task | str = obstacle or subject.task(models[1], subject.runtime(CPU))
        except EquivError as error:
            if settings.ranges:  # one that holds no value would prove anything
                raise
            task = obstacle or f"no run could confirm a proof: {error}"
        while True:
            try:
                with pool.worker() as worker:
                    changes = worker.call(_changes, *models, settings, task, timeout=settings.timeout)
                return replace(changes, models=f"{name_of(original)} vs {name_of(optimized)}")
            except WorkerFailed as failure:
                task = _after(failure, task)


def _after(failure: WorkerFailed, task: Task | str) -> Task | str:
    if isinstance(task, Task) and (death := death_in_a_region(failure)):
        has_room = len(task.deaths) < MAX_DEATHS_IN_REGIONS
        return replace(task, deaths=(*task.deaths, death)) if has_room else f"auditing the proof, the runtime {failure}"
    if isinstance(task, Task) and (failure.step or "").endswith(FOLDING):
        return f"folding a constant, the runtime {failure}"  # which may lie in a branch that never runs
    raise EquivError(f"one of the graphs is malformed; reading them, equiv {failure}") from None


def _graph(model: Model, chosen: tuple[str, ...]) -> Graph:
    graph = Graph(transparent(model))
    return Graph(graph.extract([name for name in chosen if name in graph.outputs])) if chosen else graph


def _changes(original: Model, optimized: Model, settings: Settings, task: Task | str) -> Changes:
    """In place of the task comes what stands in the way of any proof."""
    found = Diff(_graph(original, settings.outputs), _graph(optimized, settings.outputs))
    proof = _proof(found, task) if isinstance(task, Task) else unproved(found, task)
    shown = ((change, proof.changes[change]) for change in found.changes)
    entries = {
        change: replace(entry_of(found, change), proof=own.claim, reason=own.reason, left_out=own.reason)
        for change, own in shown
    }
    groups = groups_of(listed(found, proof, entries, settings), settings)
    withheld = None if settings.keep_data else quoted([], groups, [original, optimized])
    return Changes(groups, tally(groups), proof.claim, proof.obstacle, proof.assumptions, withheld)


def _proof(found: Diff, task: Task) -> Proof:
    outputs = [name for name in found.graphs[0].outputs if name in found.graphs[1].outputs]
    sides = (
        Side(task.original, task.runtime, "original", outputs),
        Side(task.optimized, task.runtime, "optimized", outputs),
    )
    try:
        require_valid(task.original, sides[1], use_checker=True)
    except Refused as refused:
        return unproved(found, refused.message)
    return audited_proof(found, Ground(sides, task.domain, task.settings, task.effort, task.deaths))
