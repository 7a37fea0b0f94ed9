"""Puts a disagreement between two runtimes to the reference, and to the other runtimes that are there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from equiv.diagnose.trials import Case
from equiv.errors import EquivError
from equiv.graph.model import Model
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.oracle.gaps import Leaves, distance, structural_difference
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.outside import packaged
from equiv.runtime.providers import CPU, REFERENCE, Provider, Runtime
from equiv.runtime.randomness import seeded
from equiv.runtime.selection import every_provider, wanted
from equiv.search.task import Task
from equiv.settings import Settings
from equiv.text import joined
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Mismatch

NEITHER = "neither"
_MOST_NODES, _MOST_BYTES = 16, 20e6  # a larger model was not reduced, and the reference would take minutes
_SECONDS = 20  # for each load and run
_NEARER = 4  # a third result is so many times nearer to the one that it agrees with


def split_over(caller: Caller, task: Task, case: Case) -> dict[str, tuple[str, ...]] | None:
    """Under `cpu`, the provider's name and NEITHER, those whose result is that one's. Some can give none."""
    model, accused, result = case.original, task.runtime.provider, case.outcome.result
    if case.feeds is None or len(model.proto.graph.node) > _MOST_NODES or model.size() > _MOST_BYTES:
        return None

    def outputs_on(provider: Provider, earlier: Sequence[Feeds] = ()) -> Leaves | None:
        runtime, timeout = replace(task.runtime, provider=provider), min(_SECONDS, task.settings.timeout)
        try:
            return caller.call(outputs_of, model, runtime, case.feeds, earlier, timeout=timeout)
        except WorkerFailed:
            return None

    is_a_refusal = result.kind is Kind.RUNTIME_ERROR or not (result.mismatch or result.input_shapes)
    standard, found = outputs_on(CPU), None if is_a_refusal else outputs_on(accused, case.earlier)
    if standard is None:
        return None
    sides: dict[str, list[str]] = {CPU.name: [], accused.name: [], NEITHER: []}
    for juror in _jurors(caller, task.settings, accused):
        if (own := outputs_on(juror)) is not None:
            sides[_side_of(own, standard, found, result.mismatch, accused.name)].append(juror.name)
    return {side: tuple(names) for side, names in sides.items()}


def in_words(split: Mapping[str, Sequence[str]], accused: str) -> str:
    def said(side: str) -> str:
        verb = "give" if len(split[side]) > 1 else "gives"
        what = "a third result" if side == NEITHER else f"the result of {side}"
        return f"{joined(split[side])} {verb} {what}"

    told = "; ".join(said(side) for side in split if split[side])
    if not told:
        return "no other runtime is installed that can run it, so nothing says which of the two is wrong"
    if bool(split[CPU.name]) == bool(split[accused]):
        return f"the runtimes are split, so the specification has to decide: {told}"
    return f"{accused if split[CPU.name] else CPU.name} is probably wrong: {told}"


def outputs_of(model: Model, runtime: Runtime, feeds: Feeds, earlier: Sequence[Feeds] = ()) -> Leaves | None:
    outputs = [value.name for value in model.proto.graph.output]
    try:
        return Side(seeded(model, model).original, runtime, "reduced model", outputs, earlier=earlier).run(feeds)
    except RuntimeFailure:
        return None


def _jurors(caller: Caller, settings: Settings, accused: Provider) -> Iterator[Provider]:
    try:
        named = caller.call(_named, settings, timeout=settings.timeout)
    except (WorkerFailed, EquivError):
        named = []
    for provider in {entry.name: entry for entry in (REFERENCE, *packaged(), *named)}.values():
        if not provider.problem and provider.name not in (CPU.name, accused.name):
            yield provider


def _named(settings: Settings) -> list[Provider]:
    return wanted(every_provider(), settings)


def _side_of(own: Leaves, standard: Leaves, found: Leaves | None, mismatch: Mismatch | None, accused: str) -> str:
    """Values are compared at the worst element. Where the accused gave no result, giving one is siding with the CPU."""
    fits = [outputs is not None and not structural_difference(own, outputs) for outputs in (standard, found)]
    if found is not None and all(fits) and mismatch and mismatch.output in own:
        mine, *theirs = (np.asarray(outputs[mismatch.output][mismatch.index]) for outputs in (own, standard, found))
        near, far = (float(distance(mine, value)[0]) for value in theirs)
        # Any finite value is nearer to a finite one than to Inf, so it must also be near it.
        scale = max(abs(float(mine)), 1) if mine.dtype.kind in "biuf" else 1
        fits = [_NEARER * one < min(other, scale) for one, other in ((near, far), (far, near))]
    return CPU.name if fits[0] else accused if fits[1] else NEITHER
