"""Cuts a failure down to its smallest graph and input. Each step improves `trials.best`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np

from equiv.diagnose import cutting
from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.trials import Case, Trials
from equiv.diff.changes import Diff
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.inputs.infer import infer_domain
from equiv.ops.call import op
from equiv.settings import Settings

_RADII = (0, 1, 2, 4, 8, 16)  # doubling, since most faults need only the nearest nodes
_SMALL_GRAPH = 16  # nodes, among which trying each alone is affordable


def reduce(trials: Trials, first_tensor: str | None) -> None:
    if trials.best.feeds is None:
        return
    if trials.best.pipeline or trials.task.original_runtime:
        _fewer_nodes(trials, first_tensor)
    else:
        _one_change(trials, first_tensor)
    other_inputs = (_smaller_axes, plainer_values) if trials.task.effort.generated_inputs else ()
    # Earlier inputs keep their names and sizes.
    for step in (_without_constant_nodes, *(() if trials.best.earlier else (_plain_input_names, *other_inputs))):
        step(trials)


def _keys(model: Model) -> list[str]:
    return list(map(cutting.key_of, cutting.operators(Graph(model)).values()))


def _fewer_nodes(trials: Trials, first_tensor: str | None) -> None:
    def fails(kept: Sequence[str]) -> bool:
        case = trials.best
        ways = (True,) if case.earlier else (False, True) if len(kept) <= _SMALL_GRAPH else (False,)
        for loose in ways:
            found = trials.call(cutting.piece, case.original, set(kept), case.feeds, trials.task.runtime, loose)
            if found and trials.attempt(*found):
                return True
        return False

    if len(_keys(trials.best.original)) > _SMALL_GRAPH:
        any(map(fails, _neighbourhoods(trials.best, first_tensor)))
    keys = _keys(trials.best.original)
    fails(keys)  # this alone sheds unused weights and inputs
    minimal_subset(keys, fails)


def _neighbourhoods(case: Case, first_tensor: str | None) -> Iterator[list[str]]:
    """Growing sets of nodes around where the graphs part, which is quicker than halving a large graph."""
    graph = Graph(case.original)
    if first_tensor is None and case.optimized:
        changes = Diff(graph, Graph(case.optimized)).changes
        first_tensor = next((change.results[0][0] for change in changes if change.results), None)
    centre = [graph.position[first_tensor]] if first_tensor in graph.position else []
    for radius, near in enumerate(accumulate(islice(cutting.rings(graph, centre), _RADII[-1] + 1))):
        if radius in _RADII:
            yield [cutting.key_of(graph.nodes[at]) for at in near]


def _one_change(trials: Trials, first_tensor: str | None) -> None:
    """With no pass to run again, both graphs are cut down to a change."""
    case = trials.best
    found = trials.call(cutting.regions, case.original, case.optimized, first_tensor, case.feeds, trials.task.runtime)
    any(trials.attempt(*variant) for variant in found or ())


def _both(case: Case) -> list[Model]:
    return [case.original, case.original if case.pipeline or case.optimized is None else case.optimized]


def _without_constant_nodes(trials: Trials) -> None:
    case = trials.best
    if any(op(node) == "Constant" for model in _both(case) for node in model.proto.graph.node):
        original, optimized = map(cutting.without_constant_nodes, _both(case))
        for proto in (original.proto, optimized.proto):  # before IR 4, each initializer must be an input too
            proto.ir_version = max(proto.ir_version, 4)
        trials.attempt(original, case.feeds, optimized)


def _plain_input_names(trials: Trials) -> None:
    """So that the names in `inputs.npz` can be the model's own."""
    case = trials.best
    feeds = case.feeds or {}
    names = {name: f"input_{at}" for at, name in enumerate(feeds) if not is_plain(name)}
    if names:
        original, optimized = (renamed(model, names) for model in _both(case))
        trials.attempt(original, {names.get(name, name): value for name, value in feeds.items()}, optimized)


def is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w{0,80}(\.\w{1,40}){0,8}", name, re.ASCII))


def _smaller_axes(trials: Trials) -> None:
    if len(_keys(trials.best.original)) > _SMALL_GRAPH:
        return
    arrays = [value for value in (trials.best.feeds or {}).values() if isinstance(value, np.ndarray)]
    for size in sorted({extent for value in arrays for extent in value.shape if extent > 1}, reverse=True):
        while size > 1:
            half = size // 2
            windows = (slice(1), slice(half), slice(half, None)) if size > 3 else (slice(1), slice(1, None))
            size = next((len(range(size)[window]) for window in windows if _cropped(trials, size, window)), 0)


def _cropped(trials: Trials, size: int, window: slice) -> bool:
    case = trials.best
    (original, feeds), (optimized, _) = (cutting.resized(m, case.feeds or {}, size, window) for m in _both(case))
    is_sound = trials.call(cutting.is_sound, original, feeds, trials.task.runtime)
    return bool(is_sound) and trials.attempt(original, feeds, optimized)


def plainer_values(trials: Trials) -> None:
    case = trials.best
    if case.original is trials.task.original or case.optimized is None:
        return
    if domain := trials.call(infer_domain, case.original, Settings()):
        trials.attempt(case.original, case.feeds, case.optimized, replace(domain, sizes={}))
