"""Decides what a gap inside the graphs means when the outputs agree.

A correct rewrite may keep a tensor's name and change its value, so the gap alone convicts nobody. It is put back
into the original, at its own size and then magnified, to learn whether the outputs depend on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx.helper import make_node

from equiv.graph.cut import declared, extract
from equiv.graph.model import Model
from equiv.graph.walk import ancestors, dependents, replace_nodes
from equiv.ops.call import op
from equiv.oracle.gaps import Gap, Leaves, distance, rms, structural_difference
from equiv.oracle.judgement import Judgement, pointing_at
from equiv.oracle.oracle import Oracle
from equiv.oracle.regions import Regions, Stretches
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Array, Feeds, is_float, widened
from equiv.verdict import Kind, Verdict

_NUDGE = "equiv/nudge/"
_MAX_SUSPECTS = 48
_MAX_PARTINGS = 6
_MAX_TAPS = 8
_STEPS = ("Round", "Floor", "Ceil", "ArgMax", "ArgMin", "TopK", "Greater", "Less")
_HEARD = 3  # times the noise
_MAGNIFIED_TO = (0.03, 0.3, 1.0)  # of the tensor's own size
_MAX_MAGNIFICATION = 3000
_HEALED = 30  # how much smaller a gap must become


@dataclass(frozen=True)
class LocalFinding:
    judgement: Judgement | None
    feeds: Feeds | None
    # For each changed stretch, the best resolution reached.
    resolutions: dict[str, float]
    runs: int


def check_locally(oracle: Oracle, inputs: Sequence[Feeds]) -> LocalFinding | None:
    """None where the graphs cannot be cut into anything smaller than the whole."""
    try:
        regions = Regions(oracle, inputs[0])
        stretches = Stretches(regions, regions.changed, regions.cuts)
        if not regions.changed or (not stretches.entries and set(regions.changed) <= set(oracle.original.outputs)):
            return None
        resolutions = dict.fromkeys(regions.changed, float("inf"))
        doubt = None
        for count, feeds in enumerate(inputs, 1):
            gaps = stretches.compare(feeds)
            for gap in gaps:
                # Whole numbers cannot be nudged, so a gap in them cannot be interpreted.
                readable = gap.resolution is not None and (is_float(gap.a.dtype) or not gap.open.size)
                if gap.name in resolutions and readable:
                    resolutions[gap.name] = min(resolutions[gap.name], gap.resolution or 0)
            suspects = [gap for gap in gaps if gap.open.size and gap.name in resolutions and is_float(gap.a.dtype)]
            judgement = _interpret(regions, feeds, suspects)
            if judgement and judgement.verdict is Verdict.DIFFERENT:
                return LocalFinding(judgement, feeds, resolutions, count)
            doubt = doubt or judgement
    except RuntimeFailure:
        return None
    return LocalFinding(doubt, None, resolutions, len(inputs))


def first_parting(oracle: Oracle, feeds: Feeds) -> str | None:
    """The first tensor whose gap matters, in graphs that are known to differ on this input."""
    try:
        regions = Regions(oracle, feeds)
        suspects = [gap for gap in Stretches(regions, regions.changed, regions.cuts).compare(feeds) if gap.open.size]
        inner = [gap for gap in suspects[:_MAX_PARTINGS] if gap.name in regions.cuts]
        ear = _Ear(regions, feeds, inner) if len(suspects) > 1 else None
        for gap in suspects[:_MAX_PARTINGS]:
            silent = ear and gap in inner and not any(ear.effect(gap, _change(gap)).values())
            if not silent and not _heals(regions, feeds, gap, suspects):
                return gap.name
    except RuntimeFailure:
        return None
    return suspects[0].name if suspects else None


def _change(gap: Gap) -> Array:
    """Optimized minus original, where that is more than rounding."""
    change = np.zeros(gap.a.size)
    with np.errstate(all="ignore"):
        change[gap.open] = np.nan_to_num(widened(gap.b).reshape(-1)[gap.open] - widened(gap.a).reshape(-1)[gap.open])
    return change


def relative_size(gap: Gap) -> float:
    return rms(gap.size) / (rms(gap.magnitude()) or 1e-300)


def _interpret(regions: Regions, feeds: Feeds, suspects: Sequence[Gap]) -> Judgement | None:
    if not suspects:
        return None
    ear = _Ear(regions, feeds, suspects[:_MAX_SUSPECTS])
    doubt = None
    for gap in suspects[:_MAX_SUSPECTS]:
        change = _change(gap)
        effect = ear.effect(gap, change)
        if any(effect[name] > _HEARD * max(ear.noise[name], ear.actual[name]) for name in effect):
            continue  # alone it would have shown, so the rewrite makes up for it later
        scale = rms(gap.magnitude()) or rms(change)
        factors = [min(size * scale / (rms(change) or scale), _MAX_MAGNIFICATION) for size in _MAGNIFIED_TO]
        matters = any(ear.hears(gap, change * factor) for factor in factors if factor > 1)
        if matters and ear.survives(gap, change) and not _heals(regions, feeds, gap, suspects):
            hidden = "the outputs depend on it, but their rounding hides it"
            message = f"tensor {gap.name!r} differs by more than rounding; {hidden}"
            return pointing_at(Verdict.DIFFERENT, Kind.VALUES, message, [(gap, gap.open)], [gap])
        jolt = np.random.default_rng(0).standard_normal(gap.a.size) * scale
        if not (matters or ear.hears(gap, jolt)):
            message = f"tensor {gap.name!r} differs, and on the inputs tried the outputs do not respond to it"
            doubt = doubt or Judgement(Verdict.INCONCLUSIVE, message=message)
    return doubt


def _heals(regions: Regions, feeds: Feeds, gap: Gap, suspects: Sequence[Gap]) -> bool:
    """Whether the gap and a neighbouring one cancel, once the cuts between them are dropped."""
    graph = regions.models[0].proto.graph
    after = dependents(graph, [gap.name], through_shapes=False)
    later = [(gap, other) for other in suspects if other is not gap and other.name in after]
    before = {name for at in ancestors(graph.node, [gap.name]) for name in graph.node[at].output}
    earlier = [(other, gap) for other in reversed(suspects) if other is not gap and other.name in before]
    for first, last in (*later[:2], *earlier[:2]):
        between = dependents(graph, [first.name], through_shapes=False)
        joined = Stretches(regions, [last.name], regions.cuts - between).compare(feeds)
        if joined and not joined[0].open.size and relative_size(joined[0]) * _HEALED < relative_size(last):
            return True
    return False


class _Ear:
    """The original, with an input that is added to each suspect tensor."""

    def __init__(self, regions: Regions, feeds: Feeds, suspects: Sequence[Gap]) -> None:
        self._oracle = oracle = regions.oracle
        self._model = _nudgeable(regions.models[0], suspects)
        self._side = oracle.original.derived(self._model, oracle.original.outputs, "nudged copy")
        self._feeds = feeds | {_NUDGE + gap.name: np.zeros((), gap.a.dtype) for gap in suspects}
        self._outputs = self._side.run(self._feeds)
        self.actual = _shifts(self._outputs, oracle.optimized.run(feeds))
        base = oracle.noise.baseline(feeds, self._outputs) or self._outputs
        noisy = [oracle.noise.run(feeds) if oracle.noise.operators else base for _ in range(3)]
        shifts = [_shifts(base, run) for run in noisy if run and not structural_difference(base, run)]
        self.noise = {name: max((shift[name] for shift in shifts), default=0.0) for name in self._outputs}

    def effect(self, gap: Gap, change: Array) -> dict[str, float]:
        try:
            return _shifts(self._outputs, self._side.run(self._nudged(gap, change)))
        except RuntimeFailure:
            return dict.fromkeys(self._outputs, float("inf"))

    def survives(self, gap: Gap, change: Array) -> bool:
        """Whether the change gets as far as an output, or a step such as Round or ArgMax that rarely lets it by."""
        if any(self.effect(gap, change).values()):
            return True
        graph = self._model.proto.graph
        after = dependents(graph, [gap.name], through_shapes=False)
        taps = [node.input[0] for node in graph.node if op(node) in _STEPS and node.input[0] in after][:_MAX_TAPS]
        tapped = self._oracle.original.derived(extract(self._model, taps), taps, "nudged copy")
        return bool(taps) and any(_shifts(tapped.run(self._feeds), tapped.run(self._nudged(gap, change))).values())

    def _nudged(self, gap: Gap, change: Array) -> Feeds:
        with np.errstate(all="ignore"):
            return self._feeds | {_NUDGE + gap.name: change.astype(gap.a.dtype).reshape(gap.a.shape)}

    def hears(self, gap: Gap, change: Array) -> bool:
        return any(shift > _HEARD * self.noise[name] for name, shift in self.effect(gap, change).items())


def _nudgeable(model: Model, suspects: Sequence[Gap]) -> Model:
    model = model.copy()
    graph, names = model.proto.graph, {gap.name for gap in suspects}
    graph.input.extend(declared(_NUDGE + gap.name, gap.a, with_shape=False) for gap in suspects)
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for at, name in enumerate(node.output):
            if name in names:
                node.output[at] = f"equiv/clean/{name}"
                nodes.append(make_node("Add", [node.output[at], _NUDGE + name], [name]))
    replace_nodes(graph, nodes)
    return model


def _shifts(before: Leaves, after: Leaves) -> dict[str, float]:
    if structural_difference(before, after):
        return dict.fromkeys(before, float("inf"))
    moved = {name: distance(value, after[name]) for name, value in before.items()}
    return {name: float("inf") if np.isinf(value).any() else rms(value) for name, value in moved.items()}
