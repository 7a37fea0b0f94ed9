"""`diff`: the changes between two models, with no input fed."""

from equiv.diff.changes import Diff
from equiv.diff.groups import adds_annotations, grouped
from equiv.engine.compare import loaded_pair
from equiv.engine.request import one_source
from equiv.errors import EquivError
from equiv.evidence import Evidence
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import ModelSource
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.settings import Settings
from equiv.verdict import State


def diff(pool: Pool, original: ModelSource, optimized: ModelSource, settings: Settings) -> Evidence:
    with pool.folder() as folder:
        pair = loaded_pair(pool, one_source(original), one_source(optimized), folder, settings)
        try:
            with pool.worker() as worker:
                return worker.call(_changes, *pair, timeout=settings.timeout)
        except WorkerFailed as failure:
            raise EquivError(f"one of the graphs is malformed; reading them, equiv {failure}") from None


def _changes(original: Model, optimized: Model) -> Evidence:
    found = Diff(Graph(transparent(original)), Graph(transparent(optimized)))
    accounts = {change: (State.PROVED if change.proof else State.OPEN, change.proof) for change in found.changes}
    return Evidence(groups=grouped(found, accounts), adds_annotations=adds_annotations(found))
