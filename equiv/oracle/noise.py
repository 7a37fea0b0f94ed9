"""Runs a graph with rounding noise injected, wherever rounding could set it apart from the other graph."""

import math
from collections.abc import Collection, Iterator

import numpy as np
from onnx import NodeProto

from equiv.graph.index import Graph
from equiv.graph.walk import ancestors, dependents, reads
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import HALF_PRECISION, REALS, Interval
from equiv.ops.tensors import BYTES
from equiv.oracle.gaps import Leaves
from equiv.oracle.instrument import DRAWS, DRAWS_COUNT, GAIN, instrumented
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds, epsilon

_FOREIGN_GAIN = 2.0  # the rules were fitted to the CPU's kernels, and the probes try only a few of another's
_FINEST_GRID = 2.0**-12  # below it, a shift that is taken back may as well be two biases that cancel
_SMALL_WHOLE = Interval(-(2**11), 2**11)  # even float16 holds these exactly


class Noise:
    def __init__(
        self,
        side: Side,
        other: Side | None,
        quiet: Collection[str] = (),
        dithered: Collection[str] = (),
        *,
        is_across_runtimes: bool = False,
    ) -> None:
        """`other` is given if it runs on the same kernels, so that what both compute alike has the same bits.

        The tensors in `quiet` get no noise, and those in `dithered` all that their quantization declares.
        """
        graph, self._side = side.graph, side
        exact = whole_numbers(graph) | _size_arithmetic(graph) | _deliberate_rounding(graph) | set(quiet)
        if is_across_runtimes:  # one divides by the scale and another multiplies by its inverse, which moves a tie
            exact -= {name for node in graph.all_nodes if record_of(node).steps for name in node.output}
        shared = _shared(graph, other.graph) if other else set()

        def is_quiet(node: NodeProto) -> bool:
            # The runtime computes runs of half-precision nodes in float32, so their rounding depends on neighbours.
            outputs = [name for name in node.output if name]
            halves = any(graph.facts.get(name, UNKNOWN).dtype in HALF_PRECISION for name in outputs)
            return exact.issuperset(outputs) or (not halves and shared.issuperset(outputs))

        provider = side.runtime.provider
        model, self.operators = instrumented(
            graph, is_quiet, provider.traits, reloaded=side.stateful, dithered=dithered
        )
        self._gain = 1.0 if provider.is_baseline else _FOREIGN_GAIN
        self._rng = np.random.default_rng(0)
        self.problem: str | None = None
        # Noise is a property of the graph, so the CPU measures it, unless only the provider has the kernels.
        for runtime in (side.runtime.on_cpu, side.runtime) if self.operators else ():
            self._noisy = Side(model, runtime, "noisy copy", side.outputs, side.stateful)
            try:
                self._noisy.session  # noqa: B018 (loads it)
                self.problem = None
                return
            except RuntimeFailure as failure:
                self.problem = self.problem or str(failure)

    def runs(self, feeds: Feeds, outputs: Leaves, count: int) -> Iterator[tuple[Leaves, Leaves]]:
        """Noisy runs, each with what it is measured from."""
        if not self.operators:
            yield outputs, outputs
            return
        base = outputs if self._side.plain else self.run(feeds, only=())
        for _ in range(count):
            if base is not None and (noisy := self.run(feeds)) is not None:
                yield base, noisy

    def run(self, feeds: Feeds, only: Collection[str] | None = None) -> Leaves | None:
        gains = {
            GAIN + name: np.array(self._gain * (only is None or name in only), np.float32) for name in self.operators
        }
        draws = self._rng.random(DRAWS_COUNT, np.float32) * 2 - 1
        try:
            return None if self.problem or not gains else self._noisy.run(feeds | gains | {DRAWS: draws})
        except RuntimeFailure:  # noise can push an index out of range
            return None


def whole_numbers(graph: Graph) -> set[str]:
    """Exact ones, such as `(1 - mask) * -3.4e38`, in which noise would drown the attention scores."""
    # Sums of bytes outgrow what a float holds exactly.
    bytes_ = [name for name in graph.live if graph.facts.get(name, UNKNOWN).dtype in BYTES]
    large = dependents(graph.proto.graph, bytes_, through_shapes=False) if bytes_ else set()
    return {
        name
        for name, fact in graph.facts.items()
        if fact.whole and (name not in large or fact.interval.within(_SMALL_WHOLE))
    }


def _deliberate_rounding(graph: Graph) -> set[str]:
    """The tensors of `(x + c) - c` with a huge c, whose only purpose is to round x."""
    found: set[str] = set()
    for node in graph.all_nodes:
        shift = _shift(graph, node)
        if shift is None or not _rounds(shift):
            continue
        for reader in graph.readers.get(node.output[0], ()):
            back = _shift(graph, reader)
            is_subtracted = op(reader) == "Sub" and reader.input[1] == node.output[0]
            if back is not None and back.size == 1 and (is_subtracted or back.item() == -shift.item()):
                found.update((node.output[0], reader.output[0]))
    return found


def _shift(graph: Graph, node: NodeProto) -> Array | None:
    """The constant that the node adds."""
    if op(node) not in ("Add", "Sub", "Sum") or len(node.input) != 2:
        return None
    for slot, name in enumerate(node.input):
        fact = graph.facts.get(name, UNKNOWN)
        if fact.is_constant and fact.dtype in REALS and fact.size and fact.interval.lo == fact.interval.hi:
            value = fact.data.reshape(-1)[:1]
            return -value if op(node) == "Sub" and slot == 1 else value
    return None


def _rounds(shift: Array) -> bool:
    """Whether it leaves no fraction, or is the usual constant for some finer grid: 1 or 1.5 times a power of two."""
    size = abs(float(shift[0]))
    step = size * epsilon(shift.dtype)
    # In half precision the runtime may compute the two nodes in float32, where they round nothing.
    return shift.itemsize >= 4 and (step >= 1 or (step >= _FINEST_GRID and math.frexp(size)[0] in (0.5, 0.75)))


def _size_arithmetic(graph: Graph) -> set[str]:
    """Floats computed from shapes alone on their way to being a size, which noise would push off by one."""
    sinks = []
    for node in graph.all_nodes:
        record = record_of(node)
        to_whole = record.carries and graph.facts.get(node.output[0], UNKNOWN).dtype not in REALS
        sinks += [name for at, name in enumerate(node.input) if to_whole or at in record.accepts]
    sources = ancestors(
        graph.all_nodes, [name for name in sinks if name in graph.dynamic and name not in graph.live], graph.live
    )
    return {name for position in sources for name in graph.all_nodes[position].output}


def _shared(graph: Graph, other: Graph) -> set[str]:
    """The tensors that `other` computes alike, and that it does not also compute around.

    A fusion may keep a node for a second consumer, and still redo its work in another order for the first.
    """
    numbers, theirs = graph.numbering.own, set(other.numbering.own.values())
    alike = {name for name, number in numbers.items() if number in theirs}
    own_entries, their_entries = _entries(graph, other), _entries(other, graph)
    stop = {name for name in alike if numbers[name] in their_entries}
    entries = {name for name in alike if numbers[name] in own_entries}

    def leading_to(names: set[str], stop: set[str]) -> set[str]:
        return {name for at in ancestors(graph.all_nodes, names, stop) for name in graph.all_nodes[at].output}

    bypassed = leading_to(entries - stop, stop)
    if restarts := stop - entries:  # only the other graph's changed nodes read these
        later = dependents(graph.proto.graph, restarts, through_shapes=False) - restarts
        bypassed |= later & leading_to(entries, restarts)
    return alike - bypassed


def _entries(graph: Graph, other: Graph) -> set[str]:
    """The numbers of the tensors that both compute alike, and that this graph's changed nodes read."""
    numbers, theirs = graph.numbering.own, set(other.numbering.own.values())
    changed = (node for node in graph.all_nodes if any(numbers[name] not in theirs for name in node.output if name))
    return {numbers.get(name, "") for node in changed for name in reads(node)} & theirs
