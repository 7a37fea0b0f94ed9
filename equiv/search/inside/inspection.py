"""Cuts both sides at the tensors that they share, and runs each region of the second on the first's own operands."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from equiv.decide import Finding, judge
from equiv.diff.describe import listed
from equiv.ledger import Entry
from equiv.oracle.closeness import relative_gap
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.inside.flow import Flow, GraphFlow, ModuleFlow
from equiv.search.inside.lineup import Pairs, forced, is_telling, lined_up, lost
from equiv.search.pair import Pair
from equiv.source.program import Program
from equiv.source.stub import port_like, stub
from equiv.tolerance import Array, Feeds, epsilon, is_float
from equiv.verdict import SourceLine

_PLAINLY_ROUNDING = 4  # epsilons of an element and of its tensor's size, which need no noise to explain them
_LOUDER = (4, 16, 64)  # times its operands, on which a small gap may grow into a fault
_ROUNDS = 4  # in which tensors that only looked alike are given up


class _Region(NamedTuple):
    result: str  # the second side's names
    own: str  # the first's
    old: Sequence[int]
    new: Sequence[int]
    operands: Pairs
    has_the_same_operands: bool


class Inspection:
    def __init__(self, pair: Pair, old: ModuleFlow, new: Flow, masks: Collection[str]) -> None:
        self._pair, self._old, self._new = pair, old, new
        self._ports = {new.inputs[port]: own for port, own in old.inputs.items() if port in new.inputs}
        self._ends = {new.outputs[port]: own for port, own in old.outputs.items() if port in new.outputs}
        self._unmasked = {own for port, own in old.inputs.items() if port not in masks}
        for link in old.links:
            self._unmasked.update(link.results if self._unmasked.intersection(link.operands) else ())
        self._alike = lined_up(old, new, self._unmasked)  # where an output may be like an inner tensor
        self._pairs = {name: own for name, own in self._alike.items() if name not in self._ends}
        self._findings: dict[object, Finding] = {}

    def entries(self) -> list[Entry]:
        for rounds_left in range(_ROUNDS, -1, -1):
            regions = [self._region(name, own) for name, own in (self._pairs | self._ends).items()]
            made = self._made()
            findings = {region.result: self._finding(region, made.get(region.result)) for region in regions}
            # If what follows differs too, the two were not one tensor, or the fault spans both regions.
            suspects = [region for region in regions if findings[region.result].differs]
            doubtful = {
                name
                for region in suspects
                for name in region.operands
                if name in self._pairs and findings[name].differs
            }
            if not (doubtful and rounds_left):
                break
            self._pairs = {name: own for name, own in self._pairs.items() if name not in doubtful}
        regions.sort(key=lambda region: self._old.position.get(region.own, -1))
        return [self._entry(region, findings[region.result]) for region in regions]

    def first_line_astray(self) -> SourceLine | None:
        """Where the second side gave no outputs: the first line that it did not get past."""
        old = self._old
        if self._new.outputs:
            return None
        telling = [name for name in old.position if is_telling(old.tensors[name], name in self._unmasked)]
        return next((old.links[old.position[name]].line for name in lost(old, self._pairs, telling)), None)

    @property
    def reads_values(self) -> bool:
        return self._old.trace.reads_values

    def shares_no_weight(self) -> bool:
        """As where the module was built afresh, and its weights were not loaded."""
        old = self._old
        stored = [name for name in old.tensors if name not in old.position and name not in old.inputs.values()]
        weights = [name for name in stored if old.tensors[name].ndim > 1 and is_telling(old.tensors[name], False)]
        return isinstance(self._new, GraphFlow) and len(weights) > 1 and not any(map(self._is_folded, weights))

    def _made(self) -> Mapping[str, Array]:
        try:
            return self._new.given(forced(self._old, self._new, self._pairs))
        except RuntimeFailure:
            return self._new.tensors

    def _region(self, result: str, own: str) -> _Region:
        shared = self._ports | self._pairs
        theirs = {tensor: name for name, tensor in shared.items()}
        (old, starts), (new, operands) = (
            self._old.region([own], theirs.keys() - {own} | {own} - self._old.position.keys()),
            self._new.region([result], shared),
        )
        names = [theirs[start] for start in starts if start in theirs]
        floats = [{name for name in some if is_float(self._new.tensors[name].dtype)} for some in (names, operands)]
        return _Region(
            result, own, old, new, {name: shared[name] for name in (*operands, *names)}, floats[0] <= floats[1]
        )

    def _finding(self, region: _Region, made: Array | None) -> Finding:
        expected = self._old.tensors[region.own]
        if (
            made is not None
            and (made.shape == expected.shape or region.result not in self._ends)
            and _plainly_agree(expected, made)
        ):
            return Finding()
        if (key := (region.result, *region.operands)) not in self._findings:
            self._findings[key] = Finding()
            with contextlib.suppress(RuntimeFailure):
                self._findings[key] = self._run(region)
        return self._findings[key]

    def _run(self, region: _Region) -> Finding:
        feeds = forced(self._old, self._new, region.operands)
        sides, is_exact = self._sides(region, feeds)
        oracle = Oracle(
            *sides, replace(self._pair.task.settings, atol=None, rtol=None), self._pair.task.effort.region_noise
        )

        def on(operands: Feeds) -> Finding:
            observation = oracle.compare(operands).observation
            part = sides[0].function, sides[1].function or sides[1].model
            return judge(replace(observation, local=True, part=part))

        finding = on(feeds)
        if finding.is_lead or (finding.is_drift and finding.is_evidence):
            may_vary = is_exact and region.has_the_same_operands and self._pair.task.effort.free_work
            for louder in _louder(feeds) if may_vary else ():
                with contextlib.suppress(RuntimeFailure):
                    if (found := on(louder)).is_fault:
                        return found
        return finding

    def _sides(self, region: _Region, feeds: Feeds) -> tuple[tuple[Side, Side], bool]:
        """And whether the first side is the module's own steps, and not only their result."""
        old, new, like, name = self._old, self._new, self._pair.oracle.optimized, region.result
        name = name if isinstance(new, GraphFlow) else "result"
        shape = old.tensors[region.own].shape if region.result in self._ends else new.tensors[region.result].shape
        program, expected = old.part({name: region.own}, region.operands, {name: shape}), old.tensors[region.own]
        is_exact = False
        with contextlib.suppress(RuntimeFailure):
            is_exact = _plainly_agree(expected, program(feeds)[name])
        if not is_exact:
            program = Program((), {region.own: expected}, {}, program.outputs)
        if isinstance(new, GraphFlow):
            model, other = new.part([name], feeds), None
        else:
            assert isinstance(new, ModuleFlow)
            model = stub([port_like(*entry) for entry in feeds.items()], {name: expected}, like.model.folder)
            other = new.part({name: region.result}, {operand: operand for operand in feeds}, {})
        sides = (
            replace(like.derived(model, f"part of the {role}"), function=own)
            for role, own in (("original", program), ("optimized", other))
        )
        return (next(sides), next(sides)), is_exact and old.trace.is_complete

    def _entry(self, region: _Region, finding: Finding) -> Entry:
        sides = ((self._old, region.old), (self._new, region.new))
        before, after = (_operators(flow, positions) for flow, positions in sides)
        line = self._line(region) if finding.differs else None
        entry = Entry(pattern=f"{listed(before)} → {listed(after)}", place=region.result, in_its_region=())
        if not finding.differs:
            return entry
        where = f"in the change {entry.pattern}" + (f" at {line}" if line else "")
        worded = (replace(own, message=f"{where}, {own.message}") for own in finding.observation.discrepancies)
        return replace(entry, source=line, observations=(replace(finding.observation, discrepancies=tuple(worded)),))

    def _line(self, region: _Region) -> SourceLine | None:
        """That of the first operator in it whose result the other side lacks."""
        old, links = self._old, [self._old.links[at] for at in region.old]
        own = [name for link in links if not link.moves_only for name in link.results if name]
        telling = [
            name for name in own if is_telling(old.tensors[name], name in self._unmasked) and not self._is_folded(name)
        ]
        outputs = {name: self._alike[name] for name in self._ends if self._alike.get(name, region.own) != region.own}
        astray = [name for name in lost(old, self._pairs | outputs, telling) if name in own] or telling or own[-1:]
        theirs = {(line.line, line.module) for at in region.new if (line := self._new.links[at].line)}
        lines = [line for name in astray if (line := old.links[old.position[name]].line)]
        return next(
            (line for line in lines if (line.line, line.module) in theirs),
            next(iter(lines), links[-1].line if links else None),
        )

    def _is_folded(self, name: str) -> bool:
        value = self._old.tensors[name]
        alike = (own for own in self._constants if own.size == value.size and own.dtype == value.dtype)
        return any(np.allclose(np.sort(own, None), np.sort(value, None), 1e-5, 0) for own in alike)

    @cached_property
    def _constants(self) -> list[Array]:
        return self._new.constants if isinstance(self._new, GraphFlow) else []


def _operators(flow: Flow, positions: Sequence[int]) -> list[str]:
    links = [flow.links[at] for at in positions]
    return [link.operator for link in [link for link in links if not link.moves_only] or links]


def _plainly_agree(a: Array, b: Array) -> bool:
    if (a.size, a.dtype) != (b.size, b.dtype):
        return False
    most = _PLAINLY_ROUNDING * epsilon(a.dtype) if is_float(a.dtype) else 0
    return relative_gap(a, b.reshape(a.shape)) <= most


def _louder(feeds: Feeds) -> Iterator[Feeds]:
    for factor in _LOUDER:
        with np.errstate(over="ignore"):
            yield {
                name: (value * factor).astype(value.dtype) if is_float(value.dtype) else value
                for name, value in feeds.items()
            }
