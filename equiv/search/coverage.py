"""Keeps account of what the inputs on which two graphs agreed could have shown."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from equiv.effort import Effort, NoisePlan
from equiv.graph.index import Graph
from equiv.ops import record_of
from equiv.ops.demands import Values
from equiv.ops.fact import UNKNOWN
from equiv.ops.record import always
from equiv.oracle.gaps import Gap, thinned
from equiv.oracle.oracle import Oracle
from equiv.search.thrift import Thrift
from equiv.tolerance import Feeds, epsilon, is_float

# The coarsest resolution that counts as evidence: 1% of a tensor's size, or this many epsilons in half precision.
_SHARP, _SHARP_IN_EPS = 1e-2, 64
_KEPT_INPUTS = 4  # the first plain ones differ in their sizes and signs

NO_RESULT = "was always empty, NaN or Inf"


@dataclass
class OutputCoverage:
    resolution: float = math.inf
    sharp_enough: float = _SHARP
    contents: set[str] = field(default_factory=set)  # a digest of the finite values of each input, until they vary
    varies: bool = False
    exact: bool = True

    @property
    def is_drowned(self) -> bool:
        return self.resolution > self.sharp_enough and not self.exact


class Coverage:
    def __init__(self, oracle: Oracle, effort: Effort, plan: NoisePlan) -> None:
        self._oracle, self._effort, self.thrift = oracle, effort, Thrift(plan)
        self.outputs: dict[str, OutputCoverage] = {}
        self.ordinary: list[Feeds] = []
        self.drowned: list[Feeds] = []  # a fault that needs one of these can show only between inner tensors

    def worth_noise(self, gaps: Sequence[Gap], breaks_the_rule: bool) -> bool:
        if self.thrift.worth_noise(gaps, breaks_the_rule):
            return True
        # A later input may be sharper.
        is_blurred = any(gap.open.size and self.outputs.get(gap.name, OutputCoverage()).is_drowned for gap in gaps)
        return is_blurred and not breaks_the_rule and len(self.ordinary) < _KEPT_INPUTS

    def add(self, feeds: Feeds, gaps: Sequence[Gap], *, plain: bool = False) -> None:
        """Of an input that is evidence. A `plain` one is fit to run regions on."""
        if (plain and len(self.ordinary) < _KEPT_INPUTS) or not self.ordinary:
            self.ordinary.append(feeds)
        elif len(self.drowned) < self._effort.drowned_inputs and any(gap.is_chaotic and gap.size.any() for gap in gaps):
            self.drowned.append(feeds)
        self.thrift.learn(gaps)
        for gap in gaps:
            self._add_output(gap)

    def of(self, output: str) -> dict[str, OutputCoverage]:
        """A sequence has an entry for each of its tensors."""
        return {name: entry for name, entry in self.outputs.items() if name == output or name.startswith(f"{output}[")}

    def blindness(self, output: str, *, follows_values: bool, must_vary: bool) -> str | None:
        """Why a fault in this output would not have shown."""
        if not self.ordinary:
            return "was compared only on edge cases"
        fact = self._oracle.original.graph.facts.get(output, UNKNOWN)
        has_elements = follows_values and (fact.vague is not None or fact.size > 0)
        for name, entry in self.of(output).items():
            if has_elements and not entry.contents:
                return NO_RESULT
            if has_elements and must_vary and not entry.varies:
                return "was the same on every input"
            if self._stays_drowned(name, entry):
                return f"moves by {entry.resolution:.0e} of its size through rounding alone"
        return None

    def _stays_drowned(self, name: str, entry: OutputCoverage) -> bool:
        oracle = self._oracle
        if not entry.is_drowned or oracle.settings.fixed_rule_only or oracle.noise.problem:
            return False
        # So far, noise may have been measured only on odd inputs, since only they had a gap.
        for gap in oracle.compare(self.ordinary[0], runs=1, worth_noise=always(True)).gaps:
            self._add_output(gap)
        return entry.is_drowned and not oracle.is_residue(self.ordinary[0], name)

    def _add_output(self, gap: Gap) -> None:
        entry = self.outputs.setdefault(gap.name, OutputCoverage())
        entry.exact &= not gap.size.any()
        if is_float(gap.a.dtype):
            entry.sharp_enough = max(_SHARP, _SHARP_IN_EPS * epsilon(gap.a.dtype))
        if gap.resolution is not None:
            entry.resolution = min(entry.resolution, gap.resolution)
        if entry.varies or not gap.a.size or not np.isfinite(gap.magnitude()).any():
            return
        # The distinct values, since a saturated output still grows with the batch.
        values = np.unique(thinned(gap.a).astype(str if gap.a.dtype.kind == "O" else float))
        entry.contents.add(hashlib.sha256(values.tobytes()).hexdigest())
        if len(entry.contents) > 1 or (gap.a.dtype.kind == "b" and len(values) > 1):
            entry.varies = True
        elif len(entry.contents) >= self._effort.inputs_to_respond:
            entry.varies = len(values) > 1 or gap.a.size == 1  # on a lone input, only a flat tensor is stuck


def varying(graph: Graph) -> set[str]:
    """The tensors whose values follow the inputs' values. A fill whose shape an input sets is not among them."""
    found = set(graph.ports)
    for node, operands in zip(graph.nodes, graph.reads, strict=True):
        record = record_of(node)
        sizing = [at for at, values in record.accepts.items() if isinstance(values, Values) and values.sets_size]
        only_fills = bool(record.carries) or len(node.input) == 1
        ignored = {name for at, name in enumerate(node.input) if only_fills and at in sizing}
        if not record.measures and not found.isdisjoint(set(operands) - ignored):
            found.update(node.output)
    return found
