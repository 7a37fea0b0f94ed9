"""Finds the outputs that a caller feeds back: a decoder's cache, or a recurrent state."""

import re
from collections import deque
from collections.abc import Iterator

from equiv.graph.index import Graph
from equiv.graph.signature import Port, outputs
from equiv.graph.walk import subgraphs
from equiv.inputs.domain import Feedback
from equiv.inputs.flow import traced_back
from equiv.inputs.roles import Shapes
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, cite

_STATE_NAME = re.compile("past|cache|state", re.IGNORECASE)
# What tells the two ends of one state apart.
_DIRECTION = re.compile(
    r"past_key_values|past|present|prev(ious)?|next|new|old|in(put)?|out(put)?|[\W_]|N$", re.IGNORECASE
)
_MAX_VISITED = 64  # a state is extended a few nodes before it is returned


def state_dimensions(graph: Graph) -> set[str]:
    """The axes along which a node extends an input, and those that are named as a cache's length."""
    names = (dim for port in graph.ports.values() for dim in port.shape or () if isinstance(dim, str))
    found: set[int | str] = {name for name in names if "[" not in name and _STATE_NAME.search(name)}
    for node in (node for node in graph.all_nodes if record_of(node).states):
        for slot, axis, _ in attempt(record_of(node).states, graph.call(node)) or ():
            sources = () if axis is None else traced_back(graph, "".join(node.input[slot : slot + 1]), axis, _same_axis)
            shapes = ((graph.ports[name].shape or (), axis) for name, axis in sources if name in graph.ports)
            found.update(shape[axis] for shape, axis in shapes if -len(shape) <= axis < len(shape))
    return {dim for dim in found if isinstance(dim, str)}


def _same_axis(call: Call, slot: int, axis: int) -> int | None:
    """A cache may be cast, or cut to a window, before it is extended."""
    return axis if not slot and record_of(call.node).carries else None


def feedbacks(graph: Graph, shapes: Shapes, lengths: set[str]) -> list[Feedback]:
    """An output must fit its input, but for one of the `lengths`. A node must link the two, or else their names."""
    ports = {name: port for name, port in graph.ports.items() if port.shape and not port.wrappers}
    spare = dict(ports) if len(graph.ports) > 1 and len(graph.outputs) > 1 else {}
    found: dict[str, Feedback] = {}
    for links in (_carried_from, _named_like):
        for output in (port for port in outputs(graph.proto) if port.name not in found and spare):
            for name, reason in links(graph, output):
                if name in spare and _fits(output, spare[name], shapes, lengths):
                    found[output.name] = Feedback(output.name, spare.pop(name).name, reason)
                    break
    return [found[name] for name in graph.outputs if name in found]


def _fits(output: Port, port: Port, shapes: Shapes, lengths: set[str]) -> bool:
    given, wanted = shapes(output.name) or output.shape or (), shapes(port.name)
    if (output.elem_type, len(given)) != (port.elem_type, len(wanted)):
        return False
    return all(size in (dim, None) or dim in lengths for size, dim in zip(given, wanted, strict=True))


def _carried_from(graph: Graph, output: Port) -> Iterator[tuple[str, str]]:
    """The inputs that reach the output through a node that carries a state, and otherwise are only moved."""
    pending, seen = deque([(output.name, "")]), 0
    while pending and (seen := seen + 1) <= _MAX_VISITED:
        name, reason = pending.popleft()
        if (node := graph.makers.get(name)) is None:
            yield from [(name, reason)] if reason else ()
            continue
        record, result = record_of(node), list(node.output).index(name)
        carried = [entry.slot for entry in attempt(record.states, graph.call(node)) or () if entry.result == result]
        if record.branch_taken:
            pending += ((branch.output[result].name, reason) for branch in subgraphs(node))
        for slot, operand in enumerate(node.input):
            if operand and (slot in carried or slot in record.carries):
                pending.append((operand, f"{cite(node)} carries it on" if slot in carried else reason))


def _named_like(graph: Graph, output: Port) -> Iterator[tuple[str, str]]:
    stem = _DIRECTION.sub("", output.name)
    for name in graph.ports:
        if _DIRECTION.sub("", name) == stem and (stem or _STATE_NAME.search(name)) and name != output.name:
            yield name, "their shapes fit, and their names match"
