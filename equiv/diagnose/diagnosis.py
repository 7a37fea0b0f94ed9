"""Takes a failure through blame and reduction, keeping the best so far when time ends."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from equiv.diagnose.afresh import fewer_earlier_inputs, shows_afresh
from equiv.diagnose.blame import blame
from equiv.diagnose.cutting import operators
from equiv.diagnose.jury import split_over
from equiv.diagnose.reduce import reduce
from equiv.diagnose.trials import Case, OutOfTime, Trials, with_earlier, with_feeds
from equiv.graph.index import Graph
from equiv.inputs.portrait import portrait
from equiv.isolation.worker import Caller
from equiv.ops.call import op
from equiv.oracle.gaps import leaves
from equiv.scratch import NoRoom
from equiv.search.search import any_input
from equiv.search.task import Task
from equiv.verdict import Kind, Result

_ABOUT_THE_GRAPH = ("message", "mismatch", "input_shapes", "measurement")
_MAX_OPERATORS_NAMED = 3  # with more, the graph was not reduced to its culprit

_DECIMAL = r"\d+\.\d+(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class Diagnosis:
    case: Case  # the smallest found
    culprit: str | None
    first_tensor: str | None
    locally: bool  # the case still shows only between inner tensors
    complete: bool
    private: tuple[str, ...] = ()  # what the case holds of the user's
    recurs: bool = True  # in a fresh session
    split: Mapping[str, tuple[str, ...]] | None = None  # of other runtimes, over a disagreement of two

    def retold(self, result: Result) -> Result:
        """With what the smallest case shows, for a finding on a generated graph that nobody will see."""
        shown = self.case.outcome.result
        is_ours = result.withheld is None  # else it may be a variation of the user's model, whose weights it would tell
        told = (shown.mismatch.original, shown.mismatch.optimized) if shown.mismatch else ()
        withheld = None if is_ours else (*(result.withheld or ()), *told, *re.findall(_DECIMAL, shown.message))
        feeds = leaves(self.case.feeds or {})
        result = replace(result, input=portrait(feeds, (), may_quote=is_ours), withheld=withheld)
        return replace(result, **{name: getattr(shown, name) for name in _ABOUT_THE_GRAPH})


def diagnose(caller: Caller, task: Task, case: Case) -> Diagnosis:
    history, case = case.earlier, replace(case, outcome=with_earlier(case.outcome, ()))
    trials = Trials(caller, task, case)
    culprit, first_tensor, complete = None, case.outcome.result.first_tensor, False
    recurs = True
    with contextlib.suppress(OutOfTime, NoRoom):
        if case.feeds is None:
            feeds = trials.call(any_input, case.original, task.runtime.for_probes, task.domain)
            trials.keep(replace(case, outcome=with_feeds(case.outcome, feeds)))
        elif case.optimized and not task.runtime.provider.is_baseline:
            recurs = shows_afresh(trials, history)
        if recurs:
            culprit = blame(trials) if case.pipeline else None
            reduce(trials, first_tensor)
            fewer_earlier_inputs(trials)
        complete = True
    best, graph = trials.best, Graph(trials.best.original)
    if best.pipeline:
        culprit = culprit or best.pipeline.passes
    elif task.original_runtime and len(nodes := operators(graph)) <= _MAX_OPERATORS_NAMED:
        culprit = f"{task.runtime.provider.name}:{'+'.join(map(op, nodes.values()))}"
    if first_tensor is None and case.outcome.result.kind in (Kind.SHAPE, Kind.DTYPE, Kind.RUNTIME_ERROR, Kind.EDGE):
        first_tensor = graph.outputs[0] if len(graph.outputs) == 1 else None
    split = split_over(caller, task, best) if task.original_runtime and task.settings.diagnose_time and recurs else None
    locally = trials.locally and best.original is task.original
    return Diagnosis(best, culprit, first_tensor, locally, complete, recurs=recurs, split=split)
