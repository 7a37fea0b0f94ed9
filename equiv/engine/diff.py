"""`diff`: the changes between two models, with no input fed."""

from dataclasses import replace

from equiv.decide import groups_of, tally
from equiv.diff.changes import Diff
from equiv.diff.describe import entry_of, with_drawings
from equiv.engine.compare import loaded_pair
from equiv.engine.request import NameCheck, one_source
from equiv.engine.subject import load_problem, prepared
from equiv.errors import EquivError
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import ModelSource, name_of
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.oracle.side import Side
from equiv.prove.constants import FOLDING
from equiv.prove.prover import prove, unproved
from equiv.runtime.providers import Runtime
from equiv.search.pair import Refused, require_valid
from equiv.settings import Settings
from equiv.verdict import Changes


def diff(pool: Pool, original: ModelSource, optimized: ModelSource, settings: Settings) -> Changes:
    with pool.folder() as folder:
        pair = loaded_pair(pool, one_source(original), one_source(optimized), folder, settings)
        settings = NameCheck().narrowed(settings, pair[0])
        with pool.worker() as worker:
            if settings.ranges:  # one that holds no value would prove anything
                prepared(worker, name_of(original), pair[0], settings)
            obstacle = load_problem(worker, pair[0], Runtime(custom_ops=settings.custom_ops), settings.timeout)
        while True:
            try:
                with pool.worker() as worker:
                    return worker.call(_changes, *pair, settings, obstacle, timeout=settings.timeout)
            except WorkerFailed as failure:
                if obstacle or not (failure.step or "").endswith(FOLDING):
                    raise EquivError(f"one of the graphs is malformed; reading them, equiv {failure}") from None
                obstacle = f"folding a constant, the runtime {failure}"  # which may lie in a branch that never runs


def _graph(model: Model, chosen: tuple[str, ...]) -> Graph:
    graph = Graph(transparent(model))
    return Graph(graph.extract([name for name in chosen if name in graph.outputs])) if chosen else graph


def _changes(original: Model, optimized: Model, settings: Settings, obstacle: str | None) -> Changes:
    found = Diff(_graph(original, settings.outputs), _graph(optimized, settings.outputs))
    runtime = Runtime(custom_ops=settings.custom_ops)
    try:
        if not obstacle:
            require_valid(original, Side(optimized, runtime, "optimized", ()), use_checker=True)
        proof = unproved(found, obstacle) if obstacle else prove(found, settings)
    except Refused as refused:
        proof = unproved(found, refused.message)
    entries = {
        change: replace(entry_of(found, change), proof=shown.claim, reason=shown.reason, left_out=shown.reason)
        for change, shown in proof.changes.items()
    }
    groups = groups_of(with_drawings(found, entries, settings), settings)
    return Changes(groups, tally(groups), proof.claim, proof.obstacle, proof.assumptions)
